"""Real files, against answers that other programs gave."""

import csv
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import TextbookBP

import cavity as cv


def competition(data):
    with (data / "uai" / "reference.csv").open() as file:
        for row in csv.DictReader(file):
            stem = data / "uai" / f"{row['name']}.uai"
            model = cv.read(stem if stem.exists() else f"{stem}.gz")
            yield row, model, cv.read_evidence(f"{stem}.evid", model)


def test_every_competition_file_loads(data):
    rows = list(competition(data))
    assert len(rows) == len(list((data / "uai").glob("*.evid")))
    for row, model, evidence in rows:
        assert len(model.variables) == int(row["variables"])
        if (published := data / "uai" / f"{row['name']}.uai.MAR").exists():
            marginals = cv.read_result(published).marginals
            assert list(map(len, marginals)) == model.cardinalities.tolist()
            assert all(marginals[i][state] == 1 for i, state in evidence.items())


def test_bethe_free_entropy_is_libdai_s_or_another_fixed_point(data):
    elsewhere = []
    for row, model, evidence in competition(data):
        if row["bethe_ln_z"]:
            post = cv.infer(model, evidence=evidence, method=cv.BP())
            assert post.converged, row["name"]
            assert post.log_z == pytest.approx(post.entropy - post.energy, abs=1e-5)
            if abs(post.log_z - float(row["bethe_ln_z"])) > 1e-3:
                elsewhere.append(row["name"])
                check_fixed_point(model, evidence, post)
                # The same code finds libDAI's fixed point by another schedule, and it is unstable.
                other = cv.infer(model, evidence=evidence, method=cv.BP(schedule="residual", leave_unstable=False))
                assert not other.stability.stable
                assert other.log_z == pytest.approx(float(row["bethe_ln_z"]), abs=1e-3)
    assert set(elsewhere) <= {"Pedigree_12"}


def check_fixed_point(model, evidence, post):
    textbook = TextbookBP(model, evidence)
    blocks = [post.messages.to_variables(b, log=True) for b, block in enumerate(model.factors) if block.arity > 1]
    textbook.messages = [list(factor) for block in blocks for factor in zip(*block, strict=True)]
    for _ in range(3):
        textbook.sweep()
        assert_allclose(textbook.marginals, post.marginals.flat, atol=1e-7)


def test_max_product_reports_true_weights_within_the_proved_optimum(data):
    optimal = 0
    for row, model, evidence in competition(data):
        best = cv.most_probable(model, evidence=evidence, method=cv.BP(max_sweeps=500))
        assert -np.inf < best.log_weight == model.log_weight(best.states)
        assert all(best.assignment[i] == state for i, state in evidence.items())
        if row["map_ln_weight"]:
            assert best.log_weight <= float(row["map_ln_weight"]) + 1e-5
            optimal += best.log_weight >= float(row["map_ln_weight"]) - 1e-5
    assert optimal >= 8


@pytest.mark.slow
def test_competition_files_are_exact_by_default(data):
    for row, model, evidence in competition(data):
        if row["name"].startswith("linkage") and cv.prepare(model).seconds > 1:
            continue
        post = cv.infer(model, evidence=evidence)
        assert post.guarantee == "exact", row["name"]
        assert post.log_z / np.log(10) == pytest.approx(float(row["log10_z"]), rel=1e-5)
        if (published := data / "uai" / f"{row['name']}.uai.MAR").exists():
            assert_allclose(post.marginals.flat, np.concatenate(cv.read_result(published).marginals), rtol=0, atol=2e-6)
        if row["map_ln_weight"]:
            best = cv.most_probable(model, evidence=evidence)
            assert (best.guarantee, best.log_weight) == ("exact", pytest.approx(float(row["map_ln_weight"]), abs=2e-6))


def test_every_bayesian_network_with_an_answer(data):
    checked = set()
    for path in (data / "bn").glob("*/*"):
        reference = data / "bn" / "ref" / f"{path.name.split('.')[0]}.json"
        if path.parent.name != "ref" and reference.exists():
            expected, model = json.loads(reference.read_text()), cv.read(path)
            post = cv.infer(model, evidence=expected["evidence"])
            assert (post.guarantee, post.log_z) == ("exact", pytest.approx(expected["ln_p_evidence"], abs=1e-9)), path
            published = [expected["posteriors"][v][state] for v in model.variables for state in model.states(v)]
            assert_allclose(post.marginals.flat, published, rtol=0, atol=1e-9)
            checked.add(reference)
    assert checked == set((data / "bn" / "ref").glob("*.json"))


@pytest.mark.parametrize("name", ["alarm", "hepar2", "pigs"])
def test_batched_rows_on_real_networks(data, name):
    expected = json.loads((data / "bn" / "ref" / f"{name}.json").read_text())
    answers = cv.prepare(cv.read(data / "bn" / "bif" / f"{name}.bif")).infer_many([{}, expected["evidence"]] * 5)
    assert_allclose(answers.log_z, [0, expected["ln_p_evidence"]] * 5, atol=1e-9)
    for variable, posterior in expected["posteriors"].items():
        assert_allclose(answers.marginal(variable)[-1], list(posterior.values()), atol=1e-9)


def test_libdai_files(data):
    for name, expected in json.loads((data / "fg" / "reference.json").read_text()).items():
        post = cv.infer(cv.read(data / "fg" / name))
        assert (post.guarantee, post.log_z) == ("exact", pytest.approx(expected["ln_z"], abs=1e-10))
        for label, marginal in expected["marginals"].items():
            assert_allclose(post.marginal(int(label)), marginal, atol=1e-10)


@pytest.mark.slow
def test_every_formula_is_counted_exactly(data):
    with (data / "sat" / "model_counts.csv").open() as file:
        for row in csv.DictReader(file):
            count = cv.partition_function(cv.read(data / "sat" / row["file"]))
            assert count.guarantee == "exact"
            assert np.exp(count.log_z) == pytest.approx(int(row["models"]), rel=1e-11), row["file"]


def small_cases(data, folder):
    for case in json.loads((data / "cases.json").read_text()):
        if case["model_format"] != "alist":
            path = folder / f"{case['id']}.{case['model_format']}"
            path.write_text(case["model"])
            yield case, cv.read(path)


def test_every_uai_and_bif_case(data, tmp_path):
    for case, model in small_cases(data, tmp_path):
        evidence, expected = case["evidence"], case["expected"]
        if isinstance(expected, str):
            error = cv.ContradictionError if "probability zero" in expected else ValueError
            with pytest.raises(error, match=next(iter(evidence))):
                cv.infer(model, evidence=evidence)
            continue
        post = cv.infer(model, evidence=evidence)
        assert post.guarantee == "exact"
        if "ln_z" in expected:
            assert post.log_z == pytest.approx(expected["ln_z"], abs=1e-12)
            for variable, marginal in expected["marginals"].items():
                assert_allclose(post.marginal(variable), marginal, atol=1e-12)
        for task, over in (("map", None), ("mmap", case["query"].get("mmap_vars"))):
            if f"{task}_any_of" in expected:
                best = cv.most_probable(model, evidence=evidence, over=over)
                assert (best.guarantee, best.log_weight) == (
                    "exact",
                    pytest.approx(expected[f"{task}_ln_weight"], abs=1e-12),
                )
                assert {str(i): state for i, state in best.assignment.items()} in expected[f"{task}_any_of"]


def test_bp_finds_a_fixed_point_on_every_uai_case(data, tmp_path):
    for case, model in small_cases(data, tmp_path):
        if case["model_format"] == "uai":
            evidence = {int(i): state for i, state in case["evidence"].items()}
            post = cv.infer(model, evidence=evidence, method=cv.BP())
            assert post.converged
            check_fixed_point(model, evidence, post)

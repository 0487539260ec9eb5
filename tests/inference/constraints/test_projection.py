import json
import math
import pickle

import numpy as np
import pytest
from oracles import Enumeration
from puzzles import random_formula
from scipy.special import logsumexp

import cavity as cv
from cavity.inference.constraints.ganak import available
from cavity.inference.methods import counting, projection

FORMULA = "p cnf 4 2\nc p show 1 2 0\n1 2 3 0\n1 -3 0\n"


@pytest.fixture
def no_counter(monkeypatch):
    for module in (counting, projection):
        monkeypatch.setattr(module, "available", lambda: False)


@pytest.fixture
def no_listing(monkeypatch):
    if not available():
        pytest.skip("needs cavity[sat]")
    monkeypatch.setattr(counting, "LISTING_SECONDS", 0.0)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a.cnf").write_text(FORMULA)
    return tmp_path / "a.cnf"


@pytest.mark.parametrize("way", ["no_counter", "no_listing"])
def test_projected_counts_agree_with_enumeration(way, request, rng):
    request.getfixturevalue(way)
    for case in range(16):
        sizes = rng.integers(2, 4, size=7)
        over, scopes = rng.permutation(7)[: case % 7].tolist(), [rng.choice(7, 2, replace=False) for _ in range(5)]
        blocks = [cv.Table(scope, 0.5 * (rng.random(sizes[scope]) < 0.6)) for scope in scopes]
        blocks += [cv.Table(s, rng.random(sizes[s])) for s in (over[:2], over[-1:]) if case % 2]
        model, question = cv.Model(sizes, blocks), {"beta": [1.0, 0.0, 2.0][case % 3], "evidence": {case % 5: 0}}
        hidden = tuple(set(range(7)) - set(over))
        expected = logsumexp(Enumeration(model, **question).log_weights.max(axis=hidden))
        answer = cv.partition_function(model, over=over, **question)
        assert (answer.log_z, answer.guarantee) == (pytest.approx(expected, abs=1e-10), "exact")


@pytest.mark.parametrize(
    "declaration",
    ["c p show 1 2 0", "c ind 1 0\nc ind 2 0", "vp 1 2 0", "cr 1 2", "C\tP\tSHOW 2 1 0", "c t pmc\nc p show 1 2 0"],
)
def test_each_spelling(file, declaration):
    file.write_text(FORMULA.replace("c p show 1 2 0", declaration))
    model = pickle.loads(pickle.dumps(cv.read(file)))
    assert model.projection == [1, 2]
    assert math.exp(cv.partition_function(model).log_z) == pytest.approx(3)


def test_weights_and_other_projections(file):
    file.write_text(FORMULA + "c t pwmc\nc p weight 1 0.3 0\nc MUST MULTIPLY BY 2**3\n")
    assert math.exp(cv.partition_function(cv.read(file)).log_z) == pytest.approx(8 * (0.3 + 0.3 + 0.7))
    file.write_text(FORMULA)
    model = cv.read(file)
    for over, count in (([], 1), ([3], 2), ([1, 2, 3, 4], 10)):
        assert math.exp(cv.partition_function(model, over=over).log_z) == pytest.approx(count)
    assert cv.partition_function(model, evidence={1: 0, 2: 0}).log_z == -math.inf
    assert math.exp(cv.infer(model.projected(None)).log_z) == pytest.approx(10)


def test_nothing_else_passes_over_a_projection(file):
    model = cv.read(file)
    for question in (cv.infer, cv.most_probable, cv.prepare, cv.sweep, lambda m: cv.write(m, file.with_suffix(".uai"))):
        with pytest.raises(ValueError, match=r"projected on 2 of its 4.*projected\(None\)"):
            question(model)
    with pytest.raises(ValueError, match="BP finds no projected count"):
        cv.partition_function(model, method=cv.BP())
    with pytest.raises(ValueError, match="3 has a soft factor or a likelihood"):
        cv.partition_function(model, likelihoods={3: [1, 2]})


@pytest.mark.usefixtures("no_counter")
def test_without_the_counter_components_multiply_and_the_rest_names_the_extra(monkeypatch):
    triples = cv.Model([2] * 160, [cv.Clause(np.arange(60).reshape(-1, 3))])
    assert cv.partition_function(triples, over=range(1, 160, 2)).log_z == pytest.approx(80 * math.log(2))
    monkeypatch.setattr(projection, "PROJECTING_SECONDS", 0.05)
    with pytest.raises(cv.TooLargeError, match=r"cavity\[sat\]"):
        cv.partition_function(random_formula(100, 150), over=range(60))


def test_the_command_line(file, run):
    status, printed, _ = run("infer", file)
    assert (status, printed.split()[:3]) == (0, ["projected", "count", "3"])
    assert json.loads(run("infer", file, "--over", "3", "--format", "json")[1])["log_z"] == pytest.approx(math.log(2))
    assert float(run("infer", file, "--format", "uai")[1].split()[1]) == pytest.approx(math.log10(3))
    assert json.loads(run("info", file, "--format", "json")[1])["projected_on"] == 2
    for words in (["map"], ["sample"], ["infer", "--target", "1"]):
        status, _, complaint = run(*words, file)
        assert (status, "projected" in complaint) == (1, True)

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import Enumeration, random_case

import cavity as cv
from cavity.inference.elimination.junction import rows as batching


@pytest.mark.parametrize("style", ["soft", "zeros", "extreme"])
@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize("beta", [0.0, 1.0, 1e3])
def test_every_row_matches_enumeration(style, batched, beta, monkeypatch):
    monkeypatch.setattr(batching, "_MOST_ROWS", 8)
    if not batched:
        monkeypatch.setattr(batching, "_LARGEST_TREE", -1)
    for seed in range(10):
        (model, question), rng = random_case(seed, style, loops=seed % 3), np.random.default_rng(seed)
        standing = question["evidence"]
        rows = [
            {i: rng.integers(q) for i, q in enumerate(model.cardinalities) if rng.random() < 0.3} for _ in range(19)
        ]
        answers = cv.prepare(model, evidence=standing).infer_many(rows, beta=beta)
        flat = np.hstack([answers.marginal(i) for i in model.variables])
        assert (answers.guarantee, len(answers)) == ("exact", 19)
        for number, row in enumerate(rows):
            truth = Enumeration(model, standing | row, beta=beta)
            possible = truth.possible and all(row.get(i, x) == x for i, x in standing.items())
            assert answers.possible[number] == possible
            assert answers.log_z[number] == (pytest.approx(truth.log_z, abs=1e-9) if possible else -np.inf)
            assert_allclose(flat[number], truth.marginals if possible else 0, atol=1e-8)


@pytest.fixture
def plan():
    states = {"a": ["NA", "None", "01"], "b": ["<b>", "y"], "c": 2}
    pairs = [cv.Table(["a", "b"], [[1, 0], [2, 3], [4, 5]]), cv.Table(["b", "c"], [[1, 2], [3, 4]])]
    return cv.prepare(cv.Model(states, [*pairs, cv.Table(["c", "a"], [[1, 2, 3], [3, 2, 2]])]))


def test_a_frame_and_dicts_give_the_same_answers(plan):
    rows = [{"a": "NA", "c": 1}, {"a": None, "b": "y"}, {"a": "", "c": np.nan}, {"a": "NA", "b": "y"}, {"a": "01"}]
    frame = pd.DataFrame(rows, index=list("vwxyz"))
    expected = plan.infer_many(rows)
    assert expected.possible.tolist() == [True, True, True, False, True]
    assert_allclose(expected.marginal("a")[2], plan.infer().marginal("a"))
    for variant in (frame, frame.convert_dtypes(), frame.astype({"a": "category"})):
        table = plan.infer_many(variant).to_frame()
        assert table.index.tolist() == list("vwxyz")
        assert_allclose(table["b"], expected.marginal("b"))
    assert plan.infer_many([]).marginal("a").shape == (0, 3)


def test_a_query_leaves_nothing_behind(plan):
    before = plan.infer().marginals.flat
    plan.infer(evidence={"a": "01"}, beta=3).joint(["b", "c"])
    with pytest.raises(cv.ContradictionError):
        plan.infer(evidence={"a": "NA", "b": "y"})
    plan.infer_many([{"c": 1}])
    assert np.array_equal(plan.infer().marginals.flat, before)
    assert np.array_equal(pickle.loads(pickle.dumps(plan)).infer().marginals.flat, before)


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ([{}, {"a": "none"}], ValueError, r"rows\[1\].*did you mean 'None'"),
        ([{"a": ["NA"]}], ValueError, "not a state"),
        ([{"A": "NA"}], ValueError, "did you mean 'a'"),
        (pd.DataFrame({"b": ["y", None, True]}), ValueError, r"rows\[2\].*Boolean"),
        (pd.DataFrame({"d": [None]}), ValueError, "unknown variable 'd'"),
        ({"a": "NA"}, TypeError, "list of dicts"),
        (["NA"], TypeError, r"rows\[0\]"),
    ],
)
def test_bad_rows_are_refused_by_place(plan, rows, error, message):
    with pytest.raises(error, match=message):
        plan.infer_many(rows)


def test_rows_of_a_wide_model_are_labelled_estimates():
    model = cv.ising(cv.graphs.lattice((40, 40)), 0.1)
    answers = cv.prepare(model).infer_many([{0: 1}, dict.fromkeys(range(1500), 0)])
    assert (answers.guarantee, answers.exact.tolist()) == ("estimate", [False, True])
    assert_allclose(answers.marginal(1)[0], cv.infer(model, evidence={0: 1}).marginal(1))


def test_results_become_frames_and_html(plan):
    post, best = plan.infer(), cv.most_probable(plan.model)
    frame = post.to_frame()
    assert frame[frame.variable == "a"].state.tolist() == ["NA", "None", "01"]
    assert_allclose(frame.probability, post.marginals.flat)
    assert dict(best.to_frame().to_numpy()) == best.assignment
    for result in (post, plan.infer_many([{}]), cv.most_probable(plan.model, evidence={"b": "<b>"})):
        assert "&lt;b&gt;" in result._repr_html_()
        assert "<b>" not in result._repr_html_()

import _thread
import threading

import numpy as np
import pytest
from oracles import Enumeration
from scipy.optimize import linear_sum_assignment

import cavity as cv
from cavity._core.budget import Budget
from cavity._core.errors import Impossible
from cavity.inference.incumbent import Incumbent
from cavity.inference.optimise.linear.search import linear_programming
from cavity.models.conditions import Conditions
from cavity.structure.graph import graph_of


def solved(model, budget=None, evidence=None, likelihoods=None, beta=1.0):
    incumbent = Incumbent(graph_of(model), Conditions.check(model, evidence, likelihoods, beta))
    list(linear_programming(incumbent, budget or Budget().counting(10.0)))
    return incumbent


def fields(weights):
    return cv.Table(np.arange(weights.size)[:, None], log_values=np.stack([np.zeros(weights.size), weights.ravel()], 1))


def assignment(weights):
    """Each row takes one column, and each column at most one row."""
    cells, (rows, columns) = np.arange(weights.size).reshape(weights.shape), weights.shape
    once = np.arange(rows + 1) == 1 if rows == columns else np.arange(rows + 1) <= 1
    counts = [cv.Count(cells, np.arange(columns + 1) == 1), cv.Count(cells.T, once)]
    return cv.Model([2] * weights.size, [*counts, fields(weights)])


WEIGHTS = {
    "gains": lambda rng, shape: rng.random(shape),
    "costs": lambda rng, shape: -rng.random(shape),
    "ties": lambda rng, shape: rng.integers(3, size=shape) * 0.1,
    "tiny": lambda rng, shape: rng.normal(size=shape) * 1e-250,
    "huge": lambda rng, shape: rng.normal(size=shape) * 1e90,
    "near ties": lambda rng, shape: -rng.integers(1, 4, size=shape) - 1e-11 * rng.random(shape),
    "wide": lambda rng, shape: -np.exp(rng.uniform(-30, 30, size=shape)),
    "forbidden": lambda rng, shape: np.where(rng.random(shape) < 0.6, -np.inf, rng.normal(size=shape)),
    "nearly forbidden": lambda rng, shape: np.where(rng.random(shape) < 0.8, -1e30, -rng.random(shape)),
}


@pytest.mark.parametrize("style", WEIGHTS)
@pytest.mark.parametrize("shape", [(100, 100), (30, 50)])
def test_an_assignment_is_proved(style, shape, capfd):
    weights = WEIGHTS[style](np.random.default_rng(0), shape)
    best = solved(assignment(weights))
    assert best.proved
    assert best.log_weight == pytest.approx(weights[linear_sum_assignment(-weights)].sum(), rel=1e-12, abs=0)
    assert capfd.readouterr() == ("", "")


def random_case(seed):
    rng = np.random.default_rng(seed)
    n, style = int(rng.integers(6, 12)), seed % 5

    def numbers(size):
        whole, real = rng.integers(-3, 4, size=size) * 1.0, rng.normal(size=size)
        return [whole, real, whole * np.log(2), real * 10.0 ** rng.integers(-30, 30, size), whole + 1e-9 * real][style]

    factors = [fields(numbers(n)), cv.Table([n], log_values=numbers(3))]
    for kind in rng.integers(5, size=rng.integers(2, 9)):
        scope = rng.permutation(n)[: rng.integers(2, 7)]
        counts, least = np.arange(len(scope) + 1), rng.integers(len(scope))
        allowed = (counts >= least) & (counts <= least + rng.integers(3))
        if kind == 0:
            factors.append(cv.Count(scope, 2.0 * allowed))
        elif kind == 1:
            logs = np.append(0, -np.sort(numbers(len(scope)))).cumsum()
            factors.append(cv.Count(scope, log_values=np.where(allowed | (seed % 2 > 0), logs, -np.inf)))
        elif kind == 2:
            factors.append(cv.Clause(scope, negated=rng.integers(2, size=len(scope))))
        elif kind == 3:
            factors.append(cv.Table(np.stack([scope, np.roll(scope, 1)], axis=1), [[3, 3], [3, 0]]))
        else:
            factors.append(cv.Parity(scope[:2], parity=rng.integers(2)))
    question = {
        "evidence": {i: int(rng.integers(2)) for i in range(n) if rng.random() < 0.05},
        "likelihoods": {i: rng.random(2) for i in range(n) if rng.random() < 0.05},
        "beta": float(rng.choice([0.0, 1e-3, 1.0, 1.0, 1.0, 1e50])),
    }
    return cv.Model([2] * n + [3], factors), question


def check_against_enumeration(seed):
    model, question = random_case(seed)
    truth = Enumeration(model, **question)
    try:
        best = solved(model, **question)
    except Impossible:
        assert not truth.possible
        return "impossible"
    if not truth.possible:
        assert not best.proved
        return "open"
    assert best.upper >= truth.best - 1e-15 * abs(truth.best)
    if best.proved:
        assert truth.log_weights[*best.states] == pytest.approx(truth.best, rel=1e-12, abs=1e-12 * question["beta"])
    return best.trust.method if best.proved else "declined" if best.states is None else "open"


def test_bounds_proofs_and_contradictions_agree_with_enumeration():
    outcomes = [check_against_enumeration(seed) for seed in range(400)]
    assert outcomes.count("open") + outcomes.count("declined") < 40
    assert {"impossible", "linear programming", "branch and cut"} <= set(outcomes)


def independent_set(weights, degree):
    edges = cv.graphs.random_regular(len(weights), degree, rng=0)
    return cv.Model([2] * len(weights), [cv.Table(edges, [[1, 1], [1, 0]]), fields(weights)])


@pytest.mark.parametrize("style", ["gains", "ties"])
@pytest.mark.parametrize("counted", [False, True])
def test_branching_closes_a_gap(style, counted, capfd):
    model = independent_set(1 + WEIGHTS[style](np.random.default_rng(1), 40), 5)
    best = solved(model, None if counted else Budget(time_limit=600))
    assert best.proved
    assert "branch and cut" in best.trust.method
    assert best.log_weight == pytest.approx(cv.most_probable(model, method=cv.Exact()).log_weight)
    assert capfd.readouterr() == ("", "")


def test_too_few_columns_for_some_rows_is_a_contradiction():
    weights = np.zeros((20, 20))
    weights[:5, 4:] = -np.inf
    with pytest.raises(Impossible):
        solved(assignment(weights))


@pytest.mark.parametrize(
    "factor",
    [
        cv.Ising([0, 1], 1.0),
        cv.Parity([0, 1, 2]),
        cv.Count([0, 1, 2], [1, 0, 1, 0]),
        cv.Count([0, 1, 2], [2, 1, 1, 2]),
        cv.Table([0, 1], [[1, 2], [3, 0]]),
    ],
)
def test_other_factors_are_declined_at_no_cost(factor):
    budget = Budget().counting(10.0)
    assert solved(cv.Model([2] * 3, [cv.Count([0, 1, 2], [0, 1, 0, 0]), factor]), budget).states is None
    assert budget.now() == 0


def test_too_little_time_or_memory_is_declined():
    model = assignment(np.ones((100, 100)))
    assert solved(model, Budget().counting(1e-3)).states is None
    assert solved(model, Budget(memory="1MB").counting(10.0)).states is None


def test_ctrl_c_does_not_wait_for_the_solver(monkeypatch):
    release = threading.Event()

    def stuck(*_, **__):
        _thread.interrupt_main()
        release.wait(60)

    monkeypatch.setattr("scipy.optimize.linprog", stuck)
    with pytest.raises(KeyboardInterrupt):
        solved(assignment(np.ones((3, 3))))
    assert any(thread.name == "cavity-highs" for thread in threading.enumerate())
    release.set()

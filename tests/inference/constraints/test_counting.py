import csv
import math
import pickle

import numpy as np
import pytest
from oracles import Enumeration, random_case
from puzzles import SEVENTEEN_CLUES, asked, random_formula, solves, sudoku

import cavity as cv
from cavity._core.budget import Budget
from cavity._core.errors import Impossible
from cavity.inference.constraints.ganak import available
from cavity.inference.methods import counting
from cavity.inference.methods.counting import CountingSolver, count_exactly, exact_counts, worth_counting
from cavity.inference.methods.protocol import Request

needs_ganak = pytest.mark.skipif(not available(), reason="needs cavity[sat]")


@pytest.fixture
def no_listing(monkeypatch):
    monkeypatch.setattr(counting, "LISTING_SECONDS", 0.0)
    monkeypatch.setattr(counting, "PATIENT_LISTING_SECONDS", 0.0)


@pytest.fixture
def no_counter(monkeypatch):
    monkeypatch.setattr(counting, "available", lambda: False)


def counted(model, marginals=False, budget=None, **question):
    return count_exactly(*asked(model, **question), budget or Budget().counting(60), marginals=marginals)


def assert_exact(seeds, style, beta, method):
    for seed in seeds:
        model, question = random_case(seed, style, loops=2, beta=beta)
        if not (truth := Enumeration(model, **question)).possible:
            with pytest.raises(Impossible):
                counted(model, **question)
        elif (states := np.count_nonzero(truth.log_weights > -np.inf)) < 500:
            outcome = counted(model, True, **question)
            assert outcome.trust.method == (method if states > 1 else "enumeration")
            assert outcome.log_z == pytest.approx(truth.log_z, rel=1e-11, abs=1e-11)
            np.testing.assert_allclose(outcome.posterior.marginals, truth.marginals, rtol=1e-8, atol=1e-300)


@pytest.mark.usefixtures("no_counter")
@pytest.mark.parametrize(("style", "beta"), [("zeros", 1.0), ("zeros", 0.0), ("ties", 300.0)])
def test_listing_agrees_with_enumeration(style, beta):
    assert_exact(range(25), style, beta, "enumeration")


@needs_ganak
@pytest.mark.usefixtures("no_listing")
@pytest.mark.parametrize(("style", "beta"), [("zeros", 1.0), ("zeros", 0.0), ("zeros", 900.0), ("ties", 300.0)])
def test_the_counter_agrees_with_enumeration(style, beta):
    assert_exact(range(6), style, beta, "model counting")


@needs_ganak
@pytest.mark.usefixtures("no_listing")
@pytest.mark.parametrize("log_weight", [0.0, -3.0, -5000.0])
def test_counts_beyond_the_range_of_floats(log_weight):
    pairs = np.arange(1400 if log_weight > -10 else 10).reshape(-1, 2)
    model = cv.Model([2] * pairs.size, [cv.Clause(pairs), cv.Table(pairs.reshape(-1, 1), log_values=[0, log_weight])])
    expected = len(pairs) * np.logaddexp(math.log(2) + log_weight, 2 * log_weight)
    assert counted(model).log_z == pytest.approx(expected, rel=1e-12)


@needs_ganak
@pytest.mark.usefixtures("no_listing")
def test_a_count_far_above_the_first_solution_is_found():
    # The first bit prefers the state that forces every other one against its field.
    star = cv.Clause([[0, i] for i in range(1, 11)])
    fields = cv.Table(np.arange(11)[:, None], log_values=[[0, -1]] + [[0, -600]] * 10)
    assert counted(cv.Model([2] * 11, [star, fields])).log_z == pytest.approx(-1)


@needs_ganak
@pytest.mark.usefixtures("no_listing")
def test_weights_past_all_range_give_no_answer():
    model = cv.Model([2] * 2, [cv.Clause([0, 1]), cv.Table([[0], [1]], [1, 0.5])])
    assert counted(model, beta=1e12) is None


@pytest.mark.parametrize("way", ["no_counter", pytest.param("no_listing", marks=needs_ganak)])
def test_later_questions(way, request, rng):
    request.getfixturevalue(way)
    blocks = [cv.Potts([[0, 1], [1, 2], [0, 2]], [-np.inf, -np.inf, 0.7]), cv.Table([2, 3], [[1, 0], [0, 2], [1, 3]])]
    model, question = (
        cv.Model([3, 3, 3, 2, 2], [*blocks, cv.Parity([3, 4])]),
        {"beta": 0.6, "likelihoods": {0: [1, 2, 0]}},
    )
    solution, truth = counted(model, True, **question).posterior, Enumeration(model, **question)
    solution = pickle.loads(pickle.dumps(solution))
    np.testing.assert_allclose(solution.joint([3, 0]), truth.joint([3, 0]), atol=1e-12)
    np.testing.assert_allclose(solution.factor_beliefs(1)[0], truth.joint([2, 3]), atol=1e-12)
    assert solution.energy_and_entropy() == pytest.approx((truth.energy, truth.entropy))
    first, second = np.array([3, 3], dtype=np.int32), np.array([4, 3], dtype=np.int32)
    assert solution.correlations(first, second) == pytest.approx([truth.correlation(3, 4), truth.correlation(3, 3)])
    solution._seconds_each = 1e-3
    frequencies = np.zeros_like(truth.p)
    np.add.at(frequencies, tuple(solution.sample(4000, rng, Budget()).T), 1 / 4000)
    assert not frequencies[truth.p == 0].any()
    np.testing.assert_allclose(frequencies, truth.p, atol=0.03)


@pytest.mark.usefixtures("no_counter")
def test_a_sudoku_needs_no_counter():
    model, evidence = sudoku(SEVENTEEN_CLUES[0], "potts")
    outcome = counted(model, True, evidence=evidence)
    assert outcome.log_z == 0
    assert solves(outcome.posterior.marginals, SEVENTEEN_CLUES[0])


@needs_ganak
@pytest.mark.parametrize("name", ["ii8a1.cnf", "flat30-1.cnf", "medium.cnf", "uf75-01.cnf"])
def test_published_counts(data, name):
    rows = csv.DictReader((data / "sat" / "model_counts.csv").read_text().splitlines())
    count = next(int(row["models"]) for row in rows if row["file"] == name)
    assert counted(cv.read(data / "sat" / name)).log_z == pytest.approx(math.log(count), rel=1e-14)


@needs_ganak
@pytest.mark.usefixtures("no_listing")
def test_marginals_that_would_take_too_long_leave_ln_z():
    clauses = np.arange(400).reshape(-1, 2)
    steps = exact_counts(
        *asked(cv.Model([2] * 400, [cv.Clause(clauses)])), budget := Budget().counting(60), marginals=True
    )
    assert next(filter(None, steps)).log_z == pytest.approx(200 * math.log(3))
    budget.spend(budget.seconds_left - 0.05)
    assert not any(steps)


@needs_ganak
def test_thrift_soon_gives_a_random_formula_up(monkeypatch):
    monkeypatch.setattr(counting, "GLANCING_SECONDS", 0.1)
    budget = Budget().counting(60)
    assert count_exactly(*asked(random_formula(300, 600)), budget, marginals=False, thrifty=True) is None
    assert budget.now() < 2


@needs_ganak
@pytest.mark.parametrize("limits", [{"time_limit": 0.3}, {"memory": "2MB"}])
def test_running_out_is_no_contradiction(limits):
    assert counted(random_formula(300, 600), budget=Budget(**limits)) is None


@pytest.mark.usefixtures("no_counter", "no_listing")
def test_a_refusal_names_the_extra():
    solver = CountingSolver(*asked(random_formula(60, 100)), 5.0, "too wide")
    with pytest.raises(cv.TooLargeError, match=r"too wide.*cavity\[sat\]"):
        solver.solve(Request("log_z", cv.Exact(), Budget()))


def test_only_models_of_mostly_hard_constraints_are_worth_counting():
    grid = cv.graphs.chain(20, periodic=True)
    assert worth_counting(*asked(random_formula(60, 100)))
    assert not worth_counting(*asked(cv.Model([2] * 20, [cv.Ising(grid, 1.0), cv.Clause([0, 5])])))

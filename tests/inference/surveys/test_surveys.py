"""Survey propagation against its equations, against enumeration, and at the threshold of random 3-SAT."""

import itertools
import math
import pickle

import numpy as np
import pytest
from formulas import clauses_of, mixed_formula, random_formula, tree_formula
from numpy.testing import assert_allclose
from oracles import Enumeration, as_tables

import cavity as cv
from cavity._core.budget import Budget
from cavity.inference.surveys.formula import Formula
from cavity.inference.surveys.messages import Surveys
from cavity.structure.graph import graph_of

SURVEYS = cv.SurveyPropagation()


def textbook(model):
    """The biases and the complexity, from Braunstein, Mézard and Zecchina's products of 1 - η."""
    clauses, n = clauses_of(model), len(model.cardinalities)
    a, i, x = np.array([(a, i, x) for a, clause in enumerate(clauses) for i, x in clause.items()]).T
    surveys = np.full(len(a), 0.3)
    for _ in range(500):
        silent = np.ones((n, 2))
        np.multiply.at(silent, (i, x), 1 - surveys)
        same, other = silent[i, x] / (1 - surveys), silent[i, 1 - x]
        unmet, total = (1 - other) * same + 1e-30, same + other - same * other
        all_unmet, all_totals = np.ones((2, len(clauses)))
        np.multiply.at(all_unmet, a, unmet)
        np.multiply.at(all_totals, a, total)
        surveys = (surveys + (all_unmet / all_totals)[a] / (unmet / total)) / 2
    weights = np.c_[(1 - silent) * silent[:, ::-1], silent.prod(axis=1)]
    totals = weights.sum(axis=1)
    complexity = np.log(all_totals - all_unmet).sum() - (np.bincount(i, minlength=n) - 1) @ np.log(totals)
    return weights / totals[:, None], complexity


def covers(model, warned):
    """The states of 0, 1 and 2 (free) in which just the variables that a clause or `warned` forces are frozen."""
    clauses, n = clauses_of(model), len(model.cardinalities)
    for cover in itertools.product(*([warned[i]] if warned[i] < 2 else range(3) for i in range(n))):
        unfalse = [[i for i, x in clause.items() if cover[i] != 1 - x] for clause in clauses]
        forced = {rest[0] for rest in unfalse if len(rest) == 1} | {i for i in range(n) if warned[i] < 2}
        if all(unfalse) and forced == {i for i in range(n) if cover[i] < 2}:
            yield cover


def settled_with_pins(model, pins, rho):
    surveys = Surveys(Formula.of(graph_of(model)), np.random.default_rng(0), Budget())
    for literal, field in enumerate(pins.ravel()):
        surveys.pin(np.array([literal]), field)
    for _ in range(20):
        surveys.sweep(rho)
    return surveys


@pytest.mark.parametrize("counts", [{3: 4200}, {4: 9600}, {2: 150, 3: 3000, 4: 1500, 7: 45}])
def test_the_fixed_point_is_that_of_the_equations(counts):
    model = mixed_formula(1000, counts, np.random.default_rng(0))
    post, (biases, complexity) = cv.infer(model, method=cv.SurveyPropagation(tol=1e-5)), textbook(model)
    assert post.converged
    assert biases[:, 2].mean() < 0.5
    assert_allclose(post.biases, biases, atol=1e-3)
    assert post.complexity == pytest.approx(complexity, abs=1e-3)
    assert_allclose(post.marginals, biases[:, :2] + biases[:, 2:] / 2, atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_on_a_tree_with_random_warnings_from_outside_the_surveys_count_covers(seed):
    rng, n = np.random.default_rng(seed), 6
    model, pins = tree_formula(n, rng), rng.exponential(size=(n, 2))
    silent, weights = np.exp(-pins), np.zeros((n, 3))
    chances = np.c_[(1 - silent) * silent[:, ::-1], silent.prod(axis=1)]
    for warned in itertools.product(range(3), repeat=n):
        for cover in covers(model, warned):
            weights[range(n), cover] += chances[range(n), warned].prod()
    surveys = settled_with_pins(model, pins, rho=1.0)
    assert_allclose(surveys.biases(), weights / weights[0].sum(), atol=1e-5)
    assert surveys.complexity() == pytest.approx(math.log(weights[0].sum()), abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_the_same_kernel_is_belief_propagation_at_rho_zero(seed):
    rng = np.random.default_rng(seed)
    model, pins = tree_formula(10, rng), rng.exponential(size=(10, 2))
    weights = np.exp(settled_with_pins(model, pins, rho=0.0).fields)
    exact = cv.infer(model, likelihoods=np.exp(pins)).marginals
    assert_allclose(weights / weights.sum(axis=1, keepdims=True), exact, atol=1e-5)


@pytest.mark.parametrize("seed", range(30))
def test_a_tree_with_unit_clauses_and_evidence_has_one_cover_or_none(seed):
    rng = np.random.default_rng(seed)
    tree, (first, second, seen) = tree_formula(7, rng), rng.permutation(7)[:3].tolist()
    model = cv.Model([2] * 7, [*tree.factors, cv.Clause([[first], [second]], negated=[[True], [False]])])
    found = list(covers(model, [1 if i == seen else 2 for i in range(7)]))
    if not found:
        with pytest.raises(cv.ContradictionError):
            cv.infer(model, evidence={seen: 1}, method=SURVEYS)
        return
    post, truth = cv.infer(model, evidence={seen: 1}, method=SURVEYS), Enumeration(model, {seen: 1})
    assert (len(found), post.complexity, post.biases.tolist()) == (1, 0.0, np.eye(3)[list(found[0])].tolist())
    assert post.log_z == pytest.approx(truth.log_z)
    assert_allclose(post.joint([0, 6]), truth.joint([0, 6]), atol=1e-5)


def test_the_complexity_of_random_3_sat_falls_through_zero_near_the_threshold():
    below, above = (cv.infer(random_formula(30_000, density), method=SURVEYS) for density in (4.2, 4.32))
    assert (below.converged, above.converged) == (True, True)
    assert 4.24 < np.interp(0, [above.complexity, below.complexity], [4.32, 4.2]) < 4.29


def test_trivial_surveys_leave_the_marginals_to_bp():
    model = random_formula(1000, 3.0)
    post, bp = cv.infer(model, method=SURVEYS), cv.infer(model, method=cv.BP())
    assert (post.complexity, post.converged, bool((post.biases[:, 2] == 1).all())) == (0.0, True, True)
    assert_allclose(post.marginals, bp.marginals, atol=1e-4)
    assert (bp.complexity, bp.biases) == (None, None)


@pytest.mark.parametrize("counts", [{3: 840}, {3: 4000}, {2: 2000}, {2: 3, 150: 2}, {1: 1}, {}])
@pytest.mark.parametrize("beta", [0.0, 1e9])
def test_any_formula_gets_numbers_that_are_labelled_and_pickle(counts, beta):
    model = mixed_formula(200, counts, np.random.default_rng(1))
    post = pickle.loads(pickle.dumps(cv.infer(model, beta=beta, method=cv.SurveyPropagation(max_sweeps=150))))
    assert (post.guarantee, post.reliable) == ("estimate", False)
    assert "NOT " in repr(post)
    assert np.isfinite([post.complexity, post.log_z, post.entropy]).all()
    assert_allclose(post.biases.sum(axis=1), 1)
    assert_allclose(np.sum(post.marginals, axis=1), 1)
    assert cv.infer(model, method=SURVEYS, targets=[3], time_limit=0).biases.shape == (200, 3)


def test_a_free_variable_is_shared_out_by_its_own_weights():
    formula = random_formula(1000, 4.2)
    plain = cv.infer(formula, method=SURVEYS)
    post = cv.infer(formula, method=SURVEYS, likelihoods=np.tile([1.0, 3.0], (1000, 1)))
    assert post.complexity == plain.complexity
    assert_allclose(np.asarray(post.marginals)[:, 1], plain.biases @ [0, 1, 0.75])


def test_tables_that_are_clauses_count_as_clauses():
    formula = mixed_formula(1000, {2: 100, 3: 3800}, np.random.default_rng(0))
    post, plain = (cv.infer(model, method=SURVEYS) for model in (as_tables(formula), formula))
    assert_allclose(post.biases, plain.biases, atol=1e-3)
    assert post.factor_beliefs(0).shape == (100, 2, 2)
    assert cv.most_probable(as_tables(random_formula(1000, 3.0)), method=SURVEYS).log_weight == 0


@pytest.mark.parametrize("ask", [cv.infer, cv.most_probable])
def test_other_models_and_too_little_memory_are_refused(ask):
    with pytest.raises(ValueError, match=r"needs clauses .* the model has .*Parity"):
        ask(cv.Model([2] * 3, [cv.Clause([0, 1]), cv.Parity([0, 1, 2])]), method=SURVEYS)
    with pytest.raises(ValueError, match="variable number 2 has 3 states"):
        ask(cv.Model([2, 2, 3], [cv.Clause([0, 1])]), method=SURVEYS)
    with pytest.raises(cv.TooLargeError, match="memory"):
        ask(random_formula(1000, 4.2), method=SURVEYS, memory="200kB")


@pytest.mark.parametrize("option", [{"damping": 1}, {"damping": "a"}, {"tol": -1}, {"max_sweeps": 0}])
def test_a_bad_option_is_named(option):
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        cv.SurveyPropagation(**option)

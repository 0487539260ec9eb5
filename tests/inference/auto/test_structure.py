"""The plain call finds a wide model's structure, and its proofs are true."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import Enumeration, as_tables, random_case
from scipy.optimize import linear_sum_assignment

import cavity as cv
from cavity.inference.auto import constrained, division
from cavity.inference.cost_model import Cost
from cavity.inference.elimination.junction.planning import TooWide


@pytest.fixture
def no_junction_tree(monkeypatch):
    """Every model with a loop is too wide."""

    def refuse(self, inside):
        if inside.any():
            self._refuse(inside, TooWide(Cost(None, 1e12, 1e9, at_least=True), 1e9, 30.0))

    monkeypatch.setattr(division, "scheme_for_small", lambda *_, **__: None)
    monkeypatch.setattr(division._Division, "_place", refuse)


@pytest.mark.usefixtures("no_junction_tree")
@pytest.mark.parametrize("seed", range(90))
def test_without_a_junction_tree_the_best_state_is_still_proved(seed):
    style, beta = ["soft", "zeros", "ties"][seed % 3], [1.0, 0.0, 40.0][seed // 30]
    model, question = random_case(seed, style, loops=5, repeats=True, beta=beta)
    if not (truth := Enumeration(model, **question)).possible:
        with pytest.raises(cv.ContradictionError):
            cv.most_probable(model, **question)
        return
    best = cv.most_probable(model, **question)
    assert (best.guarantee, best.violations) == ("exact", 0)
    assert_allclose([best.log_weight, truth.log_weights[tuple(best.states)]], truth.best, atol=1e-9)
    assert best.energy == pytest.approx(-truth.log_psi[tuple(best.states)])


@pytest.mark.usefixtures("no_junction_tree")
@pytest.mark.parametrize("seed", range(40))
def test_without_a_junction_tree_an_exact_label_is_true(seed):
    model, question = random_case(seed, "zeros", loops=5, repeats=True)
    truth, count = Enumeration(model, **question), cv.partition_function(model, **question)
    if not truth.possible:
        assert (count.log_z, count.guarantee) == (-math.inf, "exact")
    elif (post := cv.infer(model, **question)).guarantee == "exact":
        assert_allclose([count.log_z, post.log_z, post.entropy], [truth.log_z] * 2 + [truth.entropy], atol=1e-9)
        assert_allclose(post.marginals.flat, truth.marginals, atol=1e-9)
    else:
        assert post.log_z == pytest.approx(truth.log_z, abs=0.3)


def test_ties_fold_a_dense_model_into_a_small_one(rng):
    pairs, classes = np.transpose(np.triu_indices(120, 1)), np.arange(120) % 4
    couplings = 0.01 * rng.normal(size=len(pairs))
    ties = cv.Table(np.column_stack([np.arange(116), np.arange(4, 120)]), np.eye(2))
    model = cv.Model([2] * 120, [cv.Ising(pairs, couplings), ties, cv.Ising([[0]], 0.3)])
    states = np.indices((2,) * 4).reshape(4, -1).T[:, classes]
    weights = np.exp([model.log_weight(state) for state in states])
    post = cv.infer(model)
    assert (post.guarantee, post.log_z) == ("exact", pytest.approx(np.log(weights.sum())))
    assert_allclose(np.asarray(post.marginals)[:, 1], weights @ states / weights.sum())
    assert cv.most_probable(model).states.tolist() == states[weights.argmax()].tolist()


def test_a_few_frustrated_bonds_leave_a_magnet_provable(rng):
    edges = cv.graphs.lattice((6, 3000))
    model = cv.ising(edges, np.where(rng.random(len(edges)) < 0.01, -1.0, 1.0), fields=1.5 * rng.normal(size=18_000))
    best, truth = cv.most_probable(model, memory="1GB"), cv.top_states(model, 1)[0]
    assert (best.guarantee, best.log_weight) == ("exact", pytest.approx(truth.log_weight, rel=1e-12))
    edges = cv.graphs.lattice((150, 150))
    model = cv.ising(edges, np.where(rng.random(len(edges)) < 0.01, -1.0, 1.0), fields=1.5 * rng.normal(size=22_500))
    best, relaxed = cv.most_probable(model), cv.most_probable(model, method=cv.TRWS())
    assert best.guarantee == "exact"
    assert relaxed.log_weight - 1e-7 <= best.log_weight <= relaxed.upper_bound


def test_each_component_gets_the_method_that_suits_it(rng):
    edges, gains = cv.graphs.lattice((40, 40)), rng.random((30, 30))
    magnet, cells = cv.ising(edges, 1.0, fields=rng.normal(size=1600)), 1600 + np.arange(900).reshape(30, 30)
    once = cv.Count(np.vstack([cells, cells.T]), np.arange(31) == 1)
    weights = cv.Table(cells.reshape(-1, 1), log_values=gains.reshape(-1, 1) * [0, 1])
    best = cv.most_probable(cv.Model([2] * 2500, [*magnet.factors, once, weights]))
    expected = cv.most_probable(magnet, method=cv.TRWS(tol=0)).log_weight
    assert (best.guarantee, best.method) == ("exact", "linear programming and minimum cut")
    assert best.log_weight == pytest.approx(expected + gains[linear_sum_assignment(-gains)].sum())


def test_parity_checks_are_seen_in_tables(rng):
    scopes = cv.graphs.random_hypergraph(1000, 800, 3, rng=rng)
    post = cv.infer(as_tables(cv.Model([2] * 1000, [cv.Parity(scopes, parity=rng.integers(2, size=800))])))
    assert (post.guarantee, post.log_z) == ("exact", pytest.approx(200 * math.log(2)))
    scopes = cv.graphs.random_hypergraph(1000, 1100, 3, rng=rng)
    too_many = as_tables(cv.Model([2] * 1000, [cv.Parity(scopes, parity=rng.integers(2, size=1100))]))
    assert cv.partition_function(too_many).log_z == -math.inf


def test_without_the_counter_an_unreliable_count_names_it(data, monkeypatch):
    monkeypatch.setattr(constrained, "available", lambda: False)
    monkeypatch.setattr("cavity.inference.methods.counting.available", lambda: False)
    count = cv.partition_function(cv.read(data / "hard" / "log-2.uai.gz"), time_limit=0.5)
    assert (count.reliable, "cavity[sat]" in repr(count)) == (False, True)


def test_a_state_that_breaks_constraints_says_how_many():
    triangle = cv.Model([2] * 3, [cv.Potts([[0, 1], [1, 2], [0, 2]], -np.inf), cv.Table([0], [2, 2])])
    best = cv.most_probable(triangle, method=cv.TRWS(max_sweeps=1))
    assert (best.log_weight, best.violations, best.energy) == (-math.inf, 1, pytest.approx(-math.log(2)))
    part = cv.most_probable(cv.ising([[0, 1]], 1.0), over=[0])
    assert (part.energy, part.violations) == (None, 0)


@pytest.mark.parametrize("field", [1e11, 1e13, 1e14])
def test_a_huge_field_does_not_make_a_poor_state_look_proved(rng, field):
    edges = cv.graphs.random_regular(300, 5, rng=0)
    best = cv.most_probable(cv.ising(edges, rng.normal(size=len(edges)), fields=field * np.eye(300)[0]))
    assert best.guarantee == "bounded"


def test_the_counter_is_not_started_where_bp_does_well(monkeypatch):
    monkeypatch.setattr(constrained, "count_exactly", lambda *_, **__: pytest.fail("counted"))
    post = cv.infer(cv.Model([2] * 200, [cv.Table(cv.graphs.random_regular(200, 4, rng=0), [[1, 1], [1, 0]])]))
    assert post.reliable

"""Sizes and weights at which plain floating point fails."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import Enumeration, as_tables

import cavity as cv
from cavity.inference.bp.tree import passes as tree

METHODS = [None, cv.BP(), cv.BP(schedule="sequential"), cv.BP(schedule="residual")]


def with_idle_loop(model):
    """Add two spins on a loop of no strength, so that BP's own numbers come back. Z gains a factor 4."""
    n = len(model.variables)
    return cv.Model([*model.cardinalities, 2, 2], [*model.factors, cv.Ising([[n, n + 1]] * 2, 0.0)])


@pytest.mark.slow
def test_a_chain_of_ten_million_spins():
    n = 10**7
    model = cv.ising(cv.graphs.chain(n), 1.0, fields=0.1)
    post = cv.infer(model)

    transfer = np.exp([[1.1, -1], [-1, 0.9]])
    values, vectors = np.linalg.eigh(transfer)
    ends = (vectors[:, 1] @ np.exp([0.05, -0.05])) ** 2
    assert post.log_z == pytest.approx((n - 1) * math.log(values[1]) + math.log(ends), rel=1e-12)
    assert post.marginal(n // 2) @ [1, -1] == pytest.approx(0.5949145396, abs=1e-10)
    assert post.entropy - post.energy == pytest.approx(post.log_z, rel=1e-11)
    assert not cv.most_probable(model).states.any()


@pytest.mark.slow
def test_far_apart_on_a_cold_chain():
    n, beta = 10**6, 7.0
    post = cv.infer(cv.ising(cv.graphs.chain(n)), beta=beta)
    expected = math.tanh(beta) ** (n - 1)
    assert post.correlation(0, n - 1) == pytest.approx(expected, rel=1e-8)
    assert_allclose(post.joint([n - 1, 0]), (1 + expected * np.array([[1, -1], [-1, 1]])) / 4, rtol=1e-8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("tables", [False, True])
def test_a_variable_in_a_hundred_thousand_factors(method, tables):
    """Half the leaves pull the hub up and half down, so that each side alone would underflow."""
    leaves = 100_001
    fields = np.where(np.arange(leaves + 1) <= leaves // 2, -1.0, 1.0) * (np.arange(leaves + 1) > 0)
    star = cv.ising(np.stack([np.zeros(leaves, int), np.arange(1, leaves + 1)], axis=1), 0.8, fields=fields)
    post = cv.infer(with_idle_loop(as_tables(star) if tables else star), method=method)

    agree, disagree = 2 * math.cosh(1.8), 2 * math.cosh(0.2)
    assert post.converged
    assert post.marginal(0)[0] == pytest.approx(agree / (agree + disagree), abs=1e-6)
    assert post.log_z == pytest.approx(leaves // 2 * math.log(agree * disagree) + math.log(4 * (agree + disagree)))


def test_a_hundred_thousand_repeats_of_one_factor():
    copies = 100_000
    model = cv.Model([2, 2], [cv.Table([[0, 1], [1, 0]] * (copies // 2), [[1e-3, 1e-3], [1e-3, 1.00001e-3]])])
    post = cv.infer(model)
    assert post.guarantee == "exact"
    assert post.log_z == pytest.approx(copies * math.log(1e-3) + math.log(3 + 1.00001**copies), rel=1e-12)


@pytest.mark.parametrize("method", METHODS)
def test_evidence_of_probability_1e_minus_500(method):
    rare = [[1, 1e-250], [0, 1]]
    chain = cv.Model(
        [3, 2, 2],
        [
            cv.Table([0], [1, 3, 0]),
            cv.Table([0, 1], [rare[0], *rare]),
            cv.Table([1], [1, 1e-250]),
            cv.Parity([1, 2]),
        ],
    )
    post = cv.infer(with_idle_loop(chain), evidence={2: 1}, method=method)
    assert post.log_z == pytest.approx(math.log(16) - 500 * math.log(10))
    assert_allclose(post.marginal(0), [0.25, 0.75, 0])


@pytest.mark.parametrize("method", METHODS)
def test_a_state_that_fades_step_by_step_can_still_win(method):
    """No single weight is small here. Their product along the chain is 1e-600, and the far end insists on it."""
    n = 300
    model = cv.Model([2] * n, [cv.Table(cv.graphs.chain(n), np.eye(2)), cv.Table(np.arange(n)[:, None], [1, 0.01])])
    for end in (0, n - 1):
        post = cv.infer(with_idle_loop(model), evidence={end: 1}, method=method)
        assert post.log_z == pytest.approx(n * math.log(0.01) + math.log(4))
        assert (post.marginals[:n, 1] == 1).all()


@pytest.mark.parametrize("method", METHODS)
def test_a_huge_negative_stand_in_for_zero_costs_no_digits(method, rng):
    logs = rng.normal(size=(4, 3, 3))
    logs[1, 0, :] = logs[2, :, 1] = logs[3, 2, 2] = -1e30
    model = cv.Model([3] * 5, [cv.Table(cv.graphs.chain(5), log_values=logs)])
    post, truth = cv.infer(with_idle_loop(model), method=method), Enumeration(model)
    assert_allclose(post.marginals.flat[:-4], truth.marginals, atol=1e-9)
    assert post.log_z == pytest.approx(truth.log_z + math.log(4))


@pytest.mark.parametrize("beta", [0, 1e-3, 1, 30, 100, 1e4])
def test_a_loopy_ferromagnet_at_any_temperature(beta):
    edges = cv.graphs.lattice((8, 8), periodic=True)
    post = cv.infer(cv.ising(edges, 1.0, fields=0.5), beta=beta, method=cv.BP())
    assert post.converged
    if beta == 0:
        assert (post.log_z, post.entropy, post.free_energy) == pytest.approx((64 * math.log(2),) * 2 + (-np.inf,))
    elif beta >= 30:
        assert (post.free_energy, post.energy, post.entropy) == pytest.approx((-160, -160, 0), abs=1e-9)
    assert post.log_z == pytest.approx(post.entropy - beta * post.energy)


@pytest.mark.parametrize("seed", range(6))
def test_faint_likelihoods_keep_their_digits_and_a_chain_stays_on_probabilities(seed, monkeypatch):
    rng, used, passes = np.random.default_rng(seed), [], tree._passes
    monkeypatch.setattr(tree, "_passes", lambda arithmetic, *rest: used.append(arithmetic) or passes(arithmetic, *rest))
    emissions = -40.0 * (rng.uniform(0, 4, (6, 1)) - np.arange(5)) ** 2
    transitions = cv.Table(cv.graphs.chain(6), rng.dirichlet(np.ones(5), 5))
    model = cv.Model([5] * 6, [transitions, cv.Table(np.arange(6)[:, None], log_values=emissions)])
    post, truth = cv.infer(model, evidence={2: 4}), Enumeration(model, {2: 4})
    assert_allclose(post.marginals.flat, truth.marginals, rtol=1e-10, atol=1e-300)
    assert_allclose(post.joint([0, 1]), truth.joint([0, 1]), rtol=1e-10, atol=1e-300)
    assert (post.log_z, post.energy, post.entropy) == pytest.approx((truth.log_z, truth.energy, truth.entropy))
    assert cv.partition_function(model, evidence={2: 4}).log_z == pytest.approx(truth.log_z, rel=1e-13)
    assert set(used) == {"linear"}

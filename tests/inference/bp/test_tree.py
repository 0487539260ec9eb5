import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import random_case
from questions import check_every_question

import cavity as cv

STYLES = ["soft", "zeros", "ties", "extreme"]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("beta", [0.0, 0.7, 40.0, 1e4])
def test_every_question_matches_enumeration(style, beta):
    for seed in range(40):
        check_every_question(*random_case(seed, style, beta=beta), "tree")


@pytest.mark.parametrize("method", [None, cv.BP(), cv.BP(schedule="sequential"), cv.BP(schedule="residual")])
def test_the_empty_model_has_one_state(method):
    empty = cv.Model([], [])
    post = cv.infer(empty, method=method)
    assert (post.log_z, post.energy, post.entropy, post.free_energy, post.guarantee) == (0, 0, 0, 0, "exact")
    assert np.asarray(post.marginals).size == 0
    assert post.sample(3).shape == (3, 0)
    assert cv.most_probable(empty, method=method).assignment == {}


def test_ising_chain_in_a_field():
    up, down = cv.infer(cv.ising(cv.graphs.chain(401), 1.0, fields=0.1)).marginal(200)
    assert up - down == pytest.approx(0.5949145396, abs=1e-10)


@pytest.mark.parametrize("beta", [0.1, 4.0, 500.0])
def test_zero_field_tree_has_closed_forms(beta, rng):
    edges = cv.graphs.random_tree(300, rng=rng)
    couplings = rng.normal(size=len(edges))
    model = cv.ising(edges, couplings)
    post = cv.infer(model, beta=beta)

    assert post.log_z == pytest.approx(np.log(2) + np.logaddexp(beta * couplings, -beta * couplings).sum())
    assert post.energy == pytest.approx(-couplings @ np.tanh(beta * couplings))
    assert_allclose(post.correlation(*edges.T), np.tanh(beta * couplings), atol=1e-12)
    assert cv.most_probable(model).log_weight == pytest.approx(np.abs(couplings).sum())


def test_far_correlations_and_joints_agree_on_a_deep_tree(rng):
    n = 3000
    parents = np.maximum(np.arange(1, n) - rng.integers(1, 4, size=n - 1), 0)
    edges = rng.permutation(n)[np.stack([parents, np.arange(1, n)], axis=1)]
    post = cv.infer(cv.ising(edges, rng.choice([-4, 4], size=n - 1), fields=0.002 * rng.normal(size=n)))
    pairs = np.array([rng.choice(n, 2, replace=False) for _ in range(30)])
    expected = [4 * np.linalg.det(post.joint(pair)) for pair in pairs]
    assert np.abs(expected).min() > 1e-3
    assert_allclose(post.correlation(*pairs.T), expected, rtol=1e-8)


def test_the_seven_bit_tree_code():
    code = cv.Model([2] * 7, [cv.Parity([[0, 1, 2], [0, 3, 4], [0, 5, 6]])])
    channel = np.where(np.array([1, 0, 0, 0, 0, 1, 0])[:, None] == [0, 1], 0.9, 0.1)
    post, best = cv.infer(code, likelihoods=channel), cv.most_probable(code, likelihoods=channel)

    assert (math.exp(post.log_z), post.entropy) == pytest.approx((0.0360144, 1.8797372246), abs=1e-10)
    assert_allclose(post.marginals[:, 1], [0.663934, *[0.336066] * 4, 0.823870, 0.176130], atol=1e-6)
    assert math.exp(best.log_weight) == pytest.approx(0.0059049)
    assert code.log_weight(best.states) == 0


def test_a_seed_fixes_the_samples():
    model = cv.ising(cv.graphs.chain(30), 0.5)
    post = cv.infer(model, rng=1)
    assert np.array_equal(post.sample(9, rng=5), post.sample(9, rng=np.random.default_rng(5)))
    assert np.array_equal(post.sample(9), cv.infer(model, rng=1).sample(9))
    assert not np.array_equal(post.sample(9), post.sample(9))
    assert post.sample(0).shape == (0, 30)


def test_bad_follow_up_questions_are_refused():
    post = cv.infer(cv.Model([2] * 60 + [3]))
    with pytest.raises(ValueError, match="twice"):
        post.joint([0, 0])
    with pytest.raises(cv.TooLargeError, match="joint of 60 variables"):
        post.joint(range(60))
    with pytest.raises(ValueError, match="variable 60 is no spin"):
        post.correlation(0, 60)
    with pytest.raises(ValueError, match=r"j\[1\] is 61"):
        post.correlation(0, [1, 61])
    with pytest.raises(cv.TooLargeError, match="samples"):
        post.sample(10**13)


def test_joints_cost_their_tables_and_not_the_square(rng):
    table = rng.random((2,) * 18)
    post = cv.infer(cv.Model([2] * 18, [cv.Table(range(18), table)]))
    assert_allclose(post.joint(range(18)), table / table.sum())
    left, right = rng.random((2, 200_000)), rng.random((200_000, 2))
    post = cv.infer(cv.Model([2, 200_000, 2], [cv.Table([0, 1], left), cv.Table([1, 2], right)]))
    for asked, weights in (
        ([1, 2], left.sum(axis=0)[:, None] * right),
        ([0, 1], left * right.sum(axis=1)),
        ([0, 2], left @ right),
    ):
        assert_allclose(post.joint(asked), weights / weights.sum())


def test_one_spin_against_many_across_wide_checks_and_larger_alphabets(rng):
    k = 20_000
    check = cv.Model([2] * k, [cv.Parity(range(k)), cv.Ising(np.arange(k)[:, None], 6 + rng.random(k))])
    bonds = np.stack([np.arange(0, k - 2, 2), np.arange(1, k - 1, 2)], axis=1)
    sticky = [[1, 1e-5, 2e-5], [1e-5, 1, 3e-5]]
    chain = cv.Model(np.resize([2, 3], k - 1), [cv.Table(bonds, sticky), cv.Table(bonds + np.array([2, 0]), sticky)])
    for model in (check, chain):
        post, others = cv.infer(model), np.arange(2, k, 2)
        values = post.correlation(0, others)
        assert_allclose(
            values[[0, 77, -1]], [4 * np.linalg.det(post.joint([0, j])) for j in others[[0, 77, -1]]], rtol=1e-4
        )

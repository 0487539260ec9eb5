import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import Enumeration
from questions import check_every_question
from scipy.optimize import linear_sum_assignment
from scipy.special import logsumexp

import cavity as cv


def ring_counts(n, coupling):
    """ln of the weight of an Ising ring's states with c spins down, from the number of its domains."""
    ways = [[(n * coupling, 1)] if c in (0, n) else [] for c in range(n + 1)]
    for c in range(1, n):
        for d in range(1, min(c, n - c) + 1):
            ways[c].append(((n - 4 * d) * coupling, n * math.comb(c - 1, d - 1) * math.comb(n - c - 1, d - 1) // d))
    return np.array([logsumexp([energy + math.log(count) for energy, count in own]) for own in ways])


def test_the_value_follows_the_number_of_ones():
    table = cv.Count([0, 1, 2], [1, 2, 0, 8]).log_tables()[0]
    assert all(math.exp(table[x]) == pytest.approx([1, 2, 0, 8][sum(x)]) for x in np.ndindex(2, 2, 2))


@pytest.mark.parametrize("most", [3, 100])
def test_a_count_on_a_hundred_bits_of_a_ring_is_exact(most, rng):
    n, logs = 100, np.where(np.arange(101) <= most, rng.normal(size=101), -np.inf)
    model = cv.Model([2] * n, [cv.Ising(cv.graphs.chain(n, periodic=True), 0.4), cv.Count(range(n), log_values=logs)])
    post, weights = cv.infer(model), logs + ring_counts(n, 0.4)

    assert (post.method, len(post.marginals)) == ("junction tree", n)
    assert post.log_z == pytest.approx(logsumexp(weights))
    assert_allclose(post.marginals[:, 1], np.exp(weights - post.log_z) @ np.arange(n + 1) / n)
    assert post.entropy == pytest.approx(post.log_z + post.energy)
    assert post.sample(3, rng=0).shape == (3, n)
    best = cv.most_probable(model)
    assert best.log_weight == pytest.approx(model.log_weight(best.states))
    assert best.log_weight == pytest.approx((logs + 0.4 * np.where(np.arange(n + 1) % n, n - 4, n)).max())


@pytest.mark.parametrize("edges", [cv.graphs.chain(100, periodic=True), cv.graphs.random_tree(100, rng=0)])
def test_the_order_of_the_bits_does_not_matter(edges, rng):
    count, names = cv.Count(range(100), log_values=rng.normal(size=101)), rng.permutation(100)
    plain, shuffled = (cv.infer(cv.Model([2] * 100, [count, cv.Ising(e, 0.4)])) for e in (edges, names[edges]))
    assert plain.guarantee == shuffled.guarantee == "exact"
    assert_allclose(plain.marginals, shuffled.marginals[names])


@pytest.mark.parametrize("top", [1, 3, 10, 11])
def test_links_that_grow_and_then_stop(top, rng):
    logs = rng.normal(size=(2, 12))[:, np.minimum(np.arange(12), top)]
    scopes = [rng.permutation(12)[:11] for _ in range(2)]
    model = cv.Model(
        [2] * 12, [cv.Count(scopes, log_values=logs), cv.Ising(np.arange(12)[:, None], rng.normal(size=12))]
    )
    check_every_question(model, {"evidence": {3: 1}, "beta": 0.8}, "junction tree")


def test_exactly_one_costs_its_length(rng):
    k = 20_000
    odds = rng.random(k)
    model = cv.Model([2] * k, [cv.Count(range(k), np.arange(k + 1) == 1)])
    given = {"likelihoods": np.stack([np.ones(k), odds], axis=1)}
    post = cv.infer(model, **given)

    assert post.log_z == pytest.approx(math.log(odds.sum()))
    assert_allclose(post.marginals[:, 1], odds / odds.sum())
    assert (post.sample(5, rng=0).sum(axis=1) == 1).all()
    assert cv.most_probable(model, **given).states.argmax() == odds.argmax()


def test_max_product_solves_an_assignment(rng):
    n = 40
    gains, cells = rng.random((n, n)), np.arange(n * n).reshape(n, n)
    one_each = cv.Count(np.vstack([cells, cells.T]), np.arange(n + 1) == 1)
    model = cv.Model([2] * n * n, [one_each, cv.Table(cells.reshape(-1, 1), log_values=gains.reshape(-1, 1) * [0, 1])])
    best = cv.most_probable(model, method=cv.BP())
    assert best.log_weight == pytest.approx(gains[linear_sum_assignment(gains, maximize=True)].sum())


def test_counts_on_one_bit_or_none():
    model = cv.Model([2, 2], [cv.Count([0], [1, 3]), cv.Count([], [5]), cv.Count([0, 1], [2, 2, 2])])
    assert cv.infer(model).log_z == pytest.approx(math.log(80)) == Enumeration(model).log_z


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: cv.Model({"a": 2, "die": 6}, [cv.Count(["a", "die"], [0, 1, 0])]), ValueError, "'die' has 6.*Count"),
        (lambda: cv.Count([0, 1], [0, 1]), ValueError, "values has shape .* from 0 to 2"),
        (lambda: cv.Count([0, 1], [0, -1, 1]), ValueError, r"values\[1\] is -1"),
        (lambda: cv.Count([0, 1], log_values=[0, np.nan, 1]), ValueError, r"log_values\[1\] is nan"),
        (lambda: cv.Count([0, 1]), TypeError, "either values or log_values"),
        (
            lambda: cv.infer(cv.Model([2] * 99, [cv.Count(range(99), np.ones(100))])).factor_beliefs(0),
            cv.TooLargeError,
            "<Count: 1 × 99 variables>",
        ),
    ],
)
def test_bad_counts_are_refused_by_name(build, error, message):
    with pytest.raises(error, match=message):
        build()

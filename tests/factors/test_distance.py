import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import as_tables

import cavity as cv


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("cap", [0, 0.5, 1, 3, 7, 8.5, 13, 30, np.inf])
@pytest.mark.parametrize("q", [1, 2, 8, 9, 29])
def test_every_size_and_cap_matches_the_formula(q, cap, power, rng):
    edges, gaps = cv.graphs.chain(4), np.abs(np.subtract.outer(np.arange(q), np.arange(q)))
    fields = cv.Table(np.arange(4)[:, None], log_values=3 * rng.normal(size=(4, q)))
    for weights in ([0.3, 0.0, 40.0], [0.5, -0.2, 1.0]):
        model = cv.Model([q] * 4, [cv.Distance(edges, weights, cap, power), fields])
        assert_allclose(model.factors[0].log_tables(), -np.multiply.outer(weights, np.minimum(gaps**power, cap)))
        own, twin = cv.infer(model), cv.infer(as_tables(model))
        assert_allclose(own.marginals.flat, twin.marginals.flat, rtol=1e-9, atol=1e-300)
        assert_allclose([own.log_z, own.energy, own.entropy], [twin.log_z, twin.energy, twin.entropy], atol=1e-9)
        assert cv.most_probable(model).log_weight == pytest.approx(cv.most_probable(as_tables(model)).log_weight)


def test_a_linear_bond_costs_its_labels():
    q, weight = 200_000, 1e-3
    post = cv.infer(cv.Model([q] * 2, [cv.Distance([0, 1], weight)]), evidence={0: 77})
    weights = np.exp(-weight * np.abs(np.arange(q) - 77))
    assert post.log_z == pytest.approx(math.log(weights.sum()))
    assert_allclose(post.marginal(1), weights / weights.sum(), rtol=1e-8)


def test_blocks_with_other_caps_and_powers_stay_apart():
    bonds = [cv.Distance([0, 1], 1, cap=2), cv.Distance([1, 2], 1, cap=4, power=2), cv.Distance([2, 3], 1, cap=1.5)]
    model = cv.Model([5] * 4, bonds)
    assert cv.infer(model).log_z == pytest.approx(cv.infer(as_tables(model)).log_z)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: cv.Distance([0, 1, 2], 1), "pairs"),
        (lambda: cv.Distance([0, 1], np.inf), "weights is inf"),
        (lambda: cv.Distance([0, 1], 1, cap=-1), "cap is -1"),
        (lambda: cv.Distance([0, 1], 1, cap=np.nan), "cap is nan"),
        (lambda: cv.Distance([0, 1], 1, cap=[1, 2]), "cap must be one number"),
        (lambda: cv.Distance([0, 1], 1, power=3), "power must be 1 or 2"),
        (lambda: cv.Model([9, 9], [cv.Distance([0, 1], 1e100)]), "largest distance"),
        (lambda: cv.Model([3, 4], [cv.Distance([0, 1], 1)]), "variable 1 has 4 states"),
    ],
)
def test_bad_distances_are_refused_by_name(build, message):
    with pytest.raises(ValueError, match=message):
        build()

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import as_tables

import cavity as cv


def test_each_kind_has_its_textbook_value():
    for x in np.ndindex(2, 2, 2):
        assert cv.Ising([0, 1, 2], 0.7).log_tables()[0][x] == 0.7 * math.prod(1 - 2 * s for s in x)
        assert cv.Clause([0, 1, 2], negated=[0, 1, 0]).log_tables()[0][x] == (-np.inf if x == (0, 1, 0) else 0)
        assert cv.Parity([0, 1, 2]).log_tables()[0][x] == (-np.inf if sum(x) % 2 else 0)
        assert cv.Parity([0, 1, 2], parity=1).log_tables()[0][x] == (0 if sum(x) % 2 else -np.inf)
    assert_allclose(cv.potts([[0, 1]], -0.4, q=5).factors[0].log_tables()[0], -0.4 * np.eye(5))


def structured(kind, rng):
    n = 40
    q, arity = {"potts": (5, 2), "pairs": (2, 2), "p-spin": (2, 4), "parity": (2, 5), "clause": (2, 3)}[kind]
    scopes = np.array([rng.choice(n, size=arity, replace=False) for _ in range(21)])
    if kind == "parity":
        block = cv.Parity(scopes[:12], parity=rng.integers(2, size=12))
    elif kind == "clause":
        block = cv.Clause(scopes, negated=rng.integers(2, size=scopes.shape))
    else:
        block = (cv.Potts if kind == "potts" else cv.Ising)(scopes, rng.normal(size=len(scopes)))
    return cv.Model([q] * n, [block, cv.Table(np.arange(n)[:, None], log_values=rng.normal(size=(n, q)))])


@pytest.mark.parametrize("kind", ["potts", "pairs", "p-spin", "parity", "clause"])
@pytest.mark.parametrize("schedule", ["parallel", "sequential"])
@pytest.mark.parametrize("damping", [0.0, 0.3, 0.5])
@pytest.mark.parametrize("beta", [0.0, 1.0, 400.0])
def test_every_kind_matches_its_table_twin(kind, schedule, damping, beta, rng):
    model = structured(kind, rng)
    options = {"beta": beta, "evidence": {0: 1, 7: 0}}
    method = cv.BP(schedule=schedule, damping=damping, tol=0, max_sweeps=6)
    fast, twin = (cv.infer(m, method=method, **options) for m in (model, as_tables(model)))

    assert_allclose(fast.marginals.flat, twin.marginals.flat, atol=1e-10)
    assert_allclose(fast.factor_beliefs(0), twin.factor_beliefs(0), atol=1e-10)
    assert_allclose([fast.log_z, fast.energy, fast.entropy], [twin.log_z, twin.energy, twin.entropy], atol=1e-8)


def test_a_parity_check_costs_its_length(rng):
    k = 20_000
    flips = rng.uniform(1e-6, 1e-4, size=k)
    post = cv.infer(cv.Model([2] * k, [cv.Parity(range(k))]), likelihoods=np.stack([1 - flips, flips], axis=1))

    bias = np.prod(1 - 2 * flips)
    assert post.log_z == pytest.approx(math.log((1 + bias) / 2))
    assert_allclose(post.marginals[:, 1], flips * (1 - bias / (1 - 2 * flips)) / (1 + bias))
    mean_log_likelihood = (np.asarray(post.marginals) * np.log(np.stack([1 - flips, flips], axis=1))).sum()
    assert post.entropy == pytest.approx(post.log_z - mean_log_likelihood)
    assert (post.sample(5, rng=0).sum(axis=1) % 2 == 0).all()


def test_a_potts_bond_costs_its_states():
    q, coupling = 100_000, 11.0
    model = cv.potts(cv.graphs.chain(4), coupling, q=q)
    post = cv.infer(model, evidence={0: 77})

    agree = math.exp(coupling) / (math.exp(coupling) + q - 1)
    assert post.log_z == pytest.approx(3 * math.log(math.exp(coupling) + q - 1))
    assert post.marginal(1)[77] == pytest.approx(agree)
    assert post.energy == pytest.approx(-3 * coupling * agree)
    assert post.entropy == pytest.approx(post.log_z + post.energy)
    assert (post.sample(2000, rng=0)[:, 1] == 77).mean() == pytest.approx(agree, abs=0.05)
    assert cv.most_probable(model, evidence={0: 77}).states.tolist() == [77] * 4


def test_factors_copy_their_arguments_and_cannot_be_changed():
    scopes, values = np.array([[0, 1]]), np.ones((2, 2))
    table = cv.Table(scopes, values)
    scopes[0, 0], values[0, 0] = 1, 5

    for block in (table, pickle.loads(pickle.dumps(table))):
        assert block.scopes.tolist() == [[0, 1]]
        assert block.values.max() == 1
        with pytest.raises(ValueError, match="read-only"):
            block.log_values[0, 0, 0] = 1
        with pytest.raises(AttributeError):
            block.shape = (4,)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: cv.Table([0], [1, -1]), ValueError, r"values\[1\] is -1"),
        (lambda: cv.Table([0, 1], [[1, 1], [np.nan, 1]]), ValueError, r"values\[1, 0\] is nan"),
        (lambda: cv.Table([0], [1, np.inf]), ValueError, r"values\[1\] is inf"),
        (lambda: cv.Table([0], log_values=[np.inf, 0]), ValueError, r"log_values\[0\]"),
        (lambda: cv.Table([0], log_values=[np.nan, 0]), ValueError, r"log_values\[0\]"),
        (lambda: cv.Table([0], ["a", "b"]), TypeError, "values must hold real numbers"),
        (lambda: cv.Table([0], [1j, 1]), TypeError, "values must hold real numbers"),
        (lambda: cv.Table([0, 1], [[1, 2], [3]]), ValueError, "values has rows of unequal length"),
        (lambda: cv.Table([0]), TypeError, "either values or log_values"),
        (lambda: cv.Table([0], [1], log_values=[0]), TypeError, "either values or log_values"),
        (lambda: cv.Table([[0], [1]], np.ones((3, 2))), ValueError, r"values has shape \(3, 2\)"),
        (lambda: cv.Table("rain", [1, 1]), TypeError, "scopes must be a list"),
        (lambda: cv.Parity([[0, 1], [2]]), ValueError, "one block for each arity"),
        (lambda: cv.Parity([0, 1], parity=2), ValueError, "parity is 2"),
        (lambda: cv.Ising([[0, 1]], [1, 2]), ValueError, "couplings must be one number or 1"),
        (lambda: cv.Potts([0, 1, 2], 1), ValueError, "pairs"),
    ],
)
def test_bad_factors_are_refused_by_name(build, error, message):
    with pytest.raises(error, match=message):
        build()

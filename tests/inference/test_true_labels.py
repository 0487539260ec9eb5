"""Errors and labels that claim no more than is known."""

import pickle
import warnings

import numpy as np
import pytest
from oracles import Enumeration

import cavity as cv


def test_clamping_an_estimate_s_favourite_proves_no_contradiction():
    checks = [cv.Parity([0, 1, 2], parity=1), cv.Parity([0, 2], parity=1), cv.Parity([1, 2])]
    model = cv.Model([2] * 4, [*checks, cv.Ising(np.arange(4)[:, None], [3, 3, -3, 3])])
    assert cv.infer(model, beta=1e3, method=cv.JoinGraph(ibound=1)).correlation(0, 1) == pytest.approx(0)


@pytest.mark.parametrize("seed", range(25))
def test_a_model_with_a_solution_is_never_called_contradictory(seed):
    rng = np.random.default_rng(seed)
    planted = rng.integers(2, size=6)
    scopes = [rng.choice(6, rng.integers(2, 4), replace=False) for _ in range(6)]
    checks = [cv.Parity(scope, parity=planted[scope].sum() % 2) for scope in scopes]
    model = cv.Model([2] * 6, [*checks, cv.Ising(np.arange(6)[:, None], rng.choice([-3, 3], 6))])
    assert Enumeration(model).possible
    for method in (cv.BP(max_sweeps=30), cv.JoinGraph(ibound=1, max_sweeps=30), cv.MiniBuckets(ibound=1, samples=50)):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            post = cv.infer(model, beta=1e3, method=method)
            assert np.isfinite(post.correlation(0, np.arange(6))).all()
            assert post.joint([0, 2, 4, 5]).sum() == pytest.approx(1)


def test_messages_that_did_not_settle_are_not_stable(rng):
    edges = cv.graphs.lattice((6, 6, 6))
    glass = cv.ising(edges, rng.normal(size=len(edges)))
    for beta, sweeps in ((2.0, 300), (0.1, 1)):
        post = cv.infer(
            cv.Model([2] * 216, [*glass.factors, cv.Ising([0], 0.1)]), beta=beta, method=cv.BP(max_sweeps=sweeps)
        )
        assert not post.converged
        assert not post.stability.stable
        assert not pickle.loads(pickle.dumps(post.stability)).stable
    curve = cv.sweep(cv.ising(edges, 1.0, fields=0.1), [0.1], method=cv.BP(max_sweeps=1))
    assert (curve.stable.tolist(), curve.doubts) == ([False], ["NOT CONVERGED at 1"])


def test_a_paramagnet_below_the_curie_temperature_is_not_stable():
    held = cv.population_dynamics(degrees=4, beta=[0.3, 0.4], start="paramagnet", size=100, sweeps=8, rng=0)
    assert held.ferromagnetic_eigenvalue == pytest.approx(3 * np.tanh([0.3, 0.4]))
    assert held.stable.tolist() == [True, False]


def test_a_bound_s_own_beliefs_are_not_converged(rng):
    edges = cv.graphs.lattice((14, 14))
    glass = cv.ising(edges, rng.normal(size=len(edges)), fields=0.3)
    assert not cv.infer(glass, method=cv.MiniBuckets(ibound=8), time_limit=0).converged
    assert cv.infer(glass, beta=0.3, method=cv.MiniBuckets(ibound=8)).converged

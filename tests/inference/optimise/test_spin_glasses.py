"""The core of a sparse glass, and replicas in bytes."""

import numpy as np
import pytest
from oracles import Enumeration

import cavity as cv
from cavity._core.budget import Budget
from cavity.inference.bp.loopy.engine import Problem
from cavity.inference.optimise.byte_spins import ByteReplicas
from cavity.inference.optimise.core import core_of
from cavity.inference.optimise.landscape import energy_table, loss
from cavity.inference.optimise.replicas import replicas_of
from cavity.inference.optimise.search import Search
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph


def problem_of(model, evidence=None, beta=1.0):
    graph = FactorGraph(model.cardinalities, model.factors)
    return Problem.of(graph, Conditions.check(model, evidence, None, beta), Budget())


def byte_replicas(model, rng, evidence=None):
    land = energy_table(problem_of(model, evidence))
    return replicas_of(land, (land.prior[::2] < land.prior[1::2]).astype(np.int32), rng)


def test_the_core_keeps_the_best_state_and_every_difference_of_weight():
    sizes = set()
    for seed in range(60):
        rng = np.random.default_rng(seed)
        edges = np.array([rng.choice(12, 2, replace=False) for _ in range(10 + seed // 2)])
        couplings = rng.normal(size=len(edges)) if seed % 2 else rng.integers(-1, 2, len(edges))
        model = cv.Model([2] * 12, [cv.Ising(edges, couplings), cv.Ising([[1], [2], [3]], rng.normal(size=3))])
        evidence = {0: 1, 7: 0} if seed % 3 else {}
        truth = Enumeration(model, evidence)
        core = core_of(energy_table(problem_of(model, evidence)), rng, Budget())
        states = (np.arange(2 ** len(core.kept))[:, None] >> np.arange(len(core.kept)) & 1).astype(np.int32)
        weights = np.array([truth.log_weights[tuple(core.expand(own))] for own in states])
        assert weights.max() == pytest.approx(truth.best)
        assert np.ptp(weights + [loss(core.land, own)[1] for own in states]) < 1e-12
        sizes.add(len(core.kept))
    assert min(sizes) == 0 < 8 < max(sizes)


@pytest.mark.parametrize("beta", [0.0, 1.0, 1e100])
@pytest.mark.parametrize("degree", [1.5, 3.5])
def test_a_search_of_the_core_finds_the_ground_state(rng, degree, beta):
    edges = cv.graphs.erdos_renyi(80, degree, rng=rng)
    model, evidence = cv.ising(edges, rng.choice([-1, 1], len(edges))), {3: 1, 4: 0}
    search = Search(problem_of(model, evidence, beta), None, rng)
    search.improve(0.3)
    truth = cv.most_probable(model, evidence=evidence, method=cv.Exact())
    assert search.log_weight == pytest.approx(beta * truth.log_weight)
    assert search.best[3:5].tolist() == [1, 0]


def test_bytes_follow_the_boltzmann_distribution(rng):
    edges = cv.graphs.lattice((3, 3), periodic=True)
    model = cv.ising(edges, 0.15 * rng.integers(-3, 4, len(edges)), fields=0.15 * rng.integers(-2, 3, 9))
    replicas, truth = byte_replicas(model, rng), Enumeration(model)
    assert isinstance(replicas, ByteReplicas)
    weights = [replicas.log_weights() for _ in range(500) if replicas.sweep(np.ones(5)) >= 0]
    assert -np.mean(weights) - model.log_weight([0] * 9) == pytest.approx(truth.energy, abs=0.06)
    observed = byte_replicas(model, rng, {4: 1})
    observed.sweep(np.full(5, 1e9))
    assert observed.states()[:, 4].all()


def test_a_hub_whose_field_passes_a_byte_is_weighed_rightly(rng):
    rim = cv.graphs.random_regular(400, 12, rng=rng)
    model = cv.ising(np.concatenate([rim, [[400, i] for i in range(400)]]), 1.0)
    replicas = byte_replicas(model, rng)
    replicas.sweep(np.full(20, 8.0))
    states, weights = replicas.states(), np.sort(replicas.log_weights())[::-1] + model.log_weight([0] * 401)
    assert model.log_weight(states) == pytest.approx(weights[: len(states)])
    assert not states[:, 400].any()


def test_couplings_that_bytes_would_blur_stay_in_floats(rng):
    edges = cv.graphs.random_regular(100, 6, rng=rng)
    for couplings in (rng.normal(size=300), [1e9, *np.ones(299)]):
        assert not isinstance(byte_replicas(cv.ising(edges, couplings), rng), ByteReplicas)

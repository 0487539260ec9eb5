"""Ground states by matching, against enumeration and the junction tree."""

import numpy as np
import pytest
from oracles import Enumeration

import cavity as cv
from cavity._core.budget import Budget
from cavity.inference.incumbent import Incumbent
from cavity.inference.planar.ground_state import ground_state
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

COUPLINGS = {
    "normal": lambda rng, count: rng.normal(size=count),
    "signs": lambda rng, count: rng.choice([-0.1, 0.1], count),
    "diluted": lambda rng, count: rng.integers(-2, 3, count).astype(float),
    "near ties": lambda rng, count: rng.choice([-1, 1], count) * (1 + 1e-8 * rng.normal(size=count)),
    "extreme": lambda rng, count: rng.normal(size=count) * 10.0 ** rng.choice([-300, -9, 0, 9], count),
}


def solved(model, evidence=None, likelihoods=None, beta=1.0, budget=None):
    graph = FactorGraph(model.cardinalities, model.factors)
    incumbent = Incumbent(graph, Conditions.check(model, evidence, likelihoods, beta))
    for _ in ground_state(incumbent, budget or Budget().counting(10), np.random.default_rng(0)):
        pass
    return incumbent


@pytest.mark.parametrize("style", COUPLINGS)
@pytest.mark.parametrize("periodic", [False, True])
def test_no_bound_or_proof_is_false(style, periodic):
    edges, proofs = cv.graphs.lattice((3, 4), periodic=periodic), 0
    for seed in range(24):
        rng = np.random.default_rng(seed)
        own = edges[rng.integers(len(edges), size=2 * len(edges))] if seed % 2 else edges
        logs = COUPLINGS[style](rng, len(own))[:, None, None] * np.array([[1, -1], [-1, 1]])
        logs[(logs < 0) & (rng.random(len(own)) < 0.2 * (seed % 3 == 0))[:, None, None]] = -np.inf
        model = cv.Model([2] * 12, [cv.Table(own, log_values=logs)])
        question = {"beta": [1.0, 1e100, 0.3, 1.0, 0.0][seed % 5], "evidence": [{}, {}, {5: 1}, {0: 1, 3: 0}][seed % 4]}
        truth, found = Enumeration(model, **question), solved(model, **question)
        if found.states is not None:
            best, weight = truth.log_weights.max(), truth.log_weights[tuple(found.states)]
            assert -np.inf < weight == pytest.approx(found.log_weight, rel=1e-13, abs=1e-13)
            assert found.upper >= best - 1e-14 * abs(best)
            assert not found.proved or weight == pytest.approx(best, rel=1e-12, abs=1e-12)
            proofs += found.proved
    assert proofs >= 4


@pytest.mark.parametrize("style", ["normal", "signs", "diluted"])
def test_a_planar_glass_with_fields_on_its_rim_is_proved(rng, style):
    edges, fields = cv.graphs.lattice((12, 12)), np.zeros(144)
    fields[:12] = COUPLINGS[style](rng, 12)
    model = cv.ising(edges, COUPLINGS[style](rng, len(edges)), fields=fields)
    found, truth = solved(model, {143: 1}), cv.most_probable(model, evidence={143: 1}, method=cv.Exact())
    assert (found.proved, found.states[143]) == (True, 1)
    assert model.log_weight(found.states) == pytest.approx(truth.log_weight)


def test_frustrated_faces_far_apart_are_matched(rng):
    edges = cv.graphs.lattice((1500, 4), periodic=True)
    edges = edges[np.abs(edges[:, 0] - edges[:, 1]) <= 4]
    couplings = 1 + 0.1 * rng.random(len(edges))
    couplings[(np.sort(edges) % 4 == [0, 3]).all(axis=1) & (np.abs(edges[:, 0] - 3000) < 1400)] *= -1
    model = cv.ising(edges, couplings)
    found = solved(model)
    assert found.log_weight == pytest.approx(cv.most_probable(model, method=cv.Exact()).log_weight, rel=1e-12)
    assert found.proved


def test_one_huge_coupling_hides_no_other(rng):
    edges = cv.graphs.lattice((10, 10))
    rest = rng.normal(size=len(edges) - 1)
    mild, huge = (solved(cv.ising(edges, [big, *rest])) for big in (20, 1e9))
    assert huge.proved
    assert huge.log_weight - 1e9 == pytest.approx(mild.log_weight - 20)


@pytest.mark.parametrize("style", ["normal", "signs"])
def test_domain_walls_lead_to_the_ground_state_of_a_torus(rng, style):
    edges, proofs = cv.graphs.lattice((6, 7), periodic=True), set()
    for _ in range(10):
        model = cv.ising(edges, COUPLINGS[style](rng, len(edges)))
        found = solved(model)
        assert found.log_weight == pytest.approx(cv.most_probable(model, method=cv.Exact()).log_weight)
        proofs.add(found.proved)
    assert proofs == {False, True}


def test_other_models_and_short_budgets_are_declined(rng):
    edges = cv.graphs.lattice((20, 20))
    glass = cv.ising(edges, rng.normal(size=len(edges)))
    for found in (
        solved(cv.ising(edges, 1.0, fields=0.1)),
        solved(cv.potts(edges, q=3)),
        solved(cv.ising(cv.graphs.random_regular(200, 3, rng=0), -1.0)),
        solved(cv.Model([2] * 400, [cv.Table(edges, [[1, 2], [3, 4]])])),
        solved(glass, budget=Budget().counting(1e-4)),
        solved(glass, budget=Budget(memory=1000)),
    ):
        assert (found.states, found.upper) == (None, np.inf)


def test_the_best_known_cut_of_a_gset_torus_is_proved(data):
    model = cv.read(data / "ising/gset/G57.txt")
    found = solved(model)
    assert (cv.cut_weight(model, found.states), found.proved) == (3494, True)

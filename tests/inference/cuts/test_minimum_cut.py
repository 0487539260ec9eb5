"""The flow against SciPy's, and the exact cuts against enumeration in fractions and the junction tree."""

import tracemalloc

import numpy as np
import pytest
from cut_cases import STYLES, binary_case, check_claims, exact_weights, finished, posed, sizes
from scipy import sparse
from scipy.sparse import csgraph

import cavity as cv
from cavity._core.budget import Budget
from cavity._core.errors import Impossible
from cavity.inference.cuts import binary, flow, submodular
from cavity.inference.cuts.expansion import expansion_moves
from cavity.inference.cuts.layers import layered_cut
from cavity.inference.cuts.roof import roof_duality
from cavity.inference.cuts.submodular import minimum_cut


@pytest.mark.parametrize("seed", range(30))
def test_flow_equals_scipys_however_often_it_stops(seed, monkeypatch):
    monkeypatch.setattr(flow, "_STEPS", 5 if seed % 2 else 10**6)
    rng, n = np.random.default_rng(seed), 400
    pairs = cv.graphs.lattice(20, 20) if seed % 3 else rng.integers(0, n, (900, 2))
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    ends, budget = pairs.astype(np.uint32).ravel(), Budget()
    ends.flags.writeable = False
    arcs, trees, (capacities,) = flow.networks(ends, np.bincount(ends, minlength=n).astype(np.int32), 1, budget)
    capacities.excess[:] = excess = rng.integers(-6, 7, n)
    capacities.residual[:] = residual = rng.integers(0, 2 + seed, len(ends))
    tails, nodes = arcs.head[arcs.reverse], np.arange(n)
    rows, columns = np.r_[tails, np.full(n, n), nodes], np.r_[arcs.head, nodes, np.full(n, n + 1)]
    values = np.r_[residual, excess.clip(0), (-excess).clip(0)].astype(np.int32)
    expected = csgraph.maximum_flow(sparse.csr_array((values, (rows, columns)), shape=(n + 2, n + 2)), n, n + 1)

    for _ in flow.maximum_flow(arcs, capacities, trees, budget):
        pass
    side = np.r_[trees.reached, True, False]
    assert values[side[rows] & ~side[columns]].sum() == expected.flow_value
    assert excess.clip(0).sum() - capacities.excess.clip(0).sum() == expected.flow_value


@pytest.mark.parametrize("style", STYLES)
def test_submodular_models_are_proved(style):
    proofs = 0
    for seed in range(150):
        case = binary_case(seed, style)
        incumbent = posed(*case)
        if not (weights := exact_weights(*case)):
            with pytest.raises(Impossible):
                finished(minimum_cut, incumbent)
            continue
        finished(minimum_cut, incumbent)
        check_claims(incumbent, weights)
        proofs += incumbent.proved
        # At a huge β the likelihoods are lost beside the costs that must be paid.
        assert incumbent.proved or style == "wide" or case[-1] > 1
        if style == "tiny" and case[-1] == 1:
            assert weights[tuple(incumbent.states)] == max(weights.values())
    assert proofs >= 100


@pytest.mark.parametrize("style", STYLES)
def test_frustrated_models_are_declined_or_right(style):
    for seed in range(100):
        case = binary_case(seed, style, frustrated=True)
        incumbent, weights = posed(*case), exact_weights(*case)
        try:
            list(minimum_cut(incumbent, Budget()) or ())
        except Impossible:
            assert not weights
        else:
            if weights:
                check_claims(incumbent, weights)


@pytest.mark.parametrize("style", STYLES)
def test_roof_duality_bounds_and_its_variables_persist(style):
    fixed = 0
    for seed in range(150):
        case = binary_case(seed, style, frustrated=True)
        incumbent, weights = posed(*case), exact_weights(*case)
        try:
            persistent = finished(roof_duality, incumbent)
        except Impossible:
            assert not weights
            continue
        if weights:
            check_claims(incumbent, weights)
            kept = [w for x, w in weights.items() if (np.take(x, persistent.variables) == persistent.states).all()]
            assert max(weights.values()) - max(kept) <= persistent.loss
            fixed += len(persistent.variables)
    assert fixed > 50


def test_roof_duality_fixes_most_of_a_glass_in_strong_fields(rng):
    edges = cv.graphs.lattice(12, 12)
    model = cv.ising(edges, rng.normal(size=len(edges)), fields=rng.normal(0, 1.5, 144))
    persistent = finished(roof_duality, incumbent := posed(model))
    best = cv.most_probable(model, method=cv.Exact())
    assert len(persistent.variables) > 100
    assert persistent.loss < 1e-9
    assert (best.states[persistent.variables] == persistent.states).all()
    assert best.log_weight <= incumbent.upper < 1.02 * best.log_weight


@pytest.mark.parametrize("huge", [1e12, 1e20, 1e100])
def test_fields_decide_beside_huge_couplings(huge):
    model = cv.ising([[0, 1], [1, 2], [2, 0], [2, 3]], [huge, huge, huge, 0.1], fields=[1.0, -0.5, -0.50001, 0.0])
    finished(minimum_cut, incumbent := posed(model))
    assert incumbent.proved
    assert incumbent.states.tolist() == [1, 1, 1, 1]


def test_no_proof_where_a_huge_cost_hides_the_others():
    model = cv.ising([[0, 1], [1, 2]], [1e50, 1.0], fields=[2e50, -2e50, 0.5])
    finished(minimum_cut, incumbent := posed(model))
    assert not incumbent.proved


def test_a_few_huge_fields_leave_the_proof(rng):
    fields = rng.normal(size=10**4)
    fields[::1000] *= 1e9
    finished(minimum_cut, incumbent := posed(cv.ising(cv.graphs.lattice(100, 100), 1.0, fields=fields)))
    assert incumbent.proved


@pytest.mark.parametrize("wrong", [1e-3, 1e-12, 1e-300])
def test_an_almost_submodular_loop_is_declined(wrong):
    assert minimum_cut(posed(cv.ising([[0, 1], [1, 2], [2, 0]], [1.0, 1.0, -wrong])), Budget()) is None


def test_evidence_breaks_frustration():
    finished(minimum_cut, incumbent := posed(cv.ising([[0, 1], [1, 2], [2, 0]], [1.0, 2.0, -3.0]), {0: 1}))
    assert (incumbent.proved, incumbent.log_weight) == (True, 4.0)


def test_a_hidden_magnet_in_many_batches_equals_the_junction_tree(rng, monkeypatch):
    for module, name in (submodular, "_BATCH"), (binary, "CHUNK"), (flow, "CHUNK"):
        monkeypatch.setattr(module, name, 37)
    edges, signs = cv.graphs.lattice(10, 30), np.r_[np.ones(100), rng.choice([-1, 1], 200)]
    model = cv.ising(edges, rng.random(len(edges)) * signs[edges].prod(axis=1), fields=rng.normal(0, 0.4, 300))
    likelihoods = rng.random((300, 2))
    finished(minimum_cut, incumbent := posed(model, likelihoods=likelihoods))
    best = cv.most_probable(model, likelihoods=likelihoods, method=cv.Exact())
    assert incumbent.proved
    assert (incumbent.states == best.states).all()
    assert incumbent.log_weight == pytest.approx(best.log_weight, rel=1e-13)


class Ordered(cv.Block):
    def log_weights(self, states):
        return -self.penalty * (states[..., 0] > states[..., 1])


def test_other_kinds_and_variables_with_two_states_left(rng):
    blocks = [
        cv.Clause([[0, 1], [1, 2]], negated=[[True, False], [False, True]]),
        cv.Parity([[2, 3]]),
        cv.Count([[3, 4]], [1.0, 0.2, 3.0]),
        Ordered([4, 5], penalty=2.0),
        Ordered([5, 6], penalty=0.5),
        cv.Table([6, 7], rng.random((4, 1))),
        cv.Table(np.empty((1, 0), dtype=int), 3.0),
    ]
    likelihoods = {i: rng.random(2) for i in range(5)} | {5: [0.0, 1.0, 0.0, 2.0], 6: [3.0, 0.0, 1.0, 0.0]}
    case = cv.Model([2] * 5 + [4, 4, 1], blocks), None, likelihoods
    finished(minimum_cut, incumbent := posed(*case))
    assert incumbent.proved
    check_claims(incumbent, exact_weights(*case))


def test_a_model_with_no_bonds():
    finished(minimum_cut, incumbent := posed(cv.Model([2, 2], [cv.Ising([[0], [1]], [1.0, -2.0])])))
    assert (incumbent.proved, incumbent.states.tolist()) == (True, [0, 1])


@pytest.mark.parametrize("engine", [minimum_cut, roof_duality, layered_cut])
def test_what_does_not_apply_or_fit_is_declined(engine):
    edges = cv.graphs.lattice(30, 30)
    assert engine(posed(cv.ising([[0, 1, 2]])), Budget()) is None
    assert engine(posed(cv.potts(edges, 1.0, q=3)), Budget()) is None
    assert engine(posed(cv.Model([4] * 900, [cv.Distance(edges, 1.0, cap=2)])), Budget()) is None
    for q in 2, 3:
        assert engine(posed(cv.Model([q] * 900, [cv.Distance(edges, 1.0)])), Budget(memory=1e4)) is None


@pytest.mark.parametrize("style", STYLES)
def test_linear_bonds_are_solved_in_layers(style):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        q, pairs = rng.integers(3, 5), np.array([rng.choice(4, 2, replace=False) for _ in range(6)])
        logs = np.where(rng.random((4, q)) < 0.3 * (style == "hard"), -np.inf, sizes(rng, style, (4, q)))
        bonds = [cv.Distance(pairs[:4], sizes(rng, style, 4)), cv.Distance(pairs[4:], 0.25, cap=q - 1)]
        model = cv.Model([q] * 4, [*bonds, cv.Table(np.arange(4)[:, None], log_values=logs)])
        case = model, {0: 1} if seed % 3 else {}, None, rng.choice([1.0, 0.0, 7.0])
        incumbent = posed(*case)
        if weights := exact_weights(*case):
            finished(layered_cut, incumbent)
            check_claims(incumbent, weights)
            assert incumbent.proved or style == "wide"
        else:
            with pytest.raises(Impossible):
                finished(layered_cut, incumbent)


@pytest.mark.parametrize(("engine", "q"), [(minimum_cut, 2), (roof_duality, 2), (layered_cut, 5), (expansion_moves, 5)])
def test_an_engine_stays_within_the_least_memory_that_it_accepts(engine, q, rng):
    edges = cv.graphs.lattice(60, 60)
    model = cv.Model([q] * 3600, [cv.Distance(edges, rng.random(len(edges)))])
    case = model, {0: 1}, rng.random((3600, q))
    memory = next(m for m in 1e5 * 1.1 ** np.arange(99) if engine(posed(*case), Budget(memory=m)) is not None)
    finished(engine, posed(*case), memory=memory)
    incumbent = posed(*case)
    tracemalloc.start()
    finished(engine, incumbent, memory=memory)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert incumbent.states is not None
    assert peak <= memory

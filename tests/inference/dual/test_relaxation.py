"""TRW-S: its bounds, proofs and states, against enumeration and the junction tree."""

import math
import pickle

import numpy as np
import pytest
from kinds import EXAMPLES, example
from oracles import Enumeration, as_tables, random_case
from scipy.optimize import linear_sum_assignment

import cavity as cv
from cavity._core.budget import Budget
from cavity._core.errors import Impossible
from cavity.inference.dual.bonds import Bonds
from cavity.inference.dual.crossover import cross
from cavity.inference.dual.factors import Factors
from cavity.inference.dual.quantum import find_quantum
from cavity.inference.dual.relaxation import Relaxation, applies
from cavity.inference.dual.remainder import Remainder
from cavity.inference.dual.terms import Terms
from cavity.inference.incumbent import Incumbent
from cavity.models.conditions import NO_CONDITIONS, Conditions
from cavity.structure.graph import graph_of
from cavity.structure.layout import Layout

STYLES = ["soft", "zeros", "ties", "extreme"]
BETAS = [1.0, 0.0, 0.3, 1e-30, 1e6, 1e90, 1.0]


def random_pairs(seed, style):
    """Bonds of every kind on a few variables, whose labels fill less than one row of lanes, or several."""
    rng = np.random.default_rng(seed)
    sizes = [[2] * 7, [3] * 6, [1, 2, 2, 5, 5, 3], [17, 17, 17, 2], [35, 35, 6, 6], [16, 16, 16]][seed % 6]

    def logs(*shape):
        values = rng.integers(-2, 3, shape) * 1.0 if style == "ties" else rng.normal(size=shape)
        values *= 230 if style == "extreme" else 1
        return np.where(rng.random(shape) < 0.1 * (style != "soft"), -np.inf, values)

    def bond(i, j):
        kind, weight = rng.integers(6) * (sizes[i] == sizes[j]), np.nan_to_num(logs(), neginf=0.0)
        if kind == 0:
            return cv.Table([i, j], log_values=logs(sizes[i], sizes[j]))
        if kind == 1:
            return cv.Potts([i, j], logs())
        if kind == 2 and sizes[i] == 2:
            return [cv.Ising([i, j], weight), cv.Parity([i, j], parity=1), cv.Clause([i, j])][rng.integers(3)]
        cap, sign = rng.choice([0.5, 2, 4.5, 20, np.inf]), -1 if rng.random() < 0.15 else 1
        return cv.Distance([i, j], sign * abs(weight) / 4, cap=cap, power=1 + kind % 2)

    bonds = [bond(*rng.choice(len(sizes), 2, replace=False).tolist()) for _ in range(rng.integers(2, 2 * len(sizes)))]
    fields = [cv.Table([i], log_values=logs(q)) for i, q in enumerate(sizes)]
    evidence = {i: int(rng.integers(q)) for i, q in enumerate(sizes) if rng.random() < 0.1}
    question = {"evidence": evidence, "likelihoods": {0: rng.random(sizes[0])} if seed % 5 == 0 else None}
    return cv.Model(sizes, bonds + fields), question | {"beta": BETAS[seed % 7]}


def cases(style, count):
    for seed in range(count):
        yield random_pairs(seed, style)
        yield random_case(seed, style, loops=4, beta=BETAS[seed % 7])


def image(rng, side, q, bonds, *, whole=True):
    edges, costs = cv.graphs.lattice((side, side)), 9 * rng.random((side * side, q))
    fields = cv.Table(np.arange(side * side)[:, None], log_values=-(costs.round() if whole else costs))
    return cv.Model([q] * side**2, [bonds(edges), fields])


def relaxed(model, sweeps, evidence=None, likelihoods=None, beta=1.0):
    incumbent = Incumbent(graph_of(model), Conditions.check(model, evidence, likelihoods, beta))
    relaxation = Relaxation(incumbent, Budget(threads=1))
    list(relaxation.tighten(max_sweeps=sweeps))
    return relaxation


def noise(truth):
    """What enumeration's own sums may be off by."""
    return 1e-14 * np.abs(truth.log_weights[truth.log_weights > -np.inf]).max()


@pytest.mark.parametrize("style", STYLES)
def test_bounds_and_proofs_hold(style):
    proofs = possible = 0
    for number, (model, question) in enumerate(cases(style, 84)):
        truth = Enumeration(model, **question)
        try:
            relaxation = relaxed(model, [1, 3, 60][number % 3], **question)
        except Impossible:
            assert not truth.possible
            continue
        best = relaxation.incumbent
        assert all(best.states[i] == state for i, state in question["evidence"].items())
        assert not np.isnan([best.upper, *relaxation.progress]).any()
        if truth.possible:
            assert best.upper >= truth.best - noise(truth)
            assert not best.proved or truth.log_weights[*best.states] >= truth.best - noise(truth)
            proofs, possible = proofs + best.proved, possible + 1
    assert proofs > 0.6 * possible


@pytest.mark.parametrize("style", STYLES)
def test_what_is_left_open_holds_every_better_state(style, rng):
    dropped = 0
    for model, question in cases(style, 42):
        if not (truth := Enumeration(model, **question)).possible:
            continue
        relaxation = relaxed(model, 2, **question)
        incumbent, offsets = relaxation.incumbent, graph_of(model).offsets
        # A poorer incumbent leaves something to find.
        ranked = np.argsort(-truth.log_weights, axis=None)[: min(6, (truth.log_weights > -np.inf).sum())]
        incumbent.states = None
        incumbent.offer(np.array(np.unravel_index(ranked[-1], truth.log_weights.shape)), "")
        remainder = Remainder(relaxation)
        better = np.argwhere(truth.log_weights > incumbent.log_weight + noise(truth))
        assert remainder.viable[offsets[:-1] + better].all()
        dropped += (~remainder.viable).sum()

        for region in (remainder.undecided(0), rng.random(len(offsets) - 1) < 0.6, np.ones(len(offsets) - 1, bool)):
            if region.any():
                core = remainder.core(region)
                logs = Enumeration(cv.Model(core.graph.cardinalities, core.graph.blocks), beta=question["beta"])
                grid = np.indices(logs.log_weights.shape).reshape(len(core.variables), -1).T
                own = sum(table.log_weights(grid[:, table.scopes]).sum(axis=1) for table in core.conditions.likelihoods)
                upper = core.offset + (logs.log_weights.ravel() + own).max()
                assert upper >= truth.best - noise(truth)
        assert upper <= truth.best + 2 * core.rounding + noise(truth)
    assert dropped > 100


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_kind_gives_the_bound_of_its_tables(name):
    model = example(name, loopy=True)
    best, twin = (cv.most_probable(own, method=cv.TRWS(max_sweeps=3)) for own in (model, as_tables(model)))
    assert best.upper_bound >= cv.most_probable(model, method=cv.Exact()).log_weight - 1e-12
    assert best.upper_bound == pytest.approx(twin.upper_bound, abs=1e-4)


BONDS = {
    "potts": lambda edges: cv.Potts(edges, np.linspace(-3, 4, len(edges))),
    "colouring": lambda edges: cv.Potts(edges, -np.inf),
    "one step": lambda edges: cv.Distance(edges, 2.0, cap=2),
    "capped": lambda edges: cv.Distance(edges, np.linspace(0, 1, len(edges)), cap=9.5),
    "linear": lambda edges: cv.Distance(edges, 0.2),
    "quadratic": lambda edges: cv.Distance(edges, 0.01, power=2),
}


@pytest.mark.parametrize("q", [3, 16, 37])
@pytest.mark.parametrize("name", BONDS)
def test_both_engines_take_the_same_steps_and_never_raise_the_bound(name, q, rng):
    terms = Terms(Layout(graph_of(image(rng, 6, q, BONDS[name], whole=False)), 1), NO_CONDITIONS)
    bonds, factors, uppers = Bonds(terms, Budget()), Factors(terms), []
    factors.run_pass(backward=False)
    for _ in range(4):
        bonds.sweep()
        factors.run_pass(backward=True)
        factors.run_pass(backward=False)
        uppers.append(bonds.bound().upper)
        assert uppers[-1] == pytest.approx(factors.bound().upper, abs=1e-3)
    assert (np.diff(uppers) < 1e-4).all()
    handed = Factors(terms)
    bonds.write_cavities(handed.cavities)
    handed.run_pass(backward=False)
    assert handed.bound().upper == pytest.approx(uppers[-1], abs=1e-3)


def test_a_random_field_magnet_is_proved(rng):
    edges = cv.graphs.lattice((12, 12))
    model = cv.ising(edges, rng.random(len(edges)), fields=rng.normal(size=144))
    best = pickle.loads(pickle.dumps(cv.most_probable(model, method=cv.TRWS())))
    assert (best.guarantee, best.converged, best.method) == ("exact", True, "trw-s")
    assert best.log_weight == pytest.approx(cv.most_probable(model, method=cv.Exact()).log_weight, rel=1e-13)


def test_weights_too_far_apart_for_single_precision_are_still_proved(rng):
    edges = cv.graphs.lattice((8, 8))
    couplings = np.where(rng.random(len(edges)) < 0.2, 1e8, rng.random(len(edges)))
    model = cv.Model([2] * 64, [cv.Distance(edges, couplings), cv.Ising(np.arange(64)[:, None], rng.normal(size=64))])
    best = cv.most_probable(model, method=cv.TRWS())
    assert best.log_weight == pytest.approx(cv.most_probable(model, method=cv.Exact()).log_weight, abs=1e-9)
    assert best.upper_bound - best.log_weight < 1e-4


@pytest.mark.parametrize("scale", [1.0, 0.1, 1e-200, 1e60])
def test_a_gap_below_the_quantum_is_a_proof(scale):
    """The relaxation of this triangle is half a unit above its best state."""
    fields = cv.Table([[0], [1], [2]], log_values=[0, scale])
    model = cv.Model([2] * 3, [cv.Table([[0, 1], [1, 2], [2, 0]], [[1, 1], [1, 0]]), fields])
    best = cv.most_probable(model, method=cv.TRWS())
    assert (best.log_weight, best.guarantee) == (scale, "exact")
    uneven = cv.Model([2] * 3, [*model.factors, cv.Table([0], log_values=[0, scale * math.pi * 1e-9])])
    assert cv.most_probable(uneven, method=cv.TRWS()).guarantee == "bounded"


def test_the_quantum_is_the_greatest_common_divisor():
    assert find_quantum(np.log(np.exp([-12.0, 0.0, -30.0])), np.array([-9.0])).step == 3
    assert find_quantum(np.array([-np.inf, -0.7, -0.3])).step == pytest.approx(0.1)
    assert find_quantum(-np.sqrt([2.0, 3.0, 5.0, 7.0])) is None
    assert find_quantum(np.array([0.0, -np.inf])) is None


def test_an_assignment_is_solved_by_counts(rng):
    gains, cells = rng.random((12, 12)), np.arange(144).reshape(12, 12)
    one_each = cv.Count(np.vstack([cells, cells.T]), np.arange(13) == 1)
    model = cv.Model([2] * 144, [one_each, cv.Table(cells.reshape(-1, 1), log_values=np.outer(gains, [0, 1]))])
    best, truth = cv.most_probable(model, method=cv.TRWS()), gains[linear_sum_assignment(-gains)].sum()
    assert best.log_weight <= truth + 1e-12 <= best.upper_bound + 2e-12 < 1.02 * truth


def test_a_very_wide_factor_lowers_the_bound_too(rng):
    chain = cv.ising([[i, i + 1] for i in range(299)], 0.2, fields=-rng.random(300))
    model = cv.Model([2] * 300, [*chain.factors, cv.Count(range(300), np.arange(301) <= 2)])
    first, later = (cv.most_probable(model, method=cv.TRWS(max_sweeps=n)).upper_bound for n in (1, 200))
    assert cv.most_probable(model, method=cv.Exact()).log_weight <= later < first


def test_the_numbering_of_a_grid_does_not_matter(rng):
    model, numbers = image(rng, 20, 5, lambda edges: cv.Potts(edges, 3.0), whole=False), rng.permutation(400)
    shuffled = cv.Model(model.cardinalities, [block.on(numbers[block.scopes]) for block in model.factors])
    plain, mixed = (cv.most_probable(own, method=cv.TRWS(max_sweeps=10)) for own in (model, shuffled))
    assert mixed.upper_bound == pytest.approx(plain.upper_bound, abs=1.0)


def test_solving_the_core_closes_the_gap_of_a_frustrated_spot(rng):
    edges = cv.graphs.lattice((14, 14))
    spot = cv.Ising([[30, 32], [32, 59], [59, 30]], -5.0)
    model = cv.Model([2] * 196, [cv.Ising(edges, 0.3), cv.Ising(np.arange(196)[:, None], rng.normal(size=196)), spot])
    relaxation = relaxed(model, 200)
    remainder = Remainder(relaxation)
    core = remainder.core(remainder.undecided(2))
    small = cv.Model(core.graph.cardinalities, [*core.graph.blocks, *core.conditions.likelihoods])
    truth, inside = (cv.most_probable(own, method=cv.Exact()).log_weight for own in (model, small))
    assert relaxation.incumbent.upper > truth + 1
    assert len(core.variables) < 100
    assert core.offset + inside == pytest.approx(truth, abs=1e-6)


def test_crossing_two_states_keeps_the_better_part_of_each():
    model = cv.ising([[i, i + 1] for i in range(6)], 0.1, fields=1.0)
    old, new = np.array([[1, 1, 0, 0, 0, 1, 0], [0, 0, 0, 1, 0, 0, 1]], dtype=np.int32)
    assert cross(graph_of(model), NO_CONDITIONS, old, new).tolist() == [0, 0, 0, 0, 0, 0, 1]


def test_a_frustrated_model_stalls_with_a_gap_and_a_short_run_says_so(rng):
    edges = cv.graphs.lattice((10, 10))
    model = cv.ising(edges, rng.normal(size=len(edges)), fields=rng.normal(size=100) / 2)
    whole, short = (cv.most_probable(model, method=method) for method in (cv.TRWS(), cv.TRWS(max_sweeps=2)))
    assert (whole.guarantee, whole.converged, short.converged, short.sweeps) == ("bounded", True, False, 2)
    assert cv.most_probable(model, method=cv.TRWS(tol=0, max_sweeps=137)).sweeps == 137
    assert cv.most_probable(model, method=cv.TRWS(), time_limit=0).sweeps == 1


def test_a_chain_of_implications_is_a_contradiction():
    model = cv.Model([2] * 30, [cv.Clause([[i, i + 1] for i in range(29)], negated=[True, False])])
    with pytest.raises(cv.ContradictionError):
        cv.most_probable(model, evidence={0: 1, 29: 0}, method=cv.TRWS())


def test_models_without_bonds_or_variables():
    lone = cv.Model([3, 2], [cv.Table([0], [1, 5, 2])])
    assert cv.most_probable(lone, method=cv.TRWS()).states.tolist() == [1, 0]
    assert cv.most_probable(cv.Model([], []), method=cv.TRWS()).guarantee == "exact"


def test_limits_and_bad_options_are_refused(rng):
    with pytest.raises(cv.TooLargeError, match="TRW-S needs"):
        cv.most_probable(image(rng, 30, 5, BONDS["linear"]), method=cv.TRWS(), memory="200kB")
    wide = cv.Model([2] * 41, [cv.NoisyOr(range(41), [0.5] * 40)])
    assert not applies(graph_of(wide))
    with pytest.raises(cv.TooLargeError, match="full tables"):
        cv.most_probable(wide, method=cv.TRWS())
    for options in ({"tol": -1}, {"tol": 1}, {"max_sweeps": 0}):
        with pytest.raises(ValueError, match=next(iter(options))):
            cv.TRWS(**options)

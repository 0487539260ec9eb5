import csv
import math
import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from oracles import Enumeration, random_case, random_factor

import cavity as cv
from cavity._core.budget import Budget
from cavity._core.errors import Impossible
from cavity.inference.incumbent import Incumbent
from cavity.inference.proofs import branching, minimise, reduction
from cavity.inference.proofs.prover import Prover
from cavity.questions import checked

STYLES = ["soft", "zeros", "ties", "extreme"]


def start(model, evidence=None, likelihoods=None, beta=1.0, seconds=10.0, memory=None):
    incumbent = Incumbent(*checked(model, evidence, likelihoods, beta, None)[1:])
    budget = Budget(threads=1, memory=memory).counting(seconds)
    return incumbent, Prover(incumbent, budget), budget


def solved(model, evidence=None, **options):
    incumbent, prover, budget = start(model, evidence, **options)
    for _ in prover.steps():
        if budget.out_of_time:
            break
    return incumbent


def check(model, question, best, offers=(), memory=None):
    """Every bound on the way is true, and the end is a proof. `offers` come from outside, one after each step."""
    incumbent, prover, _ = start(model, **question, memory=memory)
    if best == -math.inf:
        with pytest.raises(Impossible):
            list(prover.steps())
        return
    offers, close = iter(offers), pytest.approx(best, rel=1e-12, abs=1e-10)
    if (states := next(offers, None)) is not None:
        incumbent.offer(states, "outside")
    for _ in prover.steps():
        assert incumbent.upper >= best or incumbent.upper == close
        if (states := next(offers, None)) is not None:
            incumbent.offer(states, "outside")
    assert incumbent.proved
    assert incumbent.log_weight == close
    assert incumbent.upper == pytest.approx(best, rel=1e-10, abs=1e-9)


def check_by_enumeration(model, question, seed):
    truth = Enumeration(model, **question)
    weights = truth.log_weights.ravel()
    ranked = np.argsort(weights)[-min(np.isfinite(weights).sum(), 9) :][:: 1 + seed % 3]
    offers = np.transpose(np.unravel_index(ranked, truth.log_weights.shape)) if seed % 2 and truth.possible else ()
    check(model, question, truth.best, offers)


def tangled(rng, style, size, states, factors, first=0):
    cardinalities = [2] * first + rng.choice(states, size).tolist()
    scopes = [first + rng.choice(size, rng.choice([2, 2, 3]), replace=False) for _ in range(factors)]
    styles = [style if rng.random() < 0.25 or style == "ties" else "soft" for _ in scopes]
    return cardinalities[first:], [random_factor(rng, s, cardinalities, t) for s, t in zip(scopes, styles, strict=True)]


@pytest.fixture(params=["everything", "branching alone"])
def engines(request, monkeypatch):
    """Models that can be enumerated are narrow, so nothing reaches the search unless the other ways are shut."""
    if request.param == "branching alone":
        monkeypatch.setattr(minimise, "solve_if_narrow", lambda *_: math.inf)
        monkeypatch.setattr(reduction, "_GROWTH", 1.0)
        monkeypatch.setattr(reduction, "_LARGEST_BUCKET", 0)
    monkeypatch.setattr(minimise, "_FIRST_TURN", 1e-6)
    monkeypatch.setattr(minimise, "_LARGEST_REGION", 0.9)


@pytest.mark.parametrize("beta", [0.0, 1e-9, 1.0, 1e40])
@pytest.mark.parametrize("style", STYLES)
def test_small_models_of_every_kind(style, beta):
    for seed in range(30):
        check_by_enumeration(*random_case(seed, style, loops=6, repeats=seed % 3 == 0, beta=beta), seed)


@pytest.mark.parametrize("style", STYLES)
def test_dense_models(style, engines):
    for seed in range(36):
        rng = np.random.default_rng(seed)
        size, states = [(12, [2]), (8, [2, 3, 4]), (4, [3, 9, 12])][seed % 3]
        model = cv.Model(*tangled(rng, style, size, states, int(rng.integers(size, 3 * size))))
        check_by_enumeration(model, {"beta": [1.0, 0.3][seed % 5 == 0]}, seed)


@pytest.mark.parametrize("style", STYLES)
def test_weakly_joined_clumps_agree_with_the_junction_tree(style, engines):
    for seed in range(6):
        rng, cardinalities, factors = np.random.default_rng(seed), [], []
        for first in range(0, 48, 8):
            more, own = tangled(rng, style, 8, [2, 3], 16, first)
            cardinalities += more
            factors += own
            if first and seed % 2:
                ends = [first - 1, first]
                factors.append(cv.Table(ends, log_values=0.1 * rng.integers(3, size=np.take(cardinalities, ends))))
        model = cv.Model(cardinalities, factors)
        try:
            best = cv.most_probable(model, method=cv.Exact()).log_weight
        except cv.CavityError:
            best = -math.inf
        check(model, {}, best)


def test_wide_kinds_go_through_their_helper_variables(rng, engines):
    for seed in range(6):
        wide = [rng.choice(12, 9, replace=False) for _ in range(3)]
        factors = [cv.Parity(wide[0]), cv.Clause(wide[1]), cv.Count(wide[2], log_values=rng.normal(size=10))]
        check_by_enumeration(cv.Model([2] * 12, factors + tangled(rng, "soft", 12, [2], 14)[1]), {}, seed)


@pytest.mark.parametrize("penalty", [1e6, 1e15, 1e100])
def test_huge_penalties_do_not_blur_small_differences(penalty, rng, engines):
    pairs = np.array(list(combinations(range(7), 2)))
    for seed in range(4):
        logs = np.where(rng.random((len(pairs), 3, 3)) < 0.1, -penalty, 1e-3 * rng.normal(size=(len(pairs), 3, 3)))
        check_by_enumeration(cv.Model([3] * 7, [cv.Table(pairs, log_values=logs)]), {}, seed)


def test_too_many_pigeons_are_impossible_though_each_pair_fits(engines):
    apart = cv.Table(np.array(list(combinations(range(6), 2))), 1 - np.eye(5))
    check(cv.Model([5] * 6, [apart]), {}, -math.inf)


def test_a_search_with_no_room_for_open_nodes_goes_depth_first(rng, engines, monkeypatch):
    monkeypatch.setattr(branching, "_OPEN_BYTES", 0)
    monkeypatch.setattr(branching, "_LONGEST_TRAIL", 0)
    check_by_enumeration(cv.ising(list(combinations(range(12), 2)), rng.normal(size=66)), {}, 0)


def test_whole_weights_round_the_bound():
    incumbent, prover, _ = start(cv.ising(list(combinations(range(11), 2)), -0.3))
    uppers = np.array([incumbent.upper for _ in prover.steps()])
    assert (0.3 * 55 - uppers) / 0.6 == pytest.approx(np.rint((0.3 * 55 - uppers) / 0.6))
    assert incumbent.log_weight == pytest.approx(0.3 * 5)


def test_a_dense_glass_is_soon_seen_to_be_hopeless(rng):
    _, prover, budget = start(cv.ising(list(combinations(range(100), 2)), rng.normal(size=4950)))
    for _ in prover.steps():
        if not prover.promising:
            break
    assert budget.now() < 0.2


@pytest.mark.parametrize("spare", [-1, 1e5, 3e6])
def test_it_keeps_within_its_memory(spare, rng):
    model = cv.Model(*tangled(rng, "soft", 60, [4], 400))
    solved(model, seconds=0.02)
    memory = Prover.cost(start(model)[0].graph).memory + spare
    tracemalloc.start()
    incumbent = solved(model, seconds=0.1, memory=memory)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= memory
    assert (incumbent.states is None) == (spare < 0)


@pytest.mark.parametrize("name", ["Promedas_27", "Promedas_11", "Segmentation_17", "ImageAlignment_12", "pdb1a1x"])
def test_published_best_states_are_proved(name, data):
    model, observed = cv.read(data / f"hard/{name}.uai.gz"), data / f"hard/{name}.uai.evid"
    with (data / "hard/reference.csv").open() as file:
        (weight,) = [float(row["map_ln_weight"]) for row in csv.DictReader(file) if row["name"] == name]
    incumbent = solved(model, cv.read_evidence(observed, model) if observed.exists() else None, seconds=3.0)
    assert incumbent.proved
    assert incumbent.log_weight == pytest.approx(weight, abs=1e-5)

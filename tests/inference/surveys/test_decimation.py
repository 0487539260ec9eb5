"""Decimation and the walk find satisfying states, and never claim that there is none without a proof."""

import math

import numpy as np
import pytest
from formulas import broken, mixed_formula, random_formula
from oracles import Enumeration

import cavity as cv
from cavity._core.budget import Budget
from cavity._core.errors import Impossible
from cavity.inference.incumbent import Incumbent
from cavity.inference.surveys import decimation
from cavity.inference.surveys.decimation import decimate, decimation_seconds, random_like
from cavity.inference.surveys.formula import Formula
from cavity.inference.surveys.walk import Walk
from cavity.models.conditions import Conditions
from cavity.structure.graph import graph_of

SURVEYS = cv.SurveyPropagation()


class Recorder(Incumbent):
    def __init__(self, model, evidence=None):
        super().__init__(graph_of(model), Conditions.check(model, evidence, None, 1.0))
        self.model, self.broken = model, []

    def offer(self, states, method, known=None):
        self.broken.append(broken(self.model, states))
        return super().offer(states, method, known)

    def run(self, seconds):
        self.budget = Budget().counting(seconds)
        for _ in decimate(self, self.budget, np.random.default_rng(0)):
            pass
        return self


@pytest.mark.parametrize(
    ("n", "density", "k", "finder"),
    [
        (5000, 3.0, 3, "focused walk"),
        (10_000, 4.2, 3, "survey decimation"),
        (5000, 9.5, 4, "survey decimation"),
        (2000, 19, 5, "survey decimation"),
    ],
)
def test_random_formulas_are_satisfied(n, density, k, finder):
    best = cv.most_probable(model := random_formula(n, density, k), method=SURVEYS)
    assert (broken(model, best.states), best.log_weight, best.guarantee, best.method) == (0, 0.0, "exact", finder)


@pytest.mark.parametrize(("density", "k", "finder"), [(8.0, 4, "bp decimation"), (3.85, 3, "decimation")])
def test_trivial_surveys_and_a_slow_walk_lead_to_other_guides(monkeypatch, density, k, finder):
    monkeypatch.setattr(decimation, "_FIRST_FLIPS", 0.1)
    monkeypatch.setattr(decimation, "_EFFORTS", [decimation._Effort(0.005, 0.5, 0.2)])
    found = Recorder(random_formula(5000, density, k)).run(2.0)
    assert (found.broken[-1], found.proved) == (0, True)
    assert finder in found.trust.method


def test_a_contradiction_in_decimation_leads_to_a_more_careful_one(monkeypatch):
    monkeypatch.setattr(decimation, "_EFFORTS", [decimation._Effort(0.4, 0, 1), *decimation._EFFORTS])
    assert Recorder(random_formula(10_000, 4.2)).run(5.0).proved


def test_a_small_formula_that_misleads_the_surveys_is_left_to_the_walk():
    assert Recorder(random_formula(2000, 4.2, seed=1)).run(6.0).proved


@pytest.mark.parametrize("seed", range(80))
def test_small_formulas_agree_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    model = mixed_formula(8, {k: int(rng.integers(1, top)) for k, top in {1: 3, 2: 9, 3: 16, 5: 4}.items()}, rng)
    evidence = {int(rng.integers(8)): int(rng.integers(2))} if seed % 2 else {}
    possible = Enumeration(model, evidence).possible
    try:
        found = Recorder(model, evidence).run(0.05)
    except Impossible:
        assert not possible
    else:
        assert found.proved == possible == (found.broken[-1] == 0)
        assert all(found.states[i] == x for i, x in evidence.items())


@pytest.mark.parametrize("density", [4.4, 6.0])
def test_a_hopeless_formula_is_given_up_with_few_clauses_broken(density):
    model = random_formula(5000, density)
    found = Recorder(model).run(decimation_seconds(graph_of(model)))
    assert found.broken == sorted(set(found.broken), reverse=True)
    assert 0 < found.broken[-1] < 5000 * density / 40
    assert broken(model, found.states) == found.broken[-1]
    assert (found.log_weight, found.trust.guarantee) == (-math.inf, "estimate")
    assert found.budget.seconds_left > 0


@pytest.mark.parametrize("seconds", [0.0, 0.01, 0.08])
def test_a_state_is_offered_however_short_the_time(seconds):
    found = Recorder(random_formula(10_000, 4.2)).run(seconds)
    assert found.broken[-1] < (600 if seconds else 6000)
    assert found.budget.now() < seconds + 0.01


def test_weights_make_a_satisfying_state_only_a_start():
    formula = random_formula(1000, 2.0)
    best = cv.most_probable(formula, likelihoods=np.tile([1.0, 3.0], (1000, 1)), method=SURVEYS)
    assert (broken(formula, best.states), best.guarantee) == (0, "estimate")
    assert best.states.mean() > 0.7


def test_the_state_depends_on_the_seed_alone():
    model = random_formula(2000, 4.0)
    states = [cv.most_probable(model, method=SURVEYS, rng=s, threads=t).states for s, t in [(1, 1), (1, 2), (2, 1)]]
    assert np.array_equal(states[0], states[1])
    assert not np.array_equal(states[0], states[2])


def test_the_walk_keeps_its_counts():
    rng = np.random.default_rng(0)
    model = mixed_formula(300, {2: 200, 3: 1500, 9: 100}, rng)
    walk = Walk(Formula.of(graph_of(model)), np.zeros(300, dtype=np.int32), rng, Budget())
    walk.advance(20_000)
    breaks = np.zeros(300, dtype=int)
    for block in model.factors:
        true = walk.states[block.scopes] != block.negated
        np.add.at(breaks, block.scopes[true & (true.sum(axis=1, keepdims=True) == 1)], 1)
    assert walk.broken == broken(model, walk.states) > 0
    assert np.array_equal(walk._arrays.breaks[:300], breaks)


def test_random_formulas_are_told_from_others():
    rng = np.random.default_rng(0)
    alike = [random_formula(400, 4.2), random_formula(1000, 20, 5), mixed_formula(5000, {2: 2000, 3: 9000}, rng)]
    assert all(random_like(graph_of(model)) for model in alike)
    gates = np.c_[rng.integers(500, size=3000), 500 + rng.integers(500, size=3000), 1000 + np.arange(3000)]
    ands = [cv.Clause(gates, negated=[1, 1, 0]), *(cv.Clause(gates[:, [j, 2]], negated=[0, 1]) for j in (0, 1))]
    others = [cv.Model([2] * 4000, ands), cv.Model([2] * 4000, [cv.Parity(gates)]), cv.Model([2] * 4000, [])]
    others += [random_formula(50, 4.2), random_formula(1000, 1.0, 2)]
    assert not any(random_like(graph_of(model)) for model in others)

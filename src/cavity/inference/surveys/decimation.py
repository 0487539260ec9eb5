"""Satisfying a large random formula: fix the variables that the surveys are surest of, and walk on the rest.

Each step also frees the fixed variables that the surveys now speak against most, as in Marino, Parisi and
Ricci-Tersenghi, Nat. Commun. 7, 12996. A variable is fixed by a large field, so its clauses still send it surveys.
"""

import math
from collections.abc import Generator, Iterator
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Indices
from cavity._core.budget import Budget
from cavity.inference import cost_model
from cavity.inference.incumbent import Incumbent
from cavity.inference.surveys.formula import FREE, Formula, edges_of, is_formula
from cavity.inference.surveys.messages import PINNED, Surveys, spare_edges
from cavity.inference.surveys.walk import Walk, flip_seconds
from cavity.inference.weights import log_prior
from cavity.structure.graph import FactorGraph

_BYTES_AN_EDGE, _BYTES_A_CLAUSE, _BYTES_A_VARIABLE, _BYTES_A_WORKING_EDGE = 24, 32, 100, 48


class _Effort(NamedTuple):
    """A step fixes this `share` of the variables, and frees `backtracking` times as many. `flips` is for each one."""

    share: float
    backtracking: float
    flips: float


_EFFORTS = (_Effort(0.005, 0.5, 100), _Effort(0.003, 0.75, 250), _Effort(0.0015, 0.85, 500), _Effort(0.001, 0.9, 1500))
_USUAL_EFFORTS = 3
# Each ρ takes over from the one before. The last is for formulas with trivial surveys on which BP does not converge.
_GUIDES = ((1.0, "survey decimation"), (0.0, "bp decimation"), (0.9, "survey decimation"))
_WALK = "focused walk"
# The first walk's flips for each variable. A small formula gets the walks of one with more variables.
_FIRST_FLIPS, _FEWEST_VARIABLES = 4, 2000
# The share of an effort's flips for a walk that may move the fixed variables too, and that of the variables left free.
_REPAIR, _REST = 0.1, 0.5
# Short loops mislead the surveys of a small formula, so a failed attempt is followed by this many times its `flips`.
_PLAIN_WALK = 30_000
# A walk ends by growing greedy, which leaves fewer clauses broken if it fails.
_COOLING, _LAST_GREED = 0.2, 2.5
# The sweeps before the first step, and the fewest and most after each. They go on until the relative change is below
# `_LAG` times a step's share, since surveys that lag lead to contradictions. Above `_UNSETTLED` they are no guide.
_FIRST_SWEEPS, _STEP_SWEEPS, _LATER_SWEEPS, _LAG, _UNSETTLED = 100, 2, 10, 2.0, 0.15
_NEGLIGIBLE, _DAMPING, _UNDAMPED_SWEEPS = 1e-3, 0.5, 50
# Surveys are trivial once even the surest variables have less bias than this.
_LEAST_BIAS = 0.1
# A formula is hopeless below this complexity, or if surveys do not settle and so many clauses a variable stay broken.
_NO_CLUSTER, _FAR = -1.0, 0.002
# For `random_like`.
_LARGE, _LONGEST, _SAMPLE = 300, 32, 256


def decimate(incumbent: Incumbent, budget: Budget, rng: np.random.Generator) -> Iterator[None]:
    """Look for a state that satisfies a graph that `is_formula`, and offer those with ever fewer broken clauses.

    It returns on finding one, or when the time is up. On a counted budget it also gives up soon on a formula that
    looks hopeless. Only unit propagation from the prior's zeros raises `Impossible`.
    """
    graph = incumbent.graph
    budget.reserve(bytes_needed(graph), "decimation")
    prior, whole = log_prior(graph, incumbent.conditions), Formula.of(graph)
    forced = whole.forced(prior.logs)
    zero, one = prior.logs.reshape(-1, 2)[forced == FREE].T
    start = np.where(zero == one, rng.integers(2, size=len(one)), one > zero).astype(np.int32)
    search = _Search(incumbent, whole.given(forced), forced, start, budget, rng)
    budget.spend(cost_model.FORMULA_EDGE * len(whole.literals))
    del whole
    yield from search.run()
    if search.fewest == 0 and np.array_equal(zero, one):
        incumbent.prove(search.finder)


def random_like(graph: FactorGraph) -> bool:
    """Whether it is a large formula, mostly not 2-SAT, in which two variables seldom meet twice unless by chance."""
    if (
        graph.size < _LARGE
        or not is_formula(graph)
        or not 2 < max((g.arity for g in graph.groups), default=0) <= _LONGEST
    ):
        return False
    # Gates and exclusions make most clauses of a structured formula short.
    if 2 * sum(len(group) for group in graph.groups if group.arity == 2) > sum(map(len, graph.groups)):
        return False
    sampled, meetings = np.zeros(graph.size, dtype=np.bool_), []
    sampled[np.random.default_rng(0).integers(graph.size, size=_SAMPLE)] = True
    for group in graph.groups:
        clauses, places = np.divmod(np.flatnonzero(sampled[group.scopes]), group.arity)
        own, scopes = group.scopes[clauses, places, None].astype(np.int64), group.scopes[clauses]
        meetings.append((own * graph.size + scopes)[scopes != own])
    pairs = np.concatenate(meetings)
    by_chance = len(pairs) / np.count_nonzero(sampled) / (2 * graph.size)
    return bool(len(np.unique(pairs)) > len(pairs) * (1 - min(0.05 + 1.5 * by_chance, 0.4)))


def decimation_seconds(graph: FactorGraph) -> float:
    """The predicted time of the efforts that a formula near its threshold may need. Most end far sooner."""
    edges, seconds = edges_of(graph), 0.0
    step = (
        _STEP_SWEEPS * cost_model.SURVEY_SWEEP_EDGE * edges
        + cost_model.DECIMATION_STEP_VARIABLE * graph.size
        + cost_model.DECIMATION_STEP
    )
    for share, backtracking, flips in _EFFORTS[:_USUAL_EFFORTS]:
        walks = flips * ((_REST + _REPAIR) * graph.size + _PLAIN_WALK)
        seconds += step / (share * (1 - backtracking)) + walks * flip_seconds(edges, graph.size)
    return seconds


def bytes_needed(graph: FactorGraph) -> float:
    edges = edges_of(graph) + spare_edges({group.arity for group in graph.groups})
    clauses, working = sum(map(len, graph.groups)), min(edges, 1 << 20)
    return (
        _BYTES_AN_EDGE * edges
        + _BYTES_A_CLAUSE * clauses
        + _BYTES_A_VARIABLE * graph.size
        + _BYTES_A_WORKING_EDGE * working
    )


class _Search:
    """`formula` and `states` have the variables that are FREE in `forced`. An offer has broken `fewest` clauses."""

    def __init__(
        self,
        incumbent: Incumbent,
        formula: Formula,
        forced: Indices,
        states: Indices,
        budget: Budget,
        rng: np.random.Generator,
    ) -> None:
        self.incumbent, self.formula, self.forced, self.states = incumbent, formula, forced, states
        self.budget, self.rng, self.fewest, self.finder = budget, rng, math.inf, _WALK

    @property
    def over(self) -> bool:
        return self.fewest == 0 or self.budget.out_of_time

    def run(self) -> Iterator[None]:
        yield from self._walk_whole(_FIRST_FLIPS, _WALK)
        if self.over:
            return
        surveys, hopeless = Surveys(self.formula, self.rng, self.budget), False
        for attempt, effort in enumerate(chain(_EFFORTS, repeat(_EFFORTS[-1]))):
            yield
            if attempt and not hopeless:
                surveys.restart(self.rng)
                change = yield from self._settle(surveys, 1.0, effort, 2 * _FIRST_SWEEPS)
                far = self.fewest > _FAR * max(self.formula.size, _FEWEST_VARIABLES)
                hopeless = surveys.complexity() < _NO_CLUSTER if change <= _LAG * effort.share else far
            if self.over:
                return
            yield from self._walk_whole(effort.flips, _WALK) if hopeless else self._attempt(surveys, effort)
            if self.over or (hopeless and self.budget.counted):
                return
            yield from self._walk_whole(effort.flips * _PLAIN_WALK / max(self.formula.size, _FEWEST_VARIABLES), _WALK)
            if self.over:
                return

    def _attempt(self, surveys: Surveys, effort: _Effort) -> Iterator[None]:
        values = np.full(self.formula.size, FREE, dtype=np.int32)
        for rho, name in _GUIDES:
            moved = yield from self._guide(surveys, values, rho, effort)
            if not self.over and (moved or rho == 1):
                free, rest = values == FREE, self.formula.given(values)
                self.budget.spend(cost_model.FORMULA_EDGE * len(self.formula.literals))
                walk = Walk(rest, self.states[free], self.rng, self.budget)
                yield from self._walk(walk, effort.flips)
                self.states[:], self.states[free] = values, walk.states
                del walk, rest
                yield from self._walk_whole(_REPAIR * effort.flips, name if moved else _WALK)
            if self.over:
                return

    def _guide(self, surveys: Surveys, values: Indices, rho: float, effort: _Effort) -> Generator[None, None, bool]:
        """Fix `values` until the surveys are trivial or do not settle. Return whether any was fixed."""
        count, moved = math.ceil(effort.share * len(values)), False
        change = yield from self._settle(surveys, rho, effort, _FIRST_SWEEPS)
        while change < _UNSETTLED and _step(surveys, values, rho, count, int(effort.backtracking * count)):
            self.budget.spend(cost_model.DECIMATION_STEP + cost_model.DECIMATION_STEP_VARIABLE * len(values))
            self.budget.report("decimating", int(np.count_nonzero(values != FREE)), len(values))
            change, moved = (yield from self._settle(surveys, rho, effort, _LATER_SWEEPS)), True
        return moved

    def _settle(self, surveys: Surveys, rho: float, effort: _Effort, sweeps: int) -> Generator[None, None, float]:
        """Return the last mean change of the surveys over their mean, or infinity if the time is up."""
        for done in range(1, sweeps + 1):
            if self.over:
                return math.inf
            sweep = surveys.sweep(rho, _DAMPING * (done > _UNDAMPED_SWEEPS))
            yield
            change = sweep.change / (sweep.survey + _NEGLIGIBLE)
            if done >= _STEP_SWEEPS and change <= _LAG * effort.share:
                break
        return change

    def _walk_whole(self, flips: float, name: str) -> Iterator[None]:
        walk = Walk(self.formula, self.states, self.rng, self.budget)
        self._offer(walk, name)
        yield from self._walk(walk, flips)
        self._offer(walk, name)

    def _walk(self, walk: Walk, flips_each: float) -> Iterator[None]:
        """It cools down by its last flip, or sooner if the time is short."""
        flips, seconds = flips_each * max(len(walk.states), _FEWEST_VARIABLES), self.budget.seconds_left
        made, progress, began = 0, 0.0, self.budget.now()
        while walk.broken and progress < 1 and seconds > 0:
            yield
            cold = max(0.0, 1 - (1 - progress) / _COOLING)
            made += walk.advance(flips / 50, 1 + cold * (_LAST_GREED - 1))
            progress = max(made / flips, (self.budget.now() - began) / (0.95 * seconds))

    def _offer(self, walk: Walk, name: str) -> None:
        if walk.broken < self.fewest:
            self.fewest, self.finder, states = walk.broken, name, self.forced.copy()
            states[self.forced == FREE] = walk.states
            self.incumbent.offer(states, name, -math.inf if walk.broken else None)


def _step(surveys: Surveys, values: Indices, rho: float, count: int, freed: int) -> bool:
    """Fix the `count` free variables of largest bias and free some others, unless too little bias is left."""
    free, fixed = np.flatnonzero(values == FREE), np.flatnonzero(values != FREE)
    if len(free) <= count:
        return False
    # The weights of being frozen to 0 and to 1 are e^h - ρ, and that of being free is ρ.
    weights = np.exp(np.minimum(surveys.fields - surveys.pins, 80))
    totals = weights[:, 0] + weights[:, 1] - rho
    biases = ((weights[:, 1] - weights[:, 0]) / totals)[free]
    surest = np.argpartition(-np.abs(biases), count)[:count]
    if np.abs(biases[surest]).mean() < _LEAST_BIAS:
        return False
    if 0 < freed < len(fixed):
        literals = 2 * fixed + values[fixed]
        doubts = (weights.ravel()[literals ^ 1] - rho) / totals[fixed]
        doubted = literals[np.argpartition(-doubts, freed)[:freed]]
        surveys.pin(doubted, -PINNED)
        values[doubted >> 1] = FREE
    chosen = free[surest]
    values[chosen] = biases[surest] > 0
    surveys.pin(2 * chosen + values[chosen], PINNED)
    return True

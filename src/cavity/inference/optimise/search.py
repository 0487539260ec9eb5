"""The search as a whole: ever longer rounds of annealing, crossing the replicas, and exact moves."""

import copy
import math
import threading
from dataclasses import replace

import numpy as np

from cavity._core.arrays import Indices
from cavity._core.budget import Budget
from cavity.inference import cost_model
from cavity.inference.bp.loopy.backtracking import has_time
from cavity.inference.bp.loopy.engine import Problem, Start
from cavity.inference.bp.loopy.run import Run
from cavity.inference.incumbent import Incumbent, harmless
from cavity.inference.optimise.annealing import Annealer
from cavity.inference.optimise.clock import Clock
from cavity.inference.optimise.core import Core, core_of, has_core
from cavity.inference.optimise.landscape import Landscape, absorb, energy_table, loss
from cavity.inference.optimise.quench import quench
from cavity.inference.optimise.reinforcement import least_seconds, reinforce
from cavity.inference.optimise.repair import repair
from cavity.inference.optimise.replicas import REPLICAS, replicas_of
from cavity.inference.optimise.spins import is_spin_glass, renormalise
from cavity.inference.optimise.subgraphs import solve_subgraph

# Without a time limit, a search gets this long for each edge, within these bounds.
_SECONDS_PER_EDGE, _DEFAULT_SECONDS = 5e-5, (0.2, 5.0)
_CACHED_EDGES, _NEAR, _SLOWEST = 60_000, 2000, 6.0
_MAX_PRODUCT_SHARE = 0.05
# The share of an annealing of spins that is spent before they are tied into blocks.
_FINE_SHARE = 0.7
# The first round takes this share of the time, and each is this much longer than the last.
_FIRST_ROUND, _GROWTH = 0.01, 3.0
# A round of spins that only ties with the best state was slow enough. A rarer state is then likelier from more rounds.
_GROWTH_AFTER_A_TIE = 1.2
_CORE_SHARE, _CORE_BYTES, _ROUNDING = 0.1, 100, 1e-13
# The share of a round that goes to exact moves. Between spins they add little to annealing.
_EXACT_SHARE, _EXACT_SHARE_OF_SPINS = 0.6, 0.05
# The share that may go to broken constraints, until some state has met them all, and from then on.
_REPAIR_SHARE, _LATER_REPAIR_SHARE = 0.45, 0.1
_LARGEST_REGION, _SMALLEST_BUCKET, _LARGEST_BUCKET = 10_000, 1 << 6, 1 << 18


class Search:
    """`best` is the best state so far, `upper` a bound on any state's log weight, and `run` the first max-product.

    Given a `first` state, it runs no max-product.
    """

    def __init__(
        self, problem: Problem, start: Start | None, rng: np.random.Generator, first: Indices | None = None
    ) -> None:
        self._budget, self._rng, self._land = problem.budget, rng, energy_table(problem)
        land, self.spins, self.upper = self._land, is_spin_glass(self._land), self._land.peak
        self._rounding = 0.0
        self._core: Core | None = None
        self._default_seconds = float(np.clip(_SECONDS_PER_EDGE * len(land.strides), *_DEFAULT_SECONDS))
        self._slowness = _slowness(land)
        self._default_seconds /= self._slowness
        self.run: Run | None = None
        if first is None:
            self._begin(problem, start)
        else:
            self.best = first.copy()

    def _begin(self, problem: Problem, start: Start | None) -> None:
        with self._budget.within(self._budget.seconds_left / 2, self._budget.report) as stage:
            seconds = _MAX_PRODUCT_SHARE * self.seconds_left
            self.run, (self.best, *others) = reinforce(replace(problem, budget=stage), start, seconds)
            # Max-product's state was then chosen in haste. One greedy pass would not mend hard constraints.
            if not (has_time(problem.graph, stage, passes=2) or problem.graph.hard):
                quench(self._land, self.best)
        self.count(
            min(
                2 * _MAX_PRODUCT_SHARE * self._default_seconds + least_seconds(problem.graph) / self._slowness,
                0.8 * self._default_seconds,
            )
        )
        self.learn(math.inf, others)

    def count(self, seconds: float) -> None:
        """Note some predicted work. Without a time limit, all stages share one allowance of it."""
        self._default_seconds = max(self._default_seconds - seconds, 0.0)

    @property
    def seconds_left(self) -> float:
        if self._budget.time_limit is None:
            return self._default_seconds
        return max(self._budget.seconds_left - cost_model.CLOSING_EDGE * len(self._land.strides), 0.0)

    @property
    def log_weight(self) -> float:
        zeros, below = loss(self._land, self.best)
        return -math.inf if zeros else self._land.peak - below

    @property
    def proved(self) -> bool:
        return loss(self._land, self.best) <= self._goal

    @property
    def _goal(self) -> tuple[int, float]:
        """A bound has been raised to cover its rounding, so a state this close to it is as good as any."""
        return 0, (self._land.peak - self.upper) + self._rounding

    def learn(self, upper: float, states: list[Indices], rounding: float = 0.0) -> None:
        """`rounding` is what `upper` was raised by. If huge weights make that large, it leaves nothing provable."""
        if upper < self.upper:
            self.upper, self._rounding = upper, 2 * harmless(rounding, upper, self._land.peak)
        for other in states:
            absorb(self._land, self.best, other)

    def adopt(self, known: Incumbent) -> None:
        """Learn what other methods have found."""
        self.learn(known.upper, [] if known.states is None else [known.states], known.rounding)

    def make_possible(self, share: float) -> None:
        """If the best state breaks a hard constraint, look for one that does not."""
        if (clock := self._clock(share)).total and self.log_weight == -math.inf:
            repair(self._land, self.best, self._rng, clock, clock.total, lambda: True)
            self.count(clock.now)

    def _clock(self, share: float) -> Clock:
        return Clock(share * self.seconds_left, real=self._budget.time_limit is not None)

    def improve(self, share: float) -> None:
        land, budget, clock = self._land, self._budget, self._clock(share)
        least = cost_model.STARTING_EDGE * len(land.strides) * (1.0 if self.spins else 1 + self._slowness)
        if not clock.total or (clock.real and clock.total < least) or self.proved:
            return
        # Only a time limit lets the answer depend on the number of threads.
        each = 8 * REPLICAS * (len(self.best) + len(land.bases)) + 4 * land.potentials.size + 40 * len(land.strides)
        count = 1 if budget.time_limit is None else int(np.clip(budget.table_memory // each, 1, budget.threads))
        stop, seeds = threading.Event(), self._rng.integers(2**63, size=count)
        start, goal = self.best, self._goal
        if (core := self._core_within(clock)) is not None:
            start = start[core.kept]
            # A state of the core and its best completion differ in loss by a constant.
            whole = loss(land, core.expand(start))[1]
            constant = whole - loss(core.land, start)[1]
            land, goal = core.land._replace(peak=land.peak - constant), (0, goal[1] - constant + _ROUNDING * whole)
        chains = [_Chain(land, start.copy(), goal, copy.copy(clock), seed, stop, budget) for seed in seeds.tolist()]
        try:
            budget.map(_Chain.run, chains if len(land.bases) or core is None else [])
        finally:
            stop.set()
            self.count(clock.total)
            self.learn(math.inf, [chain.best.copy() if core is None else core.expand(chain.best) for chain in chains])

    def _core_within(self, clock: Clock) -> Core | None:
        land, seconds = self._land, cost_model.CORE_EDGE * len(self._land.strides)
        affordable = seconds < _CORE_SHARE * clock.total and _CORE_BYTES * len(land.strides) < self._budget.table_memory
        if self._core is None and self.spins and affordable and has_core(land):
            self._core = core_of(land, self._rng, self._budget.alone())
            clock.count(seconds)
        return self._core


def _slowness(land: Landscape) -> float:
    """How much longer than predicted the work takes, where a large model's neighbours lie far apart in memory."""
    if len(land.strides) <= _CACHED_EDGES:
        return 1.0
    variables, edges = land.adjacency.variables, land.adjacency.edges
    scattered = float(np.mean(np.abs(variables[edges[:-1]] - variables[edges[1:] - 1]) > _NEAR))
    return 1 + scattered * min(1.5 * math.log2(len(land.strides) / _CACHED_EDGES), _SLOWEST)


class _Chain:
    """One thread's search."""

    def __init__(
        self,
        land: Landscape,
        best: Indices,
        goal: tuple[int, float],
        clock: Clock,
        seed: int,
        stop: threading.Event,
        budget: Budget,
    ) -> None:
        self._land, self.best, self._goal, self._clock, self._stop, self._budget = land, best, goal, clock, stop, budget
        self._rng, self._spins, self._quiet = np.random.default_rng(seed), is_spin_glass(land), budget.alone()
        self._stage = "searching"

    def run(self) -> None:
        try:
            self._rounds()
        finally:
            # One that ends early has a proof, or was interrupted.
            if self._clock.now < 0.9 * self._clock.total:
                self._stop.set()

    def _going(self) -> bool:
        now, total = self._clock.now, self._clock.total
        self._budget.report(self._stage, int(1000 * min(now, total)), int(1000 * total))
        return now < total and not self._stop.is_set()

    def _rounds(self) -> None:
        land, clock = self._land, self._clock
        annealer = Annealer(replicas_of(land, self.best, self._rng), clock, self._going)
        share = _EXACT_SHARE_OF_SPINS if self._spins else _EXACT_SHARE
        length = max(_FIRST_ROUND * clock.total, 10 * REPLICAS * cost_model.CROSSING_EDGE * len(land.strides))
        while self._going() and (known := loss(land, self.best)) > self._goal:
            self._stage = (
                f"{-math.inf if known[0] else land.peak - known[1]:.9g} ≤ log weight ≤ {land.peak - self._goal[1]:.9g}"
            )
            left = clock.total - clock.now
            length = left if left < (1 + _GROWTH) * length else length
            end = clock.now + length
            challenger = self._anneal(land, annealer, (1 - share) * length, self.best)
            self._spread_labels(challenger)
            if loss(land, challenger)[0]:
                annealer.replicas.enforce()
                seconds = (_REPAIR_SHARE if known[0] else _LATER_REPAIR_SHARE) * length
                repair(land, challenger, self._rng, clock, seconds, self._going)
            self._polish(challenger, (clock.now + end) / 2)
            tied = self._spins and math.isclose(loss(land, challenger)[1], known[1], rel_tol=_ROUNDING)
            self._cross(land, self.best, challenger)
            self._polish(self.best, end)
            length *= _GROWTH_AFTER_A_TIE if tied else _GROWTH

    def _anneal(self, land: Landscape, annealer: Annealer, seconds: float, known: Indices) -> Indices:
        """Cool the replicas and merge them into the best. Spins then go on as blocks, with `known` as a parent too."""
        end = self._clock.now + seconds
        crossing = REPLICAS * (1 + self._spins) * cost_model.CROSSING_EDGE * len(land.strides)
        annealer.cool(max((_FINE_SHARE if self._spins else 1) * seconds - crossing, 0.3 * seconds))
        # Weighing a replica of a large model takes long, so under a limit some may be left out.
        replicas = enumerate(annealer.replicas.states())
        in_time = (states for number, states in replicas if not number or not self._clock.real or self._going())
        first, *others = sorted(in_time, key=lambda states: loss(land, states))
        for other in others:
            if self._going():
                self._cross(land, first, other)
        if self._spins and self._clock.now + crossing < end and self._going():
            self._clock.count(crossing + 5e-4)
            if (coarse := renormalise(land, [first, known, *others], self._quiet)) is not None:
                start = np.zeros(len(coarse.land.offsets) - 1, dtype=np.int32)
                inner = Annealer(replicas_of(coarse.land, start, self._rng), self._clock, self._going)
                found = self._anneal(coarse.land, inner, max(end - self._clock.now, 1e-4), start)
                self._cross(land, first, coarse.expand(found))
        return np.asarray(first)

    def _spread_labels(self, states: Indices) -> None:
        """Offer every variable the same state. Ferromagnetic domains are slow to melt one variable at a time."""
        land, counts = self._land, np.diff(self._land.offsets)
        for label in [] if self._spins else self._rng.permutation(counts.max())[:REPLICAS]:
            allowed = (label < counts) & (land.prior[land.offsets[:-1] + np.minimum(label, counts - 1)] > -np.inf)
            self._cross(land, states, np.where(allowed, label, states).astype(np.int32))

    def _cross(self, land: Landscape, states: Indices, rival: Indices) -> None:
        absorb(land, states, rival)
        # Where a glass's replicas agree, one differs from the other's mirror image.
        if self._spins:
            absorb(land, states, 1 - rival)
        self._clock.count((1 + self._spins) * cost_model.CROSSING_EDGE * len(land.strides) + 2e-5)

    def _polish(self, states: Indices, end: float) -> None:
        """Make exact moves until `end`, with wider subgraphs when narrow ones stop helping."""
        clock, largest, before = self._clock, _SMALLEST_BUCKET, loss(self._land, states)
        per_variable = 2e-6 + 2e-7 * len(self._land.strides) / len(states)
        while before > self._goal and self._going():
            count = min(int((end - clock.now - 1e-3) / (per_variable + 4e-9 * largest)), len(states), _LARGEST_REGION)
            if count < min(len(states), 100):
                if largest == _SMALLEST_BUCKET:
                    return
                largest = _SMALLEST_BUCKET
                continue
            centre = int(self._rng.integers(len(states)))
            clock.count(solve_subgraph(self._land, states, centre, count, largest, self._quiet))
            if (after := loss(self._land, states)) >= before:
                limit = min(_LARGEST_BUCKET, self._quiet.table_memory / (8 * count))
                largest = 2 * largest if 2 * largest <= limit else _SMALLEST_BUCKET
            before = after

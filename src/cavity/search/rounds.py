"""The search as a whole: ever longer rounds of annealing, crossing the replicas, and exact moves."""

import copy
import threading
from dataclasses import dataclass

import numpy as np

from cavity._core.arrays import Indices
from cavity._core.job import Job
from cavity.loopy.engine import Problem, Start
from cavity.loopy.run import Run
from cavity.search.annealing import Annealer
from cavity.search.clock import Clock
from cavity.search.landscape import Landscape, absorb, loss, survey
from cavity.search.reinforcement import reinforce
from cavity.search.replicas import REPLICAS, replicas_of
from cavity.search.spins import is_spin_glass, renormalise
from cavity.search.subgraphs import solve_subgraph

# Without a time limit, a search gets this long for each edge, within these bounds.
_SECONDS_PER_EDGE, _DEFAULT_SECONDS = 5e-5, (0.2, 5.0)
_MAX_PRODUCT_SHARE = 0.05
_CROSSING_SECONDS = 1e-8
# The share of an annealing of spins that is spent before they are tied into blocks.
_FINE_SHARE = 0.7
# The first round takes this share of the time, and each is this much longer than the last.
_FIRST_ROUND, _GROWTH = 0.01, 3.0
# The share of a round that goes to exact moves. Between spins they add little to annealing.
_EXACT_SHARE, _EXACT_SHARE_OF_SPINS = 0.6, 0.05
_LARGEST_REGION, _SMALLEST_BUCKET, _LARGEST_BUCKET = 10_000, 1 << 6, 1 << 18


@dataclass(frozen=True)
class Found:
    """`proved` if every factor is at its peak. `run` is the plain max-product that the search began with."""

    states: Indices
    proved: bool
    run: Run


def search(problem: Problem, start: Start | None, rng: np.random.Generator) -> Found:
    job, land = problem.job, survey(problem)
    clock = Clock(job, float(np.clip(_SECONDS_PER_EDGE * len(land.strides), *_DEFAULT_SECONDS)))
    run, (best, *others) = reinforce(problem, start, _MAX_PRODUCT_SHARE * clock.total)
    for other in others:
        absorb(land, best, other)

    if loss(land, best) != (0, 0) and clock.now < clock.total:
        # Only a time limit lets the answer depend on the number of threads.
        each = 8 * REPLICAS * (problem.graph.size + len(land.bases)) + 4 * land.levels.size + 40 * len(land.strides)
        chains = 1 if job.time_limit is None else int(np.clip(job.table_memory // each, 1, job.threads))
        stop = threading.Event()
        searches = [
            _Chain(land, best.copy(), copy.copy(clock), own, stop, job)
            for own in map(np.random.default_rng, rng.integers(2**63, size=chains))
        ]
        for other in job.map(_Chain.run, searches):
            absorb(land, best, other)
    return Found(best, loss(land, best) == (0, 0), run)


class _Chain:
    """One thread's search."""

    def __init__(
        self, land: Landscape, best: Indices, clock: Clock, rng: np.random.Generator, stop: threading.Event, job: Job
    ) -> None:
        self._land, self._best, self._clock, self._rng, self._stop, self._job = land, best, clock, rng, stop, job
        self._spins, self._quiet = is_spin_glass(land), job.alone()

    def run(self) -> Indices:
        try:
            self._rounds()
        finally:
            # One that ends early has a proof, or was interrupted.
            if self._clock.now < 0.9 * self._clock.total:
                self._stop.set()
        return self._best

    def _going(self) -> bool:
        now, total = self._clock.now, self._clock.total
        self._job.report("searching (ms)", int(1000 * min(now, total)), int(1000 * total))
        return now < total and not self._stop.is_set()

    def _rounds(self) -> None:
        land, clock = self._land, self._clock
        annealer = Annealer(replicas_of(land, self._best, self._rng), clock, self._going)
        share = _EXACT_SHARE_OF_SPINS if self._spins else _EXACT_SHARE
        length = max(_FIRST_ROUND * clock.total, 10 * REPLICAS * _CROSSING_SECONDS * len(land.strides))
        while loss(land, self._best) != (0, 0) and self._going():
            left = clock.total - clock.now
            length = left if left < (1 + _GROWTH) * length else length
            end = clock.now + length
            challenger = self._anneal(land, annealer, (1 - share) * length, self._best)
            self._spread_labels(challenger)
            if loss(land, challenger)[0]:
                annealer.replicas.enforce()
            self._polish(challenger, (clock.now + end) / 2)
            self._cross(land, self._best, challenger)
            self._polish(self._best, end)
            length *= _GROWTH

    def _anneal(self, land: Landscape, annealer: Annealer, seconds: float, known: Indices) -> Indices:
        """Cool the replicas and merge them into the best. Spins then go on as blocks, with `known` as a parent too."""
        end = self._clock.now + seconds
        crossing = REPLICAS * (1 + self._spins) * _CROSSING_SECONDS * len(land.strides)
        annealer.cool(max((_FINE_SHARE if self._spins else 1) * seconds - crossing, 0.3 * seconds))
        first, *others = sorted(annealer.replicas.states(), key=lambda states: loss(land, states))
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
        self._clock.count((1 + self._spins) * _CROSSING_SECONDS * len(land.strides) + 2e-5)

    def _polish(self, states: Indices, end: float) -> None:
        """Make exact moves until `end`, with wider subgraphs when narrow ones stop helping."""
        clock, largest, before = self._clock, _SMALLEST_BUCKET, loss(self._land, states)
        per_variable = 2e-6 + 2e-7 * len(self._land.strides) / len(states)
        while before != (0, 0) and self._going():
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

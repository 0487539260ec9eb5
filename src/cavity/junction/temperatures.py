"""Exact thermodynamics at many temperatures, from one plan."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from cavity._core.arrays import Floats, Indices
from cavity._core.errors import Impossible
from cavity._core.job import Job, ranges
from cavity._core.vectors import Width, rows
from cavity.factors.mass import normalised_logs
from cavity.junction.moments import (
    ENTROPY,
    LEVEL,
    LEVEL_VARIANCE,
    LOG_WEIGHT,
    ROWS,
    SPIN,
    SPIN_VARIANCE,
    Work,
    return_spins,
    send_moments,
)
from cavity.junction.planning import TooWide
from cavity.junction.problem import Reduced
from cavity.junction.pruning import Domains, cut_down
from cavity.junction.scheme import Scheme, Want
from cavity.junction.tape import Tape, record_tape
from cavity.passing.thermal import SplitPrior, Thermal
from cavity.plan.cost import Cost

# Widths to try, with the seconds that one bucket entry takes in each. Narrow ones save memory.
_SECONDS_PER_ENTRY = {16: 2e-8, 1: 1.2e-8}
# An operation's set-up takes as long as this many entries, and one call of a kernel does about the second number.
_SETUP, _CALL = 8, 1 << 21
_SECONDS_PER_SLICE = 3e-4


@dataclass(frozen=True, kw_only=True)
class SweepScheme(Scheme):
    """A scheme for `temperatures` values of β, `lanes` at a time. With `spins` it also finds every ⟨s⟩."""

    temperatures: int
    lanes: int
    spins: bool

    @cached_property
    def tape(self) -> Tape:
        return record_tape(self.buckets)

    @cached_property
    def seconds(self) -> float:
        entries = float(self.buckets.program.operations["size"].sum()) + _SETUP * len(self.order)
        batches = -(-self.temperatures // self.lanes)
        return self.slices * batches * (entries * _SECONDS_PER_ENTRY[self.lanes] + _SECONDS_PER_SLICE)

    @cached_property
    def thread_memory(self) -> int:
        kept = int(self.buckets.messages["size"].sum()) + self.buckets.upward * (3 if self.cutset else 1)
        return 8 * self.lanes * (ROWS * self.tape.pool_size + kept * self.spins) + 40 * self.factor_entries + 1000

    @cached_property
    def memory(self) -> int:
        return self.plan_memory + self.tape.words.nbytes + self.thread_memory


def plan_sweep(problem: Reduced, order: Indices, count: int, spins: bool, seconds: float, job: Job) -> SweepScheme:
    """Fit an elimination order to the time and the memory, with fewer lanes or by conditioning if need be."""
    options = [
        SweepScheme(problem, order[problem.free[order]], Want.NOTHING, temperatures=count, lanes=lanes, spins=spins)
        for lanes in list(_SECONDS_PER_ENTRY)[count == 1 :]
    ]
    best: SweepScheme | None = None
    for scheme in options:
        best = scheme.within(job.table_memory, seconds if best is None else best.seconds) or best
        if best is not None and not best.cutset:
            break
    if best is None:
        raise TooWide(Cost(options[0].width, options[0].memory, options[0].seconds), job.table_memory, seconds)
    return best


def sweep_exactly(scheme: SweepScheme, betas: Floats, job: Job) -> Thermal:
    sweeper, batches = _Sweeper(scheme), ranges(len(betas), scheme.lanes)
    answers: list[Floats] = []
    for start, stop in ranges(len(batches), scheme.threads_within(job)):
        answers += job.map(lambda batch: sweeper.batch(betas[batch[0] : batch[1]]), batches[start:stop])
        job.report("temperatures", batches[stop - 1][1], len(betas))
    return Thermal(*np.concatenate(answers, axis=1))


@dataclass(frozen=True)
class _Slice:
    """The factors with the cutset in one state: `entries` for the kernel, and what was taken out of them."""

    entries: Floats
    level: float
    untempered: float
    fixed_spins: Floats


class _Sweeper:
    def __init__(self, scheme: SweepScheme) -> None:
        self.scheme, self.width, problem, tape = scheme, Width(scheme.lanes), scheme.problem, scheme.tape
        self._prior = SplitPrior.of(problem.graph, problem.conditions)
        operations = scheme.buckets.program.operations
        sizes, outputs = operations["size"][tape.sources], scheme.buckets.messages["size"][tape.sources]
        self._tilts = np.append(0, np.cumsum(outputs))
        work = np.cumsum(sizes + _SETUP)
        self._calls = list(pairwise([*np.flatnonzero(np.diff(work // _CALL, prepend=-1)).tolist(), len(work)]))
        summed = scheme.buckets.program.scopes[operations["scope"][tape.sources]]
        self._carries = np.flatnonzero(scheme.variables[summed] >= problem.graph.size)
        self._fixed = np.ones(problem.graph.size, dtype=np.bool_)
        self._fixed[scheme.order[scheme.order < problem.graph.size]] = False
        self._whole = None if scheme.cutset else self._slice(problem.domains)
        self._spare: list[tuple[Work, Floats]] = []

    def batch(self, betas: Floats) -> Floats:
        """The rows of a `Thermal` for up to one vector of temperatures."""
        try:
            space = self._spare.pop()
        except IndexError:
            space = self._new_space()
        work, lanes = space[0], self.width.lanes
        work.betas[:] = np.resize(betas, lanes)
        parts = self._slices(*space)
        if (first := next(parts, None)) is None:
            raise Impossible
        moments, *spins = first
        if self.scheme.cutset:
            spins = [each.copy() for each in spins]
        for other, *other_spins in parts:
            moments, (p, q) = _union(moments, other)
            spins = [p * mine + q * theirs for mine, theirs in zip(spins, other_spins, strict=True)]
        squares = sum(np.einsum("il,il->l", each, each) for each in spins) + np.zeros(lanes)
        moments[LEVEL] = 0.0 - moments[LEVEL]
        self._spare.append(space)
        return np.vstack([moments, squares])[:, : len(betas)]

    def _slices(self, work: Work, means: Floats) -> Iterator[tuple[Floats, Floats, Floats]]:
        """For each slice that has weight: its moments, and ⟨s⟩ of the summed spins and of the fixed ones."""
        scheme, width, tape = self.scheme, self.width, self.scheme.tape
        for states in scheme.each_slice():
            piece = self._whole or self._slice(scheme.domains(states))
            if piece.level == -math.inf:
                continue
            work.totals[:] = 0.0
            for start, stop in self._calls:
                send_moments(width, tape.words, tape.starts[start:stop], self._tilts[start], piece.entries, work)
            moments = work.totals.reshape(ROWS, -1).copy()
            if moments[LOG_WEIGHT, 0] == -math.inf:
                continue
            moments[LOG_WEIGHT] += work.betas * piece.level + piece.untempered
            moments[LEVEL] += piece.level
            moments[SPIN] += piece.fixed_spins.sum()
            by_operation = means.reshape(-1, width.lanes)
            if scheme.spins:
                for start, stop in reversed(self._calls):
                    own = means[start * width.lanes :]
                    return_spins(width, tape.words, tape.starts[start:stop], self._tilts[stop], work, own)
                by_operation[self._carries] = 0.0
            yield moments, by_operation, piece.fixed_spins[:, None]

    def _new_space(self) -> tuple[Work, Floats]:
        scheme, width, operations = self.scheme, self.width, self.scheme.buckets.program.operations
        work = Work(
            rows(1, width),
            rows(ROWS * scheme.tape.pool_size, width),
            rows(self._tilts[-1] * scheme.spins, width),
            rows(ROWS, width),
            np.zeros((operations["stop"] - operations["first"]).max(initial=0), dtype=np.int64),
            np.zeros(scheme.width, dtype=np.int64),
        )
        return work, rows(len(operations) * scheme.spins, width)

    def _slice(self, domains: Domains) -> _Slice:
        scheme, problem, prior = self.scheme, self.scheme.problem, self._prior
        origins, levels, untempered = np.empty(scheme.factor_entries, np.int64), *np.zeros((2, scheme.factor_entries))
        carries = np.zeros(len(problem.priors.logs) - len(prior.levels.logs))

        def cut(source: int, logs: Floats, into: Floats) -> float:
            tables = problem.sources[source]._replace(logs=logs)
            shifts, leasts = np.empty((2, tables.size))
            targets = scheme.buckets.program.tables[problem.factors.size * bool(source) :][: tables.size]
            strides = np.empty(len(domains.counts), dtype=np.int64)
            cut_down(tables, domains, 1.0, targets, scheme.factor_axes, strides, origins, into, shifts, leasts)
            return float(shifts.sum())

        level = cut(0, problem.factors.logs, levels) + cut(2, np.append(prior.levels.logs, carries), levels)
        scale = cut(2, np.append(prior.untempered.logs, carries), untempered)
        entries = np.zeros((len(levels), 3))
        zeros = levels == -np.inf
        entries[:, 0], entries[:, 1] = np.where(zeros, 0.0, levels), np.where(zeros, -np.inf, untempered)
        fixed_spins = np.empty(0)
        if scheme.spins:
            first = int(scheme.buckets.program.tables["size"][: problem.factors.size].sum())
            entries[first:, 2] = (1 - 2 * (origins[first:] & 1)) * (origins[first:] < len(prior.levels.logs))
            fixed_spins = 1.0 - 2 * domains.kept[problem.graph.offsets[:-1][self._fixed]]
        return _Slice(
            entries.reshape(-1), level + prior.levels.log_scale, scale + prior.untempered.log_scale, fixed_spins
        )


def _union(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Join the moments of two disjoint slices, and also return their shares."""
    log_weight, log_shares = normalised_logs(np.stack([a[LOG_WEIGHT], b[LOG_WEIGHT]]))
    p, q = shares = np.exp(log_shares)
    joined = p * a + q * b
    joined[LOG_WEIGHT] = log_weight
    joined[ENTROPY] -= (shares * log_shares).sum(axis=0)
    joined[[LEVEL_VARIANCE, SPIN_VARIANCE]] += p * q * (a - b)[[LEVEL, SPIN]] ** 2
    return joined, shares

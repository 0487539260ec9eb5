"""Running a scheme's operations: the memory, the threads and the choice of arithmetic."""

import math
from functools import partial

import numpy as np

from cavity._core.arrays import Floats, Ints
from cavity._core.contraction import (
    ALL_ZERO,
    ENTROPY,
    FINE,
    NEXT,
    OUTCOME,
    RANGE_LOST,
    Queue,
    Store,
    Workspace,
    contract,
    new_workspace,
    workspace_shape,
)
from cavity._core.job import Job
from cavity._core.rings import SIMD_WIDTH, Ring
from cavity.junction.pruning import Domains, cut_down
from cavity.junction.scheme import Scheme

_LINEAR, _LOG = Ring("linear", SIMD_WIDTH), Ring("log", SIMD_WIDTH)
# Threads take operations in shares of about this many entries.
_SHARE = 1 << 17
# One call of the kernel does about this many entries, and each operation counts as at least `_SETUP`.
_CALL, _SETUP = 1 << 23, 256


class Machine:
    """Holds one slice at a time. It works on probabilities until those might lose a weight, and then on logs."""

    def __init__(self, scheme: Scheme, job: Job) -> None:
        self.scheme, self.job, self.buckets = scheme, job, scheme.buckets
        program, self._threads = self.buckets.program, scheme.threads_within(job)
        self.ring = _LOG if scheme.maximised == len(scheme.order) else _LINEAR
        tables, operations = len(program.tables), len(program.operations)
        self.store = Store(np.empty(self.buckets.entries), np.empty(tables), np.empty(tables), np.empty(operations))
        self.origins = np.empty(scheme.factor_entries, dtype=np.int64)
        self._shape, self._spaces = workspace_shape(program), dict[int, Workspace]()
        sizes, outputs = program.operations["size"], program.tables["size"][program.operations["out"]]
        parts = np.clip(
            sizes // (_SHARE if self._threads > 1 else _CALL) + (sizes > _SHARE // 2) * (self._threads > 1), 1, outputs
        )
        self._queue = Queue(
            np.append(0, np.cumsum(parts)), np.zeros(4, np.int64), np.empty((parts.max(initial=1), 2)), self._threads
        )
        # The work before each ticket.
        self._work = np.append(0, np.cumsum(np.repeat(np.maximum(sizes // parts, _SETUP), parts)))
        self._slices_done = -1

    def upward(self, domains: Domains) -> Floats:
        """Load a slice and send its messages. Returns ln Z, or the best log weight, for each shared state."""
        self._slices_done += 1
        shared = math.prod(domains.counts[list(self.scheme.shared)].tolist())
        log_scale = self._load(domains)
        if log_scale == -math.inf:
            return np.full(shared, -np.inf)
        outcome = self._operate(0, self.buckets.upward)
        if outcome == RANGE_LOST:
            self.ring = _LOG
            self._load(domains)
            outcome = self._operate(0, self.buckets.upward)
        if outcome == ALL_ZERO:
            return np.full(shared, -np.inf)
        roots = self.buckets.messages["offset"][self.buckets.roots, None] + np.arange(shared)
        log_scale += float(self.store.results[: self.buckets.upward].sum())
        return np.asarray(log_scale + self.ring.to_logs(self.store.entries[roots]).sum(axis=0))

    def downward(self) -> None:
        # A table with no free variable is in no bucket, and its one entry is certain.
        start = self.buckets.beliefs_offset
        self.store.entries[start : start + self.scheme.factor_entries - self._offset(self.scheme.first_wanted)] = 1.0
        self._operate(self.buckets.upward, len(self.store.results))

    def beliefs(self, source: int) -> tuple[Ints, Floats]:
        """For one of the problem's three sets of tables: where each allowed entry lies in it, and its probability."""
        bounds = np.cumsum([0, *(tables.size for tables in self.scheme.problem.sources)])
        start, stop = self._offset(bounds[source]), self._offset(bounds[source + 1])
        shift = self.buckets.beliefs_offset - self._offset(self.scheme.first_wanted)
        return self.origins[start:stop], self.store.entries[start + shift : stop + shift]

    def entropy(self) -> float:
        """Σ over buckets of H(the bucket's variables) - H(its message's variables)."""
        operations = self.buckets.program.operations
        signs = np.where(operations["scaled"] > operations["first"], 1.0, -1.0)
        return float((signs * self.store.results)[operations["mode"] == ENTROPY].sum())

    def _offset(self, factor: int) -> int:
        inside = factor < self.buckets.factors
        return int(self.buckets.program.tables[factor]["offset"]) if inside else self.scheme.factor_entries

    def _load(self, domains: Domains) -> float:
        scheme, store, program, count = self.scheme, self.store, self.buckets.program, self.buckets.factors
        strides, shifts, first = np.empty(len(domains.counts), dtype=np.int64), np.empty(count), 0
        for source, beta in zip(scheme.problem.sources, (scheme.problem.conditions.beta, 1.0, 1.0), strict=True):
            own = slice(first, first := first + source.size)
            targets = program.tables[own]
            cut_down(
                source,
                domains,
                beta,
                targets,
                scheme.factor_axes,
                strides,
                self.origins,
                store.entries,
                shifts[own],
                store.leasts[own],
            )
        store.tops[:count] = self.ring.one
        self.ring.from_logs(store.leasts[:count])
        self.ring.from_logs(store.entries[: scheme.factor_entries])
        return scheme.problem.log_scale + float(shifts.sum())

    def _operate(self, start: int, stop: int) -> int:
        """Run some operations, and return the outcome."""
        queue, work, job = self._queue, self._work, self.job
        ticket, last = queue.firsts[[start, stop]].tolist()
        queue.state[:] = start, ticket, ticket, FINE
        while ticket < last and queue.state[OUTCOME] == FINE:
            end = min(last, int(work.searchsorted(work[ticket] + _CALL * self._threads)))
            # Threads pay where the typical ticket is a share of a large operation.
            together = work[end] - work[ticket] >= max(_SHARE // 8 * (end - ticket), 4 * _SHARE)
            job.map(partial(self._contract, end), range(self._threads if together else 1))
            ticket = int(queue.state[NEXT])
            if not self.scheme.shared:
                total = int(work[-1])
                job.report("junction tree", self._slices_done * total + int(work[ticket]), self.scheme.slices * total)
        return int(queue.state[OUTCOME])

    def _contract(self, stop: int, worker: int) -> None:
        if worker not in self._spaces:
            self._spaces[worker] = new_workspace(*self._shape)
        contract(self.ring, _LINEAR, self.buckets.program, self.store, self._queue, stop, self._spaces[worker])

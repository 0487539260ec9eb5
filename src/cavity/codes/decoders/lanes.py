"""The engine of sum-product, min-sum and Relay, which hands frames to the SIMD lanes of some threads."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from cavity._core.arrays import Bools, frozen
from cavity._core.budget import Budget
from cavity._core.errors import TooLargeError
from cavity._core.jit import unchecked
from cavity.codes.code import Code
from cavity.codes.decoders.checks import LANES, Rule
from cavity.codes.decoders.engine import Answers, Batch, Engine, Invalid
from cavity.codes.decoders.pipeline import (
    SAW_INVALID,
    TAKEN,
    DecoderWorkspace,
    Frames,
    Legs,
    give_up_where,
    new_workspace,
    run_lanes,
    workspace_bytes,
)
from cavity.structure.gf2.elimination import Elimination, eliminate

# One call of the kernel updates about this many edges of all lanes: some tens of milliseconds.
_EDGES_IN_A_CALL = 1 << 22
# A further thread is worth starting for this many edges of one frame's sweep.
_EDGES_FOR_A_THREAD = 1 << 18
_NO_SYNDROMES = np.empty((0, 0), dtype=np.uint8)


class LaneEngine(Engine):
    def __init__(self, code: Code, rule: Rule, legs: Legs) -> None:
        self.code, self._rule, self._legs, self._spare = code, rule, legs, list[DecoderWorkspace]()
        self._turns = _EDGES_IN_A_CALL // (len(code.rows.columns) + code.n + 1) + 1
        self._kernels: dict[np.dtype[Any], Callable[..., bool]] = {}
        # The last set of uncertain bits that `_impossible` met, and its solver.
        self._elimination: tuple[Bools | None, Elimination | None] = None, None
        Budget().reserve(workspace_bytes(code.rows, code.n, self._rule), "decoding this code")

    def decode(self, batch: Batch) -> Answers:
        count, n = batch.frames, self.code.n
        if count <= LANES and batch.progress is None:
            # On a short code, setting up threads and limits would take longer than the decoding.
            self._work_through(frames := _new_frames(batch), lambda: True)
        else:
            with Budget(threads=batch.threads, progress=batch.progress) as budget:
                budget.reserve(
                    count * n * (1 + 4 * batch.keep_llrs), f"decoding {count} frames", "decode fewer at a time"
                )
                self._propagate(
                    frames := _new_frames(batch), budget, lambda done: budget.report("decoding", done, count)
                )
        if frames.counters[SAW_INVALID]:
            raise Invalid
        return Answers(frames.bits, frames.valid, frames.sweeps, frames.beliefs if batch.keep_llrs else None)

    def _impossible(self, batch: Frames, frame: int) -> bool:
        """Whether no word with a frame's known bits has its syndrome."""
        llrs = batch.llrs[frame if len(batch.llrs) > 1 else 0]
        uncertain, (last, system) = np.isfinite(llrs), self._elimination
        if last is None or not np.array_equal(last, uncertain):
            system = None
            with suppress(TooLargeError):
                system = eliminate(self.code.matrix[:, uncertain])
            self._elimination = uncertain, system
        wanted = self.code.syndrome(llrs == -np.inf) ^ (batch.syndromes[frame] if len(batch.syndromes) else 0)
        words = np.zeros((1, np.count_nonzero(uncertain)), dtype=np.uint64)
        return system is not None and bool(system.complete(words, wanted[None].astype(np.uint64))[0])

    def _propagate(self, batch: Frames, budget: Budget, report: Callable[..., None]) -> None:
        count, failed = len(batch.valid), threading.Event()

        def going() -> bool:
            report(max(min(int(batch.counters[TAKEN]), count) - LANES, 0))
            return not failed.is_set()

        def work(_: int) -> None:
            try:
                self._work_through(batch, going)
            except BaseException:
                failed.set()
                raise

        edges = count * (len(self.code.rows.columns) + self.code.n + 1)
        budget.map(work, range(min(budget.threads, -(-count // LANES), edges // _EDGES_FOR_A_THREAD + 1)))

    def _work_through(self, batch: Frames, going: Callable[[], bool]) -> None:
        """Take frames from the batch until none is left. A workspace that still has some in its lanes is dropped."""
        try:
            space = self._spare.pop()
        except IndexError:
            space = new_workspace(self.code.rows, self.code.n, self._rule)
        space.messages.syndromes.fill(0)
        arguments = self.code.rows, self._rule, self._legs, batch, space, self._turns
        if (run := self._kernels.get(batch.llrs.dtype)) is None:
            # Read-only and writable input would each compile the kernel.
            example = batch._replace(llrs=frozen(batch.llrs.view()), syndromes=frozen(batch.syndromes.view()))
            run = self._kernels[batch.llrs.dtype] = unchecked(run_lanes, *arguments[:3], example, *arguments[4:])
        while run(*arguments):
            if batch.counters[SAW_INVALID] or not going():
                return
            give_up_where(partial(self._impossible, batch), self._legs, space)
        self._spare.append(space)


def _new_frames(batch: Batch) -> Frames:
    count, n = batch.frames, batch.llrs.shape[1]
    return Frames(
        batch.llrs,
        _NO_SYNDROMES if batch.syndromes is None else batch.syndromes,
        np.empty((count, n), np.uint8),
        np.empty((count * batch.keep_llrs, n), np.float32),
        np.empty(count, np.bool_),
        np.empty(count, np.int64),
        np.zeros(2, np.int64),
    )

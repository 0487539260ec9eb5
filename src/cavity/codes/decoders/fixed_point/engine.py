"""The engine of fixed-point min-sum, which hands frames to the byte lanes of some threads."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cavity._core.arrays import frozen
from cavity._core.budget import Budget
from cavity._core.jit import unchecked
from cavity._simd.saturating import byte_width
from cavity.codes.code import Code
from cavity.codes.decoders.engine import Answers, Batch, Engine, Invalid
from cavity.codes.decoders.fixed_point.byte_lanes import (
    ByteRule,
    ByteWorkspace,
    new_workspace,
    run_byte_lanes,
    workspace_bytes,
)
from cavity.codes.decoders.fixed_point.quantiser import Format
from cavity.codes.decoders.pipeline import NO_SYNDROMES, SAW_INVALID, TAKEN, Frames
from cavity.codes.decoders.sharing import share_frames

# One call of the kernel updates about this many edges of all lanes: some tens of milliseconds.
_EDGES_IN_A_CALL = 1 << 22
# Moving a bit in and out of all lanes costs as much as this many edges.
_EDGES_FOR_A_BIT = 16
# A further thread is worth starting for this many edges of one frame's sweep.
_EDGES_FOR_A_THREAD = 1 << 20


class FixedPointEngine(Engine):
    def __init__(
        self, code: Code, bits: int, scale: float, offset: float, layered: bool, max_sweeps: int, early_stop: bool
    ) -> None:
        self._code, self._width, self._spare = code, byte_width(), list[ByteWorkspace]()
        lone_bits = bool((np.diff(code.rows.starts) == 1).any())
        self._rule = ByteRule(Format.of(bits), round(256 * scale), offset, layered, max_sweeps, early_stop, lone_bits)
        self._edges = len(code.rows.columns) + code.checks + code.n + 1
        self._turns = _EDGES_IN_A_CALL // (self._edges + _EDGES_FOR_A_BIT * code.n) + 1
        self._kernels: dict[np.dtype[Any], Callable[..., bool]] = {}
        Budget().reserve(workspace_bytes(self._width, code.rows, code.n), "decoding this code")

    def decode(self, batch: Batch) -> Answers:
        count, n = batch.frames, self._code.n
        if count <= self._width.lanes and batch.progress is None:
            # On a short code, setting up threads and limits would take longer than the decoding.
            self._work_through(frames := _new_frames(batch), lambda: True)
        else:
            with Budget(threads=batch.threads, progress=batch.progress) as budget:
                size = count * n * (1 + 4 * batch.keep_llrs)
                budget.reserve(size, f"decoding {count} frames", "decode fewer at a time")
                self._share_out(frames := _new_frames(batch), budget)
        if frames.counters[SAW_INVALID]:
            raise Invalid
        return Answers(frames.bits, frames.valid, frames.sweeps, frames.beliefs if batch.keep_llrs else None)

    def _share_out(self, frames: Frames, budget: Budget) -> None:
        count, work = len(frames.valid), partial(self._work_through, frames)
        threads = count * self._edges // _EDGES_FOR_A_THREAD + 1
        share_frames(work, lambda: int(frames.counters[TAKEN]), count, self._width.lanes, threads, budget)

    def _work_through(self, frames: Frames, going: Callable[[], bool]) -> None:
        """Take frames from the batch until none is left."""
        try:
            space = self._spare.pop()
        except IndexError:
            space = new_workspace(self._width, self._code.rows, self._code.n, self._rule.layered)
        space.masks.fill(0)
        space.messages.syndromes.fill(0)
        fixed = self._width, self._code.rows, self._rule
        if (run := self._kernels.get(frames.llrs.dtype)) is None:
            # Read-only and writable input would each compile the kernel.
            example = frames._replace(llrs=frozen(frames.llrs.view()), syndromes=frozen(frames.syndromes.view()))
            run = self._kernels[frames.llrs.dtype] = unchecked(run_byte_lanes, *fixed, example, space, self._turns)
        while run(*fixed, frames, space, self._turns) and not frames.counters[SAW_INVALID] and going():
            pass
        self._spare.append(space)


def _new_frames(batch: Batch) -> Frames:
    count, n = batch.frames, batch.llrs.shape[1]
    return Frames(
        batch.llrs,
        NO_SYNDROMES if batch.syndromes is None else batch.syndromes,
        np.empty((count, n), np.uint8),
        np.empty((count * batch.keep_llrs, n), np.float32),
        np.empty(count, np.bool_),
        np.empty(count, np.int64),
        np.zeros(2, np.int64),
    )

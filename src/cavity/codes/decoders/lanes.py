"""The engine of sum-product, min-sum and Relay, which hands frames to the SIMD lanes of some threads."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from cavity._core.arrays import Bools, Ints, frozen
from cavity._core.budget import Budget
from cavity._core.errors import TooLargeError
from cavity._core.jit import unchecked
from cavity.codes.code import Code
from cavity.codes.decoders.alone import Alone
from cavity.codes.decoders.checks import LANES, Rule
from cavity.codes.decoders.engine import BYTE, Answers, Batch, Engine, Invalid
from cavity.codes.decoders.layout import grouped
from cavity.codes.decoders.pipeline import (
    FEW,
    NO_BELIEFS,
    NO_SYNDROMES,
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
from cavity.codes.decoders.sharing import share_frames
from cavity.structure.gf2.elimination import Elimination, eliminate

# One call of the kernel updates about this many edges of all lanes: some tens of milliseconds.
_EDGES_IN_A_CALL = 1 << 22
# A further thread is worth starting for this many edges of one frame's sweep.
_EDGES_FOR_A_THREAD = 1 << 18
_SINGLE, _BOOL, _INT = np.dtype(np.float32), np.dtype(np.bool_), np.dtype(np.int64)


class LaneEngine(Engine):
    def __init__(self, code: Code, rule: Rule, legs: Legs) -> None:
        self.code, self._rule, self._legs, self._spare = code, rule, legs, list[DecoderWorkspace]()
        self._turns = _EDGES_IN_A_CALL // (len(code.rows.columns) + code.n + 1) + 1
        self._kernels: dict[np.dtype[Any], Callable[..., bool]] = {}
        self._impossible = _Impossible(code)
        Budget().reserve(workspace_bytes(code.rows, code.n, self._rule), "decoding this code")

    def decode(self, batch: Batch) -> Answers:
        llrs, syndromes, keep_llrs, _, progress = batch
        count, n = len(llrs if syndromes is None else syndromes), llrs.shape[1]
        if count <= LANES and progress is None:
            # On a short code, setting up threads and limits would take longer than the decoding.
            answers = _new_answers(count, n, keep_llrs)
            if count == 1 and (alone := self._alone):
                alone.decode(batch, answers, 0, _always)
            else:
                self._work_through(batch, answers, np.zeros(2, np.int64), _always)
            return answers
        with Budget(threads=batch.threads, progress=progress) as budget:
            budget.reserve(count * n * (1 + 4 * keep_llrs), f"decoding {count} frames", "decode fewer at a time")
            self._propagate(batch, answers := _new_answers(count, n, keep_llrs), budget)
        return answers

    @cached_property
    def _alone(self) -> Alone | None:
        found = grouped(self.code.rows, self.code.n, self._rule)
        return found and Alone(*found, self._rule, self._legs, self._turns, self._impossible)

    def _alone_for(self, frames: int) -> Alone | None:
        return self._alone if 0 < frames <= FEW and self._alone and frames <= self._alone.most else None

    def _propagate(self, batch: Batch, answers: Answers, budget: Budget) -> None:
        count, counters = batch.frames, np.zeros(2, np.int64)
        threads = count * (len(self.code.rows.columns) + self.code.n + 1) // _EDGES_FOR_A_THREAD + 1
        work = partial(self._work_through, batch, answers, counters)
        share_frames(work, lambda: int(counters[TAKEN]), count, LANES, threads, budget)

    def _work_through(self, batch: Batch, answers: Answers, counters: Ints, going: Callable[[], bool]) -> None:
        """Take frames from the batch until none is left. A workspace that still has some in its lanes is dropped."""
        if alone := self._alone_for(batch.frames):
            for frame in range(batch.frames):
                alone.decode(batch, answers, frame, going)
            return
        try:
            space = self._spare.pop()
        except IndexError:
            space = new_workspace(self.code.rows, self.code.n, self._rule)
        space.messages.syndromes.fill(0)
        syndromes = NO_SYNDROMES if batch.syndromes is None else batch.syndromes
        beliefs = NO_BELIEFS if answers.beliefs is None else answers.beliefs
        frames = Frames(batch.llrs, syndromes, answers.bits, beliefs, answers.valid, answers.sweeps, counters)
        arguments = self.code.rows, self._rule, self._legs, frames, space, self._turns
        if (run := self._kernels.get(batch.llrs.dtype)) is None:
            # Read-only and writable input would each compile the kernel.
            example = frames._replace(llrs=frozen(batch.llrs.view()), syndromes=frozen(syndromes.view()))
            run = self._kernels[batch.llrs.dtype] = unchecked(run_lanes, *arguments[:3], example, *arguments[4:])
        while run(*arguments) and not counters[SAW_INVALID]:
            if not going():
                return
            busy, fresh = space.masks.tolist()
            give_up_where(partial(self._impossible, batch), space.lanes, busy)
            # Relay's last few frames go on alone from the start of a leg, when their beliefs are all that they have.
            if len(self._legs.bit_keys) and (alone := self._alone_for(busy.bit_count())):
                space.masks[0] = busy & ~fresh
                for lane, own in enumerate(space.lanes):
                    if (busy & fresh) >> lane & 1:
                        alone.decode(batch, answers, own["frame"], going, (own, space.messages.totals[lane::LANES]))
        if counters[SAW_INVALID]:
            raise Invalid
        self._spare.append(space)


class _Impossible:
    def __init__(self, code: Code) -> None:
        self.code = code
        # The last set of uncertain bits, and its solver.
        self._elimination: tuple[Bools | None, Elimination | None] = None, None

    def __call__(self, batch: Batch, frame: int) -> bool:
        """Whether no word with a frame's known bits has its syndrome."""
        llrs = batch.llrs[frame if len(batch.llrs) > 1 else 0]
        uncertain, (last, system) = np.isfinite(llrs), self._elimination
        if last is None or not np.array_equal(last, uncertain):
            system = None
            with suppress(TooLargeError):
                system = eliminate(self.code.matrix[:, uncertain])
            self._elimination = uncertain, system
        wanted = self.code.syndrome(llrs == -np.inf) ^ (0 if batch.syndromes is None else batch.syndromes[frame])
        words = np.zeros((1, np.count_nonzero(uncertain)), dtype=np.uint64)
        return system is not None and bool(system.complete(words, wanted[None].astype(np.uint64))[0])


def _new_answers(frames: int, n: int, keep_llrs: bool) -> Answers:
    shape = frames, n
    beliefs = np.empty(shape, _SINGLE) if keep_llrs else None
    return Answers(np.empty(shape, BYTE), np.empty(frames, _BOOL), np.empty(frames, _INT), beliefs)


def _always() -> bool:
    return True

"""The options and the engine of the consensus decoder."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from cavity._core.arrays import Indices, Ints
from cavity._core.budget import Budget, ranges
from cavity._core.jit import unchecked
from cavity.codes.code import Code
from cavity.codes.decoders.composites import parts_mislead
from cavity.codes.decoders.consensus.members import members_bytes
from cavity.codes.decoders.consensus.search import Search, Shots, new_search, search
from cavity.codes.decoders.consensus.splitting import SplitCode, split_code
from cavity.codes.decoders.engine import Answers, Batch, Engine, Method, require_valid
from cavity.codes.decoders.pipeline import NO_SYNDROMES
from cavity.codes.decoders.sharing import share_ranges

# Fewer bits than this are returned as an array, which is quicker to make than a sparse one.
_DENSE_BITS = 1 << 20
# A thread takes shots in turns of about this many edges, and frames' own LLRs are converted as many at a time.
_EDGES_IN_A_TURN = 1 << 19


@dataclass(frozen=True, kw_only=True)
class Consensus(Method):
    """Decode a quantum code by 32 differently disturbed runs of min-sum, until they agree on the observables.

    Faults that flip both X and Z detectors are split into their two parts. A run that does not converge is completed
    by elimination around its unmet checks, and the best parts of all the solutions are combined.
    """

    def engine(self, code: Code) -> Engine:
        return ConsensusEngine(code)


class ConsensusEngine(Engine):
    def __init__(self, code: Code) -> None:
        self._code, self._split = code, _Searcher(split_code(code))
        self._observables = int(code.observables.shape[0])

    @cached_property
    def _unsplit(self) -> "_Searcher":
        return _Searcher(split_code(self._code, pairs=False))

    def decode(self, batch: Batch) -> Answers:
        require_valid(batch)
        count, code = batch.frames, self._split.code
        turns = ranges(count, _EDGES_IN_A_TURN // (len(code.whole.columns) + self._code.n + 1))
        if len(turns) < 2 and batch.progress is None:
            parts = [self._turn(batch, 0, count, lambda _: True)]
        else:
            Budget().reserve(count * (self._observables + 32), f"decoding {count} frames", "decode fewer at a time")
            parts = share_ranges(partial(self._turn, batch), turns or [(0, 0)], batch, "decoding")
        frames, faults, *rest = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        observables, valid, sweeps, confidence = rest
        bits = _parities(frames, faults, (count, self._code.n))
        return Answers(bits, valid, sweeps, None, observables, confidence if self._observables else None)

    def _turn(self, batch: Batch, start: int, stop: int, going: Callable[[int], bool]) -> tuple[Any, ...]:
        llrs = batch.llrs if len(batch.llrs) == 1 else batch.llrs[start:stop]
        splits = self._split.serves(llrs)
        if splits.any() and not splits.all():
            parts = [self._turn(batch, frame, frame + 1, going) for frame in range(start, stop)]
            return tuple(map(np.concatenate, zip(*parts, strict=True)))
        count, syndromes = stop - start, NO_SYNDROMES if batch.syndromes is None else batch.syndromes[start:stop]
        observables, counts = np.zeros((count, self._observables), np.uint8), np.zeros((2, count), np.int64)
        answers = observables, np.zeros(count, np.bool_), counts[1], np.zeros(count)
        shots = Shots(llrs.astype(np.float64), syndromes.copy(), counts[0], *answers)
        faults = (self._split if splits.all() else self._unsplit).solve(shots, going)
        return np.arange(start, stop).repeat(shots.weights), faults, *answers


class _Searcher:
    """Workspaces for one form of the code. Each is kept with the LLRs that its costs come from."""

    def __init__(self, code: SplitCode) -> None:
        Budget().reserve(members_bytes(code), "decoding this code")
        self.code, self._spare = code, list[tuple[Search, Any]]()
        self._kernel: Callable[..., None] | None = None
        self._judged: tuple[Any, Any] = None, None

    def serves(self, llrs: Any) -> Any:
        """Whether each row allows the split. A fault that may happen must have no half that is known."""
        last, verdict = self._judged
        if last is None or not np.array_equal(last, llrs):
            code, chances = self.code, np.exp(-np.abs(llrs, dtype=np.float64))
            own = code.faults.repeat(np.diff(code.partners.starts))
            partners, known = code.faults[code.partners.columns], np.isinf(llrs)
            stranded = (known[:, partners] & ~known[:, code.pair_faults]).any(axis=1)
            # Each pair is listed from both its halves.
            halves = np.maximum(chances[:, own], chances[:, partners])
            verdict = ~(stranded | parts_mislead(chances[:, code.pair_faults], halves, 2 * chances.sum(axis=1)))
            if len(llrs) == 1:
                self._judged = llrs.copy(), verdict
        return verdict

    def solve(self, shots: Shots, going: Callable[[int], bool]) -> Indices:
        """Fill the answers in, and return all the shots' faults. One that is listed twice did not happen."""
        try:
            space, llrs = self._spare.pop()
        except IndexError:
            space, llrs = new_search(self.code), None
        new_llrs = llrs is None or not np.array_equal(llrs, shots.llrs)
        if self._kernel is None:
            self._kernel = unchecked(search, self.code, shots, space, new_llrs)
        frame, written, faults = space.state["frame"], space.state["written"], [space.faults[:0]]
        frame[0] = 0
        while (before := int(frame[0])) < len(shots.valid):
            self._kernel(self.code, shots, space, new_llrs)
            faults.append(space.faults[: written[0]].copy())
            new_llrs = False
            if not going(int(frame[0]) - before):
                return np.concatenate(faults)
        self._spare.append((space, shots.llrs if len(shots.llrs) == 1 and not new_llrs else None))
        return np.concatenate(faults)


def _parities(frames: Ints, faults: Indices, shape: tuple[int, int]) -> Any:
    if shape[0] * shape[1] < _DENSE_BITS:
        dense = np.zeros(shape, np.uint8)
        np.bitwise_xor.at(dense, (frames, faults), np.uint8(1))
        return dense
    from scipy.sparse import csr_array

    bits = csr_array((np.ones(len(faults), np.uint8), (frames, faults)), shape=shape)
    bits.data &= 1
    bits.eliminate_zeros()
    return bits

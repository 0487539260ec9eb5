"""What a decoder returns. A large array is made only when it is asked for."""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from cavity._core.arrays import Bools, Floats, Singles
from cavity._core.budget import Budget
from cavity.codes.code import Code
from cavity.codes.decoders.confidence import general_confidence
from cavity.codes.decoders.engine import Answers, Batch, Engine
from cavity.codes.decoders.methods import MinSum
from cavity.structure.gf2.rows import Bits


class Origin:
    """Works out what an engine has left for later. A pickle holds only the way to build the engine again."""

    def __init__(self, code: Code, build: Callable[[Code], Engine]) -> None:
        self.code, self._build = code, build

    def __reduce__(self) -> tuple[Any, ...]:
        bare = copy(self.code)
        vars(bare).pop("elimination", None)
        return Origin, (bare, self._build)

    @cached_property
    def engine(self) -> Engine:
        return self._build(self.code)

    @cached_property
    def min_sum(self) -> Engine:
        """The source of beliefs for an engine that keeps none."""
        return MinSum().engine(self.code)

    def confidence(self, batch: Batch, answers: Answers) -> Floats:
        own = self.engine.confidence(batch, answers)
        return general_confidence(self.code, batch, answers) if own is None else own


class _Outcome:
    """`_pick` takes all the frames, or the only one. `_batch` is None if nothing is left to work out.

    The caller gets copies of the decisions that a later confidence rests on, and so may change them.
    """

    def __init__(self, _origin: Origin, _batch: Batch | None, _answers: Answers, _pick: slice | int) -> None:
        self._origin, self._batch, self._answers, self._pick = _origin, _batch, _answers, _pick

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cheap to make again."""
        state = vars(self) | {"_origin": None if self._batch is None else self._origin}
        state.pop("_own_bits", None)
        if self._answers.beliefs is not None:
            state.pop("llrs", None)
        return state

    @property
    def valid(self) -> Any:
        """For each frame, whether the answer meets every check."""
        return self._answers.valid[0] if self._pick == 0 else self._all_valid

    @cached_property
    def _all_valid(self) -> Bools:
        return self._answers.valid.copy()

    @property
    def sweeps(self) -> Any:
        """The sweeps of BP that each frame took."""
        return self._answers.sweeps[self._pick]

    @cached_property
    def llrs(self) -> Singles | None:
        """BP's last beliefs ln p(0)/p(1), in single precision. None without `keep_llrs`."""
        beliefs, batch = self._answers.beliefs, self._batch
        if batch is not None and not batch.keep_llrs:
            return None
        if beliefs is None and batch is not None:
            beliefs = self._origin.min_sum.decode(batch).beliefs
        return None if beliefs is None else beliefs[self._pick]

    @cached_property
    def _own_bits(self) -> Bits:
        bits = self._answers.bits
        frames, n = bits.shape
        if frames > 1:
            Budget().reserve(frames * n, f"writing out the bits of {frames} frames", "decode fewer at a time")
        dense: Bits = bits.copy() if isinstance(bits, np.ndarray) else bits.astype(np.uint8, copy=False).toarray()
        return dense[self._pick]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {np.count_nonzero(self.valid)} of {np.size(self.valid)} valid>"


class Decoded(_Outcome):
    """What `Decoder.decode` found, with a row or an entry for each frame."""

    @property
    def bits(self) -> Bits:
        """The guess at each codeword. A valid one may still not be the word that was sent."""
        bits = self._answers.bits
        return bits[self._pick] if type(bits) is np.ndarray else self._own_bits


class DecodedSyndromes(_Outcome):
    """What `Decoder.decode_syndromes` found, with a row or an entry for each shot."""

    @property
    def errors(self) -> Bits:
        """The guess at each error."""
        bits, observables = self._answers.bits, self._answers.observables
        assert observables is not None
        return bits[self._pick] if type(bits) is np.ndarray and not observables.size else self._own_bits

    @cached_property
    def observables(self) -> Bits:
        """Which of the code's observables that error flips."""
        assert self._answers.observables is not None
        return self._answers.observables.copy()[self._pick]

    @cached_property
    def confidence(self) -> Any:
        """About ln of the odds of each shot's observables against their best rival, or -inf if not valid."""
        if self._answers.confidence is None:
            assert self._batch is not None
            self._answers.confidence = self._origin.confidence(self._batch, self._answers)
        return np.where(self._answers.valid, self._answers.confidence, -np.inf)[self._pick]

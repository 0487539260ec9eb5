"""What a decoder returns. A large array is made only when it is asked for."""

from functools import cached_property
from typing import Any, Protocol

import numpy as np

from cavity._core.arrays import Floats, Singles
from cavity.codes.decoders.engine import Answers, Batch
from cavity.structure.gf2.rows import Bits


class Source(Protocol):
    """The decoder, which works out what its engine has left for later."""

    def beliefs_of(self, batch: Batch, answers: Answers) -> Singles: ...

    def confidence_of(self, batch: Batch, answers: Answers) -> Floats: ...


class _Outcome:
    """`pick` takes all the frames, or the only one."""

    def __init__(self, source: Source, batch: Batch, answers: Answers, pick: slice | int) -> None:
        self._source, self._batch, self._answers, self._pick = source, batch, answers, pick

    @property
    def valid(self) -> Any:
        """For each frame, whether the answer meets every check."""
        return self._answers.valid[self._pick]

    @property
    def sweeps(self) -> Any:
        """The sweeps of BP that each frame took."""
        return self._answers.sweeps[self._pick]

    @cached_property
    def llrs(self) -> Singles | None:
        """BP's last beliefs ln p(0)/p(1), in single precision. None without `keep_llrs`."""
        if not self._batch.keep_llrs:
            return None
        beliefs = self._answers.beliefs
        return (self._source.beliefs_of(self._batch, self._answers) if beliefs is None else beliefs)[self._pick]

    @cached_property
    def _bits(self) -> Bits:
        bits = self._answers.bits
        dense: Bits = bits if isinstance(bits, np.ndarray) else bits.toarray()
        return dense[self._pick]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {np.count_nonzero(self.valid)} of {np.size(self.valid)} valid>"


class Decoded(_Outcome):
    """What `Decoder.decode` found, with a row or an entry for each frame."""

    @property
    def bits(self) -> Bits:
        """The guess at each codeword. A valid one may still not be the word that was sent."""
        return self._bits


class DecodedSyndromes(_Outcome):
    """What `Decoder.decode_syndromes` found, with a row or an entry for each shot."""

    @property
    def errors(self) -> Bits:
        """The guess at each error."""
        return self._bits

    @property
    def observables(self) -> Bits:
        """Which of the code's observables that error flips."""
        assert self._answers.observables is not None
        return self._answers.observables[self._pick]

    @cached_property
    def confidence(self) -> Any:
        """About ln of the odds of each shot's observables against their best rival, found on demand."""
        known = self._answers.confidence
        return (self._source.confidence_of(self._batch, self._answers) if known is None else known)[self._pick]

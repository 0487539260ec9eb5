"""Decoding batches of frames or syndromes."""

from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cavity._core.arrays import Singles, require, whole_number
from cavity._core.budget import Progress
from cavity.codes.bits import as_frames, bit_array, llr_array
from cavity.codes.code import Code, probabilities
from cavity.codes.decoders.default import chosen_method
from cavity.codes.decoders.engine import BYTE, Batch, Engine, Invalid, Method
from cavity.codes.decoders.results import Decoded, DecodedSyndromes, Origin
from cavity.codes.decoders.windows import Window, Windows
from cavity.structure.gf2.rows import Bits, SparseRows, parities

_PRECISIONS, _BYTES, _ALL = (np.dtype(np.float64), np.dtype(np.float32)), (BYTE, np.dtype(np.bool_)), slice(None)
_NO_FLIPS = np.empty((1, 0), BYTE)


class Decoder:
    """A decoder for one code. A frame's answer depends neither on the other frames nor on the threads.

    Parameters
    ----------
    code : Code
        The code to decode.
    method : SumProduct, MinSum, OSD, Relay, Matching or Consensus, optional
        The default is layered sum-product. If the code has observables, it is `Matching()` for surface codes and
        their like, and else `Consensus()`.
    threads : int, optional
        By default, all usable cores.
    window : int or (int, int), optional
        Decode a long experiment this many rounds at a time, moving on by half of them, or by the second number.
    """

    def __init__(
        self, code: Code, method: Method | None = None, *, threads: int | None = None, window: Window | None = None
    ) -> None:
        if not isinstance(code, Code):
            raise TypeError(f"code must be a Code, not {type(code).__name__}; codes.read opens a file")
        self.code, self.method, self.window = code, chosen_method(code, method), window
        self.threads = None if threads is None else whole_number(threads, "threads", least=1)
        self._origin = Origin(code, partial(_new_engine, self.method, window))
        self._engine, self._observables = self._origin.engine, code.observables
        self._frame_shape, self._shot_shape = (code.n,), (code.checks,)
        self._observable_rows = SparseRows.of(self._observables) if self._observables.shape[0] else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.code, self.method, self.threads, self.window)

    def __repr__(self) -> str:
        return f"<Decoder: {self.method} on {self.code.n} bits>"

    def decode(self, llrs: ArrayLike, *, keep_llrs: bool = True, progress: Progress | None = None) -> Decoded:
        """Find the likely codeword behind each received frame.

        Parameters
        ----------
        llrs : array_like
            (frames, n) or (n,) values of ln p(0)/p(1). Zero is an erased bit, and ±infinity a known one. Punctured bits
            may be left out.
        keep_llrs : bool, default True
            Without them the result has no beliefs, and takes a fifth of the memory.
        progress : callable, optional
            Called as `progress(stage, done, total)`.

        Returns
        -------
        Decoded
            The bits, and whether they meet every check.
        """
        if type(llrs) is np.ndarray and llrs.shape == self._frame_shape and llrs.dtype in _PRECISIONS:
            given, frames = llrs, llrs.ravel()[None]
        else:
            frames = self.code.with_punctured(given := llr_array(llrs))
            frames = np.ascontiguousarray(frames, dtype=np.float32 if frames.dtype == np.float32 else np.float64)
        batch = Batch(frames, None, keep_llrs, self.threads, progress)
        try:
            answers = self._engine.decode(batch)
        except Invalid:
            require(given, ~np.isnan(given), "llrs", "an LLR must be a number, or infinite")
            raise
        later = None
        if not keep_llrs:
            answers.beliefs = None
        elif answers.beliefs is None:
            # What is worked out later must not see the caller's later changes to the array.
            later = batch._replace(llrs=frames.copy(), progress=None)
        return Decoded(self._origin, later, answers, _ALL if given.ndim == 2 else 0)

    def decode_syndromes(
        self,
        syndromes: ArrayLike,
        *,
        priors: ArrayLike | None = None,
        keep_llrs: bool = True,
        progress: Progress | None = None,
    ) -> DecodedSyndromes:
        """Find a likely error for each syndrome.

        Parameters
        ----------
        syndromes : array_like
            (shots, checks) or (checks,) bits.
        priors : float or array_like, optional
            Replaces the code's: one probability, one for each bit, or a row of them for each shot.
        keep_llrs : bool, default True
            Without them the result has no beliefs, and takes a fifth of the memory.
        progress : callable, optional
            Called as `progress(stage, done, total)`.

        Returns
        -------
        DecodedSyndromes
            The errors, and the observables that they flip.
        """
        # Bytes are checked as they are decoded, which saves a pass.
        raw = type(syndromes) is np.ndarray and syndromes.dtype in _BYTES
        given: Any = syndromes if raw else bit_array(syndromes, "syndromes")
        one = given.shape == self._shot_shape
        # A copy, since what is worked out later must not see the caller's later changes to the array.
        shots = (given[None] if one else as_frames(given, self.code.checks, "syndromes")).astype(BYTE, "C")
        if priors is None:
            llrs = self._prior_llrs
        elif len(llrs := _llrs_of(probabilities(priors, self.code.n))) not in (1, len(shots)):
            raise ValueError(f"priors has {len(llrs)} rows, but there are {len(shots)} syndromes")
        batch = Batch(llrs, shots, keep_llrs, self.threads, progress)
        try:
            answers = self._engine.decode(batch)
        except Invalid:
            bit_array(given, "syndromes")
            raise
        if answers.observables is None:
            answers.observables = _NO_FLIPS if one and self._observable_rows is None else self._flipped_by(answers.bits)
        if progress is not None:
            batch = batch._replace(progress=None)
        return DecodedSyndromes(self._origin, batch, answers, 0 if one else _ALL)

    def _flipped_by(self, errors: Any) -> Bits:
        if self._observable_rows is None:
            return np.empty((errors.shape[0], 0), BYTE)
        if isinstance(errors, np.ndarray):
            return parities(self._observable_rows, errors)
        # Bytes wrap around at an even number, which keeps the parity.
        flips: Bits = (errors.astype(BYTE, copy=False) @ self._observables.T).toarray() & 1
        return flips

    @cached_property
    def _prior_llrs(self) -> Singles:
        if self.code.priors is None:
            raise ValueError("priors are needed to decode syndromes; give them to Code or to decode_syndromes")
        return _llrs_of(self.code.priors)


def _new_engine(method: Method, window: Window | None, code: Code) -> Engine:
    return method.engine(code) if window is None else Windows(code, method, window)


def _rebuilt(code: Code, method: Method, threads: int | None, window: Window | None) -> Decoder:
    return Decoder(code, method, threads=threads, window=window)


def _llrs_of(priors: NDArray[Any]) -> Singles:
    with np.errstate(divide="ignore"):
        return np.atleast_2d(np.log1p(-priors) - np.log(priors)).astype(np.float32, order="C")

"""Decoding batches of frames or syndromes."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cavity._core.arrays import Floats, Singles, require, whole_number
from cavity._core.budget import Progress
from cavity.codes.bits import as_frames, bit_array, llr_array
from cavity.codes.code import Code, probabilities
from cavity.codes.decoders.default import chosen_method
from cavity.codes.decoders.engine import Answers, Batch, Invalid, Method
from cavity.codes.decoders.methods import MinSum
from cavity.codes.decoders.results import Decoded, DecodedSyndromes
from cavity.structure.gf2.rows import SparseRows, parities


class Decoder:
    """A decoder for one code. A frame's answer depends neither on the other frames nor on the threads.

    Parameters
    ----------
    code : Code
        The code to decode.
    method : SumProduct, MinSum, OSD or Relay, optional
        The default is layered sum-product, or `Relay()` if the code has observables.
    threads : int, optional
        By default, all usable cores.
    """

    def __init__(self, code: Code, method: Method | None = None, *, threads: int | None = None) -> None:
        if not isinstance(code, Code):
            raise TypeError(f"code must be a Code, not {type(code).__name__}; codes.read opens a file")
        self.code, self.method = code, chosen_method(code, method)
        self.threads = None if threads is None else whole_number(threads, "threads", least=1)
        self._engine, self._observables = self.method.engine(code), SparseRows.of(code.observables)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.code, self.method, self.threads)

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
        given = llr_array(llrs)
        frames = self.code.with_punctured(given)
        frames = np.ascontiguousarray(frames, dtype=np.float32 if frames.dtype == np.float32 else np.float64)
        batch = Batch(frames, None, keep_llrs, self.threads, progress)
        try:
            answers = self._engine.decode(batch)
        except Invalid:
            require(given, ~np.isnan(given), "llrs", "an LLR must be a number, or infinite")
            raise
        return Decoded(self, batch, answers, slice(None) if given.ndim == 2 else 0)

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
        raw = type(syndromes) is np.ndarray and syndromes.dtype == np.uint8
        given = np.asarray(syndromes, order="C") if raw else bit_array(syndromes, "syndromes")
        shots = as_frames(given, self.code.checks, "syndromes")
        llrs = self._prior_llrs if priors is None else _llrs_of(probabilities(priors, self.code.n))
        if len(llrs) not in (1, len(shots)):
            raise ValueError(f"priors has {len(llrs)} rows, but there are {len(shots)} syndromes")
        # What is worked out later must not see the caller's later changes to the array.
        batch = Batch(llrs, shots.copy() if raw else shots, keep_llrs, self.threads, progress)
        try:
            answers = self._engine.decode(batch)
        except Invalid:
            bit_array(given, "syndromes")
            raise
        if answers.observables is None:
            answers.observables = parities(self._observables, answers.bits)
        return DecodedSyndromes(self, batch._replace(progress=None), answers, slice(None) if given.ndim == 2 else 0)

    def beliefs_of(self, batch: Batch, answers: Answers) -> Singles:
        """For an engine that keeps none."""
        beliefs = MinSum().engine(self.code).decode(batch._replace(progress=None)).beliefs
        assert beliefs is not None
        return beliefs

    def confidence_of(self, batch: Batch, answers: Answers) -> Floats:
        own = self._engine.confidence(batch, answers)
        if own is None:
            raise NotImplementedError
        return own

    @cached_property
    def _prior_llrs(self) -> Singles:
        if self.code.priors is None:
            raise ValueError("priors are needed to decode syndromes; give them to Code or to decode_syndromes")
        return _llrs_of(self.code.priors)


def _rebuilt(code: Code, method: Method, threads: int | None) -> Decoder:
    return Decoder(code, method, threads=threads)


def _llrs_of(priors: NDArray[Any]) -> Singles:
    with np.errstate(divide="ignore"):
        return np.atleast_2d(np.log1p(-priors) - np.log(priors)).astype(np.float32, order="C")

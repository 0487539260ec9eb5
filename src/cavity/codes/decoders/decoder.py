"""Decoding batches of frames or syndromes."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cavity._core.arrays import Bools, Singles, frozen, generator, require, whole_number
from cavity._core.budget import Budget, Progress
from cavity._core.errors import TooLargeError
from cavity._core.jit import unchecked
from cavity.codes.bits import as_frames, bit_array, llr_array
from cavity.codes.code import Code, probabilities
from cavity.codes.decoders.checks import LANES, Rule
from cavity.codes.decoders.methods import OSD, Method, MinSum, Relay, SumProduct
from cavity.codes.decoders.osd import OrderedStatistics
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
from cavity.structure.gf2.rows import Bits, SparseRows, parities

# One call of the kernel updates about this many edges of all lanes: some tens of milliseconds.
_EDGES_IN_A_CALL = 1 << 22
# A further thread is worth starting for this many edges of one frame's sweep.
_EDGES_FOR_A_THREAD = 1 << 18
# OSD needs the beliefs, which are held for this many bits at a time.
_BITS_AT_A_TIME = 1 << 24
_NO_SYNDROMES = np.empty((0, 0), dtype=np.uint8)


@dataclass(frozen=True, eq=False, repr=False)
class _Outcome:
    """`llrs` are BP's last beliefs, in single precision. `valid` says whether the answer meets every check."""

    llrs: Singles | None
    valid: Any
    sweeps: Any

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {np.count_nonzero(self.valid)} of {np.size(self.valid)} valid>"


@dataclass(frozen=True, eq=False, repr=False)
class Decoded(_Outcome):
    """What `Decoder.decode` found, with a row or an entry for each frame.

    Attributes
    ----------
    bits : ndarray of uint8
        The guess at each codeword. A valid one may still not be the word that was sent.
    llrs : ndarray or None
        BP's last beliefs ln p(0)/p(1), in single precision. None without `keep_llrs`.
    valid : ndarray of bool
        For each frame, whether the answer meets every check.
    sweeps : ndarray of int
        The sweeps that each frame took.
    """

    bits: Bits


@dataclass(frozen=True, eq=False, repr=False)
class DecodedSyndromes(_Outcome):
    """What `Decoder.decode_syndromes` found, with a row or an entry for each shot.

    Attributes
    ----------
    errors : ndarray of uint8
        The guess at each error.
    observables : ndarray of uint8
        Which of the code's observables that error flips.
    llrs : ndarray or None
        BP's last beliefs ln p(0)/p(1), in single precision. None without `keep_llrs`.
    valid : ndarray of bool
        For each frame, whether the answer meets every check.
    sweeps : ndarray of int
        The sweeps that each frame took.
    """

    errors: Bits
    observables: Bits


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
        self._osd = OrderedStatistics(code, self.method.order) if isinstance(self.method, OSD) else None
        self._rule, self._legs = _settings(self.method.bp if isinstance(self.method, OSD) else self.method, code.n)
        self._observables, self._spare = SparseRows.of(code.observables), list[DecoderWorkspace]()
        self._turns = _EDGES_IN_A_CALL // (len(code.rows.columns) + code.n + 1) + 1
        self._kernels: dict[np.dtype[Any], Callable[..., bool]] = {}
        # The last set of uncertain bits that `_impossible` met, and its solver.
        self._elimination: tuple[Bools | None, Elimination | None] = None, None
        Budget().reserve(workspace_bytes(code.rows, code.n, self._rule), "decoding this code")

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
        batch = self._run(frames, None, keep_llrs, progress)
        if batch.counters[SAW_INVALID]:
            require(given, ~np.isnan(given), "llrs", "an LLR must be a number, or infinite")
        pick = slice(None) if given.ndim == 2 else 0
        return Decoded(
            batch.beliefs[pick] if keep_llrs else None, batch.valid[pick], batch.sweeps[pick], batch.bits[pick]
        )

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
        batch, pick = self._run(llrs, shots, keep_llrs, progress), slice(None) if given.ndim == 2 else 0
        if batch.counters[SAW_INVALID]:
            bit_array(given, "syndromes")
        beliefs, flipped = batch.beliefs[pick] if keep_llrs else None, parities(self._observables, batch.bits)
        return DecodedSyndromes(beliefs, batch.valid[pick], batch.sweeps[pick], batch.bits[pick], flipped[pick])

    @cached_property
    def _prior_llrs(self) -> Singles:
        if self.code.priors is None:
            raise ValueError("priors are needed to decode syndromes; give them to Code or to decode_syndromes")
        return _llrs_of(self.code.priors)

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

    def _run(self, llrs: NDArray[Any], syndromes: Bits | None, keep_llrs: bool, progress: Progress | None) -> Frames:
        count, n = len(llrs if syndromes is None else syndromes), self.code.n
        if count <= LANES and progress is None and self._osd is None:
            # On a short code, setting up threads and limits would take longer than the decoding.
            self._work_through(batch := _new_batch(llrs, syndromes, count, keep_llrs), lambda: True)
            return batch
        with Budget(threads=self.threads, progress=progress) as budget:
            budget.reserve(count * n * (1 + 4 * keep_llrs), f"decoding {count} frames", "decode fewer at a time")
            batch = _new_batch(llrs, syndromes, count, keep_llrs)
            if self._osd is None:
                self._propagate(batch, budget, lambda done: budget.report("decoding", done, count))
                return batch
            for start, stop in budget.steps("decoding", count, max(_BITS_AT_A_TIME // max(n, 1), 4 * LANES)):
                own, batch.counters[TAKEN] = slice(start, stop), 0
                beliefs = batch.beliefs[own] if keep_llrs else np.empty((stop - start, n), dtype=np.float32)
                inputs = batch.llrs[own] if len(llrs) > 1 else batch.llrs, batch.syndromes[own]
                part = Frames(*inputs, batch.bits[own], beliefs, batch.valid[own], batch.sweeps[own], batch.counters)
                self._propagate(part, budget, lambda _, start=start: budget.report("decoding", start, count))
                if not batch.counters[SAW_INVALID]:
                    self._order_statistics(
                        self._osd, part, budget, lambda n, start=start: budget.report("decoding", start + n, count)
                    )
        return batch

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

    def _order_statistics(
        self, osd: OrderedStatistics, batch: Frames, budget: Budget, report: Callable[..., None]
    ) -> None:
        zero, spaces = np.zeros(self.code.checks, dtype=np.uint8), threading.local()

        def work(frame: int) -> None:
            if not hasattr(spaces, "scratch"):
                spaces.scratch = osd.scratch()
            llrs = frozen(batch.llrs[frame if len(batch.llrs) > 1 else 0])
            syndrome = frozen((batch.syndromes[frame] if len(batch.syndromes) else zero).view())
            answer = (batch.beliefs[frame], batch.bits[frame], bool(batch.valid[frame]))
            batch.valid[frame] = osd.improve(llrs, syndrome, *answer, spaces.scratch)
            report(frame)

        budget.map(work, np.flatnonzero(~batch.valid | osd.always).tolist())


def chosen_method(code: Code, method: Method | None) -> Method:
    if not isinstance(method, Method | None):
        raise TypeError(f"method must be SumProduct(...), MinSum(...), OSD(...) or Relay(...), not {method!r}")
    return method or (Relay() if code.observables.shape[0] else SumProduct(schedule="layered"))


def _new_batch(llrs: NDArray[Any], syndromes: Bits | None, count: int, keep_llrs: bool) -> Frames:
    return Frames(
        llrs,
        _NO_SYNDROMES if syndromes is None else syndromes,
        np.empty((count, llrs.shape[1]), np.uint8),
        np.empty((count * keep_llrs, llrs.shape[1]), np.float32),
        np.empty(count, np.bool_),
        np.empty(count, np.int64),
        np.zeros(2, np.int64),
    )


def _rebuilt(code: Code, method: Method, threads: int | None) -> Decoder:
    return Decoder(code, method, threads=threads)


def _llrs_of(priors: NDArray[Any]) -> Singles:
    with np.errstate(divide="ignore"):
        return np.atleast_2d(np.log1p(-priors) - np.log(priors)).astype(np.float32, order="C")


def _settings(method: SumProduct | MinSum | Relay, n: int) -> tuple[Rule, Legs]:
    if isinstance(method, Relay):
        rng, (low, high) = generator(method.rng), method.strengths
        bit_keys, leg_keys = (rng.integers(1, 2**32, size, dtype=np.uint32) for size in (n, method.legs + 1))
        counts = (int(method.first_sweeps), True, float(method.first_strength), int(method.leg_sweeps))
        legs = Legs(*counts, low, high - low, int(method.solutions), leg_keys, bit_keys)
        return Rule(False, False, float(method.scale), 0.0), legs
    scale, offset = (method.scale or 1.0, method.offset) if isinstance(method, MinSum) else (1.0, 0.0)
    rule = Rule(isinstance(method, SumProduct), method.schedule == "layered", float(scale), float(offset))
    return rule, Legs(int(method.max_sweeps), bool(method.early_stop))

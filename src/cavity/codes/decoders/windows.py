"""Decoding a long memory experiment in overlapping windows of rounds.

A fault belongs to the first round that it touches. A window decodes the faults of its rounds, *commits* to those of the
first `step` rounds, and takes their effect off the syndrome. The next window starts `step` rounds later.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from cavity._core.arrays import Floats, Ints, Singles, whole_number
from cavity._core.budget import Budget
from cavity.codes.bits import first_equal_rows, row_ranges
from cavity.codes.code import Code
from cavity.codes.decoders.default import chosen_method
from cavity.codes.decoders.engine import Answers, Batch, Engine, Method, require_valid
from cavity.structure.gf2.rows import Bits

Window = int | tuple[int, int]


class _Merging(NamedTuple):
    """Faults that look alike become one bit. Bit `merged[g]` stands for the `members` from `starts[g]` on."""

    firsts: Ints
    merged: Ints
    members: Ints
    starts: Ints

    @staticmethod
    def of(first_alike: Ints) -> "_Merging":
        firsts, bits, sizes = np.unique(first_alike, return_inverse=True, return_counts=True)
        members, merged = np.argsort(bits, kind="stable"), np.flatnonzero(sizes > 1)
        return _Merging(firsts, merged, members[sizes[bits[members]] > 1], sizes[merged].cumsum() - sizes[merged])

    def llrs(self, llrs: NDArray[Any], faults: Ints) -> NDArray[Any]:
        """Each bit's LLR, which is that of the parity of its faults: φ(|L|) = Σ φ(|l|), and the signs multiply."""
        own = llrs.take(faults[self.firsts], axis=1)
        if len(self.merged):
            parts = llrs.take(faults[self.members], axis=1)
            sizes = np.abs(parts, dtype=np.float64)
            # The least size is an upper bound, and is the answer where φ underflows.
            least = np.minimum.reduceat(sizes, self.starts, axis=1)
            size = np.minimum(_phi(np.add.reduceat(_phi(sizes), self.starts, axis=1)), least)
            own[:, self.merged] = np.where(np.logical_xor.reduceat(parts < 0, self.starts, axis=1), -size, size)
        return own


class _Problem(NamedTuple):
    """What identical windows share. `effects` has the checks of each fault that is committed; those come first."""

    engine: Engine
    merging: _Merging
    effects: Any


class _Place(NamedTuple):
    """One window: its bits of the whole code, and its checks, which are numbered in the order of the rounds."""

    problem: _Problem
    faults: Ints
    checks: slice


class Windows(Engine):
    """`window` is a number of rounds, or (rounds, step)."""

    def __init__(self, code: Code, method: Method, window: Window) -> None:
        size, step = _size_and_step(window)
        if code.rounds is None:
            raise ValueError(
                "window needs the checks' order in time, and this code has none; give each detector a time coordinate, "
                "or give the Code rounds="
            )
        self._code, self._method = code, method
        self._check_order = np.argsort(code.rounds, kind="stable")
        self._rounds = np.unique(code.rounds, return_inverse=True)[1][self._check_order]
        effects, self._observables = code.matrix[self._check_order].T.tocsr(), code.observables.T.tocsr()
        self._unseen = np.flatnonzero(np.diff(effects.indptr) == 0)
        self._faults = _in_time_order(effects)
        self._effects = effects[self._faults]
        self._first, self._last = row_ranges(self._effects, self._rounds)
        self._llrs = None if code.priors is None else -special.logit(code.priors).astype(np.float32)[None]

        self._total = int(self._rounds.max(initial=-1)) + 1
        self.size = min(size, self._total)
        self.step = self._checked_step(step) if size < self._total else max(self._total, 1)
        self._places, self._closed = list(self._windows(method, closed=False)), dict[bool, list[_Place]]()

    def decode(self, batch: Batch) -> Answers:
        require_valid(batch)
        count, n = batch.frames, self._code.n
        with Budget(threads=batch.threads, progress=batch.progress) as budget:
            budget.reserve(count * self._code.checks, f"decoding {count} frames", "decode fewer at a time")
            left = np.zeros((count, self._code.checks), np.uint8) if batch.syndromes is None else batch.syndromes
            left, sweeps = left.take(self._check_order, axis=1), np.zeros(count, dtype=np.int64)
            frames, unseen = np.broadcast_to(batch.llrs[:, self._unseen] < 0, (count, len(self._unseen))).nonzero()
            ones = [(frames, self._unseen[unseen])]
            for number, (problem, faults, checks) in enumerate(self._places if count else []):
                done = count * number // len(self._places)
                waiting = batch.progress and (lambda *_, done=done: budget.report("decoding", done, count))
                llrs = problem.merging.llrs(batch.llrs, faults)
                found = problem.engine.decode(Batch(llrs, left[:, checks].copy(), False, batch.threads, waiting))
                frames, bits = _ones(found.bits[:, : problem.effects.shape[0]])
                _flip(left[:, checks], frames, bits, problem.effects)
                ones.append((frames, faults[bits]))
                sweeps += found.sweeps
                budget.report("decoding", count * (number + 1) // len(self._places), count)
        frames, bits = map(np.concatenate, zip(*ones, strict=True))
        errors = sparse.csr_array((np.ones(len(bits), dtype=np.uint8), (frames, bits)), shape=(count, n))
        return Answers(
            errors, left.max(axis=1, initial=0) == 0, sweeps, observables=_product(errors, self._observables)
        )

    def confidence(self, batch: Batch, answers: Answers) -> Floats | None:
        """The least confidence of any window, once the answer is held fixed on the faults that reach outside it.

        While decoding, a window's far edge is open, so it has cheap rivals that a later window would undo. With both
        edges closed, a rival has the whole syndrome, and the observables that it changes are the experiment's.
        """
        least = self._least_confidence(self._method, batch, answers)
        return self._least_confidence(None, batch, answers) if least is None else least

    def _least_confidence(self, method: Method | None, batch: Batch, answers: Answers) -> Floats | None:
        """None if the method gives none."""
        if (default := method is None) not in self._closed:
            self._closed[default] = list(self._windows(method, closed=True))
        least, errors = np.full(batch.frames, np.inf), answers.bits.tocsc()
        for problem, faults, _ in self._closed[default] if batch.frames else []:
            own, observables = errors[:, faults], self._observables[faults]
            part = Batch(batch.llrs.take(faults, axis=1), _product(own, problem.effects), False, batch.threads, None)
            found = problem.engine.decode(part)
            found.observables = _product(found.bits, observables)
            odds = problem.engine.confidence(part, found) if found.confidence is None else found.confidence
            if odds is None:
                return None
            agrees = (found.observables == _product(own, observables)).all(axis=1)
            least = np.minimum(least, np.where(agrees, odds, 0.0))
        return np.where(answers.valid, least, 0.0)

    def _checked_step(self, step: int | None) -> int:
        """A committed fault must lie wholly inside its window."""
        widest = int((self._last - self._first).argmax()) if len(self._faults) else None
        span = 1 if widest is None else int(self._last[widest] - self._first[widest]) + 1
        if widest is not None and self.size < span:
            raise ValueError(
                f"window is {self.size}, but the fault of bit {self._faults[widest]} spans {span} rounds; "
                f"use a window of at least {span}, and for accuracy about twice the code's distance"
            )
        most = self.size - span + 1
        if step is not None and step > most:
            raise ValueError(
                f"a step of {step} is too long for a window of {self.size}, since a fault spans {span} rounds; "
                f"use a step of at most {most}"
            )
        return step or max(min(self.size // 2, most), 1)

    def _windows(self, method: Method | None, *, closed: bool) -> Iterator[_Place]:
        """A fault that reaches past the far edge is left out of a `closed` window, and else cut short."""
        problems = dict[tuple[Any, ...], _Problem]()
        for start in range(0, self._total, self.step):
            stop = min(start + self.size, self._total)
            low, middle, high = self._first.searchsorted([start, start + self.step, stop])
            checks = slice(*self._rounds.searchsorted([start, stop]).tolist())
            own = low + np.flatnonzero(self._last[low:high] < stop) if closed else slice(low, high)
            faults, whole = self._faults[own], closed or stop == self._total
            if len(faults):
                effects = self._effects[own][:, checks]
                # An open edge lets a logical operator end there, so only a whole window has classes of errors.
                observables = self._observables[faults]
                if not whole:
                    observables = sparse.csr_array(observables.shape, dtype=np.uint8)
                llrs = None if self._llrs is None else self._llrs[:, faults]
                committed = len(faults) if whole else int(middle - low)
                arrays = effects.indptr, effects.indices, observables.indptr, observables.indices, llrs
                key = effects.shape, committed, *(array.tobytes() for array in arrays if array is not None)
                if key not in problems:
                    problems[key] = _problem(method, effects, observables, llrs, committed)
                yield _Place(problems[key], faults, checks)
            if stop == self._total:
                return


def _problem(method: Method | None, effects: Any, observables: Any, llrs: Singles | None, committed: int) -> _Problem:
    # Left apart, faults that were cut to the same checks would split the decoder's belief between them.
    merging = _Merging.of(np.append(np.arange(committed), committed + first_equal_rows(effects[committed:])))
    if llrs is not None:
        llrs = merging.llrs(llrs, np.arange(llrs.shape[1]))
    priors = None if llrs is None else special.expit(-llrs[0].astype(np.float64))
    code = Code(effects[merging.firsts].T, priors=priors, observables=observables[merging.firsts].T)
    return _Problem(chosen_method(code, method).engine(code), merging, effects[:committed])


def _size_and_step(window: Window) -> tuple[int, int | None]:
    if not isinstance(window, tuple | list):
        return whole_number(window, "window", least=1), None
    if len(window) != 2:
        raise ValueError(f"window must be a number of rounds, or a pair (rounds, step), not {window!r}")
    return whole_number(window[0], "window", least=1), whole_number(window[1], "the window's step", least=1)


def _in_time_order(effects: Any) -> Ints:
    """The faults that have checks, by their first. Ties go by the other checks, so like rounds are listed alike."""
    faults = np.flatnonzero(sizes := np.diff(effects.indptr))
    starts = effects.indptr[faults]
    first = effects.indices[starts]
    offsets = (effects.indices - first.repeat(sizes[faults]) + 1).astype(np.uint64)
    # Any function of the offsets serves, if it seldom ties. Powers wrap round.
    return faults[np.lexsort([np.add.reduceat(offsets**7, starts), first])]


def _phi(sizes: Floats) -> Floats:
    """φ(x) = -ln tanh(x / 2), which is its own inverse."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.log1p(2 / np.expm1(sizes))


def _ones(bits: Any) -> tuple[Ints, Ints]:
    """The frame and the bit of each 1, in a dense or sparse array."""
    # NumPy searches a flat Boolean array far sooner than a matrix.
    frames, places = np.divmod(np.flatnonzero(bits != 0), bits.shape[1]) if type(bits) is np.ndarray else bits.nonzero()
    return frames, places


def _flip(parities: Bits, frames: Ints, faults: Ints, effects: Any) -> Bits:
    """Add the faults' rows of `effects` to their frames, in place. A sparse product would cost more than one shot."""
    ends = effects.indptr[faults + 1]
    sizes = ends - effects.indptr[faults]
    entries = np.arange(sizes.sum()) + (ends - sizes.cumsum()).repeat(sizes)
    np.bitwise_xor.at(parities, (frames.repeat(sizes), effects.indices[entries]), np.uint8(1))
    return parities


def _product(bits: Any, effects: Any) -> Bits:
    return _flip(np.zeros((bits.shape[0], effects.shape[1]), dtype=np.uint8), *_ones(bits), effects)

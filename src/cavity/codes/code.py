"""A binary linear code, given by its checks."""

from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cavity._core.arrays import (
    LARGEST_LOG,
    Bools,
    Floats,
    Ints,
    equal_rows,
    frozen,
    log_of,
    real_array,
    require,
    whole_number,
)
from cavity._core.labelled import integers
from cavity.codes.bits import as_frames, bit_array, bit_matrix, llr_array, numeric
from cavity.factors.block import Block
from cavity.factors.parity import Parity
from cavity.factors.table import Table
from cavity.models.model import Model
from cavity.structure.gf2.elimination import Elimination, eliminate
from cavity.structure.gf2.rows import Bits, SparseRows, parities, sliced, unsliced

# A model keeps the checks in their order if that takes at most this many blocks.
_MOST_BLOCKS = 2000


class Code:
    """A binary linear code: the words x with H x = 0 modulo 2. It is immutable.

    Parameters
    ----------
    matrix : array_like or sparse matrix
        H, of zeros and ones, with a row for each check. Rows may be redundant.
    priors : float or array_like, optional
        For decoding syndromes: each bit's probability of being flipped, or one for all.
    observables : array_like or sparse matrix, optional
        A row for each parity of the error that a decoder should predict.
    punctured : array_like, optional
        The bits that are never sent, as their positions or as a Boolean for each bit.
    rounds : array_like, optional
        For decoding in windows: a whole number for each check, which tells when it was measured.

    Examples
    --------
    >>> code = Code([[1, 1, 0], [0, 1, 1], [1, 0, 1]])
    >>> code.n, code.checks, code.k
    (3, 3, 1)
    """

    def __init__(
        self,
        matrix: Any,
        *,
        priors: ArrayLike | None = None,
        observables: Any = None,
        punctured: ArrayLike | None = None,
        rounds: ArrayLike | None = None,
    ) -> None:
        self._matrix = bit_matrix(matrix, "matrix")
        self._priors = None if priors is None else probabilities(priors, self.n)
        if self._priors is not None and self._priors.ndim != 1:
            raise ValueError(f"priors must be one number or {self.n} numbers, not shape {self._priors.shape}")
        self._observables = bit_matrix(np.empty((0, self.n)) if observables is None else observables, "observables")
        if self._observables.shape[1] != self.n:
            raise ValueError(f"observables must have {self.n} columns, not shape {self._observables.shape}")
        self._punctured = _mask([] if punctured is None else punctured, self.n, "punctured")
        self._rounds = None if rounds is None else _rounds(rounds, self.checks)

    @property
    def n(self) -> int:
        """The number of bits, punctured ones included."""
        return int(self._matrix.shape[1])

    @property
    def checks(self) -> int:
        """The number of rows of H."""
        return int(self._matrix.shape[0])

    @property
    def k(self) -> int:
        """The dimension: n less the rank of H over GF(2)."""
        return self.n - self.elimination.rank

    @property
    def sent(self) -> int:
        """The number of bits that are not punctured."""
        return self.n - int(np.count_nonzero(self._punctured))

    @property
    def rate(self) -> float:
        """The information that a sent bit carries: k / `sent`."""
        return self.k / max(self.sent, 1)

    @property
    def matrix(self) -> Any:
        """A copy of H, as a SciPy CSR array."""
        return self._matrix.copy()

    @property
    def observables(self) -> Any:
        """A copy of the observables' matrix, which may have no rows."""
        return self._observables.copy()

    @property
    def priors(self) -> Floats | None:
        """Each bit's probability of being flipped, or None."""
        return None if self._priors is None else frozen(self._priors.view())

    @property
    def punctured(self) -> Bools:
        """True for each bit that is never sent."""
        return frozen(self._punctured.view())

    @property
    def rounds(self) -> Ints | None:
        """The round of each check, or None if the checks have no order in time."""
        return None if self._rounds is None else frozen(self._rounds.view())

    @property
    def information_bits(self) -> Ints:
        """The k positions where a codeword holds its message: the first k, if the code allows that cheaply."""
        return frozen(self.elimination.free.view())

    @cached_property
    def elimination(self) -> Elimination:
        return eliminate(self._matrix)

    @cached_property
    def rows(self) -> SparseRows:
        return SparseRows.of(self._matrix)

    def encode(self, bits: ArrayLike) -> Bits:
        """Turn messages into codewords.

        Parameters
        ----------
        bits : array_like
            One message of k bits, or (frames, k).

        Returns
        -------
        ndarray of uint8
            Codewords of all n bits, with each message at the `information_bits`.
        """
        given = bit_array(bits, "bits")
        messages = sliced(as_frames(given, self.k, "bits"))
        words = np.zeros((len(messages), self.n), dtype=np.uint64)
        words[:, self.information_bits] = messages
        self.elimination.complete(words)
        return unsliced(words, len(np.atleast_2d(given))).reshape(*given.shape[:-1], self.n)

    def syndrome(self, bits: ArrayLike) -> Bits:
        """Find which checks some words fail.

        Parameters
        ----------
        bits : array_like
            One word of n bits, or (frames, n).

        Returns
        -------
        ndarray of uint8
            H x modulo 2, with an entry for each check.
        """
        given = bit_array(bits, "bits")
        return parities(self.rows, as_frames(given, self.n, "bits")).reshape(*given.shape[:-1], self.checks)

    def shortened(self, bits: ArrayLike) -> "Code":
        """Fix some bits at zero, and leave them out.

        Parameters
        ----------
        bits : int or array_like
            Their positions, or a Boolean for each bit. One number is a count: that many of the last `information_bits`.

        Returns
        -------
        Code
            The other bits, in their order, with their priors, observables and puncturing. It keeps every check.

        Examples
        --------
        >>> Code([[1, 1, 1, 1]]).shortened(2).matrix.toarray()
        array([[1, 1]], dtype=uint8)
        """
        if isinstance(bits, Integral):
            if (count := whole_number(bits, "bits")) > self.k:
                raise ValueError(f"the code has {self.k} information bits, so it cannot be shortened by {count}")
            bits = self.information_bits[self.k - count :]
        kept = ~_mask(bits, self.n, "bits")
        return Code(
            self._matrix[:, kept],
            priors=None if self._priors is None else self._priors[kept],
            observables=self._observables[:, kept],
            punctured=self._punctured[kept],
            rounds=self._rounds,
        )

    def with_punctured(self, llrs: Any) -> Any:
        """Put in an LLR of zero for each punctured bit.

        Parameters
        ----------
        llrs : ndarray
            A row for each frame, with values for the sent bits alone or for all n.

        Returns
        -------
        ndarray
            LLRs of shape (frames, n).
        """
        if self.sent == self.n or llrs.shape[-1:] != (self.sent,):
            return as_frames(llrs, self.n, "llrs")
        whole = np.zeros((len(as_frames(llrs, self.sent, "llrs")), self.n), dtype=np.result_type(llrs, np.float32))
        whole[:, ~self._punctured] = llrs
        return whole

    def model(self, llrs: ArrayLike | None = None, *, syndrome: ArrayLike | None = None) -> Model:
        """The posterior of the bits, for exact decoding by `infer` (bitwise) and `most_probable` (the whole block).

        Parameters
        ----------
        llrs : array_like, optional
            One frame of ln p(0)/p(1). By default the code's priors are used, if it has any.
        syndrome : array_like, optional
            The parity that each check must have, by default zero.

        Returns
        -------
        Model
            The checks, and for each bit a factor (p(0), p(1)) that sums to 1. So Z is the probability that independent
            bits would have this syndrome.
        """
        wanted = np.zeros(self.checks, dtype=np.uint8) if syndrome is None else bit_array(syndrome, "syndrome")
        if wanted.shape != (self.checks,):
            raise ValueError(f"syndrome must have shape ({self.checks},), not {wanted.shape}")
        starts, columns, degrees = self._matrix.indptr, self._matrix.indices, np.diff(self._matrix.indptr)
        groups = np.split(np.arange(self.checks), np.flatnonzero(np.diff(degrees)) + 1)
        if len(groups) > _MOST_BLOCKS:
            groups = [rows for _, rows in equal_rows(degrees[:, None])]
        blocks: list[Block] = [
            Parity(columns[starts[rows, None] + np.arange(degrees[rows[0]])], parity=wanted[rows])
            if degrees[rows[0]]
            else Table([], 1.0 - wanted[rows].max())
            for rows in groups
            if len(rows)
        ]
        if llrs is not None:
            given = llr_array(llrs).astype(np.float64)
            if given.ndim != 1:
                raise ValueError(f"llrs must be one frame, not an array of shape {given.shape}")
            require(given, ~np.isnan(given), "llrs", "an LLR must be a number, or infinite")
            logs = -np.logaddexp(0.0, np.outer(self.with_punctured(given), [-1, 1]))
        elif self._priors is not None:
            logs = log_of(np.stack([1 - self._priors, self._priors], axis=1))
        else:
            return Model([2] * self.n, blocks)
        logs[(logs < -LARGEST_LOG) & (logs > -np.inf)] = -LARGEST_LOG
        return Model([2] * self.n, [*blocks, Table(np.arange(self.n)[:, None], log_values=logs)])

    def __repr__(self) -> str:
        extras = {"punctured": self.n - self.sent, "observables": self._observables.shape[0]}
        words = "".join(f", {count} {name}" for name, count in extras.items() if count)
        return f"<Code: {self.n} bits, {self.checks} checks{words}>"


def check_matrix(value: Any, name: str) -> Any:
    """H as a fresh CSR array, from a Code or from a dense or sparse matrix."""
    return value.matrix if isinstance(value, Code) else bit_matrix(value, name)


def probabilities(priors: ArrayLike, n: int) -> Floats:
    """Check priors: one for all bits, one for each, or a row of them for each frame."""
    values = real_array(priors, "priors")
    require(values, (values >= 0) & (values <= 1), "priors", "a probability must be from 0 to 1")
    if values.ndim and (values.ndim > 2 or values.shape[-1] != n):
        raise ValueError(f"priors must be one number or {n} numbers, not shape {values.shape}")
    return values if values.ndim else np.full(n, values)


def _rounds(rounds: ArrayLike, checks: int) -> Ints:
    given = real_array(rounds, "rounds")
    if given.shape != (checks,):
        raise ValueError(f"rounds must be {checks} numbers, one for each check, not shape {given.shape}")
    require(given, (np.abs(given) < 2**53) & (given == given.round()), "rounds", "a round must be a whole number")
    return given.astype(np.int64)


def _mask(positions: ArrayLike, n: int, name: str) -> Bools:
    given, mask = integers(numeric(positions, name)), np.zeros(n, dtype=np.bool_)
    if given.dtype == np.bool_ and given.shape == (n,):
        return given.copy()
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise ValueError(f"{name} must list positions, or be {n} Booleans")
    require(given, (given >= 0) & (given < n), name, f"the bits are numbered from 0 to {n - 1}")
    if len(np.unique(given)) < len(given):
        raise ValueError(f"{name} names a position twice; a mask must have the type bool")
    mask[given.astype(np.int64)] = True
    return mask

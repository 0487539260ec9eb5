"""Sparse matrices of bits, and frames of bits that are sliced into words."""

from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Array, frozen
from cavity._core.jit import inline, kernel

Bits = NDArray[np.uint8]
Words = NDArray[np.uint64]
Places = NDArray[np.uint32]


class SparseRows(NamedTuple):
    """Row r of a matrix has its ones at `columns[starts[r] : starts[r + 1]]`. Unsigned indices are quicker."""

    starts: Places
    columns: Places

    def __reduce__(self) -> tuple[Any, ...]:
        return _read_only_rows, tuple(self)

    @staticmethod
    def of(matrix: Any) -> "SparseRows":
        from scipy.sparse import csr_array

        compressed = csr_array(matrix)
        return _read_only_rows(compressed.indptr.astype(np.uint32), compressed.indices.astype(np.uint32))

    @staticmethod
    def with_lengths(lengths: NDArray[Any], columns: NDArray[Any]) -> "SparseRows":
        return _read_only_rows(np.append(0, lengths).cumsum().astype(np.uint32), columns.astype(np.uint32))

    def transposed(self, width: int) -> "SparseRows":
        owners = np.arange(len(self.starts) - 1).repeat(np.diff(self.starts))
        ones = np.sort(self.columns.astype(np.int64) << 32 | owners)
        return SparseRows.with_lengths(np.bincount(self.columns, minlength=width), ones & 0xFFFFFFFF)


def _read_only_rows(starts: Places, columns: Places) -> SparseRows:
    return SparseRows(frozen(starts), frozen(columns))


def sliced(bits: Bits) -> Words:
    """Turn (frames, length) bits into (groups, length) words, with frame 64 g + f in bit f of group g."""
    frames, length = bits.shape
    words = np.zeros((-(-frames // 64), length), dtype=np.uint64)
    for f in range(min(frames, 64)):
        own = bits[f::64]
        words[: len(own)] |= own.astype(np.uint64) << np.uint64(f)
    return words


def unsliced(words: Words, frames: int) -> Bits:
    bits = np.empty((frames, words.shape[1]), dtype=np.uint8)
    for f in range(min(frames, 64)):
        np.bitwise_and(words[: len(bits[f::64])] >> np.uint64(f), 1, out=bits[f::64], casting="unsafe")
    return bits


def parities(rows: SparseRows, bits: Array) -> Array:
    """The product of a matrix with each frame, modulo 2. The frames are bits, or sliced words."""
    result = np.empty((len(bits), len(rows.starts) - 1), dtype=bits.dtype)
    if result.size:
        _parities(rows, frozen(bits.view()), result)
    return cast(Array, result)


@inline
def row_parity(rows: SparseRows, r: int, bits: Bits | Words) -> np.uint64:
    parity = np.uint64(0)
    for e in range(rows.starts[r], rows.starts[r + 1]):
        parity ^= bits[rows.columns[e]]
    return parity


@kernel
def _parities(rows: SparseRows, bits: Bits | Words, result: Bits | Words) -> None:
    for frame in range(len(bits)):
        own = bits[frame]
        for r in range(len(rows.starts) - 1):
            result[frame, r] = row_parity(rows, r, own)

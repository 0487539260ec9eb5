"""The checks that turn a user's argument into an array or a matrix of bits, and what such a matrix's rows hold."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from cavity._core.arrays import Ints, equal_rows, require
from cavity._core.labelled import plain_array
from cavity.structure.gf2.rows import Bits

MOST_ONES = 2**31 - 1


def numeric(value: ArrayLike, name: str) -> NDArray[Any]:
    """An argument as an array of real numbers, without a copy if it is one."""
    is_sparse = type(value) is not np.ndarray and sparse.issparse(value)
    array = plain_array(value.toarray() if is_sparse else value, name)  # type: ignore[union-attr]
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype.name} values")
    return array


def llr_array(llrs: ArrayLike) -> NDArray[Any]:
    array = numeric(np.ma.filled(llrs, 0) if np.ma.isMaskedArray(llrs) else llrs, "llrs")
    if array.dtype.kind in "bu":
        raise TypeError(
            "llrs must be signed numbers, not Booleans or bits; for those, pass (1 - 2.0 bits) ln((1 - p) / p)"
        )
    return array


def as_frames(array: NDArray[Any], length: int, name: str) -> NDArray[Any]:
    if array.ndim not in (1, 2) or array.shape[-1] != length:
        raise ValueError(f"{name} must have shape ({length},) or (frames, {length}), not {array.shape}")
    return array if array.ndim == 2 else array[None]


def bit_array(value: ArrayLike, name: str) -> Bits:
    array = numeric(value, name)
    if array.dtype != np.bool_ and not (array.dtype == np.uint8 and array.max(initial=0) <= 1):
        require(array, (array == 0) | (array == 1), name, "it must be 0 or 1")
    return array.astype(np.uint8, order="C", copy=False)


def bit_matrix(value: Any, name: str) -> Any:
    """A fresh SciPy CSR array of ones, with sorted rows, from a dense or sparse matrix."""
    given = value if sparse.issparse(value) else bit_array(value, name)
    if given.ndim != 2:
        raise ValueError(f"{name} must be a matrix, not an array of shape {given.shape}")
    if max(given.shape) > MOST_ONES:
        raise ValueError(f"{name} has shape {given.shape}, but the limit is {MOST_ONES} rows or columns")
    entries = sparse.coo_array(given)
    matrix = sparse.csr_array((numeric(entries.data, name).astype(np.float64), entries.coords), shape=given.shape)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if (wrong := matrix.data != 1).any():
        at = int(wrong.argmax())
        place = f"{matrix.indptr.searchsorted(at, 'right') - 1}, {matrix.indices[at]}"
        raise ValueError(f"{name}[{place}] is {matrix.data[at]:g}, but it must be 0 or 1")
    if matrix.nnz > MOST_ONES:
        raise ValueError(f"{name} has {matrix.nnz} ones, but the limit is {MOST_ONES}")
    return matrix.astype(np.uint8)


def first_equal_rows(matrix: Any) -> Ints:
    """For each sorted row of a CSR array of ones, the first row that equals it."""
    first = np.empty(matrix.shape[0], dtype=np.int64)
    for (size,), members in equal_rows(np.diff(matrix.indptr)[:, None]):
        rows = matrix.indices[matrix.indptr[members, None] + np.arange(size)]
        # The sort is stable, so each run of equal rows starts with its earliest.
        order = np.lexsort([members, *rows.T])
        starts = np.concatenate([[True], np.diff(rows[order], axis=0).any(axis=1)])
        first[members[order]] = members[order[starts]][starts.cumsum() - 1]
    return first


def row_ranges(matrix: Any, values: Ints) -> tuple[Ints, Ints]:
    """The least and the greatest of the columns' `values`, in each row of a CSR array that is not empty."""
    starts, own = matrix.indptr[:-1][np.diff(matrix.indptr) > 0], values[matrix.indices]
    return np.minimum.reduceat(own, starts), np.maximum.reduceat(own, starts)

"""Solving H x = s over GF(2) for a large sparse H, after Richardson and Urbanke.

Most rows can be ordered so that each brings in one new bit. The few others, the *gap*, make a small dense system.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cavity._core.arrays import Indices, Ints
from cavity._core.budget import Budget, ranges
from cavity._core.errors import TooLargeError
from cavity._core.jit import as_index, inline, kernel
from cavity._simd.vectors import lowest_bit
from cavity.structure.gf2.dense import empty_system, reduce_system, reduction_seconds, system_bytes, words_for
from cavity.structure.gf2.rows import SparseRows, Words, row_parity

# The last columns become the parity bits, as in most standards, unless that leaves a larger gap than this.
_SMALL_GAP = 2000
_MOST_SECONDS = 300.0

# The seconds for each one of the matrix, in peeling and in a pass of 64 frames. Then for an entry of the dense system,
# in turning it round and in mixing 64 frames.
PEELING_ONE, PASSING_ONE, TURNED_ENTRY, MIXED_ENTRY = 5e-8, 2.5e-9, 5e-10, 5e-10
PEELING_ONE_BYTES = 50


@dataclass(frozen=True)
class Elimination:
    """Row `order[t]` gives bit `pivots[t]`. Then `mixing[t]` lists the `gap` rows whose sum gives bit `dense[t]`."""

    rows: SparseRows
    order: Indices
    pivots: Indices
    gap: Indices
    dense: Indices
    mixing: Words
    free: Ints

    @property
    def rank(self) -> int:
        return len(self.pivots) + len(self.dense)

    def complete(self, words: Words, syndromes: Words | None = None) -> Words:
        """Fill in, in place, all but the `free` bits of sliced frames. Returns the frames with no solution, as bits."""
        targets = np.zeros((len(words), len(self.rows.starts) - 1), np.uint64) if syndromes is None else syndromes
        unsolved, misses = np.zeros(len(words), dtype=np.uint64), np.empty(len(self.gap), dtype=np.uint64)
        _complete(
            self.rows, self.order, self.pivots, self.gap, self.dense, self.mixing, targets, misses, words, unsolved
        )
        return unsolved


@dataclass(frozen=True)
class Triangle:
    """The sparse half of an elimination, which tells the price of the dense half.

    Only the first `core` rows of `order` bear on the `gap`: the others came off as leaves. `rest` has the columns of
    the core that are no pivots, last first.
    """

    rows: SparseRows
    size: int
    order: Indices
    pivots: Indices
    gap: Indices
    core: int
    core_ones: int
    rest: Indices

    @property
    def seconds(self) -> float:
        return min(self._seconds_by_columns, self._seconds_by_rows) + reduction_seconds(len(self.gap), len(self.rest))

    @property
    def completion_seconds(self) -> float:
        """For every 64 frames that are completed later."""
        return 2 * PASSING_ONE * len(self.rows.columns) + MIXED_ENTRY * min(len(self.gap), len(self.rest)) ** 2

    @property
    def memory(self) -> int:
        return system_bytes(len(self.gap), len(self.rest))

    @property
    def _seconds_by_columns(self) -> float:
        return PASSING_ONE * self.core_ones * words_for(len(self.rest))

    @property
    def _seconds_by_rows(self) -> float:
        return (PASSING_ONE * self.core_ones / 64 + TURNED_ENTRY * len(self.rest)) * 64 * words_for(len(self.gap))

    def eliminate(self, budget: Budget) -> Elimination:
        """Write the gap in terms of the `rest`, 64 rows or columns at a time, and reduce that."""
        core, gap, rest = (self.rows, self.order[: self.core], self.pivots[: self.core]), self.gap, self.rest
        system, words = empty_system(len(gap), len(rest)), np.zeros(self.size, dtype=np.uint64)
        if self._seconds_by_columns < self._seconds_by_rows:
            for start, stop in ranges(len(rest), 64):
                budget.check_time()
                _substitute_columns(*core, gap, rest[start:stop], words, system, start // 64)
        else:
            for start, stop in ranges(len(gap), 64):
                budget.check_time()
                _substitute_rows(*core, gap[start:stop], rest, words, system[start:stop])
        turns, leads, mixing = reduce_system(system, len(rest), budget)
        free = np.ones(self.size, dtype=np.bool_)
        free[self.pivots] = free[rest[leads]] = False
        return Elimination(self.rows, self.order, self.pivots, gap[turns], rest[leads], mixing, np.flatnonzero(free))


def eliminate(matrix: Any) -> Elimination:
    """For a code's SciPy matrix."""
    (m, n), rows = matrix.shape, SparseRows.of(matrix)
    triangle = triangulate(rows, n, max(n - m, 0))
    if len(triangle.gap) > _SMALL_GAP:
        triangle = triangulate(rows, n)
    if triangle.seconds > _MOST_SECONDS:
        raise TooLargeError(
            f"the rank of this matrix needs about {triangle.seconds:.0f} s, but the limit is {_MOST_SECONDS:.0f} s; "
            "decoding works without it, and a code with a triangular part is cheap at any length"
        )
    (budget := Budget()).reserve(triangle.memory, "the rank of this matrix")
    return triangle.eliminate(budget)


def triangulate(rows: SparseRows, size: int, first: int = 0) -> Triangle:
    """Order as many rows as possible so that each has a new one of the `size` columns, from `first` on."""
    m, by_column = len(rows.starts) - 1, rows.transposed(size)
    degrees = np.diff(by_column.starts).astype(np.int32)
    degrees[:first] = 0
    order, pivots = np.empty((2, m), dtype=np.int32)
    stack, heads = np.empty((len(rows.columns) + size, 2), dtype=np.int32), np.full(m + 2, -1, dtype=np.int32)
    count, leaves = _peel(rows, by_column, degrees, np.zeros(m, dtype=np.bool_), stack, heads, order, pivots)

    left, in_rest = np.ones(m, dtype=np.bool_), np.zeros(size, dtype=np.bool_)
    left[order[:leaves]] = False
    in_rest[ones := rows.columns[left.repeat(np.diff(rows.starts))]] = True
    left[order[:count]] = in_rest[pivots[:count]] = False
    gap, rest = np.flatnonzero(left).astype(np.int32), np.flatnonzero(in_rest)[::-1].astype(np.int32)
    order, pivots = order[:count][::-1].copy(), pivots[:count][::-1].copy()
    return Triangle(rows, size, order, pivots, gap, count - leaves, len(ones), rest)


@kernel
def _peel(
    rows: SparseRows,
    by_column: SparseRows,
    degrees: Indices,
    gone: Any,
    stack: Indices,
    heads: Indices,
    order: Indices,
    pivots: Indices,
) -> tuple[int, int]:
    """Take a column in the fewest remaining rows. One of those rows will give its bit, and the others join the gap.

    `heads[d]` starts a list in `stack` of (column, next) that had degree d when they were listed.
    Returns the number of rows in order, and how many of them came before the first that had to share its column.
    """
    listed = count = leaves = 0
    for j in range(len(degrees)):
        listed = _push(stack, heads, listed, j, as_index(degrees[j]))
    least = 1
    while least < len(heads):
        top = heads[least]
        if top < 0:
            least += 1
            continue
        j, heads[least] = as_index(stack[top, 0]), stack[top, 1]
        if degrees[j] != least:
            continue
        for e in range(by_column.starts[j], by_column.starts[j + 1]):
            r = by_column.columns[e]
            if not gone[r]:
                gone[r], order[count], pivots[count] = True, r, j
                for f in range(rows.starts[r], rows.starts[r + 1]):
                    other = as_index(rows.columns[f])
                    degrees[other] -= 1
                    if degrees[other] > 0:
                        listed = _push(stack, heads, listed, other, as_index(degrees[other]))
        if leaves == count and least == 1:
            leaves += 1
        count, least = count + 1, 1
    return count, leaves


@inline
def _push(stack: Indices, heads: Indices, listed: int, column: int, degree: int) -> int:
    stack[listed, 0], stack[listed, 1] = column, heads[degree]
    heads[degree] = listed
    return listed + 1


@kernel
def _substitute_rows(
    rows: SparseRows, order: Indices, pivots: Indices, gap: Indices, rest: Indices, uses: Words, out: Words
) -> None:
    """Write up to 64 gap rows in terms of the columns `rest`. Bit g of `uses[j]` says whether row g has column j."""
    for g in range(len(gap)):
        for e in range(rows.starts[gap[g]], rows.starts[gap[g] + 1]):
            uses[rows.columns[e]] ^= np.uint64(1) << np.uint64(g)
    for t in range(len(order) - 1, -1, -1):
        word = uses[pivots[t]]
        for e in range(rows.starts[order[t]], rows.starts[order[t] + 1]):
            uses[rows.columns[e]] ^= word
    for c in range(len(rest)):
        word, uses[rest[c]] = uses[rest[c]], 0
        while word:
            out[lowest_bit(word), c >> 6] |= np.uint64(1) << np.uint64(c & 63)
            word &= word - np.uint64(1)


@kernel
def _substitute_columns(
    rows: SparseRows, order: Indices, pivots: Indices, gap: Indices, some: Indices, words: Words, out: Words, at: int
) -> None:
    """Write up to 64 columns into word `at` of every gap row. Frame c has a one in the column `some[c]` alone."""
    for c in range(len(some)):
        words[some[c]] = np.uint64(1) << np.uint64(c)
    for t in range(len(order)):
        words[pivots[t]] ^= row_parity(rows, order[t], words)
    for g in range(len(gap)):
        out[g, at] = row_parity(rows, gap[g], words)
    for c in range(len(some)):
        words[some[c]] = 0


@kernel
def _complete(
    rows: SparseRows,
    order: Indices,
    pivots: Indices,
    gap: Indices,
    dense: Indices,
    mixing: Words,
    targets: Words,
    misses: Words,
    words: Words,
    unsolved: Words,
) -> None:
    """Solve the triangle, correct the dense bits by what the gap then misses, and solve the triangle again."""
    for group in range(len(words)):
        own, wanted = words[group], targets[group]
        for turn in range(2 if len(dense) else 1):
            for t in range(len(dense) * turn):
                for w in range(mixing.shape[1]):
                    word = mixing[t, w]
                    while word:
                        own[dense[t]] ^= misses[64 * w + lowest_bit(word)]
                        word &= word - np.uint64(1)
            for t in range(len(order)):
                own[pivots[t]] ^= wanted[order[t]] ^ row_parity(rows, order[t], own)
            for g in range(len(gap)):
                misses[g] = wanted[gap[g]] ^ row_parity(rows, gap[g], own)
        for g in range(len(gap)):
            unsolved[group] |= misses[g]

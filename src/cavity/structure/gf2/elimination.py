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
from cavity.structure.gf2.rows import SparseRows, Words, row_parity

# The last columns become the parity bits, as in most standards, unless that leaves a larger gap than this.
_SMALL_GAP = 2000
# Dense elimination takes gap² × columns / 128 operations on words. This many take a few minutes.
_MOST_WORK = 3e11
_WORDS_IN_A_CALL = 1 << 26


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


def eliminate(matrix: Any) -> Elimination:
    (m, n), rows, by_column = matrix.shape, SparseRows.of(matrix), SparseRows.of(matrix.T)
    order, pivots = _triangle(rows, by_column, max(n - m, 0))
    if m - len(order) > _SMALL_GAP:
        order, pivots = _triangle(rows, by_column, 0)
    gap = np.setdiff1d(np.arange(m, dtype=np.int32), order)
    rest = np.setdiff1d(np.arange(n, dtype=np.int32), pivots)[::-1].copy()
    if (work := len(gap) ** 2 * len(rest) / 128) > _MOST_WORK:
        raise TooLargeError(
            f"the rank of this matrix needs about {work:.0e} operations, but the limit is {_MOST_WORK:.0e}; "
            "decoding works without it, and a code with a triangular part is cheap at any length"
        )
    width, extra = -(-len(rest) // 64), -(-len(gap) // 64)
    Budget().reserve(8 * len(gap) * (width + extra), "the rank of this matrix")

    # Each gap row, with the triangle's bits substituted, and beside it a record of the rows that get added to it.
    system, uses = np.zeros((len(gap), width + extra), dtype=np.uint64), np.empty(n, dtype=np.uint64)
    for start, stop in ranges(len(gap), 64):
        _substitute(rows, order, pivots, gap[start:stop], rest, uses, system[start:stop])
    numbers = np.arange(len(gap))
    system[numbers, width + numbers // 64] = np.uint64(1) << (numbers % 64).astype(np.uint64)
    leads = np.full(len(gap), -1, dtype=np.int32)
    for start, stop in ranges(len(gap), _WORDS_IN_A_CALL // (system.size + 1)):
        _reduce(system, width, start, stop, leads)
    dense = rest[leads[leads >= 0]]
    return Elimination(
        rows, order, pivots, gap, dense, system[leads >= 0, width:], np.setdiff1d(rest, dense).astype(np.int64)
    )


def _triangle(rows: SparseRows, by_column: SparseRows, first: int) -> tuple[Indices, Indices]:
    """Order as many rows as possible so that each has a new column, from `first` on."""
    m, degrees = len(rows.starts) - 1, np.diff(by_column.starts).astype(np.int32)
    degrees[:first] = 0
    order, pivots = np.empty((2, m), dtype=np.int32)
    stack, heads = np.empty((len(rows.columns) + len(degrees), 2), dtype=np.int32), np.full(m + 2, -1, dtype=np.int32)
    count = _peel(rows, by_column, degrees, np.zeros(m, dtype=np.bool_), stack, heads, order, pivots)
    return order[:count][::-1].copy(), pivots[:count][::-1].copy()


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
) -> int:
    """Take a column in the fewest remaining rows. One of those rows will give its bit, and the others join the gap.

    `heads[d]` starts a list in `stack` of (column, next) that had degree d when they were listed.
    """
    listed = count = 0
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
        count, least = count + 1, 1
    return count


@inline
def _push(stack: Indices, heads: Indices, listed: int, column: int, degree: int) -> int:
    stack[listed, 0], stack[listed, 1] = column, heads[degree]
    heads[degree] = listed
    return listed + 1


@kernel
def _substitute(
    rows: SparseRows, order: Indices, pivots: Indices, gap: Indices, rest: Indices, uses: Words, out: Words
) -> None:
    """Write up to 64 gap rows in terms of the columns `rest`. Bit g of `uses[j]` says whether row g has column j."""
    for j in range(len(uses)):
        uses[j] = 0
    for g in range(len(gap)):
        for e in range(rows.starts[gap[g]], rows.starts[gap[g] + 1]):
            uses[rows.columns[e]] ^= np.uint64(1) << np.uint64(g)
    for t in range(len(order) - 1, -1, -1):
        word = uses[pivots[t]]
        for e in range(rows.starts[order[t]], rows.starts[order[t] + 1]):
            uses[rows.columns[e]] ^= word
    for c in range(len(rest)):
        word = uses[rest[c]]
        while word:
            out[lowest_bit(word), c >> 6] |= np.uint64(1) << np.uint64(c & 63)
            word &= word - np.uint64(1)


@kernel
def _reduce(system: Words, width: int, start: int, stop: int, leads: Indices) -> None:
    """Gauss-Jordan steps: each row's first one is cleared from all the other rows."""
    for g in range(start, stop):
        row, w = system[g], 0
        while w < width and not row[w]:
            w += 1
        if w < width:
            bit = lowest_bit(row[w])
            leads[g], tail = 64 * w + bit, row[w:]
            for other in range(len(system)):
                if other != g and system[other, w] >> np.uint64(bit) & np.uint64(1):
                    target = system[other, w:]
                    for k in range(len(tail)):
                        target[k] ^= tail[k]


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

"""Gauss-Jordan elimination of a dense matrix of bits, by the method of four Russians.

Pivots are found 64 at a time. Eight tables hold the 256 sums of eight pivot rows each, so that any other row is cleared
of the whole panel by eight look-ups. Beside its columns, each row has a record of the pivot rows that were added to it.
"""

import numpy as np

from cavity._core.arrays import Indices
from cavity._core.budget import Budget
from cavity._core.jit import as_index, inline, kernel
from cavity._simd import vectors
from cavity._simd.vectors import Width, load, lowest_bit, store
from cavity.structure.gf2.rows import Words

# The seconds to clear one row of a panel: once, for each word, and for each if the system outgrows the cache.
CLEARED_ROW, CLEARED_WORD, CLEARED_FAR_WORD, CACHED_BYTES = 3e-8, 8e-10, 2e-9, 1.2e7

# Rows are worked on in strips of this many words, whose tables stay in cache.
_WORDS = 16
_STRIP = Width(_WORDS)
_TABLE_ROWS = 8 * 256


def reduce_system(system: Words, columns: int, budget: Budget) -> tuple[Indices, Indices, Words]:
    """Reduce an `empty_system` that has been filled in, so that its pivots are the first columns that can be.

    Returns the rows in an order that starts with independent ones, the pivot columns, and for each of those the set of
    rows, by their place in that order, whose sum has a one in that column and in no other pivot's.
    """
    count, width = len(system), words_for(columns)
    turns, leads = np.arange(count, dtype=np.int32), np.empty(min(count, columns), dtype=np.int32)
    picks, tables = np.empty(count, dtype=np.uint64), vectors.rows(_TABLE_ROWS * bool(len(leads)), _STRIP, np.uint64)
    rank = seen = 0
    while seen < count and rank < columns:
        budget.check_time()
        first = rank
        rank, seen = _find_panel(_STRIP, system, width, first, seen, turns, leads)
        if rank > first and (first or seen < count):
            _clear_panel(_STRIP, system, width, first, leads[first:rank], seen, picks, tables)
    return turns, leads[:rank], system[:rank, width : width + words_for(rank)].copy()


def empty_system(count: int, columns: int) -> Words:
    strips = _strips(count, columns)
    system: Words = vectors.rows(count * strips, _STRIP, np.uint64)
    return system.reshape(count, strips * _WORDS)


def reduction_seconds(count: int, columns: int) -> float:
    word = CLEARED_WORD if system_bytes(count, columns) < CACHED_BYTES else CLEARED_FAR_WORD
    return words_for(min(count, columns)) * count * (CLEARED_ROW + word * (words_for(columns) + _WORDS))


def system_bytes(count: int, columns: int) -> int:
    """With the tables, and the copy of the record."""
    rank = min(count, columns)
    return 8 * _WORDS * (count * _strips(count, columns) + _TABLE_ROWS * bool(rank)) + 8 * rank * words_for(rank)


def words_for(bits: int) -> int:
    return -(-bits // 64)


def _strips(count: int, columns: int) -> int:
    return -(-(words_for(columns) + words_for(min(count, columns))) // _WORDS)


@inline
def _bit(row: Words, column: int) -> np.uint64:
    return np.uint64(row[column >> 6] >> np.uint64(column & 63) & np.uint64(1))


@inline
def _add_if_set(strip: Width, target: Words, source: Words, lead: int, strips: int) -> None:
    if _bit(target, lead):
        for s in range(lead // (64 * _WORDS), strips):
            store(target, s, load(strip, target, s) ^ load(strip, source, s))


@kernel
def _find_panel(
    strip: Width, system: Words, width: int, first: int, seen: int, turns: Indices, leads: Indices
) -> tuple[int, int]:
    """Move up to 64 more independent rows to `first` and on, reduced by each other. Returns the new rank and `seen`."""
    rank, strips = first, (width + first // 64) // _WORDS + 1
    while seen < len(system) and rank < min(first + 64, len(leads)):
        row, w = system[seen], 0
        for t in range(first, rank):
            _add_if_set(strip, row, system[t], as_index(leads[t]), strips)
        while w < width and not row[w]:
            w += 1
        if w < width:
            lead, pivot = 64 * w + lowest_bit(row[w]), system[rank]
            row[width + first // 64] |= np.uint64(1) << np.uint64(rank - first)
            for s in range(strips):
                moved = load(strip, row, s)
                store(row, s, load(strip, pivot, s))
                store(pivot, s, moved)
            turns[rank], turns[seen], leads[rank] = turns[seen], turns[rank], lead
            for t in range(first, rank):
                _add_if_set(strip, system[t], pivot, lead, strips)
            rank += 1
        seen += 1
    return rank, seen


@kernel
def _clear_panel(
    strip: Width, system: Words, width: int, first: int, leads: Indices, seen: int, picks: Words, tables: Words
) -> None:
    """Clear a panel's columns from the rows before it, and from those that are not yet `seen`."""
    others, least = first + len(system) - seen, 64 * width
    for t in range(len(leads)):
        least = min(least, as_index(leads[t]))
    for n in range(others):
        row, pick = system[n if n < first else n - first + seen], np.uint64(0)
        for t in range(len(leads)):
            pick |= _bit(row, as_index(leads[t])) << np.uint64(t)
        picks[n] = pick
    for s in range(least // (64 * _WORDS), (width + first // 64) // _WORDS + 1):
        for t in range(len(leads)):
            added, table, half = load(strip, system[first + t], s), 256 * (t >> 3), 1 << (t & 7)
            for entry in range(table, table + half):
                store(tables, entry + half, load(strip, tables, entry) ^ added)
        for n in range(others):
            row, pick = system[n if n < first else n - first + seen], picks[n]
            total = load(strip, row, s)
            for byte in range(8):
                total ^= load(strip, tables, 256 * byte + as_index(pick >> np.uint64(8 * byte) & np.uint64(255)))
            store(row, s, total)

"""A code's checks and bits in groups that fill SIMD lanes, for decoding one frame."""

from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Ints, frozen
from cavity._core.jit import kernel
from cavity._core.resources import free_memory
from cavity.codes.decoders.checks import LANES, Rule
from cavity.structure.gf2.rows import Places, SparseRows

# What a vector of one frame's edges costs, beside one edge of sixteen frames. Min-sum's work is mostly gathering.
_MIN_SUM_COST, _SUM_PRODUCT_COST = 3.5, 1.8
# At the peak, while the groups are being made.
_BYTES_FOR_AN_EDGE = 64


class Groups(NamedTuple):
    """Lane l of group g holds check `checks[16 g + l]`, or none if that is past the last.

    Bit j's belief is at `places[j]`, and `bits` is the inverse. Both are padded to whole vectors, and the place after
    those is the absent bit's. A row of `edges` is a group of checks, with a vector of places for each of its edges.
    A row of `inboxes` is a vector of bits, with where their messages are, in the order of their checks. The place after
    the last edge stands for no message. Layered sweeps need no inboxes.
    """

    checks: Places
    edges: SparseRows
    inboxes: SparseRows
    bits: Places
    places: Places


def grouped(matrix: SparseRows, n: int, rule: Rule) -> tuple[Groups, int] | None:
    """The groups, and how many frames they sweep in the time of one sweep of sixteen. None if that is not even one."""
    degrees, columns = np.diff(matrix.starts).astype(np.int64), matrix.columns
    levels, padded = np.zeros(len(degrees), dtype=np.int64), n + -n % LANES
    if rule.layered:
        _find_levels(matrix, np.zeros(n, dtype=np.int64), levels)
    seats, starts = _packed(degrees, levels)
    cost = (_SUM_PRODUCT_COST if rule.sum_product else _MIN_SUM_COST) * max(starts[-1], 1)
    if cost > len(columns) or _BYTES_FOR_AN_EDGE * LANES * starts[-1] > free_memory():
        return None
    checks = _scattered(np.arange(len(degrees)), seats, (len(starts) - 1) * LANES, len(degrees))
    slots = _slots(degrees, seats, starts)

    bit_degrees = np.zeros(n, dtype=np.int64) if rule.layered else np.bincount(columns, minlength=n)
    places, inbox_starts = _packed(bit_degrees, np.zeros(n, dtype=np.int64))
    arriving = slots[:0] if rule.layered else slots[np.argsort(columns, kind="stable")]
    inboxes = _scattered(
        arriving, _slots(bit_degrees, places, inbox_starts), inbox_starts[-1] * LANES, starts[-1] * LANES
    )
    groups = Groups(
        checks,
        SparseRows(frozen(starts.astype(np.uint32)), _scattered(places[columns], slots, starts[-1] * LANES, padded)),
        SparseRows(frozen(inbox_starts.astype(np.uint32)), inboxes),
        _scattered(np.arange(n), places, padded, 0),
        _scattered(places, np.arange(n), padded, padded),
    )
    return groups, int(len(columns) / cost)


def _packed(degrees: Ints, levels: Ints) -> tuple[Ints, Ints]:
    """Group rows of one level and of like degree. Return each one's seat, and where each group's edges start."""
    order, counts = np.lexsort((-degrees, levels)), np.bincount(levels)
    empty, seats = -counts % LANES, np.empty_like(degrees)
    seats[order] = np.arange(len(order)) + (empty.cumsum() - empty)[levels[order]]
    return seats, np.append(0, degrees[order][seats[order] % LANES == 0].cumsum())


def _slots(degrees: Ints, seats: Ints, starts: Ints) -> Ints:
    """The place of each edge, row after row, among the vectors of the groups."""
    firsts = (starts[seats // LANES] - (degrees.cumsum() - degrees)) * LANES + seats % LANES
    return np.asarray(firsts.repeat(degrees) + LANES * np.arange(degrees.sum()))


def _scattered(values: Ints, places: Ints, size: int, otherwise: int) -> Places:
    array = np.full(size, otherwise, dtype=np.uint32)
    array[places] = values
    return frozen(array)


@kernel
def _find_levels(matrix: SparseRows, free_from: Ints, levels: Ints) -> None:
    """Put each check just after the earlier ones that share a bit with it. That order has the result of row order."""
    for check in range(len(levels)):
        for e in range(matrix.starts[check], matrix.starts[check + 1]):
            levels[check] = max(levels[check], free_from[matrix.columns[e]])
        for e in range(matrix.starts[check], matrix.starts[check + 1]):
            free_from[matrix.columns[e]] = levels[check] + 1

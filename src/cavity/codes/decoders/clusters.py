"""Elimination localised to a cluster around one unmet check, as in localised statistics decoding (LSD).

The cluster takes in the most suspect bit on its border, until flips of its bits meet all its checks. That changes no
other check, so clusters are independent steps, and may overlap. Checks are numbered as they are reached, and the row
operations so far are kept as a matrix T, by columns. So time and memory follow the cluster, and not the code.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Floats, Indices, Ints
from cavity._core.jit import as_index, inline, separate
from cavity._simd.vectors import Width, bits_of, filled, load, lowest_bit, rows, store
from cavity.codes.decoders.subsets import Subset, has, new_subset, toggle
from cavity.structure.gf2.rows import Bits, SparseRows, Words

# A larger cluster is given up. Its T takes 50 MB.
MOST_CHECKS = 20_000
_WIDTH, _ONE = Width(8), np.uint64(1)
# The first columns of T are the reduced syndrome, a spare, and the mask of the checks that have no pivot.
_TARGET, _TRIAL, _UNUSED, _FIRST = range(4)
_REACHED, _RANK, _MET, _WAITING, _WORK = range(5)


class Suspects(NamedTuple):
    """Bit j is at `j * stride + lane`. Low `trust`, an integer, is suspect. A cost of `known` or more bars a flip."""

    trust: NDArray[Any]
    costs: NDArray[Any]
    known: float
    stride: int
    lane: int


class Cluster(NamedTuple):
    """`transform` has the first 512 rows of all `height` columns, then the next 512, so small clusters stay in cache.

    `checks` lists those reached, and `places` gives each one's place there. A place with a pivot has a bit among
    `owners`, and the price of flipping it. `met` lists the bits of those checks, and `heap` those not yet taken in.
    `touches` counts each bit's checks that are reached, and is -1 for a pivot.
    """

    transform: Words
    height: int
    checks: Indices
    places: Indices
    pivots: Indices
    owners: Indices
    prices: Floats
    touches: Indices
    met: Indices
    heap: Ints
    counts: Ints


class Mending(NamedTuple):
    """The `bits` that are flipped so far, and the checks that they leave `unmet`."""

    bits: Subset
    unmet: Bits
    cluster: Cluster


def new_mending(checks: int, n: int) -> Mending:
    most = min(checks, MOST_CHECKS)
    transform = rows((most + _FIRST) * (most // 512 + 1), _WIDTH, np.uint64)
    reached, pivots, owners, met = (np.zeros(size, np.int32) for size in (most, most, most, n + 1))
    per_check = reached, np.full(checks, -1, np.int32), pivots, owners, np.zeros(most)
    per_bit = np.zeros(n, np.int32), met, np.zeros(n + 1, np.int64)
    cluster = Cluster(transform, most + _FIRST, *per_check, *per_bit, np.zeros(5, np.int64))
    return Mending(new_subset(n), np.zeros(checks, np.uint8), cluster)


@separate
def mend(
    matrix: SparseRows, columns: SparseRows, suspects: Suspects, seed: int, extra: int, space: Mending
) -> tuple[bool, int]:
    """Flip bits to meet the check `seed`, and unsettle no other. Return whether that could be done, and the work.

    Unless `extra` is 0, the cluster then takes in that many more bits, and each cycle in it that lowers the cost is
    flipped: the combination sweep of order 1.
    """
    cluster, counts = space.cluster, space.cluster.counts
    for k in range(len(counts)):
        counts[k] = 0
    _reach(matrix, suspects, seed, space)
    solved, left = False, extra
    while counts[_WAITING] and (left or not solved):
        j, left = _pop(cluster), left - solved
        if _cost(suspects, j) >= suspects.known:
            continue
        if counts[_REACHED] + columns.starts[j + 1] - columns.starts[j] > MOST_CHECKS:
            break
        for e in range(columns.starts[j], columns.starts[j + 1]):
            if cluster.places[columns.columns[e]] < 0:
                _reach(matrix, suspects, as_index(columns.columns[e]), space)
        _reduce(columns, j, cluster)
        if _pivot(j, _price(suspects, space.bits, j), cluster) and not solved and _first_unused(cluster, _TARGET) < 0:
            solved = True
            _flip(cluster, _TARGET, space.bits)
            for place in range(counts[_REACHED]):
                space.unmet[cluster.checks[place]] = 0

    for k in range(counts[_MET] if solved and extra else 0):
        j = as_index(cluster.met[k])
        if cluster.touches[j] == columns.starts[j + 1] - columns.starts[j] and _cost(suspects, j) < suspects.known:
            _reduce(columns, j, cluster)
            price = _price(suspects, space.bits, j)
            if not _pivot(j, price, cluster) and price + _trial_price(cluster) < 0:
                toggle(space.bits, j)
                _flip(cluster, _TRIAL, space.bits)
    for k in range(counts[_MET]):
        cluster.touches[cluster.met[k]] = 0
    for place in range(counts[_REACHED]):
        cluster.places[cluster.checks[place]] = -1
    return solved, counts[_WORK] + 16 * counts[_MET]


@inline
def _cost(suspects: Suspects, j: int) -> float:
    return float(suspects.costs[j * suspects.stride + suspects.lane])


@inline
def _price(suspects: Suspects, bits: Subset, j: int) -> float:
    return -_cost(suspects, j) if has(bits, j) else _cost(suspects, j)


@inline
def _vectors(cluster: Cluster) -> int:
    return int(cluster.counts[_REACHED] + 511 >> 9)


@inline
def _word(cluster: Cluster, column: int, place: int) -> int:
    return 8 * ((place >> 9) * cluster.height + column) + (place >> 6 & 7)


@inline
def _reach(matrix: SparseRows, suspects: Suspects, check: int, space: Mending) -> None:
    cluster, counts, zero = space.cluster, space.cluster.counts, filled(_WIDTH, np.uint64(0))
    place = counts[_REACHED]
    cluster.checks[place], cluster.places[check], counts[_REACHED] = check, place, place + 1
    for column in range(_FIRST + place if place % 512 == 0 else 0):
        store(cluster.transform, (place >> 9) * cluster.height + column, zero)
    for v in range(_vectors(cluster)):
        store(cluster.transform, v * cluster.height + _FIRST + place, zero)
    bit = _ONE << np.uint64(place & 63)
    cluster.transform[_word(cluster, _FIRST + place, place)] = bit
    cluster.transform[_word(cluster, _UNUSED, place)] |= bit
    cluster.transform[_word(cluster, _TARGET, place)] |= bit * np.uint64(space.unmet[check])

    first = last = counts[_MET]
    for e in range(matrix.starts[check], matrix.starts[check + 1]):
        j = as_index(matrix.columns[e])
        cluster.met[last], last = j, last + (cluster.touches[j] == 0)
        cluster.touches[j] += 1
    for k in range(first, last):
        j = as_index(cluster.met[k])
        counts[_WAITING] += 1
        _lift(cluster.heap, counts[_WAITING], as_index(suspects.trust[j * suspects.stride + suspects.lane]) << 32 | j)
    counts[_MET] = last


@inline
def _lift(heap: Ints, at: int, key: int) -> None:
    while at > 1 and heap[at >> 1] > key:
        heap[at], at = heap[at >> 1], at >> 1
    heap[at] = key


@inline
def _pop(cluster: Cluster) -> int:
    heap, size, at = cluster.heap, cluster.counts[_WAITING] - 1, 1
    top, cluster.counts[_WAITING] = heap[1], size
    while 2 * at <= size:
        child = 2 * at + (heap[2 * at + 1] < heap[2 * at])
        heap[at], at = heap[child], child
    if at <= size:
        _lift(heap, at, heap[size + 1])
    cluster.counts[_WORK] += 60
    return int(top & 0xFFFFFFFF)


@inline
def _reduce(columns: SparseRows, j: int, cluster: Cluster) -> None:
    """The trial column becomes T h_j."""
    for v in range(_vectors(cluster)):
        total = filled(_WIDTH, np.uint64(0))
        for e in range(columns.starts[j], columns.starts[j + 1]):
            total ^= load(_WIDTH, cluster.transform, v * cluster.height + _FIRST + cluster.places[columns.columns[e]])
        store(cluster.transform, v * cluster.height + _TRIAL, total)


@inline
def _first_unused(cluster: Cluster, column: int) -> int:
    """The first place in a column that has no pivot, or -1."""
    transform = cluster.transform
    for v in range(_vectors(cluster)):
        own, unused = v * cluster.height + column, v * cluster.height + _UNUSED
        hits = bits_of(load(_WIDTH, transform, own) & load(_WIDTH, transform, unused) != 0)
        if hits:
            w = lowest_bit(hits)
            return int(512 * v + 64 * w + lowest_bit(transform[8 * own + w] & transform[8 * unused + w]))
    return -1


@inline
def _pivot(j: int, price: float, cluster: Cluster) -> bool:
    """Make the trial column, which is bit j's, a pivot if it is independent of those so far."""
    place = _first_unused(cluster, _TRIAL)
    if place < 0:
        return False
    transform, rank, bit = cluster.transform, cluster.counts[_RANK], _ONE << np.uint64(place & 63)
    word, vectors = _word(cluster, 0, place), _vectors(cluster)
    transform[word + 8 * _UNUSED] ^= bit
    transform[word + 8 * _TRIAL] ^= bit
    cluster.pivots[rank], cluster.owners[place], cluster.prices[place], cluster.touches[j] = place, j, price, -1
    # The columns of checks without a pivot are still those of the identity.
    for t in range(rank + 2):
        column = _FIRST + cluster.pivots[t] if t <= rank else _TARGET
        if transform[word + 8 * column] & bit:
            for v in range(vectors):
                own, trial = v * cluster.height + column, v * cluster.height + _TRIAL
                store(transform, own, load(_WIDTH, transform, own) ^ load(_WIDTH, transform, trial))
    cluster.counts[_RANK] += 1
    cluster.counts[_WORK] += rank
    return True


@inline
def _trial_price(cluster: Cluster) -> float:
    total = 0.0
    for first in range(0, cluster.counts[_REACHED], 64):
        word = cluster.transform[_word(cluster, _TRIAL, first)]
        while word:
            total, word = total + cluster.prices[first + lowest_bit(word)], word & (word - _ONE)
    return total


@inline
def _flip(cluster: Cluster, column: int, bits: Subset) -> None:
    for first in range(0, cluster.counts[_REACHED], 64):
        word = cluster.transform[_word(cluster, column, first)]
        while word:
            place, word = first + lowest_bit(word), word & (word - _ONE)
            toggle(bits, as_index(cluster.owners[place]))
            cluster.prices[place] = -cluster.prices[place]

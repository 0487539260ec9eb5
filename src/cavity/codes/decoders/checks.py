"""One sweep over a code's checks. All numbers are single-precision LLRs.

Each SIMD lane holds a frame. If a frame is `alone`, each holds one of its checks instead: a row of `matrix` is then a
group of checks, and each of its entries is a vector of bits. The arithmetic is the same, and so are the answers.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Singles
from cavity._core.jit import as_index, inline
from cavity._simd.single_math import exp_of_negative, log_of_ratio
from cavity._simd.vectors import (
    Vector,
    Width,
    bits_of,
    filled,
    load,
    mask_of,
    maximum,
    minimum,
    put,
    rows,
    select,
    store,
    take,
    view,
)
from cavity.structure.gf2.rows import SparseRows

LANES = 16
WIDTH = Width(LANES)
Masks = NDArray[np.uint16]

# CheckMessages stop at this, and a known bit's prior is far above it. So nothing is infinite, and no difference is NaN.
LARGEST_MESSAGE, KNOWN = 2.0**100, 2.0**120
# The belief of the bit that fills a short check up to the length of its group. It changes no message.
ABSENT = np.inf
# Past this, the probability of a flip leaves single precision, and min-sum is off by at most ln(degree).
_CERTAIN = 75.0
_SIGN, _ONE = -(2**31), np.uint64(1)


class CheckMessages(NamedTuple):
    """`totals` are the beliefs being built, and `previous` those of the last sweep: one array, if layered.

    Under sum-product `sizes` has each edge's message. Under min-sum a check sends only two magnitudes, so it has those,
    and `marks` says for each edge in which lanes it got the larger, and in which a negative one. That is a tenth of the
    memory, which keeps long codes in cache. `syndromes` also has a bit for each lane.
    """

    sizes: Singles
    marks: Masks
    previous: Singles
    totals: Singles
    syndromes: Masks
    spare: Singles


class Rule(NamedTuple):
    sum_product: bool
    layered: bool
    scale: float
    offset: float


def message_rows(matrix: SparseRows, rule: Rule) -> int:
    return len(matrix.columns) if rule.sum_product else 2 * len(matrix.starts)


def new_messages(matrix: SparseRows, n: int, rule: Rule) -> CheckMessages:
    totals, widest = rows(n + -n % LANES, WIDTH, np.float32), int(np.diff(matrix.starts).max(initial=0))
    return CheckMessages(
        rows(message_rows(matrix, rule), WIDTH, np.float32),
        np.zeros(0 if rule.sum_product else 2 * len(matrix.columns), dtype=np.uint16),
        totals if rule.layered else rows(n, WIDTH, np.float32),
        totals,
        np.zeros(len(matrix.starts) - 1, dtype=np.uint16),
        rows(3 * widest, WIDTH, np.float32),
    )


@inline
def sweep(alone: bool, matrix: SparseRows, rule: Rule, state: CheckMessages, fresh: int) -> None:
    """The lanes in `fresh` take their old messages as zero."""
    if rule.sum_product:
        _sum_product_sweep(alone, matrix, rule, state, fresh)
    else:
        _min_sum_sweep(alone, matrix, rule, state, fresh)


@inline
def _at_edge(alone: bool, matrix: SparseRows, beliefs: Singles, e: Any) -> Vector:
    return take(beliefs, load(WIDTH, matrix.columns, e)) if alone else load(WIDTH, beliefs, matrix.columns[e])


@inline
def _send(
    alone: bool, matrix: SparseRows, rule: Rule, state: CheckMessages, e: Any, cavity: Vector, new: Vector
) -> None:
    """Add a new message to its bit's total."""
    if not alone:
        j = matrix.columns[e]
        store(state.totals, j, (cavity if rule.layered else load(WIDTH, state.totals, j)) + new)
    elif rule.layered:
        put(state.totals, load(WIDTH, matrix.columns, e), cavity + new)
    else:
        # These checks may share bits, so `totals` only holds the messages until each bit adds up its own.
        store(state.totals, e, new)


@inline
def _min_sum_sweep(alone: bool, matrix: SparseRows, rule: Rule, state: CheckMessages, fresh: int) -> None:
    sizes, marks, stale = state.sizes, state.marks, mask_of(WIDTH, ~fresh)
    scale, offset, zero = np.float32(rule.scale), np.float32(rule.offset), filled(WIDTH, np.float32(0))
    for check in range(len(matrix.starts) - 1):
        start, stop = np.uint64(matrix.starts[check]), np.uint64(matrix.starts[check + 1])
        usual = select(stale, load(WIDTH, sizes, 2 * check), zero)
        to_least = select(stale, load(WIDTH, sizes, 2 * check + 1), zero)
        least = second = zero + KNOWN
        signs = select(mask_of(WIDTH, state.syndromes[check]), _SIGN, view(zero, np.int32))
        for e in range(start, stop):
            belief = _at_edge(alone, matrix, state.previous, e)
            old = select(mask_of(WIDTH, marks[e + e]), to_least, usual)
            cavity = select(mask_of(WIDTH, marks[e + e + _ONE]), belief + old, belief - old)
            store(state.spare, e - start, cavity)
            signs ^= view(cavity, np.int32)
            second, least = minimum(second, maximum(least, abs(cavity))), minimum(least, abs(cavity))
        # Certainty is passed on undiminished, or it would fade along a chain.
        usual = select(least < LARGEST_MESSAGE / 2, scale * maximum(least - offset, zero), LARGEST_MESSAGE)
        to_least = select(second < LARGEST_MESSAGE / 2, scale * maximum(second - offset, zero), LARGEST_MESSAGE)
        store(sizes, 2 * check, usual)
        store(sizes, 2 * check + 1, to_least)
        for e in range(start, stop):
            cavity = load(WIDTH, state.spare, e - start)
            is_least, negative = abs(cavity) == least, (signs ^ view(cavity, np.int32)) < 0
            marks[e + e], marks[e + e + _ONE] = bits_of(is_least), bits_of(negative)
            size = select(is_least, to_least, usual)
            _send(alone, matrix, rule, state, e, cavity, select(negative, -size, size))


@inline
def _either(p: Vector, q: Vector) -> Vector:
    """The probability that exactly one of two flips happens. It keeps its digits where both are tiny."""
    return q + p * (1 - 2 * q)


@inline
def _sum_product_sweep(alone: bool, matrix: SparseRows, rule: Rule, state: CheckMessages, fresh: int) -> None:
    """Work on each cavity's probability of being wrong, from both ends of the check, so that nothing is divided out."""
    spare, stale, zero = state.spare, mask_of(WIDTH, ~fresh), filled(WIDTH, np.float32(0))
    for check in range(len(matrix.starts) - 1):
        start, degree = as_index(matrix.starts[check]), as_index(matrix.starts[check + 1] - matrix.starts[check])
        least = second = zero + KNOWN
        signs, before, after = select(mask_of(WIDTH, state.syndromes[check]), _SIGN, view(zero, np.int32)), zero, zero
        for k in range(degree):
            old = select(stale, load(WIDTH, state.sizes, start + k), zero)
            cavity = _at_edge(alone, matrix, state.previous, start + k) - old
            signs ^= view(cavity, np.int32)
            second, least = minimum(second, maximum(least, abs(cavity))), minimum(least, abs(cavity))
            odds = exp_of_negative(minimum(abs(cavity), _CERTAIN + 10))
            wrong = odds / (1 + odds)
            if alone:
                wrong = select(cavity == ABSENT, zero, wrong)
            store(spare, 3 * k, cavity)
            store(spare, 3 * k + 1, wrong)
            store(spare, 3 * k + 2, before)
            before = _either(wrong, before)
        for k in range(degree - 1, -1, -1):
            cavity, others = load(WIDTH, spare, 3 * k), _either(load(WIDTH, spare, 3 * k + 2), after)
            # No message is above min-sum's. That bound also keeps an erasure's message exactly zero.
            bound = minimum(select(abs(cavity) == least, second, least), LARGEST_MESSAGE)
            size = select(bound < _CERTAIN, minimum(maximum(log_of_ratio(1 - others, others), zero), bound), bound)
            new = select((signs ^ view(cavity, np.int32)) < 0, -size, size)
            store(state.sizes, start + k, new)
            _send(alone, matrix, rule, state, start + k, cavity, new)
            after = _either(load(WIDTH, spare, 3 * k + 1), after)


@inline
def failing(alone: bool, matrix: SparseRows, syndromes: Masks, beliefs: Singles, check: int) -> int:
    """The lanes in which a check is not met. A belief of zero counts as bit 0."""
    odd = mask_of(WIDTH, syndromes[check])
    for e in range(matrix.starts[check], matrix.starts[check + 1]):
        odd ^= _at_edge(alone, matrix, beliefs, e) < 0
    return bits_of(odd)  # type: ignore[no-any-return]

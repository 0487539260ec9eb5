"""One sweep of min-sum over a code's checks, on bytes.

A saturated belief cannot take in all of a message. Taking the whole message out again at the next sweep would erode the
belief until it changed sign, which is the error floor of layered decoders. So an edge stores what its bit did take in,
and a belief is always exactly its LLR plus the stored messages. Those reach half of a belief's range, so the cavity of
a saturated belief is still as large as any message.

A second floor comes from messages that stop growing, and so cannot overrule a small set of wrong bits that support each
other. A frame that is saturated and still unsolved therefore has all its numbers halved, and its step doubled.
"""

from typing import NamedTuple

import numpy as np

from cavity._core.jit import inline
from cavity._simd.saturating import saturating_add, saturating_subtract
from cavity._simd.vectors import (
    Vector,
    Width,
    bits_of,
    filled,
    lanes_in,
    load,
    mask_of,
    maximum,
    minimum,
    select,
    store,
    view,
)
from cavity.codes.decoders.fixed_point.quantiser import Bytes
from cavity.structure.gf2.rows import Bits, SparseRows

_VOTERS = 64


class ByteMessages(NamedTuple):
    """`totals` are the beliefs being built, and `previous` those of the last sweep: one array, if layered.

    The sign of a row of `syndromes` is its check's parity. `offsets` has each lane's offset, in its own steps.
    """

    edges: Bytes
    previous: Bytes
    totals: Bytes
    syndromes: Bytes
    offsets: Bits
    spare: Bytes


@inline
def sweep(
    width: Width, matrix: SparseRows, known: int, scale: int, state: ByteMessages, fresh: int, certainties: bool
) -> None:
    """The lanes in `fresh` take their old messages as zero. `scale` is in 256ths.

    Only with `certainties` may a magnitude be `known`. Lanes that have none get the same result either way.
    """
    stale, offsets = select(mask_of(width, fresh), 0, filled(width, np.int8(-1))), load(width, state.offsets, 0)
    for check in range(len(matrix.starts) - 1):
        start, stop = np.uint64(matrix.starts[check]), np.uint64(matrix.starts[check + 1])
        least = second = filled(width, np.uint8(known if certainties else known - 1))
        signs = load(width, state.syndromes, check)
        for e in range(start, stop):
            belief = load(width, state.previous, matrix.columns[e])
            cavity = saturating_subtract(belief, load(width, state.edges, e) & stale)
            if certainties:
                cavity = select(abs(belief) == known, belief, _finite(cavity, known))
            store(state.spare, e - start, cavity)
            size = view(abs(cavity), np.uint8)
            signs, second, least = signs ^ cavity, minimum(second, maximum(least, size)), minimum(least, size)
        usual, to_least = _message(least, offsets, scale, known), _message(second, offsets, scale, known)
        for e in range(start, stop):
            cavity, j = load(width, state.spare, e - start), matrix.columns[e]
            is_least, negative = view(abs(cavity), np.uint8) == least, (signs ^ cavity) < 0
            size, old = select(is_least, to_least, usual), load(width, state.edges, e) & stale
            before = load(width, state.totals, j)
            after = _finite(saturating_add(before, select(negative, -size, size) - old), known)
            taken = old + (after - before)
            if certainties:
                # A bit becomes known once the others of its check are, and then never changes.
                forced = select(negative, -known, filled(width, np.int8(known)))
                after = select(select(is_least, second, least) == known, forced, after)
                after = select(abs(before) == known, before, after)
            store(state.edges, e, taken)
            store(state.totals, j, after)


@inline
def _finite(value: Vector, known: int) -> Vector:
    return maximum(minimum(value, known - 1), 1 - known)


@inline
def _message(least: Vector, offsets: Vector, scale: int, known: int) -> Vector:
    """Rounded to the nearest step, but never from something to nothing. Even and odd bytes are multiplied apart."""
    size = saturating_subtract(least, offsets)
    pairs = view(size, np.uint16)
    scaled = ((pairs & 0xFF) * scale + 128) >> 8 | ((pairs >> 8) * scale + 128) & 0xFF00
    return view(minimum(maximum(view(scaled, np.uint8), minimum(size, 1)), known // 2), np.int8)


@inline
def satisfied(width: Width, matrix: SparseRows, state: ByteMessages, lanes: int) -> int:
    """Those of `lanes` whose bits meet every check. A belief of zero counts as bit 0."""
    for check in range(len(matrix.starts) - 1):
        if not lanes:
            break
        signs = load(width, state.syndromes, check)
        for e in range(np.uint64(matrix.starts[check]), np.uint64(matrix.starts[check + 1])):
            signs ^= load(width, state.totals, matrix.columns[e])
        lanes &= ~bits_of(signs < 0)
    return lanes


@inline
def saturated(width: Width, matrix: SparseRows, known: int, state: ByteMessages) -> int:
    """The lanes in which most of a sample of checks have no belief below the largest message. Known ones abstain."""
    checks, votes = len(matrix.starts) - 1, filled(width, np.int8(0))
    for voter in range(min(checks, _VOTERS)):
        check, least = voter * checks // min(checks, _VOTERS), filled(width, np.int8(known))
        for e in range(np.uint64(matrix.starts[check]), np.uint64(matrix.starts[check + 1])):
            least = minimum(least, abs(load(width, state.totals, matrix.columns[e])))
        votes = select(least == known, votes, select(least < known // 2, votes - 1, votes + 1))
    lanes: int = bits_of(votes > 0)
    return lanes


@inline
def halve(width: Width, known: int, values: Bytes, lanes: int) -> None:
    """Rounding to odd has no bias, and keeps every sign."""
    chosen = mask_of(width, lanes)
    for row in range(len(values) // lanes_in(width)):
        value = load(width, values, row)
        store(values, row, select(chosen & (abs(value) != known), value >> 1 | value & 1, value))

"""TRW-S on pairs, with the states of a variable in the lanes (Kolmogorov 2006).

A pass takes the variables in order. With b_i = θ_i + Σ_j m_ji, variable i sends to each neighbour j that is to come

    h(x_i) = γ_i b_i(x_i) - m_ji(x_i)        m_ij(x_j) = max_{x_i} h(x_i) + θ_ij(x_i, x_j) - max h

where 1 / γ_i is the larger of its numbers of earlier and of later neighbours. m_ij takes the place of m_ji. Whatever
the messages were before a pass, no state has more than Σ max h + Σ_i (1 - γ_i × later neighbours) max b_i.

A message of -inf is a proof that no state of positive weight has that label. Unused lanes are labels of that sort.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Floats, Indices, Ints, Records
from cavity._core.jit import as_index, inline, kernel
from cavity._simd.gather import prefetch
from cavity._simd.shuffles import lane_numbers, lanes_after, lanes_before, largest
from cavity._simd.vectors import (
    Vector,
    Width,
    bits_of,
    convert,
    count_bits,
    filled,
    lanes_in,
    load,
    load_some,
    lowest_bit,
    mask_of,
    maximum,
    select,
    store,
)

Reals = NDArray[Any]

# A bond's weights are θ for equal and for unequal labels; or θ at distance 1 and at the cap; or a table, in rows.
POTTS, LINEAR, QUADRATIC, TABLE = range(4)

# A variable, in the order of the pass. Its ends start at `first`, and those that lead to later variables at `later`.
NODE = np.dtype([(name, np.int32) for name in ("variable", "states", "row", "rows", "first", "later")])
# One end of a bond. `outward` is where its weights start, by this end's label, and `inward` by the `other` end's.
END = np.dtype([(name, np.int32) for name in ("other", "message", "kind", "outward", "inward")])

# Scratch has these parts, each as long as the longest variable. Those between them hold -inf.
_BELIEF, _SENT, _CAVITY, _SPARE = 0, 1, 3, 5
SCRATCH_PARTS = 7
_LOOKAHEAD = 8


class Mesh(NamedTuple):
    """The arrays of a pass. `nodes` has one more at the end. No finite h is let fall below `floor`."""

    nodes: Records
    ends: Records
    prior: Reals
    weights: Reals
    messages: Reals
    scratch: Reals
    longest: int
    floor: float


@kernel
def sweep(width: Width, mesh: Mesh, start: int, stop: int, backward: bool) -> None:
    nodes, scratch = mesh.nodes, mesh.scratch
    for step in range(start, stop):
        p = len(nodes) - 2 - step if backward else step
        if nodes[p].rows == 1:
            _visit(width, mesh, p, as_index(1), backward, scratch)
        else:
            _visit(width, mesh, p, as_index(nodes[p].rows), backward, scratch)


@inline
def _visit(width: Width, mesh: Mesh, p: int, rows: int, backward: bool, scratch: Reals) -> None:
    node, ends = mesh.nodes[p], mesh.ends
    first, later, last, q = as_index(node.first), as_index(node.later), as_index(mesh.nodes[p + 1].first), node.states
    for r in range(rows):
        belief = load(width, mesh.prior, node.row + r)
        for e in range(first, last):
            belief += load(width, mesh.messages, ends[e].message + r)
        store(scratch, _BELIEF + r, belief)
    share = 1.0 / max(later - first, last - later)
    for e in range(first if backward else later, later if backward else last):
        _set_cavity(width, mesh, scratch, rows, as_index(ends[e].message), share, 1.0, mesh.floor)
        _send(width, mesh, mesh.weights, scratch, as_index(q), rows, ends[e], mesh.messages, as_index(ends[e].message))


@kernel
def certify(
    width: Width,
    mesh: Mesh,
    start: int,
    stop: int,
    offsets: Ints,
    prior: Floats,
    weights: Floats,
    error: float,
    scratch: Floats,
    arrivals: Floats,
    maxima: Floats,
) -> float:
    """Find each variable's part of the bound, by a forward pass in double precision that stores no message.

    Each h is raised by the `error` of its terms. Messages wait in the ring `arrivals`, which is left clear.
    Returns the sum of the terms' sizes.
    """
    nodes, ends, wrap, size = mesh.nodes, mesh.ends, len(arrivals) // lanes_in(width) - 1, 0.0
    sent = _SENT * mesh.longest
    for p in range(start, stop):
        node, top = nodes[p], filled(width, -np.inf)
        first, later, last = as_index(node.first), as_index(node.later), as_index(nodes[p + 1].first)
        q, rows = as_index(node.states), as_index(node.rows)
        ahead = offsets[nodes[min(p + _LOOKAHEAD, len(nodes) - 1)].variable]
        for x in range(0, q, 8):
            prefetch(prior, ahead + x)
        for r in range(rows):
            belief = _padded(width, prior, offsets[node.variable], q, r) + load(width, arrivals, (node.row + r) & wrap)
            store(arrivals, (node.row + r) & wrap, filled(width, 0.0))
            for e in range(later, last):
                belief += convert(load(width, mesh.messages, ends[e].message + r), np.float64)
            store(scratch, _BELIEF + r, belief)
            top = maximum(belief, top)
        best = largest(top)
        if best == -np.inf:
            maxima[p] = -np.inf
            continue
        chains = max(later - first, last - later, 1)
        total, size = best * (chains - (last - later)) / chains, size - best
        for e in range(later, last):
            message, other = as_index(ends[e].message), nodes[ends[e].other]
            shift = _set_cavity(width, mesh, scratch, rows, message, (1 - error) / chains, 1 + error, -np.inf)
            total, size = total + shift, size + abs(shift)
            _send(width, mesh, weights, scratch, q, rows, ends[e], scratch, sent)
            for r in range(other.rows):
                place = (other.row + r) & wrap
                store(arrivals, place, load(width, arrivals, place) + load(width, scratch, sent + r))
        maxima[p] = total
    return size


@kernel
def decode(width: Width, mesh: Mesh, start: int, stop: int, greedy: bool, labels: Indices) -> None:
    """Give each variable its best label, given the labels before it and the messages from the variables after it.

    A `greedy` pass goes by their labels too. `labels` is in the order of the pass.
    """
    nodes, ends = mesh.nodes, mesh.ends
    for p in range(start, stop):
        node, best = nodes[p], -np.inf
        first, last = as_index(node.first), as_index(nodes[p + 1].first)
        known = last if greedy else as_index(node.later)
        for r in range(node.rows):
            score = load(width, mesh.prior, node.row + r)
            for e in range(first, known):
                bond = _bond(width, mesh.weights, ends[e], as_index(labels[ends[e].other]), as_index(node.rows), r)
                score += maximum(bond, mesh.floor)
            for e in range(known, last):
                score += maximum(load(width, mesh.messages, ends[e].message + r), mesh.floor)
            top = largest(score)
            if top > best:
                best, labels[p] = top, r * lanes_in(width) + lowest_bit(bits_of(score == top))


@kernel
def lay_out_prior(width: Width, nodes: Records, start: int, stop: int, offsets: Ints, logs: Floats, out: Reals) -> None:
    for p in range(start, stop):
        for r in range(nodes[p].rows):
            row = _padded(width, logs, offsets[nodes[p].variable], as_index(nodes[p].states), r)
            store(out, nodes[p].row + r, convert(row, out.dtype.type))


@inline
def _padded(width: Width, logs: Floats, start: int, q: int, r: int) -> Vector:
    count = min(q - r * lanes_in(width), lanes_in(width))
    return select(mask_of(width, (1 << count) - 1), load_some(width, logs, start + r * lanes_in(width), count), -np.inf)


@inline
def _nothing(width: Width, scratch: Reals) -> Vector:
    return filled(width, scratch.dtype.type(-np.inf))


@inline
def _set_cavity(
    width: Width, mesh: Mesh, scratch: Reals, rows: int, message: int, share: float, own: float, floor: float
) -> float:
    """Put h - max h into the scratch, and return max h."""
    cavity, nothing = _CAVITY * mesh.longest, _nothing(width, scratch)
    top = nothing
    for r in range(rows):
        back = convert(load(width, mesh.messages, message + r), scratch.dtype.type)
        # This is NaN on a label that the message itself rules out, and NaN fails every comparison.
        h = load(width, scratch, _BELIEF + r) * share - back * own
        store(scratch, cavity + r, h)
        top = maximum(h, top)
    shift: float = largest(top)
    for r in range(rows):
        h = load(width, scratch, cavity + r)
        store(scratch, cavity + r, select(h > nothing, maximum(h - shift, floor), nothing))
    return shift


@inline
def _send(
    width: Width, mesh: Mesh, weights: Reals, scratch: Reals, q: int, rows: int, end: Any, out: Reals, at: int
) -> None:
    """From the cavity in the scratch, which peaks at 0, to the rows of `out` from `at` on."""
    cavity, near, far = _CAVITY * mesh.longest, weights[end.outward], weights[end.outward + 1]
    if end.kind == LINEAR:
        _send_linear(width, scratch, cavity, _SPARE * mesh.longest, q, rows, near, far, out, at)
    elif end.kind == POTTS and near >= far:
        for r in range(rows):
            store(out, at + r, maximum(load(width, scratch, cavity + r) + near, far))
    elif end.kind == POTTS:
        _send_repelling(width, scratch, cavity, rows, near, out, at)
    elif end.kind == QUADRATIC:
        _send_quadratic(width, scratch, cavity, q, rows, near, far, out, at)
    else:
        length, table = as_index(mesh.nodes[end.other].rows), end.outward // lanes_in(width)
        for r in range(length):
            best = _nothing(width, scratch)
            for x in range(q):
                best = maximum(
                    load(width, weights, table + x * length + r) + scratch[cavity * lanes_in(width) + x], best
                )
            store(out, at + r, best)


@inline
def _send_repelling(width: Width, scratch: Reals, cavity: int, rows: int, equal: float, out: Reals, at: int) -> None:
    """Every label can pair with the best one, except that one itself if it stands alone."""
    others, tops = _nothing(width, scratch), 0
    for r in range(rows):
        h = load(width, scratch, cavity + r)
        others, tops = maximum(select(h < 0, h, others), others), tops + count_bits(bits_of(h == 0))
    second = max(largest(others), equal) if tops == 1 else 0.0
    for r in range(rows):
        h = load(width, scratch, cavity + r)
        store(out, at + r, select(h == 0, h + second, 0.0))


@inline
def _send_linear(
    width: Width,
    scratch: Reals,
    source: int,
    spare: int,
    q: int,
    rows: int,
    near: float,
    far: float,
    out: Reals,
    at: int,
) -> None:
    """Any distance is a sum of powers of two, so a step of each size either way reaches them all."""
    d, nothing = 2, _nothing(width, scratch)
    while d < q and d * near > far:
        _fence(width, scratch, source, rows)
        for r in range(rows):
            moved = _either_side(width, scratch, source + r, d) + d * near
            store(scratch, spare + r, maximum(load(width, scratch, source + r), moved))
        d, source, spare = 2 * d, spare, source
    before, h = nothing, load(width, scratch, source)
    for r in range(rows):
        after = load(width, scratch, source + r + 1) if r + 1 < rows else nothing
        moved = maximum(lanes_before(before, h), lanes_after(h, after)) + near
        store(out, at + r, maximum(maximum(h, far), moved))
        before, h = h, after


@inline
def _send_quadratic(
    width: Width, scratch: Reals, cavity: int, q: int, rows: int, near: float, far: float, out: Reals, at: int
) -> None:
    _fence(width, scratch, cavity, rows)
    for r in range(rows):
        d, best = 1, maximum(load(width, scratch, cavity + r), far)
        while d < q and d * d * near > far:
            best = maximum(_either_side(width, scratch, cavity + r, d) + d * d * near, best)
            d += 1
        store(out, at + r, best)


@inline
def _fence(width: Width, scratch: Reals, first: int, rows: int) -> None:
    """Clear what a longer variable has left after this one's rows."""
    for r in range(rows, 2 * rows):
        store(scratch, first + r, _nothing(width, scratch))


@inline
def _either_side(width: Width, scratch: Reals, row: int, d: int) -> Vector:
    lanes = lanes_in(width)
    return maximum(load_some(width, scratch, row * lanes - d, lanes), load_some(width, scratch, row * lanes + d, lanes))


@inline
def _bond(width: Width, weights: Reals, end: Any, label: int, rows: int, r: int) -> Vector:
    """Row r of θ, when the other end has this label."""
    if end.kind == TABLE:
        return load(width, weights, end.inward // lanes_in(width) + label * rows + r)
    near, far = filled(width, weights[end.inward]), weights[end.inward + 1]
    d = abs(lane_numbers(near) + (r * lanes_in(width) - label))
    if end.kind == POTTS:
        return select(d == 0, near, far)
    return maximum((d if end.kind == LINEAR else d * d) * near, far)

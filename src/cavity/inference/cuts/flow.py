"""A maximum flow on whole numbers, which is exact.

The method is Boykov and Kolmogorov's (IEEE PAMI 26, 2004), with search trees on the source's side alone. Its work stays
near the nodes that have flow to give, so a network that has changed a little is solved again quickly.

A network stands for an energy of bits y, up to a constant:

    E(y) = -Σ_i excess_i y_i + Σ_(i→j) residual_ij y_i (1 - y_j)

Sending flow along an arc changes the terms but not E. Once no excess can reach a deficit, the nodes that an excess
reaches are the ones of a minimum, and the fewest that any minimum has.
"""

import math
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Bools, Indices, Ints
from cavity._core.budget import Budget, ranges
from cavity._core.jit import as_index, inline, kernel
from cavity.inference import cost_model

Unsigned = NDArray[np.uint32]
# An index that cannot be negative spares a kernel the test for counting from the end, which is half the cost of a load.
place = cast(Callable[[Any], int], np.uint64)

# The bytes of `Arcs` and `Trees`, and of `Capacities`.
BOND_BYTES, NODE_BYTES, CAPACITY_BOND_BYTES, CAPACITY_NODE_BYTES = 20, 40, 16, 8
# Arcs are numbered in 31 bits, and roof duality has four for a bond.
MOST_BONDS = 2**29 - 1
# One call of a kernel takes this many bonds or nodes, or this many steps.
CHUNK, _STEPS = 1 << 20, 1 << 21

# In the place of the arc from a node's parent.
_FREE, _ROOT, _ORPHAN = -1, -2, -3
_FAR = 2**31 - 1


class Arcs(NamedTuple):
    """Node i has the arcs from `first[i]` to `first[i + 1]`. A bond has one from its first end, and the reverse."""

    first: Unsigned
    head: Unsigned
    reverse: Unsigned
    of_bond: Unsigned


class Capacities(NamedTuple):
    excess: Ints
    residual: Ints


class Trees(NamedTuple):
    """Each tree has a root with an excess. A node's `depth` was true at its `checked` count of augmentations.

    `active` is a ring of the nodes that may have a free neighbour. `cursor` has its two ends, and the present count.
    """

    parent_arc: Indices
    parent: Unsigned
    depth: Indices
    checked: Ints
    active: Unsigned
    is_active: Bools
    orphans: Unsigned
    cursor: Ints

    @property
    def reached(self) -> Bools:
        """After a maximum flow, the bits y of least energy."""
        return np.asarray(self.parent_arc != _FREE)


def maximum_flow(arcs: Arcs, capacities: Capacities, trees: Trees, budget: Budget) -> Iterator[None]:
    """Send as much of the excesses to the deficits as the arcs allow. It yields only if that takes long."""
    trees.cursor[:] = 0
    for start, stop in ranges(len(trees.parent), CHUNK):
        budget.spend(
            cost_model.FLOW_NODE * (stop - start) + cost_model.FLOW_STEP * _plant(arcs, capacities, trees, start, stop)
        )
    while True:
        budget.spend(cost_model.FLOW_STEP * _grow(arcs, capacities, trees, _STEPS))
        if trees.cursor[0] == trees.cursor[1]:
            return
        yield


def networks(ends: Unsigned, degrees: Indices, copies: int, budget: Budget) -> tuple[Arcs, Trees, list[Capacities]]:
    """The arcs of bonds whose two ends stand side by side in `ends`, room for a search, and copies with no capacity."""
    n, m = len(degrees), len(ends) // 2
    arrays = _zeros(
        *((np.uint32, length) for length in (n + 2, 2 * m, 2 * m, m)),
        *((kind, n) for kind in (np.int32, np.uint32, np.int32, np.int64)),
        *((np.uint32, n + 1), (np.bool_, n), (np.uint32, n + 1), (np.int64, 3)),
        (np.int64, copies * (n + 2 * m)),
    )
    arcs, trees = Arcs(*arrays[:4]), Trees(*arrays[4:-1])
    # Each entry counts up from the node's first arc as its arcs are placed, and so ends as the next node's first.
    np.cumsum(degrees.view(np.uint32), out=arcs.first[2:], dtype=np.uint32)
    for start, stop in ranges(m, CHUNK):
        _link(ends, arcs, start, stop)
    budget.spend(cost_model.LINKING_BOND * m)
    return arcs, trees, [Capacities(row[:n], row[n:]) for row in arrays[-1].reshape(copies, -1)]


def _zeros(*shapes: tuple[type, int]) -> list[NDArray[Any]]:
    """Arrays in one allocation, which gets large pages. Faults on small ones would take as long as an easy flow."""
    starts = list(accumulate((-(-np.dtype(kind).itemsize * length // 8) for kind, length in shapes), initial=0))
    words = np.zeros(starts[-1], dtype=np.int64)
    return [words[start:].view(kind)[:length] for start, (kind, length) in zip(starts, shapes, strict=False)]


def unit_for(ceiling: float, degrees: Indices) -> float:
    """The least power of 2 in which to count costs up to `ceiling`, so that no node's sum passes 63 bits."""
    exponent = math.frexp(4 * (int(degrees.max(initial=0)) + 1) * ceiling)[1]
    return math.ldexp(1.0, max(exponent - 62, -1074))


@inline
def ends_of(ends: Unsigned, e: int) -> tuple[int, int]:
    return ends[place(2 * e)], ends[place(2 * e + 1)]


@inline
def enter(
    arcs: Arcs, capacities: Capacities, e: int, i: int, j: int, c00: int, c01: int, c10: int, c11: int, flow: int
) -> None:
    """Add the costs c(y_i, y_j) of bond e, where c01 + c10 ≥ c00 + c11, with as much of a flow from i as fits."""
    total, a = c01 + c10 - c00 - c11, arcs.of_bond[place(e)]
    forward = min(max(c10 - c00 - ((c11 - c00) >> 1) - flow, 0), total)
    capacities.residual[a], capacities.residual[arcs.reverse[a]] = forward, total - forward
    capacities.excess[i] -= c10 - c00 - forward
    capacities.excess[j] -= c01 - c00 - (total - forward)


@inline
def withdraw(arcs: Arcs, capacities: Capacities, e: int, i: int, j: int, c00: int, c01: int, c10: int) -> int:
    """Take the costs that were entered out of the excesses again, and return the bond's flow from i."""
    a = arcs.of_bond[place(e)]
    forward, backward = capacities.residual[a], capacities.residual[arcs.reverse[a]]
    first, second = c10 - c00 - forward, c01 - c00 - backward
    capacities.excess[i] += first
    capacities.excess[j] += second
    return int((first - second) >> 1) if forward + backward else 0


@kernel
def _link(ends: Unsigned, arcs: Arcs, start: int, stop: int) -> None:
    for e in range(start, stop):
        i, j = ends_of(ends, e)
        a, b = arcs.first[i + 1], arcs.first[j + 1]
        arcs.first[i + 1], arcs.first[j + 1] = a + 1, b + 1
        arcs.head[a], arcs.head[b], arcs.reverse[a], arcs.reverse[b], arcs.of_bond[place(e)] = j, i, b, a, a


@inline
def _send(arcs: Arcs, residual: Ints, a: int, amount: int) -> None:
    residual[place(a)] -= amount
    residual[arcs.reverse[place(a)]] += amount


@inline
def _next(ring: Unsigned, at: int) -> int:
    return at + 1 if at + 1 < len(ring) else 0


@inline
def _activate(trees: Trees, i: int) -> None:
    if not trees.is_active[i]:
        back = trees.cursor[1]
        trees.is_active[i], trees.active[place(back)] = True, i
        trees.cursor[1] = _next(trees.active, back)


@kernel
def _plant(arcs: Arcs, capacities: Capacities, trees: Trees, start: int, stop: int) -> int:
    """Let each excess fill the deficits beside it, and make a root of each that is left."""
    excess, residual, steps = capacities.excess, capacities.residual, 0
    for i in range(start, stop):
        left, trees.parent_arc[i] = excess[i], _FREE
        if left > 0:
            for a in range(as_index(arcs.first[i]), as_index(arcs.first[i + 1])):
                j = arcs.head[a]
                amount = min(min(left, residual[a]), max(-excess[j], 0))
                _send(arcs, residual, a, amount)
                excess[j] += amount
                left -= amount
                steps += 1
            excess[i] = left
            if left:
                trees.parent_arc[i], trees.depth[i], trees.checked[i] = _ROOT, 0, 0
                _activate(trees, i)
    return steps


@kernel
def _grow(arcs: Arcs, capacities: Capacities, trees: Trees, most_steps: int) -> int:
    """Grow the trees, and augment wherever one meets a deficit. Return the steps taken."""
    parent_arc, depth, checked, cursor, steps = trees.parent_arc, trees.depth, trees.checked, trees.cursor, 0
    while cursor[0] != cursor[1] and steps < most_steps:
        i = as_index(trees.active[place(cursor[0])])
        cursor[0] = _next(trees.active, cursor[0])
        trees.is_active[i] = False
        a, stop = as_index(arcs.first[i]), as_index(arcs.first[i + 1])
        while a < stop and parent_arc[i] != _FREE:
            steps += 1
            if capacities.residual[a]:
                j = as_index(arcs.head[a])
                free = parent_arc[j] == _FREE
                if free and capacities.excess[j] < 0:
                    steps += _augment(arcs, capacities, trees, i, a, j)
                    if steps < most_steps:
                        continue
                    _activate(trees, i)
                    break
                # Along a path to a root the checks get later, or else the depths fall, so this makes no cycle.
                if free or (checked[j] <= checked[i] and depth[j] > depth[i] + 1):
                    parent_arc[j], trees.parent[j], depth[j], checked[j] = a, i, depth[i] + 1, checked[i]
                    if free:
                        _activate(trees, j)
            a += 1
    return steps


@inline
def _augment(arcs: Arcs, capacities: Capacities, trees: Trees, i: int, a: int, j: int) -> int:
    """Send flow from the root of i, and on by arc a to the deficit at j. Then mend the trees."""
    excess, residual, parent_arc, orphans = capacities.excess, capacities.residual, trees.parent_arc, trees.orphans
    amount, root, steps, back = min(residual[a], -excess[j]), i, 1, 0
    while parent_arc[root] >= 0:
        amount, root = min(amount, residual[place(parent_arc[root])]), as_index(trees.parent[root])
        steps += 1
    amount = min(amount, excess[root])
    _send(arcs, residual, a, amount)
    excess[j] += amount
    excess[root] -= amount
    while i != root:
        _send(arcs, residual, as_index(parent_arc[i]), amount)
        if not residual[place(parent_arc[i])]:
            parent_arc[i], orphans[back] = _ORPHAN, i
            back += 1
        i = as_index(trees.parent[i])
    if not excess[root]:
        parent_arc[root], orphans[back] = _ORPHAN, root
        back += 1
    trees.cursor[2] += 1
    # Orphans wait in a ring, and those nearest the root come first.
    for n in range(back // 2):
        orphans[n], orphans[back - 1 - n] = orphans[back - 1 - n], orphans[n]
    front = 0
    while front != back:
        i, front = as_index(orphans[front]), _next(orphans, front)
        steps += _adopt(arcs, residual, trees, i)
        if parent_arc[i] == _FREE:
            for b in range(as_index(arcs.first[i]), as_index(arcs.first[i + 1])):
                k = as_index(arcs.head[b])
                if parent_arc[k] == b:
                    parent_arc[k], orphans[back] = _ORPHAN, k
                    back = _next(orphans, back)
                if parent_arc[k] != _FREE and residual[arcs.reverse[b]]:
                    _activate(trees, k)
                steps += 1
    return steps


@inline
def _adopt(arcs: Arcs, residual: Ints, trees: Trees, i: int) -> int:
    """Give an orphan the neighbour nearest a root as its parent, or else set it free."""
    parent_arc, depth, checked, now = trees.parent_arc, trees.depth, trees.checked, trees.cursor[2]
    nearest, chosen, steps = _FAR, -1, 0
    for a in range(as_index(arcs.first[i]), as_index(arcs.first[i + 1])):
        j = as_index(arcs.head[a])
        steps += 1
        if parent_arc[j] == _FREE or not residual[arcs.reverse[a]]:
            continue
        k, distance = j, 0
        while parent_arc[k] >= 0 and checked[k] != now:
            k, distance = as_index(trees.parent[k]), distance + 1
        steps += distance
        if parent_arc[k] < 0 and parent_arc[k] != _ROOT:
            continue
        distance += depth[k]
        if distance < nearest:
            nearest, chosen = distance, a
        while j != k:
            checked[j], depth[j] = now, distance
            j, distance = as_index(trees.parent[j]), distance - 1
        checked[k] = now
    if chosen < 0:
        parent_arc[i] = _FREE
    else:
        parent_arc[i], trees.parent[i], depth[i], checked[i] = arcs.reverse[chosen], arcs.head[chosen], nearest + 1, now
    return steps

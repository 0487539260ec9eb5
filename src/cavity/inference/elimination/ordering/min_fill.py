"""Eliminating variables greedily, while keeping count of the edges that each would add."""

import math
from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Bools, Floats, Indices, Ints
from cavity._core.heap import Heap, reorder
from cavity._core.jit import as_index, inline, kernel

VERTEX = np.dtype(
    [(name, np.float64) for name in ("weight", "around", "log_size", "fill", "bias", "jitter", "cost")]
    + [(name, np.int64) for name in ("head", "degree", "alive", "stale", "component", "turn", "width")]
)
# The entries of `Graph.state`.
EDGES, STALE, TURN, WORK, GROUP = range(5)
DONE, PAUSED, FULL = range(3)
# Past this many entries in one table, there is no point in going on.
LARGEST_BUCKET = 2.0**62
WORK_IN_A_CALL = 1 << 21


class Graph(NamedTuple):
    """Which variables share a table. Edges are in linked lists for walking, and in a hash set for testing.

    A vertex's `weight` is its number of states, and `around` is the sum over its neighbours. `fill` is the sum of
    weight × weight over pairs of its neighbours that are not joined. `stale` lists vertices whose score is old.
    """

    vertices: np.ndarray
    targets: Indices
    links: Indices
    keys: Ints
    stale: Indices
    state: Ints


def empty_graph(counts: Ints, edges: int) -> Graph:
    """A graph with room for about so many edges."""
    vertices = np.zeros(len(counts), dtype=VERTEX)
    vertices["weight"], vertices["log_size"], vertices["head"], vertices["alive"] = counts, np.log2(counts), -1, 1
    room = 2 << edges.bit_length()
    targets, links = np.empty((2, room), dtype=np.int32)
    return Graph(
        vertices, targets, links, np.zeros(room, np.int64), np.empty(len(counts), np.int32), np.zeros(5, np.int64)
    )


@inline
def _slot(graph: Graph, a: int, b: int) -> tuple[int, int]:
    """The edge's key, and the place in the hash set that has it or would."""
    key = (max(a, b) << 32) | min(a, b)
    at = (key * 0x2545F4914F6CDD1D >> 32) & (len(graph.keys) - 1)
    while graph.keys[at] != 0 and graph.keys[at] != key:
        at = (at + 1) & (len(graph.keys) - 1)
    return key, at


@inline
def _touch(graph: Graph, i: int) -> None:
    if not graph.vertices[i].stale:
        graph.vertices[i].stale, graph.stale[graph.state[STALE]] = 1, i
        graph.state[STALE] += 1


@inline
def _neighbours(graph: Graph, i: int, found: Indices) -> int:
    """List a vertex's living neighbours, and drop the dead ones from its list."""
    count, edge, previous = 0, graph.vertices[i].head, -1
    while edge >= 0:
        if graph.vertices[graph.targets[edge]].alive:
            found[count], previous = graph.targets[edge], edge
            count += 1
        elif previous < 0:
            graph.vertices[i].head = graph.links[edge]
        else:
            graph.links[previous] = graph.links[edge]
        edge = graph.links[edge]
    return count


@kernel
def join_all(graph: Graph, starts: Ints, members: Indices, spare: Indices, pause: int) -> int:
    """Join every two vertices within each group of `members`, from `state[GROUP]` on, until the work passes `pause`."""
    vertices, state = graph.vertices, graph.state
    for group in range(state[GROUP], len(starts) - 1):
        if state[WORK] > pause:
            state[GROUP] = group
            return PAUSED
        for first in range(starts[group], starts[group + 1]):
            for second in range(starts[group], first):
                a, b = as_index(members[first]), as_index(members[second])
                key, at = _slot(graph, a, b)
                state[WORK] += 1
                if graph.keys[at]:
                    continue
                if state[EDGES] + 2 > len(graph.targets):
                    return FULL
                graph.keys[at], common = key, 0.0
                a, b = (b, a) if vertices[a].degree > vertices[b].degree else (a, b)
                state[WORK] += 4 + vertices[a].degree
                for n in range(_neighbours(graph, a, spare)):
                    c = as_index(spare[n])
                    if graph.keys[_slot(graph, b, c)[1]]:
                        common += vertices[c].weight
                        vertices[c].fill -= vertices[a].weight * vertices[b].weight
                        _touch(graph, c)
                for _ in range(2):
                    own, weight = vertices[a], vertices[b].weight
                    own.fill += weight * (own.around - common)
                    own.around, own.log_size, own.degree = (
                        own.around + weight,
                        own.log_size + math.log2(weight),
                        own.degree + 1,
                    )
                    graph.targets[state[EDGES]], graph.links[state[EDGES]], own.head = b, own.head, state[EDGES]
                    state[EDGES] += 1
                    a, b = b, a
    state[GROUP] = 0
    return DONE


@kernel
def eliminate(
    graph: Graph,
    heap: Heap,
    late: Bools,
    averaging: float,
    by_size: float,
    allowances: Floats,
    span: Ints,
    around: Indices,
    spare: Indices,
) -> int:
    """Eliminate the vertex of least score, again and again, and note each one's turn, width and cost.

    The score is bias + jitter × (fill / around^averaging + by_size × log size). `late` vertices go after all others.
    A component is given up once it has spent its allowance, and its remaining vertices keep an infinite cost.
    """
    vertices, state, pause = graph.vertices, graph.state, graph.state[WORK] + WORK_IN_A_CALL
    while state[TURN] < len(vertices):
        for n in range(state[STALE]):
            i = as_index(graph.stale[n])
            own = vertices[i]
            score = own.bias + own.jitter * (own.fill / (own.around + 1 if averaging else 1.0) + by_size * own.log_size)
            # Removing a vertex whose neighbours are all joined never does harm.
            score = (-1.0 if own.fill == 0 else min(score, 1e11)) + 1e12 * late[i]
            own.stale = 0
            if own.alive:
                reorder(heap, i, -score)
        state[WORK] += 6 * state[STALE]
        state[STALE] = 0
        if state[WORK] > pause:
            return PAUSED

        i = as_index(heap.items[0])
        own, size = vertices[i], 2.0 ** min(vertices[i].log_size, 1000.0)
        allowances[own.component] -= size if size <= LARGEST_BUCKET else math.inf
        own.turn, own.width, own.cost = state[TURN], own.degree, math.inf
        state[TURN] += 1
        if allowances[own.component] >= 0:
            span[1] = _neighbours(graph, i, around)
            if own.fill and join_all(graph, span, around, spare, state[WORK]) == FULL:
                return FULL
            own.cost = size
            for n in range(span[1]):
                other = vertices[around[n]]
                other.around, other.log_size = other.around - own.weight, other.log_size - math.log2(own.weight)
                other.fill -= own.weight * (other.around - own.around + other.weight)
                other.degree -= 1
                _touch(graph, as_index(around[n]))
        own.alive = 0
        reorder(heap, i, -math.inf)
    return DONE


@kernel
def breadth_first(graph: Graph, seeds: Indices, order: Indices, distances: Floats, components: Indices) -> None:
    """Search from each seed that no earlier search has reached. `distances` must start negative."""
    listed = done = 0
    for n in range(len(seeds)):
        if distances[seeds[n]] < 0:
            distances[seeds[n]], order[listed] = 0.0, seeds[n]
            listed += 1
        while done < listed:
            i = order[done]
            components[i], edge = seeds[n], graph.vertices[i].head
            while edge >= 0:
                if distances[graph.targets[edge]] < 0:
                    distances[graph.targets[edge]], order[listed] = distances[i] + 1, graph.targets[edge]
                    listed += 1
                edge = graph.links[edge]
            done += 1

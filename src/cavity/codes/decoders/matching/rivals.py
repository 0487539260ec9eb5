"""A rival for a solution that no matching has disputed: the solution plus a short cycle that flips an observable."""

from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Records
from cavity._core.jit import as_index, inline
from cavity.codes.decoders.matching.balls import FAR
from cavity.codes.decoders.matching.correlated import Chain, lower_partners, restore_partners, tidy, toggle
from cavity.codes.decoders.matching.graph import Graph
from cavity.codes.decoders.matching.synthesis import BEST, Solutions
from cavity.codes.decoders.matching.weights import GIVEN, STEPS_IN_A_NAT, Weights
from cavity.structure.gf2.rows import Places

_NODE = np.dtype(
    [("distance", np.int64), ("key", np.int64), ("rebate", float), ("edge", np.uint32), ("waiting", np.bool_)],
    align=True,
)


class Paths(NamedTuple):
    """A tree of shortest paths over the nodes `reached`, the queue that builds it, and the edges of the best cycle."""

    nodes: Records
    reached: Places
    queue: Places
    cycle: Places


def new_paths(graph: Graph) -> Paths:
    count = len(graph.sides)
    nodes = np.zeros(count, _NODE)
    nodes["distance"] = FAR
    return Paths(nodes, np.zeros(count, np.uint32), np.zeros(count, np.uint32), np.zeros(2 * count, np.uint32))


@inline
def find_rival(graph: Graph, weights: Weights, found: Solutions, paths: Paths, chain: Chain, rebate: float) -> None:
    """Fill an empty chain with the best solution's edges, plus the shortest cycle with a key if there is one.

    A cycle gains the weight of the solution's edges that it cancels, but shortest paths need lengths of one sign. So
    those edges are free, and the edges that meet them are shorter by the share `rebate` of their weight.
    """
    for k in range(found.sizes[BEST]):
        fault = as_index(found.faults[BEST, k])
        for at in range(graph.parts.starts[fault], graph.parts.starts[fault + 1]):
            _toggle(graph, chain, graph.parts.columns[at])
    lowered = 0
    for side in range(2):
        tidy(chain, side)
        lowered = lower_partners(graph, weights, chain, side, lowered)
    for node in range(len(paths.nodes)):
        paths.nodes[node].rebate = 0.0
    for side in range(2):
        for k in range(chain.sizes[side]):
            e = chain.edges[side, k]
            for end in (graph.edges[e].a, graph.edges[e].b):
                if end < len(paths.nodes) - 1:
                    paths.nodes[end].rebate = max(paths.nodes[end].rebate, rebate * weights.edges[GIVEN, e])

    shortest, size = FAR, 0
    for source in graph.seam:
        reached = _spread(graph, weights, chain, paths, as_index(source), shortest // 2)
        for k in range(reached):
            node = as_index(paths.reached[k])
            for at in range(graph.arc_starts[node], graph.arc_starts[node + 1]):
                e, here, there = graph.arcs[at].edge, paths.nodes[node], paths.nodes[graph.arcs[at].node]
                if there.distance < FAR and here.key ^ there.key != graph.edges[e].key:
                    length = here.distance + there.distance + _length(graph, weights, chain, paths, e)
                    if length < shortest:
                        shortest, size = length, _trace(graph, paths, e, as_index(source))
        for k in range(reached):
            paths.nodes[paths.reached[k]].distance = FAR
    restore_partners(weights, chain, lowered)
    for k in range(size):
        _toggle(graph, chain, paths.cycle[k])
    for side in range(2):
        tidy(chain, side)


@inline
def _toggle(graph: Graph, chain: Chain, e: int) -> None:
    toggle(chain, as_index(graph.sides[graph.edges[e].a]), as_index(e))


@inline
def _length(graph: Graph, weights: Weights, chain: Chain, paths: Paths, e: int) -> int:
    weight = weights.edges[GIVEN, e] - paths.nodes[graph.edges[e].a].rebate - paths.nodes[graph.edges[e].b].rebate
    return 1 if chain.marks[e] else FAR if weight == np.inf else 1 + as_index(max(weight, 0.0) * STEPS_IN_A_NAT)


@inline
def _spread(graph: Graph, weights: Weights, chain: Chain, paths: Paths, source: int, reach: int) -> int:
    """Shortest paths within `reach`, by Bellman-Ford with a queue. Return how many nodes they reach."""
    nodes, reached, head, tail = paths.nodes, 1, 0, 1
    nodes[source].distance = nodes[source].key = 0
    paths.reached[0] = paths.queue[0] = source
    while head < tail:
        node, head = as_index(paths.queue[head % len(nodes)]), head + 1
        here = nodes[node]
        here.waiting = False
        for at in range(graph.arc_starts[node], graph.arc_starts[node + 1]):
            arc = graph.arcs[at]
            there, distance = nodes[arc.node], here.distance + _length(graph, weights, chain, paths, arc.edge)
            if distance < there.distance and distance <= reach:
                if there.distance == FAR:
                    paths.reached[reached], reached = arc.node, reached + 1
                there.distance, there.key, there.edge = distance, here.key ^ graph.edges[arc.edge].key, arc.edge
                if not there.waiting:
                    paths.queue[tail % len(nodes)], there.waiting, tail = arc.node, True, tail + 1
    return reached


@inline
def _trace(graph: Graph, paths: Paths, e: int, source: int) -> int:
    """Write out the cycle that an edge closes, and return its size."""
    paths.cycle[0], size = e, 1
    for end in (graph.edges[e].a, graph.edges[e].b):
        node = as_index(end)
        while node != source:
            edge = paths.nodes[node].edge
            paths.cycle[size], size = edge, size + 1
            node = as_index(graph.edges[edge].a) + as_index(graph.edges[edge].b) - node
    return size

"""What one row of LLRs makes of the graph. A weight is -ln of the odds of a fault or an edge, and is never negative."""

import math
from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Floats, Ints, Records, Singles
from cavity._core.jit import as_index, inline
from cavity.codes.decoders.matching.graph import Graph
from cavity.structure.gf2.rows import Bits, Places

# Matching counts weights in whole steps. Finite ones stop at `_HEAVIEST`, so that no path's length overflows.
STEPS_IN_A_NAT, _HEAVIEST = 2.0**16, 2.0**24
# The rows of `Weights.edges`: with nothing known, with no partner in the solution, and with the partners that are.
MARGINAL, ALONE, GIVEN = range(3)
# The entries of `Weights.counts`.
FLIPPED, ERASED, STRANDED, WHOLE = range(4)
# A solution misses some of the edges that happened, so a fault keeps this share of its odds without its partners.
_BENEFIT_OF_DOUBT = 0.3

# `fault` is the likeliest that is this edge alone, and `weight` is that fault's.
_EDGE = np.dtype(
    [("odds", float), ("own_odds", float), ("weight", np.float32), ("fault", np.uint32), ("faults", np.uint32)],
    align=True,
)


class Forest(NamedTuple):
    """Breadth-first trees, the first from the boundary. `order` lists the nodes that have a parent."""

    roots: Places
    parent_edges: Places
    order: Places


class Weights(NamedTuple):
    """Bits that are likelier 1 are `flipped` beforehand, which changes the syndrome by `offset`.

    `erased` spans the edges that weigh nothing, and `possible` all those of finite weight. A fault is *stranded* if it
    may happen, but one of its parts cannot happen alone. `implied` has each rule's weight, or -1 until it is needed.
    """

    faults: Singles
    odds: Floats
    edges: Singles
    singles: Records
    implied: Singles
    flipped: Places
    offset: Bits
    erased: Forest
    possible: Forest
    counts: Ints


def new_weights(graph: Graph) -> Weights:
    n, edges, nodes = len(graph.keys), len(graph.edges), len(graph.sides)
    erased, possible = (Forest(*np.zeros((3, nodes), np.uint32)) for _ in range(2))
    sizes = np.zeros(n, np.float32), np.zeros(n), np.zeros((3, edges), np.float32), np.zeros(edges, _EDGE)
    flips = np.zeros(n, np.uint32), np.zeros(nodes, np.uint8)
    return Weights(*sizes, np.zeros(len(graph.rules), np.float32), *flips, erased, possible, np.zeros(4, np.int64))


@inline
def weigh(graph: Graph, weights: Weights, singles: Singles, doubles: Floats, row: int) -> bool:
    """Take a row of whichever array has any, and say whether it is free of NaN."""
    counts, parts, flipped = weights.counts, graph.parts, 0
    for node in range(len(weights.offset)):
        weights.offset[node] = 0
    for r in range(len(weights.implied)):
        weights.implied[r] = -1
    for e in range(len(graph.edges)):
        edge = weights.singles[e]
        edge.odds, edge.own_odds, edge.weight, edge.faults = 0.0, 0.0, np.inf, 0
    last, odds = np.inf, 0.0
    for fault in range(len(graph.keys)):
        llr = np.float64(singles[row, fault]) if len(singles) else doubles[row, fault]
        if llr != llr:
            return False
        if llr < 0:
            weights.flipped[flipped], flipped = fault, flipped + 1
            for k in range(graph.detectors.starts[fault], graph.detectors.starts[fault + 1]):
                weights.offset[graph.detectors.columns[k]] ^= 1
        weight = np.inf if abs(llr) == np.inf else min(abs(llr), _HEAVIEST)
        if weight != last:
            last, odds = weight, 0.0 if weight == np.inf else math.exp(-min(weight, 600.0))
        weights.faults[fault], weights.odds[fault] = weight, odds
        start, stop = parts.starts[fault], parts.starts[fault + 1]
        for k in range(start, stop):
            edge = weights.singles[parts.columns[k]]
            edge.odds, edge.faults = (edge.odds + odds) / (1 + edge.odds * odds), edge.faults + 1
            if stop - start == 1:
                edge.own_odds += odds
                if weight < edge.weight:
                    edge.weight, edge.fault = weight, fault
    counts[FLIPPED] = flipped
    _weigh_edges(graph, weights)
    return True


@inline
def _weigh_edges(graph: Graph, weights: Weights) -> None:
    counts, any_erased, whole, stranded = weights.counts, False, True, False
    for e in range(len(graph.edges)):
        edge = weights.singles[e]
        marginal = alone = edge.weight + 0.0
        if edge.weight == np.inf:
            whole, stranded = False, stranded or edge.odds > 0
        elif edge.faults > 1 and edge.odds > 1e-250:
            marginal, alone = max(-math.log(edge.odds), 0.0), max(-math.log(_odds_alone(weights, e)), 0.0)
        if marginal * STEPS_IN_A_NAT < 1:
            marginal, alone, any_erased = 0.0, 0.0, True
        weights.edges[MARGINAL, e], weights.edges[ALONE, e], weights.edges[GIVEN, e] = marginal, alone, alone
    counts[ERASED] = _span(graph, weights.edges[MARGINAL], 0.0, weights.erased) if any_erased else 0
    if not (whole and counts[WHOLE]):
        _span(graph, weights.edges[MARGINAL], _HEAVIEST, weights.possible)
    counts[STRANDED], counts[WHOLE] = stranded, whole


@inline
def _odds_alone(weights: Weights, e: int) -> float:
    edge = weights.singles[e]
    odds: float = min(edge.own_odds + _BENEFIT_OF_DOUBT * (edge.odds - edge.own_odds), edge.odds)
    return odds


@inline
def implied_weight(graph: Graph, weights: Weights, e: int, r: int) -> float:
    """The weight of a rule's partner, given that edge e happened: their common faults against e's others."""
    if weights.implied[r] < 0:
        partner, common = graph.rules[r].partner, 0.0
        for k in range(graph.rule_starts[e], graph.rule_starts[e + 1]):
            common += weights.odds[graph.rules[k].fault] * (graph.rules[k].partner == partner)
        others = max(weights.singles[e].odds - common, weights.singles[e].own_odds)
        weights.implied[r] = max(-math.log(_odds_alone(weights, as_index(partner)) + common / others), 0.0)
    weight: float = weights.implied[r]
    return weight


@inline
def _span(graph: Graph, weights: Singles, limit: float, forest: Forest) -> int:
    """Span the edges that weigh at most `limit`, and return the length of the order."""
    nodes, size = len(graph.sides), 0
    for node in range(nodes):
        forest.roots[node] = nodes
    for root in range(nodes - 1, -1, -1):
        if forest.roots[root] != nodes:
            continue
        forest.roots[root], node, done = root, root, size
        while True:
            for k in range(graph.arc_starts[node], graph.arc_starts[node + 1]):
                arc = graph.arcs[k]
                if (weights[arc.edge] <= limit) & (forest.roots[arc.node] == nodes):
                    forest.roots[arc.node], forest.parent_edges[arc.node], forest.order[size] = root, arc.edge, arc.node
                    size += 1
            if done == size:
                break
            node, done = as_index(forest.order[done]), done + 1
    return size

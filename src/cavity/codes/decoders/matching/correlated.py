"""Correlated matching: the sides are matched in turn, each with the edges made cheap that the other's imply."""

from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Ints, Singles
from cavity._core.jit import as_index, inline
from cavity._simd.vectors import Width, bits_of, load_some, lowest_bit, store_some
from cavity.codes.decoders.matching.balls import BOUNDARY, FIRST, FULL, Balls, Lengths, close_balls
from cavity.codes.decoders.matching.blossom import match
from cavity.codes.decoders.matching.graph import Graph
from cavity.codes.decoders.matching.weights import ALONE, ERASED, GIVEN, MARGINAL, Weights, implied_weight
from cavity.structure.gf2.rows import Bits, Places

# The bits of `Chain.marks`.
CHOSEN, _LISTED = 1, 2
# What `read_syndrome` finds.
SOLVABLE, UNSOLVABLE, NOT_BITS = range(3)
_BYTES = 32
_WIDTH = Width(_BYTES)


class Chain(NamedTuple):
    """A set of edges. Those of each side are a row of `edges`, and `lowered` lists those that they made cheap."""

    edges: Places
    sizes: Ints
    marks: Bits
    lowered: Places


class Shot(NamedTuple):
    """For each side, the `defects` that are left to match once the erased edges in `peeled` are taken."""

    defects: Places
    defect_counts: Ints
    peeled: Places
    peeled_counts: Ints
    fired: Bits


def new_chain(graph: Graph) -> Chain:
    edges, lowered = np.zeros((2, len(graph.edges)), np.uint32), np.zeros(len(graph.rules), np.uint32)
    return Chain(edges, np.zeros(2, np.int64), np.zeros(len(graph.edges), np.uint8), lowered)


def new_shot(graph: Graph) -> Shot:
    (defects, peeled), counts = np.zeros((2, 2, len(graph.sides)), np.uint32), np.zeros((2, 2), np.int64)
    return Shot(defects, counts[0], peeled, counts[1], np.zeros(len(graph.sides), np.uint8))


@inline
def read_syndrome(graph: Graph, weights: Weights, syndromes: Bits, row: int, shot: Shot) -> int:
    """List the defects. Each cluster of erased edges is first peeled down to one defect or none."""
    fired, boundary, above_one = shot.fired, len(graph.sides) - 1, 0
    for start in range(0, boundary, _BYTES):
        bits = load_some(_WIDTH, weights.offset, start, boundary - start)
        if len(syndromes):
            bits ^= load_some(_WIDTH, syndromes[row], start, boundary - start)
        above_one |= bits_of(bits > 1)
        store_some(fired, start, bits, boundary - start)
    if above_one:
        return NOT_BITS
    shot.defect_counts[0] = shot.defect_counts[1] = shot.peeled_counts[0] = shot.peeled_counts[1] = 0
    for k in range(weights.counts[ERASED] - 1, -1, -1):
        node = weights.erased.order[k]
        if fired[node]:
            e, side = weights.erased.parent_edges[node], graph.sides[node]
            fired[graph.edges[e].a] ^= 1
            fired[graph.edges[e].b] ^= 1
            shot.peeled[side, shot.peeled_counts[side]] = e
            shot.peeled_counts[side] += 1
    for start in range(0, boundary, _BYTES):
        left = bits_of(load_some(_WIDTH, fired, start, boundary - start) != 0)
        while left:
            at, left = start + lowest_bit(left), left & (left - 1)
            shot.defects[graph.sides[at], shot.defect_counts[graph.sides[at]]], fired[at] = at, 0
            shot.defect_counts[graph.sides[at]] += 1

    # A component with no way to the boundary needs an even number of defects.
    odd = 0
    for side in range(2):
        for k in range(shot.defect_counts[side]):
            root = weights.possible.roots[shot.defects[side, k]]
            if root != boundary:
                fired[root] ^= 1
                odd += 2 * fired[root] - 1
    return UNSOLVABLE if odd else SOLVABLE


@inline
def match_in_turns(
    graph: Graph, weights: Weights, shot: Shot, balls: Balls, chain: Chain, noise: Singles, shift: int, turns: range
) -> None:
    """Fill an empty chain. Turn t matches side t mod 2."""
    for turn in turns:
        side, lowered = turn & 1, 0
        for source in range(2):
            if source != side or graph.tangled:
                lowered = lower_partners(graph, weights, chain, source, lowered)
        clear(chain, side)
        for k in range(shot.peeled_counts[side]):
            toggle(chain, side, as_index(shot.peeled[side, k]))
        informed = turn > turns.start + graph.tangled
        lengths = Lengths(weights.edges[GIVEN if informed else MARGINAL], noise, shift)
        match(graph, lengths, balls, shot.defects[side, : shot.defect_counts[side]])
        if balls.counts[FULL]:
            return
        _take_paths(balls, shot.defect_counts[side], chain, side)
        close_balls(balls)
        restore_partners(weights, chain, lowered)
        tidy(chain, side)


@inline
def _take_paths(balls: Balls, defects: int, chain: Chain, side: int) -> None:
    """Each defect takes its own half of the path to its mate."""
    for u in range(FIRST, FIRST + defects):
        half = balls.halves[balls.regions[u].mate]
        if half.to > u or half.to == BOUNDARY:
            toggle(chain, side, as_index(half.edge))
        label = half.label
        while label != u:
            toggle(chain, side, as_index(balls.labels[label].edge))
            label = balls.labels[label].parent


@inline
def lower_partners(graph: Graph, weights: Weights, chain: Chain, side: int, lowered: int) -> int:
    given = weights.edges[GIVEN]
    for k in range(chain.sizes[side]):
        e = as_index(chain.edges[side, k])
        for r in range(graph.rule_starts[e], graph.rule_starts[e + 1]):
            partner = graph.rules[r].partner
            if weights.odds[graph.rules[r].fault] > 0:
                given[partner] = min(given[partner], implied_weight(graph, weights, e, as_index(r)))
                chain.lowered[lowered], lowered = partner, lowered + 1
    return lowered


@inline
def restore_partners(weights: Weights, chain: Chain, lowered: int) -> None:
    for k in range(lowered):
        weights.edges[GIVEN, chain.lowered[k]] = weights.edges[ALONE, chain.lowered[k]]


@inline
def toggle(chain: Chain, side: int, e: int) -> None:
    """Add an edge modulo 2. One that this removes stays in the list until `tidy`."""
    if not chain.marks[e]:
        chain.edges[side, chain.sizes[side]] = e
        chain.sizes[side] += 1
    chain.marks[e] = chain.marks[e] ^ CHOSEN | _LISTED


@inline
def tidy(chain: Chain, side: int) -> None:
    size = 0
    for k in range(chain.sizes[side]):
        e = chain.edges[side, k]
        chosen = chain.marks[e] & CHOSEN
        chain.edges[side, size], chain.marks[e], size = e, chosen * (CHOSEN | _LISTED), size + chosen
    chain.sizes[side] = size


@inline
def clear(chain: Chain, side: int) -> None:
    for k in range(chain.sizes[side]):
        chain.marks[chain.edges[side, k]] = 0
    chain.sizes[side] = 0

"""Shortest paths between fired detectors (defects), found only as far as the matching needs them.

Each defect has a ball, with a *label* on every node nearer than its `frontier`. Balls may overlap, and never shrink.
Two that touch give a *pair*. So defects with no pair yet are at least the sum of their frontiers apart.

The defects of one blossom grow in step, so each leaves a node to another that gets there first. Otherwise all would
flood every cluster of light edges. That lasts until the blossom is expanded, and its balls are reopened.
"""

from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Ints, Records, Singles
from cavity._core.jit import as_index, inline
from cavity.codes.decoders.matching.graph import Graph
from cavity.structure.gf2.rows import Places

# Zero ends every list. The boundary is a defect whose ball never grows, and a defect's first label has its number.
BOUNDARY, FIRST = 1, 2
FAR = 2**60
# The entries of `Balls.counts`.
LABELS, HALVES, FULL = range(3)


def _record(**fields: str) -> np.dtype[np.void]:
    return np.dtype([(name, kind) for kind, names in fields.items() for name in names.split()], align=True)


# `onward` is the distance of the nearest node that a label would reach next.
_LABEL = _record(int64="distance onward", uint32="node defect parent edge next_here next_own")
# Halves h and h ^ 1 are the two directions of a pair. Its path is the labels of both, and the edge between.
_HALF = _record(int64="length", uint32="to next label edge")
# A region is a defect or a blossom. The fields after `last_label` are explained in blossom.py.
_REGION = _record(
    int64="frontier radius",
    uint32="halves last_label top after first last parent sibling link mate stem",
    int16="sign marked",
)


class Balls(NamedTuple):
    regions: Records
    labels: Records
    halves: Records
    labels_at: Places
    tree: Places
    counts: Ints


class Lengths(NamedTuple):
    """Edge e is `weights[e] * noise[e + shift]` long, rounded to an even number. The noise repeats."""

    weights: Singles
    noise: Singles
    shift: int


def balls_bytes(graph: Graph, room: int) -> int:
    nodes = len(graph.sides)
    return room * (_LABEL.itemsize * (nodes + FIRST) + _HALF.itemsize * (len(graph.arcs) + FIRST)) + 160 * nodes


def new_balls(graph: Graph, room: int) -> Balls:
    """With `room` 1, every detector can fire, but no ball can grow."""
    nodes = len(graph.sides)
    labels, halves = np.zeros(room * (nodes + FIRST), _LABEL), np.zeros(room * (len(graph.arcs) + FIRST), _HALF)
    regions, labels_at = np.zeros(2 * (nodes + FIRST), _REGION), np.zeros(nodes, np.uint32)
    labels["defect"][BOUNDARY] = regions["top"][BOUNDARY] = labels_at[-1] = BOUNDARY
    return Balls(regions, labels, halves, labels_at, np.zeros(len(regions), np.uint32), np.zeros(3, np.int64))


@inline
def open_balls(graph: Graph, lengths: Lengths, balls: Balls, nodes: Places) -> None:
    """Give each defect a ball of its own node."""
    balls.counts[LABELS], balls.counts[HALVES] = FIRST + len(nodes), FIRST
    for k in range(len(nodes)):
        u = FIRST + k
        label, region = balls.labels[u], balls.regions[u]
        label.node, label.defect = nodes[k], u
        label.distance = label.parent = label.next_here = label.next_own = region.halves = 0
        balls.labels_at[nodes[k]] = region.last_label = u
        _scan(graph, lengths, balls, u, -1)
        region.frontier = label.onward


@inline
def close_balls(balls: Balls) -> None:
    for label in range(FIRST, balls.counts[LABELS]):
        balls.labels_at[balls.labels[label].node] = 0


@inline
def widen(graph: Graph, lengths: Lengths, balls: Balls, u: int, reach: int) -> None:
    """Label every node within `reach`. The new shell is thin, so correcting a few labels is cheaper than a heap."""
    again = True
    while again:
        again, frontier, label = False, FAR, u
        while label:
            if balls.labels[label].onward <= reach:
                again |= _scan(graph, lengths, balls, label, reach)
            frontier, label = min(frontier, balls.labels[label].onward), as_index(balls.labels[label].next_own)
        balls.regions[u].frontier = frontier


@inline
def reopen(balls: Balls, u: int) -> None:
    """Have a defect follow all its edges again before it grows."""
    label, balls.regions[u].frontier = u, max(balls.regions[u].radius, 0)
    while label:
        balls.labels[label].onward, label = balls.labels[label].distance, as_index(balls.labels[label].next_own)


@inline
def _scan(graph: Graph, lengths: Lengths, balls: Balls, label: int, reach: int) -> bool:
    """Follow the edges from a label, and say whether that shortened the way to another."""
    labels, boundary, mask = balls.labels, len(graph.sides) - 1, np.uint32(len(lengths.noise) - 1)
    u, node, start = labels[label].defect, as_index(labels[label].node), labels[label].distance
    region, onward, corrected = balls.regions[u], FAR, False
    for k in range(graph.arc_starts[node], graph.arc_starts[node + 1]):
        edge, there = graph.arcs[k].edge, graph.arcs[k].node
        length = lengths.weights[edge] * lengths.noise[np.uint32(edge + lengths.shift) & mask]
        if length == np.inf:
            continue
        distance, other, own = start + 2 * as_index(length), balls.labels_at[there], np.uint32(0)
        beaten = there == boundary
        while other:
            fellow = balls.regions[labels[other].defect]
            if reach >= 0 and fellow.top == region.top:
                own = other if labels[other].defect == u else own
                beaten |= labels[other].distance - fellow.radius <= distance - region.radius
            else:
                _offer(balls, label, edge, other, distance + labels[other].distance)
            other = labels[other].next_here
        if beaten:
            continue
        if distance > reach:
            onward = min(onward, distance)
            continue
        if own:
            corrected = True
        elif balls.counts[LABELS] == len(labels):
            balls.counts[FULL] = 1
            continue
        else:
            own = np.uint32(balls.counts[LABELS])
            new = labels[own]
            new.node, new.defect, new.next_here, new.next_own = there, u, balls.labels_at[there], 0
            labels[region.last_label].next_own = own
            balls.labels_at[there] = region.last_label = own
            balls.counts[LABELS] += 1
        labels[own].distance = labels[own].onward = distance
        labels[own].parent, labels[own].edge = label, edge
    labels[label].onward = onward
    return corrected


@inline
def _offer(balls: Balls, label: int, edge: int, other: int, length: int) -> None:
    """Keep a path between two defects, if it is their shortest so far."""
    halves, u, v = balls.halves, balls.labels[label].defect, balls.labels[other].defect
    h = as_index(balls.regions[u].halves)
    while h and halves[h].to != v:
        h = as_index(halves[h].next)
    if not h:
        h = balls.counts[HALVES]
        if h == len(halves):
            balls.counts[FULL] = 1
            return
        halves[h].to, halves[h].next, balls.regions[u].halves = v, balls.regions[u].halves, h
        halves[h + 1].to, halves[h + 1].next, balls.regions[v].halves = u, balls.regions[v].halves, h + 1
        balls.counts[HALVES] = h + 2
    elif halves[h].length <= length:
        return
    out, back = halves[h], halves[h ^ 1]
    out.length, out.edge, out.label = length, edge, label
    back.length, back.edge, back.label = length, edge, other

"""Each variable's factors, and searches through them."""

from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Bools, Indices, Ints, Records
from cavity._core.jit import kernel
from cavity.structure.layout import Layout


class Adjacency(NamedTuple):
    """Variable i is in `factors[starts[i] : starts[i + 1]]`, at the places `slots` of their scopes.

    Factor a is on `variables[edges[a] : edges[a + 1]]`.
    """

    starts: Ints
    factors: Indices
    slots: Indices
    edges: Ints
    variables: Indices


def list_adjacency(layout: Layout, variables: Indices) -> Adjacency:
    """For a layout of width 1."""
    starts = np.append(0, np.cumsum(layout.graph.degrees, dtype=np.int64))
    edges = np.full(layout.tiles + 1, len(variables))
    adjacency = Adjacency(starts, np.empty_like(variables), np.empty_like(variables), edges, variables)
    _fill(layout.groups, adjacency, starts.copy())
    return adjacency


def breadth_first(adjacency: Adjacency, first: int, limit: int, walls: Bools) -> Indices:
    """List `limit` variables, outward from `first` and then from the next not yet reached. No path crosses `walls`."""
    order, crossed = np.empty(limit, dtype=np.int32), np.zeros(len(adjacency.edges), dtype=np.bool_)
    _breadth_first(adjacency, first, walls, np.zeros_like(walls), crossed, order)
    return order


@kernel
def _fill(groups: Records, adjacency: Adjacency, cursors: Ints) -> None:
    a = edge = 0
    for g in range(len(groups)):
        for _ in range(groups[g].count):
            adjacency.edges[a] = edge
            for j in range(groups[g].arity):
                i = adjacency.variables[edge]
                adjacency.factors[cursors[i]], adjacency.slots[cursors[i]] = a, j
                cursors[i] += 1
                edge += 1
            a += 1


@kernel
def _breadth_first(adjacency: Adjacency, root: int, walls: Bools, seen: Bools, crossed: Bools, order: Indices) -> None:
    listed = 0
    for done in range(len(order)):
        if done == listed:
            while seen[root]:
                root = (root + 1) % len(seen)
            seen[root], order[listed] = True, root
            listed += 1
        for n in range(adjacency.starts[order[done]], 0 if walls[order[done]] else adjacency.starts[order[done] + 1]):
            a = adjacency.factors[n]
            for edge in range(adjacency.edges[a], 0 if crossed[a] else adjacency.edges[a + 1]):
                i = adjacency.variables[edge]
                if not seen[i] and listed < len(order):
                    seen[i], order[listed] = True, i
                    listed += 1
            crossed[a] = True

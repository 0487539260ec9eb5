"""The faces of a graph whose components are each drawn on a sphere or a torus."""

from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Ints
from cavity.structure.embedding.darts import grouped, orbits, search, spanning_forest
from cavity.structure.embedding.planarity import is_planar, plane_rotation
from cavity.structure.embedding.torus import crossed_ball, torus_rotation

# A connected graph that is not planar has at least this many more edges than vertices, as K(3,3) has.
_LEAST_EXCESS = 3
_BALL, _BALLS_IN_COMPONENT = 12, 4


class Embedding(NamedTuple):
    """Face f is the walk `darts[starts[f] : starts[f + 1]]`.

    Each torus has two `seams`: short cycles, as edges, that go round it in different ways.
    """

    starts: Ints
    darts: Ints
    seams: list[tuple[Ints, Ints]]


def embed(edges: Ints, n: int, *, tori: bool = True) -> Embedding | None:
    """Draw a simple graph with no crossing. Every planar one is drawn, and most lattices on tori."""
    if len(edges) > 3 * n:
        return None
    around = plane_rotation(edges, n) if crossed_ball(edges, n) is None else _by_component(edges, n) if tori else None
    if around is None:
        return None
    starts, darts = orbits(around[np.arange(len(around)) ^ 1])
    seams = find_seams(edges, n, starts, darts)
    return None if seams is None else Embedding(starts, darts, seams)


def plainly_crossed(edges: Ints, n: int) -> bool:
    """A quick test of a large graph, whose edges may repeat: whether a small ball in it is not planar.

    On a torus, only a ball with a good part of its component is not. In a random graph, some √n vertices are enough.
    """
    size = int(_BALL * n**0.5)
    if _BALLS_IN_COMPONENT * size > n:
        return False
    found = search(edges, n, int(edges[len(edges) // 2, 0]), _BALLS_IN_COMPONENT * size)
    if found.root[found.order[_BALLS_IN_COMPONENT * size - 1]] != found.order[0]:
        return False
    rank, inside = np.empty(n, dtype=np.int64), np.zeros(n, dtype=np.bool_)
    rank[found.order[:size]], inside[found.order[:size]] = np.arange(size), True
    near = edges[np.flatnonzero(inside[edges[:, 0]])]
    keys = np.unique(np.sort(rank[near[inside[near[:, 1]]]]) @ [size, 1])
    return not is_planar(np.stack(np.divmod(keys, size), axis=1), size)


def _by_component(edges: Ints, n: int) -> Ints | None:
    root = search(edges, n).root
    (vertex_starts, vertices), (edge_starts, order) = grouped(root, n), grouped(root[edges[:, 0]], n)
    numbers, sizes = np.empty(n, dtype=np.int64), np.diff(vertex_starts)
    numbers[vertices] = np.arange(n) - vertex_starts[root[vertices]]
    around, plain = np.empty(edges.size, dtype=np.int64), np.ones(len(edges), dtype=np.bool_)

    def fill(own: Ints, rotation: Ints | None) -> bool:
        if rotation is not None:
            darts = (2 * own[:, None] + np.arange(2)).ravel()
            around[darts], plain[own] = darts[rotation], False
        return rotation is not None

    for label in np.flatnonzero(np.diff(edge_starts) >= sizes + _LEAST_EXCESS):
        own, size = order[edge_starts[label] : edge_starts[label + 1]], int(sizes[label])
        part = numbers[edges[own]]
        if (size == n or crossed_ball(part, size) is not None) and not fill(own, torus_rotation(part, size)):
            return None
    return around if fill(np.flatnonzero(plain), plane_rotation(edges[plain], n)) else None


def find_seams(edges: Ints, n: int, starts: Ints, darts: Ints) -> list[tuple[Ints, Ints]] | None:
    """By Euler's formula, a spanning tree and one of the dual leave over two edges for each handle.

    None if a component has more than one. The dual's tree takes first the edges that would close long cycles.
    """
    tree, faces = search(edges, n), np.empty_like(darts)
    faces[darts] = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    left = np.ones(len(edges), dtype=np.bool_)
    left[tree.parent[tree.parent >= 0] >> 1] = False
    others = np.flatnonzero(left)
    longest_first = others[grouped(tree.depth[edges[others]].sum(axis=1), 0)[1][::-1]]
    left[spanning_forest(faces.reshape(-1, 2), len(starts) - 1, longest_first)] = False
    cycles: dict[int, list[Ints]] = {}
    for edge in np.flatnonzero(left):
        tail, head = edges[edge].tolist()
        cycles.setdefault(tree.root[tail], []).append(np.append(np.array(tree.path(tail, head)) >> 1, edge))
    return [(own[0], own[1]) for own in cycles.values()] if all(len(own) == 2 for own in cycles.values()) else None

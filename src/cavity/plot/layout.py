"""Places for the nodes of any graph, about one unit apart. The same graph always gets the same places."""

import math
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

from cavity._core.arrays import Floats, Ints
from cavity.plot.trees import spacing, tree_layout

# Distances are matched to every node in a small graph, and to this many pivots in a large one.
_MOST_PIVOTS, _MOST_DISTANCES = 200, 500_000
_MOST_POLISHED = 80
_STEPS = 120
_CLEARANCE = 0.3
# The share of all pairs that are joined.
_DENSE = 0.7


def graph_layout(count: int, edges: Ints) -> Floats:
    """Lay out each component alone, and pack them in rows from the tallest down."""
    if not count:
        return np.empty((0, 2))
    ends = np.concatenate([edges, edges[:, ::-1]]).T.astype(np.int32)
    adjacency = csr_array((np.ones(ends.shape[1]), tuple(ends)), shape=(count, count))
    labels = connected_components(adjacency)[1]
    components = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    pieces, known = [], {b"": np.zeros((1, 2))}
    for nodes in components:
        piece = adjacency[nodes][:, nodes]
        pattern = np.stack(piece.nonzero()).tobytes()
        if pattern not in known:
            known[pattern] = _connected(piece, polished=count <= _MOST_POLISHED)
        pieces.append(known[pattern])

    boxes = np.array([np.ptp(piece, axis=0) for piece in pieces]) + 1.3
    width = max(boxes[:, 0].max(), 1.25 * math.sqrt(boxes.prod(axis=1).sum()))
    points = np.empty((count, 2))
    # Small components stack up in columns within a row, which fills the space beside a large one.
    left = right = top = y = bottom = 0.0
    for n in np.lexsort(-boxes.T):
        if y - boxes[n, 1] < bottom:
            left, y = right, top
        if left + boxes[n, 0] > width or not right:
            left = right = 0.0
            top = y = bottom
            bottom -= boxes[n, 1]
        points[components[n]] = pieces[n] - (pieces[n][:, 0].min(), pieces[n][:, 1].max()) + (left, y)
        right, y = max(right, left + boxes[n, 0]), y - boxes[n, 1]
    return points


def spread(points: Floats, gap: float, *, fixed: int = 0) -> Floats:
    """Push apart nodes that are nearer than `gap`. The first `fixed` of them stay."""
    points, random = points.copy(), np.random.default_rng(0)
    for _ in range(40):
        pairs = np.stack([np.arange(len(points)), KDTree(points).query(points, k=2)[1][:, 1]], axis=1)
        apart = points[pairs[:, 0]] - points[pairs[:, 1]] + random.normal(scale=1e-3 * gap, size=points.shape)
        lengths = np.linalg.norm(apart, axis=1, keepdims=True)
        if (lengths[fixed:] > 0.95 * gap).all():
            break
        points[fixed:] += (0.5 * np.maximum(gap / lengths - 1, 0) * apart)[fixed:]
    return points


def _connected(adjacency: Any, *, polished: bool) -> Floats:
    count = adjacency.shape[0]
    if adjacency.nnz == 2 * (count - 1):
        return tree_layout(adjacency)
    if adjacency.nnz > _DENSE * count * (count - 1):
        # Distances say nothing of a graph so dense, and on a circle no edge passes behind a node.
        angles = 2 * np.pi * np.arange(count) / count
        return np.asarray(np.stack([np.sin(angles), np.cos(angles)], axis=1) / (2 * math.sin(math.pi / count)))
    pivots, distances = _pivots(adjacency)
    # Classical scaling gives the first start.
    centred = distances**2 - (distances**2).mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    start = centred @ np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1]
    start *= distances.max() / np.ptp(start)
    random = np.random.default_rng(0)
    noises = [0.02, *[distances.max()] * 7 * polished]
    tries = [_relax(start + random.normal(scale=s, size=start.shape), adjacency, pivots, distances) for s in noises]
    points = min(tries, key=lambda found: round(found[1], 3))[0]
    points -= points.mean(axis=0)
    points = points @ np.linalg.eigh(points.T @ points)[1][:, ::-1]
    if polished and adjacency.nnz <= 6 * count:
        points = _clear_of_edges(points, *adjacency.nonzero())
    points = spread(points, min(0.7, 0.65 * np.ptp(points, axis=0).max() / math.sqrt(count)))
    return points / spacing(points)


def _clear_of_edges(points: Floats, tails: Ints, heads: Ints) -> Floats:
    """Move nodes off the edges that pass behind them, which would seem to end there."""
    z = points @ np.array([1, 1j])
    for _ in range(30):
        steps = z[heads] - z[tails] + 1e-9
        # Each node in the frame where an edge runs from 0 to 1.
        local = (z[:, None] - z[tails]) / steps
        overlaps = np.maximum(_CLEARANCE / np.abs(steps) - np.abs(local.imag), 0) * (np.abs(local.real - 0.5) < 0.45)
        pushes = 0.1j * steps * np.sign(local.imag) * overlaps
        z += pushes.sum(axis=1)
        np.subtract.at(z, tails, pushes.sum(axis=0))
    return np.stack([z.real, z.imag], axis=1)


def _pivots(adjacency: Any) -> tuple[Ints, Floats]:
    """Nodes that are each the farthest from those before, and the (nodes, pivots) distances."""
    pivots, rows, nearest = [], [], np.full(adjacency.shape[0], np.inf)
    for _ in range(min(len(nearest), _MOST_PIVOTS, _MOST_DISTANCES // len(nearest))):
        pivots.append(nearest.argmax())
        rows.append(dijkstra(adjacency, indices=pivots[-1], unweighted=True))
        nearest = np.minimum(nearest, rows[-1])
    return np.array(pivots), np.stack(rows, axis=1)


def _relax(start: Floats, adjacency: Any, pivots: Ints, distances: Floats) -> tuple[Floats, float]:
    """Lower the stress Σ (|z_i - z_j| - d_ij)² / d_ij² over edges and pivots. Return the places and that stress."""
    count, (tails, heads) = len(start), adjacency.nonzero()
    # A pivot stands for count / len(pivots) nodes, but one nearby for little more than itself.
    weights = np.where(distances > 1, np.minimum(distances, count / len(pivots)) / np.maximum(distances, 1) ** 2, 0)
    totals = (weights.sum(axis=1) + np.bincount(tails))[:, None]
    weights, reach = weights.astype(np.float32), (weights * distances).astype(np.float32)
    points, previous = start.astype(np.float32), start.astype(np.float32)
    for step in range(_STEPS):
        x, y = points.T
        lengths = np.sqrt((x[:, None] - x[pivots]) ** 2 + (y[:, None] - y[pivots]) ** 2 + np.float32(1e-9))
        pushes = reach / lengths
        along = points[tails] - points[heads]
        bond_lengths = np.hypot(*along.T) + 1e-9
        wanted = (weights - pushes) @ points[pivots] + pushes.sum(axis=1, keepdims=True) * points
        wanted += np.stack([np.bincount(tails, z) for z in (points[heads] + along / bond_lengths[:, None]).T], axis=1)
        momentum = 0.7 * (step < _STEPS - 20) * (points - previous)
        points, previous = (points + 0.8 * (wanted / totals - points) + momentum).astype(np.float32), points
    return points.astype(np.float64), float(
        (weights * (lengths - distances) ** 2).sum() + ((bond_lengths - 1) ** 2).sum()
    )

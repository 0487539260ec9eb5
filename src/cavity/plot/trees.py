"""Places for the nodes of a tree, with no edges crossing."""

import math
from typing import Any

import numpy as np
from scipy.sparse.csgraph import breadth_first_order
from scipy.spatial import KDTree

from cavity._core.arrays import Floats

_LONGEST_ROW = 12


def tree_layout(adjacency: Any) -> Floats:
    """Wind a path in rows. Hang any other tree from its centre, in levels or in rings, whichever leaves more room."""
    end = breadth_first_order(adjacency, 0)[0][-1]
    order, parents = breadth_first_order(adjacency, end)
    longest = [order[-1]]
    while longest[-1] != end:
        longest.append(parents[longest[-1]])
    if len(longest) == len(order):
        return _winding(len(order))[np.argsort(order if order[0] < order[-1] else order[::-1])]

    order, parents = breadth_first_order(adjacency, longest[len(longest) // 2])
    children: list[list[int]] = [[] for _ in order]
    depths = np.zeros(len(order))
    for node in order[1:]:
        children[parents[node]].append(node)
        depths[node] = depths[parents[node]] + 1
    candidates = [arrange(order.tolist(), children, depths) for arrange in (_levels, _rings)]
    spaced = [points / spacing(points) for points in candidates]
    return min(spaced, key=lambda points: np.ptp(points, axis=0).max())


def spacing(points: Floats) -> float:
    """The distance from a node to the next, where nodes are closest but for a few."""
    distinct = np.unique(points, axis=0)
    if len(distinct) < 2:
        return 1.0
    return float(np.quantile(KDTree(distinct).query(distinct, k=2)[0][:, 1], 0.1, method="lower"))


def _winding(count: int) -> Floats:
    width = max(_LONGEST_ROW, math.ceil(1.5 * math.sqrt(count)))
    row, column = np.divmod(np.arange(count), width)
    return np.stack([np.where(row % 2, width - 1 - column, column), -1.3 * row], axis=1)


def _levels(order: list[int], children: list[list[int]], depths: Floats) -> Floats:
    """Reingold and Tilford's layout: push sibling subtrees together until their outlines touch."""
    x = np.zeros(len(order))
    outlines: dict[int, Floats] = {}  # The least and greatest x at each depth of a subtree, from its root.
    for node in reversed(order):
        outline = np.empty((0, 2))
        for child in children[node]:
            added = outlines.pop(child)
            shared = min(len(outline), len(added))
            x[child] = (outline[:shared, 1] - added[:shared, 0]).max(initial=-1) + 1
            added = added + x[child]
            both = np.stack([outline[:shared, 0], added[:shared, 1]], axis=1)
            outline = np.concatenate([both, outline[shared:], added[shared:]])
        middle = outline[:1].sum() / 2
        x[children[node]] -= middle
        outlines[node] = np.concatenate([np.zeros((1, 2)), outline - middle])
    for node in order:
        x[children[node]] += x[node]
    return np.stack([x, -depths * max(1, 0.65 * np.ptp(x) / depths.max())], axis=1)


def _rings(order: list[int], children: list[list[int]], depths: Floats) -> Floats:
    """Eades's layout: each subtree gets a wedge by its number of leaves."""
    leaves, angles, wedges = np.ones(len(order)), np.zeros(len(order)), np.full(len(order), 2 * np.pi)
    for node in reversed(order):
        leaves[node] = max(1, leaves[children[node]].sum())
    for node in order:
        below, depth = children[node], depths[node]
        # An edge that dipped inside its parent's ring could cross another.
        wedge = min(wedges[node], 2 * math.acos(depth / (depth + 1))) if depth else wedges[node]
        wedges[below] = wedge * leaves[below] / leaves[node]
        angles[below] = angles[node] - wedge / 2 + np.cumsum(wedges[below]) - wedges[below] / 2
    return np.stack([depths * np.cos(angles), depths * np.sin(angles)], axis=1)

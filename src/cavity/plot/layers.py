"""Places for the nodes of a directed acyclic graph, in layers with every arrow pointing down."""

import math
from graphlib import TopologicalSorter
from itertools import pairwise

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.sparse import csr_array

from cavity._core.arrays import Floats, Ints


def assign_layers(count: int, arrows: Ints, *, widest: int) -> Ints:
    """Put each node below its parents, with at most `widest` in a layer, and keep the arrows short."""
    parents: list[list[int]] = [[] for _ in range(count)]
    children: list[list[int]] = [[] for _ in range(count)]
    for parent, child in arrows.tolist():
        parents[child].append(parent)
        children[parent].append(child)
    order = list(TopologicalSorter(dict(enumerate(parents))).static_order())
    layers, filled = np.zeros(count, dtype=np.int64), np.zeros(count, dtype=np.int64)
    # Leaves come last, since nothing has to move when they are pushed down.
    for node in sorted(order, key=lambda node: (not children[node], not parents[node] and not children[node])):
        layer = layers[parents[node]].max(initial=-1) + 1
        layers[node] = layer + np.argmax(filled[layer:] < widest)
        filled[layers[node]] += 1
    for node in reversed(order):
        if len(children[node]) > len(parents[node]):
            filled[layers[node]] -= 1
            layers[node] = np.flatnonzero(filled[: layers[children[node]].min()] < widest)[-1]
            filled[layers[node]] += 1
    return np.unique(layers, return_inverse=True)[1]


def add_waypoints(layers: Ints, arrows: Ints) -> tuple[Ints, list[list[int]]]:
    """Give each arrow a node of its own in every layer that it passes. Return all layers, and each arrow's nodes."""
    extended, routes = layers.tolist(), []
    for parent, child in arrows.tolist():
        passed = range(layers[parent] + 1, layers[child])
        routes.append([parent, *range(len(extended), len(extended) + len(passed)), child])
        extended += passed
    return np.array(extended), routes


def arrange(layers: Ints, routes: list[list[int]], widths: Floats) -> Floats:
    """Each node's x: sort the layers by their neighbours' mean for few crossings, then straighten the arrows."""
    count = len(layers)
    tails, heads = np.array([step for route in routes for step in pairwise(route)], dtype=np.int64).reshape(-1, 2).T
    above = csr_array((np.ones(len(tails)), (heads, tails)), shape=(count, count))
    rows = [np.flatnonzero(layers == layer) for layer in range(layers.max() + 1)]
    down, up, both = ([(row, links[row]) for row in rows] for links in (above, above.T.tocsr(), above + above.T))
    gaps = [np.flatnonzero(layers[heads] == layer) for layer in range(1, len(rows))]

    def sweep(x: Floats, neighbours: list[tuple[Ints, csr_array]], *, reorder: bool) -> None:
        for row, links in neighbours:
            degrees = np.diff(links.indptr)
            wanted = np.where(degrees > 0, links @ x / np.maximum(degrees, 1), x[row])
            order = np.lexsort([x[row], wanted * reorder])
            packed = np.cumsum(widths[row[order]]) - widths[row[order]] / 2
            if reorder:
                x[row[order]] = packed - widths[row].sum() / 2
            else:
                fitted = isotonic_regression(wanted[order] - packed, weights=degrees[order] + 0.01).x
                x[row[order]] = packed + fitted.clip(0, room - widths[row].sum())

    def crossings(x: Floats) -> int:
        ends = ((x[tails[gap]], x[heads[gap]]) for gap in gaps)
        return sum(int(np.count_nonzero((top[:, None] < top) & (low[:, None] > low))) for top, low in ends)

    room = 1.15 * np.bincount(layers, widths).max()
    random, best, fewest = np.random.default_rng(0), np.zeros(count), math.inf
    for attempt in range(np.clip(200 // len(rows), 1, 20)):
        x = random.random(count) if attempt else np.arange(count, dtype=np.float64)
        for neighbours in (down, up[::-1]) * 4:
            sweep(x, neighbours, reorder=True)
            if (found := crossings(x)) < fewest:
                best, fewest = x.copy(), found
        if not fewest:
            break
    best += room / 2
    for neighbours in (both, both[::-1]) * 6:
        sweep(best, neighbours, reorder=False)
    return best

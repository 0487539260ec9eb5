"""Graphs to put spins on. Each function returns an array with a row for each edge, of vertices 0 to n - 1."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from cavity._core.arrays import Ints, Seed, generator, non_negative, whole_number
from cavity._core.jit import kernel

__all__ = ["chain", "erdos_renyi", "lattice", "random_hypergraph", "random_regular", "random_tree"]


def chain(n: int, *, periodic: bool = False) -> Ints:
    """A path, or a ring.

    Parameters
    ----------
    n : int
        The number of vertices.
    periodic : bool, default False
        Join the last vertex to the first.

    Returns
    -------
    ndarray
        The edges, as an (m, 2) array of vertices.

    Examples
    --------
    >>> chain(3).tolist()
    [[0, 1], [1, 2]]
    """
    return lattice((whole_number(n, "n"),), periodic=periodic)


def lattice(shape: int | Sequence[int], *more_sides: int, periodic: bool = False) -> Ints:
    """A grid in any dimension, as `lattice((4, 5))` or `lattice(4, 5)`. Sites are numbered row by row.

    Parameters
    ----------
    shape : int or tuple of int
        The lengths of the sides, or of the first.
    *more_sides : int
        The lengths of the others.
    periodic : bool, default False
        Wrap every side longer than 2. Shorter sides would only repeat an edge or make a self-loop.

    Returns
    -------
    ndarray
        The edges, as an (m, 2) array of sites.

    Examples
    --------
    >>> len(lattice((4, 5))), len(lattice((4, 5), periodic=True))
    (31, 40)
    """
    given = [*(shape if isinstance(shape, Sequence | np.ndarray) else [shape]), *more_sides]
    sides = [whole_number(side, "shape") for side in given]
    sites = np.arange(math.prod(sides)).reshape(sides)
    # A site's edges stay together, which keeps a sweep's memory accesses close.
    edges = np.empty((*sides, len(sides), 2), dtype=np.int64)
    present = np.ones((*sides, len(sides)), dtype=bool)
    for axis, side in enumerate(sides):
        edges[..., axis, 0] = sites
        edges[..., axis, 1] = np.roll(sites, -1, axis)
        if not (periodic and side > 2):
            np.moveaxis(present[..., axis], axis, 0)[-1:] = False
    edges = edges.reshape(-1, 2)
    return edges if present.all() else np.compress(present.ravel(), edges, axis=0)


def random_tree(n: int, *, rng: Seed = None) -> Ints:
    """A tree drawn uniformly from the n^(n-2) labelled trees.

    Parameters
    ----------
    n : int
        The number of vertices.
    rng : int or numpy.random.Generator, optional
        The seed, or the source of random numbers.

    Returns
    -------
    ndarray
        The edges, as an (n - 1, 2) array of vertices.
    """
    if whole_number(n, "n") < 2:
        return np.empty((0, 2), dtype=np.int64)
    code = generator(rng).integers(n, size=n - 2)
    edges = np.empty((n - 1, 2), dtype=np.int64)
    _decode_pruefer(code, np.bincount(code, minlength=n), edges)
    return edges


def random_regular(n: int, degree: int, *, rng: Seed = None) -> Ints:
    """A random simple graph in which every vertex has the same number of neighbours.

    Stubs are paired at random, and the few self-loops and repeats are then swapped with random edges. For a fixed
    degree the law tends to the uniform one as n grows.

    Parameters
    ----------
    n : int
        The number of vertices.
    degree : int
        The neighbours of each.
    rng : int or numpy.random.Generator, optional
        The seed, or the source of random numbers.

    Returns
    -------
    ndarray
        The edges, as an (m, 2) array of vertices.
    """
    n, degree = whole_number(n, "n"), whole_number(degree, "degree")
    if degree >= max(n, 1) or n * degree % 2:
        raise ValueError(f"degree must be below n, and n × degree even, not n = {n} and degree = {degree}")
    random = generator(rng)
    if 2 * degree >= n > 0:
        # Swaps seldom succeed in a dense graph, so draw its complement.
        joined = np.triu(np.ones((n, n), dtype=bool), 1)
        joined[*random_regular(n, n - 1 - degree, rng=random).T] = False
        return np.argwhere(joined)
    while True:
        edges = np.sort(random.permutation(np.repeat(np.arange(n), degree)).reshape(-1, 2), axis=1)
        if _swap_away_faults(edges, n, random):
            return edges[np.lexsort(edges.T[::-1])]


def erdos_renyi(n: int, mean_degree: float, *, rng: Seed = None) -> Ints:
    """A random graph with each edge present independently.

    Parameters
    ----------
    n : int
        The number of vertices. Some may get no edge, so pass `n=` when building a model on the graph.
    mean_degree : float
        Each edge has probability mean_degree / (n - 1).
    rng : int or numpy.random.Generator, optional
        The seed, or the source of random numbers.

    Returns
    -------
    ndarray
        The edges, as an (m, 2) array of vertices.
    """
    n, mean_degree = whole_number(n, "n"), non_negative(mean_degree, "mean_degree")
    if mean_degree > max(n - 1, 0):
        raise ValueError(f"mean_degree must be at most n - 1 = {n - 1}, not {mean_degree}")
    random, pairs = generator(rng), n * (n - 1) // 2
    count = random.binomial(pairs, mean_degree / max(n - 1, 1))
    chosen = np.sort(random.choice(pairs, size=count, replace=False, shuffle=False))
    # The pairs (i, j) with i < j are numbered j (j - 1) / 2 + i.
    firsts = np.arange(n) * (np.arange(n) - 1) // 2
    larger = np.searchsorted(firsts, chosen, side="right") - 1
    return np.stack([chosen - firsts[larger], larger], axis=1)


def random_hypergraph(n: int, m: int, k: int, *, rng: Seed = None) -> Ints:
    """Independent random edges of k different vertices each: the scopes of random k-SAT or k-XORSAT.

    Parameters
    ----------
    n : int
        The number of vertices. Some may be in no edge.
    m : int
        The number of edges. Two may happen to be the same.
    k : int
        The vertices in each, which come in random order.
    rng : int or numpy.random.Generator, optional
        The seed, or the source of random numbers.

    Returns
    -------
    ndarray
        The edges, as an (m, k) array of vertices.

    Examples
    --------
    >>> random_hypergraph(100, 420, 3, rng=0).shape
    (420, 3)
    """
    n, m, k = whole_number(n, "n"), whole_number(m, "m"), whole_number(k, "k", least=1)
    if k > n:
        raise ValueError(f"k must be at most n = {n}, not {k}")
    random = generator(rng)
    if k * k <= n:
        # Most rows have no repeat, so it is enough to draw the others again.
        edges, faulty = np.empty((m, k), dtype=np.int64), np.arange(m)
        while len(faulty):
            edges[faulty] = drawn = random.integers(n, size=(len(faulty), k))
            faulty = faulty[(np.diff(np.sort(drawn, axis=1), axis=1) == 0).any(axis=1)]
        return edges
    return np.array([random.choice(n, k, replace=False) for _ in range(m)], dtype=np.int64).reshape(m, k)


def _swap_away_faults(edges: Ints, n: int, random: np.random.Generator) -> bool:
    """Rewire self-loops and repeats in place, keeping all degrees. Return False on getting stuck."""
    keys = edges[:, 0] * n + edges[:, 1]
    order = np.argsort(keys, kind="stable")
    original = keys[order]
    added: Counter[int] = Counter()

    def copies(a: int, b: int) -> int:
        key = a * n + b
        return int(original.searchsorted(key + 1) - original.searchsorted(key)) + added[key]

    for faulty in np.union1d(np.flatnonzero(edges[:, 0] == edges[:, 1]), order[1:][np.diff(original) == 0]):
        a, b = edges[faulty].tolist()
        if a != b and copies(a, b) == 1:
            continue
        for _ in range(1000):
            other = random.integers(len(edges))
            c, d = edges[other].tolist()
            ends = (c, d) if random.random() < 0.5 else (d, c)
            new = [sorted(pair) for pair in zip((a, b), ends, strict=True)]
            if new[0] != new[1] and all(i != j and not copies(i, j) for i, j in new):
                break
        else:
            return False
        added.subtract([a * n + b, c * n + d])
        added.update(i * n + j for i, j in new)
        edges[[faulty, other]] = new
    return True


@kernel
def _decode_pruefer(code: Ints, children: Ints, edges: Ints) -> None:
    """Join the smallest leaf to the next vertex of the code, until two vertices remain."""
    scanned = 0
    while children[scanned]:
        scanned += 1
    leaf = scanned
    for step, parent in enumerate(code):
        edges[step, 0], edges[step, 1] = parent, leaf
        children[parent] -= 1
        if children[parent] == 0 and parent < scanned:
            leaf = parent
        else:
            scanned += 1
            while children[scanned]:
                scanned += 1
            leaf = scanned
    edges[-1, 0], edges[-1, 1] = len(children) - 1, leaf

from collections import Counter

import networkx as nx
import numpy as np
import pytest

import cavity as cv


def simple_graph(edges):
    graph = nx.Graph(edges.tolist())
    assert graph.number_of_edges() == len(edges)
    assert not nx.number_of_selfloops(graph)
    return graph


@pytest.mark.parametrize("shape", [(5,), (3, 4), (2, 5), (3, 3, 4)])
@pytest.mark.parametrize("periodic", [False, True])
def test_lattice_is_networkx_grid(shape, periodic):
    expected = nx.grid_graph(shape, periodic=periodic)
    assert nx.is_isomorphic(simple_graph(cv.graphs.lattice(shape, periodic=periodic)), expected)


def test_random_trees_are_uniform(rng):
    assert nx.is_tree(simple_graph(cv.graphs.random_tree(500, rng=0)))
    counts = Counter(frozenset(map(frozenset, cv.graphs.random_tree(4, rng=rng).tolist())) for _ in range(3200))
    assert len(counts) == 16
    assert 140 < min(counts.values()) <= max(counts.values()) < 260


@pytest.mark.parametrize(("n", "degree"), [(4, 3), (6, 2), (10, 4), (12, 9), (1000, 3), (200, 40)])
def test_random_regular_graphs_are_regular(n, degree):
    for seed in range(5):
        graph = simple_graph(cv.graphs.random_regular(n, degree, rng=seed))
        assert dict(graph.degree) == dict.fromkeys(range(n), degree)


def test_erdos_renyi_has_poisson_degrees():
    edges = cv.graphs.erdos_renyi(20_000, 3.0, rng=0)
    simple_graph(edges)
    degrees = np.bincount(edges.ravel(), minlength=20_000)
    assert (degrees.mean(), degrees.var()) == pytest.approx((3, 3), rel=0.05)
    assert np.array_equal(edges, cv.graphs.erdos_renyi(20_000, 3.0, rng=0))
    assert len(cv.graphs.erdos_renyi(5, 4, rng=0)) == 10


@pytest.mark.parametrize("n", [0, 1])
def test_tiny_graphs_have_no_edges(n):
    graphs = cv.graphs
    for edges in (
        graphs.chain(n),
        graphs.random_tree(n),
        graphs.random_regular(n, 0),
        graphs.erdos_renyi(n, 0),
    ):
        assert edges.shape == (0, 2)


def test_impossible_degrees_are_refused():
    with pytest.raises(ValueError, match="even"):
        cv.graphs.random_regular(5, 3)

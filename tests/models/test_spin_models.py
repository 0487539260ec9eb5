import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import cavity as cv


def test_ising_energy_with_terms_of_mixed_order(rng):
    terms, couplings, fields = [(0, 1), (1, 2, 3), (3, 0), (4,)], rng.normal(size=4), rng.normal(size=6)
    states = rng.integers(2, size=(20, 6))
    spins = 1 - 2 * states
    expected = sum(j * spins[:, list(term)].prod(axis=1) for term, j in zip(terms, couplings, strict=True))
    model = cv.ising(terms, couplings, fields=fields, n=6)
    assert_allclose(model.log_weight(states), expected + spins @ fields)


def test_potts_energy(rng):
    edges, couplings, fields = cv.graphs.lattice((3, 3)), rng.normal(size=12), rng.normal(size=(9, 4))
    x = rng.integers(4, size=9)
    expected = couplings @ (x[edges[:, 0]] == x[edges[:, 1]]) + fields[np.arange(9), x].sum()
    assert cv.potts(edges, couplings, q=4, fields=fields).log_weight(x) == pytest.approx(expected)


def test_a_repeated_edge_adds_its_couplings():
    bonds = cv.ising([[0, 1], [1, 2], [1, 0]], [1.0, 2.0, 0.5]).factors[0]
    assert (bonds.scopes.tolist(), bonds.couplings.tolist()) == ([[0, 1], [1, 2]], [1.5, 2.0])
    assert cv.ising([[0, 1, 2], [2, 0, 1]], 1.0).factors[0].couplings.tolist() == [2.0]


def test_graphs_and_matrices_give_the_same_model(rng):
    edges, couplings = cv.graphs.lattice((2, 3)), rng.normal(size=7)
    graph = nx.Graph()
    graph.add_node(6)
    graph.add_weighted_edges_from((i, j, w) for (i, j), w in zip(edges.tolist(), couplings, strict=True))
    upper = sparse.coo_array((couplings, edges.T), shape=(7, 7))
    states = rng.integers(2, size=(20, 7))
    for source in (graph, upper, upper.T.tocsr(), sparse.csr_matrix(upper + upper.T)):
        assert_allclose(cv.ising(source).log_weight(states), cv.ising(edges, couplings, n=7).log_weight(states))
        assert_allclose(
            cv.potts(source, q=2).log_weight(states), cv.potts(edges, couplings, q=2, n=7).log_weight(states)
        )


def test_graph_nodes_become_names():
    model = cv.ising(nx.grid_2d_graph(1, 3), 0.5, fields={(0, 0): 50.0})
    post = cv.infer(model)
    assert post.marginal((0, 1))[0] == pytest.approx((1 + np.tanh(0.5)) / 2)
    assert post.correlation((0, 1), [(0, 2)]) == pytest.approx([np.tanh(0.5) / np.cosh(0.5) ** 2])


def test_spins_without_edges():
    assert cv.infer(cv.ising([], [], fields=0.3, n=4)).log_z == pytest.approx(4 * np.log(2 * np.cosh(0.3)))


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        (([[0, 0]], 1), {}, ValueError, "self-loop"),
        (([[0, -1]], 1), {}, ValueError, r"edges\[0, 1\] is -1"),
        (([[0.0, 1.5]], 1), {}, TypeError, "edges must hold integer"),
        (([0, 1], 1), {}, ValueError, "edges must have shape"),
        (([[0, 1]], [np.nan]), {}, ValueError, r"couplings\[0\] is nan"),
        (([[0, 1]], [1, 2]), {}, ValueError, "couplings must be one number or 1"),
        (([[0, 1]], 1), {"fields": [1, 2, 3]}, ValueError, "fields must be one number or 2"),
        (([[0, 5]], 1), {"n": 3}, ValueError, "n is 3"),
        ((sparse.csr_array([[0, 1.0], [2, 0]]),), {}, ValueError, "symmetric or triangular"),
        ((sparse.eye_array(2),), {}, ValueError, "self-loop"),
        ((nx.DiGraph([(0, 1)]),), {}, ValueError, "directed"),
    ],
)
def test_bad_spin_models_are_refused(arguments, options, error, message):
    with pytest.raises(error, match=message):
        cv.ising(*arguments, **options)


@pytest.mark.parametrize("n", [5, 8])
@pytest.mark.parametrize("beta", [0.0, 1.0])
def test_potts_bonds_of_minus_infinity_count_the_colourings_of_a_ring(n, beta):
    edges = cv.graphs.chain(n, periodic=True)
    both_ways = {pair: -np.inf for i, j in edges.tolist() for pair in ((i, j), (j, i))}
    for model in (cv.potts(edges, -np.inf, q=3), cv.potts(both_ways, q=3), cv.potts([*edges, (1, 0)], -np.inf, q=3)):
        assert cv.infer(model, beta=beta).log_z == pytest.approx(np.log(2**n + 2 * (-1) ** n))
    assert (cv.partition_function(cv.potts(edges, -np.inf, q=2)).log_z == -np.inf) == bool(n % 2)


def test_no_other_coupling_may_be_infinite():
    for build in (lambda: cv.potts([[0, 1]], np.inf, q=3), lambda: cv.ising([[0, 1]], -np.inf)):
        with pytest.raises(ValueError, match=r"couplings is -?inf"):
            build()

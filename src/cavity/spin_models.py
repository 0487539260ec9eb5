"""Ising and Potts models from edges, networkx graphs and sparse matrices."""

import sys
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cavity._core.arrays import MOST_VARIABLES, Floats, Indices, finite_array, require, whole_number
from cavity.factors.block import Block, one_or_each, scope_array
from cavity.factors.ising import Ising
from cavity.factors.potts import Potts
from cavity.factors.table import Table
from cavity.model import Model, first_repeat, require_model
from cavity.plan.repeats import first_with_same_variables

Fields = ArrayLike | Mapping[Any, ArrayLike]


def ising(edges: Any, couplings: ArrayLike | None = None, *, fields: Fields = 0.0, n: int | None = None) -> Model:
    """The model with E = -Σ J_ij s_i s_j - Σ h_i s_i, where state 0 is spin +1.

    `edges` is an (m, p) array of spins (p > 2 for p-spin terms; a list may mix orders), a networkx graph or a
    SciPy sparse matrix. `couplings` is one number or one for each edge. It defaults to a graph's `weight`
    attributes or a matrix's entries, and else to 1. A repeated edge adds its couplings. `fields` is one
    number, one for each spin, or a dict. `n` is the number of spins, if the last ones have no edge.

    >>> ising([[0, 1], [1, 2]], [1.0, -2.0], fields=0.5).log_weight([0, 0, 1])
    3.5
    """
    graph = _read_graph(edges, couplings, n)
    blocks: list[Block] = [Ising(*terms) for terms in graph.terms]
    strengths = graph.per_site(fields, ())
    if one_or_each(strengths, graph.size, "fields").any():
        blocks.append(Ising(graph.sites(), strengths))
    return graph.model(2, blocks)


def potts(
    edges: Any,
    couplings: ArrayLike | None = None,
    *,
    q: int,
    fields: Fields | None = None,
    n: int | None = None,
) -> Model:
    """The model with E = -Σ J_ij [x_i = x_j] - Σ h_i(x_i), on q states.

    The arguments are those of `ising`, with pairs only. `fields` has shape (q,) or (n, q), or is a dict.

    >>> potts([[0, 1], [1, 2]], 2.0, q=3).log_weight([2, 2, 0])
    2.0
    """
    q = whole_number(q, "q", least=1)
    graph = _read_graph(edges, couplings, n)
    if any(scopes.shape[1] != 2 for scopes, _ in graph.terms):
        raise ValueError("edges must be pairs in a Potts model")
    blocks: list[Block] = [Potts(*terms) for terms in graph.terms]
    if fields is not None:
        strengths = graph.per_site(fields, (q,))
        if strengths.shape not in ((q,), (graph.size, q)):
            raise ValueError(f"fields must have shape ({q},) or ({graph.size}, {q}), not {strengths.shape}")
        blocks.append(Table(graph.sites(), log_values=strengths))
    return graph.model(q, blocks)


def cut_weight(model: Model, states: ArrayLike) -> Any:
    """The total weight w = -J of the bonds whose spins differ, for state indices of shape (n,) or (rows, n).

    The model must have Ising pairs only, as that of a max-cut file does. Its ground state is the largest cut.

    >>> cut_weight(ising([[0, 1], [1, 2], [0, 2]], [-1.0, -2.0, -4.0]), [0, 0, 1])
    6.0
    """
    require_model(model)
    for block in model.factors:
        if not isinstance(block, Ising) or block.arity != 2:
            raise ValueError(f"model must have Ising pairs only, with no fields or constant, but it has {block!r}")
    return (model.log_weight(states) - model.log_weight(np.zeros(len(model.variables), dtype=np.int32))) / 2


def nonzero_terms(positions: Indices, couplings: Floats) -> list[Block]:
    """A block of Ising terms with repeats added, or none. Zeros are left out, since they would widen the graph."""
    positions, couplings = _add_repeats(positions, couplings)
    kept = couplings != 0
    block = Ising(positions[kept], couplings[kept])
    return [block.unchecked(block.scopes, block.shape, block.log_levels)] if len(block) else []


@dataclass(frozen=True)
class _Graph:
    size: int
    names: list[Hashable] | None
    terms: list[tuple[Indices, Floats]]

    def sites(self) -> Indices:
        return np.arange(self.size, dtype=np.int32)[:, None]

    def model(self, q: int, blocks: list[Block]) -> Model:
        variables = np.full(self.size, q) if self.names is None else dict.fromkeys(self.names, q)
        return Model(variables, [block.unchecked(block.scopes, block.shape, block.log_levels) for block in blocks])

    def per_site(self, fields: Fields, shape: tuple[int, ...]) -> Floats:
        if not isinstance(fields, Mapping):
            return finite_array(fields, "fields")
        sites, strengths = self.model(1, []), np.zeros((self.size, *shape))
        for site, field in fields.items():
            strength = finite_array(field, f"fields[{site!r}]")
            if strength.shape != shape:
                raise ValueError(f"fields[{site!r}] must have shape {shape}, not {strength.shape}")
            strengths[sites.index(site)] = strength
        return strengths


def _read_graph(edges: Any, couplings: ArrayLike | None, n: int | None) -> _Graph:
    # Whoever holds one of these objects has imported its library, so neither is a dependency.
    networkx, sparse = sys.modules.get("networkx"), sys.modules.get("scipy.sparse")
    names, size, weights = None, 0, 1.0
    if networkx is not None and isinstance(edges, networkx.Graph):
        size = len(edges)
        edges, weights, names = _from_networkx(edges)
    elif sparse is not None and sparse.issparse(edges):
        size = edges.shape[0]
        edges, weights = _from_matrix(sparse, edges)

    by_order = _split_by_order(edges)
    count = sum(len(scopes) for _, scopes in by_order)
    strengths = finite_array(weights if couplings is None else couplings, "couplings")
    one_or_each(strengths, count, "couplings")
    terms = [
        _add_repeats(_checked_sites(scopes, names), strengths[rows] if strengths.ndim else strengths)
        for rows, scopes in by_order
        if len(scopes)
    ]
    size = max([size, *(int(scopes.max()) + 1 for scopes, _ in terms)])
    if n is not None:
        if whole_number(n, "n") < size or (names is not None and n != size) or n > MOST_VARIABLES:
            raise ValueError(f"n is {n}, but the graph has {size} vertices")
        size = n
    return _Graph(size, names, terms)


def _from_networkx(graph: Any) -> tuple[Any, Any, list[Hashable] | None]:
    if graph.is_directed():
        raise ValueError("edges is a directed graph; convert it with to_undirected()")
    numbered = set(graph) == set(range(len(graph)))
    position = {node: int(node) if numbered else number for number, node in enumerate(graph)}
    weighted = list(graph.edges(data="weight", default=1.0))
    pairs = np.array([(position[a], position[b]) for a, b, _ in weighted], dtype=np.int64).reshape(-1, 2)
    return pairs, [weight for _, _, weight in weighted], None if numbered else list(graph)


def _from_matrix(sparse: Any, matrix: Any) -> tuple[Any, Any]:
    """Read each pair's coupling once, from either triangle or from both if they agree."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"edges must be a square matrix, not one of shape {matrix.shape}")
    entries = sparse.coo_array(matrix, copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    pairs, weights = np.sort(np.stack([entries.row, entries.col], axis=1), axis=1), entries.data
    _, first, same = np.unique(pairs @ [matrix.shape[0], 1], return_index=True, return_inverse=True)
    unequal = ~np.isclose(weights, weights[first][same], rtol=1e-12, atol=0, equal_nan=True)
    if unequal.any():
        i, j = pairs[unequal.argmax()]
        raise ValueError(f"edges[{i}, {j}] differs from edges[{j}, {i}]; give a symmetric or triangular matrix")
    return pairs[first], weights[first]


def _split_by_order(edges: Any) -> list[tuple[Any, Any]]:
    """Return the row numbers and the scopes of the terms of each order."""
    if not hasattr(edges, "__array__") and hasattr(edges, "__iter__") and not isinstance(edges, str):
        edges = list(edges)
        orders = np.array([len(edge) if hasattr(edge, "__len__") else -1 for edge in edges])
        if len(set(orders.tolist())) != 1 and (orders > 0).all():
            groups = (np.flatnonzero(orders == order) for order in np.unique(orders))
            return [(rows, scope_array([edges[row] for row in rows], "edges")) for rows in groups]
    if hasattr(edges, "__len__") and len(edges) == 0:
        return []
    scopes = edges if isinstance(edges, np.ndarray) and edges.ndim == 2 else scope_array(edges, "edges")
    if np.ndim(edges) != 2 or scopes.shape[1] == 0:
        raise ValueError(f"edges must have shape (m, p), not {np.shape(edges)}")
    return [(slice(None), scopes)]


def _checked_sites(scopes: Any, names: list[Hashable] | None) -> Indices:
    if scopes.dtype.kind not in "iu":
        raise TypeError(f"edges must hold integer vertex numbers, not {scopes.dtype.name} values")
    if not 0 <= int(scopes.min()) <= int(scopes.max()) < MOST_VARIABLES:
        valid = (scopes >= 0) & (scopes < np.int64(MOST_VARIABLES))
        require(scopes, valid, "edges", f"vertices are numbered from 0 to {MOST_VARIABLES - 1}")
    if (row := first_repeat(scopes)) is not None:
        edge = [site if names is None else names[site] for site in scopes[row].tolist()]
        raise ValueError(f"edges holds the self-loop {edge}")
    return np.ascontiguousarray(scopes, dtype=np.int32)


def _add_repeats(scopes: Indices, strengths: Floats) -> tuple[Indices, Floats]:
    first = first_with_same_variables(scopes)
    if first is None:
        return scopes, strengths
    kept = first == np.arange(len(scopes))
    totals = np.bincount(first, np.broadcast_to(strengths, len(scopes)), len(scopes))
    return scopes[kept], totals[kept].astype(np.float64)

"""A spin model's terms, from edges in any of the forms that users hold them in."""

import sys
from collections.abc import Hashable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from cavity._core.arrays import MOST_VARIABLES, Floats, Indices, finite_array, require, whole_number
from cavity._core.labelled import (
    Axis,
    Labelled,
    Labels,
    axis_of,
    integers,
    is_graph_view,
    labelled,
    listed,
    plain_array,
)
from cavity.factors.block import log_weight_array, one_or_each, scope_array
from cavity.models.mirrored import mirroring
from cavity.models.model import first_repeat
from cavity.models.repeats import first_with_same_variables

_WEIGHT_COLUMNS = {"weight", "weights", "w", "coupling", "couplings"}


class Interactions(NamedTuple):
    """`terms` has the scopes and the couplings of each order. `names` is None if the sites are numbered."""

    size: int
    names: list[Hashable] | None
    terms: list[tuple[Indices, Floats]]


class _Edges(NamedTuple):
    """`scopes` lists the sites of each edge, by number unless `vertices_are_labels`.

    `rows` are the labels of a DataFrame's rows. A `matrix_like` source lists each bond in both directions when it means
    a symmetric matrix.
    """

    scopes: Any
    weights: Any = 1.0
    names: list[Hashable] | None = None
    size: int = 0
    rows: Labels | None = None
    matrix_like: bool = False
    vertices_are_labels: bool = False


def read_interactions(edges: Any, couplings: Any, n: int | None, *, hard: bool = False) -> Interactions:
    """With `hard`, a coupling may be -inf."""
    source = _read_edges(edges, weighted=couplings is None)
    if source.vertices_are_labels:
        source = _numbered(source, by_value=n is not None)
    by_order = [(rows, _checked_sites(scopes, source.names)) for rows, scopes in _split_by_order(source.scopes)]
    count = sum(len(scopes) for _, scopes in by_order)
    given = labelled(source.weights if couplings is None else couplings, "couplings")
    if isinstance(edges, set | frozenset) and given.values.ndim and not given.named:
        raise TypeError("edges is a set, which has no order for the couplings to follow; use a list or {edge: J}")
    labels = given.labels[0] if given.labels else None
    in_step = labels is None or (source.rows is not None and list(source.rows.each) == list(labels.each))
    ordered = given.values if labels is None or in_step else given.along([_edge_axis(source, labels)], "couplings")
    strengths = (log_weight_array if hard else finite_array)(ordered, "couplings")
    one_or_each(strengths, count, "couplings")
    terms = [(scopes, strengths[rows] if strengths.ndim else strengths) for rows, scopes in by_order]
    terms = [add_repeats(*(_one_direction(*own, source.names) if source.matrix_like else own)) for own in terms]
    size = max([source.size, len(source.names or ()), *(int(scopes.max()) + 1 for scopes, _ in terms)])
    if n is not None:
        if whole_number(n, "n") < size or (source.names is not None and n != size) or n > MOST_VARIABLES:
            raise ValueError(f"n is {n}, but the graph has {size} vertices")
        size = n
    return Interactions(size, source.names, terms)


def _one_direction(scopes: Indices, strengths: Floats, names: list[Hashable] | None) -> tuple[Indices, Floats]:
    """Count each bond once if all are listed in both directions, as in a symmetric matrix."""
    if scopes.shape[1] != 2:
        return scopes, strengths
    found = mirroring(scopes, each := np.broadcast_to(strengths, len(scopes)))
    if found.odd_row is not None:
        edge = tuple(site if names is None else names[site] for site in scopes[found.odd_row].tolist())
        raise ValueError(
            f"edges lists its bonds in both directions, but {edge} differs from its reverse; "
            "make them agree, or pass a plain list, in which repeats add"
        )
    return (
        (scopes, strengths)
        if found.reversed_rows is None
        else (scopes[~found.reversed_rows], each[~found.reversed_rows])
    )


def add_repeats(scopes: Indices, strengths: Floats) -> tuple[Indices, Floats]:
    first = first_with_same_variables(scopes)
    if first is None:
        return scopes, strengths
    kept = first == np.arange(len(scopes))
    totals = np.bincount(first, np.broadcast_to(strengths, len(scopes)), len(scopes))
    return scopes[kept], totals[kept].astype(np.float64)


def _read_edges(edges: Any, *, weighted: bool) -> _Edges:
    # Whoever holds one of these objects has imported its library, so neither is a dependency.
    networkx, sparse = sys.modules.get("networkx"), sys.modules.get("scipy.sparse")
    if networkx is not None and isinstance(edges, networkx.Graph):
        return _from_networkx(edges)
    if sparse is not None and sparse.issparse(edges):
        return _from_matrix(sparse, edges)
    if is_graph_view(edges):
        return _from_view(edges, weighted)
    if isinstance(edges, Mapping):
        if not all(isinstance(edge, tuple | frozenset) for edge in edges):
            raise TypeError("edges as a dict must map tuples of vertices to couplings, as in {(0, 1): 0.5}")
        return _Edges(list(edges), list(edges.values()), matrix_like=True, vertices_are_labels=True)
    if hasattr(edges, "iloc"):
        return _from_pandas(edges)
    if hasattr(edges, "__array__"):
        return _Edges(plain_array(edges, "edges"))
    return _Edges(list(edges) if isinstance(edges, set | frozenset) else listed(edges, "edges", "a list of edges"))


def _numbered(source: _Edges, *, by_value: bool) -> _Edges:
    """Vertices become names, unless they are 0 to n - 1 or whole numbers to be taken `by_value`.

    Numbers are sorted, and other names keep the order in which they appear.
    """
    vertices = list(dict.fromkeys(vertex for edge in source.scopes for vertex in edge))
    for gap in (vertex for vertex in vertices if vertex is None or (isinstance(vertex, float) and vertex % 1)):
        raise ValueError(f"edges has the vertex {gap}, which is neither a name nor a whole number")
    if all(isinstance(vertex, Real) for vertex in vertices):
        vertices = sorted(map(int, vertices))
        if by_value or vertices == list(range(len(vertices))):
            return source._replace(scopes=[list(map(int, edge)) for edge in source.scopes])
    position = {vertex: number for number, vertex in enumerate(vertices)}
    return source._replace(scopes=[[position[vertex] for vertex in edge] for edge in source.scopes], names=vertices)


def _from_networkx(graph: Any) -> _Edges:
    if graph.is_directed():
        raise ValueError("edges is a directed graph; convert it with to_undirected()")
    numbered = set(graph) == set(range(len(graph)))
    position = {node: int(node) if numbered else number for number, node in enumerate(graph)}
    weighted = list(graph.edges(data="weight", default=1.0))
    pairs = np.array([(position[a], position[b]) for a, b, _ in weighted], dtype=np.int64).reshape(-1, 2)
    return _Edges(pairs, [weight for _, _, weight in weighted], None if numbered else list(graph), len(graph))


def _from_view(view: Any, weighted: bool) -> _Edges:
    """`G.edges`, or `G.edges(data=...)` of a simple graph. In a multigraph's, a third item may be a key."""
    kind = type(view).__name__
    edges = list(view.data("weight", default=1.0) if kind.endswith("EdgeView") else view)
    if not kind.endswith("EdgeView") and not (
        kind.endswith("EdgeDataView") and "Multi" not in kind and all(len(edge) == 3 or not weighted for edge in edges)
    ):
        raise TypeError(f"edges is a networkx {kind}, which does not say what the couplings are; pass the graph itself")
    weights = [edge[-1].get("weight", 1.0) if isinstance(edge[-1], Mapping) else edge[-1] for edge in edges]
    return _Edges(
        [edge[:2] for edge in edges], weights, matrix_like=kind.startswith(("In", "Out")), vertices_are_labels=True
    )


def _from_pandas(table: Any) -> _Edges:
    if table.ndim == 1 and table.index.nlevels > 1:
        return _Edges(list(table.index), np.asarray(table), matrix_like=True, vertices_are_labels=True)
    if table.ndim == 1:
        return _Edges(listed(table, "edges", "a list of edges"))
    given, columns = labelled(table, "edges"), list(table.columns)
    numbered = columns == list(range(len(columns)))
    if set(table.index) == set(columns) and (not numbered or _is_symmetric(np.asarray(table.loc[columns]))):
        return _from_square(given, columns)
    if numbered:
        named = given.values.dtype == object and len(columns) == 2
        return _Edges(given.values, rows=given.labels[0], vertices_are_labels=named)
    return _from_columns(table.reset_index() if table.index.nlevels > 1 else table)._replace(rows=given.labels[0])


def _from_square(matrix: Labelled, vertices: list[Any]) -> _Edges:
    """A matrix of couplings, with the vertices as the labels of its rows and columns."""
    from scipy import sparse

    square = log_weight_array(matrix.along([axis_of(vertices, "column", "edges")] * 2, "edges"), "edges")
    graph = _from_matrix(sparse, sparse.coo_array(square))
    if all(isinstance(vertex, Integral) for vertex in vertices) and set(vertices) == set(range(len(vertices))):
        return graph._replace(scopes=np.array(vertices)[graph.scopes])
    return graph._replace(names=vertices)


def _from_columns(table: Any) -> _Edges:
    """A row for each edge. J is a coupling, unless it stands beside I."""
    columns = list(table.columns)
    coupled = len(columns) > 2 and "I" not in columns
    weight = [column for column in columns if str(column).casefold() in _WEIGHT_COLUMNS or (column == "J" and coupled)]
    ends = [column for column in columns if column not in weight]
    if len(weight) > 1 or not (len(ends) == 2 or (ends and ends == list("ijklmnop")[: len(ends)])):
        raise ValueError(
            f"edges has the columns {columns}; keep two of vertices (i, j, k, … for p-spin terms), and at most one "
            "of couplings, called weight or J"
        )
    edges = list(zip(*(table[end].tolist() for end in ends), strict=True))
    return _Edges(edges, np.asarray(table[weight[0]]) if weight else 1.0, matrix_like=True, vertices_are_labels=True)


def _is_symmetric(values: Any) -> bool:
    """With a diagonal of zeros. Rows of edges look like this only by a rare accident."""
    return bool(values.size and np.array_equal(values, values.T) and not np.diagonal(values).any())


def _edge_axis(source: _Edges, labels: Labels) -> Axis | None:
    """Couplings are labelled by their edges, in either direction, or as the rows of the edges' DataFrame are."""
    if labels.default or not all(isinstance(label, tuple | frozenset) for label in labels.each):
        return None if source.rows is None else axis_of(source.rows.each, "row", "edges")
    edges = [tuple(i if source.names is None else source.names[i] for i in map(int, edge)) for edge in source.scopes]
    places = {frozenset(edge): place for place, edge in enumerate(edges)}
    if len(places) < len(edges):
        raise ValueError("couplings goes by edge, but edges lists one twice; give a coupling for each row instead")

    def locate(edge: Any) -> int:
        if frozenset(edge) not in places:
            raise ValueError(f"{edge!r} is not among the edges")
        return places[frozenset(edge)]

    return Axis("edge", edges, locate)


def _from_matrix(sparse: Any, matrix: Any) -> _Edges:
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
    return _Edges(pairs[first], weights[first], size=matrix.shape[0])


def _split_by_order(edges: Any) -> list[tuple[Any, Any]]:
    """Return the row numbers and the scopes of the terms of each order."""
    if isinstance(edges, list):
        orders = np.array([len(edge) if hasattr(edge, "__len__") else -1 for edge in edges])
        if len(set(orders.tolist())) != 1 and (orders > 0).all():
            groups = (np.flatnonzero(orders == order) for order in np.unique(orders))
            return [(rows, scope_array([edges[row] for row in rows], "edges")) for rows in groups]
    if np.shape(edges)[:1] == (0,) if isinstance(edges, np.ndarray) else not edges:
        return []
    scopes = edges if isinstance(edges, np.ndarray) and edges.ndim == 2 else scope_array(edges, "edges")
    if len(scopes) != len(edges) or not np.iterable(edges[0]) or scopes.shape[1] == 0:
        raise ValueError("edges must have shape (m, p): a list of vertices for each edge")
    return [(slice(None), scopes)]


def _checked_sites(scopes: Any, names: list[Hashable] | None) -> Indices:
    if scopes.dtype == object and all(isinstance(vertex, float | int | np.number) for vertex in scopes.flat):
        scopes = np.array(scopes.tolist())
    # A third column of floats is more likely to hold couplings than spins.
    scopes = integers(scopes) if scopes.shape[1] <= 2 else scopes
    if scopes.dtype.kind not in "iu":
        raise TypeError(f"edges must hold integer vertex numbers, not {scopes.dtype.name} values")
    if not 0 <= int(scopes.min()) <= int(scopes.max()) < MOST_VARIABLES:
        valid = (scopes >= 0) & (scopes < np.int64(MOST_VARIABLES))
        require(scopes, valid, "edges", f"vertices are numbered from 0 to {MOST_VARIABLES - 1}")
    if (row := first_repeat(scopes)) is not None:
        edge = [site if names is None else names[site] for site in scopes[row].tolist()]
        raise ValueError(f"edges holds the self-loop {edge}")
    return np.ascontiguousarray(scopes, dtype=np.int32)

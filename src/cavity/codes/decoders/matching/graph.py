"""The matching graph of a code: an edge for each fault on two detectors or fewer, and the others as sums of edges."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cavity._core.arrays import Floats, Ints, Records, frozen
from cavity._core.budget import ranges
from cavity._core.jit import as_index, inline, kernel
from cavity.codes.code import Code
from cavity.codes.decoders.composites import parts_mislead
from cavity.structure.gf2.rows import Bits, Places, SparseRows

MOST_DETECTORS = 8
# Matching cannot see a fault that has two parts in one connected graph. It suits codes with at most this share of them.
_TANGLED_SHARE = 0.05
# A decomposition has as few parts as it can, and then the likeliest.
_COST_OF_A_PART = 1e4
_FAULTS_IN_A_CALL = 1 << 16
_NEVER = 1e-300

_EDGE = np.dtype([("key", np.int64), ("a", np.uint32), ("b", np.uint32)], align=True)
_ARC = np.dtype([("node", np.uint32), ("edge", np.uint32)], align=True)
_RULE = np.dtype([("partner", np.uint32), ("fault", np.uint32)], align=True)


class Graph(NamedTuple):
    """The nodes are the detectors and then the boundary. An edge has the ends a ≤ b.

    A *key* stands for a set of observables, and keys add by exclusive or. Each detector has one of two `sides`, such as
    the X and the Z checks, and no edge joins them. An edge has a *rule* for each other part of each fault that it is
    part of. The graph is `tangled` if a rule stays on one side. Every cycle that flips an observable meets the `seam`.
    """

    edges: Records
    arc_starts: Places
    arcs: Records
    rule_starts: Places
    rules: Records
    sides: Bits
    seam: Places
    parts: SparseRows
    detectors: SparseRows
    observables: SparseRows
    keys: Ints
    tangled: bool


_known = WeakKeyDictionary[Code, Graph | int]()


def is_graphlike(code: Code) -> bool:
    """Whether matching suits a code: each fault is an edge, or a sum of edges, nearly always of separate graphs."""
    graph = graph_or_obstacle(code)
    if not isinstance(graph, Graph):
        return False
    if not len(graph.rules):
        return True
    return not _is_biased(code, graph) and _tangled_share(code, graph) <= _TANGLED_SHARE


def graph_or_obstacle(code: Code) -> Graph | int:
    """The graph, or else a fault that is no sum of edges with its detectors and observables."""
    if code not in _known:
        _known[code] = _built(code)
    return _known[code]


def observable_keys(count: int) -> Ints:
    """A bit each for up to 64. More get random words, so that two given sets collide with probability 2⁻⁶⁴."""
    if count <= 64:
        return np.left_shift(1, np.arange(count, dtype=np.int64))
    return np.random.PCG64(0).random_raw(count).view(np.int64)


def _is_biased(code: Code, graph: Graph) -> bool:
    """Whether the priors rule out a part of a fault that they allow, or favour Y errors far above X and Z."""
    counts, priors = np.diff(graph.parts.starts), _typical_priors(code)
    owners, alone = np.arange(code.n).repeat(counts), np.zeros(len(graph.edges))
    np.maximum.at(alone, graph.parts.columns, np.where(counts == 1, priors, 0.0)[owners])
    of_parts, likeliest = alone[graph.parts.columns], np.zeros(code.n)
    np.maximum.at(likeliest, owners, of_parts)
    stranded = (of_parts[priors[owners] > _NEVER] <= _NEVER).any()
    return bool(stranded or parts_mislead(priors[counts > 1], likeliest[counts > 1], priors.sum()))


def _tangled_share(code: Code, graph: Graph) -> float:
    if not graph.tangled:
        return 0.0
    a, b, priors = graph.edges["a"], graph.edges["b"], _typical_priors(code)
    inner = b < code.checks
    links = sparse.coo_array((inner[inner], (a[inner], b[inner])), shape=(code.checks + 1,) * 2)
    component = sparse.csgraph.connected_components(links, directed=False)[1][a]
    together = component.repeat(np.diff(graph.rule_starts)) == component[graph.rules["partner"]]
    return float(priors[np.unique(graph.rules["fault"][together])].sum() / priors.sum())


def _typical_priors(code: Code) -> Floats:
    return np.ones(code.n) if code.priors is None else np.maximum(np.minimum(code.priors, 1 - code.priors), _NEVER)


def _built(code: Code) -> Graph | int:
    boundary, detectors, observables = code.checks, SparseRows.of(code.matrix.T), SparseRows.of(code.observables.T)
    starts = detectors.starts.astype(np.int64)
    sizes, keys = np.diff(starts), np.zeros(code.n, dtype=np.int64)
    if sizes.max(initial=0) > MOST_DETECTORS:
        return int(sizes.argmax())
    flipping = np.arange(code.n).repeat(np.diff(observables.starts))
    np.bitwise_xor.at(keys, flipping, observable_keys(code.observables.shape[0])[observables.columns])

    plain, padded = np.flatnonzero(sizes <= 2), np.append(detectors.columns, [boundary, boundary])
    a, b = (np.where(sizes[plain] > k, padded[starts[plain] + k], boundary) for k in range(2))
    if len(uncovered := np.flatnonzero(~np.isin(detectors.columns, np.append(a, b)))):
        return int(starts.searchsorted(uncovered[0], side="right")) - 1
    order = np.lexsort([keys[plain], a * (boundary + 1) + b])
    plain, edges = plain[order], _records(_EDGE, key=keys[plain[order]], a=a[order], b=b[order])
    new = np.append(True, edges[1:] != edges[:-1])[: len(edges)]
    edges, edge_of, priors = edges[new], new.cumsum() - 1, _typical_priors(code)
    costs = _COST_OF_A_PART - np.log(np.bincount(edge_of, priors[plain]))

    # A fault's parts are written where its detectors stand in `detectors.columns`, and the rest stays -1.
    found, sides = np.full(starts[-1], -1, dtype=np.int64), np.zeros(boundary + 1, dtype=np.uint8)
    wide, kept = np.flatnonzero(sizes > 2), np.ones(len(edges), dtype=np.bool_)
    if len(wide):
        search = _Search(edges, np.searchsorted(edges["a"], np.arange(boundary + 1)), costs, detectors, keys, found)
        sides = _sides(search, wide[np.argsort(-priors[wide], kind="stable")], plain[new], boundary)
        kept = (edges["b"] == boundary) | (sides[edges["a"]] == sides[edges["b"]])
        wide = np.append(wide, plain[~kept[edge_of]])
        search._replace(costs=np.where(kept, costs, np.inf)).run(wide)
        if len(obstacles := wide[found[starts[wide]] < 0]):
            return int(obstacles[0])
    whole = kept[edge_of]
    faults = np.append(plain[whole], np.arange(code.n).repeat(sizes)[found >= 0])
    used = (kept.cumsum() - 1)[np.append(edge_of[whole], found[found >= 0])]
    parts = SparseRows.with_lengths(np.bincount(faults, minlength=code.n), used[np.argsort(faults, kind="stable")])
    return _linked(edges[kept], sides, parts, detectors, observables, keys)


def _records(kind: np.dtype[Any], **fields: NDArray[Any]) -> Records:
    records = np.zeros(len(next(iter(fields.values()))), dtype=kind)
    for name, values in fields.items():
        records[name] = values
    return records


def _starts(owners: NDArray[Any], count: int) -> Places:
    return np.append(0, np.bincount(owners, minlength=count)).cumsum().astype(np.uint32)


def _linked(
    edges: Records, sides: Bits, parts: SparseRows, detectors: SparseRows, observables: SparseRows, keys: Ints
) -> Graph:
    a, b, boundary = edges["a"], edges["b"], len(sides) - 1
    tails = np.append(a, b)
    order = np.argsort(tails, kind="stable")
    arcs = _records(_ARC, node=np.append(b, a)[order], edge=np.tile(np.arange(len(edges)), 2)[order])

    counts = np.diff(parts.starts)
    faults, triples = np.arange(len(counts)).repeat(counts), [np.empty((3, 0), dtype=np.int64)]
    for gap in range(1, counts.max(initial=0)):
        at = np.flatnonzero(faults[gap:] == faults[:-gap])
        one, other = parts.columns[at], parts.columns[at + gap]
        triples += [np.stack([one, other, faults[at]]), np.stack([other, one, faults[at]])]
    owners, partners, faults = np.concatenate(triples, axis=1)
    order = np.argsort(owners * len(edges) + partners, kind="stable")
    rules = _records(_RULE, partner=partners[order], fault=faults[order])

    seam = np.append(boundary, np.unique(a[(edges["key"] != 0) & (b < boundary)])).astype(np.uint32)
    tangled = bool((sides[a[owners]] == sides[a[partners]]).any())
    lists = _starts(tails, boundary + 1), arcs, _starts(owners, len(edges)), rules
    return Graph(edges, *lists, sides, seam, parts, detectors, observables, keys, tangled)


class _Search(NamedTuple):
    """The edges whose lower end is node i start at `starts[i]`. Those of infinite cost are not used."""

    edges: Records
    starts: Ints
    costs: Floats
    detectors: SparseRows
    keys: Ints
    found: Ints

    def run(self, faults: Ints) -> None:
        for start, stop in ranges(len(faults), _FAULTS_IN_A_CALL):
            _decompose(self, faults[start:stop], np.zeros((2, MOST_DETECTORS), dtype=np.int64))


def _sides(search: _Search, wide: Ints, edge_faults: Ints, boundary: int) -> Bits:
    """Two-colour the detectors, so that an edge's ends agree and, as far as that allows, a fault's two parts differ.

    A fault on two detectors that is also the sum of two edges to the boundary is in doubt: it may run along the
    boundary, or be a Y error there. It is an edge only if the rest does not put its ends on different sides.
    """
    a, b, firsts = search.edges["a"], search.edges["b"], search.detectors.starts
    inner = np.flatnonzero(b < boundary)
    search._replace(costs=np.where(b < boundary, np.inf, search.costs)).run(edge_faults[inner])
    in_doubt = search.found[firsts[edge_faults[inner]]] >= 0
    sure, doubtful, costs = inner[~in_doubt], inner[in_doubt], search.costs.copy()
    costs[doubtful] = np.inf
    search._replace(costs=costs).run(wide)
    one, other, third = (search.found[firsts[wide] + k] for k in range(3))
    double = (other >= 0) & (third < 0)
    search.found.fill(-1)

    doubtful = doubtful[np.argsort(search.costs[doubtful], kind="stable")]
    wishes = [(a[sure], b[sure], 0), (a[one[double]], a[other[double]], 1), (a[doubtful], b[doubtful], 0)]
    leaders, sides = np.arange(boundary + 1), np.zeros(boundary + 1, dtype=np.uint8)
    for first, second, differ in wishes:
        _colour(frozen(first), frozen(second), differ, leaders, sides)
    return sides


@kernel
def _colour(first: Places, second: Places, differ: int, leaders: Ints, sides: Bits) -> None:
    """Grant each wish that the earlier ones allow, by union-find. A node's side is relative to its leader's."""
    for k in range(len(first)):
        i, i_side = _leader(as_index(first[k]), leaders, sides)
        j, j_side = _leader(as_index(second[k]), leaders, sides)
        if i != j:
            leaders[max(i, j)], sides[max(i, j)] = min(i, j), i_side ^ j_side ^ differ
    for i in range(len(leaders)):
        sides[i] ^= sides[leaders[i]]
        leaders[i] = leaders[leaders[i]]


@inline
def _leader(i: int, leaders: Ints, sides: Bits) -> tuple[int, int]:
    side = 0
    while leaders[i] != i:
        sides[i] ^= sides[leaders[i]]
        leaders[i] = leaders[leaders[i]]
        side, i = side ^ sides[i], leaders[i]
    return i, side


@kernel
def _decompose(search: _Search, faults: Ints, stack: Ints) -> None:
    """Try every way to cover each fault's detectors with edges, depth first, and keep the cheapest with its key."""
    edges, columns, boundary = search.edges, search.detectors.columns, len(search.starts) - 1
    tried, left = stack[0], stack[1]
    for fault in faults:
        start = as_index(search.detectors.starts[fault])
        size = as_index(search.detectors.starts[fault + 1]) - start
        best, depth, tried[0], left[0] = np.inf, 0, -1, (1 << size) - 1
        while depth >= 0:
            lowest = 0
            while not left[depth] >> lowest & 1:
                lowest += 1
            node, rest = as_index(columns[start + lowest]), -1
            e = max(tried[depth], search.starts[node] - 1)
            while rest < 0 and e + 1 < search.starts[node + 1]:
                e += 1
                if edges[e].b == boundary:
                    rest = left[depth] ^ 1 << lowest
                for k in range(lowest + 1, size):
                    if columns[start + k] == edges[e].b and left[depth] >> k & 1:
                        rest = left[depth] ^ 1 << lowest ^ 1 << k
            if rest < 0:
                depth -= 1
                continue
            tried[depth], cost, key = e, 0.0, search.keys[fault]
            for k in range(depth + 1):
                cost, key = cost + search.costs[tried[k]], key ^ edges[tried[k]].key
            if cost < best and rest:
                depth += 1
                tried[depth], left[depth] = -1, rest
            elif cost < best and key == 0:
                best = cost
                for k in range(size):
                    search.found[start + k] = tried[k] if k <= depth else -1

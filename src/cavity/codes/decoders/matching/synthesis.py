"""Solutions as sets of faults, and the synthesis of two into a likelier one (Jones, arXiv:2408.12135)."""

from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Floats, Ints, Records
from cavity._core.jit import as_index, inline
from cavity.codes.decoders.matching.correlated import CHOSEN, Chain
from cavity.codes.decoders.matching.graph import Graph
from cavity.codes.decoders.matching.weights import Weights
from cavity.structure.gf2.rows import Bits, Places

# The rows of `Solutions`: the lightest so far, the lightest with other observables, and the latest.
BEST, RIVAL, NEW = range(3)

_ITEM = np.dtype([("gain", float), ("key", np.int64), ("fault", np.uint32), ("leader", np.uint32)], align=True)


class Solutions(NamedTuple):
    """A size of -1 means that there is none. The last three are scratch: for each fault, node and edge, and a list."""

    faults: Places
    sizes: Ints
    weights: Floats
    keys: Ints
    marks: Bits
    node_items: Places
    edge_items: Places
    items: Records


def new_solutions(graph: Graph) -> Solutions:
    n = len(graph.keys)
    rows = np.zeros((3, n + 1), np.uint32), np.zeros(3, np.int64), np.zeros(3), np.zeros(3, np.int64)
    owners = np.zeros(len(graph.sides), np.uint32), np.zeros(len(graph.edges), np.uint32)
    return Solutions(*rows, np.zeros(n, np.uint8), *owners, np.zeros(n + 1, _ITEM))


@inline
def cover(graph: Graph, weights: Weights, chain: Chain, found: Solutions) -> None:
    """Empty a chain into the NEW solution. Faults of several parts are taken greedily, by what weight they save."""
    items, parts, count, size = found.items, graph.parts, 0, 0
    for side in range(2):
        for k in range(chain.sizes[side]):
            e = as_index(chain.edges[side, k])
            for r in range(graph.rule_starts[e], graph.rule_starts[e + 1]):
                if chain.marks[graph.rules[r].partner]:
                    fault = as_index(graph.rules[r].fault)
                    start = as_index(parts.starts[fault])
                    if parts.columns[start] == e and parts.columns[start + 1] == graph.rules[r].partner:
                        gain = -np.float64(weights.faults[fault])
                        for at in range(start, as_index(parts.starts[fault + 1])):
                            gain += weights.singles[parts.columns[at]].weight
                        items[count].fault, items[count].gain = fault, gain
                        count += 1 if gain > 0 else 0
    # In each round, every edge names its best fault, and one that all its edges name is taken. That needs no sort.
    while count:
        left = 0
        for k in range(count):
            fault, whole = as_index(items[k].fault), True
            for at in range(parts.starts[fault], parts.starts[fault + 1]):
                whole &= chain.marks[parts.columns[at]] & CHOSEN != 0
                found.edge_items[parts.columns[at]] = len(items)
            items[left].fault, items[left].gain, left = fault, items[k].gain, left + whole
        count = left
        for k in range(count):
            for at in range(parts.starts[items[k].fault], parts.starts[items[k].fault + 1]):
                named = found.edge_items[parts.columns[at]]
                if named == len(items) or items[named].gain < items[k].gain:
                    found.edge_items[parts.columns[at]] = k
        for k in range(count):
            fault, whole = as_index(items[k].fault), True
            for at in range(parts.starts[fault], parts.starts[fault + 1]):
                whole &= found.edge_items[parts.columns[at]] == k
            if whole:
                found.faults[NEW, size], size = fault, size + 1
                for at in range(parts.starts[fault], parts.starts[fault + 1]):
                    chain.marks[parts.columns[at]] = 0
    for side in range(2):
        for k in range(chain.sizes[side]):
            edge = chain.edges[side, k]
            found.faults[NEW, size], size = weights.singles[edge].fault, size + (chain.marks[edge] & CHOSEN)
            chain.marks[edge] = 0
        chain.sizes[side] = 0
    _total(graph, weights, found, NEW, size)


@inline
def _total(graph: Graph, weights: Weights, found: Solutions, row: int, size: int) -> None:
    weight, key = 0.0, 0
    for k in range(size):
        weight, key = weight + weights.faults[found.faults[row, k]], key ^ graph.keys[found.faults[row, k]]
    found.sizes[row], found.weights[row], found.keys[row] = size, weight, key


@inline
def _copy(found: Solutions, source: int, row: int) -> None:
    for k in range(found.sizes[source]):
        found.faults[row, k] = found.faults[source, k]
    found.sizes[row], found.weights[row], found.keys[row] = (
        found.sizes[source],
        found.weights[source],
        found.keys[source],
    )


@inline
def absorb(graph: Graph, weights: Weights, found: Solutions) -> None:
    """Improve the BEST solution and its RIVAL with the NEW one."""
    if found.sizes[BEST] < 0:
        _copy(found, NEW, BEST)
        return
    for turn in range(3):
        one, other = RIVAL if turn == 0 else BEST, RIVAL if turn == 2 else NEW
        if found.sizes[one] >= 0 and found.sizes[other] >= 0:
            _cross(graph, weights, found, one, other)
    lighter = found.sizes[RIVAL] < 0 or found.weights[NEW] < found.weights[RIVAL]
    if found.sizes[NEW] >= 0 and found.keys[NEW] != found.keys[BEST] and lighter:
        _copy(found, NEW, RIVAL)


@inline
def _cross(graph: Graph, weights: Weights, found: Solutions, one: int, other: int) -> None:
    """Two solutions differ by cycles that share no detector. `one` takes the lighter half of each.

    The RIVAL takes only cycles that keep its observables. The BEST takes any, and `other` then becomes the same but for
    the cheapest cycle that changes them, or is dropped if there is no such cycle.
    """
    items, marks, count, shared = found.items, found.marks, 1, 0
    for k in range(found.sizes[one]):
        marks[found.faults[one, k]] = 1
    for k in range(found.sizes[other]):
        fault = found.faults[other, k]
        marks[fault] ^= 1
        if marks[fault]:
            items[count].fault, count = fault, count + 1
    first_own = count
    for k in range(found.sizes[one]):
        fault = found.faults[one, k]
        if marks[fault]:
            items[count].fault, count = fault, count + 1
        else:
            found.faults[one, shared], shared = fault, shared + 1
    cheapest = _find_cycles(graph, weights, found, count, first_own)

    for row in (other, one):
        if row == other and (one == RIVAL or not cheapest):
            continue
        size = shared
        for k in range(shared * (row == other)):
            found.faults[other, k] = found.faults[one, k]
        for k in range(1, count):
            cycle = items[items[k].leader]
            taken = cycle.gain > 0 and (one == BEST or cycle.key == 0)
            if taken ^ (k >= first_own) ^ (row == other and items[k].leader == cheapest):
                found.faults[row, size], size = items[k].fault, size + 1
        _total(graph, weights, found, row, size)
    if one == BEST and not cheapest:
        found.sizes[other] = -1


@inline
def _find_cycles(graph: Graph, weights: Weights, found: Solutions, count: int, first_own: int) -> int:
    """Join the items from 1 on by union-find, and sum each cycle at its leader. Return the cheapest with a key."""
    items, starts, columns, cheapest = found.items, graph.detectors.starts, graph.detectors.columns, 0
    for k in range(1, count):
        item, fault = items[k], as_index(items[k].fault)
        item.leader, item.key, found.marks[fault] = k, graph.keys[fault], 0
        item.gain = weights.faults[fault] if k >= first_own else -weights.faults[fault]
        for at in range(starts[fault], starts[fault + 1]):
            met, found.node_items[columns[at]] = as_index(found.node_items[columns[at]]), k
            while met and met != k:
                above = as_index(items[met].leader)
                items[met].leader, met = k, k if above == met else above
    # A leader comes after those that it leads.
    for k in range(count - 1, 0, -1):
        item = items[k]
        item.leader = items[item.leader].leader
        if item.leader != k:
            items[item.leader].gain += item.gain
            items[item.leader].key ^= item.key
        for at in range(starts[item.fault], starts[item.fault + 1]):
            found.node_items[columns[at]] = 0
    for k in range(1, count):
        if items[k].leader == k and items[k].key and (not cheapest or abs(items[k].gain) < abs(items[cheapest].gain)):
            cheapest = k
    return cheapest

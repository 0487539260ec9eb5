"""The best of two states, region by region (partition crossover)."""

import numpy as np

from cavity._core.arrays import Bools, Indices
from cavity._core.jit import kernel
from cavity.inference.weights import temper
from cavity.models.conditions import Conditions
from cavity.structure.components import leader_of
from cavity.structure.graph import FactorGraph, flat_scopes


def cross(graph: FactorGraph, conditions: Conditions, old: Indices, new: Indices) -> Indices:
    """The variables on which they differ fall into regions that share no factor. Each takes the better of the two."""
    changed, leaders = old != new, np.arange(graph.size, dtype=np.int32)
    blocks = [(block, conditions.beta) for block in (*graph.groups, *graph.local) if block.arity]
    members, weights = [leaders[:0]], [np.empty((2, 0))]
    for block, beta in blocks + [(table, 1.0) for table in conditions.likelihoods]:
        found = np.empty(len(block), dtype=np.int32)
        _join_changed(flat_scopes(block), block.arity, changed, leaders, found)
        if len(touched := block.take(rows := np.flatnonzero(found >= 0))):
            members.append(found[rows])
            weights.append(temper(np.array([touched.log_weights(own[touched.scopes]) for own in (old, new)]), beta))
    while not np.array_equal(further := leaders[leaders], leaders):
        leaders = further
    regions = leaders[np.concatenate(members)]
    before, after = (np.bincount(regions, own, graph.size) for own in np.hstack(weights))
    return np.where((after >= before)[leaders], new, old)


@kernel
def _join_changed(variables: Indices, arity: int, changed: Bools, leaders: Indices, found: Indices) -> None:
    """Unite the changed variables of each scope, and note one of them, or -1."""
    for a in range(len(found)):
        root = -1
        for edge in range(a * arity, (a + 1) * arity):
            if changed[variables[edge]]:
                i = leader_of(leaders, variables[edge])
                root = i if root < 0 else root
                leaders[i] = root
        found[a] = root

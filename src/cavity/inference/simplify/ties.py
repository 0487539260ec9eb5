"""Variables that the hard constraints tie together, so that the state of one gives those of the others."""

import numpy as np

from cavity._core.arrays import Bools, Ints
from cavity._core.budget import ranges
from cavity.structure.graph import FactorGraph

_ENTRIES_AT_A_TIME, _MOST_ENTRIES = 1 << 20, 1 << 26


def equivalent_states(graph: FactorGraph, allowed: Bools) -> Ints | None:
    """For every state, the first one that holds exactly when it does. None if each stands alone.

    A state implies another if a factor on the two variables leaves it no other partner. States are equivalent if they
    lie on a cycle of implications.
    """
    causes, effects = [], []
    for group in graph.groups:
        size = group.shape[0] * group.shape[1]
        if group.arity > 2 or group.log_potentials.min() > -np.inf or len(group) * size > _MOST_ENTRIES:
            continue
        for start, stop in ranges(len(group), _ENTRIES_AT_A_TIME // size):
            some = group.take(slice(start, stop))
            left, right = (graph.offsets[some.scopes[:, side, None]] + np.arange(some.shape[side]) for side in (0, 1))
            pairs = (some.log_tables() > -np.inf) & allowed[left][:, :, None] & allowed[right][:, None, :]
            for own, other, partners in ((left, right, pairs), (right, left, pairs.transpose(0, 2, 1))):
                rows, states = np.nonzero(partners.sum(axis=2) == 1)
                causes.append(own[rows, states])
                effects.append(other[rows, partners[rows, states].argmax(axis=1)])
    if not sum(map(len, causes)):
        return None
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    arrows = np.concatenate(causes), np.concatenate(effects)
    implications = coo_array((np.ones(len(arrows[0]), dtype=np.bool_), arrows), shape=(len(allowed),) * 2)
    count, labels = connected_components(implications, connection="strong")
    return None if count == len(allowed) else np.asarray(np.unique(labels, return_index=True)[1][labels])


def self_defeating(graph: FactorGraph, firsts: Ints) -> Bools:
    """The states that are equivalent to two states of one variable, and so cannot hold."""
    keys = np.sort(firsts * graph.size + np.arange(graph.size).repeat(graph.cardinalities))
    return np.isin(firsts, keys[1:][keys[1:] == keys[:-1]] // graph.size)


def leaders(graph: FactorGraph, allowed: Bools, firsts: Ints) -> Ints:
    """For each variable, the first of its size whose allowed states are equivalent to its own, one for one."""
    everyone, starts = np.arange(graph.size), graph.offsets[:-1]
    owners = everyone.repeat(graph.cardinalities)[firsts]
    lowest = np.minimum.reduceat(np.where(allowed, owners, graph.size), starts)
    highest = np.maximum.reduceat(np.where(allowed, owners, -1), starts)
    counts = np.add.reduceat(allowed, starts, dtype=np.int64)
    alike = (counts[lowest] == counts) & (graph.cardinalities[lowest] == graph.cardinalities)
    return np.where((lowest == highest) & alike, lowest, everyone)

"""An order of the variables along which a wide factor can be strung without crossing the rest of the graph much."""

from collections.abc import Sequence

import numpy as np

from cavity._core.arrays import Ints
from cavity.factors.block import Block


def path_ranks(size: int, wide: Sequence[Block], narrow: Sequence[Block]) -> Ints:
    """Each variable's place in the best of a few orders: as the wide factors list them, by number, and by searches.

    A chain of links ties the variables into a path. Eliminating along it keeps alive every variable that has a
    neighbour further on, so the order with the fewest of those at its worst point wins (the vertex separation).
    """
    listed = np.concatenate([*(block.scopes for block in wide), np.arange(size)], axis=None)
    orders = [listed[np.sort(np.unique(listed, return_index=True)[1])]]
    if narrow:
        from scipy.sparse import csgraph, csr_array

        ends = [np.concatenate([b.scopes[:, part] for b in narrow], axis=None) for part in (np.s_[:-1], np.s_[1:])]
        links = csr_array((np.ones(len(ends[0])), ends), shape=(size, size))
        levels = csgraph.reverse_cuthill_mckee((links + links.T).tocsr(), symmetric_mode=True)
        # One more vertex, above a root in each component, lets a single search visit them all.
        roots = levels[np.unique(csgraph.connected_components(links, directed=False)[1][levels], return_index=True)[1]]
        joined = np.append(ends[0], roots), np.append(ends[1], np.full(len(roots), size))
        rooted = csr_array((np.ones(len(joined[0])), joined), shape=(size + 1, size + 1))
        deep = csgraph.depth_first_order(rooted, size, directed=False, return_predecessors=False)[1:]
        orders += [np.arange(size), levels, deep]
    return min((np.argsort(order) for order in orders), key=lambda ranks: _separation(ranks, narrow))


def _separation(ranks: Ints, blocks: Sequence[Block]) -> int:
    lasts = ranks.copy()
    for block in blocks:
        np.maximum.at(lasts, block.scopes, ranks[block.scopes].max(axis=1, keepdims=True))
    return int(np.cumsum(1 - np.bincount(lasts, minlength=len(ranks))).max(initial=0))

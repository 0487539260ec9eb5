"""Finding factors that are on the same variables."""

import numpy as np

from cavity._core.arrays import Indices, Ints


def first_with_same_variables(scopes: Indices) -> Ints | None:
    """For each row, the first row with the same variables in any order; None if there are no repeats."""
    if _distinct_count(scopes) == len(scopes):
        return None
    ordered = np.sort(scopes, axis=1)
    order = np.lexsort(ordered.T)
    ordered = ordered[order]
    opens_run = np.append(True, (ordered[1:] != ordered[:-1]).any(axis=1))
    first = np.empty_like(order)
    first[order] = order[opens_run][np.cumsum(opens_run) - 1]
    return None if opens_run.all() else first


def _distinct_count(scopes: Indices) -> int:
    """The number of different sets of variables, from a hash: a collision can only make it too low."""
    if scopes.shape[1] == 2:
        keys = np.minimum(scopes[:, 0], scopes[:, 1], dtype=np.int64)
        keys <<= 32
        keys |= np.maximum(scopes[:, 0], scopes[:, 1])
    else:
        mixed = scopes.astype(np.uint64)
        for _ in range(2):
            mixed *= np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(29)
        keys = mixed.sum(axis=1).view(np.int64)
    keys.sort()
    return len(keys) - int(np.count_nonzero(keys[1:] == keys[:-1]))

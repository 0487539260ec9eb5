"""A set of bits whose operations take time in proportion to its size, however long the code is."""

from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Indices, Ints
from cavity._core.jit import as_index, inline
from cavity.structure.gf2.rows import Bits

_LISTED = 2


class Subset(NamedTuple):
    """The lowest bit of `state` says whether a bit is in. `members` also lists those that have left, until `tidy`."""

    state: Bits
    members: Indices
    size: Ints


def new_subset(n: int) -> Subset:
    return Subset(np.zeros(n, np.uint8), np.zeros(n, np.int32), np.zeros(1, np.int64))


@inline
def has(subset: Subset, j: int) -> bool:
    return bool(subset.state[j] & 1)


@inline
def toggle(subset: Subset, j: int) -> None:
    if not subset.state[j]:
        subset.members[subset.size[0]] = j
        subset.size[0] += 1
    subset.state[j] = subset.state[j] ^ 1 | _LISTED


@inline
def tidy(subset: Subset) -> int:
    """List only the bits that are in, and return their number."""
    kept = 0
    for k in range(subset.size[0]):
        j = as_index(subset.members[k])
        inside = subset.state[j] & 1
        subset.members[kept], subset.state[j] = j, inside * (_LISTED | 1)
        kept += inside
    subset.size[0] = kept
    return kept


@inline
def clear(subset: Subset) -> None:
    for k in range(subset.size[0]):
        subset.state[subset.members[k]] = 0
    subset.size[0] = 0

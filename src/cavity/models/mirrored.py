"""Lists that give each pair in both directions, as the entries of a symmetric matrix do."""

from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Bools, Floats, Indices
from cavity.models.repeats import first_with_same_variables


class Mirroring(NamedTuple):
    """`reversed_rows` is True for the rows that only repeat the others, if the list is symmetric, and else None.

    `odd_row` is a row that keeps a list from being symmetric, if it looks meant to be.
    """

    reversed_rows: Bools | None = None
    odd_row: int | None = None


def mirroring(pairs: Indices, values: Floats) -> Mirroring:
    """Compare each pair's total in one direction with that in the other. No pair may be a self-loop."""
    ascending = np.count_nonzero(pairs[:, 0] < pairs[:, 1])
    if ascending in (0, len(pairs)) or (first := first_with_same_variables(pairs)) is None:
        return Mirroring()
    backward, count = pairs[:, 0] != pairs[first, 0], len(pairs)
    heads = np.flatnonzero(first == np.arange(count))
    there, back = (np.bincount(first[way], values[way], count)[heads] for way in (~backward, backward))
    both = np.bincount(first[backward], minlength=count)[heads] > 0
    equal = np.isclose(there, back, rtol=1e-12, atol=0)
    if both.any() and equal.all():
        return Mirroring(reversed_rows=backward)
    # A lattice of side 2 has a few bonds twice. Most of them twice is a symmetric list with a slip in it.
    if both.all() or 2 * np.count_nonzero(both & equal) > len(heads):
        return Mirroring(odd_row=int(heads[~equal][0]))
    return Mirroring()

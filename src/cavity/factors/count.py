"""Factors on bits that depend only on how many of them are 1."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cavity._core.arrays import Floats, Indices, Ints, Records, frozen, log_of, weight_array
from cavity._core.jit import as_index, inline
from cavity._simd.lanes import Strip, lane, one, zero
from cavity._simd.rings import Ring
from cavity.factors.block import Block, Lookup, Piece, log_weight_array, scope_array
from cavity.factors.family import Family
from cavity.factors.mass import Mass


@inline
def _complete(arity: int, top: int, skipped: int, weights: Strip, cavity: Strip, rests: Strip) -> None:
    """Set entry n of row j of `rests` to the weight of bits j, j + 1, … after a count of n. Counts stop at `top`."""
    for n in range(top + 1):
        rests[arity * (top + 1) + n] = weights[n]
    for j in range(arity - 1, -1, -1):
        row, later = rests + j * (top + 1), rests + (j + 1) * (top + 1)
        off, on = cavity[2 * j], cavity[2 * j + 1]
        # A skipped bit is counted before all the others.
        for n in range(min(j + 1, top) + 1):
            row[n] = later[n] if j == skipped else off * later[n] + on * later[min(n + 1, top)]


@inline
def count_messages(
    ring: Ring, slots: Records, first: int, arity: int, weights: Strip, cavity: Strip, out: Strip, work: Strip
) -> None:
    """Send every message in O(k top), from the count of the bits before each one and the weight of those after it."""
    top = slots[first].setting
    counts, rests = work, work + (top + 1)
    _complete(arity, top, as_index(-1), weights, cavity, rests)
    counts[0] = one(ring)
    for j in range(arity):
        later, off, on = rests + (j + 1) * (top + 1), cavity[2 * j], cavity[2 * j + 1]
        if_off = if_on = below = zero(ring)
        for n in range(min(j, top) + 1):
            weight = counts[n]
            if_off += weight * later[n]
            if_on += weight * later[min(n + 1, top)]
            counts[n], below = off * weight + below, on * weight
        counts[min(j + 1, top)] = below if j < top else counts[top] + below
        out[2 * j], out[2 * j + 1] = if_off, if_on


@inline
def count_draw(
    ring: Ring,
    slots: Records,
    first: int,
    scope: Indices,
    parent: int,
    weights: Strip,
    cavity: Strip,
    out: Strip,
    work: Strip,
    uniforms: Strip,
    states: Indices,
) -> None:
    """Draw the other bits one by one, each given the count so far."""
    top, samples = slots[first].setting, states.shape[1]
    _complete(len(scope), top, parent, weights, cavity, work)
    for sample in range(samples):
        n = min(as_index(states[scope[parent], sample]), top)
        for j in range(len(scope)):
            if j != parent:
                later = work + (j + 1) * (top + 1)
                if_off, if_on = cavity[2 * j] * later[n], cavity[2 * j + 1] * later[min(n + 1, top)]
                bit = as_index(lane(if_off, 0) < lane((if_off + if_on) * uniforms[j * samples + sample], 0))
                states[scope[j], sample] = bit
                n = min(n + bit, top)


class Count(Block):
    """Factors on k bits whose weight depends only on how many of them are in state 1.

    A factor's messages cost O(k c), where c is the count from which the weights no longer change. So "exactly one"
    and "at most three" cost O(k), and any weights O(k²).

    Parameters
    ----------
    scopes : (k,) or (m, k) array of variables
        The bits of each factor.
    values : (k + 1,) or (m, k + 1) array, optional
        `values[c]` is the weight when c of the bits are 1. A zero is a hard constraint.
    log_values : (k + 1,) or (m, k + 1) array, optional
        The logarithms of those weights, in their place.

    Examples
    --------
    >>> import cavity as cv
    >>> exactly_one = cv.Model([2] * 4, [cv.Count(range(4), [0, 1, 0, 0, 0])])
    >>> cv.infer(exactly_one).marginal(0)
    array([0.75, 0.25])
    """

    states = 2
    family = Family(count_messages, draw=count_draw)
    exchangeable = plain_links = True

    def __init__(
        self,
        scopes: ArrayLike | Iterable[Any],
        values: ArrayLike | None = None,
        *,
        log_values: ArrayLike | None = None,
    ) -> None:
        scopes = scope_array(scopes)
        if values is not None and log_values is None:
            name, logs = "values", np.asarray(log_of(weight_array(values, "values")))
        elif log_values is not None and values is None:
            name, logs = "log_values", log_weight_array(log_values, "log_values")
        else:
            raise TypeError("give a Count either values or log_values")
        count, size = len(scopes), scopes.shape[1] + 1
        if logs.shape not in ((size,), (1, size), (count, size)):
            raise ValueError(
                f"{name} has shape {logs.shape}, but a Count on {size - 1} bits needs a weight for each count from 0 "
                f"to {size - 1}: shape ({size},) or ({count}, {size})"
            )
        super().__init__(scopes, logs)

    @classmethod
    def fitted_to(cls, scopes: Indices, tables: Floats) -> Self | None:
        if set(tables.shape[1:]) != {2} or scopes.shape[1] < 3 or tables.min() > -np.inf:
            return None
        return cls(scopes, log_values=tables.reshape(len(tables), -1)[:, (1 << np.arange(tables.ndim)) - 1])

    @property
    def log_values(self) -> Floats:
        """The log weight of each count: (m, k + 1), or (1, k + 1) if the factors share them."""
        return self.log_potentials

    @property
    def values(self) -> Floats:
        """The weights, shaped like `log_values`."""
        with np.errstate(over="ignore", under="ignore"):
            return frozen(np.exp(self.log_potentials))

    @cached_property
    def _top(self) -> int:
        """The count from which no factor's weight changes."""
        changes = np.flatnonzero((self.log_potentials[:, 1:] != self.log_potentials[:, :-1]).any(axis=0))
        return int(changes.max(initial=0)) + 1

    @property
    def form(self) -> Hashable:
        return super().form, self._top

    @property
    def settings(self) -> tuple[int, ...]:
        return (self._top,)

    @property
    def work_size(self) -> int:
        return (self.arity + 2) * (self._top + 1)

    def potential_index(self, states: NDArray[Any]) -> Ints:
        return np.asarray(states.sum(axis=-1, dtype=np.int64))

    def lookup(self) -> Lookup:
        return np.zeros(1, dtype=np.int64), np.ones(self.arity, dtype=np.int64), self.log_potentials

    def potential_masses(self, log_cavities: list[Floats]) -> Mass:
        nothing = Mass.of_single_states(np.full((1, len(self)), -np.inf))
        counts = Mass.of_single_states(np.zeros((1, len(self))))
        for bit in map(Mass.of_single_states, log_cavities):
            counts = Mass.join(counts * bit[0], nothing) + Mass.join(nothing, counts * bit[1])
        return counts

    @property
    def helper_states(self) -> tuple[int, ...]:
        return tuple(np.minimum(np.arange(3, self.arity + 1), self._top + 1).tolist())

    def links(self, helpers: Indices) -> list[Piece]:
        # Each helper is the count so far. From the step where that can reach the top, all steps share one table.
        top, so_far = self._top, np.concatenate([self.scopes[:, :1], helpers], axis=1)
        steps = np.stack([so_far[:, :-1], self.scopes[:, 1:-1], helpers], axis=-1)
        pieces: list[Piece] = []
        for before in range(2, min(top + 1, self.arity - 1) + 1):
            own = steps[:, before - 2 : None if before > top else before - 1]
            count, bit, after = np.indices((before, 2, min(before, top) + 1), sparse=True)
            pieces.append((own.reshape(-1, 3), np.where(np.minimum(count + bit, top) == after, 0.0, -np.inf)[None]))
        totals = np.arange(min(self.arity - 1, top) + 1)[:, None] + np.arange(2)
        return [*pieces, (np.stack([so_far[:, -1], self.scopes[:, -1]], axis=1), self.log_potentials[:, totals])]

"""Potts bonds."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cavity._core.arrays import Floats, Indices, Ints, Records
from cavity._core.jit import inline
from cavity._simd.lanes import Strip, zero
from cavity._simd.rings import Ring
from cavity.factors.block import Block, Lookup, log_weight_array, one_or_each, scope_array
from cavity.factors.draw import pick
from cavity.factors.family import Family
from cavity.factors.mass import Mass


@inline
def potts_messages(
    ring: Ring, slots: Records, first: int, arity: int, weights: Strip, cavity: Strip, out: Strip, work: Strip
) -> None:
    """Send each message in O(q). Taking x's own weight from the total would cancel where x dominates."""
    q = slots[first].states
    for side in range(2):
        incoming, message, others = cavity + (1 - side) * q, out + side * q, zero(ring)
        for x in range(q):
            message[x] = others
            others += incoming[x]
        others = zero(ring)
        for x in range(q - 1, -1, -1):
            message[x] = weights[0] * (message[x] + others) + weights[1] * incoming[x]
            others += incoming[x]


@inline
def potts_draw(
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
    """Draw whether the child's state is below, at or above the parent's, and then which one it is."""
    q = slots[first].states
    child = cavity + (1 - parent) * q
    # below[n] totals the first n states, and above[n] the last n.
    below, above, sides = work, work + (q + 1), work + (2 * q + 2)
    below[0] = above[0] = zero(ring)
    for n in range(q):
        below[n + 1] = below[n] + child[n]
        above[n + 1] = above[n] + child[q - 1 - n]

    count = states.shape[1]
    for sample in range(count):
        x = int(states[scope[parent], sample])
        sides[0] = weights[0] * below[x]
        sides[1] = sides[0] + weights[1] * child[x]
        sides[2] = sides[1] + weights[0] * above[q - 1 - x]
        side = pick(sides, 3, uniforms[sample])
        if side == 0:
            x = pick(below + 1, x, uniforms[count + sample])
        elif side == 2:
            x = q - 1 - pick(above + 1, q - 1 - x, uniforms[count + sample])
        states[scope[1 - parent], sample] = x


class Potts(Block):
    """Bonds ψ = exp(J [x_i = x_j]) between variables that all have the same number of states.

    A coupling of -inf says that the two must differ.

    Parameters
    ----------
    scopes : array_like
        One pair of variables, or an (m, 2) array of them.
    couplings : float or array_like
        J, for all bonds or for each.

    Examples
    --------
    >>> Potts([[0, 1], [1, 2]], 0.5).couplings
    array([0.5, 0.5])
    """

    family = Family(potts_messages, draw=potts_draw)

    def __init__(self, scopes: ArrayLike | Iterable[Any], couplings: ArrayLike) -> None:
        scopes = scope_array(scopes)
        if scopes.shape[1] != 2:
            raise ValueError(f"scopes must be pairs for Potts bonds, not rows of {scopes.shape[1]} variables")
        strengths = one_or_each(given := log_weight_array(couplings, "couplings"), len(scopes), "couplings")
        self._define(single=not given.ndim)
        # The model supplies the number of states.
        self._define(scopes=scopes, shape=(1, 1), log_potentials=np.stack([np.zeros_like(strengths), strengths], 1))

    @classmethod
    def fitted_to(cls, scopes: Indices, tables: Floats) -> Self | None:
        if tables.ndim != 3 or not 2 < tables.shape[1] == tables.shape[2]:
            return None
        return cls(scopes, tables[:, 0, 0] - np.where(tables[:, 0, 1] > -np.inf, tables[:, 0, 1], 0.0))

    @property
    def couplings(self) -> Floats:
        """J of each bond."""
        return np.broadcast_to(self.log_potentials[:, 1], len(self))

    def placed(self, scopes: Indices, cardinalities: Indices) -> Self:
        q = int(cardinalities[scopes[0, 0]]) if len(scopes) else 1
        return self.on(scopes, shape=(q, q))

    @property
    def log_parameters(self) -> Floats:
        return self.log_potentials[:, 1:]

    def with_log_parameters(self, values: Floats) -> Self:
        return self.on(self.scopes, log_potentials=np.hstack([np.zeros_like(values), values]))

    def parameter_counts(self, counts: Floats) -> Floats:
        return counts[:, 1]

    @property
    def draw_sizes(self) -> tuple[int, int]:
        return 2, 2 * self.shape[0] + 5

    def potential_index(self, states: NDArray[Any]) -> Ints:
        return np.asarray(states[..., 0] == states[..., 1], dtype=np.int64)

    def lookup(self) -> Lookup:
        q = self.shape[0]
        return np.array([q - 1]), np.array([1, -1]), self.log_potentials[:, (np.arange(1 - q, q) == 0).astype(np.int64)]

    def potential_masses(self, log_cavities: list[Floats]) -> Mass:
        first, second = map(Mass.of_single_states, log_cavities)
        equal = (first * second).total()
        # Axis 0 runs over sets of states, merged in pairs; `unequal` has both variables in the set.
        unequal = Mass.of_single_states(np.full_like(log_cavities[0], -np.inf))
        while len(unequal) > 1:
            half = len(unequal) // 2
            a, b, odd_one = slice(half), slice(half, 2 * half), slice(2 * half, None)
            across = first[a] * second[b] + first[b] * second[a]
            unequal = Mass.join(unequal[a] + unequal[b] + across, unequal[odd_one])
            first, second = (Mass.join(side[a] + side[b], side[odd_one]) for side in (first, second))
        return Mass.join(unequal, equal[None])

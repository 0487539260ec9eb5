"""Clauses: at least one of some literals is true."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cavity._core.arrays import Bools, Floats, Indices, Ints, Records, real_array, require
from cavity._core.jit import as_index, inline
from cavity._simd.lanes import Strip, lane, one, where, zero
from cavity._simd.rings import Ring
from cavity.factors.block import Block, Lookup, Piece, scope_array
from cavity.factors.family import Family
from cavity.factors.mass import Mass


@inline
def clause_messages(
    ring: Ring, slots: Records, first: int, arity: int, weights: Strip, cavity: Strip, out: Strip, work: Strip
) -> None:
    """Send every message in O(k), from the weights with no true literal and with some, before and after."""
    none, some = one(ring), zero(ring)
    for s in range(0, 2 * arity, 2):
        out[s], out[s + 1] = none, some
        some = some * (cavity[s] + cavity[s + 1]) + none * (cavity[s] * weights[s] + cavity[s + 1] * weights[s + 1])
        none *= cavity[s] * weights[s + 1] + cavity[s + 1] * weights[s]
    none, some = one(ring), zero(ring)
    for s in range(2 * arity - 2, -1, -2):
        satisfied, open_ = out[s + 1] * (none + some) + out[s] * some, out[s] * none
        out[s], out[s + 1] = satisfied + open_ * weights[s], satisfied + open_ * weights[s + 1]
        some = some * (cavity[s] + cavity[s + 1]) + none * (cavity[s] * weights[s] + cavity[s + 1] * weights[s + 1])
        none *= cavity[s] * weights[s + 1] + cavity[s + 1] * weights[s]


@inline
def clause_means(
    ring: Ring, slots: Records, first: int, arity: int, weights: Strip, cavity: Strip, out: Strip, work: Strip
) -> None:
    """Send 1 where the weights mark a literal's false state and all the others can be false, and else 0.

    The message kernel sums the states that satisfy a clause, and a probability of failing could underflow.
    """
    for backward in range(2):
        others = one(ring)
        for j in range(arity):
            s = 2 * (arity - 1 - j if backward else j)
            for x in range(s, s + 2):
                out[x] = others * (out[x] if backward else weights[x])
            false = cavity[s] * weights[s] + cavity[s + 1] * weights[s + 1]
            others = where(false > zero(ring), others, zero(ring))


@inline
def clause_draw(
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
    """Draw the other bits one by one, each given whether the clause is satisfied so far."""
    # work[4j + 2p] is the weight of bit j = 0 when p says whether it is, and the next entry that of either value.
    needed, anything = zero(ring), one(ring)
    for j in range(len(scope) - 1, -1, -1):
        if j != parent:
            work[4 * j] = cavity[2 * j] * (weights[2 * j] * anything + weights[2 * j + 1] * needed)
            needed = work[4 * j] + cavity[2 * j + 1] * (weights[2 * j + 1] * anything + weights[2 * j] * needed)
            work[4 * j + 1], work[4 * j + 2], work[4 * j + 3] = needed, cavity[2 * j], cavity[2 * j] + cavity[2 * j + 1]
            anything *= work[4 * j + 3]

    count = states.shape[1]
    for sample in range(count):
        satisfied = lane(weights[2 * parent + states[scope[parent], sample]], 0) > -np.inf
        for j in range(len(scope)):
            if j != parent:
                totals = work + (4 * j + 2 * satisfied)
                bit = as_index(lane(totals[0], 0) < lane(totals[1] * uniforms[j * count + sample], 0))
                states[scope[j], sample] = bit
                satisfied |= lane(weights[2 * j + bit], 0) > -np.inf


class Clause(Block):
    """Hard constraints x_i ∨ ¬x_j ∨ …, with state 1 as true.

    Potential 2j + x holds the states whose first true literal is number j, with its bit at x. It has weight zero
    where x would make that literal false, and states that satisfy nothing are put there too.

    Parameters
    ----------
    scopes : array_like
        The variables of one factor, or an (m, k) array with a row for each of m factors.
    negated : array_like of bool, default False
        Which literals are negated, with shape (k,) or (m, k).

    Examples
    --------
    >>> np.exp(Clause([0, 1], negated=[False, True]).log_tables()[0])
    array([[1., 0.],
           [1., 1.]])
    """

    states = 2
    family = Family(clause_messages, draw=clause_draw, means=clause_means)
    weighted = False

    def __init__(self, scopes: ArrayLike | Iterable[Any], *, negated: ArrayLike = False) -> None:
        scopes = scope_array(scopes)
        signs, arity = real_array(negated, "negated"), scopes.shape[1]
        require(signs, (signs == 0) | (signs == 1), "negated", "it must be True or False")
        if arity == 0:
            raise ValueError("scopes must give a clause at least one variable")
        if signs.shape not in ((), (arity,), scopes.shape):
            raise ValueError(f"negated must have shape ({arity},) or {scopes.shape}, not {signs.shape}")
        signs = np.broadcast_to(signs, scopes.shape if signs.ndim == 2 else (1, arity))
        potentials = np.where(signs[..., None] == [1, 0], 0.0, -np.inf).reshape(len(signs), 2 * arity)
        self._define(scopes=scopes, shape=(2,) * arity, log_potentials=potentials)

    @classmethod
    def fitted_to(cls, scopes: Indices, tables: Floats) -> Self | None:
        if set(tables.shape[1:]) != {2} or tables.min() > -np.inf:
            return None
        breaking = np.unravel_index(tables.reshape(len(tables), -1).argmin(axis=1), tables.shape[1:])
        return cls(scopes, negated=np.stack(breaking, axis=1))

    @property
    def negated(self) -> Bools:
        """True for each negated literal."""
        return np.broadcast_to(self.log_potentials[:, ::2] == 0, self.scopes.shape)

    def potential_index(self, states: NDArray[Any]) -> Ints:
        first = (states != self.negated).argmax(axis=-1)[..., None]
        return np.asarray(2 * first + np.take_along_axis(states, first, axis=-1))[..., 0]

    def log_tables(self) -> Floats:
        self._reserve_tables()
        logs = np.zeros((len(self.log_potentials), *self.shape))
        logs[np.arange(len(logs)), *(self.log_potentials[:, ::2] == 0).T.astype(int)] = -np.inf
        return logs

    def lookup(self) -> Lookup:
        by_true_literals = np.where(np.arange(self.arity + 1), 0.0, -np.inf)[None]
        return self.negated.sum(axis=1), np.where(self.negated, -1, 1), by_true_literals

    def potential_masses(self, log_cavities: list[Floats]) -> Mass:
        cavities = np.stack(log_cavities)
        false = np.where(self.negated.T, cavities[:, 1], cavities[:, 0])
        free = Mass.of_single_states(cavities.swapaxes(0, 1)).total()

        def before(terms: Floats) -> Floats:
            return np.concatenate([np.zeros_like(terms[:1]), terms[:-1].cumsum(axis=0)])[:, None]

        log_weight = before(false) + cavities + before(free.log_weight[::-1])[::-1]
        entropy = np.broadcast_to(before(free.entropy[::-1])[::-1], cavities.shape)
        return Mass(log_weight.reshape(-1, len(self)), entropy.reshape(-1, len(self)))

    @property
    def prunes(self) -> bool:
        return False

    @property
    def helper_states(self) -> tuple[int, ...]:
        return (2,) * (self.arity - 2)

    def links(self, helpers: Indices) -> list[Piece]:
        # Each helper says whether a literal so far is true.
        false = self.negated.astype(np.int8)[:, :, None, None]
        so_far = np.concatenate([self.scopes[:, :1], helpers], axis=1)
        was_true = np.concatenate([false[:, :1], np.zeros_like(false[:, 2:])], axis=1) != np.arange(2)[:, None]
        true = was_true | (false[:, 1:] != np.arange(2))
        steps = np.stack([so_far[:, :-1], self.scopes[:, 1:-1], helpers], axis=-1).reshape(-1, 3)
        return [
            (steps, np.where(true[:, :-1, :, :, None] == [False, True], 0.0, -np.inf).reshape(-1, 2, 2, 2)),
            (np.stack([so_far[:, -1], self.scopes[:, -1]], axis=1), np.where(true[:, -1], 0.0, -np.inf)),
        ]

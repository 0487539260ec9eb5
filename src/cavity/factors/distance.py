"""Bonds between labels that cost more the further apart the labels are."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cavity._core.arrays import LARGEST_LOG, Floats, Indices, Ints, Records, finite_array, real_array, require
from cavity._core.jit import inline
from cavity._simd.lanes import Strip, zero
from cavity._simd.rings import Ring
from cavity.factors.block import Block, Lookup, one_or_each, scope_array
from cavity.factors.family import Family
from cavity.factors.mass import Mass

# Up to this many distances below the cap, adding each is quicker than the recursion.
_FEW_DISTANCES = 6


@inline
def _set_far(ring: Ring, q: int, reach: int, weights: Strip, incoming: Strip, message: Strip) -> None:
    """Start a message with the labels at distance 0, and those at `reach` or more, which all have one weight."""
    own, far, below, above = weights[0], weights[reach], zero(ring), zero(ring)
    for x in range(q):
        message[x] = own * incoming[x]
    for n in range(q - reach):
        below += incoming[n]
        above += incoming[q - 1 - n]
        message[n + reach] += far * below
        message[q - 1 - n - reach] += far * above


@inline
def _add_band(q: int, reach: int, weights: Strip, incoming: Strip, message: Strip) -> None:
    """Add the labels at each distance from 1 to `reach` - 1."""
    for d in range(1, reach):
        weight = weights[d]
        for x in range(q - d):
            message[x] += weight * incoming[x + d]
            message[x + d] += weight * incoming[x]


@inline
def _add_window(
    ring: Ring, q: int, size: int, origin: int, step: int, weights: Strip, incoming: Strip, message: Strip, tails: Strip
) -> None:
    """Add the `size` labels before each one, going from `origin` by `step`, where the weight at distance d is r^d.

    A running sum would have to subtract the label that leaves the window. So the labels are cut into runs of `size`,
    and each window is the tail of one run and the head of the next (van Herk's method).
    """
    for start in range(0, q - 1, size):
        length, head, tail = min(size, q - 1 - start), zero(ring), zero(ring)
        for n in range(length):
            x = origin + step * (start + n)
            head = weights[1] * (head + incoming[x])
            message[x + step] += head + weights[n + 1] * tails[n] if start else head
        # tails[n] is for the labels of this run after its first n + 1, as seen from the label that follows the run.
        for n in range(length - 1, -1, -1):
            tails[n] = tail
            tail += weights[size - n] * incoming[origin + step * (start + n)]


@inline
def band_messages(
    ring: Ring, slots: Records, first: int, arity: int, weights: Strip, cavity: Strip, out: Strip, work: Strip
) -> None:
    """Send each message in O(q reach), whatever the weights of the distances are."""
    q, reach = slots[first].states, slots[first].setting
    for side in range(2):
        _set_far(ring, q, reach, weights, cavity + (1 - side) * q, out + side * q)
        _add_band(q, reach, weights, cavity + (1 - side) * q, out + side * q)


@inline
def distance_messages(
    ring: Ring, slots: Records, first: int, arity: int, weights: Strip, cavity: Strip, out: Strip, work: Strip
) -> None:
    """Send each message in O(q) if the weights fall geometrically up to the cap."""
    if not slots[first + 1].setting:
        band_messages(ring, slots, first, arity, weights, cavity, out, work)
        return
    q, reach = slots[first].states, slots[first].setting
    for side in range(2):
        incoming, message = cavity + (1 - side) * q, out + side * q
        _set_far(ring, q, reach, weights, incoming, message)
        for backward in range(2):
            _add_window(ring, q, reach - 1, backward * (q - 1), 1 - 2 * backward, weights, incoming, message, work)


class Distance(Block):
    """Bonds ψ = exp(-w min(|x_i - x_j|^power, cap)) between variables that all have the same number of states, q.

    The labels x are the states' positions. A bond's messages cost O(q) if `power` is 1 and no weight is negative, and
    else O(q) for each distance below the cap.

    Parameters
    ----------
    scopes : (2,) or (m, 2) array of variables
        The pairs.
    weights : number or (m,) array
        w, for all bonds or for each. A positive one favours close labels.
    cap : number, default inf
        The most that |x_i - x_j|^power counts for.
    power : {1, 2}, default 1
        1 for the truncated linear cost, and 2 for the truncated quadratic.

    Examples
    --------
    >>> import cavity as cv
    >>> smooth = cv.Model([10] * 3, [cv.Distance([[0, 1], [1, 2]], 0.5, cap=4)])
    >>> smooth.log_weight([0, 1, 9])
    -2.5
    """

    family = Family(distance_messages, linear=band_messages)
    constants = ("cap", "power")

    weights: Floats
    cap: float
    power: int

    def __init__(
        self, scopes: ArrayLike | Iterable[Any], weights: ArrayLike, cap: float = np.inf, power: int = 1
    ) -> None:
        scopes = scope_array(scopes)
        if scopes.shape[1] != 2:
            raise ValueError(f"scopes must be pairs for Distance bonds, not rows of {scopes.shape[1]} variables")
        strengths = one_or_each(given := finite_array(weights, "weights"), len(scopes), "weights")
        if cap is None:
            raise TypeError("cap must be a number, or inf for no cap, not None")
        if (limit := real_array(cap, "cap")).ndim:
            raise ValueError(f"cap must be one number, not of shape {limit.shape}; use a block for each cap")
        require(limit, limit >= 0, "cap", "it must be 0 or more, or inf for no cap")
        if isinstance(power, bool) or np.ndim(power) or power not in (1, 2):
            raise ValueError(f"power must be 1 or 2, not {power!r}; a Table holds any other cost")
        # The potentials wait for the model, which supplies the number of states.
        super().__init__(scopes, np.zeros(1), weights=strengths)
        self._define(cap=float(limit), power=int(power), single=not given.ndim)

    @classmethod
    def fitted_to(cls, scopes: Indices, tables: Floats) -> Self | None:
        if tables.ndim != 3 or not 2 < tables.shape[1] == tables.shape[2] or tables.min() == -np.inf:
            return None
        costs = tables[:, 0, :1] - tables[:, 0]
        # The strongest bond shows the shape that all must share.
        strongest = costs[np.abs(costs[:, 1]).argmax()]
        if not strongest[1] or not 1 <= (cap := round(float(strongest[-1]) / float(strongest[1]), 12)) <= costs.size**2:
            return None
        return cls(scopes, costs[:, 1], cap, power=2 if abs(strongest[2]) > 2.000001 * abs(strongest[1]) else 1)

    def placed(self, scopes: Indices, cardinalities: Indices) -> Self:
        q = int(cardinalities[scopes[0, 0]]) if len(scopes) else 1
        costs = self._costs(max(q, 2))
        costs = costs[: max(int(costs.argmax()), 1) + 1]
        rule = f"its product with the largest distance, {costs[-1]:g}, must be within ±{LARGEST_LOG:g}"
        require(self.weights, np.abs(self.weights) * costs[-1] <= LARGEST_LOG, "weights", rule)
        return self.on(scopes, shape=(q, q), log_potentials=0.0 - np.outer(self.weights, costs))

    def _costs(self, distances: int) -> Floats:
        return np.minimum(np.arange(distances, dtype=np.float64) ** self.power, self.cap)

    @property
    def log_parameters(self) -> Floats:
        return self.weights[:, None]

    def with_log_parameters(self, values: Floats) -> Self:
        return self.on(self.scopes, weights=values[:, 0], log_potentials=0.0 - values * self._costs(self._reach + 1))

    def parameter_counts(self, counts: Floats) -> Floats:
        return 0.0 - counts @ self._costs(counts.shape[1])

    @property
    def _reach(self) -> int:
        """The last potential. It holds every distance from this one on."""
        return int(self.log_potentials.shape[1]) - 1

    @property
    def _geometric(self) -> bool:
        """Whether the recursion serves. It relies on a weight of 1 at distance 0, where the factor must peak."""
        return self.power == 1 and self._reach > _FEW_DISTANCES and bool((self.weights >= 0).all())

    @property
    def settings(self) -> tuple[int, ...]:
        return self._reach, int(self._geometric)

    @property
    def work_size(self) -> int:
        return self._reach

    @property
    def extra_cost(self) -> int:
        return 2 * self.shape[0] * (_FEW_DISTANCES if self._geometric else self._reach)

    def potential_index(self, states: NDArray[Any]) -> Ints:
        gaps = np.subtract(states[..., 0], states[..., 1], dtype=np.int64)
        return np.asarray(np.minimum(np.abs(gaps), self._reach))

    def lookup(self) -> Lookup:
        q = self.shape[0]
        by_difference = self.log_potentials[:, np.minimum(np.abs(np.arange(1 - q, q)), self._reach)]
        return np.array([q - 1]), np.array([1, -1]), by_difference

    def potential_masses(self, log_cavities: list[Floats]) -> Mass:
        first, second = map(Mass.of_single_states, log_cavities)
        nothing, reach = Mass.of_single_states(np.full((1, len(self)), -np.inf)), self._reach
        near = (Mass.join(first[d:] * second[:-d], second[d:] * first[:-d]) for d in range(1, reach))
        far = Mass.join(nothing, first[reach:] * _running(second[:-reach]), second[reach:] * _running(first[:-reach]))
        return Mass.join(*(pairs.total()[None] for pairs in chain([first * second], near, [far])))


def _running(sets: Mass) -> Mass:
    """Each set joined with all before it, in log₂ q steps."""
    for shift in (1 << n for n in range(max(len(sets) - 1, 0).bit_length())):
        sets = Mass.join(sets[:shift], sets[shift:] + sets[:-shift])
    return sets

"""Ground states of spins that can be drawn in the plane or on a torus, by matching.

A set of bonds is the broken bonds of some state if it meets every cycle with the parity of that cycle's
antiferromagnetic bonds. In the plane the faces span all cycles, so the lightest such set pairs up the odd faces.
A torus has two more cycles, its seams. A matching ignores them, so it gives a bound, and a state only if it suits both.
"""

import math
from collections.abc import Iterator

import numpy as np

from cavity._core.arrays import Bools, Floats, Ints
from cavity._core.budget import Budget
from cavity.inference import cost_model
from cavity.inference.incumbent import Incumbent
from cavity.inference.planar.bonds import Bonds, read_bonds
from cavity.inference.planar.costs import planning_seconds
from cavity.inference.weights import log_prior, log_weight
from cavity.structure.embedding.darts import search
from cavity.structure.embedding.faces import Embedding, embed, find_seams, plainly_crossed

_METHOD = "matching"
_MOST_FACTORS_EACH, _FEW_FIELDS, _BOND_BYTES = 12, 4, 1000
# A bond this much stronger than any that a state must break counts as no stronger, which leaves digits for the others.
_CAP = 256.0
# A domain wall is moved until so many matchings have not shortened it, and so many walls in a row may bring no gain.
_IDLE_MOVES, _IDLE_WALLS = 2, 15
_HEADROOM, _ROUNDING = 2.0, 1e-14


def ground_state(incumbent: Incumbent, budget: Budget, rng: np.random.Generator) -> Iterator[None]:
    """Improve and bound the best state. Yields nothing if the model is of another kind, or time or memory is short."""
    if (drawn := _drawn(incumbent, budget)) is None:
        return
    bonds, embedding, preferences = drawn
    glass, weights = _Glass(incumbent, bonds, preferences), np.abs(preferences)
    # This state breaks no stronger a bond than every state must.
    broken = bonds.unequal(bonds.reference(preferences)) != glass.antiferromagnetic
    glass.offer(broken)
    if not (strongest := float(weights[broken].max(initial=0.0))):
        incumbent.prove(_METHOD)
        yield
        return
    from cavity.inference.planar.matching import Dual

    dual = Dual(embedding, preferences, _CAP * strongest)
    seconds = _matching_seconds(len(weights), torus=bool(embedding.seams))
    # A matching cannot be stopped. With no long boundary for its paths to end on, it now and then takes quadratic time.
    closed = int(np.diff(embedding.starts).max()) ** 2 < len(weights)
    longest = max(_HEADROOM * seconds, closed * cost_model.SLOWEST_MATCHING * len(weights) ** 2)

    def affordable() -> bool:
        return not incumbent.proved and budget.seconds_left > longest

    def relax(levels: Floats, *, bound: bool) -> tuple[Bools, bool]:
        """The lightest set that suits the faces, and whether it is a state."""
        budget.spend(seconds)
        lightest = dual.match(levels)
        assert lightest is not None
        is_state = glass.offer(lightest)
        if bound:
            glass.bound(*dual.least_cost(levels, lightest))
        return lightest, is_state

    def move_walls(broken: Bools) -> Iterator[None]:
        """With both seams held the rest is planar. A seam of the wrong parity gets a domain wall across it."""
        idle, cost = 0, np.inf
        while idle < _IDLE_MOVES and affordable():
            seams, broken = _random_seams(bonds, embedding, rng), broken.copy()
            for seam in seams:
                broken[seam[-1]] ^= np.logical_xor.reduce((broken != glass.antiferromagnetic)[seam])
            held = np.concatenate(seams)
            budget.spend(seconds + cost_model.SEAMS_BOND * len(weights))
            if (moved := dual.match(dual.shaken(rng), held, held[broken[held]])) is None or not glass.offer(moved):
                return
            broken, latest = moved, float(weights[moved].sum())
            idle, cost = (0, latest) if latest < cost * (1 - _ROUNDING) else (idle + 1, cost)
            yield

    if not affordable():
        return
    lightest, is_state = relax(np.rint(dual.levels), bound=True)
    yield
    if is_state and not dual.whole and affordable():
        # A set that is still the lightest when every weight is rounded against it is truly the lightest.
        relax(np.where(lightest, np.ceil(dual.levels), np.floor(dual.levels)), bound=True)
        yield
    idle_walls = 0
    while not is_state and idle_walls < _IDLE_WALLS and affordable():
        before = glass.cost
        yield from move_walls(lightest)
        if dual.has_ties and affordable():
            lightest, is_state = relax(dual.shaken(rng), bound=False)
        yield
        idle_walls = 0 if glass.cost < before else idle_walls + 1


class _Glass:
    """Turns sets of broken bonds into states for the incumbent. `cost` is the weight of the lightest so far."""

    def __init__(self, incumbent: Incumbent, bonds: Bonds, preferences: Floats) -> None:
        self._incumbent, self._bonds, self._tree = incumbent, bonds, search(bonds.edges, bonds.spins)
        self._weights, self.antiferromagnetic = np.abs(preferences), preferences < 0
        self.cost, self._log_weight = np.inf, -np.inf

    def offer(self, broken: Bools) -> bool:
        """Returns whether some state of nonzero weight breaks just these bonds."""
        unequal, incumbent = broken != self.antiferromagnetic, self._incumbent
        spins, cost = self._tree.parities_from_roots(unequal), float(self._weights[broken].sum())
        if cost == np.inf or (self._bonds.unequal(spins) != unequal).any():
            return False
        if cost < self.cost * (1 - _ROUNDING):
            states = (spins[:-1] != spins[-1] if self._bonds.apex else spins).astype(np.int32)
            self.cost, self._log_weight = cost, log_weight(incumbent.graph, incumbent.conditions, states)
            incumbent.offer(states, _METHOD, self._log_weight)
        return True

    def bound(self, least_cost: float, rounding: float) -> None:
        margin = _ROUNDING * (abs(self._log_weight) + self.cost)
        self._incumbent.bound(self._log_weight + (self.cost - least_cost) + margin, _METHOD, rounding + margin)


def _drawn(incumbent: Incumbent, budget: Budget) -> tuple[Bonds, Embedding, Floats] | None:
    """The bonds, their drawing, and how much each prefers equal spins. The cheapest tests come first."""
    graph, factors = incumbent.graph, sum(map(len, incumbent.graph.groups))
    if any(group.shape != (2, 2) or group.sums_only for group in graph.groups):
        return None
    if not (0 < factors <= _MOST_FACTORS_EACH * graph.size and graph.binary):
        return None
    seconds = planning_seconds(factors, tori=True) + _HEADROOM * _matching_seconds(factors, torus=False)
    if seconds > budget.seconds_left or _BOND_BYTES * factors > budget.table_memory:
        return None
    # Spins with fields must lie round one face. Where most do, the model is narrow or cannot be drawn.
    prior = log_prior(graph, incumbent.conditions).logs
    if 2 * np.count_nonzero(prior[::2] != prior[1::2]) > graph.size + 2 * _FEW_FIELDS:
        return None
    budget.spend(cost_model.PFAFFIAN_LOOKING_BOND * factors)
    if plainly_crossed(np.concatenate([group.scopes for group in graph.groups], dtype=np.int64), graph.size):
        return None
    if (bonds := read_bonds(graph, incumbent.conditions)) is None:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        preferences = np.subtract(*bonds.log_weights(incumbent.conditions.beta)[0].T)
        if not _CAP * np.abs(preferences[~bonds.hard]).sum() < np.inf:
            return None
    tori = not bonds.apex or int((bonds.edges[:, 1] == graph.size).sum()) <= _FEW_FIELDS
    embedding = embed(bonds.edges, bonds.spins, tori=tori)
    budget.spend(planning_seconds(factors if embedding else factors // 4, bool(embedding and embedding.seams)))
    return None if embedding is None else (bonds, embedding, preferences)


def _matching_seconds(bonds: int, *, torus: bool) -> float:
    return cost_model.MATCHING + (
        cost_model.MATCHING_TORUS if torus else cost_model.MATCHING_PLANE
    ) * bonds * math.sqrt(bonds)


def _random_seams(bonds: Bonds, embedding: Embedding, rng: np.random.Generator) -> list[Ints]:
    """Seams pass near the first spin of each torus. The last bond of one is on no other."""
    pairs = find_seams(rng.permutation(bonds.spins)[bonds.edges], bonds.spins, embedding.starts, embedding.darts)
    assert pairs is not None
    return [seam for pair in pairs for seam in pair]

"""The core of a sparse spin glass: what is left when spins of up to three bonds are maximised away, exactly.

A field is a bond to one more spin, which is held up. The best that a spin can do, |J₁s₁ + J₂s₂ + J₃s₃|, is even in its
neighbours, so it is a constant plus three bonds between them: the star-triangle transformation at zero temperature.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Floats, Indices, Ints
from cavity._core.budget import Budget
from cavity.inference.optimise.landscape import Landscape
from cavity.inference.optimise.spins import couplings_and_fields, merged, spin_landscape

# The core is worth having if this share of the spins can go at once, and is done when a round takes the second.
_WORTHWHILE, _LAST_ROUND = 0.05, 0.002
_MOST_ROUNDS = 40


class _Stars(NamedTuple):
    """Spins that go together. Each has three neighbours, some with no coupling."""

    centres: Ints
    neighbours: Indices
    couplings: Floats


@dataclass(frozen=True)
class Core:
    """`land` is the model on the spins `kept`. `held` is ±1 for observed spins and the fields' spin, and else 0."""

    land: Landscape
    kept: Ints
    held: Floats
    rounds: list[_Stars]

    def expand(self, states: Indices) -> Indices:
        """The best whole state with these states of the core."""
        spins = np.where(self.held, self.held, 1.0)
        spins[self.kept] = 1 - 2 * states
        for stars in reversed(self.rounds):
            spins[stars.centres] = np.where((stars.couplings * spins[stars.neighbours]).sum(axis=1) < 0, -1, 1)
        return (spins[:-1] < 0).astype(np.int32)


def has_core(land: Landscape) -> bool:
    """Whether enough spins have so few bonds that `core_of` is worth its time."""
    bonds = np.diff(land.adjacency.starts) + (land.prior[::2] != land.prior[1::2])
    return bool(np.mean(bonds <= 3) >= _WORTHWHILE)


def core_of(land: Landscape, rng: np.random.Generator, budget: Budget) -> Core:
    couplings, fields = couplings_and_fields(land)
    apex, pairs = len(fields), land.adjacency.variables.reshape(-1, 2)
    held = np.append(np.where(np.isinf(fields), np.sign(fields), 0.0), 1.0)
    pairs = np.concatenate([pairs, np.stack([np.arange(apex), np.full(apex, apex)], axis=1)])
    couplings = np.append(couplings, np.where(held[:-1], 0.0, fields)) * np.where(held, held, 1.0)[pairs].prod(axis=1)
    pairs, couplings = merged(np.where(held[pairs], apex, pairs), couplings)
    rounds: list[_Stars] = []
    while len(pairs) and len(rounds) < _MOST_ROUNDS:
        stars = _independent_stars(pairs, couplings, apex, rng)
        if len(stars.centres) <= _LAST_ROUND * len(pairs) / 3:
            break
        rounds.append(stars)
        stays = np.ones(apex + 1, dtype=np.bool_)
        stays[stars.centres] = False
        rest, sides = stays[pairs[:, 0]] & stays[pairs[:, 1]], stars.neighbours[:, [1, 2, 0, 2, 0, 1]].reshape(-1, 2)
        pairs, couplings = merged(
            np.concatenate([pairs[rest], sides]), np.append(couplings[rest], _triangles(stars.couplings))
        )

    kept, numbers = np.flatnonzero(np.bincount(pairs.ravel(), minlength=apex + 1)[:-1]), np.zeros(apex + 1, np.int32)
    numbers[kept], to_apex = np.arange(len(kept)), pairs[:, 1] == apex
    fields = np.bincount(numbers[pairs[to_apex, 0]], couplings[to_apex], len(kept)).astype(np.float64)
    return Core(spin_landscape(numbers[pairs[~to_apex]], couplings[~to_apex], fields, budget), kept, held, rounds)


def _independent_stars(pairs: Indices, couplings: Floats, apex: int, rng: np.random.Generator) -> _Stars:
    """Spins of one to three bonds, of which no two are neighbours. Those of fewer bonds go first."""
    degrees = np.bincount(pairs.ravel(), minlength=apex + 1)
    degrees[apex] = 4
    chosen, turns = (degrees > 0) & (degrees <= 3), degrees + rng.random(apex + 1)
    chosen[np.where(turns[pairs[:, 0]] < turns[pairs[:, 1]], pairs[:, 1], pairs[:, 0])] = False
    centres, darts = np.flatnonzero(chosen), np.flatnonzero(chosen[pairs.ravel()])
    darts = darts[np.argsort(pairs.ravel()[darts], kind="stable")]
    used = np.arange(3) < degrees[centres, None]
    stars = _Stars(centres, np.full(used.shape, apex, dtype=np.int32), np.zeros(used.shape))
    stars.neighbours[used], stars.couplings[used] = pairs.ravel()[darts ^ 1], couplings[darts >> 1]
    return stars


def _triangles(couplings: Floats) -> Floats:
    """The bond opposite each arm of a star."""
    # An arm that outweighs the other two is always suited, so its excess is a constant, which would only cost digits.
    sizes = np.abs(couplings)
    x, y, z = np.copysign(np.minimum(sizes, np.roll(sizes, 1, axis=1) + np.roll(sizes, 2, axis=1)), couplings).T
    none, first, second, third = np.abs([x + y + z, y - x + z, x - y + z, x + y - z])
    sides = [(none - third) + (first - second), (none - third) - (first - second), (none + third) - (first + second)]
    return np.asarray(np.stack(sides, axis=1) / 4)

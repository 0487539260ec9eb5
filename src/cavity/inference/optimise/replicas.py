"""Metropolis sweeps of sixteen replicas at once, one in each SIMD lane."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Floats, Indices, Ints, Singles
from cavity._core.jit import inline, kernel
from cavity._simd.generators import xorshift, xorshift_seeds
from cavity._simd.vectors import (
    Vector,
    Width,
    bits_of,
    convert,
    count_bits,
    filled,
    load,
    rows,
    select,
    store,
    take,
    total,
)
from cavity.inference import cost_model
from cavity.inference.optimise.byte_spins import ByteReplicas, byte_bonds, exponential
from cavity.inference.optimise.landscape import Landscape, position
from cavity.inference.optimise.spins import couplings_and_fields, is_spin_glass

REPLICAS = 16
_WIDTH = Width(REPLICAS)
# Single precision will do for proposing states, since each is weighed again in double precision.
_LARGEST, _ROUNDING = 1e30, 1e-6
_FEW_STATES = 3


class Replicas(Protocol):
    """`sweep_seconds` is a rough cost, and `scale` and `largest` are the typical and the largest range of a factor."""

    scale: float
    largest: float
    sweep_seconds: float

    def sweep(self, temperatures: Floats) -> float:
        """Sweep once at each temperature, and return the share of all proposals that were taken at a loss."""

    def states(self) -> Indices:
        """(replicas, variables)."""

    def enforce(self) -> None:
        """Make breaking a hard constraint dearer."""


def replicas_of(land: Landscape, start: Indices, rng: np.random.Generator) -> Replicas:
    seeds, adjacency = xorshift_seeds(rng, _WIDTH), land.adjacency
    if not is_spin_glass(land):
        return _FactorReplicas(land, start, seeds)
    couplings, fields = couplings_and_fields(land)
    if (whole := byte_bonds(adjacency.starts, _neighbours(land), couplings[adjacency.factors], fields)) is not None:
        return ByteReplicas(*whole, _typical_and_largest(2 * np.abs(couplings)), start, seeds)
    return _SpinReplicas(land, couplings, fields, start, seeds)


class Bonds(NamedTuple):
    starts: Ints
    neighbours: Indices
    couplings: Singles
    fields: Singles


def bonds_of(land: Landscape, couplings: Floats, fields: Floats, unit: float) -> Bonds:
    adjacency = land.adjacency
    return Bonds(
        adjacency.starts, _neighbours(land), _single(couplings, unit)[adjacency.factors], _single(fields, unit)
    )


def _neighbours(land: Landscape) -> Indices:
    adjacency = land.adjacency
    return np.asarray(adjacency.variables[2 * adjacency.factors.astype(np.int64) + 1 - adjacency.slots])


class _SpinReplicas:
    def __init__(
        self, land: Landscape, couplings: Floats, fields: Floats, start: Indices, seeds: NDArray[np.uint32]
    ) -> None:
        adjacency = land.adjacency
        self.scale, self.largest = _typical_and_largest(2 * np.abs(couplings))
        self._bonds = bonds_of(land, couplings, fields, self.scale / 2)
        self._spins, self._seeds = rows(len(start), _WIDTH, np.float32), seeds
        self._spins.reshape(-1, REPLICAS)[:] = 1 - 2 * start[:, None]
        self.sweep_seconds = cost_model.METROPOLIS_SPIN * len(start) + cost_model.METROPOLIS_BOND * len(
            adjacency.factors
        )

    def sweep(self, temperatures: Floats) -> float:
        uphill = _sweep_spins(self._bonds, _single(temperatures, self.scale), self._seeds, self._spins)
        return uphill / (len(temperatures) * len(self._spins))

    def states(self) -> Indices:
        return np.ascontiguousarray((self._spins < 0).reshape(-1, REPLICAS).T, dtype=np.int32)

    def enforce(self) -> None:
        return


class _Factors(NamedTuple):
    starts: Ints
    factors: Indices
    neighbours: Indices
    strides: Indices
    potentials: Singles
    offsets: Indices
    prior: Singles


class _FactorReplicas:
    """A zero costs little more than the worst finite potential at first, so that replicas can pass through it."""

    def __init__(self, land: Landscape, start: Indices, seeds: NDArray[np.uint32]) -> None:
        adjacency, self._zeros = land.adjacency, land.potentials == -land.penalty
        soft, first = -land.potentials[~self._zeros], adjacency.edges[adjacency.factors]
        self.scale, self.largest = _typical_and_largest(soft if soft.any() else -land.prior[land.prior > -np.inf])
        self._factors = _Factors(
            adjacency.starts,
            adjacency.factors,
            adjacency.variables[first + (adjacency.slots + 1) % (adjacency.edges[adjacency.factors + 1] - first)],
            land.strides[first + adjacency.slots].astype(np.int32),
            _single(np.where(self._zeros, -1.5 * self.largest, land.potentials), self.scale),
            land.offsets.astype(np.int32),
            _single(land.prior, self.scale),
        )
        self._states, self._positions = rows(len(start), _WIDTH, np.int32), rows(len(land.bases), _WIDTH, np.int32)
        self._states.reshape(-1, REPLICAS)[:], self._seeds = start[:, None], seeds
        _place(land, start, self._positions)
        self.sweep_seconds = cost_model.METROPOLIS_LOOKUP * (len(start) + len(adjacency.factors))

    def sweep(self, temperatures: Floats) -> float:
        arrays = (self._seeds, self._states, self._positions)
        uphill = _sweep_factors(self._factors, _single(temperatures, self.scale), *arrays)
        return uphill / (len(temperatures) * len(self._states))

    def states(self) -> Indices:
        return np.ascontiguousarray(self._states.reshape(-1, REPLICAS).T)

    def enforce(self) -> None:
        self._factors.potentials[self._zeros] = np.maximum(
            1.5 * self._factors.potentials[self._zeros], -(_LARGEST**0.5)
        )


def _typical_and_largest(sizes: Floats) -> tuple[float, float]:
    sizes = sizes[sizes > 0]
    return (float(np.median(sizes)), float(sizes.max())) if len(sizes) else (1.0, 1.0)


def _single(values: Floats, unit: float) -> Singles:
    with np.errstate(over="ignore", under="ignore"):
        scaled = np.clip(values / unit, -_LARGEST, _LARGEST)
    return np.where(np.abs(scaled) > 1 / _LARGEST, scaled, 0.0).astype(np.float32)


@inline
def local_field(bonds: Bonds, spins: Singles, i: int) -> Vector:
    neighbours, couplings = bonds.neighbours[bonds.starts[i] : bonds.starts[i + 1]], bonds.couplings[bonds.starts[i] :]
    field, other = filled(_WIDTH, bonds.fields[i]), filled(_WIDTH, np.float32(0))
    # Two running sums, so that neither waits for the other.
    for pair in range(len(neighbours) >> 1):
        field += couplings[2 * pair] * load(_WIDTH, spins, neighbours[2 * pair])
        other += couplings[2 * pair + 1] * load(_WIDTH, spins, neighbours[2 * pair + 1])
    if len(neighbours) & 1:
        field += couplings[len(neighbours) - 1] * load(_WIDTH, spins, neighbours[len(neighbours) - 1])
    return field + other


@kernel
def _sweep_spins(bonds: Bonds, temperatures: Singles, generator: NDArray[np.uint32], spins: Singles) -> int:
    seeds, uphill = load(_WIDTH, generator, 0), 0
    for sweep in range(len(temperatures)):
        for i in range(len(bonds.fields)):
            spin, seeds = load(_WIDTH, spins, i), xorshift(seeds)
            cost = spin * local_field(bonds, spins, i)
            taken = cost <= temperatures[sweep] * exponential(seeds)
            store(spins, i, select(taken, -spin, spin))
            uphill += count_bits(bits_of(taken & (cost > _ROUNDING)))
    store(generator, 0, seeds)
    return uphill


@kernel
def _place(land: Landscape, states: Indices, positions: Indices) -> None:
    for a in range(len(land.bases)):
        store(positions, a, filled(_WIDTH, np.int32(position(land, a, states))))


@kernel
def _sweep_factors(
    model: _Factors, temperatures: Singles, generator: NDArray[np.uint32], states: Indices, positions: Indices
) -> int:
    seeds, uphill = load(_WIDTH, generator, 0), 0
    for sweep in range(len(temperatures)):
        for i in range(len(model.offsets) - 1):
            first, q = model.offsets[i], model.offsets[i + 1] - model.offsets[i]
            old, seeds = load(_WIDTH, states, i), xorshift(seeds)
            # Any state, its own too: a move that is always offered would let ties cycle for ever.
            new = convert((convert(seeds, np.int64) * q) >> 32, np.int32)
            new = select((new == old) & ((seeds & 7) != 0), select(old == q - 1, 0, old + 1), new)
            degree = model.starts[i + 1] - model.starts[i]
            if q > _FEW_STATES and degree:
                # Among many states a random one is rarely any good, so half the lanes try a neighbour's.
                theirs = load(_WIDTH, states, model.neighbours[model.starts[i] + (total(seeds) >> 8) % degree])
                new = select(((seeds & 8) != 0) & (theirs < q), theirs, new)
            cost = take(model.prior, old + first) - take(model.prior, new + first)
            for n in range(model.starts[i], model.starts[i + 1]):
                at = load(_WIDTH, positions, model.factors[n])
                cost += take(model.potentials, at) - take(model.potentials, at + model.strides[n] * (new - old))
            seeds = xorshift(seeds)
            taken = cost <= temperatures[sweep] * exponential(seeds)
            step = select(taken, new - old, 0)
            if bits_of(step != 0):
                store(states, i, old + step)
                for n in range(model.starts[i], model.starts[i + 1]):
                    store(
                        positions, model.factors[n], load(_WIDTH, positions, model.factors[n]) + model.strides[n] * step
                    )
                uphill += count_bits(bits_of(taken & (cost > _ROUNDING)))
    store(generator, 0, seeds)
    return uphill

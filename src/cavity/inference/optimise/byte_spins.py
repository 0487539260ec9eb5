"""Metropolis sweeps of 64 replicas of spins in a byte each, for couplings that are small multiples of one unit."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Bools, Floats, Indices, Ints, Singles
from cavity._core.jit import inline, kernel
from cavity._simd.generators import positive_single, random_index, xorshift
from cavity._simd.vectors import (
    Vector,
    Width,
    bits_of,
    convert,
    count_bits,
    filled,
    load,
    maximum,
    minimum,
    rows,
    select,
    store,
    total,
    view,
)
from cavity.inference import cost_model

Bytes = NDArray[np.int8]

LANES = 64
_BYTES, _WORDS = Width(LANES), Width(LANES // 4)
_LARGEST, _TINY, _SAMPLE = 127, 1e-200, 2000
# The share of the bonds that must be at spins whose field always fits a byte, and the mean error allowed in a coupling.
_NARROW_SHARE, _MISMATCH = 0.8, 0.005
# Spins read their thresholds at random places in a table of this size, which is drawn again after so many reads.
_TABLE, _READS = 4096, 8192


class ByteBonds(NamedTuple):
    """`couplings` hold their byte four times. `aligned` is a spin's field if all its neighbours are up."""

    starts: Ints
    neighbours: Indices
    couplings: Indices
    aligned: NDArray[np.int16]
    wide: Bools


def byte_bonds(starts: Ints, neighbours: Indices, couplings: Floats, fields: Floats) -> tuple[ByteBonds, float] | None:
    """The bonds of each spin in whole units, and that unit. None if bytes are too coarse for them."""
    sizes, owners = np.abs(couplings), np.repeat(np.arange(len(fields)), np.diff(starts))
    sums, some = np.bincount(owners, sizes, len(fields)), slice(None, None, 1 + len(sizes) // _SAMPLE)
    if not _TINY < sums.max(initial=0.0) < 1 / _TINY:
        return None
    usual = float(np.quantile((sums + np.minimum(np.abs(fields), sums))[owners[some]], _NARROW_SHARE))
    least = max(usual, float(sizes.max()), float(sums.max()) / 100) / _LARGEST
    smallest = float(sizes.min(where=sizes > least / 1024, initial=sizes.max()))
    unit = smallest * 2.0 ** math.ceil(math.log2(least / smallest))
    # A field that outweighs all of a spin's bonds by any threshold needs to be no stronger.
    limits = sums + 2 * _LARGEST * unit
    exact = np.append(couplings, np.clip(fields, -limits, limits)) / unit
    whole = np.rint(exact)
    if np.abs(exact - whole).sum() > _MISMATCH * len(sizes) * np.median(sizes[some]) / unit:
        return None
    bonds, fields = whole[: len(couplings)], whole[len(couplings) :]
    reach = np.bincount(owners, np.abs(bonds), len(fields)) + np.abs(fields)
    if reach.max() >= 2**15:
        return None
    aligned = (np.bincount(owners, bonds, len(fields)) + fields).astype(np.int16)
    return ByteBonds(
        starts, neighbours, bonds.astype(np.int8).repeat(4).view(np.int32), aligned, reach > _LARGEST
    ), unit


class ByteReplicas:
    """`Replicas`, which give only the best quarter of their states, since crossing two costs many sweeps."""

    def __init__(
        self, bonds: ByteBonds, unit: float, ranges: tuple[float, float], start: Indices, seeds: NDArray[np.uint32]
    ) -> None:
        self._bonds, self._unit, self._seeds, (self.scale, self.largest) = bonds, unit, seeds, ranges
        self._spins, self._table = rows(len(start), _BYTES, np.int8), np.empty(_TABLE + LANES, dtype=np.int8)
        self._spins.reshape(-1, LANES)[:] = -start[:, None]
        self.sweep_seconds = cost_model.METROPOLIS_SPIN * len(start) + cost_model.METROPOLIS_BOND * len(
            bonds.neighbours
        )

    def sweep(self, temperatures: Floats) -> float:
        scaled = np.minimum(temperatures / (2 * self._unit), 1e6).astype(np.float32)
        uphill = _sweep_bytes(self._bonds, scaled, self._seeds, self._table, self._spins)
        return uphill / (len(temperatures) * len(self._spins))

    def log_weights(self) -> Floats:
        _weigh_bytes(self._bonds, self._spins, weights := np.empty(LANES, dtype=np.int64))
        return self._unit * weights.astype(np.float64)

    def states(self) -> Indices:
        best = np.argsort(-self.log_weights(), kind="stable")[: len(self._seeds)]
        return np.ascontiguousarray(-self._spins.reshape(-1, LANES)[:, best].T, dtype=np.int32)

    def enforce(self) -> None:
        return


@inline
def exponential(seeds: Vector) -> Vector:
    """About -ln u. The bits of a float, read as an integer, follow its logarithm to within 0.06."""
    bits = view(positive_single(seeds), np.int32)
    return convert(((127 + 31) << 23) - bits, np.float32) * (math.log(2) / 2**23)


@inline
def _term(neighbours: Indices, couplings: Indices, spins: Bytes, n: int) -> Vector:
    """A bond's coupling in the lanes where its neighbour is down. A spin is 0 if up, and all ones if down."""
    return view(filled(_WORDS, couplings[n]), np.int8) & load(_BYTES, spins, neighbours[n])


@inline
def _wide_field(bonds: ByteBonds, spins: Bytes, i: int) -> Vector:
    down = filled(_BYTES, np.int16(0))
    for n in range(bonds.starts[i], bonds.starts[i + 1]):
        down += convert(_term(bonds.neighbours, bonds.couplings, spins, n), np.int16)
    return bonds.aligned[i] - down - down


@inline
def _field(bonds: ByteBonds, spins: Bytes, i: int) -> Vector:
    if bonds.wide[i]:
        return convert(maximum(minimum(_wide_field(bonds, spins, i), _LARGEST), -_LARGEST), np.int8)
    # Sums may wrap round on the way, since the last fits.
    down = other = filled(_BYTES, np.int8(0))
    neighbours, couplings = bonds.neighbours[bonds.starts[i] : bonds.starts[i + 1]], bonds.couplings[bonds.starts[i] :]
    for pair in range(len(neighbours) >> 1):
        down += _term(neighbours, couplings, spins, 2 * pair)
        other += _term(neighbours, couplings, spins, 2 * pair + 1)
    if len(neighbours) & 1:
        down += _term(neighbours, couplings, spins, len(neighbours) - 1)
    down += other
    return bonds.aligned[i] - down - down


@kernel
def _sweep_bytes(
    bonds: ByteBonds, temperatures: Singles, generator: NDArray[np.uint32], table: Bytes, spins: Bytes
) -> int:
    seeds, uphill, reads = load(_WORDS, generator, 0), 0, 0
    place = np.uint64(total(seeds))
    for sweep in range(len(temperatures)):
        if not sweep or reads > _READS or temperatures[sweep] != temperatures[sweep - 1]:
            reads = 0
            for row in range(len(table) // (LANES // 4)):
                seeds = xorshift(seeds)
                thresholds = minimum(temperatures[sweep] * exponential(seeds), _LARGEST - 1)
                store(table, row, convert(convert(thresholds, np.int32), np.int8))
        for i in range(len(bonds.wide)):
            spin, (start, place) = load(_BYTES, spins, i), random_index(place, _TABLE)
            cost = (_field(bonds, spins, i) ^ spin) - spin
            taken = cost <= load(_BYTES, table[start:], 0)
            store(spins, i, select(taken, ~spin, spin))
            uphill += count_bits(bits_of(taken & (cost > 0)))
        reads += len(bonds.wide)
    store(generator, 0, seeds)
    return uphill


@kernel
def _weigh_bytes(bonds: ByteBonds, spins: Bytes, out: Ints) -> None:
    """Each lane's log weight in units, but for a constant: -Σ over the spins that are down of field + aligned."""
    weights = filled(_BYTES, np.int64(0))
    for i in range(len(bonds.wide)):
        both = convert(_wide_field(bonds, spins, i), np.int32) + bonds.aligned[i]
        weights -= convert(both & convert(load(_BYTES, spins, i), np.int32), np.int64)
    store(out, 0, weights)

"""Bits as Gray-labelled symbols, and the exact LLRs of symbols that were received in Gaussian noise.

A square constellation is two amplitude modulations at right angles, so the kernels see one real value at a time. They
count it in half spacings, which puts the levels at ±1, ±3 and so on.
"""

import math
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cavity._core.arrays import Floats, Singles, real_array, require
from cavity._core.budget import ranges
from cavity._core.jit import inline, kernel
from cavity._core.labelled import plain_array
from cavity._simd.single_math import exp_of_negative, log_of_ratio
from cavity._simd.vectors import Vector, filled, load, maximum, minimum, rows, store
from cavity.codes.bits import bit_array
from cavity.codes.decoders.checks import LANES, WIDTH

BPSK = "bpsk"
BITS_A_SYMBOL = {BPSK: 1, "qpsk": 2, "16-qam": 4, "64-qam": 6, "256-qam": 8}

# Within these, no exponent overflows single precision.
_FARTHEST, _SHARPEST = 1e14, 1e21
_ROWS_IN_A_CALL = 1 << 16


def modulate(bits: ArrayLike, modulation: str) -> NDArray[np.complex128]:
    """Turn bits into symbols of unit mean energy, with Gray labels.

    A symbol takes consecutive bits. Those at even places give its real part, and the others its imaginary part. With
    s = 1 - 2 × bit, a part is proportional to s₀ in QPSK, s₀ (2 - s₁) in 16-QAM, s₀ (4 - s₁ (2 - s₂)) in 64-QAM, and
    so on. BPSK is real.

    Parameters
    ----------
    bits : array_like
        Zeros and ones. The last axis must fill a whole number of symbols.
    modulation : {"bpsk", "qpsk", "16-qam", "64-qam", "256-qam"}
        The constellation.

    Returns
    -------
    ndarray of complex
        The symbols, along the last axis.

    Examples
    --------
    >>> modulate([0, 0, 0, 0, 1, 0, 1, 0], "16-qam") * 10**0.5
    array([ 1.+1.j, -3.+1.j])
    """
    shape, given = Constellation.named(modulation), bit_array(bits, "bits")
    size = shape.axes * shape.depth
    if not given.ndim or given.shape[-1] % size:
        raise ValueError(f"the last axis of bits must be a multiple of {size} long, but the shape is {given.shape}")
    grouped = given.reshape(*given.shape[:-1], given.shape[-1] // size, shape.depth, shape.axes)
    parts = shape.levels[(1 << np.arange(shape.depth)) @ grouped] @ np.array([1, 1j])[: shape.axes]
    return np.asarray(parts / math.sqrt(shape.energy))


def demodulate(symbols: ArrayLike, modulation: str, *, noise_variance: ArrayLike) -> Singles:
    """Find each bit's exact LLR from symbols of `modulate` that were received in Gaussian noise.

    Parameters
    ----------
    symbols : array_like
        Complex numbers.
    modulation : {"bpsk", "qpsk", "16-qam", "64-qam", "256-qam"}
        The constellation.
    noise_variance : float or array_like
        N0, the variance of the complex noise, of which each part has half. It may differ by symbol.

    Returns
    -------
    ndarray of float32
        ln p(0)/p(1) for each bit, along the last axis, in the order that `modulate` takes them.

    Examples
    --------
    >>> demodulate([0.5 - 1j], "qpsk", noise_variance=8**0.5).round(3)
    array([ 0.5, -1. ], dtype=float32)
    """
    shape, given = Constellation.named(modulation), np.atleast_1d(plain_array(symbols, "symbols"))
    if given.dtype.kind not in "iufc":
        raise TypeError(f"symbols must hold complex numbers, not {given.dtype.name} values")
    require(given, np.isfinite(given), "symbols", "it must be finite")
    variance = real_array(noise_variance, "noise_variance")
    require(variance, variance > 0, "noise_variance", "it must be positive")
    try:
        sharpness = np.broadcast_to(shape.sharpness(variance), given.shape)
    except ValueError:
        raise ValueError(f"noise_variance has shape {variance.shape}, but symbols has {given.shape}") from None

    count = given.size * shape.axes
    height = -(-count // LANES)
    values, weights, planes = (rows(size * height, WIDTH, np.float32) for size in (1, 1, shape.depth))
    parts = np.stack([given.real, given.imag][: shape.axes], axis=-1, dtype=np.float64).ravel()
    values[:count] = parts.clip(-_FARTHEST, _FARTHEST) * math.sqrt(shape.energy)
    weights[:count] = sharpness.repeat(shape.axes)
    for start, stop in ranges(height, _ROWS_IN_A_CALL):
        _demap_rows(shape.depth, shape.levels, values, weights, shape.scratch(), planes, start, stop)
    by_place = planes.reshape(shape.depth, height * LANES)[:, :count].reshape(shape.depth, given.size, shape.axes)
    llrs: Singles = by_place.transpose(1, 0, 2).reshape(*given.shape[:-1], given.shape[-1] * shape.axes * shape.depth)
    return llrs


def modulation_name(spelling: str) -> str:
    """The key of `BITS_A_SYMBOL` for a name such as "16QAM" or "qam-16"."""
    if not isinstance(spelling, str):
        raise TypeError(f"modulation must be a name such as '16-qam', not {spelling!r}")
    name = re.sub(r"^(\d+)qam$|^qam(\d+)$", r"\1\2-qam", re.sub(r"[-_ ]", "", spelling.lower()))
    if (name := "qpsk" if name == "4-qam" else name) not in BITS_A_SYMBOL:
        raise ValueError(f"modulation must be one of {', '.join(map(repr, BITS_A_SYMBOL))}, not {spelling!r}")
    return name


class Constellation(NamedTuple):
    """Each of the `axes` carries `depth` bits. `levels` goes by label, with an axis's first bit as the lowest."""

    axes: int
    depth: int
    levels: Singles

    @staticmethod
    def named(modulation: str) -> "Constellation":
        size, levels = BITS_A_SYMBOL[modulation_name(modulation)], np.zeros(1)
        while len(levels) ** 2 < 2**size:
            levels = np.outer(len(levels) - levels, [1, -1]).ravel()
        return Constellation(min(size, 2), -(-size // 2), levels.astype(np.float32))

    @property
    def energy(self) -> float:
        """A symbol's mean energy, in half spacings."""
        return float(self.axes * (4**self.depth - 1) / 3)

    def sharpness(self, noise_variance: Floats | float) -> Any:
        """c in a level's likelihood exp(-c distance²)."""
        return 1 / self.energy / np.maximum(noise_variance, 1 / self.energy / _SHARPEST)

    def scratch(self) -> Any:
        return rows(len(self.levels), WIDTH, np.float32)


@inline
def demap(depth: int, levels: Singles, y: Vector, sharpness: Any, costs: Singles, planes: Singles, row: int) -> None:
    """Store the LLRs of the values `y` in this row of each of the `depth` planes."""
    # Costs are measured from the nearest place within the constellation, so a far value loses no digits.
    within = maximum(minimum(y, len(levels) - 1), 1 - len(levels))
    for label in range(len(levels)):
        gap = levels[label] - within
        store(costs, label, gap * (gap - 2 * (y - within)) * sharpness)
    for place in range(depth):
        (cost_0, sum_0), (cost_1, sum_1) = _likelihood(depth, costs, place, 0), _likelihood(depth, costs, place, 1)
        llr = cost_1 - cost_0 + log_of_ratio(sum_0, sum_1) if depth > 1 else cost_1 - cost_0
        store(planes, place * (len(planes) // (depth * LANES)) + row, llr)


@inline
def _likelihood(depth: int, costs: Singles, place: int, bit: int) -> tuple[Vector, Vector]:
    """The least cost among the labels with this bit at this place, and their sum of exp(least - cost)."""
    least, total = load(WIDTH, costs, bit << place), filled(WIDTH, np.float32(0))
    for others in range(1, 1 << depth - 1):
        least = minimum(least, load(WIDTH, costs, others + ((others >> place) + bit << place)))
    for others in range(1 << depth - 1):
        cost = load(WIDTH, costs, others + ((others >> place) + bit << place))
        total += exp_of_negative(minimum(cost - least, 80.0))
    return least, total


@kernel
def _demap_rows(
    depth: int, levels: Singles, y: Singles, sharpness: Singles, costs: Singles, planes: Singles, start: int, stop: int
) -> None:
    for row in range(start, stop):
        demap(depth, levels, load(WIDTH, y, row), load(WIDTH, sharpness, row), costs, planes, row)

"""Sliced codewords through an interleaver, a square constellation and Gaussian noise."""

import math

import numpy as np

from cavity._core.arrays import Singles
from cavity._core.jit import inline, kernel
from cavity._simd.generators import load_xoshiro, random_bits, random_words, xoshiro_seeds
from cavity._simd.vectors import Vector, filled, load, rows, select
from cavity.codes.code import Code
from cavity.codes.decoders.checks import LANES, WIDTH
from cavity.codes.simulation.modulation import Constellation, demap
from cavity.codes.simulation.noise import normal_pair
from cavity.structure.gf2.rows import Places, Words


class QamChannel:
    """A `Channel` for one code. The kernel keeps a frame in planes, one for each of an axis's bits.

    `_places` says where each of the code's bits is in them. Punctured ones are at a zero past the end.
    """

    def __init__(self, code: Code, modulation: str) -> None:
        self._shape = shape = Constellation.named(modulation)
        # Noise comes in pairs of rows.
        pairs = -(-code.sent // (2 * shape.depth * LANES))
        self._size, self._sent = 2 * pairs * LANES * shape.depth, np.flatnonzero(~code.punctured)
        symbol, place, axis = np.unravel_index(np.arange(code.sent), (pairs * LANES, shape.depth, 2))
        # NumPy promises never to change the stream of its legacy generator.
        order = np.random.RandomState(0).permutation(code.sent)
        self._places = np.full(code.n, self._size, dtype=np.uint32)
        self._places[self._sent[order]] = place * 2 * pairs * LANES + 2 * symbol + axis

    def __call__(self, code: Code, words: Words, ebn0_db: float, rng: np.random.Generator) -> Singles:
        """Symbols have unit energy, so N0 = 1 / (R × the bits of a symbol × Eb/N0)."""
        shape, llrs = self._shape, np.empty((64 * len(words), code.n), dtype=np.float32)
        variance = 1 / (code.rate * 2 * shape.depth * 10 ** (ebn0_db / 10))
        labels = random_words(rng, len(words), self._size)
        labels[:, self._places[self._sent]] = words[:, self._sent]
        noise = np.float32(math.sqrt(variance * shape.energy / 2)), np.float32(shape.sharpness(variance))
        planes = rows(self._size // LANES + 1, WIDTH, np.float32)
        _transmit(xoshiro_seeds(rng, WIDTH), shape, labels, self._places, *noise, shape.scratch(), planes, llrs)
        return llrs


@inline
def _level(depth: int, labels: Words, frame: int, row: int) -> Vector:
    level, height = filled(WIDTH, np.float32(0)), len(labels) // (depth * LANES)
    for place in range(depth - 1, -1, -1):
        ones = load(WIDTH, labels, place * height + row) & (np.uint64(1) << np.uint64(frame & 63)) != 0
        size = (1 << depth - 1 - place) - level
        level = select(ones, -size, size)
    return level


@kernel
def _transmit(
    seeds: Words,
    shape: Constellation,
    labels: Words,
    places: Places,
    deviation: np.float32,
    sharpness: np.float32,
    costs: Singles,
    planes: Singles,
    llrs: Singles,
) -> None:
    state, depth, used = load_xoshiro(WIDTH, seeds), shape.depth, planes[: labels.shape[1]]
    for frame in range(len(llrs)):
        own, received = labels[frame >> 6], llrs[frame]
        for row in range(0, len(own) // (depth * LANES), 2):
            bits, state = random_bits(state)
            for half, noise in enumerate(normal_pair(bits)):
                y = _level(depth, own, frame, row + half) + noise * deviation
                demap(depth, shape.levels, y, sharpness, costs, used, row + half)
        for j in range(len(places)):
            received[j] = planes[places[j]]

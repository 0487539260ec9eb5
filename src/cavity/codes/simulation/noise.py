"""Random numbers in SIMD lanes: Blackman and Vigna's xoshiro256++, with a generator in each lane."""

import math

import numpy as np
from numpy.typing import ArrayLike

from cavity._core.jit import inline
from cavity._simd.generators import Xoshiro, xoshiro
from cavity._simd.single_math import log_of_ratio
from cavity._simd.vectors import Vector, convert, filled, load, select, sqrt, view
from cavity.codes.bits import Words
from cavity.codes.decoders.checks import LANES, WIDTH


def random_words(rng: np.random.Generator, *shape: int) -> Words:
    return rng.integers(2**64, size=shape, dtype=np.uint64)


def new_seeds(rng: np.random.Generator) -> Words:
    return random_words(rng, 4 * LANES)


def threshold_of(probability: ArrayLike) -> Words:
    """What `happens` takes: the probability in units of 2⁻⁶³, rounded down."""
    return np.asarray(np.ldexp(probability, 63, dtype=np.float64)).astype(np.uint64)


@inline
def seeded(seeds: Words) -> Xoshiro:
    return load(WIDTH, seeds, 0), load(WIDTH, seeds, 1), load(WIDTH, seeds, 2), load(WIDTH, seeds, 3)


@inline
def draw(state: Xoshiro) -> tuple[Vector, Xoshiro]:
    """64 random bits in each lane, and the next state."""
    total = state[0] + state[3]
    return (total << 23 | total >> 41) + state[0], xoshiro(state)


@inline
def happens(bits: Vector, threshold: np.uint64) -> Vector:
    return bits >> 1 < threshold


@inline
def normal_pair(bits: Vector) -> tuple[Vector, Vector]:
    """Box and Muller's √(-2 ln u) (cos θ, sin θ). u takes 40 of the bits, so the radius reaches 7.5."""
    high, low = convert(bits >> 32, np.uint32), convert(bits, np.uint32)
    scaled_u = convert(high, np.float32) * 256 + (convert(view(low >> 24, np.int32), np.float32) + 0.5)
    radius = sqrt(2 * log_of_ratio(filled(WIDTH, np.float32(2.0**40)), scaled_u))
    # The series are short because x = θ / 2 is within ±π/4. The lowest bit gives the other half of the circle.
    x = convert(view((low | 1) << 8, np.int32), np.float32) * (math.pi / 2**33)
    square = x * x
    sine = x * (1 - square * (1 / 6 - square * (1 / 120 - square * (1 / 5040))))
    cosine = 1 - square * (1 / 2 - square * (1 / 24 - square * (1 / 720 - square * (1 / 40320))))
    radius = select(low & 1 == 0, radius, -radius)
    return radius * (1 - 2 * sine * sine), radius * (2 * sine * cosine)

"""Rare events and normal noise from 64 random bits in each SIMD lane."""

import math

import numpy as np
from numpy.typing import ArrayLike

from cavity._core.jit import inline
from cavity._simd.single_math import log_of_ratio
from cavity._simd.vectors import Vector, convert, filled, select, sqrt, view
from cavity.codes.decoders.checks import WIDTH
from cavity.structure.gf2.rows import Words


def threshold_of(probability: ArrayLike) -> Words:
    """What `happens` takes: the probability in units of 2⁻⁶³, rounded down."""
    return np.asarray(np.ldexp(probability, 63, dtype=np.float64)).astype(np.uint64)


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

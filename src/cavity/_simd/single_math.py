"""exp and log on vectors of single-precision floats, good to a few units in the last place."""

import math

import numpy as np

from cavity._core.jit import inline
from cavity._simd.vectors import Vector, convert, view

_LN2 = math.log(2)
_LN2_HIGH, _LN2_LOW = 0.693359375, _LN2 - 0.693359375
# Adding this to a small float rounds it to an integer, which then stands in the low bits of the sum.
_ROUNDER = 1.5 * 2.0**23


@inline
def exp_of_negative(x: Vector) -> Vector:
    """e^-x, for x from 0 to 87."""
    shifted = _ROUNDER - x * (1 / _LN2)
    k = shifted - _ROUNDER
    r = (-x - k * _LN2_HIGH) - k * _LN2_LOW
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return view(view(series, np.int32) + (view(shifted, np.int32) << 23), np.float32)


@inline
def log_of_ratio(a: Vector, b: Vector) -> Vector:
    """ln(a / b) of positive, normal floats, with one division: a power of two first brings b near a."""
    k = (view(a, np.int32) - view(b, np.int32) + (1 << 22)) >> 23
    near = view(view(b, np.int32) + (k << 23), np.float32)
    s = (a - near) / (a + near)
    square = s * s
    return convert(k, np.float32) * _LN2 + s * (
        2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9))))
    )

"""The step between the log weights of states, where there is one, as with whole costs."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Floats
from cavity._core.budget import ranges
from cavity._core.jit import kernel

# Costs that went through exp and log, or were multiplied by β, are whole multiples only to about this share.
_TOLERANCE = 2.0**-42
_MOST_PARTS = 10**9
_AT_A_TIME = 1 << 23


class Quantum(NamedTuple):
    """Every finite value is a whole multiple of `step`, to within the share `error` of itself."""

    step: float
    error: float


def find_quantum(*arrays: Floats) -> Quantum | None:
    """For values that are not positive. Where there is none, the first few of them show it."""
    step, error, parts = 0.0, 0.0, 1
    for values in arrays:
        for start, stop in ranges(len(values), _AT_A_TIME):
            while True:
                start, error = _first_off(values, start, stop, step, error)
                if start == stop:
                    break
                if not step:
                    step = -float(values[start])
                    continue
                finer = (Fraction(values[start]) / Fraction(step)).limit_denominator(10**6).denominator
                if finer == 1 or (parts := parts * finer) > _MOST_PARTS or not step / finer:
                    return None
                step, error = step / finer, error + 2.0**-52
    return Quantum(step, error + 2.0**-51) if step else None


@kernel
def _first_off(values: Floats, start: int, stop: int, step: float, error: float) -> tuple[int, float]:
    """The first value that is no multiple, and the largest relative error before it."""
    inverse = 1 / step
    for n in range(start, stop):
        size = -values[n]
        off = abs(np.rint(size * inverse) * step - size)
        if not off <= error * size and 0 < size < np.inf:
            if not off <= _TOLERANCE * size:
                return n, error
            error = off / size
    return stop, error

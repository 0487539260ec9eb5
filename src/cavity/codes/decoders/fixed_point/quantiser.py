"""A frame's LLRs as whole numbers of a step that is chosen for that frame, and the way back."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Singles
from cavity._core.jit import inline
from cavity._simd.saturating import RUN
from cavity._simd.vectors import (
    Vector,
    Width,
    bits_of,
    convert,
    count_bits,
    filled,
    load,
    load_some,
    maximum,
    minimum,
    select,
    store,
    store_some,
    total,
    view,
)
from cavity.structure.gf2.rows import Bits

Bytes = NDArray[np.int8]

RUN_WIDTH = Width(RUN)
_SMALLEST, _LARGEST = 1e-30, 1e27
# Read as an integer, a positive float is its logarithm, linear between powers of two. Sums of those are exact.
_OCTAVE = 1 << 23
_FOUR, _INFINITY = 129 * _OCTAVE, 255 * _OCTAVE
# The magnitudes that eight bits tell apart: from half a step, up to where beliefs saturate.
_BELOW, _ABOVE = 5 * _OCTAVE, 3 * _OCTAVE
_MOST_MOVES, _FEW = 8, 16


class Format(NamedTuple):
    """In steps: the magnitude of a known bit, which is the largest, and that of a frame's typical LLR.

    The step of a saturated frame may double `halvings` times, which leaves a typical LLR at least four steps.
    """

    known: int
    typical: int
    halvings: int

    @staticmethod
    def of(bits: int) -> "Format":
        # The root shares the bits between resolution below a typical LLR, and room for messages to outgrow it.
        return Format(2 ** (bits - 1) - 1, round(math.sqrt(2**bits)), (bits - 4) // 2)


@inline
def quantise(llrs: NDArray[Any], form: Format, offset: float, spare: Singles, out: Bytes) -> tuple[float, bool]:
    """Return the step, which is NaN if an LLR is, and whether any bit is known. Only zero becomes zero."""
    runs, ordinary, infinite, undefined = -(-len(llrs) // RUN), 0, 0, 0
    for run in range(runs):
        given = load_run(llrs, run)
        size, known = convert(minimum(maximum(abs(given), _SMALLEST), _LARGEST), np.float32), abs(given) == np.inf
        size = select(known, np.inf, select(given == 0, 0.0, size))
        store(spare, run, select(given < 0, -size, size))
        ordinary += count_bits(bits_of((given != 0) & ~known))
        infinite, undefined = infinite | bits_of(known), undefined | bits_of(~(given == given))

    step = _typical(spare, runs, ordinary) / form.typical
    if step / 2 <= offset <= step * form.known:
        step = offset / np.floor(offset / step + 0.5)
    for run in range(runs):
        value = load(RUN_WIDTH, spare, run)
        # A division rounds alike on every processor, whereas a product may be fused with the sum.
        size = minimum(maximum(abs(value) / step + 0.5, 1.0), form.known - 1)
        size = select(abs(value) == np.inf, form.known, select(value == 0, 0.0, size))
        store(out, run, convert(convert(select(value < 0, -size, size), np.int32), np.int8))
    return np.nan if undefined else step, infinite != 0


@inline
def _typical(values: Singles, runs: int, ordinary: int) -> float:
    """About the geometric mean of the magnitudes near that mean, so that stand-ins for 0 and infinity do not count.

    The search starts at 4, where true LLRs decide things. If few are near that, it starts from the mean of all.
    """
    centre = _FOUR
    for move in range(_MOST_MOVES if ordinary else 0):
        count, mean = _mean_between(values, runs, centre - _BELOW, centre + _ABOVE)
        if count * _FEW >= ordinary:
            centre, distance = mean, abs(mean - centre)
            if distance < _OCTAVE:
                break
        elif move:
            break
        else:
            centre = _mean_between(values, runs, 1, _INFINITY - 1)[1]
    return float(np.float64(np.int32(centre).view(np.float32)))


@inline
def _mean_between(values: Singles, runs: int, low: int, high: int) -> tuple[int, int]:
    count, sums = 0, filled(RUN_WIDTH, np.int64(0))
    for run in range(runs):
        logs = view(abs(load(RUN_WIDTH, values, run)), np.int32)
        inside = (logs >= low) & (logs <= high)
        count, sums = count + count_bits(bits_of(inside)), sums + convert(select(inside, logs, 0), np.int64)
    return count, total(sums) // max(count, 1)


@inline
def write_bits(beliefs: Bytes, bits: Bits) -> None:
    for run in range(-(-len(bits) // RUN)):
        _store_run(bits, run, view(load(RUN_WIDTH, beliefs, run), np.uint8) >> 7)


@inline
def write_llrs(beliefs: Bytes, form: Format, step: float, llrs: Singles) -> None:
    for run in range(-(-len(llrs) // RUN)):
        steps = convert(load(RUN_WIDTH, beliefs, run), np.float32)
        _store_run(llrs, run, steps * select(abs(steps) == form.known, np.inf, filled(RUN_WIDTH, np.float32(step))))


@inline
def load_run(array: NDArray[Any], run: int) -> Vector:
    """With zeros past the end. Only the last run is masked, since most processors are slow at that."""
    left = len(array) - run * RUN
    return load(RUN_WIDTH, array, run) if left >= RUN else load_some(RUN_WIDTH, array, run * RUN, left)


@inline
def _store_run(array: NDArray[Any], run: int, value: Vector) -> None:
    left = len(array) - run * RUN
    if left >= RUN:
        store(array, run, value)
    else:
        store_some(array, run * RUN, value, left)

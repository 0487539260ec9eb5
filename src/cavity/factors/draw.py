"""Drawing from weights, shared by the kinds' samplers."""

from cavity._core.jit import inline
from cavity._simd.lanes import Lanes, Strip, lane


@inline
def pick(running_totals: Strip, count: int, uniform: Lanes) -> int:
    """Return the first index whose running total reaches `uniform` times the last.

    This samples the weights. In max arithmetic with `uniform` = 1 it finds the first largest weight, so one
    routine serves sampling and backtracking. An entry of weight zero is never the first to reach anything.
    """
    target = lane(running_totals[count - 1] * uniform, 0)
    low, high = 0, count - 1
    while low < high:
        middle = (low + high) >> 1
        if lane(running_totals[middle], 0) < target:
            low = middle + 1
        else:
            high = middle
    return low

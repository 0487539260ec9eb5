"""Moves across the lanes of a vector, for kernels that put the states of one variable in them."""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir

from cavity._simd import vector_math as vm
from cavity._simd.vectors import INDEX, builtin


def _shuffle(builder: Any, a: Any, b: Any, lanes: Iterable[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), a.type.count)(list(lanes)))


@builtin
def largest(_typing: Any, value: Any) -> Any:
    """The largest of the lanes, none of which is NaN, in log₂(lanes) steps."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        (top,) = args
        for bit in reversed(range(value.lanes.bit_length() - 1)):
            top = vm.larger(builder, top, _shuffle(builder, top, top, (n ^ (1 << bit) for n in range(value.lanes))))
        return builder.extract_element(top, INDEX(0))

    return value.element(value), emit


@builtin
def lanes_before(_typing: Any, previous: Any, value: Any) -> Any:
    """In each lane, the value of the lane before it. The first gets the last of `previous`."""
    lanes = range(value.lanes - 1, 2 * value.lanes - 1)
    return value(previous, value), lambda _c, b, _s, args: _shuffle(b, args[0], args[1], lanes)


@builtin
def lanes_after(_typing: Any, value: Any, following: Any) -> Any:
    """In each lane, the value of the lane after it. The last gets the first of `following`."""
    return value(value, following), lambda _c, b, _s, args: _shuffle(b, args[0], args[1], range(1, value.lanes + 1))


@builtin
def lane_numbers(_typing: Any, like: Any) -> Any:
    """0, 1, 2, … in a vector of the same type."""
    return like(like), lambda *_: like.layout(list(range(like.lanes)))

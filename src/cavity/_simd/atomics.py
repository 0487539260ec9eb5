"""Atomic operations on an int64 array, through which threads inside a kernel hand work to each other."""

from typing import Any

from numba.core import types

from cavity._simd.lanes import builtin


def _address(context: Any, builder: Any, array: Any, args: Any) -> Any:
    return builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])


@builtin
def read(_typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load_atomic(_address(context, builder, array, args), "seq_cst", 8)

    return types.int64(array, types.int64), emit


@builtin
def add(_typing: Any, array: Any, index: Any, amount: Any) -> Any:
    """Add to an entry, and return what it was."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", _address(context, builder, array, args), args[2], "seq_cst")

    return types.int64(array, types.int64, types.int64), emit


@builtin
def claim(_typing: Any, array: Any, index: Any, ticket: Any) -> Any:
    """Raise an entry by one if it still is `ticket`, and say whether it was."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        following = builder.add(args[2], args[2].type(1))
        outcome = builder.cmpxchg(_address(context, builder, array, args), args[2], following, "seq_cst")
        return builder.extract_value(outcome, 1)

    return types.boolean(array, types.int64, types.int64), emit

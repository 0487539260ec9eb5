"""Moving values between SIMD lanes and per-state arrays, in which each variable's states are adjacent."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from cavity._core.arrays import Floats
from cavity._core.jit import inline
from cavity._simd.lanes import Strip, is_binary, lanes_address, lanes_of
from cavity._simd.rings import Ring, RingType
from cavity._simd.vectors import INDEX, builtin, element_address


@builtin
def places(_typing: Any, ring: Any, variables: Any, edge: Any, offsets: Any) -> Any:
    """Where each lane's variable on `edge` starts in a per-state array. With no offsets, its own number."""
    result = types.UniTuple(types.int64, ring.width)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        first = builder.mul(args[2], INDEX(ring.width))
        found = []
        for n in range(ring.width):
            address = element_address(context, builder, variables, args[1], builder.add(first, INDEX(n)))
            place = builder.zext(builder.load(address), INDEX)
            if ring.binary and offsets != types.none:
                place = builder.add(place, place)
            elif offsets != types.none:
                place = builder.load(element_address(context, builder, offsets, args[3], place))
            found.append(place)
        return context.make_tuple(builder, result, found)

    return result(ring, variables, types.int64, offsets), emit


@builtin
def gather(_typing: Any, ring: Any, array: Any, starts: Any, state: Any) -> Any:
    """array[starts[n] + state] in each lane n."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _read(builder, _runs(context, builder, array, args[1], args[2], args[3], length=1))[0]

    return lanes_of(ring)(ring, array, starts, types.int64), emit


@builtin
def multiply_into(_typing: Any, array: Any, starts: Any, state: Any, value: Any) -> Any:
    """array[starts[n] + state] *= lane n."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        _multiply(builder, value.ring, _runs(context, builder, array, args[0], args[1], args[2], length=1), [args[3]])
        return context.get_dummy_value()

    return types.none(array, starts, types.int64, value), emit


@builtin
def load_at(_typing: Any, ring: Any, array: Any, start: Any) -> Any:
    """array[start + n] in each lane n."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        address = element_address(context, builder, array, args[1], args[2], ring.width)
        return builder.load(builder.bitcast(address, lanes_of(ring).layout.as_pointer()), align=8)

    return lanes_of(ring)(ring, array, types.int64), emit


@builtin
def store_at(_typing: Any, array: Any, start: Any, value: Any, count: Any) -> Any:
    """array[start + n] = lane n, for the lanes below `count`."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        address, vector = element_address(context, builder, array, args[0], args[1], value.ring.width), args[2]
        with builder.if_else(builder.icmp_signed(">=", args[3], INDEX(value.ring.width))) as (whole, partial):
            with whole:
                builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=8)
            with partial, cgutils.for_range(builder, args[3]) as loop:
                builder.store(builder.extract_element(vector, loop.index), builder.gep(address, [loop.index]))
        return context.get_dummy_value()

    return types.none(array, types.int64, value, types.int64), emit


@inline
def gather_states(ring: Ring, array: Floats, starts: Any, q: int, into: Strip) -> None:
    """`gather` for q states. Reading several at once and transposing takes a third of the instructions."""
    fours = 0 if is_binary(ring) else q & -4
    for x in range(0, fours, 4):
        _gather_four(array, starts, x, into)
    if is_binary(ring) or q & 2:
        _gather_two(array, starts, fours, into)
    if not is_binary(ring) and q & 1:
        into[q - 1] = gather(ring, array, starts, q - 1)


@inline
def multiply_states(ring: Ring, array: Floats, starts: Any, q: int, values: Strip) -> None:
    """`multiply_into` for q states."""
    fours = 0 if is_binary(ring) else q & -4
    for x in range(0, fours, 4):
        _multiply_four(array, starts, x, values)
    if is_binary(ring) or q & 2:
        _multiply_two(array, starts, fours, values)
    if not is_binary(ring) and q & 1:
        multiply_into(array, starts, q - 1, values[q - 1])


@builtin
def prefetch(_typing: Any, cursor: Any, index: Any) -> Any:
    """Ask for an entry of a strip or an array to be brought into the second-level cache. Any address is harmless."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if isinstance(cursor, types.Array):
            address = builder.gep(context.make_array(cursor)(context, builder, args[0]).data, [args[1]])
        else:
            address = builder.gep(builder.extract_value(args[0], 0), [builder.mul(args[1], INDEX(cursor.ring.width))])
        flag, address = ir.IntType(32), builder.bitcast(address, cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(2), flag(1)])
        return context.get_dummy_value()

    return types.none(cursor, types.int64), emit


def _run_of(length: int, *, multiplies: bool) -> Any:
    """Gather some adjacent states into a strip, or multiply them by what it holds."""

    @builtin
    def run(_typing: Any, array: Any, starts: Any, state: Any, cursor: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            states = (builder.add(args[2], INDEX(x)) for x in range(length))
            slots = [lanes_address(context, builder, cursor.ring, args[3], x) for x in states]
            runs = _runs(context, builder, array, args[0], args[1], args[2], length)
            if multiplies:
                _multiply(builder, cursor.ring, runs, [builder.load(slot, align=8) for slot in slots])
            else:
                for slot, vector in zip(slots, _read(builder, runs), strict=True):
                    builder.store(vector, slot, align=8)
            return context.get_dummy_value()

        return types.none(array, starts, types.int64, cursor), emit

    return run


_gather_two, _gather_four = (_run_of(length, multiplies=False) for length in (2, 4))
_multiply_two, _multiply_four = (_run_of(length, multiplies=True) for length in (2, 4))


def _runs(context: Any, builder: Any, array_type: Any, array: Any, starts: Any, state: Any, length: int) -> list[Any]:
    """For each lane, a pointer to `length` adjacent floats."""
    pointer = ir.VectorType(ir.DoubleType(), length).as_pointer()
    indices = (builder.add(start, state) for start in cgutils.unpack_tuple(builder, starts))
    return [builder.bitcast(element_address(context, builder, array_type, array, i, length), pointer) for i in indices]


def _read(builder: Any, runs: list[Any]) -> list[Any]:
    return _transposed(builder, [builder.load(run, align=8) for run in runs])


def _multiply(builder: Any, ring: RingType, runs: list[Any], vectors: list[Any]) -> None:
    # One lane after another, since two lanes may share a variable.
    combine = builder.fmul if ring.linear else builder.fadd
    for run, factor in zip(runs, _transposed(builder, vectors), strict=True):
        builder.store(combine(builder.load(run, align=8), factor), run, align=8)


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose a matrix of vectors. Their number is a power of two."""

    def select(a: Any, b: Any, indices: range) -> Any:
        mask = ir.Constant(ir.VectorType(ir.IntType(32), len(indices)), list(indices))
        return builder.shuffle_vector(a, b, mask)

    columns = rows[0].type.count
    while len(rows) > 1:
        rows = [select(a, b, range(2 * a.type.count)) for a, b in zip(rows[::2], rows[1::2], strict=True)]
    return [select(rows[0], rows[0], range(c, rows[0].type.count, columns)) for c in range(columns)]

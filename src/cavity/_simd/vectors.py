"""SIMD vectors of any number type, and their operators.

A plain `Vector` has ordinary arithmetic, and serves kernels that put temperatures, replicas or frames in lanes. A
scalar beside it stands for itself in every lane. A vector with a ring holds weights: see `lanes.py`.

An array of vectors is flat, and *row* r is its r-th run of `width` numbers. Comparisons give masks, and all are false
for NaN.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils, config, types
from numba.core.imputils import lower_constant
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import NativeValue, intrinsic, lower_builtin, models, register_model, unbox

from cavity._simd import vector_math as vm
from cavity._simd.rings import RingType

Vector: TypeAlias = Any

INDEX = ir.IntType(64)

# Marks a function that receives the types of its arguments, and returns a signature and an emitter.
builtin: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


@dataclass(frozen=True)
class Width:
    """A number of lanes. A kernel is compiled once for each width that it meets."""

    lanes: int

    @cached_property
    def _numba_type_(self) -> "WidthType":
        return WidthType(self.lanes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Width, (self.lanes,)


class WidthType(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"width{lanes}")


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, lanes: int, ring: RingType | None = None) -> None:
        self.element, self.lanes, self.ring = element, lanes, ring
        self.holds_logs = ring is not None and not ring.linear
        self.real, self.signed = isinstance(element, types.Float), getattr(element, "signed", False)
        super().__init__(f"{element}x{lanes}" if ring is None else f"lanes[{ring}]")

    @property
    def layout(self) -> Any:
        reals = {types.float32: ir.FloatType(), types.float64: ir.DoubleType()}
        return ir.VectorType(reals.get(self.element) or ir.IntType(getattr(self.element, "bitwidth", 1)), self.lanes)


@register_model(VectorType)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, numba_type.layout)


register_model(WidthType)(models.OpaqueModel)
unbox(WidthType)(lambda _type, _object, c: NativeValue(c.context.get_dummy_value()))
lower_constant(WidthType)(lambda context, *_: context.get_dummy_value())


def _common(*kinds: Any) -> VectorType | None:
    """The one vector type among operands that are otherwise scalars. A scalar is no weight: it has no ring."""
    vectors = [kind for kind in kinds if not isinstance(kind, types.Number | types.Boolean)]
    if len(set(vectors)) != 1 or not isinstance(kind := vectors[0], VectorType):
        return None
    return kind if kind.ring is None or len(vectors) == len(kinds) else None


def _widened(context: Any, builder: Any, kind: VectorType, given: Any, value: Any) -> Any:
    if isinstance(given, VectorType):
        return value
    return vm.splat(builder, kind.layout, context.cast(builder, value, given, kind.element))


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Turn `emit(builder, vector type, *vectors)` into a lowering that takes scalars too."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = _common(*signature.args)
        assert kind is not None
        pairs = zip(signature.args, args, strict=True)
        return emit(builder, kind, *(_widened(context, builder, kind, *pair) for pair in pairs))

    return lower


def _define(function: Any, emit: Callable[..., Any], *, unary: bool = False, compares: bool = False) -> None:
    takes_weights = compares or emit in (_plus, _times, _over)

    @infer_global(function)
    class _Template(AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: Any, _keywords: Any) -> Any:
            if len(args) != 2 - unary or (kind := _common(*args)) is None or (kind.ring and not takes_weights):
                return None
            return (VectorType(types.boolean, kind.lanes) if compares else kind)(*map(types.unliteral, args))

    mixed = [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]
    for takes in [(VectorType,)] if unary else mixed:
        lower_builtin(function, *takes)(_lanewise(emit))


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda b, kind, x, y: (
        getattr(b, f"f{name}")(x, y, flags=["contract"]) if kind.real else getattr(b, name)(x, y)
    )


def _plus(builder: Any, kind: VectorType, x: Any, y: Any) -> Any:
    if kind.ring is None or kind.ring.linear:
        return _arithmetic("add")(builder, kind, x, y)
    return (vm.larger if kind.ring.arithmetic == "max" else vm.log_add_exp)(builder, x, y)


def _times(builder: Any, kind: VectorType, x: Any, y: Any) -> Any:
    return builder.fadd(x, y) if kind.holds_logs else _arithmetic("mul")(builder, kind, x, y)


def _over(builder: Any, kind: VectorType, x: Any, y: Any) -> Any:
    return builder.fsub(x, y) if kind.holds_logs else builder.fdiv(x, y)


def _compare(sign: str) -> Callable[..., Any]:
    return lambda b, kind, x, y: (b.fcmp_ordered if kind.real else b.icmp_signed if kind.signed else b.icmp_unsigned)(
        sign, x, y
    )


def _extreme(sign: str) -> Callable[..., Any]:
    return lambda b, kind, x, y: b.select(_compare(sign)(b, kind, x, y), x, y)


def _negative(builder: Any, kind: VectorType, x: Any) -> Any:
    return builder.fneg(x) if kind.real else builder.sub(vm.constant(x, 0), x)


def _absolute(builder: Any, kind: VectorType, x: Any) -> Any:
    return vm.call(builder, "fabs", x) if kind.real else _extreme(">")(builder, kind, x, _negative(builder, kind, x))


for _name, _emit in {
    "add": _plus,
    "sub": _arithmetic("sub"),
    "mul": _times,
    "truediv": _over,
    "and": lambda b, _, x, y: b.and_(x, y),
    "or": lambda b, _, x, y: b.or_(x, y),
    "xor": lambda b, _, x, y: b.xor(x, y),
    "lshift": lambda b, _, x, y: b.shl(x, y),
    "rshift": lambda b, kind, x, y: (b.ashr if kind.signed else b.lshr)(x, y),
}.items():
    _define(getattr(operator, f"__{_name}__"), _emit)
    _define(getattr(operator, f"__i{_name}__"), _emit)
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define(getattr(operator, _name), _compare(_sign), compares=True)
_define(operator.neg, _negative, unary=True)
_define(operator.invert, lambda b, _, x: b.not_(x), unary=True)
_define(abs, _absolute, unary=True)


def _function(emit: Callable[..., Any], *operands: Any) -> Any:
    return (kind(*operands), _lanewise(emit)) if (kind := _common(*operands)) else None


@builtin
def maximum(_typing: Any, a: Any, b: Any) -> Any:
    """The larger value in each lane, or `b` where `a` is NaN."""
    return _function(_extreme(">"), a, b)


@builtin
def minimum(_typing: Any, a: Any, b: Any) -> Any:
    """The smaller value in each lane, or `b` where `a` is NaN."""
    return _function(_extreme("<"), a, b)


@builtin
def exp(_typing: Any, x: Any) -> Any:
    """Of float64 lanes up to 709."""
    return _function(lambda b, _, x: vm.exp(b, x), x)


@builtin
def log(_typing: Any, x: Any) -> Any:
    """Of positive, normal float64 lanes."""
    return _function(lambda b, _, x: vm.log(b, x), x)


@builtin
def log1p(_typing: Any, x: Any) -> Any:
    """Of float64 lanes from 0 to 1."""
    return _function(lambda b, _, x: vm.log1p(b, x), x)


@builtin
def sqrt(_typing: Any, x: Any) -> Any:
    return _function(lambda b, _, x: vm.call(b, "sqrt", x), x)


@builtin
def select(_typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    if (kind := _common(chosen, otherwise)) is None:
        return None

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        pairs = zip((chosen, otherwise), args[1:], strict=True)
        return builder.select(args[0], *(_widened(context, builder, kind, *pair) for pair in pairs))

    return kind(mask, chosen, otherwise), emit


@builtin
def lanes_in(_typing: Any, width: Any) -> Any:
    return types.int64(width), lambda *_: INDEX(width.lanes)


@builtin
def filled(_typing: Any, width: Any, value: Any) -> Any:
    """A scalar, of its own type, in every lane."""
    kind = VectorType(types.unliteral(value), width.lanes)
    return kind(width, kind.element), lambda _c, builder, _s, args: vm.splat(builder, kind.layout, args[1])


def check_bounds(context: Any, builder: Any, index: Any, size: Any) -> None:
    if config.BOUNDSCHECK:
        cgutils.do_boundscheck(context, builder, index, size)


def element_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, length: int = 1) -> Any:
    """The address of array[index], which is the first of `length` elements in use."""
    fields = context.make_array(array_type)(context, builder, array)
    check_bounds(context, builder, builder.add(index, INDEX(length - 1)), fields.nitems)
    return builder.gep(fields.data, [index])


def _row(context: Any, builder: Any, kind: VectorType, array_type: Any, array: Any, row: Any) -> Any:
    first = element_address(context, builder, array_type, array, builder.mul(row, INDEX(kind.lanes)), kind.lanes)
    return builder.bitcast(first, kind.layout.as_pointer())


@builtin
def load(_typing: Any, width: Any, array: Any, row: Any) -> Any:
    kind = VectorType(array.dtype, width.lanes)
    return kind(width, array, types.int64), lambda c, b, _s, args: b.load(_row(c, b, kind, array, *args[1:]), align=1)


@builtin
def store(_typing: Any, array: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        builder.store(args[2], _row(context, builder, value, array, *args[:2]), align=1)
        return context.get_dummy_value()

    return (types.none(array, types.int64, value), emit) if array.dtype == value.element else None


def _some(context: Any, builder: Any, kind: VectorType, array_type: Any, array: Any, start: Any, count: Any) -> Any:
    """The address of a vector that starts at any element, and the mask of its first `count` lanes."""
    fields, lanes = context.make_array(array_type)(context, builder, array), INDEX(kind.lanes)
    count = builder.select(builder.icmp_signed("<", count, lanes), count, lanes)
    check_bounds(context, builder, builder.sub(builder.add(start, count), INDEX(1)), fields.nitems)
    bits = builder.trunc(builder.sub(builder.shl(INDEX(1), count), INDEX(1)), ir.IntType(kind.lanes))
    address = builder.bitcast(builder.gep(fields.data, [start]), kind.layout.as_pointer())
    return address, builder.bitcast(bits, ir.VectorType(ir.IntType(1), kind.lanes))


def _masked(builder: Any, name: str, kind: VectorType, result: Any, *args: Any) -> Any:
    suffix = f"v{kind.lanes}{kind.layout.element.intrinsic_name}.p0"
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.masked.{name}.{suffix}"), args)


@builtin
def load_some(_typing: Any, width: Any, array: Any, start: Any, count: Any) -> Any:
    """array[start + n] in the lanes below `count`, and zero in the others."""
    kind = VectorType(array.dtype, width.lanes)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        address, mask = _some(context, builder, kind, array, *args[1:])
        return _masked(builder, "load", kind, kind.layout, address, ir.IntType(32)(1), mask, kind.layout(None))

    return kind(width, array, types.int64, types.int64), emit


@builtin
def store_some(_typing: Any, array: Any, start: Any, value: Any, count: Any) -> Any:
    """array[start + n] = lane n, for the lanes below `count`."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        address, mask = _some(context, builder, value, array, args[0], args[1], args[3])
        _masked(builder, "store", value, ir.VoidType(), args[2], address, ir.IntType(32)(1), mask)
        return context.get_dummy_value()

    return (types.none(array, types.int64, value, types.int64), emit) if array.dtype == value.element else None


@builtin
def transpose(_typing: Any, width: Any, source: Any, first: Any, target: Any, into: Any) -> Any:
    """Transpose the square of rows that starts at `first`, and store it from row `into` on."""
    return transposing(width, source, target, width.lanes)


def transposing(width: Any, source: Any, target: Any, run: int) -> Any:
    """The signature and code that take `run` rows, and transpose each square of `run` lanes in them."""
    kind, lanes = VectorType(source.dtype, width.lanes), width.lanes

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def row(array_type: Any, place: Any, n: int) -> Any:
            return _row(context, builder, kind, array_type, place[0], builder.add(place[1], INDEX(n)))

        vectors = [builder.load(row(source, args[1:3], n), align=1) for n in range(run)]
        # Interleaving the two halves, once for each bit of an index, swaps the row's index with the lane's.
        zipped = [n - n % run + n % run // 2 + lanes * (n % 2) for n in range(lanes)]
        halves = [ir.VectorType(ir.IntType(32), lanes)([n + half for n in zipped]) for half in (0, run // 2)]
        for _ in range(run.bit_length() - 1):
            pairs = zip(vectors[: run // 2], vectors[run // 2 :], strict=True)
            vectors = [builder.shuffle_vector(a, b, half) for a, b in pairs for half in halves]
        for n, vector in enumerate(vectors):
            builder.store(vector, row(target, args[3:], n), align=1)
        return context.get_dummy_value()

    return types.none(width, source, types.int64, target, types.int64), emit


def _addresses(context: Any, builder: Any, array_type: Any, array: Any, indices: Any) -> Iterator[tuple[Any, Any]]:
    for n in map(INDEX, range(indices.type.count)):
        index = builder.zext(builder.extract_element(indices, n), INDEX)
        yield n, element_address(context, builder, array_type, array, index)


@builtin
def take(_typing: Any, array: Any, indices: Any) -> Any:
    """array[indices[n]] in each lane n."""
    kind = VectorType(array.dtype, indices.lanes)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        result = ir.Constant(kind.layout, None)
        for n, address in _addresses(context, builder, array, *args):
            result = builder.insert_element(result, builder.load(address), n)
        return result

    return kind(array, indices), emit


@builtin
def put(_typing: Any, array: Any, indices: Any, value: Any) -> Any:
    """array[indices[n]] = lane n."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        for n, address in _addresses(context, builder, array, *args[:2]):
            builder.store(builder.extract_element(args[2], n), address)
        return context.get_dummy_value()

    return types.none(array, indices, value), emit


@builtin
def add_at(_typing: Any, array: Any, indices: Any, value: Any) -> Any:
    """array[indices[n]] += lane n, of floats. Lanes may share an index."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        for n, address in _addresses(context, builder, array, *args[:2]):
            builder.store(builder.fadd(builder.load(address), builder.extract_element(args[2], n)), address)
        return context.get_dummy_value()

    return types.none(array, indices, value), emit


@builtin
def total(_typing: Any, value: Any) -> Any:
    """The sum of the lanes."""
    return value.element(value), lambda _c, b, _s, args: vm.fold(b, b.fadd if value.real else b.add, *args)


@builtin
def convert(_typing: Any, value: Any, number_type: Any) -> Any:
    """The same numbers in another type, such as `np.float32`. Floats are rounded toward zero, and masks give 0 or 1."""
    kind = VectorType(number_type.instance_type, value.lanes)
    wider = kind.element.bitwidth > getattr(value.element, "bitwidth", 1)
    if kind.real:
        name = ("fpext" if wider else "fptrunc") if value.real else "sitofp" if value.signed else "uitofp"
    else:
        name = "fptosi" if value.real else "trunc" if not wider else "sext" if value.signed else "zext"
    return kind(value, number_type), lambda _c, builder, _s, args: getattr(builder, name)(args[0], kind.layout)


@builtin
def view(_typing: Any, value: Any, number_type: Any) -> Any:
    """The same bits as another type."""
    element = number_type.instance_type
    kind = VectorType(element, value.lanes * value.element.bitwidth // element.bitwidth)
    return kind(value, number_type), lambda _c, builder, _s, args: builder.bitcast(args[0], kind.layout)


@builtin
def bits_of(_typing: Any, mask: Any) -> Any:
    """A mask of up to 64 lanes as an integer, with lane 0 in its lowest bit."""
    return types.int64(mask), lambda _c, b, _s, args: b.zext(b.bitcast(args[0], ir.IntType(mask.lanes)), INDEX)


@builtin
def count_bits(_typing: Any, word: Any) -> Any:
    return word(word), lambda _c, builder, _s, args: builder.ctpop(args[0])


@builtin
def mask_of(_typing: Any, width: Any, bits: Any) -> Any:
    kind = VectorType(types.boolean, width.lanes)
    return kind(width, types.int64), lambda _c, b, _s, args: b.bitcast(
        b.trunc(args[1], ir.IntType(kind.lanes)), kind.layout
    )


@builtin
def lowest_bit(_typing: Any, word: Any) -> Any:
    """The place of the lowest one in a 64-bit word that is not zero."""
    return types.int64(word), lambda _c, builder, _s, args: builder.cttz(args[0], ir.IntType(1)(1))


def rows(count: int, width: Width, dtype: Any = np.float64) -> Any:
    """Return `count` rows of zeros, starting on a cache line."""
    size = count * width.lanes * np.dtype(dtype).itemsize
    padded = np.zeros(size + 64, dtype=np.uint8)
    skip = -padded.ctypes.data % 64
    return padded[skip : skip + size].view(dtype)

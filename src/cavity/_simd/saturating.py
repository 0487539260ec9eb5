"""Vectors of bytes: how many fit in a register, sums that stop at the ends of their range, and a transpose."""

from functools import cache
from typing import Any

from llvmlite import binding, ir
from numba.core import config, types

from cavity._simd import vector_math as vm
from cavity._simd.vectors import INDEX, VectorType, Width, builtin, element_address

# Every instruction set shuffles bytes quickly within runs of this many.
RUN = 16


@cache
def byte_width() -> Width:
    """The bytes in a register of the processor that kernels are compiled for."""
    features = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
    names = features.split(",") if config.ENABLE_AVX else []
    return Width(64 if "+avx512bw" in names else 32 if "+avx2" in names else RUN)


def _saturating(name: str, a: Any, b: Any) -> Any:
    intrinsic = f"{'s' if a.signed else 'u'}{name}.sat"
    return (a(a, b), lambda _c, builder, _s, args: vm.call(builder, intrinsic, *args)) if a == b else None


@builtin
def saturating_add(_typing: Any, a: Any, b: Any) -> Any:
    return _saturating("add", a, b)


@builtin
def saturating_subtract(_typing: Any, a: Any, b: Any) -> Any:
    return _saturating("sub", a, b)


@builtin
def transpose_runs(_typing: Any, width: Any, source: Any, first: Any, target: Any, into: Any) -> Any:
    """Take `RUN` rows from `first` on, transpose each square of `RUN` lanes, and store them from row `into` on."""
    kind, lanes = VectorType(source.dtype, width.lanes), width.lanes

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def row(array_type: Any, place: Any, n: int) -> Any:
            start = builder.mul(builder.add(place[1], INDEX(n)), INDEX(lanes))
            address = element_address(context, builder, array_type, place[0], start, lanes)
            return builder.bitcast(address, kind.layout.as_pointer())

        vectors = [builder.load(row(source, args[1:3], n), align=1) for n in range(RUN)]
        zipped = [n - n % RUN + n % RUN // 2 + lanes * (n % 2) for n in range(lanes)]
        halves = [ir.VectorType(ir.IntType(32), lanes)([n + half for n in zipped]) for half in (0, RUN // 2)]
        for _ in range(RUN.bit_length() - 1):
            pairs = zip(vectors[: RUN // 2], vectors[RUN // 2 :], strict=True)
            vectors = [builder.shuffle_vector(a, b, half) for a, b in pairs for half in halves]
        for n, vector in enumerate(vectors):
            builder.store(vector, row(target, args[3:], n), align=1)
        return context.get_dummy_value()

    return types.none(width, source, types.int64, target, types.int64), emit

"""Vectors of bytes: how many fit in a register, sums that stop at the ends of their range, and a transpose."""

from functools import cache
from typing import Any

from llvmlite import binding
from numba.core import config

from cavity._simd import vector_math as vm
from cavity._simd.vectors import Width, builtin, transposing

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
    return transposing(width, source, target, RUN)

"""The two decorators through which all compiled code passes."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache

from cavity._core.stopwatch import stopwatch

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so reference counting is off. Fast-math stays off: infinities carry meaning.
_OPTIONS = {"error_model": "numpy", "fastmath": False, "_nrt": False, "no_cfunc_wrapper": True}

# Widens a 32-bit index inside a kernel, so that each helper is compiled for one integer type only.
as_index = cast(Callable[[Any], int], np.int64)


def kernel(function: Function) -> Function:
    """Compile `function` on first use, release the GIL while it runs, and keep the machine code on disk."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    # Numba raises this where no cache directory is writable. The kernel then compiles in each process.
    with suppress(RuntimeError):
        compiled._cache = _PackageCache(function)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Compile `function` into the kernels that call it. Python cannot call it."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def unchecked(compiled: Function, *examples: Any) -> Function:
    """A kernel's machine code for arguments of these types. Numba otherwise spends microseconds a call finding them.

    Nothing checks later arguments: they must have the same element types, dimensions and memory order.
    """
    return cast(Function, cast(Any, compiled).compile(tuple(map(numba.typeof, examples))))


class _CompilerWatch(event.Listener):  # type: ignore[misc]
    def on_start(self, _: Any) -> None:
        stopwatch.pause()

    def on_end(self, _: Any) -> None:
        stopwatch.resume()


event.register("numba:compile", _CompilerWatch())


class _PackageCache(FunctionCache):  # type: ignore[misc]
    """Numba watches only a kernel's own file, but ours inline code from other files."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import all of its lowering rules, a third of a second that only compiling needs.
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        digest = _source_digest(self._py_func.__module__)
        return (*super()._index_key(sig, codegen), digest, bool(numba.config.BOUNDSCHECK))


@cache
def _source_digest(module: str) -> str:
    """A digest of a module's source, and of all of ours that it imports, directly or not."""
    reached = [module]
    for name in reached:
        reached += [imported for imported in _source(name)[1] if imported not in reached]
    return hashlib.sha256(b"".join(_source(name)[0] for name in reached)).hexdigest()


@cache
def _source(module: str) -> tuple[bytes, list[str]]:
    """A module's text, and the names that may be modules imported by it. Any other name has no text."""
    path = Path(__file__).parents[2].joinpath(*module.split(".")).with_suffix(".py")
    text = path.read_bytes() if path.is_file() else b""
    imports = re.findall(r"^from (cavity[\w.]*) import (\w*)", text.decode(), re.MULTILINE)
    return text, list(dict.fromkeys(name for home, first in imports for name in (home, f"{home}.{first or '_'}")))

"""A digest of everything that decides a kernel's machine code.

It is taken from the functions and constants in memory, which are what gets compiled. So it follows them however they
were imported or computed, and whatever has become of their files since. Comments and line numbers do not count.
"""

import hashlib
import sys
from collections.abc import Iterator
from enum import EnumMeta
from functools import cache
from importlib import resources
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import config, types
from numba.core.registry import cpu_target

# What these files teach the compiler, such as the meaning of `+` on lanes, is not reached through any name.
RULES = (
    *(
        f"_core/compiler/{name}.py"
        for name in ("arguments", "fingerprint", "functions", "linking", "lowering", "pipeline")
    ),
    *(f"_simd/{name}.py" for name in ("lanes", "rings", "vector_math", "vectors")),
)
_SETTINGS = (
    "BOUNDSCHECK", "DEBUGINFO_DEFAULT", "DEBUG_JIT", "DISABLE_JIT", "ENABLE_AVX", "EXTEND_VARIABLE_LIFETIMES",
    "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE", "USING_SVML",
)  # fmt: skip
_VERSIONED = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}


def fingerprint(function: Any, args: tuple[Any, ...]) -> str:
    """The key of `function` compiled for arguments of these Numba types, here and now."""
    config.reload_config()
    versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
    processor = cpu_target.target_context.codegen().magic_tuple()
    settings = [getattr(config, name) for name in _SETTINGS]
    parts = [repr((versions, processor, settings, _IMPORTED_RULES)), *_describe((function, args), (), {})]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def describe(value: Any) -> Iterator[str]:
    """Spell out a value and all the code that it reaches, alike on every machine."""
    return _describe(value, (), {})


def rules_have_changed() -> bool:
    """Whether the package was edited or replaced while running. The rules in memory could then be of either version."""
    try:
        return _digest_rules() != _IMPORTED_RULES
    except OSError:
        return True


def _digest_rules() -> str:
    folder = resources.files("cavity")
    return hashlib.sha256(b"".join(folder.joinpath(name).read_bytes() for name in RULES)).hexdigest()


_IMPORTED_RULES = _digest_rules()


def _describe(value: Any, names: tuple[str, ...], seen: dict[Any, int]) -> Iterator[str]:
    """Spell out a value, and all that it refers to. `names` are those that the code which uses it could look up."""
    if isinstance(value, ModuleType):
        yield value.__name__
        if value.__name__.partition(".")[0] not in _VERSIONED and (value, names) not in seen:
            seen[value, names] = len(seen)
            yield from _describe(_pick(vars(value), names), names, seen)
    elif isinstance(value, dict):
        yield from _describe(list(value.items()), names, seen)
    elif isinstance(value, tuple | list):
        yield f"{len(value)} {getattr(value, '_fields', '')}"
        for item in value:
            yield from _describe(item, names, seen)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
    elif isinstance(value, types.BaseTuple):
        # A named tuple's type prints without its module and its fields, though the saved code depends on both.
        inner = [kind for kind in value if isinstance(kind, types.BaseTuple)]
        yield str(value)
        yield from _describe((getattr(value, "instance_class", None), inner), names, seen)
    elif isinstance(value, types.Type):
        yield str(value)
    elif isinstance(value, EnumMeta):
        yield repr(list(value))
    elif isinstance(value, type):
        yield f"{value.__module__} {value.__qualname__} {getattr(value, '_fields', '')}"
        yield from _describe(getattr(value, "_field_defaults", {}), names, seen)
    elif isinstance(function := getattr(value, "__wrapped__", value), FunctionType):
        yield f"{type(value).__name__} {function.__module__} {function.__qualname__}"
        if function in seen:
            yield str(seen[function])
        elif str(function.__module__).partition(".")[0] not in _VERSIONED:
            seen[function], (text, used) = len(seen), _read_code(function.__code__)
            enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
            yield text
            yield from _describe((function.__defaults__, enclosed, _pick(function.__globals__, used)), used, seen)
    else:
        yield _spell(value)


def _pick(scope: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: scope[name] for name in names if name in scope}


@cache
def _read_code(code: CodeType) -> tuple[str, tuple[str, ...]]:
    """The text of some bytecode, and the names that it uses, with those of the functions inside it."""
    inner = [_read_code(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    constants = [_spell(constant) for constant in code.co_consts if not isinstance(constant, CodeType)]
    text = repr((code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames, constants, inner))
    names = (*code.co_names, *(name for _, used in inner for name in used))
    return hashlib.sha256(text.encode()).hexdigest(), tuple(dict.fromkeys(names))


def _spell(value: Any) -> str:
    # A set's order differs between processes.
    return repr(sorted(map(repr, value)) if isinstance(value, set | frozenset) else value)

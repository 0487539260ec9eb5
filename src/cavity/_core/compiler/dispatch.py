"""Calling one of several helpers by its number, where the list of helpers is known only from an argument's type."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from numba.core import types

from cavity._core.compiler.fingerprint import describe


def digest(helpers: Sequence[Any]) -> str:
    """A short name for the code of some helpers. A type that holds it brings that code into a kernel's key."""
    return hashlib.sha256("\0".join(describe(list(helpers))).encode()).hexdigest()[:24]


def switch(typing: Any, helpers: Sequence[Any], number: Any, arguments: Any) -> tuple[Any, Callable[..., Any]]:
    """The signature and the emitter of an intrinsic that does `helpers[number](*arguments)`."""
    functions = [helper._numba_type_ for helper in helpers]
    signatures = [function.get_call_type(typing, tuple(arguments), {}) for function in functions]

    def emit(context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        chosen, values = given[0], [builder.extract_value(given[1], n) for n in range(len(arguments))]
        done = builder.append_basic_block()
        for n, (function, signature) in enumerate(zip(functions, signatures, strict=True)):
            own, rest = builder.append_basic_block(), builder.append_basic_block() if n + 1 < len(functions) else None
            if rest is None:
                builder.branch(own)
            else:
                builder.cbranch(builder.icmp_signed("==", chosen, chosen.type(n)), own, rest)
            builder.position_at_end(own)
            context.get_function(function, signature)(builder, values)
            builder.branch(done)
            builder.position_at_end(done if rest is None else rest)
        return context.get_dummy_value()

    return types.none(number, arguments), emit

"""How arguments reach compiled code. Numba passes each field of each array on its own, often a hundred in all."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import NativeValue, models, register_model, unbox


class Whole(types.Type):  # type: ignore[misc]
    """A helper's argument, as one value."""

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        super().__init__(f"{type(self).__name__}({kind})")

    @property
    def key(self) -> Any:
        return self.kind


class Address(Whole):
    """A kernel's array or tuple, as the address at which it was unpacked from Python's."""


@register_model(Whole)
@register_model(Address)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, passed: Whole) -> None:
        layout = manager[passed.kind].get_value_type()
        super().__init__(manager, passed, layout.as_pointer() if isinstance(passed, Address) else layout)


def passed_as(kind: Any, *, from_python: bool) -> Any:
    if not from_python:
        return Whole(kind)
    return Address(kind) if isinstance(kind, types.Array | types.BaseTuple) else kind


@unbox(Address)  # type: ignore[untyped-decorator]
def _unpack(passed: Address, given: Any, unboxer: Any) -> Any:
    builder, python = unboxer.builder, unboxer.pyapi
    cleanups: list[Any] = []

    def fill(kind: Any, value: Any, address: Any) -> Any:
        """Return whether it failed."""
        if isinstance(kind, types.Array):
            return cgutils.is_not_null(
                builder, python.numba_array_adaptor(value, builder.bitcast(address, python.voidptr))
            )
        if isinstance(kind, types.BaseTuple):
            failed = ir.IntType(1)(0)
            for n, part in enumerate(kind):
                place = cgutils.gep_inbounds(builder, address, 0, n)
                failed = builder.or_(failed, fill(part, python.tuple_getitem(value, n), place))
            return failed
        native = unboxer.unbox(kind, value)
        builder.store(native.value, address)
        cleanups.extend(filter(None, [native.cleanup]))
        return native.is_error

    address = cgutils.alloca_once(builder, unboxer.context.get_value_type(passed.kind))
    return NativeValue(address, fill(passed.kind, given, address), lambda: [cleanup() for cleanup in cleanups])

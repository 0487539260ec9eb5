"""The method that suits a code's structure."""

from cavity.codes.code import Code
from cavity.codes.decoders.engine import Method
from cavity.codes.decoders.methods import Relay, SumProduct


def chosen_method(code: Code, method: Method | None) -> Method:
    require_method(method)
    return method or (Relay() if code.observables.shape[0] else SumProduct(schedule="layered"))


def require_method(method: object) -> None:
    if not isinstance(method, Method | None):
        raise TypeError(f"method must be SumProduct(...), MinSum(...), OSD(...) or Relay(...), not {method!r}")

"""The method that suits a code's structure."""

from cavity.codes.code import Code
from cavity.codes.decoders.consensus.method import Consensus
from cavity.codes.decoders.engine import Method
from cavity.codes.decoders.matching.graph import is_graphlike
from cavity.codes.decoders.matching.method import Matching
from cavity.codes.decoders.methods import SumProduct


def chosen_method(code: Code, method: Method | None) -> Method:
    """A code with observables is taken for a quantum one, on whose short loops and degenerate errors plain BP fails."""
    require_method(method)
    if method is not None:
        return method
    if not code.observables.shape[0]:
        return SumProduct(schedule="layered")
    return Matching() if is_graphlike(code) else Consensus()


def require_method(method: object) -> None:
    if not isinstance(method, Method | None):
        kinds = "SumProduct(...), MinSum(...), OSD(...), Relay(...), Matching(), Consensus() or None"
        raise TypeError(f"method must be {kinds}, not {method!r}")

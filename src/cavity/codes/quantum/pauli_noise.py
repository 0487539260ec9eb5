"""A qubit's Pauli channel, written as independent X, Y and Z faults."""

import numpy as np
from numpy.typing import ArrayLike

from cavity._core.arrays import Floats, real_array, require

# This stands for ln 0, so that differences are defined. Its exponential is far below rounding.
_LOG_OF_ZERO = -200.0
_ROUNDING = 1e-12


def fault_probabilities(qubits: int, **kinds: ArrayLike | None) -> Floats | None:
    """The priors of all X faults, then all Y, then all Z, from the one argument of `css` that is not None."""
    given = {name: value for name, value in kinds.items() if value is not None}
    if len(given) > 1:
        raise ValueError(f"give one kind of noise, not {' and '.join(given)}")
    if not given:
        return None
    name, value = given.popitem()
    values = real_array(value, name)
    if name == "depolarizing":
        if values.shape not in ((), (qubits,)):
            raise ValueError(f"depolarizing must be one number or {qubits} numbers, not shape {values.shape}")
        require(values, (values >= 0) & (values <= 0.75), name, "it must be from 0 to 3/4, which leaves no information")
        values = np.stack([values / 3] * 3, axis=-1)
    elif values.shape not in ((3,), (qubits, 3)):
        raise ValueError(f"{name} must be (X, Y, Z), or {qubits} such rows, not shape {values.shape}")
    require(values, (values >= 0) & (values <= 1), name, "a probability must be from 0 to 1")
    return np.broadcast_to(values if name == "independent" else _independent(values), (qubits, 3)).T.ravel()


def _independent(exclusive: Floats) -> Floats:
    """The channel shrinks <X> by 1 - 2 (pY + pZ), and independent faults shrink it by (1 - 2 qY) (1 - 2 qZ).

    With the same for <Y> and <Z>, those are three linear equations for the ln(1 - 2 q).
    """
    others = np.roll(exclusive, 1, axis=-1) + np.roll(exclusive, 2, axis=-1)
    require(exclusive, np.roll(others, 1, axis=-1) <= 0.5, "pauli", "no two of X, Y and Z may add up to more than 1/2")
    with np.errstate(divide="ignore"):
        shrinking = np.maximum(np.log1p(-2 * others), _LOG_OF_ZERO)
    logs = (np.roll(shrinking, 1, axis=-1) + np.roll(shrinking, 2, axis=-1) - shrinking) / 2
    rule = "the other two errors together would make that one more often; raise it, or use independent="
    require(exclusive, logs <= -_ROUNDING * shrinking, "pauli", rule)
    faults: Floats = np.abs(np.expm1(np.minimum(logs, 0))) / 2
    return faults

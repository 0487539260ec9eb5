"""The options of iterative belief propagation."""

from dataclasses import dataclass
from typing import Literal, get_args

from cavity._core.arrays import non_negative, whole_number

Schedule = Literal["parallel", "sequential", "residual"]


@dataclass(frozen=True, kw_only=True)
class BP:
    """Iterative belief propagation: sum-product in `infer`, max-product in `most_probable`.

    Parameters
    ----------
    schedule : {"parallel", "sequential", "residual"}, optional
        "parallel" updates every factor from the last sweep's messages, in SIMD lanes and on threads. "sequential"
        updates the factors one by one in the model's order, each from the newest messages. "residual" always takes the
        factor whose inputs have changed most, and m updates count as a sweep. The default is parallel, going over to
        the others if that stalls and the damping is left free too.
    damping : float, optional
        The weight d of the old message in new^(1 - d) old^d, with 0 <= d < 1. By default it starts at 0 and rises
        whenever the run stalls.
    tol : float, default 1e-9
        The run has converged once no message asks for a relative change above this. With `tol=0` it runs exactly
        `max_sweeps` sweeps, and adapts nothing.
    max_sweeps : int, optional
        The run stops here, converged or not. The default is 1000, and up to 20,000 on small models.
    leave_unstable : bool, default True
        Whether sum-product moves on from a fixed point that only the model's symmetry holds, such as a ferromagnet's
        paramagnetic one below its transition.
    """

    schedule: Schedule | None = None
    damping: float | None = None
    tol: float = 1e-9
    max_sweeps: int | None = None
    leave_unstable: bool = True

    def __post_init__(self) -> None:
        if self.schedule is not None and self.schedule not in get_args(Schedule):
            raise ValueError(f"schedule must be 'parallel', 'sequential' or 'residual', not {self.schedule!r}")
        if self.damping is not None and non_negative(self.damping, "damping") >= 1:
            raise ValueError(f"damping must be at least 0 and below 1, not {self.damping}")
        if non_negative(self.tol, "tol") >= 1:
            raise ValueError(f"tol is a relative change and must be below 1, not {self.tol}")
        if self.max_sweeps is not None:
            whole_number(self.max_sweeps, "max_sweeps", least=1)

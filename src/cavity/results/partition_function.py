"""ln Z, with its bounds."""

import math
from dataclasses import dataclass

from cavity.inference.answer import Answer


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PartitionFunction(Answer):
    """ln Z, and how far to trust it. `partition_function` returns it.

    Attributes
    ----------
    guarantee : str
        "exact", "bounded" (certain bounds come with it) or "estimate".
    method : str
        The engines that were used.
    converged : bool
        False if BP stopped before its messages had settled. The numbers may then be far off.
    residuals : ndarray
        For each sweep of BP, the largest relative change that any message asked for, from 0 to 1.
    exact_cost : Cost or None
        The `width`, `memory` and `seconds` of an exact answer, if one was passed over for its cost.
    sampling : Sampling or None
        The samples' own estimates and standard errors, if any were drawn.
    interrupted : bool
        Whether Ctrl-C ended the work.
    advice : str
        Something that might give a better answer, or empty.
    """

    _log_z: float = math.nan

    @property
    def log_z(self) -> float:
        """The natural logarithm of Z, with evidence and likelihoods included. From BP it is the Bethe free entropy."""
        return self._log_z

    @property
    def log_z_bounds(self) -> tuple[float, float]:
        """Certain lower and upper bounds, infinite where unknown."""
        return (self.log_z, self.log_z) if self.guarantee == "exact" else self.bounds

    @property
    def log_z_error(self) -> float:
        """The estimated error of `log_z`: 0 if it is exact, and infinite if nothing can be said. It is no bound."""
        lower, upper = self.log_z_bounds
        return float(min(self.bars.log_z, upper - lower)) if lower < upper else 0.0

    @property
    def marginal_error(self) -> float:
        """The estimated error of the marginals, as total variation averaged over the variables. It is no bound."""
        return float(self.bars.marginal)

    @property
    def reliable(self) -> bool:
        """Whether it converged, with errors below 0.01 in the marginals and 0.1 in ln Z, or 0.0025 a variable."""
        return bool(self.converged) and self.bars._replace(log_z=self.log_z_error).small

    def __repr__(self) -> str:
        error = f" ± {self.log_z_error:.2g}" * (self.log_z_error > 0)
        headline = f"ln Z = {self.log_z:.10g}{error}{self._between(*self.log_z_bounds)}"
        if self.guarantee == "exact":
            return self._describe(headline)
        doubt = ", NOT RELIABLE" * bool(self.converged and not self.reliable)
        return self._describe(f"{headline}, marginals ± {self.marginal_error:.2g}", doubt)

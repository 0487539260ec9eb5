"""ln Z, with its bounds."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from cavity.inference.answer import Answer

if TYPE_CHECKING:
    pass


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PartitionFunction(Answer):
    """ln Z, with evidence and likelihoods included. From BP it is the Bethe free entropy."""

    log_z: float

    @property
    def log_z_bounds(self) -> tuple[float, float]:
        """Certain lower and upper bounds, infinite where unknown."""
        return (self.log_z, self.log_z) if self.guarantee == "exact" else self.bounds

    def __repr__(self) -> str:
        return self._describe(f"ln Z = {self.log_z:.10g}" + self._between(*self.log_z_bounds))

"""The most probable state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cavity._core.arrays import Indices
from cavity.inference.answer import Answer
from cavity.inference.weights import energy_and_violations
from cavity.results.notebook import html_table
from cavity.results.of_model import OfModel

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BestState(Answer, OfModel):
    """The most probable state, or the best one found if it is not "exact". `most_probable` returns it.

    Attributes
    ----------
    model : Model
        The model that was asked.
    states : ndarray of int
        The state indices of the variables at `positions`.
    positions : sequence of int
        All the variables in order, or those of `over`.
    log_weight : float
        The state's own β Σ ln ψ plus its log likelihoods, not normalised. It is -inf if no state of positive weight was
        found.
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

    positions: Sequence[int]
    states: Indices
    log_weight: float

    @property
    def upper_bound(self) -> float:
        """A certain bound on the log weight of any state, infinite if unknown."""
        return self.log_weight if self.guarantee == "exact" else max(self.bounds[1], self.log_weight)

    @property
    def energy(self) -> float | None:
        """-Σ ln ψ over the factors that are met, with no β or likelihoods. None if `over` left variables out."""
        return self._energy_and_violations[0]

    @property
    def violations(self) -> int | None:
        """How many hard constraints the state breaks. None if `over` left variables out and it has no weight."""
        return 0 if self.log_weight > -math.inf else self._energy_and_violations[1]

    @cached_property
    def _energy_and_violations(self) -> tuple[float, int] | tuple[None, None]:
        if len(self.states) < len(self.model.cardinalities):
            return None, None
        states = self.states if isinstance(self.positions, range) else self.states[np.argsort(self.positions)]
        energy, broken = energy_and_violations(self.model.factors, states)
        return energy, broken + energy_and_violations(self.conditions.likelihoods, states)[1]

    @cached_property
    def assignment(self) -> dict[Any, Any]:
        """{variable: state}, observed variables included; with `over`, just those asked."""
        chosen = zip(self.positions, self.states.tolist(), strict=True)
        return {self.model.variables[i]: self.model.states_at(i)[state] for i, state in chosen}

    def to_frame(self) -> "pandas.DataFrame":
        """The assignment as a table.

        Returns
        -------
        pandas.DataFrame
            A row for each variable, with columns variable and state.
        """
        import pandas

        return pandas.DataFrame(list(self.assignment.items()), columns=["variable", "state"])

    def _repr_html_(self) -> str:
        return html_table(repr(self), ["variable", "state"], self.assignment.items(), len(self.states))

    def __repr__(self) -> str:
        headline = f"log weight = {self.log_weight:.10g}" + self._between(self.bounds[0], self.upper_bound)
        return self._describe(headline + f", {self.violations} constraint(s) broken" * bool(self.violations))

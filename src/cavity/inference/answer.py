"""How an answer was reached, and how far to trust it."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

from cavity._core.arrays import Bools, Floats
from cavity._core.drawing import drawing
from cavity.inference.cost_model import Cost
from cavity.inference.error_bars import NO_ERROR, UNKNOWN, Deferred, ErrorBars
from cavity.inference.solution import Sampling

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


Guarantee = Literal["exact", "bounded", "estimate"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Answer:
    """How an answer was reached.

    `guarantee` is "exact", "bounded" (certain bounds come with it) or "estimate". `method` names the engines used.
    `residuals` has, for each sweep of BP, the largest relative change that any message asked for, from 0 to 1.
    `converged` is False if BP stopped before its messages had settled: the numbers may then be far off.
    `exact_cost` is set if an exact answer was passed over for its cost. `sampling` has the samples' own estimates
    and standard errors, if any were drawn. `interrupted` says that Ctrl-C ended the work.
    `exact_marginals` marks the variables whose marginals are exact in an answer that is not.
    `advice` names something that might give a better answer.
    """

    guarantee: Guarantee
    method: str
    converged: bool = True
    residuals: Floats = field(default_factory=lambda: np.empty(0))
    exact_cost: Cost | None = None
    bounds: tuple[float, float] = (-math.inf, math.inf)
    sampling: Sampling | None = None
    interrupted: bool = False
    exact_marginals: Bools | None = None
    error_bars: ErrorBars | Deferred = UNKNOWN
    advice: str = ""

    @property
    def bars(self) -> ErrorBars:
        """The estimated errors of ln Z and of the marginals."""
        if self.guarantee == "exact":
            return NO_ERROR
        return self.error_bars.bars if isinstance(self.error_bars, Deferred) else self.error_bars

    @property
    def sweeps(self) -> int:
        """The sweeps of BP that were run; 0 for the exact engines."""
        return len(self.residuals)

    def plot_convergence(self, *, ax: "Axes | None" = None) -> "Figure":
        """Draw BP's residual at each sweep.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, in a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure.
        """
        return drawing("convergence.plot_convergence")(self, ax=ax)

    def _between(self, lower: float, upper: float) -> str:
        return f" in [{lower:.10g}, {upper:.10g}]" if self.guarantee != "exact" and upper < math.inf else ""

    def _describe(self, headline: str, doubt: str = "") -> str:
        trust = (
            self.guarantee if self.converged else "NOT CONVERGED" + f" after {self.sweeps} sweeps" * bool(self.sweeps)
        )
        trust += doubt
        trust += ", no sample of positive weight was found" * bool(self.sampling and not self.sampling.positive)
        price = f"; an exact answer needs {self.exact_cost}" if self.exact_cost else ""
        price += f"; {self.advice}" * bool(self.advice and (doubt or not self.converged))
        return f"<{type(self).__name__}: {headline}, {trust}, by {self.method}{price}>"

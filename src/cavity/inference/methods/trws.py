"""Convergent max-product, with a certain bound on the best state."""

from dataclasses import dataclass

import numpy as np

from cavity._core.arrays import non_negative, whole_number
from cavity._core.budget import Budget
from cavity.inference.cost_model import Cost
from cavity.inference.dual.relaxation import NAME, Relaxation, predict
from cavity.inference.incumbent import Incumbent
from cavity.inference.methods.protocol import Method, Outcome, Request, Solver
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph


@dataclass(frozen=True, kw_only=True)
class TRWS(Method):
    """Sequential tree-reweighted message passing: a good state, and a certain bound on the weight of any other.

    A sweep is linear in the model's size, and never raises the bound. The answer is exact if the bound meets the
    state. On frustrated models a gap remains, however long it runs.

    Parameters
    ----------
    tol : float, default 1e-4
        The run has converged once a sweep closes less than this share of the gap between the bound and the state.
        With `tol=0` only a proof ends it early.
    max_sweeps : int, default 1000
        The run stops here, converged or not. A sweep is a pass through the variables and back.

    Examples
    --------
    >>> import cavity as cv
    >>> magnet = cv.ising(cv.graphs.lattice((30, 30)), 1.0, fields=0.5)
    >>> best = cv.most_probable(magnet, method=cv.TRWS())
    >>> best.log_weight, best.guarantee
    (2190.0, 'exact')
    """

    questions = ("best_state",)

    tol: float = 1e-4
    max_sweeps: int = 1000

    def __post_init__(self) -> None:
        if non_negative(self.tol, "tol") >= 1:
            raise ValueError(f"tol is a share of the gap and must be below 1, not {self.tol}")
        whole_number(self.max_sweeps, "max_sweeps", least=1)

    def solver(self, graph: FactorGraph, conditions: Conditions, request: Request) -> Solver:
        return _RelaxationSolver(graph, conditions, self)


@dataclass(frozen=True)
class _RelaxationSolver(Solver):
    options: TRWS

    name = NAME

    def cost(self, budget: Budget) -> Cost:
        return predict(self.graph, self.options.max_sweeps)

    def solve(self, request: Request) -> Outcome:
        incumbent, limit, interrupted = Incumbent(self.graph, self.conditions), self.options.max_sweeps, False
        relaxation = Relaxation(incumbent, request.budget)
        try:
            for sweeps, _ in enumerate(relaxation.tighten(tol=self.options.tol, max_sweeps=limit)):
                request.budget.report(NAME, sweeps, limit)
        except KeyboardInterrupt:
            if incumbent.states is None:
                raise
            interrupted = True
        converged, residuals = incumbent.proved or relaxation.stalled, np.array(relaxation.progress)
        return Outcome.of(incumbent, converged=converged, residuals=residuals, interrupted=interrupted)

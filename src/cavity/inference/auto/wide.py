"""The default for a part that is too wide for the junction tree: determinants, or the ladder of estimates."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from cavity._core.arrays import Floats, Indices
from cavity._core.budget import Budget
from cavity.inference.auto.in_turn import in_turn
from cavity.inference.auto.ladder import Ladder
from cavity.inference.auto.propagation import Propagation
from cavity.inference.cost_model import Cost
from cavity.inference.methods.bp import LoopySolver
from cavity.inference.methods.determinants import Unsafe, determinant_solver
from cavity.inference.methods.protocol import Outcome, Request, Solver
from cavity.inference.weights import log_prior
from cavity.models.conditions import NO_CONDITIONS, Conditions
from cavity.structure.graph import FactorGraph

# A plan's queries skip the checks if its couplings alone leave BP's errors within this share of what is small.
_MARGIN = 0.5


@dataclass(frozen=True)
class WideSolver(Solver):
    """`refused` is the price of an exact answer, by `best_order` if one was found.

    `planned` says that the junction tree has been given all the time that it may have, and was not refused in haste.

    A plan's solver is `repeated`, and `benign` then keeps for some βs whether its couplings are too weak to trouble BP.
    """

    refused: Cost
    best_order: Indices | None
    repeated: bool = False
    benign: dict[float, bool] = field(default_factory=dict)
    planned: bool = True

    name = "bp"

    def cost(self, budget: Budget) -> Cost:
        return LoopySolver(self.graph, self.conditions).cost(budget)

    def solve(self, request: Request) -> Outcome:
        graph, conditions = self.graph, self.conditions
        benign = self.repeated and not request.planning and self._is_benign(request.budget)
        told = len(conditions.observed) or conditions.likelihoods
        if not (request.planning or (benign and told)) and (exact := by_determinants(graph, conditions, request)):
            return exact
        if request.planning or benign:
            outcome = LoopySolver(graph, conditions).solve(request)
            if request.planning or outcome.trust.converged:
                return replace(outcome, trust=replace(outcome.trust, exact_cost=self.refused))
        return in_turn(graph, conditions, request, self._estimate)

    def _estimate(self, graph: FactorGraph, conditions: Conditions, request: Request) -> Outcome:
        if graph is self.graph:
            return Ladder(graph, conditions, request, self.refused, self.best_order).solve()
        exact = by_determinants(graph, conditions, request)
        return exact or Ladder(graph, conditions, request, self.refused, None).solve()

    def _is_benign(self, budget: Budget) -> bool:
        """Between soft pairs, evidence and fields only weaken the correlations that run round loops."""
        graph, beta = self.graph, self.conditions.beta
        if graph.hard or budget.time_limit is not None or any(group.arity > 2 for group in graph.groups):
            return False
        if beta not in self.benign:
            bare = FactorGraph(graph.cardinalities, graph.groups)
            bp = Propagation(bare, replace(NO_CONDITIONS, beta=beta), None, budget)
            if bp.converged:
                bp.settle(budget)
            self.benign[beta] = bp.outcome.trust.bars.excess <= _MARGIN and bp.disordered
        return self.benign[beta]

    @property
    def exact_cost(self) -> Cost:
        return self.refused

    def given(self, conditions: Conditions, request: Request) -> Self | None:
        """Fixing a variable divides the cost by its number of states at most, unless zeros then fix others."""
        ruled = [table.scopes[table.log_potentials.min(axis=1) == -np.inf, 0] for table in conditions.likelihoods]
        known = np.setdiff1d(np.concatenate([conditions.observed, *ruled]), self.conditions.observed)
        saving = float(np.log(self.graph.cardinalities[known]).sum())
        if len(known) and (self.graph.hard or math.log(max(self.refused.seconds / request.seconds, 1.0)) <= saving):
            return None
        return replace(self, conditions=conditions, repeated=True)

    def with_weights(self, graph: FactorGraph) -> Self | None:
        """A new zero may rule out enough states for an exact answer."""
        for new, old in zip(_log_weights(graph), _log_weights(self.graph), strict=True):
            zeros = new == -np.inf
            if zeros.any() and (new.shape[-1] != old.shape[-1] or (zeros & (old > -np.inf)).any()):
                return None
        return replace(self, graph=graph, benign={})


def by_determinants(graph: FactorGraph, conditions: Conditions, request: Request) -> Outcome | None:
    """None if they do not apply, cost too much, or would lose their digits."""
    seconds, marginals = min(request.seconds, request.patience), request.question == "posterior"
    with suppress(Unsafe):
        solver = determinant_solver(graph, conditions, seconds, request.budget, marginals=marginals)
        return None if solver is None else solver.solve(request)
    return None


def _log_weights(graph: FactorGraph) -> list[Floats]:
    return [log_prior(graph, NO_CONDITIONS).logs, *(group.log_potentials for group in graph.groups)]

"""Elimination over GF(2), which is exact for parity checks at any treewidth."""

from dataclasses import dataclass

import numpy as np

from cavity._core.arrays import favourite_states
from cavity._core.budget import Budget
from cavity.inference import cost_model
from cavity.inference.answer import Answer
from cavity.inference.cost_model import Cost
from cavity.inference.methods.protocol import Outcome, Request, Solver
from cavity.inference.parity.checks import Space, only_checks, read_checks
from cavity.inference.parity.codewords import MOST_DIMENSIONS, Codewords
from cavity.inference.parity.solution import ParitySolution, log_count
from cavity.inference.weights import log_weight
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

# The directions, marginals and tables of costs take about this much for each bit.
_BIT_BYTES = 150
_ENUMERATED_BIT_BYTES = 800
# Where only a contradiction could come of the elimination, it gets this share of the time.
_REFUTING_SHARE = 0.1


def by_parity(graph: FactorGraph, conditions: Conditions, request: Request) -> Outcome | None:
    """None if the graph has other factors, or the elimination costs too much."""
    solver = parity_solver(graph, conditions, request.seconds, request.planning_budget())
    return None if solver is None else solver.solve(request)


def parity_solver(graph: FactorGraph, conditions: Conditions, seconds: float, budget: Budget) -> "ParitySolver | None":
    """None unless the graph has only parity checks and local factors, and fits these seconds and the budget's memory.

    The price depends on the rank, so the elimination is done here, and raises `Impossible` on a contradiction.
    """
    if not only_checks(graph) or _BIT_BYTES * graph.size > budget.table_memory:
        return None
    if (checks := read_checks(graph, conditions, seconds, budget)) is None:
        return None
    # Each check takes at most one dimension from the weighted bits, and checks that are all even cannot contradict.
    if np.count_nonzero(checks.penalties) - len(checks.targets) > MOST_DIMENSIONS:
        if checks.targets.any():
            checks.solved(_REFUTING_SHARE * seconds, budget, directions=False)
        return None
    if (space := checks.solved(seconds, budget)) is None:
        return None
    codewords = Codewords.of(checks, space)
    budget.spend(
        cost_model.SPLITTING_BIT * len(checks.bits) * (MOST_DIMENSIONS if codewords is None else len(codewords.leads))
    )
    if codewords is None:
        return None
    cost = (solver := ParitySolver(graph, conditions, space, codewords)).cost(budget)
    return solver if cost.seconds <= seconds and cost.memory <= budget.table_memory else None


@dataclass(frozen=True)
class ParitySolver(Solver):
    """For the questions "posterior", "log_z" and "best_state". Its cost is that of the first."""

    space: Space
    codewords: Codewords

    name, exact = "parity elimination", True

    def cost(self, budget: Budget) -> Cost:
        varied = int(np.count_nonzero(self.codewords.masks))
        seconds = (
            self.codewords.seconds() + self.codewords.seconds(varied // 8) + cost_model.SPLITTING_BIT * self.graph.size
        )
        return Cost(None, _BIT_BYTES * self.graph.size + _ENUMERATED_BIT_BYTES * varied, seconds)

    def solve(self, request: Request) -> Outcome:
        graph, conditions, codewords, budget = self.graph, self.conditions, self.codewords, request.budget
        budget.spend(self.cost(budget).seconds if request.question == "posterior" else codewords.seconds())
        trust, totals = Answer(guarantee="exact", method=self.name), codewords.totals(budget)
        if request.question == "log_z":
            return Outcome(trust, log_weight=log_count(graph, conditions, self.space, codewords, totals))
        if request.question == "best_state":
            states, bits = favourite_states(codewords.checks.prior.logs, graph.offsets), codewords.checks.bits
            states[bits] = codewords.solutions(np.array([totals.best]), np.zeros((1, len(bits)), dtype=np.uint8))[0]
            return Outcome(trust, log_weight=log_weight(graph, conditions, states), states=states)
        assert request.question == "posterior"
        return Outcome(trust, ParitySolution(graph, conditions, self.space, codewords, totals))

"""Sums over a wide model with hard constraints: simplify it, try the exact methods for those, and else estimate."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from cavity._core.budget import Budget
from cavity._core.errors import OutOfTime, TooLargeError
from cavity.inference.auto.division import divide, hasty, thorough
from cavity.inference.auto.in_turn import in_turn
from cavity.inference.auto.propagation import Propagation
from cavity.inference.auto.wide import WideSolver
from cavity.inference.constraints.encoding import is_soft
from cavity.inference.constraints.ganak import available
from cavity.inference.constraints.search import possible_state
from cavity.inference.methods.counting import ADVICE, COUNTING_SECONDS, CountingSolver, count_exactly, worth_counting
from cavity.inference.methods.parity import by_parity
from cavity.inference.methods.protocol import ESTIMATING_SECONDS, Outcome, Request
from cavity.inference.parity.checks import only_checks
from cavity.inference.simplify.expansion import through_simplified
from cavity.inference.surveys.decimation import random_like
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

# The shares of a time limit for counting a formula, and a model with soft factors too.
_COUNTING_SHARE, _SOFT_COUNTING_SHARE = 0.6, 0.1
# A formula is counted for so many seconds before the search for an order, which can take two.
_GLANCE = 0.5
# A junction tree that should take longer than this waits while the counter has a share of its time.
_SLOW_TREE, _BEFORE_A_TREE = 1.0, 0.5
# The share of the time in which a SAT solver may show that there is nothing to estimate.
_REFUTING_SHARE = 0.05
# No counter gets through an entropy of so many nats, unless the structure is such that it also misleads BP.
_UNCOUNTABLE = 140.0


def is_formula_like(graph: FactorGraph, conditions: Conditions) -> bool:
    """Whether every factor on several variables is a hard constraint and no more."""
    return graph.hard and not any(is_soft(group, conditions.beta).any() for group in graph.groups)


def sums_of_wide(wide: WideSolver, request: Request, *, planned: bool) -> Outcome:
    """`planned` says that the junction tree has been given all the time that it may have."""

    def solve(graph: FactorGraph, conditions: Conditions) -> Outcome:
        if planned and graph is wide.graph:
            return _Simple(graph, conditions, wide.refused, wide.best_order).solve(request)
        return divide(graph, conditions, hasty(graph, request), partial(_Simple, planned=False)).solve(request)

    return through_simplified(wide.graph, wide.conditions, request.budget, solve)


@dataclass(frozen=True)
class _Simple(WideSolver):
    """A part that is as simple as it will get."""

    planned: bool = True

    def solve(self, request: Request) -> Outcome:
        graph, conditions = self.graph, self.conditions
        if self.planned:
            return in_turn(graph, conditions, request, self._count_or_estimate)
        if (exact := by_parity(graph, conditions, request)) is not None:
            return exact
        if is_formula_like(graph, conditions) and _countable(graph, conditions):
            with request.budget.patient(request.patience) as whole:
                glance = whole.within(min(_GLANCE, _SOFT_COUNTING_SHARE * whole.seconds_left), whole.report)
                counted = _count(graph, conditions, request, glance)
            if counted is not None and _answers(counted, request):
                return counted
        solver = divide(graph, conditions, thorough(request), _Simple)
        seconds = 0.0 if solver.exact_cost else solver.cost(request.budget).seconds
        if seconds > _SLOW_TREE and available() and is_formula_like(graph, conditions):
            with request.budget.patient(seconds) as whole:
                counted = _count(graph, conditions, request, whole.within(_BEFORE_A_TREE * seconds, whole.report))
            if counted is not None and _answers(counted, request):
                return counted
        return solver.solve(request)

    def _count_or_estimate(self, graph: FactorGraph, conditions: Conditions, request: Request) -> Outcome:
        whole, counted = graph is self.graph, None
        if (exact := by_parity(graph, conditions, request)) is not None:
            return exact
        countable = _countable(graph, conditions)
        if request.insists:
            return _insist(graph, conditions, request, countable=countable)
        with request.budget.patient(COUNTING_SECONDS * request.patience / ESTIMATING_SECONDS) as budget:
            if countable and not _bp_will_do(graph, conditions, request.budget):
                share = _COUNTING_SHARE if is_formula_like(graph, conditions) else _SOFT_COUNTING_SHARE
                seconds = budget.seconds_left * (1.0 if budget.counted else share)
                counted = _count(graph, conditions, request, budget.within(seconds, budget.report))
            elif graph.hard and not only_checks(graph):
                seconds = request.patience if budget.counted else budget.seconds_left
                possible_state(graph, conditions, budget.within(_REFUTING_SHARE * seconds))
        if counted is not None and _answers(counted, request):
            return counted
        outcome = WideSolver(graph, conditions, self.refused, self.best_order if whole else None).solve(request)
        if counted is not None:
            return _with_log_z(outcome, counted)
        advised = countable and outcome.trust.guarantee != "exact" and not available()
        return replace(outcome, trust=replace(outcome.trust, advice=ADVICE)) if advised else outcome


def _countable(graph: FactorGraph, conditions: Conditions) -> bool:
    return worth_counting(graph, conditions) and not (only_checks(graph) or random_like(graph))


def _count(graph: FactorGraph, conditions: Conditions, request: Request, budget: Budget) -> Outcome | None:
    return count_exactly(graph, conditions, budget, marginals=request.question == "posterior", thrifty=True)


def _answers(counted: Outcome, request: Request) -> bool:
    return counted.solution is not None or request.question == "log_z"


def _insist(graph: FactorGraph, conditions: Conditions, request: Request, *, countable: bool) -> Outcome:
    try:
        solver = divide(graph, conditions, request, WideSolver)
    except TooLargeError as refusal:
        if not countable:
            raise
        solver = CountingSolver(graph, conditions, COUNTING_SECONDS, str(refusal))
    return solver.solve(request)


def _bp_will_do(graph: FactorGraph, conditions: Conditions, budget: Budget) -> bool:
    """Whether BP is reliable, and finds so many solutions that counting would be a waste of time."""
    if math.log(2) * int(graph.offsets[-1] - graph.size) > _UNCOUNTABLE:
        with budget.within(_REFUTING_SHARE * budget.seconds_left) as stage, suppress(OutOfTime, TooLargeError):
            bp = Propagation(graph, conditions, None, stage)
            if bp.converged and bp.outcome.posterior.energy_and_entropy()[1] > _UNCOUNTABLE:
                bp.settle(stage)
                return bp.outcome.trust.bars.small
    return False


def _with_log_z(estimate: Outcome, counted: Outcome) -> Outcome:
    if estimate.trust.guarantee == "exact":
        return estimate
    trust, log_z = estimate.trust, counted.log_z
    method, bars = f"{trust.method} and {counted.trust.method}", trust.bars._replace(log_z=0.0)
    trust = replace(trust, guarantee="bounded", method=method, bounds=(log_z, log_z), error_bars=bars)
    return Outcome(trust, estimate.posterior.revised(estimate.posterior.marginals, log_z))

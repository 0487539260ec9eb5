"""Sums over a wide model with hard constraints: simplify it, try the exact methods for those, and else estimate."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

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
from cavity.inference.simplify.reduction import has_time_to_simplify
from cavity.inference.surveys.decimation import random_like
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

# The shares of a time limit for counting a formula, and for anything that only might help.
_COUNTING_SHARE, _TRYING_SHARE = 0.6, 0.1
# A formula is counted for so many seconds before the search for an order, which can take two.
_BEFORE_PLANNING = 0.5
# A junction tree that should take longer than this waits while the counter has a share of its time.
_SLOW_TREE, _BEFORE_A_TREE = 1.0, 0.5
# The shares of the time in which a SAT solver may show that there is nothing to estimate, and for a first look by BP.
_REFUTING_SHARE, _LOOKING_SHARE = 0.05, 0.05
# If BP's ln Z is within about this, an estimate is likely to be good, and the counter first gets only so many seconds.
_ROUGHLY_RIGHT, _GLANCE = 3.0, {"log_z": 2.0, "posterior": 0.2}
# A formula that BP gets right has little structure, and no counter then gets through an entropy of so many nats.
_UNCOUNTABLE = 50.0


def is_formula_like(graph: FactorGraph, conditions: Conditions) -> bool:
    """Whether every factor on several variables is a hard constraint and no more."""
    return graph.hard and not any(is_soft(group, conditions.beta).any() for group in graph.groups)


def sums_of_wide(wide: WideSolver, request: Request) -> Outcome:
    if not (request.insists or has_time_to_simplify(wide.graph, request.budget)):
        return WideSolver.solve(wide, request)

    def solve(graph: FactorGraph, conditions: Conditions) -> Outcome:
        if wide.planned and graph is wide.graph:
            return _Constrained(graph, conditions, wide.refused, wide.best_order).solve(request)
        return divide(graph, conditions, hasty(graph, request), partial(_Constrained, planned=False)).solve(request)

    return through_simplified(wide.graph, wide.conditions, request.budget, solve)


class _Constrained(WideSolver):
    """A part that is as simple as it will get."""

    def solve(self, request: Request) -> Outcome:
        graph, conditions = self.graph, self.conditions
        if self.planned:
            return in_turn(graph, conditions, request, self._count_or_estimate)
        if (exact := by_parity(graph, conditions, request)) is not None:
            return exact
        formula = is_formula_like(graph, conditions) and _countable(graph, conditions)
        formula = formula and _worth_of_counting(graph, conditions, request) > 0
        counted = _count(graph, conditions, request, _BEFORE_PLANNING, _TRYING_SHARE) if formula else None
        if counted is not None and _answers(counted, request):
            return counted
        solver = divide(graph, conditions, thorough(request), _Constrained)
        seconds = 0.0 if solver.exact_cost else solver.cost(request.budget).seconds
        if formula and seconds > _SLOW_TREE and available():
            counted = _count(graph, conditions, request, _BEFORE_A_TREE * seconds, _BEFORE_A_TREE)
        return counted if counted is not None and _answers(counted, request) else solver.solve(request)

    def _count_or_estimate(self, graph: FactorGraph, conditions: Conditions, request: Request) -> Outcome:
        if (exact := by_parity(graph, conditions, request)) is not None:
            return exact
        countable = _countable(graph, conditions)
        if request.insists:
            return _insist(graph, conditions, request, countable=countable)
        limited, counted = request.budget.time_limit is not None, None
        patience = math.inf if limited else COUNTING_SECONDS * request.patience / ESTIMATING_SECONDS
        if first := countable and min(patience, _worth_of_counting(graph, conditions, request)):
            share = _COUNTING_SHARE if is_formula_like(graph, conditions) else _TRYING_SHARE
            counted = _count(graph, conditions, request, first, share)
        elif graph.hard and not only_checks(graph):
            with request.budget.patient(request.patience) as budget:
                possible_state(graph, conditions, budget.within(_REFUTING_SHARE * budget.seconds_left))
        if counted is not None and _answers(counted, request):
            return counted
        order = self.best_order if graph is self.graph else None
        estimate = WideSolver(graph, conditions, self.refused, order).solve(request)
        if estimate.trust.guarantee == "exact" or not countable:
            return estimate
        good = estimate.trust.converged and estimate.trust.bars.small
        if counted is None and first < patience and not (good or limited or estimate.trust.interrupted):
            counted = _count(graph, conditions, request, patience, 1.0)
        if counted is not None:
            return counted if _answers(counted, request) else _with_log_z(estimate, counted)
        return estimate if available() else replace(estimate, trust=replace(estimate.trust, advice=ADVICE))


def _countable(graph: FactorGraph, conditions: Conditions) -> bool:
    return worth_counting(graph, conditions) and not (only_checks(graph) or random_like(graph))


def _count(
    graph: FactorGraph, conditions: Conditions, request: Request, seconds: float, share: float
) -> Outcome | None:
    """Count for so many seconds, or for a share of what a time limit leaves."""
    seconds = max(min(seconds, share * request.budget.seconds_left), 0.0)
    with request.budget.patient(seconds) as whole, whole.within(seconds, whole.report) as stage:
        return count_exactly(graph, conditions, stage, marginals=request.question == "posterior", thrifty=True)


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


def _worth_of_counting(graph: FactorGraph, conditions: Conditions, request: Request) -> float:
    """The seconds that the counter deserves before an estimate, to judge by how well BP does."""
    budget = request.budget
    with budget.within(_LOOKING_SHARE * budget.seconds_left) as stage, suppress(OutOfTime, TooLargeError):
        if (bp := Propagation(graph, conditions, None, stage)).converged:
            bp.settle(stage)
            if (bars := bp.outcome.trust.bars).small or bars.log_z <= _ROUGHLY_RIGHT:
                entropy = bp.outcome.posterior.energy_and_entropy()[1]
                return 0.0 if entropy > _UNCOUNTABLE else _GLANCE[request.question]
    return math.inf


def _with_log_z(estimate: Outcome, counted: Outcome) -> Outcome:
    trust, log_z = estimate.trust, counted.log_z
    method, bars = f"{trust.method} and {counted.trust.method}", trust.bars._replace(log_z=0.0)
    trust = replace(trust, guarantee="bounded", method=method, bounds=(log_z, log_z), error_bars=bars)
    return Outcome(trust, estimate.posterior.revised(estimate.posterior.marginals, log_z))

"""Exact answers for models of hard constraints, at any width: by listing the solutions, or by a model counter."""

import math
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass

import numpy as np

from cavity._core.arrays import Ints
from cavity._core.budget import NEGLIGIBLE_SECONDS, Budget
from cavity._core.errors import OutOfTime, TooLargeError
from cavity.inference.answer import Answer
from cavity.inference.constraints.conditioning import CountedSolution, counted_marginals
from cavity.inference.constraints.counts import Counts
from cavity.inference.constraints.encoding import encode, hard_share, is_soft, length_of
from cavity.inference.constraints.enumeration import Enumerated, list_solutions
from cavity.inference.constraints.ganak import INSTALL, available
from cavity.inference.constraints.search import Search, Steps, preferred_states
from cavity.inference.cost_model import Cost, format_seconds
from cavity.inference.methods.protocol import Outcome, Request, Solver
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

ADVICE = f"{INSTALL} adds an exact model counter"
# With no time limit, the default gives counting this long: in all, if some factors are soft, and if it looks hopeless.
COUNTING_SECONDS, SOFT_SECONDS, GLANCING_SECONDS = 60.0, 10.0, 2.0
_MOST_CHOICES, _MOST_RANDOM_CHOICES, _SHORT_SHARE = 200, 50, 0.05
# Solutions are listed for this long before the counter starts, and for the second if marginals or no counter await.
LISTING_SECONDS, PATIENT_LISTING_SECONDS = 0.2, 1.0
# A count below this shows that the marginals may be had by listing after all.
_FEW_SOLUTIONS = 50_000
_HARD_SHARE, _MOST_LITERALS = 0.5, 3e6


def worth_counting(graph: FactorGraph, conditions: Conditions) -> bool:
    """Whether most factors have zeros, and their clauses are not too many. It reads each weight a few times."""
    return graph.hard and hard_share(graph) >= _HARD_SHARE and length_of(graph, conditions.beta) <= _MOST_LITERALS


def count_exactly(
    graph: FactorGraph, conditions: Conditions, budget: Budget, *, marginals: bool, thrifty: bool = False
) -> Outcome | None:
    """The last outcome of `exact_counts`, if any."""
    best = None
    with closing(exact_counts(graph, conditions, budget, marginals=marginals, thrifty=thrifty)) as steps:
        for outcome in steps:
            best = outcome or best
    return best


def exact_counts(
    graph: FactorGraph, conditions: Conditions, budget: Budget, *, marginals: bool, thrifty: bool = False
) -> Generator[Outcome | None]:
    """Yield None every few hundredths of a second, an outcome with ln Z alone, and one with the `marginals` too.

    It may end before either, when time or memory runs out. Only a proof raises `Impossible`. The counter runs on
    between the steps, until the generator is closed. A `thrifty` one soon gives up on what looks hopeless.
    """
    with suppress(OutOfTime, TooLargeError):
        yield from outcomes(graph, conditions, budget, marginals=marginals, thrifty=thrifty)


def outcomes(
    graph: FactorGraph,
    conditions: Conditions,
    budget: Budget,
    *,
    marginals: bool = False,
    thrifty: bool = False,
    shown: Ints | None = None,
    listing: float | None = None,
) -> Generator[Outcome | None]:
    """The same, but a failure raises `OutOfTime` or `TooLargeError`. States that agree on the `shown` count once."""
    formula, preferred = encode(graph, conditions, budget), preferred_states(graph, conditions)
    listed = np.arange(graph.size) if shown is None else shown

    def by_listing(seconds: float, own: Budget) -> Steps[Outcome | None]:
        if (states := (yield from list_solutions(Search(formula, preferred, own), listed, seconds, own))) is None:
            return None
        solution = Enumerated(graph, conditions, states, budget)
        return Outcome(Answer(guarantee="exact", method="enumeration"), solution if marginals else None, solution.log_z)

    if listing is None:
        listing = LISTING_SECONDS if available() and not marginals else PATIENT_LISTING_SECONDS
        listing = min(listing, max(budget.seconds_left / 4, NEGLIGIBLE_SECONDS))
    if outcome := (yield from by_listing(listing, budget.within(listing + GLANCING_SECONDS) if thrifty else budget)):
        yield outcome
        return
    if not available():
        raise TooLargeError(f"there are too many solutions to list; {ADVICE}")

    trust = Answer(guarantee="exact", method="model counting")
    places = np.isin(np.arange(graph.size), listed).repeat(graph.cardinalities)
    with Counts(formula, preferred, budget, None if shown is None else formula.literals[places]) as counts:
        seconds = (yield from _patience(counts, graph, conditions)) if thrifty else math.inf
        log_count = yield from counts.log_count((), budget.now() + seconds)
        log_z = formula.log_scale + log_count
        yield Outcome(trust, log_weight=log_z)
        if not marginals:
            return
        if not len(formula.weights[0]) and log_count < math.log(_FEW_SOLUTIONS):
            outcome = yield from by_listing(min(graph.size * counts.seconds_each, budget.seconds_left / 2), budget)
        if outcome is None:
            found = yield from counted_marginals(counts, log_count)
            outcome = Outcome(trust, CountedSolution(graph, conditions, found, log_z, counts.seconds_each, budget))
    yield outcome


def _patience(counts: Counts, graph: FactorGraph, conditions: Conditions) -> Steps[float]:
    """The counter branches about as deep as a solution has free choices, unless the formula falls into pieces.

    Gates and exclusions, which let it do so, have clauses of two literals. Random formulas have none.
    """
    # The second search follows the first one's solution, so it meets no conflict.
    for _ in range(2):
        yield from counts.search.solve()
    structured = counts.formula.short_share >= _SHORT_SHARE
    if counts.search.decisions > (_MOST_CHOICES if structured else _MOST_RANDOM_CHOICES):
        return GLANCING_SECONDS
    return SOFT_SECONDS if any(is_soft(group, conditions.beta).any() for group in graph.groups) else math.inf


@dataclass(frozen=True)
class CountingSolver(Solver):
    """For a user who insists on an exact answer. Nothing predicts its time, so it tries for `seconds` and may refuse.

    `refusal` says why the junction tree would not do.
    """

    seconds: float
    refusal: str

    name, exact = "model counting", True

    def cost(self, budget: Budget) -> Cost:
        return Cost(None, budget.table_memory, self.seconds)

    def solve(self, request: Request) -> Outcome:
        marginals, budget = request.question == "posterior", request.budget.patient(self.seconds)
        outcome = count_exactly(self.graph, self.conditions, budget, marginals=marginals)
        if outcome is not None and (outcome.solution is not None or not marginals):
            return outcome
        if outcome is not None:
            reason = "The model counter found ln Z, which partition_function gives, but has no time for all marginals"
        elif available():
            reason = f"The model counter did not finish within the memory and {format_seconds(budget.time_limit or 0)}"
        else:
            reason = f"For a model of hard constraints, {ADVICE}"
        raise TooLargeError(f"{self.refusal}. {reason}")

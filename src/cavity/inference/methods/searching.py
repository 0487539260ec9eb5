"""A search for the best state, with mini-buckets to give it a start and a bound."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cavity._core.arrays import Indices
from cavity._core.budget import Budget
from cavity._core.errors import OutOfTime
from cavity.inference.answer import Answer
from cavity.inference.bp.loopy.engine import Problem
from cavity.inference.elimination.minibucket.bound import MiniBucketBound
from cavity.inference.elimination.minibucket.clusters import Clusters
from cavity.inference.elimination.minibucket.importance import Sampler
from cavity.inference.incumbent import Incumbent
from cavity.inference.methods.protocol import Outcome, Request, Solver
from cavity.inference.optimise.search import Search

_GREEDY = 1e6


def bounds_and_states(
    plan: Clusters, maximised: int, sweeps: int, budget: Budget, rng: np.random.Generator
) -> Iterator[tuple[float, float, Indices]]:
    """Ever lower bounds on the largest weight, each with its margin for rounding and the state that it points to."""
    upper = math.inf
    with suppress(OutOfTime):
        bound = MiniBucketBound(plan, budget, maximised)
        for sweep, latest in enumerate(bound.upper_bounds(sweeps)):
            if latest < upper:
                sampler = Sampler(bound, rng, samples=8)
                sampler.decode(_GREEDY)
                yield (upper := latest), bound.rounding, sampler.best_state
            budget.report("mini-buckets", sweep + 1, sweeps)
            if budget.out_of_time:
                break


def bound_search(search: Search, plan: Clusters, sweeps: int, budget: Budget, rng: np.random.Generator) -> None:
    for upper, rounding, states in bounds_and_states(plan, len(plan.order), sweeps, budget, rng):
        search.learn(upper, [states], rounding)
        if search.proved:
            break


def run_search(
    solver: Solver,
    name: str,
    request: Request,
    work: Callable[[Search, np.random.Generator], Outcome | None],
    known: Incumbent | None = None,
) -> Outcome:
    """Start a search, and let `work` improve it or solve the model outright. Ctrl-C keeps the best state so far."""
    problem, rng = Problem.of(solver.graph, solver.conditions, request.budget), request.generator()
    # With many labels max-product is slow, and does worse than the expansion moves that have gone before.
    labelled = not (solver.graph.binary or solver.graph.hard or solver.graph.small)
    search = Search(problem, request.start(solver.graph), rng, known.states if known and labelled else None)
    if known is not None:
        search.adopt(known)
    trust = Answer(guarantee="bounded", method=name, exact_cost=solver.exact_cost)
    beliefs = search.run.beliefs if search.run else None
    trust = replace(trust, residuals=search.run.residuals) if search.run else trust
    try:
        if (exact := work(search, rng)) is not None:
            return exact
    except KeyboardInterrupt:
        trust = replace(trust, interrupted=True)
        if known is not None:
            search.adopt(known)
    if search.proved:
        trust = replace(trust, guarantee="exact", exact_cost=None)
    elif search.log_weight == -math.inf:
        trust = replace(trust, guarantee="estimate")
    trust = replace(trust, bounds=(search.log_weight, max(search.upper, search.log_weight)))
    return Outcome(trust, log_weight=search.log_weight, states=search.best.copy(), beliefs=beliefs)

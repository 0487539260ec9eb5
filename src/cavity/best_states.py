"""The questions about the most probable states."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from cavity._core.arrays import Ints, Seed, whole_number
from cavity._core.budget import Budget, Progress
from cavity._core.errors import Impossible, TooLargeError
from cavity.inference.auto.choice import solve
from cavity.inference.auto.conflict import explaining
from cavity.inference.auto.exact import Exact
from cavity.inference.auto.marginal_map import DEFAULT_SECONDS, MarginalMap
from cavity.inference.auto.rounding import require_best
from cavity.inference.elimination.junction.planning import plan_scheme, reduce_unless_dense
from cavity.inference.elimination.junction.scheme import Want
from cavity.inference.elimination.junction.states import best_states
from cavity.inference.methods.protocol import Method, Request
from cavity.inference.weights import log_weight
from cavity.models.conditions import Conditions, Evidence, Likelihoods
from cavity.models.model import Model
from cavity.parallel.run import ExecutorLike
from cavity.parallel.spread import spread_over
from cavity.questions import checked, finished
from cavity.results.best_state import BestState
from cavity.results.posterior import Posterior
from cavity.results.warm_start import starting_messages
from cavity.structure.barren import Families
from cavity.structure.components import Part
from cavity.structure.graph import FactorGraph


def most_probable(
    model: Any,
    *,
    over: Iterable[Hashable] | None = None,
    targets: Iterable[Hashable] | None = None,
    evidence: Evidence | None = None,
    likelihoods: Likelihoods | None = None,
    beta: float = 1.0,
    method: Method | None = None,
    warm_start: Posterior | BestState | None = None,
    time_limit: float | None = None,
    memory: float | str | None = None,
    threads: int | None = None,
    executor: ExecutorLike = None,
    rng: Seed = None,
    progress: Progress | None = None,
) -> BestState:
    """Find the state of largest weight, which for a spin model is the ground state.

    On a wide model it looks for a structure that allows a proof, and else searches. It uses all of `time_limit` unless
    it proves a state best. Without one it does some seconds' work, and the answer depends only on `rng`.

    Parameters
    ----------
    model : Model
        Or any model that `as_model` takes.
    over, targets : list, optional
        Choose only these variables, and sum the others out (marginal MAP). The two names mean the same.
    evidence : dict, optional
        The observations, as {variable: state}.
    likelihoods : dict or array_like, optional
        Soft evidence: {variable: a weight for each state}, or an (n, q) array. β does not temper it.
    beta : float, default 1
        The inverse temperature β. Every factor is raised to this power.
    method : Exact, BP, TRWS, MiniBuckets or SurveyPropagation, optional
        By default, exact wherever that is affordable, and else a search.
    warm_start : Posterior or BestState, optional
        An earlier result on the same graph, whose messages BP starts from.
    time_limit : float, optional
        Seconds, compiling aside. With no `method`, you get the best answer in that time, with certain bounds.
    memory : float or str, optional
        Bytes, or a size such as "8GB". Exact inference trades time to stay within it.
    threads : int, optional
        By default, all usable cores. Without a time limit, the answer does not depend on it.
    executor : Executor, Client or str, optional
        Where the slices of an exact job run: any executor, a Dask client or a scheduler's address.
    rng : int or numpy.random.Generator, optional
        The seed, or the source of random numbers.
    progress : callable, optional
        Called as `progress(stage, done, total)`.

    Returns
    -------
    BestState
        The state with its weight, and an upper bound on the weight of any state.

    Raises
    ------
    ContradictionError
        On a proof that no state has positive weight.

    Examples
    --------
    >>> import cavity as cv
    >>> best = cv.most_probable(cv.ising([[0, 1], [1, 2]], [1.0, -2.0]), evidence={0: 1})
    >>> best.assignment, best.log_weight
    ({0: 1, 1: 1, 2: 0}, 3.0)
    """
    model, graph, conditions = checked(model, evidence, likelihoods, beta, rng)
    budget = Budget(
        threads=threads, time_limit=time_limit, memory=memory, progress=progress, spread=spread_over(executor)
    )
    start = starting_messages(warm_start, graph, conditions)
    chosen = _chosen(model, over, targets)
    request = Request("best_state" if chosen is None else "marginal_map", method, budget, start, rng=rng)
    with budget, explaining(model, graph, conditions, budget):
        if chosen is not None:
            best = _marginal_map(model, graph, conditions, chosen, request)
        else:
            outcome = solve(graph, conditions, request)
            states = outcome.states
            weight = outcome.log_weight if outcome.weighed else log_weight(graph, conditions, states)
            found: dict[str, Any] = {"positions": range(graph.size), "states": states, "log_weight": weight}
            found |= {"beliefs": outcome.beliefs, "limits": budget.limits}
            best = BestState(model=model, conditions=conditions, **found, **vars(outcome.trust))
        _guard_choice(best, graph, chosen is not None, budget)
    return finished(best)


def top_states(
    model: Any,
    k: int,
    *,
    over: Iterable[Hashable] | None = None,
    targets: Iterable[Hashable] | None = None,
    evidence: Evidence | None = None,
    likelihoods: Likelihoods | None = None,
    beta: float = 1.0,
    time_limit: float | None = None,
    memory: float | str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> list[BestState]:
    """Find the k most probable states, exactly.

    Parameters
    ----------
    model : Model
        Or any model that `as_model` takes.
    k : int
        How many states to find.
    over, targets : list, optional
        Choose only these variables, and sum the others out. The two names mean the same.
    evidence : dict, optional
        The observations, as {variable: state}.
    likelihoods : dict or array_like, optional
        Soft evidence: {variable: a weight for each state}, or an (n, q) array. β does not temper it.
    beta : float, default 1
        The inverse temperature β. Every factor is raised to this power.
    time_limit : float, optional
        Seconds, compiling aside. Work that would take longer is refused.
    memory : float or str, optional
        Bytes, or a size such as "8GB". Exact inference trades time to stay within it.
    threads : int, optional
        By default, all usable cores. Without a time limit, the answer does not depend on it.
    progress : callable, optional
        Called as `progress(stage, done, total)`.

    Returns
    -------
    list of BestState
        The best first. There are fewer than k if fewer have any weight.

    Raises
    ------
    TooLargeError
        If the model is too wide to solve exactly.

    Examples
    --------
    >>> import cavity as cv
    >>> [round(state.log_weight, 6) for state in cv.top_states(cv.ising([[0, 1]], 1.0, fields=0.1), 3)]
    [1.2, 0.8, -1.0]
    """
    model, graph, conditions = checked(model, evidence, likelihoods, beta, None)
    budget = Budget(threads=threads, time_limit=time_limit, memory=memory, progress=progress)
    with budget, explaining(model, graph, conditions, budget):
        count, chosen = whole_number(k, "k", least=1), _chosen(model, over, targets)
        ranked = _ranked(model, graph, conditions, chosen, count, Request("best_state", Exact(), budget))
        _guard_choice(ranked[0], graph, chosen is not None, budget)
    return ranked


def _guard_choice(best: BestState, graph: FactorGraph, summed: bool, budget: Budget) -> None:
    if best.guarantee == "exact":
        require_best(graph, best.conditions, best.log_weight, summed, budget)


def _chosen(model: Model, over: Iterable[Hashable] | None, targets: Iterable[Hashable] | None) -> list[int] | None:
    if over is not None and targets is not None:
        raise TypeError("give either over or targets, which mean the same")
    return model.target_indices(targets) if over is None else model.distinct_indices(over, "over")


@contextmanager
def _needed(graph: FactorGraph, conditions: Conditions, positions: Sequence[int]) -> Iterator[tuple[Part, Ints]]:
    """The part that a choice of some variables depends on, and their places in it."""
    chosen = np.array(positions, dtype=np.int64)
    families = Families.of(graph, conditions.beta) if len(chosen) < graph.size else None
    pruning = families.prune(conditions, chosen) if families else None
    part = pruning.part() if pruning else Part(np.arange(graph.size), graph, conditions)
    try:
        yield part, part.variables.searchsorted(chosen)
    except Impossible as proof:
        raise proof.within(part.variables) from None


def _marginal_map(
    model: Model, graph: FactorGraph, conditions: Conditions, positions: list[int], request: Request
) -> BestState:
    if not request.approximate:
        try:
            return _ranked(model, graph, conditions, positions, 1, request)[0]
        except TooLargeError:
            if request.method is not None:
                raise
    budget, seconds = request.budget, DEFAULT_SECONDS if request.method is None else None
    seconds = seconds if budget.time_limit is None else max(budget.seconds_left, 0)
    own = Budget(**budget.limits, time_limit=seconds, progress=budget.report, spread=budget.spread)
    with own, _needed(graph, conditions, positions) as (part, places):
        search = MarginalMap(part.graph, part.conditions, places, replace(request, budget=own))
        trust = search.solve()
    found: dict[str, Any] = {"positions": positions, "states": search.states, "log_weight": search.log_weight}
    return BestState(model=model, conditions=conditions, **found, **vars(trust))


def _ranked(
    model: Model,
    graph: FactorGraph,
    conditions: Conditions,
    over: list[int] | None,
    count: int,
    request: Request,
) -> list[BestState]:
    positions = range(graph.size) if over is None else over
    budget, seconds = request.budget, request.seconds
    with _needed(graph, conditions, positions) as (part, places):
        problem = reduce_unless_dense(part.graph, part.conditions, seconds, budget)
        maximised = np.full(len(problem.free), over is None)
        maximised[places] = True
        scheme = plan_scheme(problem, Want.NOTHING, seconds, request.planning_budget(), maximised=maximised)
        states = math.prod(problem.domains.counts[maximised][:10_000].tolist())
        budget.reserve(min(count, states) * (16 * graph.size + 1000), f"keeping {count} states", "ask for fewer")
        ranked = best_states(scheme, count, budget)
    return [
        BestState(
            model=model,
            conditions=conditions,
            positions=positions,
            states=found[places],
            log_weight=log_weight,
            guarantee="exact",
            method="junction tree",
        )
        for log_weight, found in ranked
    ]

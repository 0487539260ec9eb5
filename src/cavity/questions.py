"""The questions about a model's distribution. A pgmpy or pyAgrum model will do for one."""

import math
from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

import numpy as np

from cavity._core.arrays import Seed, generator
from cavity._core.budget import Budget, Progress
from cavity._core.errors import Impossible, Interrupted
from cavity.inference.answer import Answer
from cavity.inference.auto.conflict import explaining
from cavity.inference.auto.pruned import solve_pruned
from cavity.inference.auto.rounding import guarded_posterior, require_log_z
from cavity.inference.auto.route import Route
from cavity.inference.methods.projection import projected_count
from cavity.inference.methods.protocol import Method, Request
from cavity.io.adapters.foreign import as_model
from cavity.models.conditions import Conditions, Evidence, Likelihoods
from cavity.models.model import Model
from cavity.parallel.run import ExecutorLike
from cavity.parallel.spread import spread_over
from cavity.results.best_state import BestState
from cavity.results.partition_function import PartitionFunction
from cavity.results.posterior import Posterior, posterior_from
from cavity.results.warm_start import starting_messages
from cavity.structure.graph import FactorGraph, graph_of

Result = TypeVar("Result", bound=Answer)


def infer(
    model: Any,
    *,
    evidence: Evidence | None = None,
    targets: Iterable[Hashable] | None = None,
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
) -> Posterior:
    """Find the distribution μ(x) ∝ Π ψ_a^β Π likelihoods, restricted to the evidence.

    Parameters
    ----------
    model : Model
        Or any model that `as_model` takes.
    evidence : dict, optional
        The observations, as {variable: state}.
    targets : list, optional
        The variables that you will ask about. Whatever cannot affect them is left out, which in a Bayesian network is
        all but their ancestors and the evidence's. Other variables are then solved for only if you ask.
    likelihoods : dict or array_like, optional
        Soft evidence: {variable: a weight for each state}, or an (n, q) array. β does not temper it.
    beta : float, default 1
        The inverse temperature β. Every factor is raised to this power.
    method : Exact, BP, BoundaryMPS, JoinGraph, MiniBuckets, TreeReweighted or SurveyPropagation, optional
        By default, exact wherever that takes under about half a minute. Otherwise BP, and if that is unreliable,
        about ten seconds of stronger methods, or for hard constraints up to a minute of counting.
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
        The source of randomness for sampling, and the default for `Posterior.sample`.
    progress : callable, optional
        Called as `progress(stage, done, total)`.

    Returns
    -------
    Posterior
        The marginals and ln Z, with all else on demand. Its `guarantee` and its errors say how far to trust them.

    Raises
    ------
    ContradictionError
        On a proof that no state has positive weight.
    TooLargeError
        If the work is past a limit.

    Examples
    --------
    >>> import cavity as cv
    >>> post = cv.infer(cv.ising([[0, 1]], 0.5), evidence={0: 0})
    >>> post.marginal(1).round(4), post.guarantee
    (array([0.7311, 0.2689]), 'exact')
    """
    model = as_model(model)
    route = Route(graph_of(model))
    limits: dict[str, Any] = {"time_limit": time_limit, "memory": memory, "threads": threads, "progress": progress}
    return posterior_of(
        model,
        route,
        evidence=evidence,
        targets=targets,
        likelihoods=likelihoods,
        beta=beta,
        method=method,
        warm_start=warm_start,
        executor=executor,
        rng=rng,
        **limits,
    )


def partition_function(
    model: Any,
    *,
    over: Iterable[Hashable] | None = None,
    evidence: Evidence | None = None,
    targets: Iterable[Hashable] | None = None,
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
) -> PartitionFunction:
    """Find ln Z alone. On a Bayesian network, it is the log probability of the evidence.

    Parameters
    ----------
    model : Model
        Or any model that `as_model` takes.
    over : list, optional
        Count only the states of these variables, each once if it extends to a solution (a projected count). The other
        variables may be in hard constraints alone. It is exact or refused. By default, the model's `projection`.
    evidence : dict, optional
        The observations, as {variable: state}.
    targets : list, optional
        As for `infer`. ln Z is the same whatever they are, and only the evidence's ancestors are ever solved.
    likelihoods : dict or array_like, optional
        Soft evidence: {variable: a weight for each state}, or an (n, q) array. β does not temper it.
    beta : float, default 1
        The inverse temperature β. Every factor is raised to this power.
    method : Exact, BP, BoundaryMPS, JoinGraph, MiniBuckets, TreeReweighted or SurveyPropagation, optional
        By default, exact wherever that takes under about half a minute. Otherwise BP, and if that is unreliable,
        about ten seconds of stronger methods, or for hard constraints up to a minute of counting.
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
    PartitionFunction
        ln Z and its bounds. It is -inf if the evidence is proved impossible.

    Examples
    --------
    >>> import cavity as cv
    >>> codewords = cv.partition_function(cv.Model([2] * 3, [cv.Parity([0, 1, 2])]))
    >>> round(math.exp(codewords.log_z))
    4
    >>> either = cv.Model([2] * 3, [cv.Clause([0, 1, 2])])
    >>> round(math.exp(cv.partition_function(either, over=[0, 1]).log_z))
    4
    """
    model = as_model(model)
    over = (model if over is None else model.projected(over)).projection
    model, graph, conditions = checked(model.projected(None), evidence, likelihoods, beta, rng, sums=over is None)
    model.target_indices(targets)
    with Budget(
        threads=threads, time_limit=time_limit, memory=memory, progress=progress, spread=spread_over(executor)
    ) as budget:
        try:
            start = starting_messages(warm_start, graph, conditions)
            request = Request("log_z", method, budget, start, rng=rng)
            if over is None:
                outcome = solve_pruned(Route(graph), conditions, request)
            else:
                outcome = projected_count(model, graph, conditions, over, request)
            answer = PartitionFunction(_log_z=outcome.log_z, **vars(outcome.trust))
        except Impossible:
            return PartitionFunction(_log_z=-math.inf, guarantee="exact", method="contradiction")
    if answer.guarantee == "exact":
        require_log_z(graph, conditions.beta, answer.log_z)
    return finished(answer)


def posterior_of(
    model: Model,
    route: Route,
    *,
    targets: Iterable[Hashable] | None = None,
    evidence: Evidence | None = None,
    likelihoods: Likelihoods | None = None,
    beta: float = 1.0,
    method: Method | None = None,
    warm_start: Posterior | BestState | None = None,
    executor: ExecutorLike = None,
    rng: Seed = None,
    **limits: Any,
) -> Posterior:
    """`infer`, by a plan's route and with its standing evidence."""
    conditions = Conditions.check(model, evidence, likelihoods, beta).on_top_of(route.conditions)
    asked = model.target_indices(targets)
    route = route.at(conditions.beta)
    graph = route.graph
    if rng is not None:
        generator(rng)
    with Budget(**limits, spread=spread_over(executor)) as budget, explaining(model, graph, conditions, budget):
        start = starting_messages(warm_start, graph, conditions)
        request = Request("posterior", method, budget, start, rng=rng)
        outcome = solve_pruned(route, conditions, request, None if asked is None else np.array(asked, dtype=np.int64))
        return finished(posterior_from(model, guarded_posterior(outcome, budget), outcome.trust, budget, rng, asked))


def finished(answer: Result) -> Result:
    if answer.interrupted:
        raise Interrupted(answer)
    return answer


def checked(
    given: Any,
    evidence: Evidence | None,
    likelihoods: Likelihoods | None,
    beta: float,
    rng: Seed,
    *,
    sums: bool = False,
) -> tuple[Model, FactorGraph, Conditions]:
    model = as_model(given)
    if rng is not None:
        generator(rng)
    graph, conditions = graph_of(model), Conditions.check(model, evidence, likelihoods, beta)
    return model, graph if sums and beta == 1 else graph.with_true_weights(), conditions

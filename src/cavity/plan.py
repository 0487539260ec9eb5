"""Planning once for many queries."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cavity._core.arrays import Seed
from cavity._core.budget import Budget, Progress
from cavity.batches import imputation, streaming
from cavity.batches.dispatch import Batcher
from cavity.batches.trees import Trees
from cavity.inference.auto.conflict import explaining
from cavity.inference.auto.route import Route
from cavity.inference.cost_model import Cost
from cavity.inference.methods.protocol import Method, Request
from cavity.io.adapters.foreign import as_model
from cavity.models.conditions import Conditions, Evidence
from cavity.models.model import Model, refuse_projection
from cavity.questions import posterior_of
from cavity.results.posterior import Posterior
from cavity.results.rows import RowCounts, RowPosteriors, RowStates
from cavity.structure.graph import FactorGraph, graph_of

Rows = Iterable[Mapping[Any, Any]] | Any


def prepare(
    model: Any, *, evidence: Evidence | None = None, memory: float | str | None = None, threads: int | None = None
) -> "Plan":
    """Find out what an exact answer costs, without computing one, and keep the choices made for later queries.

    Parameters
    ----------
    model : Model
        Or any model that `as_model` takes.
    evidence : dict, optional
        {variable: state} that every query of the plan assumes. It can make them cheaper.
    memory : float or str, optional
        Bytes, or a size such as "8GB". Exact inference trades time to stay within it.
    threads : int, optional
        By default, all usable cores. Without a time limit, the answer does not depend on it.

    Returns
    -------
    Plan
        The cost, and methods that answer queries.

    Examples
    --------
    >>> import cavity as cv
    >>> plan = cv.prepare(cv.ising(cv.graphs.lattice((6, 6)), 0.3))
    >>> plan.width, plan.exact
    (6, True)
    >>> plan.infer_many([{0: 0}, {0: 1}, {}]).marginal(1)[:, 0].round(3)
    array([0.659, 0.341, 0.5  ])
    """
    model = as_model(model)
    conditions, graph = Conditions.check(model, evidence, None, 1.0), graph_of(model)
    budget, given = Budget(threads=threads, memory=memory), {} if evidence is None else evidence
    assumed = {variable: frozenset(state) if isinstance(state, set) else state for variable, state in given.items()}
    return Plan(model, assumed, Route.of(graph, conditions, budget), budget.limits)


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """A model, with all the work that depends only on its graph done. Get one from `prepare`.

    Attributes
    ----------
    model : Model
        The model that queries are about.
    evidence : dict
        What every query assumes.
    """

    model: Model
    evidence: dict[Any, Any]
    _planned: Route
    _limits: dict[str, Any]
    _trees: Trees = field(default_factory=Trees)
    # Whether `_planned` holds the weights of an earlier model.
    _reweighed: bool = False

    @cached_property
    def _route(self) -> Route:
        """New weights are bound on first use, since a batch on a kept tree needs no route."""
        if not self._reweighed:
            return self._planned
        graph = FactorGraph(self.model.cardinalities, self.model.factors)
        return self._planned.with_weights(graph, Budget(**self._limits))

    @property
    def exact(self) -> bool:
        """Whether queries will be exact by default. More evidence can only make them cheaper."""
        return self._route.exact

    @property
    def cost(self) -> Cost:
        """What an exact answer takes."""
        return self._route.cost

    @property
    def width(self) -> int | None:
        """The most variables in any message: 1 on a tree. If `cost.at_least`, a lower bound or None."""
        return self.cost.width

    @property
    def memory(self) -> int:
        """The bytes that an exact answer takes."""
        return int(self.cost.memory)

    @property
    def seconds(self) -> float:
        """Roughly how long an exact answer takes on one core."""
        return self.cost.seconds

    def cost_of(self, method: Method | None) -> Cost:
        """Predict what `infer` takes by some method, without running it.

        Parameters
        ----------
        method : Exact, BP, JoinGraph, MiniBuckets, TreeReweighted or None
            As for `infer`.

        Returns
        -------
        Cost
            Its `memory` in bytes, and rough `seconds` on one core. A method that iterates may settle much sooner.

        Examples
        --------
        >>> import cavity as cv
        >>> plan = cv.prepare(cv.ising(cv.graphs.lattice((40, 40)), 0.3))
        >>> plan.cost_of(cv.JoinGraph(ibound=8)).memory < plan.cost_of(cv.JoinGraph(ibound=14)).memory < plan.memory
        True
        """
        if isinstance(method, Method) and method.exact:
            return self.cost
        with (
            Budget(**self._limits) as budget,
            explaining(self.model, self._route.graph, self._route.conditions, budget),
        ):
            only_states = isinstance(method, Method) and "posterior" not in method.questions
            request = Request("best_state" if only_states else "posterior", method, budget)
            return self._route.solver(self._route.conditions, request).cost(budget)

    def __repr__(self) -> str:
        return f"<Plan: an exact answer takes {self.cost}{'' if self.exact else ', so queries will use other methods'}>"

    def infer(self, *, evidence: Evidence | None = None, **options: Any) -> Posterior:
        """Answer one query on the prepared model.

        Parameters
        ----------
        evidence : dict, optional
            {variable: state}, on top of the plan's own.
        **options
            Any other options of `cavity.infer`.

        Returns
        -------
        Posterior
            As from `cavity.infer`.
        """
        return posterior_of(self.model, self._route, evidence=evidence, **(self._limits | options))

    def with_model(self, model: Any) -> "Plan":
        """Return this plan for other weights, without planning again.

        Parameters
        ----------
        model : Model
            One with the same variables and states, and the same scopes in the same blocks. Its factors on a single
            variable may differ in any way.

        Returns
        -------
        Plan
            A new plan with the same evidence and limits. This one stays as it is.

        Examples
        --------
        >>> import cavity as cv
        >>> ring = cv.graphs.chain(3, periodic=True)
        >>> plan = cv.prepare(cv.ising(ring, 1.0))
        >>> round(np.exp(plan.with_model(cv.ising(ring, 0.0)).infer().log_z))
        8
        """
        model = as_model(model)
        refuse_projection(model)
        _require_same_structure(model, self.model)
        return Plan(model, self.evidence, vars(self).get("_route", self._planned), self._limits, self._trees, True)

    def infer_many(
        self,
        rows: Rows = None,
        *,
        targets: Iterable[Hashable] | None = None,
        likelihoods: ArrayLike | None = None,
        beta: float = 1.0,
        method: Method | None = None,
        time_limit: float | None = None,
        progress: Progress | None = None,
    ) -> RowPosteriors:
        """Answer many rows of evidence at once.

        Parameters
        ----------
        rows : list of dict, iterator of dict, pandas.DataFrame or array of state indices, optional
            The evidence of each row. None, NaN and "" are unobserved, and a set means "one of these".
        targets : list, optional
            Find and keep only these variables' marginals. A Bayesian network is cut down to what they need.
        likelihoods : array_like, optional
            Soft evidence for each row, as (rows, n, q) weights. Entries past a variable's own states are ignored.
        beta : float, default 1
            The inverse temperature β. Every factor is raised to this power.
        method : Exact, BP, JoinGraph, MiniBuckets or TreeReweighted, optional
            As for `cavity.infer`.
        time_limit : float, optional
            Seconds for the whole call. Rows that it does not reach have `answered` False, and there is a warning.
        progress : callable, optional
            Called as `progress(stage, done, total)`.

        Returns
        -------
        RowPosteriors
            Every row's marginals and ln Z. An impossible row has `possible` False, ln Z = -inf and marginals of zero.

        Examples
        --------
        >>> import cavity as cv
        >>> plan = cv.prepare(cv.ising(cv.graphs.chain(3), [1.0, -2.0]))
        >>> plan.infer_many([{0: 0}, {0: 1}], targets=[1]).marginal(1).round(3)
        array([[0.881, 0.119],
               [0.119, 0.881]])
        """
        with Budget(**self._limits, time_limit=time_limit, progress=progress) as budget:
            chosen = self.model.target_indices(targets)
            return streaming.posteriors(self.batcher(budget, beta, method), rows, likelihoods, chosen)

    def most_probable_many(
        self,
        rows: Rows = None,
        *,
        likelihoods: ArrayLike | None = None,
        beta: float = 1.0,
        method: Method | None = None,
        time_limit: float | None = None,
        rng: Seed = None,
        progress: Progress | None = None,
    ) -> RowStates:
        """Find the most probable joint state under each of many rows of evidence.

        Parameters
        ----------
        rows : list of dict, iterator of dict, pandas.DataFrame or array of state indices, optional
            The evidence of each row. None, NaN and "" are unobserved, and a set means "one of these".
        likelihoods : array_like, optional
            Soft evidence for each row, as (rows, n, q) weights. Entries past a variable's own states are ignored.
        beta : float, default 1
            The inverse temperature β. Every factor is raised to this power.
        method : Exact, BP or MiniBuckets, optional
            As for `cavity.most_probable`.
        time_limit : float, optional
            Seconds for the whole call. Rows that it does not reach have `answered` False, and there is a warning.
        rng : int or numpy.random.Generator, optional
            The seed of the search on a model that is too wide to solve exactly.
        progress : callable, optional
            Called as `progress(stage, done, total)`.

        Returns
        -------
        RowStates
            Every row's states and their log weight. An impossible row has states of -1 and a log weight of -inf.

        Examples
        --------
        >>> import cavity as cv
        >>> plan = cv.prepare(cv.ising(cv.graphs.chain(3), [1.0, -2.0]))
        >>> plan.most_probable_many([{0: 0}, {0: 1}]).states.tolist()
        [[0, 0, 1], [1, 1, 0]]
        """
        with Budget(**self._limits, time_limit=time_limit, progress=progress) as budget:
            return streaming.states(self.batcher(budget, beta, method, rng), rows, likelihoods, "best")

    def impute(
        self,
        rows: Rows,
        *,
        rule: imputation.Rule = "joint",
        targets: Iterable[Hashable] | None = None,
        method: Method | None = None,
        time_limit: float | None = None,
        rng: Seed = None,
        progress: Progress | None = None,
    ) -> Any:
        """Fill the gaps in rows of evidence.

        Parameters
        ----------
        rows : list of dict, iterator of dict, pandas.DataFrame or array of state indices
            The evidence of each row. None, NaN and "" are unobserved, and a set means "one of these".
        rule : {"joint", "marginal", "draw"}, default "joint"
            Take the most probable state of all variables together, the likeliest state of each, or a posterior sample.
        targets : list, optional
            The variables to fill. The default is a DataFrame's own columns, or for dicts every variable.
        method : Exact or BP, optional
            As for `cavity.infer`.
        time_limit : float, optional
            Seconds for the whole call.
        rng : int or numpy.random.Generator, optional
            The seed of the draws.
        progress : callable, optional
            Called as `progress(stage, done, total)`.

        Returns
        -------
        list of dict, pandas.DataFrame or ndarray
            New rows, in the form given. A row that is impossible or out of time stays as it was. A warning tells
            of those, and of rows that were filled from an estimate.

        Examples
        --------
        >>> import cavity as cv
        >>> plan = cv.prepare(cv.ising(cv.graphs.chain(3), [1.0, -2.0]))
        >>> plan.impute([{0: 1, 2: None}])
        [{0: 1, 2: 0, 1: 1}]
        """
        with Budget(**self._limits, time_limit=time_limit, progress=progress) as budget:
            seed = np.random.default_rng() if rng is None and rule == "draw" else rng
            return imputation.impute(self.batcher(budget, 1.0, method, seed), rows, rule, targets)

    def expected_counts_many(
        self,
        rows: Rows = None,
        *,
        weights: ArrayLike | None = None,
        likelihoods: ArrayLike | None = None,
        method: Method | None = None,
        progress: Progress | None = None,
    ) -> RowCounts:
        """Add up the expected counts under many rows of evidence, which is the E-step of EM.

        Parameters
        ----------
        rows : list of dict, iterator of dict, pandas.DataFrame or array of state indices, optional
            The evidence of each row. None, NaN and "" are unobserved, and a set means "one of these".
        weights : array_like, optional
            How much each row counts for. The default is 1.
        likelihoods : array_like, optional
            Soft evidence for each row, as (rows, n, q) weights. Entries past a variable's own states are ignored.
        method : Exact or BP, optional
            As for `cavity.infer`.
        progress : callable, optional
            Called as `progress(stage, done, total)`.

        Returns
        -------
        RowCounts
            Each row's ln Z, and for each block the weighted sum of its `expected_counts`. An impossible row adds
            nothing.

        Examples
        --------
        >>> import cavity as cv
        >>> plan = cv.prepare(cv.ising(cv.graphs.chain(3), [1.0, -2.0]))
        >>> plan.expected_counts_many([{0: 0, 1: 0}, {}]).counts[0].round(3)
        array([ 1.762, -1.928])
        """
        with Budget(**self._limits, progress=progress) as budget:
            return streaming.counts(self.batcher(budget, 1.0, method), rows, likelihoods, weights)

    def batcher(self, budget: Budget, beta: float = 1.0, method: Method | None = None, rng: Seed = None) -> Batcher:
        """What answers checked rows for one call."""
        conditions = self._planned.conditions
        if type(beta) is not float or beta != conditions.beta:
            conditions = replace(conditions, beta=Conditions.check(self.model, None, None, beta).beta)
        return Batcher(self.model, lambda: self._route, self._trees, conditions, method, budget, rng)

    @property
    def limits(self) -> dict[str, Any]:
        """The `threads` and `memory` of every query."""
        return dict(self._limits)


def _require_same_structure(model: Model, planned: Model) -> None:
    def refuse(difference: str) -> ValueError:
        return ValueError(f"model must have the structure that was planned, but {difference}; prepare it afresh")

    if len(model.variables) != len(planned.variables):
        raise refuse(f"it has {len(model.variables)} variables, not {len(planned.variables)}")
    if model.variables != planned.variables and tuple(model.variables) != tuple(planned.variables):
        name, old = next(pair for pair in zip(model.variables, planned.variables, strict=True) if pair[0] != pair[1])
        raise refuse(f"it has the variable {name!r} in the place of {old!r}")
    numbered = isinstance(model.variables, range) and isinstance(planned.variables, range)
    named = range(0 if numbered else len(model.variables))
    resized = model.cardinalities.tobytes() != planned.cardinalities.tobytes()
    for i in np.flatnonzero(model.cardinalities != planned.cardinalities).tolist() if resized else named:
        if model.states_at(i) != planned.states_at(i) and tuple(model.states_at(i)) != tuple(planned.states_at(i)):
            raise refuse(f"variable {model.variables[i]!r} has other states")
    new, old = ([(n, b) for n, b in enumerate(each.factors) if b.arity > 1 and len(b)] for each in (model, planned))
    for (number, block), (_, before) in zip(new, old, strict=False):
        if block.scopes is not before.scopes and not np.array_equal(block.scopes, before.scopes):
            raise refuse(f"factors[{number}] has other scopes")
    if len(new) != len(old):
        raise refuse(f"it has {len(new)} blocks of factors on several variables, not {len(old)}")

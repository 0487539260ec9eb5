"""Planning once for many queries."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cavity._core.arrays import Floats, Indices
from cavity._core.errors import Impossible
from cavity._core.job import Job, Progress
from cavity.inference.auto.choice import choose
from cavity.inference.auto.combined import CombinedSolver
from cavity.inference.auto.request import Method, Request
from cavity.inference.auto.rounding import doubtful, guarded_posterior
from cavity.inference.auto.solvers import JunctionSolver, Solver, TreeSolver
from cavity.inference.elimination.junction.planning import TooWide, plan_scheme, reduce_within
from cavity.inference.elimination.junction.rows import answer_rows, batch_scheme
from cavity.inference.elimination.junction.scheme import Scheme, Want
from cavity.inference.elimination.ordering.search import SECONDS_PER_ENTRY
from cavity.io.adapters.foreign import as_model
from cavity.models.conditions import Conditions, Evidence
from cavity.models.evidence_rows import observed_matrix
from cavity.models.model import Model
from cavity.questions import posterior_of
from cavity.results.posterior import Posterior
from cavity.results.rows import RowPosteriors
from cavity.structure.cost import Cost
from cavity.structure.graph import FactorGraph

# Planning a forest as a junction tree, to batch its rows, is not worth it past this many variables.
_LARGEST_BATCHED = 50_000


def prepare(
    model: Any, *, evidence: Evidence | None = None, memory: float | str | None = None, threads: int | None = None
) -> "Plan":
    """Find out what an exact answer costs, without computing one, and keep the elimination order for later queries.

    `evidence` is assumed by every query of the plan, and can make it cheaper.

    >>> import cavity as cv
    >>> plan = cv.prepare(cv.ising(cv.graphs.lattice((6, 6)), 0.3))
    >>> plan.width, plan.exact
    (6, True)
    >>> plan.infer_many([{0: 0}, {0: 1}, {}]).marginal(1)[:, 0].round(3)
    array([0.659, 0.341, 0.5  ])
    """
    model = as_model(model)
    conditions, graph = Conditions.check(model, evidence, None, 1.0), FactorGraph(model.cardinalities, model.factors)
    job, assumed = Job(threads=threads, memory=memory), {} if evidence is None else dict(evidence.items())
    try:
        solver = choose(graph, conditions, Request("posterior", None, job, planning=True))
    except Impossible:
        return Plan(model, assumed, Cost(0, 0, 0.0), True, None, graph, job.limits)
    order = solver.scheme.whole_order if isinstance(solver, JunctionSolver) else None
    refused = solver.trust.exact_cost
    return Plan(model, assumed, refused or _cost(solver, job), refused is None, order, graph, job.limits)


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """`exact` says whether queries will be exact by default. More evidence can only make them cheaper."""

    model: Model
    evidence: dict[Any, Any]
    cost: Cost
    exact: bool
    _order: Indices | None
    _graph: FactorGraph
    _limits: dict[str, Any]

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
        return self.cost.seconds

    def __repr__(self) -> str:
        return f"<Plan: an exact answer takes {self.cost}{'' if self.exact else ', so queries will use BP'}>"

    def infer(self, *, evidence: Evidence | None = None, **options: Any) -> Posterior:
        """`cavity.infer` on the prepared model, with the same options."""
        return posterior_of(
            self.model, self._graph, self._order, self.evidence, evidence=evidence, **(self._limits | options)
        )

    def infer_many(
        self,
        rows: Iterable[Mapping[Any, Any]] | Any,
        *,
        beta: float = 1.0,
        method: Method | None = None,
        progress: Progress | None = None,
    ) -> RowPosteriors:
        """Answer each row of evidence: a list of dicts, or a DataFrame. None, NaN and "" are unobserved.

        An impossible row has `possible` False, ln Z = -inf and marginals of zero.
        """
        conditions, observed = (
            Conditions.check(self.model, self.evidence, None, beta),
            observed_matrix(self.model, rows),
        )
        states, count = int(self._graph.offsets[-1]), observed.shape[1]
        with Job(**self._limits, progress=progress) as job:
            request = Request("posterior", method, job, order=self._order)
            job.reserve(8 * states * count, f"the marginals of {count} rows", "pass fewer rows at a time")
            scheme = self._batch_scheme(conditions, request, count)
            if scheme is not None:
                log_z, marginals = answer_rows(scheme, observed, job)
                exact = converged = np.ones(count, dtype=np.bool_)
                if (doubts := doubtful(self._graph, conditions.beta, log_z)).any():
                    log_z[doubts], marginals[:, doubts], *_ = self._row_by_row(conditions, observed[:, doubts], request)
            else:
                log_z, marginals, exact, converged = self._row_by_row(conditions, observed, request)
        index = getattr(rows, "index" if hasattr(rows, "columns") else "labels", None)
        return RowPosteriors(self.model, log_z, exact, converged, marginals, self._graph.offsets, index)

    def _batch_scheme(self, conditions: Conditions, request: Request, count: int) -> Scheme | None:
        if request.approximate or not self.exact or self._graph.size > _LARGEST_BATCHED:
            return None
        try:
            problem = reduce_within(self._graph, conditions, request.seconds, request.job)
            scheme = plan_scheme(problem, Want.MARGINALS, request.seconds, request.job, known=self._order)
        except (TooWide, Impossible):
            return None
        return batch_scheme(scheme, count, request.job)

    def _row_by_row(
        self, conditions: Conditions, observed: Indices, request: Request
    ) -> tuple[Floats, Floats, Any, Any]:
        count = observed.shape[1]
        log_z, marginals = np.full(count, -math.inf), np.zeros((self._graph.offsets[-1], count))
        exact, converged = np.ones((2, count), dtype=np.bool_)
        for row, _ in request.job.steps("evidence rows", count, 1):
            seen = np.flatnonzero(observed[:, row] >= 0)
            own = conditions.observing(seen, observed[seen, row])
            with Job(**self._limits) as job:
                try:
                    solver = choose(self._graph, own, replace(request, job=job))
                    solution, log_z[row] = guarded_posterior(solver, self._graph, own, job)
                except Impossible:
                    continue
            marginals[:, row] = solution.marginals
            exact[row], converged[row] = solver.trust.guarantee == "exact", solver.trust.converged
        return log_z, marginals, exact, converged


def _cost(solver: Solver, job: Job) -> Cost:
    if isinstance(solver, CombinedSolver):
        costs = [_cost(part, job) for _, part in solver.parts]
        return Cost(max(c.width or 0 for c in costs), sum(c.memory for c in costs), sum(c.seconds for c in costs))
    if isinstance(solver, TreeSolver):
        layout = solver.forest.layout
        width = int(layout.groups["arity"].max(initial=1)) - 1
        return Cost(width, layout.bytes_needed, 8 * SECONDS_PER_ENTRY * float(layout.tile_costs @ layout.tile_counts))
    assert isinstance(solver, JunctionSolver)
    scheme = solver.scheme
    return Cost(
        scheme.width + len(scheme.cutset),
        scheme.memory + (scheme.threads_within(job) - 1) * scheme.thread_memory,
        scheme.seconds,
    )

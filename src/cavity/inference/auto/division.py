"""Sharing a graph's components out: the tree engine on forests, and the junction tree where it is affordable."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from cavity._core.arrays import Bools, Floats, Indices, Ints
from cavity._core.errors import Impossible
from cavity.inference.auto.combined import CombinedSolver
from cavity.inference.auto.probe import hopeless_cost
from cavity.inference.cost_model import Cost
from cavity.inference.elimination.junction.planning import (
    TooWide,
    plan_scheme,
    reduce_unless_dense,
    scheme_for_small,
)
from cavity.inference.elimination.junction.tables import entries_each, total_entries
from cavity.inference.methods.determinants import determinant_solver
from cavity.inference.methods.junction_tree import JunctionSolver
from cavity.inference.methods.protocol import Request, Solver
from cavity.inference.methods.tree import TreeSolver
from cavity.models.conditions import Conditions
from cavity.structure.components import Part, label_components, restrict
from cavity.structure.forest import Forest, find_forest
from cavity.structure.graph import FactorGraph

# Below these sizes a model is planned whole, and its components matter only if that fails.
_MANY_VARIABLES, _MANY_ENTRIES = 20_000, 10**7
_CHEAP_SECONDS, _CHEAP_VARIABLE = 0.3, 1e-5


# Makes the solver of what is too wide, from the price of an exact answer and the best order found.
Wide = Callable[[FactorGraph, Conditions, Cost, Indices | None], Solver]


def divide(graph: FactorGraph, conditions: Conditions, request: Request, wide: Wide) -> Solver:
    if (solver := plainly_easy(graph, conditions, request)) is not None:
        return solver
    return by_components(graph, conditions, request, wide)


def plainly_easy(graph: FactorGraph, conditions: Conditions, request: Request) -> Solver | None:
    if (forest := _forest_with_kernels(graph)) is not None:
        return TreeSolver(graph, conditions, forest)
    if not request.planning and request.order is None:
        maximise = request.question == "best_state"
        if (scheme := scheme_for_small(graph, conditions, request.want, request.budget, maximise=maximise)) is not None:
            return JunctionSolver.of(scheme)
    return None


def by_components(graph: FactorGraph, conditions: Conditions, request: Request, wide: Wide) -> Solver:
    parts = _Division(graph, conditions, request).parts(wide)
    return parts[0][1] if len(parts) == 1 else CombinedSolver(graph, conditions, parts)


def hasty(graph: FactorGraph, request: Request) -> Request:
    """A request to plan only for what is so cheap that no other method is worth a try."""
    seconds = min(request.seconds, _CHEAP_SECONDS + _CHEAP_VARIABLE * graph.size)
    return replace(request, method=None, allowed=seconds)


def thorough(request: Request) -> Request:
    """A request to plan for all that may be spent, and to leave what is too wide to its solver, even under `Exact`."""
    return replace(request, method=None, allowed=request.seconds)


def _forest_with_kernels(graph: FactorGraph) -> Forest | None:
    """A kind that has only a decomposition needs the junction tree."""
    return find_forest(graph) if not graph.plainly_loopy and all(group.family for group in graph.groups) else None


class _Division:
    """Shares the time out among the components, cheapest first. A component is known by its first variable."""

    def __init__(self, graph: FactorGraph, conditions: Conditions, request: Request) -> None:
        self._graph, self._conditions, self._request = graph, conditions, request
        self._seconds_left = request.seconds
        self._planning = request.planning_budget()
        self._parts: list[tuple[Ints, Solver]] = []
        self._wide = np.zeros(graph.size, dtype=np.bool_)
        self._refusals: list[TooWide] = []
        self._last_part: Part | None = None

    def parts(self, wide: Wide) -> list[tuple[Ints, Solver]]:
        graph, request = self._graph, self._request
        small = graph.size < _MANY_VARIABLES and total_entries(graph) < _MANY_ENTRIES
        self._place(np.ones(graph.size, dtype=np.bool_) if small else self._without_forests_and_giants())
        if self._refusals:
            part, costs = self._part(self._wide), [refusal.cost for refusal in self._refusals]
            seconds = request.seconds - self._seconds_left + sum(cost.seconds for cost in costs)
            cost = replace(max(costs, key=lambda cost: cost.seconds), seconds=seconds)
            known = self._refusals[0].order if len(self._refusals) == 1 else None
            self._parts.append((part.variables, wide(part.graph, part.conditions, cost, known)))
        return self._parts

    @cached_property
    def _labels(self) -> Indices:
        return self._graph.keep(label_components)

    def _part(self, inside: Bools) -> Part:
        """A large component is asked for several times in a row, and takes long to copy."""
        if self._last_part is None or not np.array_equal(np.flatnonzero(inside), self._last_part.variables):
            self._last_part = restrict(self._graph, self._conditions, inside)
        return self._last_part

    def _by_component(self, each: Callable[..., float]) -> Floats:
        """Sum a number for each factor over every component."""
        size, groups = self._graph.size, self._graph.groups
        if not self._labels.any():
            return np.array([sum(each(group) * len(group) for group in groups)], dtype=np.float64)
        counts = (each(group) * np.bincount(self._labels[group.scopes[:, 0]], minlength=size) for group in groups)
        return np.asarray(sum(counts), dtype=np.float64)

    def _without_forests_and_giants(self) -> Bools:
        """Settle the components that need no search, and return the variables of the others."""
        labels, budget, links = self._labels, self._request.budget, self._by_component(lambda group: group.arity - 1)
        sizes = np.bincount(labels, minlength=len(links))
        loopy = (links >= sizes)[labels]
        if not loopy.all():
            if (forest := _forest_with_kernels((part := self._part(~loopy)).graph)) is None:
                loopy[:] = True
            else:
                self._parts.append((part.variables, TreeSolver(part.graph, part.conditions, forest)))
        for giant in np.flatnonzero((links >= sizes) & (sizes >= max(_MANY_VARIABLES, self._graph.size // 20))):
            part = self._part(inside := labels == giant)
            try:
                if (cost := hopeless_cost(part, self._seconds_left, self._planning)) is not None:
                    self._refuse(inside, TooWide(cost, budget.table_memory, self._seconds_left))
            except TooWide as refusal:
                self._refuse(inside, refusal)
            except Impossible:
                # The proof names a variable of the ball, which means nothing here.
                raise Impossible from None
        return np.asarray(loopy & ~self._wide)

    def _place(self, inside: Bools) -> None:
        """Give some components one junction tree. If that fails, drop the hopeless ones, or else halve them."""
        if not inside.any():
            return None
        part, request, seconds = self._part(inside), self._request, self._seconds_left
        try:
            problem = reduce_unless_dense(part.graph, part.conditions, seconds, self._planning)
            scheme = plan_scheme(
                problem,
                request.want,
                seconds,
                self._planning,
                maximised=np.ones_like(problem.free) if request.question == "best_state" else None,
                known=request.order if part.graph is self._graph else None,
            )
        except Impossible as proof:
            raise proof.within(part.variables) from None
        except TooWide as refusal:
            self._divide(inside, refusal)
        else:
            cut = part.variables[[i for i in scheme.cutset if i < part.graph.size]]
            # Slices of separate components would multiply, where solving them in turn only adds.
            if len(cut) > 1 and len(np.unique(self._labels[cut])) > 1:
                return self._halve(inside, np.bincount(self._labels[cut], minlength=len(inside)).astype(np.float64))
            self._seconds_left -= scheme.seconds
            self._parts.append((part.variables, JunctionSolver.of(scheme)))
        return None

    def _divide(self, inside: Bools, refusal: TooWide) -> None:
        labels = self._labels
        components = np.unique(labels[inside])
        if len(components) == 1 or (self._request.anytime and self._planning.out_of_time):
            return self._refuse(inside, refusal)
        if refusal.seconds is None:
            costs = self._by_component(entries_each)
            hopeless = 16 * costs > self._request.budget.table_memory
        else:
            costs = np.bincount(labels[inside], refusal.seconds, len(labels)).astype(np.float64)
            hopeless = costs > self._seconds_left
        if hopeless[components].any():
            refusal.order = None
            self._refuse(inside & hopeless[labels], refusal)
            return self._place(inside & ~hopeless[labels])
        return self._halve(inside, costs)

    def _halve(self, inside: Bools, costs: Floats) -> None:
        components = np.unique(self._labels[inside])
        components = components[np.argsort(costs[components], kind="stable")]
        totals = np.cumsum(costs[components])
        for half in np.split(components, [np.clip(totals.searchsorted(totals[-1] / 2), 1, len(components) - 1)]):
            self._place(np.isin(self._labels, half))

    def _refuse(self, inside: Bools, refusal: TooWide) -> None:
        request = self._request
        if request.insists:
            part, marginals = self._part(inside), request.question == "posterior"
            if not (marginals or request.question == "log_z"):
                raise refusal
            solver = determinant_solver(
                part.graph, part.conditions, self._seconds_left, request.budget, marginals=marginals
            )
            if solver is None:
                raise refusal
            return self._parts.append((part.variables, solver))
        self._wide |= inside
        return self._refusals.append(refusal)

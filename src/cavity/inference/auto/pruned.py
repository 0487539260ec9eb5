"""Answering a question on only the part of a model that it needs."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from cavity._core.arrays import Floats, Indices, Ints
from cavity._core.budget import Budget
from cavity._core.errors import Impossible, TooLargeError
from cavity.inference.answer import Answer
from cavity.inference.auto.choice import choose, solve
from cavity.inference.auto.exact import Exact
from cavity.inference.auto.piecewise import Pieces
from cavity.inference.auto.route import Route
from cavity.inference.error_bars import ErrorBars, mean_distance
from cavity.inference.methods.protocol import Outcome, Request, Solver
from cavity.inference.samples import Samples
from cavity.inference.sampling.draw import draw_samples
from cavity.inference.sampling.forward import draw_forwards
from cavity.inference.solution import Solution, Stability
from cavity.models.conditions import Conditions
from cavity.structure.barren import Families, Pruning
from cavity.structure.components import Part
from cavity.structure.graph import FactorGraph

# A planned answer that takes less than this is quicker than pruning.
_QUICK = 2e-3


def solve_pruned(route: Route, conditions: Conditions, request: Request, targets: Ints | None = None) -> Outcome:
    """A posterior, at least of the `targets`, or ln Z. With no targets, a method by name sees the whole."""
    only_part = targets is not None or (request.question == "log_z" and not request.approximate)
    quick = route.parts and route.exact and route.cost.seconds < _QUICK and not request.approximate
    families = Families.of(route.graph, conditions.beta) if only_part and not quick else None
    if families is None or (pruning := families.prune(conditions, targets)) is None:
        return _solve_whole(route, conditions, request, targets)
    part = pruning.part()
    try:
        places = None if targets is None else part.variables.searchsorted(targets)
        outcome = _solve_whole(Route(part.graph), part.conditions, request, places)
    except Impossible as proof:
        raise proof.within(part.variables) from None
    # The samples' marginals are laid out for the part alone.
    sampling = outcome.trust.sampling and outcome.trust.sampling._replace(marginals=None, marginal_errors=None)
    trust = replace(outcome.trust, sampling=sampling) if sampling else outcome.trust
    if trust.exact_marginals is not None:
        exact = np.zeros(route.graph.size, dtype=np.bool_)
        exact[part.variables] = trust.exact_marginals
        trust = replace(trust, exact_marginals=exact)
    if request.question == "log_z":
        return Outcome(trust, log_weight=outcome.log_z)
    return Outcome(trust, PrunedSolution(pruning, part, outcome, request))


def sample_of(solution: Solution, count: int, rng: np.random.Generator, budget: Budget) -> Indices:
    """An estimate's samples are exact all the same, if what is not barren can be solved exactly."""
    if not solution.rough_samples and (drawn := solution.sample(count, rng, budget)) is not None:
        return drawn
    families = Families.of(solution.graph, solution.conditions.beta)
    if families is not None and (pruning := families.prune(solution.conditions)) is not None:
        part, request = pruning.part(), Request("posterior", None, budget)
        if (solver := choose(part.graph, part.conditions, request)).exact_cost is None:
            return PrunedSolution(pruning, part, solver.solve(request), request).sample(count, rng, budget)
    return draw_samples(solution, count, rng, budget)


def _solve_whole(route: Route, conditions: Conditions, request: Request, targets: Ints | None = None) -> Outcome:
    """Where all the marginals together cost too much, each may still be affordable on its own ancestors."""
    solver: Solver | TooLargeError
    try:
        solver = route.solver(conditions, request)
        if solver.exact_cost is None:
            return (solver if targets is None else solver.for_targets(targets)).solve(request)
    except TooLargeError as refusal:
        solver = refusal
    piecewise = request.question == "posterior" and not request.approximate
    if not piecewise or (pieces := Pieces.of(route.graph, conditions, request)) is None:
        return _solve_or_refuse(solver, request)
    if pieces.exact.all():
        solution = PrunedSolution(pieces.pruning, pieces.core, pieces.outcome, request)
        return Outcome(
            Answer(guarantee="exact", method=pieces.method), solution.revised(pieces.marginals, solution.log_z)
        )
    rest, log_z = _solve_or_refuse(solver, request), pieces.outcome.log_z
    marginals = np.where(pieces.exact.repeat(route.graph.cardinalities), pieces.marginals, rest.posterior.marginals)
    method = " and ".join(dict.fromkeys(f"{pieces.method} and {rest.trust.method}".split(" and ")))
    if rest.trust.guarantee == "exact":
        return rest
    trust = replace(rest.trust, guarantee="bounded", method=method, bounds=(log_z, log_z), exact_marginals=pieces.exact)
    # The variables that are known exactly show how wrong the estimate is on others.
    seen = mean_distance(route.graph, marginals, rest.posterior.marginals) / (float(pieces.exact.mean()) or 1.0)
    bars = rest.trust.bars.widened(0.0, seen)
    trust = replace(trust, error_bars=ErrorBars(0.0, bars.marginal * float(1 - pieces.exact.mean()), route.graph.size))
    return Outcome(trust, rest.posterior.revised(marginals, log_z))


def _solve_or_refuse(solver: Solver | TooLargeError, request: Request) -> Outcome:
    if isinstance(solver, TooLargeError):
        raise solver
    return solver.solve(request)


class PrunedSolution(Solution):
    """The solution of a part. A question about other variables solves the part that they need, as exactly as this."""

    def __init__(self, pruning: Pruning, part: Part, outcome: Outcome, request: Request) -> None:
        self.graph, self.conditions = pruning.families.graph, pruning.conditions
        self._pruning, self._variables, self._inner = pruning, part.variables, outcome.posterior
        self._method = Exact() if outcome.trust.guarantee == "exact" else request.method
        self._limits = request.budget.limits

    @cached_property
    def log_z(self) -> float:  # type: ignore[override]
        return self._inner.log_z

    @cached_property
    def marginals(self) -> Floats:  # type: ignore[override]
        with Budget(**self._limits) as budget:
            request = Request("posterior", self._method, budget)
            return _solve_whole(Route(self.graph), self.conditions, request).posterior.marginals

    def marginal(self, i: int) -> Floats:
        if "marginals" in vars(self):
            return super().marginal(i)
        solution, (place,) = self._covering([i])
        return solution.marginal(place)

    def joint(self, variables: list[int]) -> Floats:
        solution, places = self._covering(variables)
        return solution.joint(places)

    def correlations(self, first: Indices, second: Indices) -> Floats:
        solution, places = self._covering([*first, *second])
        return solution.correlations(*np.array(places, dtype=np.int32).reshape(2, -1))

    def responses(self, first: Indices, second: Indices) -> Floats:
        solution, places = self._covering([*first, *second])
        return solution.responses(*np.array(places, dtype=np.int32).reshape(2, -1))

    def stability(self) -> Stability | None:
        return self._inner.stability()

    def sample(self, count: int, rng: np.random.Generator, budget: Budget) -> Indices:
        drawn = np.zeros((count, self.graph.size), dtype=np.int32)
        drawn[:, self._variables] = own = sample_of(self._inner, count, rng, budget)
        draw_forwards(self._pruning, drawn, rng, budget)
        return own.label(drawn) if isinstance(own, Samples) else drawn

    def energy_and_entropy(self) -> tuple[float, float]:
        return self._whole.energy_and_entropy()

    def factor_beliefs(self, block: int) -> Floats:
        return self._whole.factor_beliefs(block)

    def potential_counts(self, block: int) -> Floats:
        return self._whole.potential_counts(block)

    @cached_property
    def _whole(self) -> Solution:
        return self._solve(self.graph, self.conditions)

    def _covering(self, variables: list[int]) -> tuple[Solution, list[int]]:
        """A solution that has some variables, and their places in it."""
        places = self._variables.searchsorted(variables)
        if (places < len(self._variables)).all() and (self._variables[places] == variables).all():
            return self._inner, places.tolist()
        if (pruning := self._pruning.families.prune(self.conditions, np.array(variables))) is None:
            return self._whole, variables
        part = pruning.part()
        return self._solve(part.graph, part.conditions), part.variables.searchsorted(variables).tolist()

    def _solve(self, graph: FactorGraph, conditions: Conditions) -> Solution:
        with Budget(**self._limits) as budget:
            return solve(graph, conditions, Request("posterior", self._method, budget)).posterior

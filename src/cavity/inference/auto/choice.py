"""The automatic method: what is plainly easy, then what the structure allows, then each component by its cost."""

from functools import partial

from cavity.inference.auto.best_state import best_of_wide, by_minimum_cut
from cavity.inference.auto.constrained import is_formula_like, sums_of_wide
from cavity.inference.auto.division import by_components, hasty, plainly_easy, thorough
from cavity.inference.auto.wide import WideSolver
from cavity.inference.methods.parity import parity_solver
from cavity.inference.methods.protocol import Outcome, Request, Solver
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

# Elimination over GF(2) that takes longer than this may lose to a junction tree, so that is planned first.
_QUICK_PARITY = 0.05


def solve(graph: FactorGraph, conditions: Conditions, request: Request) -> Outcome:
    """A minimum cut takes less time than planning anything else, so it comes before the choice."""
    return by_minimum_cut(graph, conditions, request) or choose(graph, conditions, request).solve(request)


def choose(graph: FactorGraph, conditions: Conditions, request: Request) -> Solver:
    request.budget.reserve(40 * int(graph.offsets[-1]), "a marginal for every variable")
    return (cheapest if request.method is None else request.method.solver)(graph, conditions, request)


def cheapest(graph: FactorGraph, conditions: Conditions, request: Request) -> Solver:
    if (solver := plainly_easy(graph, conditions, request)) is not None:
        return solver
    if request.planning or request.question == "sweep":
        return by_components(graph, conditions, request, StructuredSolver)
    solver = parity_solver(graph, conditions, min(request.seconds, _QUICK_PARITY), request.planning_budget())
    if solver is not None:
        return solver
    # What has a rival to the junction tree is planned for at length only once that rival has had a turn.
    if request.order is None and (
        request.question == "best_state" or (request.question == "log_z" and is_formula_like(graph, conditions))
    ):
        quick = hasty(graph, request)
        return by_components(
            graph, conditions, quick, partial(StructuredSolver, planned=quick.seconds >= request.seconds)
        )
    if request.insists and (graph.hard or request.question == "best_state"):
        request = thorough(request)
    return by_components(graph, conditions, request, StructuredSolver)


class StructuredSolver(WideSolver):
    """Looks for structure in a wide part before it estimates."""

    def solve(self, request: Request) -> Outcome:
        if request.question == "best_state":
            return best_of_wide(self, request)
        if request.planning or (self.planned and not (self.graph.hard or request.insists)):
            return super().solve(request)
        return sums_of_wide(self, request)

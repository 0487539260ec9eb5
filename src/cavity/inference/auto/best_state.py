"""The best state of a wide model: simplify it, and give each component to the methods that its structure allows."""

from functools import partial

from cavity.inference.auto.division import divide, hasty, thorough
from cavity.inference.auto.in_turn import MOST_COMPONENTS, firsts_of_components, in_turn
from cavity.inference.auto.wide import WideSolver
from cavity.inference.cuts.submodular import minimum_cut
from cavity.inference.incumbent import Incumbent
from cavity.inference.methods.protocol import Outcome, Request
from cavity.inference.simplify.expansion import through_simplified
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

# A smaller model is likely to be solved by a junction tree that needs no planning.
_WORTH_CUTTING = 500
# The share of a time limit after which the cut gives way, so that there is some state to show.
_CUTTING_SHARE = 0.7


def by_minimum_cut(graph: FactorGraph, conditions: Conditions, request: Request) -> Outcome | None:
    """None unless the default is asked for the best state of a large submodular model with loops."""
    if request.question != "best_state" or request.approximate or graph.size <= _WORTH_CUTTING:
        return None
    if not (graph.plainly_loopy and graph.binary):
        return None
    incumbent, whole = Incumbent(graph, conditions), request.budget.patient(request.seconds)
    with whole.within(_CUTTING_SHARE * whole.seconds_left, whole.report) as budget:
        for _ in minimum_cut(incumbent, budget) or ():
            if budget.out_of_time:
                break
    return Outcome.of(incumbent) if incumbent.proved else None


def best_of_wide(wide: WideSolver, request: Request) -> Outcome:
    def solve(graph: FactorGraph, conditions: Conditions) -> Outcome:
        # Recognising a wide kind brings helper variables, which the order lacks.
        order = wide.best_order if graph is wide.graph else None
        if graph.size == wide.graph.size:
            return _Optimised(graph, conditions, wide.refused, order, planned=wide.planned).solve(request)
        return divide(graph, conditions, hasty(graph, request), partial(_Optimised, planned=False)).solve(request)

    return through_simplified(wide.graph, wide.conditions, request.budget, solve)


class _Optimised(WideSolver):
    """A part that is as simple as it will get."""

    def solve(self, request: Request) -> Outcome:
        graph, conditions = self.graph, self.conditions
        if not self.planned and len(firsts_of_components(graph)) > MOST_COMPONENTS:
            return divide(graph, conditions, thorough(request), _Optimised).solve(request)
        return in_turn(graph, conditions, request, self._optimise)

    def _optimise(self, graph: FactorGraph, conditions: Conditions, request: Request) -> Outcome:
        # Its many methods would add a tenth to the start of every program.
        from cavity.inference.auto.portfolio import Portfolio

        order = self.best_order if graph is self.graph else None
        return Portfolio(WideSolver(graph, conditions, self.refused, order, planned=self.planned), request).solve()

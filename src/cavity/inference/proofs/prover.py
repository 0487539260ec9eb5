"""The search for a proof, as an optimiser that works on an incumbent."""

import math
from collections.abc import Iterator
from itertools import chain

from cavity._core.arrays import Indices
from cavity._core.budget import Budget
from cavity._core.errors import Impossible
from cavity.inference import cost_model
from cavity.inference.cost_model import Cost
from cavity.inference.elimination.junction.tables import total_entries, total_members
from cavity.inference.incumbent import Incumbent
from cavity.inference.proofs.costs import Scale, as_network
from cavity.inference.proofs.minimise import Minimiser
from cavity.inference.proofs.network import Goal
from cavity.structure.graph import FactorGraph

METHOD = "branch and bound"

# The bytes that the work needs at least: once, for each entry or state, and for each variable of a table.
_BYTES, _ENTRY_BYTES, _MEMBER_BYTES = 50_000, 80, 400

# Costs are made again, finer, if their rounding passes this share of the log weight and would shrink by the factor.
_COARSE, _FINER = 1e-11, 4
# The prospects are judged after so many seconds. A search of depth d has some 2^(d/2) nodes of about `_NODE` seconds,
# which may be wrong by the last factor.
_TRIAL, _NODE, _DOUBT = 0.1, 1e-4, 1e3


class Prover:
    """Dual ascent, reductions, and branch and bound, for a model of any kinds. It needs no state to start from."""

    def __init__(self, incumbent: Incumbent, budget: Budget) -> None:
        self._incumbent, self._budget = incumbent, budget
        self._spent = self._depth = 0.0

    @staticmethod
    def cost(graph: FactorGraph) -> Cost:
        """The time of the first step, which cannot be cut short, and the least memory that will do."""
        entries, members = total_entries(graph) + int(graph.offsets[-1]), total_members(graph) + graph.size
        seconds = (
            cost_model.COSTING
            + cost_model.COSTING_GROUP * len(graph.groups)
            + cost_model.COSTING_MEMBER * members
            + cost_model.COSTING_ENTRY * entries
        )
        return Cost(None, _BYTES + _ENTRY_BYTES * entries + _MEMBER_BYTES * members, seconds)

    @property
    def promising(self) -> bool:
        """Whether a proof may come in the time that is left, to judge by how deep the search has to go.

        It can turn true again after more steps, above all with a better incumbent.
        """
        nodes = max(self._budget.seconds_left / _NODE, 1.0)
        return bool(self._spent < _TRIAL or self._depth < 2 * math.log2(_DOUBT * nodes))

    def steps(self) -> Iterator[None]:
        """Work until the incumbent is proved, or as nearly as rounding allows. Without enough memory, do nothing.

        Raises `Impossible` if no state has weight.
        """
        start = self._budget.now()
        for _ in self._work():
            self._spent += self._budget.now() - start
            yield
            start = self._budget.now()

    def _work(self) -> Iterator[None]:
        incumbent, budget, graph = self._incumbent, self._budget, self._incumbent.graph
        cost, again = self.cost(graph), True
        while again and not incumbent.proved and (spare := budget.table_memory - cost.memory) >= 0:
            net, scale = as_network(graph, incumbent.conditions, incumbent.log_weight)
            goal = Goal(scale.cutoff(incumbent.log_weight), scale.step, scale.ties, self._offer)
            minimiser = Minimiser(net, goal, lambda states: states[: graph.size], spare, budget)
            del net
            budget.spend(cost.seconds)
            for _ in chain([None], minimiser.steps()):
                self._depth = minimiser.depth
                self._report(goal, scale)
                yield
                if incumbent.proved or self._too_coarse(scale):
                    break
                goal.cutoff = min(goal.cutoff, scale.cutoff(incumbent.log_weight))
            if goal.reached and incumbent.log_weight == -math.inf:
                raise Impossible
            self._report(goal, scale)
            again = self._too_coarse(scale)

    def _offer(self, states: Indices) -> None:
        self._incumbent.offer(states, METHOD)
        self._budget.spend(cost_model.WEIGHING_BLOCK * len(self._incumbent.graph.blocks))

    def _report(self, goal: Goal, scale: Scale) -> None:
        upper = scale.upper(min(goal.lower, goal.cutoff) - goal.doubt)
        self._incumbent.bound(upper, METHOD, scale.noise + scale.unit * (goal.doubt + scale.ties))

    def _too_coarse(self, scale: Scale) -> bool:
        """Huge penalties set the unit of cost only until a state is found that avoids them."""
        weight = self._incumbent.log_weight
        return scale.noise > _COARSE * (abs(weight) + 1) and _FINER * scale.reach_for(weight) < scale.reach

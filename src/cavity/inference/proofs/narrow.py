"""A network that has become narrow, solved on a junction tree."""

import math
from contextlib import suppress

import numpy as np

from cavity._core.arrays import Floats, Ints
from cavity._core.budget import Budget
from cavity._core.errors import Impossible, OutOfTime, TooLargeError
from cavity.inference import cost_model
from cavity.inference.elimination.junction.problem import Reduced
from cavity.inference.elimination.junction.pruning import domains_of
from cavity.inference.elimination.junction.scheme import Scheme, Want
from cavity.inference.elimination.junction.states import best_states
from cavity.inference.elimination.junction.tables import Tables, flatten
from cavity.inference.proofs.ascent import cost_of
from cavity.inference.proofs.network import FORBIDDEN, Goal, Lift, Network
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

# The search for an order gets this share of the time that the junction tree may take.
_ORDERING = 0.05
_NOBODY = np.empty(0, dtype=np.int64)


def solve_if_narrow(net: Network, goal: Goal, lift: Lift, seconds: float, memory: float, budget: Budget) -> float:
    """Reach the goal, unless that takes more than these seconds or bytes. Returns the seconds that it would take."""
    problem, needed = _as_problem(net), math.inf
    budget.spend(cost_model.NARROWING + cost_model.FILLING_ENTRY * len(net.costs))
    with suppress(OutOfTime, TooLargeError), budget.within(math.inf, search_seconds=_ORDERING * seconds) as stage:
        free, ordering = problem.order(None, seconds, stage)
        if (needed := float(ordering.seconds.sum())) > seconds:
            return needed
        scheme = Scheme(problem, free[ordering.turns.argsort()], Want.NOTHING, len(free))
        if not scheme.fits(memory):
            return math.inf
        budget.spend(scheme.seconds)
        with suppress(Impossible):
            states = best_states(scheme, 1, stage)[0][1]
            goal.offer(states, cost_of(net, states, np.empty(len(net.starts) - 1, dtype=np.int64)), lift)
        # The junction tree adds floats, so it may have missed a state that is better by their rounding.
        goal.doubt += ((net.size + len(net.starts)) * (goal.cutoff + goal.step - net.lower) >> 51) + 1
        goal.bound(FORBIDDEN)
    return needed


def _as_problem(net: Network) -> Reduced:
    def logs(costs: Ints) -> Floats:
        return np.where(costs < FORBIDDEN, -costs, -np.inf)

    each, graph = np.arange(net.size + 1), FactorGraph(np.diff(net.offsets).astype(np.int32), ())
    zeros = np.ones(len(net.starts) - 1, dtype=np.bool_)
    factors = Tables(net.starts.copy(), net.members.astype(np.int32), net.firsts[:-1], logs(net.costs), zeros)
    priors = Tables(each, each[:-1].astype(np.int32), net.offsets[:-1], logs(net.unary), np.zeros(net.size, np.bool_))
    domains = domains_of(net.offsets, net.unary < FORBIDDEN)
    return Reduced(graph, Conditions(1.0, _NOBODY, _NOBODY, ()), factors, flatten([]), priors, 0.0, domains)

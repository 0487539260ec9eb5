"""Local search for the best state, with mini-buckets for a bound and the junction tree if it comes within reach."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cavity._core.errors import OutOfTime, TooLargeError
from cavity.inference import cost_model
from cavity.inference.elimination.junction.scheme import Scheme, Want
from cavity.inference.methods.junction_tree import JunctionSolver
from cavity.inference.methods.orders import Orders
from cavity.inference.methods.protocol import Outcome, Request
from cavity.inference.methods.searching import bound_search
from cavity.inference.optimise.search import Search

# Shares of the time that is left: for planning, a first search, broken constraints, and each bound, with its sweeps.
_PLANNING, _FIRST_SEARCH, _REPAIR, _IBOUND_STAGES = 0.1, 0.02, 0.2, ((0.005, 12), (0.04, 24), (0.25, 12))
# On a large model, nothing mends broken constraints as quickly as the focused walk.
_REPAIR_ALONE = 0.7
# The search for an order goes on between bounds, if an exact run is at most this many times too long.
_LATER_PLANNING, _WITHIN_REACH = 0.06, 30
# Between spins a bound seldom closes, and the search makes better use of the time.
_SHARE_FOR_SPINS = 0.3


def improve_search(search: Search, orders: Orders, request: Request, rng: np.random.Generator) -> Outcome | None:
    """Spend the search's time on it. Returns the exact answer instead, if one comes within reach."""
    if not search.proved and orders.affordable(_PLANNING, search.seconds_left):
        with suppress(OutOfTime, TooLargeError):
            scheme = orders.search(_PLANNING / 4, Want.NOTHING) if request.anytime else None
            search.improve(_FIRST_SEARCH)
            if scheme is None:
                search.make_possible(_REPAIR)
                scheme = _climb(search, orders, request, rng)
            if scheme is not None and not search.proved:
                with request.budget.within(math.inf, request.budget.report) as stage:
                    return JunctionSolver.of(scheme).solve(replace(request, budget=stage))
    else:
        search.make_possible(_REPAIR_ALONE)
    search.improve(1.0)
    return None


def _climb(search: Search, orders: Orders, request: Request, rng: np.random.Generator) -> Scheme | None:
    """Bound with ever larger clusters, until that gives a proof or a better order makes an exact run fit."""
    budget = request.budget
    for number, (share, sweeps) in enumerate(_IBOUND_STAGES):
        if search.proved:
            break
        near = request.anytime and orders.seconds < _WITHIN_REACH * search.seconds_left
        if number and near and (scheme := orders.search(_LATER_PLANNING, Want.NOTHING)) is not None:
            return scheme
        seconds = share * search.seconds_left * (_SHARE_FOR_SPINS if search.spins else 1.0)
        plan = orders.clusters(seconds / sweeps / cost_model.MAXIMISING_SWEEPS)
        # On a large model, one sweep is still worth having.
        if plan is None and share == _IBOUND_STAGES[-1][0]:
            plan, sweeps = orders.clusters(seconds / cost_model.MAXIMISING_SWEEPS), 1
        if plan is not None:
            with budget.within(math.inf if budget.time_limit is None else 1.5 * seconds, budget.report) as stage:
                bound_search(search, plan, sweeps, stage, rng)
            search.count(seconds)
    return None

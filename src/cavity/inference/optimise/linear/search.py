"""The relaxation, whose bound is certified here, and then branch and cut for a gap that remains."""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from cavity._core.arrays import Bools, Floats
from cavity._core.budget import Budget
from cavity._core.errors import Impossible
from cavity.inference import cost_model
from cavity.inference.incumbent import Incumbent
from cavity.inference.optimise.linear.highs import branch_and_cut, simplex
from cavity.inference.optimise.linear.program import Program, read_program

_RELAXATION, _BRANCHING = "linear programming", "branch and cut"
_MOST_ROUNDS = 8
# HiGHS sees a typical cost as the first of these, and none above the second.
_TYPICAL, _LARGEST = 1e3, 1e7
_INTEGRAL = 1e-6
# Its bound on integers is trusted to within these, for each column and for each unit of cost. That is ten times its
# tolerance on a reduced cost, and millions of roundings.
_DOUBT_COLUMN, _DOUBT_COST = 1e-6, 1e-9


def linear_programming(incumbent: Incumbent, budget: Budget) -> Iterator[None]:
    """For bits with weights of their own, under concave `Count`s, clauses and hard pairs. It ends at once on others.

    A step is a whole call of HiGHS. The relaxation may take all the time that is left, and each later step half.
    """
    edges = sum(group.scopes.size for group in incumbent.graph.groups)
    reading = cost_model.PROGRAM_CALL + cost_model.PROGRAM_EDGE * edges
    if 10 * reading > budget.seconds_left or cost_model.PROGRAM_EDGE_BYTES * edges > budget.table_memory:
        return
    if (program := read_program(incumbent.graph, incumbent.conditions)) is None:
        return
    budget.spend(reading)
    point = yield from _relax(program, incumbent, reading, budget)
    if point is not None and not incumbent.proved:
        yield from _branch(program.no_worse_than(incumbent.log_weight), point, incumbent, budget)


def _relax(
    program: Program, incumbent: Incumbent, checking: float, budget: Budget
) -> Generator[None, None, Floats | None]:
    """Solve the relaxation and return its point.

    What HiGHS's tolerances hide is found by iterative refinement: the reduced costs give the same program, and are
    scaled up until those of the wrong sign are of typical size.
    """
    point, duals, scale = None, np.zeros(len(program.targets)), program.typical_cost
    for _ in range(_MOST_ROUNDS):
        costs = _scaled(program.reduced_costs(duals), scale, _TYPICAL)
        found = simplex(costs, program.matrix, program.targets, program.limits, budget)
        if found is not None and found.status == 2:
            _refute(program, incumbent, budget)
        if found is None or found.status:
            break
        point, duals = found.x, duals + found.eqlin.marginals / _TYPICAL * scale
        incumbent.offer(program.states(point), _RELAXATION)
        least, rounding = program.least_cost(duals)
        _bound(program, incumbent, _RELAXATION, least, rounding)
        budget.spend(checking)
        yield
        if incumbent.proved:
            break
        if (smaller := program.no_worse_than(incumbent.log_weight)) is not program:
            # A huge cost leaves huge multipliers, whose rounding hides the rest.
            huge, program = np.abs(duals).max() > _TYPICAL * smaller.costs.max(), smaller
            if huge:
                duals, scale = np.zeros_like(duals), program.typical_cost
                continue
        reduced = program.reduced_costs(duals)
        room = np.where(reduced > 0, point, program.limits - point)
        wrong = np.abs(reduced[room > _INTEGRAL])
        if wrong.sum() <= rounding or (_fractional(program, point).any() and wrong.max() < _INTEGRAL * scale):
            break
        scale = float(wrong.max())
    return point


def _refute(program: Program, incumbent: Incumbent, budget: Budget) -> None:
    """Raise `Impossible` if the least violation of the constraints yields multipliers that prove it (Farkas)."""
    from scipy import sparse

    rows, columns = program.matrix.shape
    elastic = sparse.csc_array(sparse.hstack([program.matrix, sparse.eye_array(rows), -sparse.eye_array(rows)]))
    costs, limits = np.repeat([0.0, 1.0], [columns, 2 * rows]), np.append(program.limits, np.full(2 * rows, np.inf))
    found = simplex(costs, elastic, program.targets, limits, budget)
    if found is None or found.status or incumbent.log_weight > -math.inf:
        return
    if replace(program, costs=costs[:columns]).least_cost(found.eqlin.marginals)[0] > 0:
        raise Impossible


def _branch(program: Program, point: Floats, incumbent: Incumbent, budget: Budget) -> Iterator[None]:
    """HiGHS's bound is lowered by a wide margin, so that alone it proves only costs that are whole numbers of a unit.

    Other costs take a second run, in which the best state pays a toll: if the bound then rises above that state's
    cost, every other state is worse by more than the margin.
    """
    size, undecided = len(program.bits), _fractional(program, point)
    scale = program.unit or program.typical_cost / _TYPICAL
    costs, fractional = _scaled(program.costs, scale, 1.0), int(undecided.sum())
    doubt = _DOUBT_COLUMN * float(10 + program.limits.sum()) + _DOUBT_COST * float((costs * program.limits).sum())
    lower, upper = np.zeros(len(costs)), program.limits.copy()
    rows: list[Any] = [(program.matrix, program.targets, program.targets)]
    if (found := branch_and_cut(costs, size, (lower, upper), rows, fractional, budget)) is None:
        # Settling only what the relaxation left open still gives a good state.
        decided = np.flatnonzero(~undecided)
        lower[decided] = upper[decided] = np.rint(point[decided])
        if (found := branch_and_cut(costs, size, (lower, upper), rows, fractional, budget)) is not None:
            incumbent.offer(program.states(found.x), _BRANCHING)
        yield
        return
    incumbent.offer(best := program.states(found.x), _BRANCHING)
    _bound(program, incumbent, _BRANCHING, (found.mip_dual_bound - doubt) * scale)
    yield
    if found.status or incumbent.proved:
        return

    from scipy import sparse

    # The toll's column must be 1 unless some deciding bit differs from the best state's.
    ones, differs = program.point(best) & program.deciding, np.zeros(len(costs) + 1)
    differs[:size], differs[-1] = program.deciding - 2.0 * ones, 1.0
    wider = sparse.csc_array(sparse.hstack([program.matrix, sparse.csc_array((len(program.targets), 1))]))
    rows = [(wider, *rows[0][1:]), (sparse.csc_array(differs[None]), 1.0 - ones.sum(), np.inf)]
    bounds = np.append(lower, 0.0), np.append(upper, 1.0)
    if (found := branch_and_cut(np.append(costs, 4 * doubt), size, bounds, rows, fractional, budget)) is not None:
        incumbent.offer(program.states(found.x), _BRANCHING)
        if program.upper_bound((found.mip_dual_bound - doubt) * scale)[0] <= incumbent.log_weight:
            incumbent.prove(_BRANCHING)
    yield


def _bound(program: Program, incumbent: Incumbent, method: str, least_cost: float, rounding: float = 0.0) -> None:
    upper, margin = program.upper_bound(least_cost, rounding)
    incumbent.bound(upper, method, margin)


def _fractional(program: Program, point: Floats) -> Bools:
    return np.asarray(np.abs(point - np.rint(point))[: len(program.bits)] > _INTEGRAL)


def _scaled(costs: Floats, scale: float, size: float) -> Floats:
    """Costs in which `scale` has become `size`. Clipping those that are not negative can only lower a bound."""
    with np.errstate(over="ignore", under="ignore"):
        return np.asarray(np.clip(costs / scale * size, -_LARGEST, _LARGEST))

"""Calls of SciPy's HiGHS that keep to a budget. Its answers hold only within its tolerances."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np

from cavity._core.arrays import Floats
from cavity._core.budget import Budget
from cavity.inference import cost_model

# A count of pivots or nodes can be far from their time, so a counted call ends after this many times its seconds.
_BACKSTOP, _LEAST_BACKSTOP = 10, 30.0
_MOST_STEPS = 2**31 - 1


def simplex(costs: Floats, matrix: Any, targets: Floats, limits: Floats, budget: Budget) -> Any:
    """Minimise costs · z with matrix z = targets and 0 ≤ z ≤ limits. None if that should take too long."""
    from scipy.optimize import linprog

    (rows, columns), lengths = matrix.shape, np.diff(matrix.indptr)
    # With two entries to a column, or two bits to a row, a basis is a graph and stays sparse.
    fills = lengths[lengths > 2].sum() > matrix.nnz / 2 and matrix.nnz > 3 * rows
    pivot = cost_model.PIVOT + cost_model.PIVOT_ROW_ENTRY * matrix.nnz / max(rows, 1)
    pivot += cost_model.PIVOT_BASIS_ENTRY * min(rows, np.count_nonzero(lengths > 2)) ** 2 * fills
    start, seconds = cost_model.SIMPLEX_CALL + cost_model.SIMPLEX_LINE * (rows + columns), budget.seconds_left
    if start + rows * pivot > seconds:
        return None
    options = {"presolve": False, **_limits("maxiter", (seconds - start) / pivot, seconds - start, budget)}
    bounds = np.stack([np.zeros(columns), limits], axis=1)
    found = _patiently(partial(linprog, costs, None, None, matrix, targets, bounds, "highs-ds", options=options))
    budget.spend(start + pivot * found.nit)
    return found


def branch_and_cut(
    costs: Floats, whole: int, bounds: tuple[Floats, Floats], rows: list[Any], fractional: int, budget: Budget
) -> Any:
    """The first `whole` columns are integers, and each of `rows` is (matrix, lower, upper). None if there is no point.

    It takes up to half the time that is left. `fractional` is how many integers the relaxation leaves undecided.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp

    entries, seconds = int(np.diff(rows[0][0].indptr)[bounds[0] < bounds[1]].sum()), budget.seconds_left / 2
    start = cost_model.BRANCHING_CALL + cost_model.SIMPLEX_LINE * rows[0][0].nnz
    root, node = (
        start + cost_model.BRANCHING_ROOT_FRACTION * fractional * math.sqrt(entries),
        cost_model.BRANCHING_NODE + cost_model.BRANCHING_NODE_ENTRY * entries,
    )
    if root > seconds * (1 if budget.counted else 4) or start > seconds:
        return None
    options = {"mip_rel_gap": 0.0, **_limits("node_limit", (seconds - root) / node, seconds, budget)}
    problem = {"bounds": Bounds(*bounds), "constraints": [LinearConstraint(*own) for own in rows]}
    found = _patiently(partial(milp, costs, integrality=np.arange(len(costs)) < whole, options=options, **problem))
    budget.spend(root + node * found.mip_node_count if found.x is not None else root if found.status == 2 else seconds)
    return None if found.x is None else found


def _limits(name: str, steps: float, seconds: float, budget: Budget) -> dict[str, float]:
    if not budget.counted:
        return {"time_limit": seconds}
    return {name: int(min(steps + 1, _MOST_STEPS)), "time_limit": max(_BACKSTOP * seconds, _LEAST_BACKSTOP)}


def _patiently(call: Callable[[], Any]) -> Any:
    """HiGHS does not heed Ctrl-C, so it runs on a thread that can be left to reach its limits alone."""
    answer = Future[Any]()

    def work() -> None:
        try:
            answer.set_result(call())
        except Exception as error:
            answer.set_exception(error)

    (thread := threading.Thread(target=work, name="cavity-highs", daemon=True)).start()
    while thread.is_alive():
        thread.join(0.1)
    return answer.result()

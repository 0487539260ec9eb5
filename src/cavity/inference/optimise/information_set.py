"""A state that meets every parity check, which local moves seldom find."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cavity._core.arrays import Floats, favourite_states
from cavity._core.budget import Budget
from cavity.inference.incumbent import Incumbent
from cavity.inference.parity.checks import only_checks, read_checks

_NAME = "information set"


def information_set(incumbent: Incumbent, budget: Budget, log_beliefs: Floats | None = None) -> Iterator[None]:
    """Give the surest independent bits their favourite states, and solve the checks for the others.

    Sureness goes by the bits' own weights, or by `log_beliefs` with an entry for every state, such as BP's.
    Other factors play no part. Raises `Impossible` if the checks contradict each other.
    """
    graph = incumbent.graph
    if (checks := read_checks(graph, incumbent.conditions, budget.seconds_left, budget)) is None:
        return
    favourites = favourite_states(checks.prior.logs, graph.offsets)
    weighted = checks.bits[checks.penalties > 0]
    if log_beliefs is not None:
        zero, one = np.maximum(log_beliefs[graph.offsets[checks.bits] + np.arange(2)[:, None]], -1e300)
        checks = replace(checks, favourite=(one > zero).astype(np.uint8), penalties=np.abs(one - zero))
    checks = checks.in_order(np.argsort(-checks.penalties, kind="stable"))
    # Holding the pivots to the least sure bits makes the dense part larger. Without that, any solution has to do.
    first = min(max(len(checks.bits) - len(checks.targets), 0), int(np.count_nonzero(checks.penalties)))
    space = checks.solved(budget.seconds_left / 2, budget, first=first, directions=False) if first else None
    if (space := space or checks.solved(budget.seconds_left, budget, directions=False)) is None:
        return
    states = favourites.copy()
    states[checks.bits] = space.origin
    incumbent.offer(states, _NAME)
    if only_checks(graph) and np.array_equal(states[weighted], favourites[weighted]):
        incumbent.prove(_NAME)
    yield

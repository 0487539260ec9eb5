"""A wide part's components one after another, since each may need another method."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cavity._core.arrays import Indices, Ints
from cavity._core.errors import Impossible
from cavity.inference.auto.combined import combined
from cavity.inference.methods.protocol import Outcome, Request
from cavity.models.conditions import Conditions
from cavity.structure.components import label_components, restrict
from cavity.structure.graph import FactorGraph

# More components than this are treated as one.
MOST_COMPONENTS = 32


def firsts_of_components(graph: FactorGraph) -> Ints:
    """The first variable of each component that has a factor."""
    return np.flatnonzero((graph.keep(label_components) == np.arange(graph.size)) & (graph.degrees > 0))


def in_turn(
    graph: FactorGraph,
    conditions: Conditions,
    request: Request,
    solve: Callable[[FactorGraph, Conditions, Request], Outcome],
) -> Outcome:
    """Each component gets a share of the time by its size."""
    if not 1 < len(firsts := firsts_of_components(graph)) <= MOST_COMPONENTS:
        return solve(graph, conditions, request)
    labels: Indices = np.where(graph.degrees > 0, graph.keep(label_components), firsts[0])
    parts, budget, left = list[tuple[Ints, Outcome]](), request.budget, graph.size
    # The small ones go first, so that what they leave over goes to the large.
    for first in firsts[np.bincount(labels)[firsts].argsort(kind="stable")].tolist():
        part = restrict(graph, conditions, labels == first)
        size, hurried = part.graph.size, any(outcome.trust.interrupted for _, outcome in parts)
        seconds = 0.0 if hurried else budget.seconds_left * size / left
        with budget.within(seconds, budget.report, strict=False) as stage:
            own = replace(request, budget=stage, patience=request.patience * size / graph.size)
            try:
                parts.append((part.variables, solve(part.graph, part.conditions, own)))
            except Impossible as proof:
                raise proof.within(part.variables) from None
        left -= size
    parts.sort(key=lambda each: each[1].trust.guarantee != "exact")
    return combined(graph, conditions, parts, request.question)

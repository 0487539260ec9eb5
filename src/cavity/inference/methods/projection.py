"""Projected counts: the total weight of those states of some variables that extend to a solution."""

import math
from collections.abc import Hashable, Iterator
from contextlib import closing

import numpy as np

from cavity._core.arrays import Bools
from cavity._core.budget import Budget
from cavity._core.errors import Impossible, OutOfTime, TooLargeError
from cavity.inference import cost_model
from cavity.inference.answer import Answer
from cavity.inference.constraints.encoding import weighted_variables
from cavity.inference.constraints.ganak import available
from cavity.inference.cost_model import format_seconds
from cavity.inference.methods.counting import ADVICE, COUNTING_SECONDS, outcomes
from cavity.inference.methods.protocol import Outcome, Request
from cavity.inference.weights import log_prior
from cavity.models.conditions import Conditions
from cavity.models.model import Model
from cavity.structure.components import Part, label_components, restrict
from cavity.structure.graph import FactorGraph

# With no time limit and no counter, solutions are listed for this long.
PROJECTING_SECONDS = 5.0


def projected_count(
    model: Model, graph: FactorGraph, conditions: Conditions, over: list[Hashable], request: Request
) -> Outcome:
    """ln of the count, exactly, or else a `TooLargeError`."""
    if request.approximate:
        raise ValueError(f"method {type(request.method).__name__} finds no projected count; use Exact() or None")
    graph.require_true_weights("a projected count")
    shown = np.isin(np.arange(graph.size), model.distinct_indices(over, "over"))
    for i in np.flatnonzero(weighted_variables(graph, conditions) & ~shown)[:1].tolist():
        raise ValueError(
            f"a projected count needs weights that depend only on the variables in over, but {model.variables[i]!r} "
            "has a soft factor or a likelihood; add it to over, or use beta=0, which leaves only the factors' zeros"
        )
    counter = available()
    own, found = request.budget.patient(COUNTING_SECONDS if counter else PROJECTING_SECONDS), list[Outcome]()
    try:
        for part in [Part(np.arange(graph.size), graph, conditions)] if counter else _parts(graph, conditions, own):
            marked = shown[part.variables]
            if not part.graph.groups:
                found.append(_of_loose_variables(part, marked))
                continue
            listing = None if counter else math.inf
            with closing(
                outcomes(part.graph, part.conditions, own, shown=np.flatnonzero(marked), listing=listing)
            ) as steps:
                found += filter(None, steps)
    except OutOfTime:
        advice = "give a longer time_limit" if counter else ADVICE
        seconds = format_seconds(own.time_limit or 0)
        raise TooLargeError(f"a projected count has no estimate, and did not finish in {seconds}; {advice}") from None
    trust = Answer(guarantee="exact", method=found[-1].trust.method)
    return Outcome(trust, log_weight=math.fsum(outcome.log_z for outcome in found))


def _parts(graph: FactorGraph, conditions: Conditions, budget: Budget) -> Iterator[Part]:
    """The variables that have no neighbours, and then each other component. Their counts multiply."""
    labels = np.where(graph.degrees > 0, label_components(graph), -1)
    for label in np.unique(labels).tolist():
        yield restrict(graph, conditions, labels == label)
        budget.spend(cost_model.PROJECTED_PART + cost_model.PROJECTED_EDGE * (graph.size + int(graph.degrees.sum())))
        if budget.out_of_time and label < labels.max():
            raise OutOfTime


def _of_loose_variables(part: Part, shown: Bools) -> Outcome:
    prior = log_prior(part.graph, part.conditions)
    with np.errstate(under="ignore"):
        totals = np.logaddexp.reduceat(prior.logs, part.graph.offsets[:-1])
    if totals.min() == -np.inf:
        raise Impossible
    return Outcome(Answer(guarantee="exact", method="enumeration"), log_weight=prior.log_scale + totals[shown].sum())

"""Listing the solutions of a formula that has few."""

import math

import numpy as np

from cavity._core.arrays import Indices, Ints
from cavity._core.budget import NEGLIGIBLE_SECONDS, Budget, ranges
from cavity._core.errors import Impossible
from cavity.inference import cost_model
from cavity.inference.constraints.search import Search, Steps
from cavity.inference.solution import Sampling
from cavity.inference.weighted_states import WeightedStates
from cavity.inference.weights import temper
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

_STEP_SECONDS, _ENTRIES_AT_A_TIME = 0.04, 1 << 18


def list_solutions(search: Search, shown: Ints, seconds: float, budget: Budget) -> Steps[Indices | None]:
    """A solution for each state of the `shown` variables that has one, as rows.

    Gives None if listing them takes more than so many predicted seconds or the memory. It uses the search up.
    """
    formula, found, spent = search.formula, list[Indices](), 0.0
    most = budget.table_memory / (16 * len(formula.offsets) + 200)
    while (truth := (yield from search.solve())) is not None:
        found.append(states := formula.states_of(truth))
        search.forbid(formula.literals[formula.offsets[shown] + states[shown]])
        budget.spend(
            each := cost_model.LISTED_SOLUTION
            + cost_model.LISTED_STATE * len(formula.literals)
            + cost_model.LISTED_BEFORE * len(found)
        )
        before, spent = spent, spent + each + search.seconds * (len(found) > 1)
        if len(found) > 1 and (
            spent > seconds or len(found) > most or (budget.out_of_time and spent > NEGLIGIBLE_SECONDS)
        ):
            return None
        if spent // _STEP_SECONDS > before // _STEP_SECONDS:
            yield
    if not found:
        raise Impossible
    return np.array(found)


class Enumerated(WeightedStates):
    """The exact distribution, from all the states of positive weight."""

    def __init__(self, graph: FactorGraph, conditions: Conditions, states: Indices, budget: Budget) -> None:
        logs, entries = np.zeros(len(states)), sum(block.scopes.size + 1 for block in graph.blocks)
        terms = [(block, conditions.beta) for block in graph.blocks if len(block)]
        for start, stop in ranges(len(states), _ENTRIES_AT_A_TIME // (entries + 1)):
            for block, power in terms + [(table, 1.0) for table in conditions.likelihoods]:
                logs[start:stop] += temper(block.log_weights(states[start:stop, block.scopes]).sum(axis=-1), power)
        with np.errstate(under="ignore"):
            weights = np.exp(logs - logs.max())
            log_z, weights = float(logs.max() + math.log(weights.sum())), weights / weights.sum()
            firsts, marginals = graph.offsets[:-1], np.zeros(graph.offsets[-1])
            for start, stop in ranges(len(states), _ENTRIES_AT_A_TIME // graph.size):
                np.add.at(marginals, (firsts + states[start:stop]).ravel(), weights[start:stop].repeat(graph.size))
            marginals /= np.add.reduceat(marginals, firsts).repeat(graph.cardinalities)
        budget.spend(cost_model.LISTED_STATE * len(states) * (entries + graph.size))
        whole = Sampling(len(states), len(states), math.inf, log_z, 0.0, marginals, np.zeros_like(marginals))
        super().__init__(graph, conditions, states, weights, whole, budget)

    def energy_and_entropy(self) -> tuple[float, float]:
        positive = self._weights[self._weights > 0]
        return self._energy, float(-positive @ np.log(positive)) + 0.0

    def sample(self, count: int, rng: np.random.Generator, budget: Budget) -> Indices:
        return np.asarray(self._states[rng.choice(len(self._weights), count, p=self._weights)])

"""What the relaxation leaves open: the labels that can still win, and a small model of where it is unsure."""

from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Bools, Floats, Indices, Ints, frozen
from cavity.factors.table import Table
from cavity.inference.dual.factors import Factors
from cavity.inference.dual.relaxation import Relaxation
from cavity.inference.dual.terms import peaks
from cavity.inference.weights import temper
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

_EVEN_SWEEPS = 3
# The terms with the least part in the gap count as decided, up to this share of it in all.
_NEGLIGIBLE_SHARE = 0.01


class Core(NamedTuple):
    """A model on some `variables`, with the messages from the rest among its likelihoods (CombiLP).

    No state of the whole model beats both the incumbent and `offset` + this model's best log weight. `offset` has
    been raised by about `rounding`. To get a state, put this model's into the incumbent's.
    """

    variables: Ints
    graph: FactorGraph
    conditions: Conditions
    offset: float
    rounding: float


class Remainder:
    """Made from a relaxation that has been tightened, and whose incumbent has a state of positive weight.

    `viable` has an entry for every state of every variable. It is False where no state with that label is better than
    the incumbent, but True for the incumbent's own labels.
    """

    def __init__(self, relaxation: Relaxation) -> None:
        engine, budget, self._incumbent = relaxation.engine, relaxation.budget, relaxation.incumbent
        self._terms = terms = engine.terms
        budget.reserve(Factors.cost(terms.layout).memory + 4 * terms.prior.nbytes, "finding what is undecided")
        self._factors = factors = Factors(terms)
        if isinstance(engine, Factors):
            factors.cavities[:] = engine.cavities
        else:
            engine.write_cavities(factors.cavities)
        factors.run_pass(backward=False)

        # The bound only falls during a pass, and a label lowers it by as much as its belief is below the best.
        bound, losses, extent = factors.bound(), np.empty_like(terms.prior), self._extent()
        factors.run_pass(backward=True, beliefs=losses)
        noise = 16 * terms.error * (terms.total_range + terms.layout.edges * max(extent, self._extent()))
        gap = bound.upper + bound.rounding + noise - self._incumbent.log_weight
        self.viable: Bools = losses >= -gap
        self.viable[terms.graph.offsets[:-1] + self._states] = True

        for backward in (False, True) * _EVEN_SWEEPS:
            factors.run_pass(backward=backward, evenly=True)
        self._maxima = factors.factor_maxima()
        budget.spend((3 + 2 * _EVEN_SWEEPS) * factors.sweep_seconds)

    def undecided(self, rings: int = 1) -> Bools:
        """The variables of the terms that the incumbent does not maximise, and so many rings of neighbours."""
        graph, beliefs = self._terms.graph, self._factors.beliefs()
        own = self._factors.variable_maxima(beliefs) - beliefs[graph.offsets[:-1] + self._states]
        slack = np.append(own, self._maxima - self._factor_values())
        ordered = np.sort(slack)
        least = ordered[min(np.searchsorted(ordered.cumsum(), _NEGLIGIBLE_SHARE * ordered.sum()), len(slack) - 1)]
        region, factors = np.split((slack >= least) & (slack > 0), [graph.size])
        adjacency = self._terms.adjacency
        for _ in range(rings + 1):
            region[adjacency.variables[factors.repeat(np.diff(adjacency.edges))]] = True
            factors = np.logical_or.reduceat(region[adjacency.variables], adjacency.edges[:-1])
        return region

    def core(self, region: Bools) -> Core:
        """For any set of variables. The larger it is, the lower the bound."""
        terms, graph, variables = self._terms, self._terms.graph, np.flatnonzero(region)
        numbers = (region.cumsum() - 1).astype(np.int32)
        inside = np.logical_and.reduceat(region[terms.adjacency.variables], terms.adjacency.edges[:-1])
        blocks = [
            block.take(np.flatnonzero(rows), numbers)
            for block, rows in zip(graph.groups, np.split(inside, terms.layout.groups["first_tile"][1:]), strict=False)
            if rows.any()
        ]
        beliefs = np.where(self.viable, self._factors.beliefs(without=inside), -np.inf)
        sizes, likelihoods = graph.cardinalities[variables], []
        for q in np.unique(sizes).tolist():
            alike = variables[sizes == q]
            logs = beliefs[graph.offsets[alike, None] + np.arange(q)]
            likelihoods.append(Table.unchecked(frozen(numbers[alike, None]), (q,), frozen(logs)))

        shifts = [-terms.beta * np.broadcast_to(peaks(block), len(block)) for block in blocks]
        maxima = self._factors.variable_maxima(beliefs)
        rest = np.concatenate([self._maxima[~inside], maxima[~region], *shifts])
        bound = terms.bound(float(rest.sum()), float(np.abs(rest).sum() + np.abs(self._maxima[inside]).sum()))
        conditions = Conditions(terms.beta, variables[:0], variables[:0], tuple(likelihoods))
        return Core(variables, FactorGraph(frozen(sizes), blocks), conditions, bound.upper, bound.rounding)

    @property
    def _states(self) -> Indices:
        assert self._incumbent.states is not None
        return self._incumbent.states

    def _extent(self) -> float:
        cavities = self._factors.cavities
        return -float(cavities.min(initial=0.0, where=cavities > -np.inf))

    def _factor_values(self) -> Floats:
        """θ_a + Σ_i c_ai at the incumbent."""
        terms, values = self._terms, [np.empty(0)]
        for block, first in zip(terms.graph.groups, terms.layout.groups["first_tile"], strict=True):
            states = self._states[block.scopes]
            places = self._factors.starts[first : first + len(block), None] + np.cumsum([0, *block.shape[:-1]]) + states
            own = temper(block.log_weights(states) - peaks(block), terms.beta)
            values.append(own + self._factors.cavities[places].sum(axis=1))
        return np.concatenate(values)

"""The questions that the solutions of parity checks can answer."""

import math
from functools import cached_property, reduce

import numpy as np

from cavity._core.arrays import Floats, Indices, Ints, log_of
from cavity._core.budget import Budget, ranges
from cavity._core.errors import TooLargeError
from cavity.factors.mass import expectation
from cavity.inference.cost_model import format_seconds
from cavity.inference.elimination.junction.planning import PATIENT_SECONDS
from cavity.inference.parity.checks import Space, random_words
from cavity.inference.parity.codewords import Codewords, Totals
from cavity.inference.solution import WholeSolution, spin_correlation
from cavity.models.conditions import Conditions
from cavity.structure.gf2.rows import unsliced
from cavity.structure.graph import FactorGraph

_PAIRS_AT_A_TIME = 1 << 16
_BITS_AT_A_TIME = 1 << 22


def log_count(graph: FactorGraph, conditions: Conditions, space: Space, codewords: Codewords, totals: Totals) -> float:
    """ln Z: the constants, the variables that are in no check, the codewords, and the size of a coset."""
    checks, alone = codewords.checks, np.log(_own_weights(graph, codewords)[1])
    alone[checks.bits] = 0.0
    constants = [checks.prior.log_scale, conditions.beta * checks.log_scale, -codewords.frozen_cost, -totals.least]
    coset = (space.dimension - len(codewords.leads)) * math.log(2)
    return math.fsum([*constants, alone.sum(), math.log(totals.weights.sum()), coset])


def _own_weights(graph: FactorGraph, codewords: Codewords) -> tuple[Floats, Floats]:
    """The prior's weights, and their sum for each variable."""
    with np.errstate(under="ignore"):
        weights = np.exp(codewords.checks.prior.logs)
    return weights, np.add.reduceat(weights, graph.offsets[:-1])


class ParitySolution(WholeSolution):
    """The variables that are no `bits` of the checks are independent of all others."""

    def __init__(
        self, graph: FactorGraph, conditions: Conditions, space: Space, codewords: Codewords, totals: Totals
    ) -> None:
        self.graph, self.conditions = graph, conditions
        self._space, self._codewords, self._totals, self._bits = space, codewords, totals, codewords.checks.bits
        self.log_z = log_count(graph, conditions, space, codewords, totals)
        weights, sums = _own_weights(graph, codewords)
        with np.errstate(under="ignore"):
            self.marginals = weights / sums.repeat(graph.cardinalities)
            self.marginals[graph.offsets[self._bits, None] + np.arange(2)] = codewords.marginals(totals)

    def energy_and_entropy(self) -> tuple[float, float]:
        totals, codewords = self._totals, self._codewords
        with np.errstate(under="ignore"):
            means = [expectation(self.local_beliefs(b).reshape(len(b), -1), b.log_potentials) for b in self.graph.local]
            alone = self.marginals[(self._places < 0).repeat(self.graph.cardinalities)]
            entropy = math.log(totals.weights.sum()) + totals.surprises.sum() / totals.weights.sum()
            entropy += (self._space.dimension - len(codewords.leads)) * math.log(2) - expectation(alone, log_of(alone))
        return 0.0 - math.fsum([codewords.checks.log_scale, *(own.sum() for own in means)]), float(entropy)

    def joint(self, variables: list[int]) -> Floats:
        tied, alone = ([i for i in variables if (self._places[i] >= 0) == kind] for kind in (True, False))
        joint = self._joints(self._places[tied][None]).reshape((2,) * len(tied)) if tied else np.ones(())
        with np.errstate(under="ignore"):
            joint = reduce(np.multiply.outer, map(self.marginal, alone), joint)
        return joint.transpose([(tied + alone).index(i) for i in variables])

    def correlations(self, first: Indices, second: Indices) -> Floats:
        pairs, both = self._places[np.stack([first, second], axis=1)], self.graph.offsets[first, None] + np.arange(2)
        tied = np.flatnonzero((pairs >= 0).all(axis=1) & (first != second))
        self._require_affordable(len(tied))
        with np.errstate(under="ignore"):
            values = 4 * self.marginals[both].prod(axis=1) * (first == second)
            for own in (tied[start:stop] for start, stop in ranges(len(tied), _PAIRS_AT_A_TIME)):
                values[own] = spin_correlation(self._joints(pairs[own]).reshape(-1, 2, 2))
        return np.asarray(values)

    def group_beliefs(self, group: int, rows: Ints) -> Floats:
        factors = self.graph.groups[group]
        scopes = factors.scopes[rows]
        places, joints = self._places[scopes], self._joints(self._places[scopes])
        # A bit that the evidence fixes was read as the last one, which is 0.
        ones = (places < 0) & (self.marginals[self.graph.offsets[scopes]] == 0)
        shifts = ones @ (1 << np.arange(factors.arity)[::-1])
        return np.take_along_axis(joints, np.arange(joints.shape[1]) ^ shifts[:, None], 1).reshape(-1, *factors.shape)

    def group_counts(self, group: int) -> Floats:
        factors = self.graph.groups[group]
        return np.where(factors.log_potentials > -np.inf, float(len(factors) if factors.shared else 1), 0.0)

    def sample(self, count: int, rng: np.random.Generator, budget: Budget) -> Indices:
        graph, elimination, size = self.graph, self._space.elimination, len(self._bits)
        drawn, numbers = np.empty((count, graph.size), dtype=np.int32), self._codewords.draw(count, rng, self._totals)
        alone = [
            np.flatnonzero((self._places < 0) & (graph.cardinalities == q)) for q in np.unique(graph.cardinalities)
        ]
        for start, stop in budget.steps("drawing samples", count, 64 * (1 + _BITS_AT_A_TIME // (64 * graph.size))):
            words = np.zeros((-((start - stop) // 64), size), dtype=np.uint64)
            words[:, elimination.free] = random_words(rng, len(words), len(elimination.free))
            elimination.complete(words)
            drawn[start:stop, self._bits] = self._codewords.solutions(
                numbers[start:stop], unsliced(words, stop - start)
            )
            for variables in filter(len, alone):
                drawn[start:stop, variables] = self._draw_alone(variables, stop - start, rng)
        return drawn

    def _draw_alone(self, variables: Ints, count: int, rng: np.random.Generator) -> Indices:
        """For independent variables with one number of states."""
        states = np.arange(self.graph.cardinalities[variables[0]])
        below = self.marginals[self.graph.offsets[variables, None] + states].cumsum(axis=1)
        marks, drawn = rng.random((count, len(variables))) * below[:, -1], np.zeros((count, len(variables)), np.int32)
        for limits in below.T[:-1]:
            drawn += marks >= limits
        return drawn

    @cached_property
    def _places(self) -> Ints:
        """Each variable's place among the checks' bits, or -1."""
        places = np.full(self.graph.size, -1)
        places[self._bits] = np.arange(len(self._bits))
        return places

    def _joints(self, places: Ints) -> Floats:
        self._require_affordable(len(places))
        return self._codewords.joints(places, self._totals)

    def _require_affordable(self, count: int) -> None:
        if (seconds := self._codewords.seconds(count)) > PATIENT_SECONDS:
            raise TooLargeError(
                f"by enumerating codewords this question needs {format_seconds(seconds)}, but the limit is "
                f"{format_seconds(PATIENT_SECONDS)}; ask about fewer variables at a time, or draw samples"
            )

"""The best state so far and the lowest bound, which every method of optimisation reads and improves."""

import math

import numpy as np

from cavity._core.arrays import Indices
from cavity.inference.answer import Answer
from cavity.inference.weights import energy_and_violations, log_weight
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

# However large a bound's rounding is, a state is proved best only within this share of its log weight.
_PROOF_TOLERANCE, _ULPS = 1e-10, 32


def harmless(rounding: float, upper: float, peak: float) -> float:
    """How much of a floating-point bound's margin may count toward a proof. `peak` is the sum of the factors' peaks.

    A huge field that every good state collects widens the margin, which must not then hide a real gap.
    """
    return min(rounding, _PROOF_TOLERANCE * (min(abs(upper), abs(peak - upper)) + 10) / 2 + _ULPS * math.ulp(upper))


class Incumbent:
    """`states` has the largest `log_weight` so far, or is None. No state's log weight is above `upper`.

    Log weights are whole: β Σ ln ψ with every constant, plus the log likelihoods.
    """

    def __init__(self, graph: FactorGraph, conditions: Conditions) -> None:
        self.graph, self.conditions = graph, conditions
        self.states: Indices | None = None
        self.log_weight, self.upper, self._slack = -math.inf, math.inf, 0.0
        self._finder = self._bounder = ""
        self._violations = math.inf

    def offer(self, states: Indices, method: str, known: float | None = None) -> bool:
        """Keep a copy of a state that agrees with the evidence, if it is the best. `known` is its log weight.

        Of states with no weight, the best is the one that breaks the fewest constraints.
        """
        weight = log_weight(self.graph, self.conditions, states) if known is None else known
        better = self.states is None or weight > self.log_weight
        if weight == self.log_weight == -math.inf:
            broken = energy_and_violations([*self.graph.groups, *self.graph.local], states)[1]
            better, self._violations = broken < self._violations, min(broken, self._violations)
        if better:
            self.states, self.log_weight, self._finder = states.astype(np.int32), weight, method
        return better

    def bound(self, upper: float, method: str, rounding: float = 0.0) -> None:
        """Note a certain bound. `rounding` is what it has been raised by, to cover its own arithmetic."""
        if upper < self.upper:
            self.upper, self._bounder = upper, method
            self._slack = min(2 * rounding, _PROOF_TOLERANCE * (abs(upper) + 10))

    def prove(self, method: str) -> None:
        """Note that a method has shown that no state is better than `states`."""
        self.upper, self._slack, self._bounder = self.log_weight, 0.0, method

    @property
    def rounding(self) -> float:
        """What `upper` was raised by, as far as that may count toward a proof."""
        return self._slack / 2

    @property
    def proved(self) -> bool:
        return self.log_weight > -math.inf and self.log_weight >= self.upper - self._slack

    @property
    def trust(self) -> Answer:
        bounded = self.log_weight > -math.inf and self.upper < math.inf
        return Answer(
            guarantee="exact" if self.proved else "bounded" if bounded else "estimate",
            method=" and ".join(dict.fromkeys(filter(None, [self._finder, self._bounder]))),
            bounds=(self.log_weight, max(self.upper, self.log_weight)),
        )

"""What survey propagation leaves behind."""

from functools import cached_property
from typing import Any

import numpy as np

from cavity._core.arrays import Floats, Indices, frozen
from cavity._core.budget import Budget
from cavity.inference.bp.fixed_point import find_fixed_point
from cavity.inference.bp.loopy.engine import Problem
from cavity.inference.bp.loopy.settings import Settings
from cavity.inference.bp.loopy_solution import LoopySolution
from cavity.inference.solution import Solution, Stability
from cavity.inference.weights import log_prior
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

# Where there are clusters BP seldom converges, and more sweeps would not help.
_SHORT_RUN = Settings(max_sweeps=100, tol=1e-6, leave_unstable=False)


class SurveySolution(Solution):
    """Surveys count clusters and weigh no states, so all that is about weights comes from BP, once it is asked for."""

    def __init__(
        self,
        graph: FactorGraph,
        conditions: Conditions,
        biases: Floats,
        complexity: float,
        trivial: bool,
        limits: dict[str, Any],
    ) -> None:
        self.graph, self.conditions, self._limits = graph, conditions, limits
        self.biases, self.complexity, self._trivial = frozen(biases), complexity, trivial

    @cached_property
    def marginals(self) -> Floats:  # type: ignore[override]
        if self._trivial:
            return self._bethe.marginals
        from scipy.special import softmax

        own = softmax(log_prior(self.graph, self.conditions).logs.reshape(-1, 2), axis=1)
        return np.asarray(self.biases[:, :2] + self.biases[:, 2:] * own).ravel()

    @cached_property
    def log_z(self) -> float:  # type: ignore[override]
        return self._bethe.log_z

    def energy_and_entropy(self) -> tuple[float, float]:
        return self._bethe.energy_and_entropy()

    def joint(self, variables: list[int]) -> Floats:
        return self._bethe.joint(variables)

    def correlations(self, first: Indices, second: Indices) -> Floats:
        return self._bethe.correlations(first, second)

    def responses(self, first: Indices, second: Indices) -> Floats:
        return self._bethe.responses(first, second)

    def stability(self) -> Stability | None:
        return self._bethe.stability()

    def factor_beliefs(self, block: int) -> Floats:
        return self._bethe.factor_beliefs(block)

    def potential_counts(self, block: int) -> Floats:
        return self._bethe.potential_counts(block)

    @cached_property
    def _bethe(self) -> LoopySolution:
        with Budget(**self._limits) as budget:
            point = find_fixed_point(Problem.of(self.graph, self.conditions, budget), _SHORT_RUN, None)
        return LoopySolution(point, self.conditions, _SHORT_RUN)

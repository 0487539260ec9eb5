"""An estimate that draws its samples as the importance sampler behind it did."""

import math
import warnings
from typing import NamedTuple, Self

import numpy as np

from cavity._core.arrays import Floats, Indices
from cavity._core.budget import Budget
from cavity.inference.elimination.junction.problem import Reduced
from cavity.inference.elimination.minibucket.bound import MiniBucketBound
from cavity.inference.elimination.minibucket.clusters import Limit, partition
from cavity.inference.elimination.minibucket.importance import Sampler
from cavity.inference.samples import Samples
from cavity.inference.sampling.gibbs import gibbs_samples
from cavity.inference.solution import Solution, Stability

# Drawing stops at so many effective samples for each one asked for, or after so much predicted work.
_SURPLUS, _FEWEST, _SECONDS = 4, 200, 3.0


class Recipe(NamedTuple):
    """How to make a sampler again, without its tables; and the effective samples that it gave in so many seconds."""

    problem: Reduced
    order: Indices
    limit: Limit
    sweeps: int
    effective: float
    seconds: float

    @staticmethod
    def of(sampler: Sampler) -> "Recipe":
        plan = sampler.plan
        return Recipe(plan.problem, plan.order, plan.limit, sampler.sweeps, sampler.effective, sampler.seconds)


class Resampled(Solution):
    """Every other question goes to the solution within."""

    rough_samples = True

    def __init__(self, within: Solution, recipe: Recipe) -> None:
        self._within, self._recipe = within, recipe
        self.graph, self.conditions, self.beliefs = within.graph, within.conditions, within.beliefs
        self.marginals, self.log_z = within.marginals, within.log_z

    def sample(self, count: int, rng: np.random.Generator, budget: Budget) -> Indices | None:
        """Gibbs chains are tried first only where there are no zeros to trap them, and weights would leave too few."""
        recipe, seconds = self._recipe, max(_SECONDS, self._recipe.seconds)
        if not count:
            return None
        if not self.graph.hard and (expected := recipe.effective * seconds / recipe.seconds) < count:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                chains = gibbs_samples(self.graph, self.conditions, self.marginals, count, rng, budget)
            if chains.mixed and chains.effective_size > expected:
                return chains
        bound = MiniBucketBound(partition(recipe.problem, recipe.order, recipe.limit), budget)
        for _ in bound.upper_bounds(recipe.sweeps):
            budget.report("mini-buckets", bound.sweeps, recipe.sweeps)
        sampler, wanted = Sampler(bound, rng, kept=count), max(_SURPLUS * count, _FEWEST)
        while (done := max(sampler.effective / wanted, sampler.seconds / seconds)) < 1:
            budget.report("importance sampling", int(100 * done), 100)
            sampler.draw()
        if not sampler.summary().enough:
            return None
        # Two chains with this effective size between them would have this R̂ (Vats and Knudson, 2021).
        r_hat = math.sqrt(1 + 2 / sampler.effective)
        return Samples(sampler.states.astype(np.int32), r_hat, max(1 / (1 / count + 1 / sampler.effective), 1.0))

    def revised(self, marginals: Floats, log_z: float) -> Self:
        return type(self)(self._within.revised(marginals, log_z), self._recipe)

    def energy_and_entropy(self) -> tuple[float, float]:
        return self._within.energy_and_entropy()

    def joint(self, variables: list[int]) -> Floats:
        return self._within.joint(variables)

    def correlations(self, first: Indices, second: Indices) -> Floats:
        return self._within.correlations(first, second)

    def responses(self, first: Indices, second: Indices) -> Floats:
        return self._within.responses(first, second)

    def stability(self) -> Stability | None:
        return self._within.stability()

    def factor_beliefs(self, block: int) -> Floats:
        return self._within.factor_beliefs(block)

    def potential_counts(self, block: int) -> Floats:
        return self._within.potential_counts(block)

"""What is known so far about a wide model's ln Z and marginals, and how a new finding changes it."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from cavity._core.arrays import Floats
from cavity._core.job import Job
from cavity.bounded.join_graph import ClusterSolution
from cavity.passing.solution import Sampling, Solution
from cavity.passing.weighted import WeightedStates
from cavity.result import Answer


@dataclass
class Knowledge:
    """Certain bounds, the best deterministic estimate, and the best sampling. `methods` names all that contributed."""

    job: Job
    solution: Solution
    log_z: float
    trust: Answer
    lower: float = -math.inf
    upper: float = math.inf
    sampling: Sampling | None = None
    population: WeightedStates | None = None
    methods: dict[str, str] = field(default_factory=dict)

    def bound(self, method: str, *, lower: float = -math.inf, upper: float = math.inf) -> None:
        if lower > self.lower:
            self.lower, self.methods["lower"] = lower, method
        if upper < self.upper:
            self.upper, self.methods["upper"] = upper, method
        self.report()

    def sampled(self, sampling: Sampling) -> None:
        if self.sampling is None or sampling.effective > self.sampling.effective:
            self.sampling = sampling

    def report(self, *_: object) -> None:
        if (limit := self.job.time_limit) is not None:
            spent = min(limit - self.job.seconds_left, limit)
            self.job.report(f"{self.lower:.7g} ≤ ln Z ≤ {self.upper:.7g}", int(1000 * spent), int(1000 * limit))

    @property
    def believes_samples(self) -> bool:
        return self._believes(self.sampling)

    def _believes(self, sampling: Sampling | None) -> bool:
        """Samples that miss the heavy states can agree among themselves, but may then fall below the lower bound."""
        return bool(sampling and sampling.enough and (sampling.log_z or 0.0) + 5 * sampling.log_z_error >= self.lower)

    def conclude(self) -> tuple[Solution, float, Answer]:
        """Move the estimate toward the samples' as far as their errors warrant, and keep it within the bounds."""
        solution, log_z, trust, population = self.solution, self.log_z, self.trust, self.population
        sampling, methods = self.sampling, [trust.method, *self.methods.values()]
        if population and self._rank(population.sampling) >= self._rank(sampling):
            sampling = population.sampling
        else:
            population = None
        believed = self._believes(sampling)
        # Even a few cooled families are nearer the truth than messages that have not settled.
        if sampling and (believed or (population and not trust.converged)):
            assert sampling.log_z is not None
            assert sampling.marginals is not None
            assert sampling.marginal_errors is not None
            log_z += (1 - _share(log_z, sampling.log_z, sampling.log_z_error)) * (sampling.log_z - log_z)
            kept = _share(solution.marginals, sampling.marginals, sampling.marginal_errors)
            marginals = kept * solution.marginals + (1 - kept) * sampling.marginals
            if population and (kept < 0.5 or not trust.converged):
                solution = population
            solution.marginals = marginals
            methods, trust = [*methods, sampling.method], replace(trust, converged=believed)
        trust = replace(
            trust,
            guarantee="bounded" if self.upper < math.inf else "estimate",
            method=" and ".join(dict.fromkeys(methods)),
            bounds=(self.lower, self.upper),
            sampling=sampling,
        )
        log_z = min(max(log_z, self.lower), self.upper)
        if isinstance(solution, ClusterSolution | WeightedStates):
            solution.log_z = log_z
        return solution, log_z, trust

    def _rank(self, sampling: Sampling | None) -> float:
        return sampling.effective if sampling and self._believes(sampling) else 0.0


def _share(biased: Floats | float, noisy: Floats | float, errors: Floats | float) -> float:
    """The first's part in James and Stein's mix. Their squared distance is about its squared bias plus the noise."""
    distance, noise = (float(np.hypot.reduce(np.ravel(each), initial=0.0)) for each in (biased - noisy, errors))
    return min(noise / distance, 1.0) ** 2 if distance else 0.0

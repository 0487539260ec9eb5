"""What is known so far about a wide model's ln Z and marginals, and how a new finding changes it."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from cavity._core.arrays import Floats
from cavity._core.job import Job
from cavity.bounded.join_graph import ClusterSolution
from cavity.passing.solution import Sampling, Solution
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
        """Samples that miss the heavy states can agree among themselves, but may then fall below the lower bound."""
        sampling = self.sampling
        return bool(sampling and sampling.enough and (sampling.log_z or 0.0) + 5 * sampling.log_z_error >= self.lower)

    def conclude(self) -> tuple[Solution, float, Answer]:
        """Move the estimate toward the samples' as far as their errors warrant, and keep it within the bounds."""
        sampling, log_z, trust = self.sampling, self.log_z, self.trust
        methods = [trust.method, *self.methods.values()]
        if sampling and self.believes_samples:
            assert sampling.log_z is not None
            assert sampling.marginals is not None
            assert sampling.marginal_errors is not None
            log_z = float(_shrunk(log_z, sampling.log_z, sampling.log_z_error))
            self.solution.marginals = _shrunk(self.solution.marginals, sampling.marginals, sampling.marginal_errors)
            methods, trust = [*methods, "sampling"], replace(trust, converged=True)
        trust = replace(
            trust,
            guarantee="bounded" if self.upper < math.inf else "estimate",
            method=" and ".join(dict.fromkeys(methods)),
            bounds=(self.lower, self.upper),
            sampling=sampling,
        )
        log_z = min(max(log_z, self.lower), self.upper)
        if isinstance(self.solution, ClusterSolution):
            self.solution.log_z = log_z
        return self.solution, log_z, trust


def _shrunk(biased: Floats | float, noisy: Floats | float, errors: Floats | float) -> Floats:
    """James and Stein's mix. Their squared distance is about the noise's variance plus the other's squared bias."""
    distance, variance = float(np.sum(np.subtract(biased, noisy) ** 2)), float(np.sum(np.square(errors)))
    share = min(variance / distance, 1.0) if distance else 0.0
    return np.asarray(share * biased + (1 - share) * noisy)

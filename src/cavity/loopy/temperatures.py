"""BP from hot to cold, with the specific heat and the susceptibility by linear response."""

from dataclasses import dataclass, replace

import numpy as np

from cavity._core.arrays import Bools, Floats
from cavity._core.job import Job
from cavity.conditions import Conditions
from cavity.loopy.engine import Problem
from cavity.loopy.method import BP
from cavity.loopy.run import log_z_of_beliefs
from cavity.loopy.symmetry import FixedPoint, find_fixed_point
from cavity.passing.solution import MARGINAL
from cavity.passing.thermal import SplitPrior, Thermal
from cavity.plan.forest import find_forest
from cavity.plan.graph import FactorGraph

# After this many failures in a row, BP is in a glassy phase, and by default gets few and cheap sweeps.
_FAILURES, _GLASSY = 2, BP(schedule="parallel", damping=0.5, max_sweeps=300)


@dataclass
class Verdicts:
    """How BP fared at each β. It is `exact` only if it converged on a forest."""

    converged: Bools
    ferromagnetic: Floats
    spin_glass: Floats
    exact: bool = True

    @staticmethod
    def unneeded(count: int) -> "Verdicts":
        return Verdicts(np.ones(count, dtype=np.bool_), np.zeros(count), np.zeros(count))


def sweep_with_bp(
    graph: FactorGraph, conditions: Conditions, method: BP | None, betas: Floats, spins: bool, job: Job
) -> tuple[Thermal, Verdicts]:
    method, levels, loopy = method or BP(), SplitPrior.of(graph, conditions).levels.logs, find_forest(graph) is None
    sums, verdicts = np.empty((len(Thermal._fields), len(betas))), Verdicts.unneeded(len(betas))
    start, pattern, failures = None, None, 0
    for done, n in enumerate(np.argsort(betas, kind="stable").tolist()):
        here = replace(conditions, beta=float(betas[n]))
        glassy = failures >= _FAILURES and method == BP()
        share = None if job.time_limit is None else max(job.seconds_left, 0.0) / (len(betas) - done)
        with Job(**job.limits, time_limit=share) as own:
            problem = Problem.of(graph, here, own)
            point = find_fixed_point(problem, _GLASSY if glassy else method, start, pattern)
            if loopy:
                verdicts.ferromagnetic[n], verdicts.spin_glass[n] = point.stability
            responds = point.run.converged and verdicts.ferromagnetic[n] <= MARGINAL
            sums[:, n], solved = _measure(point, here, levels, spins, responds)
            verdicts.converged[n] = solved if responds else point.run.converged
        start, pattern = point.run.beliefs.log_messages, point.known_pattern
        failures = 0 if point.run.converged else failures + 1
        job.report("temperatures", done + 1, len(betas))
    verdicts.exact = not loopy and bool(verdicts.converged.all())
    return Thermal(*sums), verdicts


def _measure(
    point: FixedPoint, conditions: Conditions, levels: Floats, spins: bool, settled: bool
) -> tuple[list[float], bool]:
    """One β's `Thermal`, and whether linear response gave its variances. If not, they have only their local terms."""
    beliefs, linearised = point.run.beliefs, point.linearised
    energy, entropy = beliefs.energy_and_entropy
    log_z = point.run.log_z if point.run.converged else log_z_of_beliefs(beliefs, conditions)
    variance = linearised.energy_variance(levels) if settled else None
    if variance is None:
        variance, settled = linearised.energy_variance(levels, local=True), False
    means, spin_variance = np.empty(0), 0.0
    if spins:
        signs = np.tile([1.0, -1.0], beliefs.graph.size)
        means = beliefs.marginals[::2] - beliefs.marginals[1::2]
        response = linearised.response(signs) if settled else None
        spin_variance, settled = ((1 - means**2).sum(), False) if response is None else (response @ signs, True)
    return [log_z, energy, means.sum(), entropy, variance or 0.0, spin_variance, float(means @ means)], settled

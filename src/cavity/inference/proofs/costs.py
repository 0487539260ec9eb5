"""A model's log weights as whole costs, with a limit on what that loses."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from cavity._core.arrays import Floats, Ints
from cavity._core.errors import Impossible
from cavity._core.jit import kernel
from cavity.inference.elimination.junction.tables import Tables, tabulate
from cavity.inference.proofs.network import FORBIDDEN, RANGE, Network, network, run_starts
from cavity.inference.weights import log_prior
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

# A sum of log weights is taken to be right within this share of its terms' sizes.
_ROUNDING = 2.0**-48
# A common divisor of the costs is guessed from about so many, and is at least this share of the least of them.
_SAMPLE, _FINEST_DIVISOR = 256, 1000
# A step falls short of the divisor by this share, which leaves room for rounding.
_SPARED = 1024
_LARGEST_COST, _SMALLEST_UNIT = RANGE / 2, 1e-300


@dataclass(frozen=True)
class Scale:
    """A state of cost c has the log weight peak - unit × c, within `noise`. Every cost is a multiple of `grain`.

    States that are more than `reach` below the peak may be forbidden, and those within `ties` in cost may be equal.
    """

    peak: float
    reach: float
    unit: float
    noise: float
    ties: int
    grain: int

    @property
    def step(self) -> int:
        return self.grain - self.grain // _SPARED + self.ties

    def reach_for(self, log_weight: float) -> float:
        """The reach that takes in every state of at least this log weight."""
        return max(self.peak - log_weight, 0.0) + 2 * self.noise

    def cutoff(self, log_weight: float) -> int:
        """A cost that all better states are below."""
        loss = max(self.peak - log_weight, 0.0)
        if loss <= self.reach and self.grain * self.unit > _SPARED * self.noise and not self.ties:
            return round(loss / self.unit / self.grain) * self.grain - self.step + 1
        return int((min(loss, self.reach) + self.noise) / self.unit) + 1

    def upper(self, lower: int) -> float:
        """The most log weight of a state that costs at least `lower`."""
        return self.peak - self.unit * (-(-lower // self.grain) * self.grain) + self.noise


def as_network(graph: FactorGraph, conditions: Conditions, log_weight: float) -> tuple[Network, Scale]:
    """Only states of at least this `log_weight` matter, so the higher it is, the finer the costs.

    Variables past the graph's own are the helpers of chained factors.
    """
    graph.require_true_weights("finding a best state")
    (tables, cardinalities), prior = tabulate(graph), log_prior(graph, conditions)
    offsets, members = run_starts(cardinalities), tables.members.astype(np.int64)
    firsts = run_starts(np.multiply.reduceat(np.diff(offsets)[members], tables.starts[:-1]))
    losses, peaks = np.zeros(offsets[-1] + firsts[-1]), np.empty(tables.size)
    losses[: len(prior.logs)] = -prior.logs
    total = prior.total_range + _losses(tables, firsts, conditions.beta, losses[offsets[-1] :], peaks)
    if peaks.min(initial=0.0) == -math.inf:
        raise Impossible
    peak = prior.log_scale + math.fsum(peaks.tolist())
    reach = min(total, max(peak - log_weight, 0.0))
    noise = _ROUNDING * (abs(prior.log_scale) + float(np.abs(peaks).sum()) + reach)
    reach, terms = reach * (1 + 2.0**-20) + 2 * noise, tables.size + len(cardinalities)

    costs, scale = np.empty(len(losses), dtype=np.int64), None
    # Losses that are multiples of a divisor but for rounding become exact multiples, so that bounds can be rounded up.
    if (divisor := _common_divisor(losses, reach)) > _SPARED * noise:
        grain = int(_LARGEST_COST * divisor / reach)
        error = terms * _round(losses, divisor, grain, reach, costs)
        if error <= 16 * noise and divisor / grain > _SMALLEST_UNIT:
            scale = Scale(peak, reach, divisor / grain, noise + error, 0, grain)
    if scale is None:
        unit = max(reach / _LARGEST_COST, _SMALLEST_UNIT)
        _round(losses, unit, 1, reach, costs)
        scale = Scale(peak, reach, unit, noise + terms * unit, 2 * terms, 1)
    return network(offsets, costs[: offsets[-1]], tables.starts, members, firsts, costs[offsets[-1] :], 0), scale


def _common_divisor(losses: Floats, reach: float) -> float:
    """A number of which some losses are all nearly multiples, or 0."""
    sample = losses[:: len(losses) // _SAMPLE**2 + 1]
    sample = sample[(sample > 0) & (sample <= reach)]
    if not len(sample):
        return 0.0
    least, parts = float(sample.min()), 1
    if least * RANGE < reach:
        return 0.0
    for ratio in np.unique(sample[:: len(sample) // _SAMPLE + 1] / least).tolist():
        parts = math.lcm(parts, Fraction(ratio).limit_denominator(_FINEST_DIVISOR).denominator)
        if parts > _FINEST_DIVISOR or abs(ratio * parts - round(ratio * parts)) > 1e-6:
            return 0.0
    return least / parts


@kernel
def _losses(tables: Tables, firsts: Ints, beta: float, losses: Floats, peaks: Floats) -> float:
    """Write how far each entry is below its table's peak. Returns the sum of each table's largest finite loss."""
    total = 0.0
    for a in range(len(peaks)):
        logs, out, top, worst = tables.logs[tables.firsts[a] :], losses[firsts[a] : firsts[a + 1]], -np.inf, 0.0
        for n in range(len(out)):
            top = logs[n] if logs[n] > top else top
        for n in range(len(out)):
            out[n] = beta * (top - logs[n]) if logs[n] > -np.inf else np.inf
            worst = out[n] if worst < out[n] < np.inf else worst
        peaks[a], total = beta * top if top > -np.inf else top, total + worst
    return total


@kernel
def _round(losses: Floats, divisor: float, grain: int, reach: float, costs: Ints) -> float:
    """Count `grain` for each `divisor` in a loss, to the nearest. Returns the largest error."""
    error = 0.0
    for n in range(len(losses)):
        multiple = np.rint(losses[n] / divisor) if losses[n] <= reach else 0.0
        costs[n] = np.int64(multiple) * grain if losses[n] <= reach else FORBIDDEN
        miss = abs(losses[n] - multiple * divisor) if losses[n] <= reach else 0.0
        error = miss if miss > error else error
    return error

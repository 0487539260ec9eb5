"""Variables with a choice of two states, as a network, and the best state that one minimum cut of it gives.

Each term's costs are its peak minus its log weights. They are cut off at a ceiling and rounded down to whole units.
That model is nowhere dearer than the true one, and the flow finds its minimum exactly. So no state beats the one
found by more than the *gap*: what the ceiling and the rounding took from the costs that this state pays.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Floats, Indices, Ints
from cavity._core.budget import Budget, ranges
from cavity._core.errors import Impossible
from cavity._core.jit import as_index, inline, kernel
from cavity.inference import cost_model
from cavity.inference.cuts import flow
from cavity.inference.cuts.bonds import Bonds, Form, Weight, corners, group, local_terms
from cavity.inference.cuts.flow import CHUNK, Arcs, Capacities, ends_of, enter, maximum_flow, networks, place, unit_for
from cavity.inference.weights import log_prior
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

BOND_BYTES = flow.BOND_BYTES + flow.CAPACITY_BOND_BYTES + 1
VARIABLE_BYTES = flow.NODE_BYTES + flow.CAPACITY_NODE_BYTES + 48

# Diagonals whose sums agree to this share differ only by rounding, and such a bond couples nothing.
UNCOUPLED = 2.0**-46
# The most that floating-point arithmetic changes a log weight, as a share of the numbers in it, and the same for
# a gap, which is a plain sum of up to 2³¹ terms.
ROUNDING, _GAP_ROUNDING = 2.0**-44, 2.0**-21
# Costs that are too small to be counted may be overlooked if they come to no more than this.
NEGLIGIBLE = 1e-9


class Choices(NamedTuple):
    """The states that y = 0 and y = 1 stand for. They are equal for a variable that has only one."""

    zero: Indices
    one: Indices


class Couplings:
    """`signs` is 1 for a submodular bond, -1 for one that a flip of one end makes so, and 0 for one that is both.

    `largest` and `total` are of the bonds' largest finite costs, and `hard` says whether any cost is infinite.
    """

    def __init__(self, bonds: Bonds, choices: Choices, beta: float) -> None:
        self.bonds, self.choices, self.beta = bonds, choices, beta
        self.signs = np.empty(bonds.size, dtype=np.int8)
        self.largest, self.total, self.hard = 0.0, 0.0, False

    def classify(self, start: int, stop: int, budget: Budget) -> None:
        largest, total, hard = _classify(self.bonds, self.choices, self.beta, self.signs, start, stop)
        self.largest, self.total, self.hard = max(self.largest, largest), self.total + total, self.hard or hard
        budget.spend(cost_model.CLASSIFYING_BOND * (stop - start))


@dataclass(frozen=True)
class Cut:
    """A state, its `cost` and its `gap`. `overlooked` is the sum of all costs that were rounded down to nothing."""

    states: Indices
    cost: float
    gap: float
    unit: float
    overlooked: float


@dataclass(frozen=True)
class BinaryModel:
    """Submodular bonds. `prior[offsets[i] + x]` is the log weight of state x of variable i, with a peak of 0.

    No finite cost is above `largest`, and no state of positive weight costs more than `total`.
    """

    bonds: Bonds
    choices: Choices
    degrees: Indices
    beta: float
    prior: Floats
    offsets: Ints
    largest: float
    total: float
    hard: bool
    peaks: float

    @staticmethod
    def of(graph: FactorGraph, conditions: Conditions, couplings: Couplings, budget: Budget) -> "BinaryModel":
        prior = log_prior(graph, conditions)
        budget.spend(cost_model.PRIOR_ENTRY * len(prior.logs))
        sizes = max(couplings.largest, -float(prior.smallest[0])), couplings.total + prior.total_range
        terms = couplings.bonds, couplings.choices, graph.degrees, conditions.beta, prior.logs, graph.offsets
        return BinaryModel(*terms, *sizes, couplings.hard, local_peaks(graph, conditions))

    def rounding(self, cut: Cut, weight: Weight) -> float:
        """What arithmetic can have changed in the log weight of a cut, and in any bound that follows from it."""
        return ROUNDING * (weight.magnitude + cut.cost + self.peaks) + _GAP_ROUNDING * cut.gap

    @property
    def ceiling(self) -> float:
        """One that changes no finite cost, and at which a broken constraint costs more than all of those."""
        return (4 * self.total or 1.0) if self.hard else self.largest

    def cut(self, ceiling: float, budget: Budget) -> Generator[None, None, Cut]:
        """The minimum of the rounded model. It raises `Impossible` if that shows all states to break a constraint."""
        size, count, unit = len(self.degrees), self.bonds.size, unit_for(ceiling, self.degrees)
        arcs, trees, (capacities,) = networks(self.bonds.ends, self.degrees, 1, budget)
        scale = self.beta, ceiling, unit
        overlooked = sum(
            _enter_priors(self.prior, self.offsets, self.choices, ceiling, unit, capacities.excess, *chunk)
            for chunk in ranges(size, CHUNK)
        )
        for start, stop in ranges(count, CHUNK):
            overlooked += _enter_bonds(self.bonds, self.choices, *scale, arcs, capacities, start, stop)
            budget.spend(cost_model.CUTTING_BOND * (stop - start))
            yield
        yield from maximum_flow(arcs, capacities, trees, budget)

        states, paid = np.empty(size, dtype=np.int32), np.zeros(3)
        reached = trees.reached
        for start, stop in ranges(size, CHUNK):
            paid += _price_priors(self.prior, self.offsets, self.choices, ceiling, unit, reached, states, start, stop)
        for start, stop in ranges(count, CHUNK):
            paid += _price_bonds(self.bonds, self.choices, *scale, reached, start, stop)
        cost, gap, least = paid.tolist()
        if least > 1.5 * self.total:
            raise Impossible
        return Cut(states, cost, gap, unit, overlooked)


def choices_of(graph: FactorGraph, conditions: Conditions, budget: Budget) -> Choices | None:
    """None if the prior leaves some variable more than two states."""
    blocks = (*graph.local, *conditions.likelihoods)
    if not len(conditions.observed) and all(block.log_potentials.min(initial=0.0) > -math.inf for block in blocks):
        if graph.cardinalities.max() > 2:
            return None
        return Choices(np.zeros(graph.size, dtype=np.int32), (graph.cardinalities - 1).astype(np.int32, copy=False))
    allowed, firsts = log_prior(graph, conditions).logs > -math.inf, graph.offsets[:-1]
    budget.spend(2 * cost_model.PRIOR_ENTRY * len(allowed))
    counts = np.add.reduceat(allowed, firsts, dtype=np.int64)
    if counts.min() == 0:
        raise Impossible
    if counts.max() > 2:
        return None
    places, lasts = np.flatnonzero(allowed), counts.cumsum() - 1
    return Choices(*((places[at] - firsts).astype(np.int32) for at in (lasts + 1 - counts, lasts)))


def local_peaks(graph: FactorGraph, conditions: Conditions) -> float:
    """The total size of the one-variable terms' peaks, which shift the prior and leave their rounding in it."""
    return sum(power * _peaks(logs, len(block)) for power, block, logs in local_terms(graph, conditions))


@inline
def _costs(bonds: Bonds, form: Form, choices: Choices, beta: float, e: int) -> tuple[float, float, float, float]:
    i, j = ends_of(bonds.ends, e)
    a, b, c, d = corners(bonds, form, e, choices.zero[i], choices.one[i], choices.zero[j], choices.one[j])
    top = max(max(a, b), max(c, d))
    return _cost(top, a, beta), _cost(top, b, beta), _cost(top, c, beta), _cost(top, d, beta)


@inline
def _cost(top: float, log: float, beta: float) -> float:
    return beta * (top - log) if log > -np.inf else np.inf


@inline
def whole(cost: float, ceiling: float, unit: float) -> int:
    return as_index(min(cost, ceiling) / unit)


@inline
def _rounded(costs: tuple[float, float, float, float], ceiling: float, unit: float) -> tuple[int, int, int, int]:
    """Whole costs. Where they are no longer submodular, the diagonal is lowered, the larger entry first."""
    c01, c10 = whole(costs[1], ceiling, unit), whole(costs[2], ceiling, unit)
    c00, c11 = whole(costs[0], ceiling, unit), whole(costs[3], ceiling, unit)
    most = max(c01 + c10 - min(c00, c11), (c01 + c10) >> 1)
    return min(c00, most), c01, c10, min(c11, most)


@inline
def _corner(costs: tuple[float, float, float, float], first: bool, second: bool) -> float:
    return (costs[3] if second else costs[2]) if first else (costs[1] if second else costs[0])


@inline
def _below(cost: float, limit: float) -> float:
    return cost if cost < limit else 0.0


@kernel
def _peaks(potentials: Floats, count: int) -> float:
    total = 0.0
    for row in range(len(potentials)):
        top = -np.inf
        for x in range(potentials.shape[1]):
            top = max(top, potentials[row, x])
        total += _below(abs(top), np.inf)
    return total if len(potentials) > 1 else total * count


@kernel
def _classify(
    bonds: Bonds, choices: Choices, beta: float, signs: NDArray[np.int8], start: int, stop: int
) -> tuple[float, float, bool]:
    largest, total, hard = 0.0, 0.0, False
    for g in range(len(bonds.forms)):
        form, low, high = group(bonds, g, start, stop)
        for e in range(low, high):
            c00, c01, c10, c11 = _costs(bonds, form, choices, beta, e)
            equal, unequal = c00 + c11, c01 + c10
            signs[place(e)] = as_index(unequal > equal * (1 + UNCOUPLED)) - as_index(equal > unequal * (1 + UNCOUPLED))
            own = max(max(_below(c00, np.inf), _below(c01, np.inf)), max(_below(c10, np.inf), _below(c11, np.inf)))
            largest, total, hard = max(largest, own), total + own, hard | (equal + unequal == np.inf)
    return largest, total, hard


@kernel
def _enter_priors(
    prior: Floats, offsets: Ints, choices: Choices, ceiling: float, unit: float, excess: Ints, start: int, stop: int
) -> float:
    overlooked = 0.0
    for i in range(start, stop):
        zero, one = -prior[offsets[i] + choices.zero[i]], -prior[offsets[i] + choices.one[i]]
        excess[i] = whole(zero, ceiling, unit) - whole(one, ceiling, unit)
        overlooked += _below(zero + one, unit)
    return overlooked


@kernel
def _enter_bonds(
    bonds: Bonds,
    choices: Choices,
    beta: float,
    ceiling: float,
    unit: float,
    arcs: Arcs,
    capacities: Capacities,
    start: int,
    stop: int,
) -> float:
    overlooked = 0.0
    for g in range(len(bonds.forms)):
        form, low, high = group(bonds, g, start, stop)
        for e in range(low, high):
            costs = _costs(bonds, form, choices, beta, e)
            c00, c01, c10, c11 = _rounded(costs, ceiling, unit)
            i, j = ends_of(bonds.ends, e)
            enter(arcs, capacities, e, i, j, c00, c01, c10, c11, 0)
            overlooked += (
                _below(costs[0], unit) + _below(costs[1], unit) + _below(costs[2], unit) + _below(costs[3], unit)
            )
    return overlooked


@kernel
def _price_priors(
    prior: Floats,
    offsets: Ints,
    choices: Choices,
    ceiling: float,
    unit: float,
    bits: NDArray[np.bool_],
    states: Indices,
    start: int,
    stop: int,
) -> tuple[float, float, float]:
    """Read the states off, and return their cost, its gap and the rounded cost."""
    total = gap = least = 0.0
    for i in range(start, stop):
        states[i] = choices.zero[i] + bits[i] * (choices.one[i] - choices.zero[i])
        cost = -prior[offsets[i] + states[i]]
        counted = unit * whole(cost, ceiling, unit)
        total, gap, least = total + cost, gap + (cost - counted), least + counted
    return total, gap, least


@kernel
def _price_bonds(
    bonds: Bonds,
    choices: Choices,
    beta: float,
    ceiling: float,
    unit: float,
    bits: NDArray[np.bool_],
    start: int,
    stop: int,
) -> tuple[float, float, float]:
    total = gap = least = 0.0
    for g in range(len(bonds.forms)):
        form, low, high = group(bonds, g, start, stop)
        for e in range(low, high):
            i, j = ends_of(bonds.ends, e)
            costs, first, second = _costs(bonds, form, choices, beta, e), bits[i], bits[j]
            cost = _corner(costs, first, second)
            if cost > 0:
                counted = unit * _corner(_rounded(costs, ceiling, unit), first, second)
                total, gap, least = total + cost, gap + (cost - counted), least + counted
    return total, gap, least

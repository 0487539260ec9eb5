"""Expansion moves (Boykov, Veksler and Zabih, IEEE PAMI 23, 2001): any set of variables may take one label at once.

The best such move is a minimum cut. Each label keeps its network and its flow, so that its next move enters only the
bonds that have changed, and searches only around them.
"""

import math
from collections.abc import Generator, Iterator
from itertools import cycle, pairwise
from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Bools, Floats, Indices, Ints, frozen
from cavity._core.budget import Budget, ranges
from cavity._core.errors import Impossible
from cavity._core.jit import inline, kernel
from cavity.inference import cost_model
from cavity.inference.cuts import flow
from cavity.inference.cuts.binary import whole
from cavity.inference.cuts.bonds import Bonds, Form, bonds_of, bytes_needed, corners, group, weigh, weigh_bonds
from cavity.inference.cuts.flow import CHUNK, Arcs, Capacities, Trees, ends_of, enter, maximum_flow, unit_for, withdraw
from cavity.inference.incumbent import Incumbent
from cavity.inference.weights import log_prior

METHOD = "expansion moves"

# The bytes of a label's network for a variable, and the least that the moves can do with.
_KEPT_VARIABLE_BYTES = flow.CAPACITY_NODE_BYTES + 5
_BOND_BYTES, _VARIABLE_BYTES = flow.BOND_BYTES + flow.CAPACITY_BOND_BYTES, flow.NODE_BYTES + _KEPT_VARIABLE_BYTES + 32
# A state is weighed and offered once the moves since the last offer have taken this many times as long as that does.
_MOVES_PER_WEIGHING = 8
# The moves start again if the state has become this much cheaper, since smaller costs can then be counted.
_MUCH_CHEAPER = 2.0**20
_GOLDEN = (math.sqrt(5) - 1) / 2


class _Network(NamedTuple):
    """A label's move from the states `entered`, which are -1 at first. `allowed` says who may take the label."""

    capacities: Capacities
    entered: Indices
    allowed: Bools


def expansion_moves(incumbent: Incumbent, budget: Budget) -> Iterator[None] | None:
    """The steps that improve a state until no move does, or None if a factor is on three variables or memory is short.

    They start from the incumbent's state if it has one, and go on from any better one that it gets between steps.
    """
    bonds = bonds_of(incumbent.graph, budget, _BOND_BYTES, _VARIABLE_BYTES)
    return None if bonds is None else _Expansion(incumbent, bonds, budget).steps()


class _Expansion:
    def __init__(self, incumbent: Incumbent, bonds: Bonds, budget: Budget) -> None:
        self.incumbent, self.bonds, self.budget, self.graph = incumbent, bonds, budget, incumbent.graph
        self.states = np.zeros(self.graph.size, dtype=np.int32)
        # The incumbent's state as last seen, and the predicted seconds of the moves that it has not been told of.
        self.seen, self.untold = incumbent.states, 0.0

    def steps(self) -> Iterator[None]:
        graph, budget = self.graph, self.budget
        prior = log_prior(graph, self.incumbent.conditions)
        self.prior = prior.logs
        if self.seen is not None:
            self.states[:] = self.seen
        if not _start(self.prior, graph.offsets, self.seen is not None, self.states):
            raise Impossible
        budget.spend(cost_model.PRIOR_ENTRY * len(self.prior))
        self._offer()
        yield
        costs, total = self._bond_costs()
        ceiling = math.inf
        while True:
            # No term of a better state costs more than all of this one. A broken constraint outweighs all the rest.
            paid = _paid(costs, self.prior, graph.offsets, self.states)
            lower = 2 * paid if paid < math.inf else (2 * (total + prior.total_range) or 1.0)
            if not 0 < lower < ceiling / _MUCH_CHEAPER:
                return
            ceiling = lower
            yield from self._cycles(costs, ceiling)

    def _bond_costs(self) -> tuple[Bonds, float]:
        """The bonds with costs for potentials, and the sum of each bond's largest finite cost."""
        bonds, total = self.bonds, 0.0
        costs, (origins, widths) = np.empty(len(bonds.potentials)), bonds.forms.T[:2]
        runs = pairwise([*(origins + widths * bonds.firsts[:-1]), len(costs)])
        for (start, stop), width, count in zip(runs, widths, np.diff(bonds.firsts), strict=True):
            rows = bonds.potentials[start:stop].reshape(-1, width or stop - start)
            each = _shift(rows, self.incumbent.conditions.beta, costs[start:stop].reshape(rows.shape))
            total += each * int(count // len(rows))
        self.budget.spend(cost_model.PRIOR_ENTRY * len(costs))
        return bonds._replace(potentials=frozen(costs)), total

    def _cycles(self, costs: Bonds, ceiling: float) -> Iterator[None]:
        graph, count = self.graph, int(self.graph.cardinalities.max())
        unit = unit_for(ceiling, graph.degrees)
        costs = costs._replace(potentials=(np.minimum(costs.potentials, ceiling) / unit).astype(np.int64))
        # Labels that are near each other often serve the same variables, so they are taken far apart.
        labels = np.argsort(np.arange(count) * _GOLDEN % 1, kind="stable").tolist()
        size = flow.CAPACITY_BOND_BYTES * costs.size + _KEPT_VARIABLE_BYTES * graph.size
        spare = self.budget.table_memory - bytes_needed(graph, _BOND_BYTES, _VARIABLE_BYTES)
        room, idle = int(min(1 + spare / 2 / (size + 1000), count)), 0
        entered, allowed = np.full((room, graph.size), -1, dtype=np.int32), np.empty((room, graph.size), dtype=np.bool_)
        arcs, trees, capacities = flow.networks(costs.ends, graph.degrees, room, self.budget)
        networks = list(map(_Network, capacities, entered, allowed))
        for label in cycle(labels):
            if self._adopt():
                idle = 0
            if idle == count:
                break
            network = networks[min(label, room - 1)]
            # The labels that there is no room for take turns in the last network.
            if room < count and label >= room - 1:
                network.capacities.excess[:], network.entered[:] = 0, -1
            moved = yield from self._move(label, network, arcs, trees, costs, ceiling, unit)
            idle = 0 if moved else idle + 1
            weighing = cost_model.WEIGHING_FACTOR * (costs.size + graph.size)
            if self.untold > _MOVES_PER_WEIGHING * weighing or (self.untold and idle == count):
                self._offer()
            yield

    def _move(
        self, label: int, network: _Network, arcs: Arcs, trees: Trees, costs: Bonds, ceiling: float, unit: float
    ) -> Generator[None, None, bool]:
        states, terms = self.states, 0
        for start, stop in ranges(len(states), CHUNK):
            terms += _enter_priors(self.prior, self.graph.offsets, ceiling, unit, label, states, network, start, stop)
        if not terms:
            return False
        for start, stop in ranges(costs.size, CHUNK):
            terms += _enter_bonds(costs, arcs, label, states, network, start, stop)
        network.entered[:] = states
        self.budget.spend(
            seconds := cost_model.EXPANSION_MOVE
            + cost_model.EXPANSION_MOVE_BOND * costs.size
            + cost_model.EXPANSION_MOVE_TERM * terms
        )
        yield from maximum_flow(arcs, network.capacities, trees, self.budget)
        movers = np.flatnonzero(trees.reached)
        states[movers] = label
        if self.untold or len(movers):
            self.untold += seconds
        return bool(len(movers))

    def _offer(self) -> None:
        weight = weigh(self.graph, self.incumbent.conditions, self.bonds, self.states, self.budget)
        if self.incumbent.offer(self.states, METHOD, weight.log):
            self.seen = self.incumbent.states
        self.untold = 0.0

    def _adopt(self) -> bool:
        """Go on from a better state that another method has found. Return whether there is one."""
        if self.incumbent.states is not self.seen and self.untold:
            self._offer()
        if (best := self.incumbent.states) is None or best is self.seen:
            return False
        self.seen = self.states[:] = best
        return True


def _paid(costs: Bonds, prior: Floats, offsets: Ints, states: Indices) -> float:
    paid = sum(weigh_bonds(costs, states, *chunk)[1] for chunk in ranges(costs.size, CHUNK))
    return paid - float(prior[offsets[:-1] + states].sum())


@kernel
def _start(prior: Floats, offsets: Ints, keep: bool, states: Indices) -> bool:
    """Give each variable its favourite state, or `keep` one that is allowed. Return whether all have one."""
    for i in range(len(states)):
        if not keep or prior[offsets[i] + states[i]] == -np.inf:
            for x in range(offsets[i + 1] - offsets[i]):
                if prior[offsets[i] + x] == 0:
                    states[i] = x
                    break
            if prior[offsets[i] + states[i]] == -np.inf:
                return False
    return True


@kernel
def _shift(logs: Floats, beta: float, costs: Floats) -> float:
    total = 0.0
    for row in range(len(logs)):
        top, largest = -np.inf, 0.0
        for p in range(logs.shape[1]):
            top = max(top, logs[row, p])
        for p in range(logs.shape[1]):
            costs[row, p] = beta * (top - logs[row, p]) if logs[row, p] > -np.inf else np.inf
            largest = max(largest, costs[row, p] if logs[row, p] > -np.inf else 0.0)
        total += largest
    return total


@kernel
def _enter_priors(
    prior: Floats,
    offsets: Ints,
    ceiling: float,
    unit: float,
    label: int,
    states: Indices,
    network: _Network,
    start: int,
    stop: int,
) -> int:
    count = 0
    for i in range(start, stop):
        before = network.entered[i]
        if before != states[i]:
            first, count = offsets[i], count + 1
            if before < 0:
                before = label
                network.allowed[i] = first + label < offsets[i + 1] and prior[first + label] > -np.inf
            if network.allowed[i]:
                gain = whole(-prior[first + states[i]], ceiling, unit) - whole(-prior[first + before], ceiling, unit)
                network.capacities.excess[i] += gain
    return count


@inline
def _move_costs(costs: Bonds, form: Form, e: int, x: int, new_x: int, y: int, new_y: int) -> tuple[int, int, int, int]:
    """Where a bond is not submodular, one end's moving alone is made dearer. So no move is worse than it seems."""
    c00, c01, c10, c11 = corners(costs, form, e, x, new_x, y, new_y)
    lack = max(c00 + c11 - c01 - c10, 0)
    first = lack if c10 > c01 or (c10 == c01 and (e + new_x) & 1 == 1) else 0
    return c00, c01 + lack - first, c10 + first, c11


@kernel
def _enter_bonds(
    costs: Bonds, arcs: Arcs, label: int, states: Indices, network: _Network, start: int, stop: int
) -> int:
    entered, allowed, count = network.entered, network.allowed, 0
    for g in range(len(costs.forms)):
        form, low, high = group(costs, g, start, stop)
        for e in range(low, high):
            i, j = ends_of(costs.ends, e)
            x, y, sent = entered[i], entered[j], 0
            if x == states[i] and y == states[j]:
                continue
            if x >= 0:
                c00, c01, c10, _ = _move_costs(
                    costs, form, e, x, label if allowed[i] else x, y, label if allowed[j] else y
                )
                sent = withdraw(arcs, network.capacities, e, i, j, c00, c01, c10)
            x, y, count = states[i], states[j], count + 1
            c00, c01, c10, c11 = _move_costs(
                costs, form, e, x, label if allowed[i] else x, y, label if allowed[j] else y
            )
            enter(arcs, network.capacities, e, i, j, c00, c01, c10, c11, sent)
    return count

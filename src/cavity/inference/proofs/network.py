"""A cost function network: the best state as the least sum of whole, non-negative costs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Bools, Indices, Ints, favourite_states
from cavity._core.jit import as_index, inline

# Costs that matter are below `RANGE`, so adding a few of them to `FORBIDDEN`, or taking them from it, is safe.
RANGE, FORBIDDEN = 1 << 58, 1 << 61

# From the states of a reduced network to those of the first.
Lift = Callable[[Indices], Indices]


class Network(NamedTuple):
    """Variable i has the costs `unary[offsets[i] : offsets[i + 1]]`, and is in `tables[links[i] : links[i + 1]]`.

    Table a is on `members[starts[a] : starts[a + 1]]`, with the entries `costs[firsts[a] : firsts[a + 1]]`.
    A state is *live* unless its unary cost is `FORBIDDEN`. The entries of the others mean nothing.
    `floor[0]` is added to every sum, and so is a lower bound.
    """

    offsets: Ints
    unary: Ints
    starts: Ints
    members: Ints
    firsts: Ints
    costs: Ints
    links: Ints
    tables: Ints
    floor: Ints

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    @property
    def lower(self) -> int:
        return int(self.floor[0])

    def favourites(self) -> Indices:
        """Each variable's first state of least cost."""
        return favourite_states(np.negative(self.unary), self.offsets)

    def live_counts(self) -> Ints:
        return np.asarray(np.add.reduceat(self.unary < FORBIDDEN, self.offsets[:-1], dtype=np.int64))

    def live_entries(self) -> int:
        """The entries of the tables that still have a choice, on live states."""
        sizes = np.multiply.reduceat(self.live_counts()[self.members], self.starts[:-1])
        return int(sizes[sizes > 1].sum())

    def tables_within(self, variables: Bools) -> Bools:
        return np.asarray(np.logical_and.reduceat(variables[self.members], self.starts[:-1]))

    def hold(self, variables: Bools, states: Indices) -> None:
        """Leave some variables only their `states`."""
        others = variables.repeat(np.diff(self.offsets))
        others[self.offsets[:-1] + states] = False
        self.unary[others] = FORBIDDEN


def network(offsets: Ints, unary: Ints, starts: Ints, members: Ints, firsts: Ints, costs: Ints, floor: int) -> Network:
    tables = np.arange(len(starts) - 1).repeat(np.diff(starts))[members.argsort(kind="stable")]
    links = run_starts(np.bincount(members, minlength=len(offsets) - 1))
    return Network(offsets, unary, starts, members, firsts, costs, links, tables, np.array([floor], dtype=np.int64))


def run_starts(lengths: Ints | Indices) -> Ints:
    starts = np.zeros(len(lengths) + 1, dtype=np.int64)
    lengths.cumsum(out=starts[1:])
    return starts


@dataclass
class Goal:
    """States are wanted if they cost less than `cutoff`, and a new one must save at least `step`.

    A step may pass over states that are better by `ties`. No state costs less than `lower - doubt`.
    `cost` is that of the last state that went to `receive`.
    """

    cutoff: int
    step: int
    ties: int
    receive: Callable[[Indices], object]
    lower: int = 0
    doubt: int = 0
    cost: int | None = None

    def offer(self, states: Indices, cost: int, lift: Lift) -> None:
        if cost < self.cutoff:
            self.cost, self.cutoff = cost, cost - self.step + 1
            self.receive(lift(states))

    def bound(self, lower: int) -> None:
        """Note a bound on the states that are wanted."""
        self.lower = min(max(self.lower, lower), self.cutoff)

    @property
    def reached(self) -> bool:
        return self.lower >= self.cutoff


@inline
def states_of(net: Network, i: int) -> int:
    return as_index(net.offsets[i + 1] - net.offsets[i])


@inline
def spread_live(net: Network, i: int, stride: int, places: Ints, count: int) -> int:
    """Turn a list of places in a table into one with a slower axis for the live states of i. Returns its length."""
    first, last, length = net.offsets[i], net.offsets[i + 1], count
    lowest = first
    while net.unary[lowest] >= FORBIDDEN and lowest < last - 1:
        lowest += 1
    for n in range(count):
        places[n] += (lowest - first) * stride
    for s in range(lowest + 1, last):
        if net.unary[s] < FORBIDDEN:
            for n in range(count):
                places[length + n] = places[n] + (s - lowest) * stride
            length += count
    return length

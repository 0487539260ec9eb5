"""A smaller network with the same least cost: no forbidden states, no nested tables, no variables of small buckets."""

from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Bools, Floats, Indices, Ints
from cavity._core.budget import Budget
from cavity._core.jit import as_index, inline, kernel
from cavity.inference import cost_model
from cavity.inference.proofs.network import FORBIDDEN, Network, network, run_starts, spread_live, states_of

# No bucket with more entries than this is formed.
_LARGEST_BUCKET = 1 << 14
# A table looks for one that holds it only if it has a variable in no more tables than this.
_MOST_NEIGHBOURS = 64
# Eliminating a variable may make a table this many times as large as those that it replaces.
_GROWTH = 2


class _Groups(NamedTuple):
    """Table a is added into group `homes[a]`, or left out if that is -1.

    Group g is on the variables `members[starts[g] : starts[g + 1]]`, and on `pivots[g]`, unless that is -1.
    Minimising over the pivot leaves `sizes[g]` entries.
    """

    homes: Ints
    starts: Ints
    members: Ints
    pivots: Ints
    sizes: Ints


class Reduction(NamedTuple):
    """The way back from a reduced network. Its variable n was `kept[n]`, and its state s was `names[s]`.

    Each pivot has a run of `choices`: its best state for each entry of its group. The rest have their `defaults`.
    """

    kept: Ints
    offsets: Ints
    names: Ints
    defaults: Indices
    groups: _Groups
    choices: Indices

    def lift(self, states: Indices) -> Indices:
        lifted = self.defaults.copy()
        _lift(self, states, lifted)
        return lifted


def reduced(net: Network, budget: Budget, wanted: Bools | None = None) -> tuple[Network, Reduction]:
    """One round of reductions, on the `wanted` tables. Every variable must have a live state.

    Variables that share no table are eliminated together, each if that makes the network little larger.
    """
    counts, tables = net.live_counts(), len(net.starts) - 1
    hosts = np.arange(tables) if wanted is None else np.where(wanted, np.arange(tables), -1)
    marks, growth = np.full(net.size, -1), np.empty(net.size)
    _find_hosts(net, counts, hosts, marks)
    _weigh_buckets(net, counts, hosts, marks, growth)
    candidates = np.flatnonzero(growth <= _GROWTH)
    room = tables + len(candidates)
    starts, pivots, sizes = np.zeros((3, room + 1), dtype=np.int64)
    groups = _Groups(np.full(tables, -1), starts, np.empty_like(net.members), pivots, sizes)
    count = _form_groups(net, counts, hosts, candidates[growth[candidates].argsort(kind="stable")], marks, groups)
    starts, pivots, sizes = starts[: count + 1], pivots[:count], sizes[:count]

    stays = counts > 1
    stays[pivots[pivots >= 0]] = False
    kept, numbers, arities = np.flatnonzero(stays), stays.cumsum() - 1, np.diff(starts)
    live = np.flatnonzero((net.unary < FORBIDDEN) & stays.repeat(np.diff(net.offsets)))
    defaults = net.favourites()
    floor = net.lower + sum(net.unary[(net.offsets[:-1] + defaults)[counts == 1]].tolist())
    members, firsts = numbers[groups.members[: starts[-1]]], run_starts(sizes[arities > 1])
    small = network(
        run_starts(counts[kept]), net.unary[live], run_starts(arities[arities > 1]),
        members[(arities > 1).repeat(arities)], firsts, np.empty(firsts[-1], dtype=np.int64), min(floor, FORBIDDEN),
    )  # fmt: skip

    groups = _Groups(groups.homes, starts, groups.members, pivots, sizes)
    choices = np.empty(sizes[pivots >= 0].sum(), dtype=np.int32)
    buckets = sizes * np.where(pivots >= 0, counts[pivots], 1)
    places, sums = np.empty((2, buckets.max(initial=1)), dtype=np.int64)
    added = int(buckets[groups.homes[groups.homes >= 0]].sum())
    budget.spend(cost_model.REDUCTION + cost_model.REDUCED_MEMBER * len(net.members) + cost_model.REDUCED_ENTRY * added)
    strides = np.zeros(net.size, dtype=np.int64)
    _fill(net, counts, groups, groups.homes.argsort(kind="stable"), numbers, small, choices, places, sums, strides)
    names = live - net.offsets[kept].repeat(counts[kept])
    return small, Reduction(kept, small.offsets, names, defaults, groups._replace(members=members), choices)


def drop_dominated(net: Network, budget: Budget) -> None:
    """Dead-end elimination: forbid each state that never costs less than its variable's favourite (Goldstein)."""
    places = np.empty(np.diff(net.firsts).max(initial=1), dtype=np.int64)
    _drop_dominated(net, places, np.empty_like(net.unary))
    budget.spend(
        cost_model.DOMINANCE_ENTRY * int(np.diff(net.firsts) @ np.diff(net.starts))
        + cost_model.REDUCED_MEMBER * len(net.members) / 4
    )


@kernel
def _drop_dominated(net: Network, places: Ints, margins: Ints) -> None:
    for i in range(len(net.offsets) - 1):
        first, last = net.offsets[i], net.offsets[i + 1]
        best, open_states = first, 0
        for s in range(first, last):
            best = s if net.unary[s] < net.unary[best] else best
        for s in range(first, last):
            margins[s] = net.unary[s] - net.unary[best] if net.unary[s] < FORBIDDEN and s != best else -FORBIDDEN
            open_states += margins[s] > -FORBIDDEN
        for n in range(net.links[i], net.links[i + 1] if open_states else 0):
            a, count, stride, own = net.tables[n], 1, 1, 1
            places[0] = net.firsts[a]
            for e in range(net.starts[a + 1] - 1, net.starts[a] - 1, -1):
                if net.members[e] == i:
                    own = stride
                else:
                    count = spread_live(net, net.members[e], stride, places, count)
                stride *= states_of(net, net.members[e])
            for s in range(first, last):
                if margins[s] > -FORBIDDEN:
                    least = FORBIDDEN
                    for k in range(count):
                        cost, rival = (
                            net.costs[places[k] + (s - first) * own],
                            net.costs[places[k] + (best - first) * own],
                        )
                        if cost < FORBIDDEN:
                            least = min(least, cost - rival if rival < FORBIDDEN else -2 * FORBIDDEN)
                    margins[s] = min(margins[s] + least, FORBIDDEN)
        for s in range(first, last):
            if margins[s] >= 0:
                net.unary[s] = FORBIDDEN


@kernel
def _find_hosts(net: Network, counts: Ints, hosts: Ints, marks: Ints) -> None:
    """Give each table the widest one that has all of its free variables, or the first of those."""
    for a in range(len(hosts)):
        arity, rarest, degree = 0, 0, _MOST_NEIGHBOURS + 1
        for e in range(net.starts[a], net.starts[a + 1]):
            i = net.members[e]
            if counts[i] > 1:
                marks[i], arity = a, arity + 1
                if net.links[i + 1] - net.links[i] < degree:
                    rarest, degree = i, net.links[i + 1] - net.links[i]
        widest = 0
        for n in range(degree if hosts[a] >= 0 and degree <= _MOST_NEIGHBOURS else 0):
            b, shared, width = net.tables[net.links[rarest] + n], 0, 0
            for e in range(net.starts[b], net.starts[b + 1]):
                shared, width = shared + (marks[net.members[e]] == a), width + (counts[net.members[e]] > 1)
            if hosts[b] >= 0 and shared == arity and width > widest:
                hosts[a], widest = b, width
    for i in range(len(marks)):
        marks[i] = -1


@kernel
def _weigh_buckets(net: Network, counts: Ints, hosts: Ints, marks: Ints, growth: Floats) -> None:
    """The entries of the table that eliminating each variable makes, over those of the tables that it removes."""
    for i in range(len(counts)):
        made, removed, marks[i] = 1.0, 1.0, i
        for n in range(net.links[i], net.links[i + 1]):
            a, size = net.tables[n], 1.0
            for e in range(net.starts[a], net.starts[a + 1] if hosts[a] == a else 0):
                j = net.members[e]
                made, size, marks[j] = made * (counts[j] if marks[j] != i else 1), size * counts[j], i
            removed += size if hosts[a] == a else 0.0
        growth[i] = made / removed if counts[i] > 1 and made * counts[i] <= max(_LARGEST_BUCKET, removed) else np.inf
    for i in range(len(marks)):
        marks[i] = -1


@inline
def _join(net: Network, counts: Ints, a: int, g: int, marks: Ints, groups: _Groups) -> None:
    groups.homes[a] = g
    for e in range(net.starts[a], net.starts[a + 1]):
        i = net.members[e]
        if counts[i] > 1 and marks[i] != g:
            groups.members[groups.starts[g + 1]], marks[i] = i, g
            groups.starts[g + 1] += 1
            groups.sizes[g] *= counts[i]


@kernel
def _form_groups(net: Network, counts: Ints, hosts: Ints, candidates: Ints, marks: Ints, groups: _Groups) -> int:
    g = as_index(0)
    for k in range(len(candidates)):
        i, taken = candidates[k], False
        for n in range(net.links[i], net.links[i + 1]):
            taken |= groups.homes[net.tables[n]] >= 0
        if not taken:
            groups.pivots[g], groups.sizes[g], groups.starts[g + 1], marks[i] = i, 1, groups.starts[g], g
            for n in range(net.links[i], net.links[i + 1]):
                if hosts[net.tables[n]] == net.tables[n]:
                    _join(net, counts, net.tables[n], g, marks, groups)
            g += 1
    for a in range(len(hosts)):
        if hosts[a] == a and groups.homes[a] < 0:
            groups.pivots[g], groups.sizes[g], groups.starts[g + 1] = -1, 1, groups.starts[g]
            _join(net, counts, a, g, marks, groups)
            g += 1
    for a in range(len(hosts)):
        groups.homes[a] = groups.homes[hosts[a]] if hosts[a] >= 0 else -1
    return g


@inline
def _add_table(net: Network, a: int, scope: Ints, pivot: int, strides: Ints, places: Ints, sums: Ints) -> None:
    """Add a table's live entries to those of a group, whose pivot is the slowest axis."""
    places[0], stride, count = net.firsts[a], 1, as_index(1)
    for e in range(net.starts[a + 1] - 1, net.starts[a] - 1, -1):
        i = net.members[e]
        if strides[i] < 0:
            strides[i] = stride
        else:
            spread_live(net, i, stride, places, count)
        stride *= states_of(net, i)
    for k in range(len(scope) - 1, -2 if pivot >= 0 else -1, -1):
        i = scope[k] if k >= 0 else pivot
        count, strides[i] = spread_live(net, i, max(strides[i], 0), places, count), -1
    for n in range(count):
        sums[n] = min(sums[n] + net.costs[places[n]], FORBIDDEN)


@kernel
def _fill(
    net: Network, counts: Ints, groups: _Groups, by_home: Ints, numbers: Ints, small: Network, choices: Indices,
    places: Ints, sums: Ints, strides: Ints,
) -> None:  # fmt: skip
    """A stride of -1 marks a free variable. Groups on under two variables go into unary costs, or the floor."""
    for i in range(len(counts)):
        strides[i] = -1 if counts[i] > 1 else 0
    turn = chosen = written = 0
    for g in range(len(groups.pivots)):
        scope, pivot, size = groups.members[groups.starts[g] : groups.starts[g + 1]], groups.pivots[g], groups.sizes[g]
        for n in range(size * (counts[pivot] if pivot >= 0 else 1)):
            sums[n] = 0
        while turn < len(by_home) and groups.homes[by_home[turn]] <= g:
            if groups.homes[by_home[turn]] == g:
                _add_table(net, by_home[turn], scope, pivot, strides, places, sums)
            turn += 1
        if pivot >= 0:
            layer = 0
            for x in range(states_of(net, pivot)):
                own = net.unary[net.offsets[pivot] + x]
                for n in range(size if own < FORBIDDEN else 0):
                    if layer == 0 or sums[layer + n] + own < sums[n]:
                        sums[n], choices[chosen + n] = min(sums[layer + n] + own, FORBIDDEN), x
                layer += size if own < FORBIDDEN else 0
            chosen += size
        if len(scope) > 1:
            for n in range(size):
                small.costs[written + n] = sums[n]
            written += size
        else:
            target = small.unary[small.offsets[numbers[scope[0]]] :] if len(scope) else small.floor[0:]
            for n in range(size):
                target[n] = min(target[n] + sums[n], FORBIDDEN)


@kernel
def _lift(back: Reduction, states: Indices, lifted: Indices) -> None:
    groups, chosen = back.groups, 0
    for n in range(len(back.kept)):
        lifted[back.kept[n]] = back.names[back.offsets[n] + states[n]]
    for g in range(len(groups.pivots)):
        if groups.pivots[g] >= 0:
            place = 0
            for e in range(groups.starts[g], groups.starts[g + 1]):
                n = groups.members[e]
                place = place * (back.offsets[n + 1] - back.offsets[n]) + states[n]
            lifted[groups.pivots[g]], chosen = back.choices[chosen + place], chosen + groups.sizes[g]

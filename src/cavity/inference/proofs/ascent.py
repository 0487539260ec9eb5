"""Dual block-coordinate ascent, in place. No step changes the cost of a state that is below the cutoff.

A table takes in the unary costs of its variables, gives its least entry to the floor, and hands its min-marginals
back in equal shares, and then whatever it can still spare (the handshake of MPLP++). An entry or a state whose cost
alone closes the gap between the floor and the cutoff is forbidden.
"""

from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Bools, Indices, Ints
from cavity._core.jit import as_index, inline, kernel, separate
from cavity.inference.proofs.network import FORBIDDEN, Network, states_of

# The places in `Ascent.now`.
CUTOFF, HEAD, WAITING, WORK, STAMP, SAVED, DROPPED = range(7)

# The work for an update, beside one unit for each entry and axis.
_UPDATE_WORK = 40
# A table on two variables goes row by row if its rows are this long.
_LONG_ROW = 8


class Ascent(NamedTuple):
    """Tables wait in the ring `queue`. One is copied to `trail` before it changes, unless it has the present stamp.

    `favourites` has each variable's cheapest state, and `slack` each table's entry there, as of the last `decode`.
    """

    now: Ints
    queue: Ints
    queued: Bools
    stamps: Ints
    trail: Ints
    favourites: Indices
    slack: Ints
    # An update's live entries, with their states packed in `codes`, and what goes back to each state.
    places: Ints
    values: Ints
    codes: Ints
    shifts: Ints
    least: Ints
    given: Ints


def ascent_of(net: Network, cutoff: int, trail: int = 0) -> Ascent:
    """Every table starts in the queue."""
    count, longest = len(net.starts) - 1, int(np.diff(net.firsts).max(initial=1))
    now = np.zeros(7, dtype=np.int64)
    now[CUTOFF], now[WAITING] = cutoff, count
    stamps, slack = np.zeros((2, count), dtype=np.int64)
    places, values, codes, least = np.empty((4, longest), dtype=np.int64)
    return Ascent(
        now, np.arange(count), np.ones(count, dtype=np.bool_), stamps, np.empty(trail, dtype=np.int64),
        np.zeros(net.size, dtype=np.int32), slack, places, values, codes,
        np.empty(np.diff(net.starts).max(initial=0) + 1, dtype=np.int64), least, np.empty_like(net.unary),
    )  # fmt: skip


@kernel
def ascend(net: Network, run: Ascent, work: int) -> int:
    """Update waiting tables until so much work is done. Returns the cost of the favourite states."""
    for i in range(len(net.offsets) - 1):
        normalise(net, run, i)
    stop = run.now[WORK] + work
    while run.now[WAITING] and run.now[WORK] < stop and net.floor[0] < run.now[CUTOFF]:
        update_next(net, run, as_index(0))
    return decode(net, run)


@kernel
def cost_of(net: Network, states: Indices, slack: Ints) -> int:
    """The cost of a state, or `FORBIDDEN`. Each table's part goes in `slack`."""
    return _weigh(net, states, slack)


@inline
def decode(net: Network, run: Ascent) -> int:
    """Fill in `favourites` and `slack`, and return the cost of that state."""
    for i in range(len(net.offsets) - 1):
        best = net.offsets[i]
        for s in range(best + 1, net.offsets[i + 1]):
            best = s if net.unary[s] < net.unary[best] else best
        run.favourites[i] = best - net.offsets[i]
    run.now[WORK] += (len(net.unary) + len(net.members)) // 2
    return _weigh(net, run.favourites, run.slack)


@inline
def _weigh(net: Network, states: Indices, slack: Ints) -> int:
    total = net.floor[0]
    for i in range(len(states)):
        total = min(total + net.unary[net.offsets[i] + states[i]], FORBIDDEN)
    for a in range(len(slack)):
        place = 0
        for e in range(net.starts[a], net.starts[a + 1]):
            place = place * states_of(net, net.members[e]) + states[net.members[e]]
        slack[a] = net.costs[net.firsts[a] + place]
        total = min(total + slack[a], FORBIDDEN)
    return as_index(total)


@inline
def normalise(net: Network, run: Ascent, i: int) -> None:
    """Move a variable's least cost to the floor, and forbid the states that are too dear."""
    least = FORBIDDEN
    for s in range(net.offsets[i], net.offsets[i + 1]):
        least = min(least, net.unary[s])
    gap = run.now[CUTOFF] - net.floor[0]
    for s in range(net.offsets[i], net.offsets[i + 1]):
        net.unary[s] = net.unary[s] - least if net.unary[s] < gap else FORBIDDEN
    net.floor[0] = min(net.floor[0] + least, FORBIDDEN)


@inline
def wake(net: Network, run: Ascent, i: int) -> None:
    """Queue the tables of a variable."""
    for n in range(net.links[i], net.links[i + 1]):
        a = net.tables[n]
        if not run.queued[a]:
            place = run.now[HEAD] + run.now[WAITING]
            run.queue[place - len(run.queue) if place >= len(run.queue) else place], run.queued[a] = a, True
            run.now[WAITING] += 1
    run.now[WORK] += (net.links[i + 1] - net.links[i]) // 2


@inline
def dequeue(run: Ascent) -> int:
    a = run.queue[run.now[HEAD]]
    run.now[HEAD] = run.now[HEAD] + 1 if run.now[HEAD] + 1 < len(run.queue) else 0
    run.now[WAITING] -= 1
    return as_index(a)


@inline
def copy(source: Ints, target: Ints, count: int) -> None:
    for n in range(count):
        target[n] = source[n]


@separate
def update_next(net: Network, run: Ascent, tolerance: int) -> None:
    """Update the first table in the queue, and wake the variables whose costs move by more than `tolerance`."""
    a = dequeue(run)
    table, size = net.costs[net.firsts[a] :], net.firsts[a + 1] - net.firsts[a]
    if run.stamps[a] != run.now[STAMP]:
        copy(table, run.trail[run.now[SAVED] :], size)
        run.trail[run.now[SAVED] + size], run.stamps[a] = a, run.now[STAMP]
        run.now[SAVED] += size + 1
    scope, gap = net.members[net.starts[a] : net.starts[a + 1]], run.now[CUTOFF] - net.floor[0]
    if len(scope) == 2 and states_of(net, scope[1]) >= _LONG_ROW:
        gain = _share_rows(net, run, table, scope[0], scope[1], gap)
    else:
        gain = _share_entries(net, run, table, scope, gap)
    net.floor[0] = min(net.floor[0] + gain, FORBIDDEN)
    for k in range(len(scope) if gain < gap else 0):
        moved = False
        for s in range(net.offsets[scope[k]], net.offsets[scope[k] + 1]):
            old, new = net.unary[s], run.given[s] if run.given[s] < gap - gain else FORBIDDEN
            # A change to a dear state matters less.
            moved |= abs(new - old) > tolerance + (min(new, old) >> 2)
            run.now[DROPPED] += new - old > FORBIDDEN // 2
            net.unary[s] = new
        if moved:
            wake(net, run, scope[k])
    run.queued[a] = False
    run.now[WORK] += _UPDATE_WORK


@inline
def _share_entries(net: Network, run: Ascent, table: Ints, scope: Ints, gap: int) -> int:
    """Leave the new unary costs in `given`, and return what the floor gains."""
    places, values, codes, least = run.places, run.values, run.codes, run.least
    places[0] = values[0] = codes[0] = run.shifts[0] = 0
    count, stride, arity, free, choosing = 1, 1, len(scope), 0, 0
    for k in range(arity):
        first, states = net.offsets[scope[arity - 1 - k]], states_of(net, scope[arity - 1 - k])
        shift, length, lowest = run.shifts[k], count, -1
        for x in range(states):
            cost = net.unary[first + x]
            run.given[first + x] = 0 if cost < gap else FORBIDDEN
            if cost < gap and lowest < 0:
                lowest = x
            elif cost < gap:
                for n in range(count):
                    places[length + n], codes[length + n] = places[n] + x * stride, codes[n] | (x << shift)
                    values[length + n] = min(values[n] + cost, FORBIDDEN)
                length += count
        if lowest < 0:
            return FORBIDDEN
        for n in range(count):
            places[n], codes[n] = places[n] + lowest * stride, codes[n] | (lowest << shift)
            values[n] = min(values[n] + net.unary[first + lowest], FORBIDDEN)
        free, choosing = free + (length > count), choosing | (as_index(length > count) << k)
        count, stride, bits = length, stride * states, 0
        while (1 << bits) < states:
            bits += 1
        run.shifts[k + 1] = shift + bits

    kept, gain = 0, FORBIDDEN
    for n in range(count):
        place, value = places[n], table[places[n]] + values[n]
        places[kept], values[kept], codes[kept], table[place] = place, value, codes[n], FORBIDDEN
        kept, gain = kept + (value < gap), min(gain, value)
    run.now[WORK] += count + (kept + 8) * free
    if gain >= gap:
        return FORBIDDEN

    # Out along the axes with shares of 1/free, 1/(free - 1), ..., 1, and back with all that is left.
    for turn in range(2 * arity - 1):
        k = turn if turn < arity else 2 * arity - 2 - turn
        if (choosing >> k) & 1 and (turn < arity or choosing >> (k + 1)):
            first, states = net.offsets[scope[arity - 1 - k]], states_of(net, scope[arity - 1 - k])
            shift, mask = run.shifts[k], (1 << (run.shifts[k + 1] - run.shifts[k])) - 1
            for x in range(states):
                least[x] = FORBIDDEN
            for n in range(kept):
                x = (codes[n] >> shift) & mask
                least[x] = min(least[x], values[n])
            for x in range(states):
                if least[x] < FORBIDDEN:
                    # Rounding may make a share a little smaller, but never larger than the whole.
                    spare = least[x] - gain
                    least[x] = as_index(spare * (1.0 / free)) if free > 1 else spare
                run.given[first + x] = min(run.given[first + x] + least[x], FORBIDDEN)
            for n in range(kept):
                values[n] -= least[(codes[n] >> shift) & mask]
            free -= 1
    for n in range(kept):
        table[places[n]] = values[n] - gain
    return gain


@inline
def _share_rows(net: Network, run: Ascent, table: Ints, i: int, j: int, gap: int) -> int:
    """The same for a matrix, in loops that the compiler turns into vector code."""
    rows, width = states_of(net, i), states_of(net, j)
    down, across = net.unary[net.offsets[i] :], net.unary[net.offsets[j] :]
    to_rows, to_columns, gain = run.given[net.offsets[i] :], run.given[net.offsets[j] :], FORBIDDEN
    for y in range(width):
        to_columns[y] = FORBIDDEN
    for x in range(rows):
        row, own, least = table[x * width :], down[x], FORBIDDEN
        if own < gap:
            for y in range(width):
                least = min(least, row[y] + across[y])
            least = min(least + own, FORBIDDEN)
            run.now[WORK] += 4
        to_rows[x], gain = least if least < gap else FORBIDDEN, min(gain, least)
    if gain >= gap:
        return FORBIDDEN
    for x in range(rows):
        if to_rows[x] < gap:
            to_rows[x] = (to_rows[x] - gain) >> 1
            row, room, change = table[x * width :], gap - down[x], down[x] - gain - to_rows[x]
            for y in range(width):
                value = row[y] + across[y]
                value = value + change if value < room else FORBIDDEN
                row[y], to_columns[y] = value, min(to_columns[y], value)
    for x in range(rows):
        if to_rows[x] < gap:
            row, least = table[x * width :], FORBIDDEN
            for y in range(width):
                value = row[y] - to_columns[y] if row[y] < FORBIDDEN else FORBIDDEN
                row[y], least = value, min(least, value)
            for y in range(width if least > 0 else 0):
                row[y] = row[y] - least if row[y] < FORBIDDEN else FORBIDDEN
            to_rows[x] += least
            run.now[WORK] += 8 + width // 2
    return gain

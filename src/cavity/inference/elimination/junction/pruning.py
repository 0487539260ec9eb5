"""Ruling out states that no table allows, and cutting tables down to the states that remain."""

import math
from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Bools, Floats, Indices, Ints, Records
from cavity._core.errors import Impossible
from cavity._core.jit import inline, kernel
from cavity.inference.elimination.junction.tables import Tables

# Pruning is only a saving, so by default it stops after this many passes over the tables.
_PASSES = 30


class Domains(NamedTuple):
    """Variable i may be in the states `kept[offsets[i] : offsets[i] + counts[i]]`."""

    offsets: Ints
    kept: Indices
    counts: Ints


def domains_of(offsets: Ints, allowed: Bools) -> Domains:
    kept, counts = np.zeros(len(allowed), dtype=np.int32), np.zeros(len(offsets) - 1, dtype=np.int64)
    if (empty := _list_states(offsets, allowed, kept, counts)) >= 0:
        raise Impossible(empty)
    return Domains(offsets, kept, counts)


def prune(tables: Tables, domains: Domains, passes: int = _PASSES) -> None:
    """Remove, in place, each state that some table gives no weight together with states still allowed."""
    hard, firsts, size = tables.has_zeros.nonzero()[0], tables.firsts, len(domains.counts)
    if not len(hard):
        return
    largest = (firsts[1:] - firsts[:-1]).max(initial=len(tables.logs) - firsts[-1])
    box, live, strides = np.empty(largest, np.int64), np.empty(largest, np.bool_), np.empty(size, np.int64)
    # Every variable counts as changed at the first tick, and every table as checked before it.
    changed, checked, clock = np.ones(size, dtype=np.int64), np.zeros(tables.size, dtype=np.int64), 1
    for turn in range(passes):
        before, order = clock, hard[::-1].copy() if turn % 2 else hard
        clock = _revise(tables, domains, order, changed, checked, clock, strides, box, live)
        if clock < 0:
            raise Impossible(~clock)
        if clock == before:
            break


@kernel
def _list_states(offsets: Ints, allowed: Bools, kept: Indices, counts: Ints) -> int:
    """Return the first variable that has no state, or -1."""
    for i in range(len(counts)):
        for s in range(offsets[i], offsets[i + 1]):
            if allowed[s]:
                kept[offsets[i] + counts[i]] = s - offsets[i]
                counts[i] += 1
        if counts[i] == 0:
            return i
    return -1


@inline
def _locate(tables: Tables, domains: Domains, a: int, axes: Indices, strides: Ints, box: Ints) -> int:
    """List where the allowed entries of table a lie, with `axes` in that order and others at their first state."""
    box[0], stride = tables.firsts[a], 1
    for n in range(tables.starts[a + 1] - 1, tables.starts[a] - 1, -1):
        i = tables.members[n]
        box[0] += stride * domains.kept[domains.offsets[i]]
        strides[i], stride = stride, stride * (domains.offsets[i + 1] - domains.offsets[i])
    size = 1
    for j in range(len(axes) - 1, -1, -1):
        states = domains.kept[domains.offsets[axes[j]] :]
        for x in range(1, domains.counts[axes[j]]):
            copy, shift = box[x * size :], (states[x] - states[0]) * strides[axes[j]]
            for n in range(size):
                copy[n] = box[n] + shift
        size *= domains.counts[axes[j]]
    return size


@kernel
def _revise(
    tables: Tables,
    domains: Domains,
    order: Ints,
    changed: Ints,
    checked: Ints,
    clock: int,
    strides: Ints,
    box: Ints,
    live: Bools,
) -> int:
    """Check the tables whose variables changed since their last check. Return the clock, or ~i if i has no state."""
    for turn in range(len(order)):
        a = order[turn]
        scope, due = tables.members[tables.starts[a] : tables.starts[a + 1]], False
        for j in range(len(scope)):
            due |= changed[scope[j]] > checked[a]
        if not due:
            continue
        size = _locate(tables, domains, a, scope, strides, box)
        for n in range(size):
            live[n] = tables.logs[np.uint64(box[n])] > -math.inf
        # Read the first axis's supported states off its slices, merge the slices, and go on to the next axis.
        for j in range(len(scope)):
            i, left = scope[j], 0
            states, size = domains.kept[domains.offsets[i] :], size // domains.counts[i]
            for x in range(domains.counts[i]):
                part, supported = live[x * size :], False
                for n in range(size):
                    supported |= part[n]
                    live[n] |= part[n]
                states[left] = states[x]
                left += supported
            if left == 0:
                return int(-1 - i)
            if left < domains.counts[i]:
                clock += 1
                domains.counts[i], changed[i] = left, clock
        checked[a] = clock
    return clock


@kernel
def cut_down(
    tables: Tables,
    domains: Domains,
    beta: float,
    targets: Records,
    axes: Indices,
    strides: Ints,
    origins: Ints,
    entries: Floats,
    shifts: Floats,
    leasts: Floats,
) -> None:
    """Copy each table's allowed entries to its target, as β × (log weight - the largest), and note where from."""
    for a in range(len(targets)):
        target = targets[a]
        box, out = origins[target.offset :], entries[target.offset :]
        size = _locate(tables, domains, a, axes[target.scope : target.scope + target.axes], strides, box)
        top, least = -math.inf, 0.0
        for n in range(size):
            out[n] = tables.logs[np.uint64(box[n])]
            top = out[n] if out[n] > top else top
        for n in range(size):
            shifted = beta * (out[n] - top) if out[n] > -math.inf else 0.0
            out[n], least = shifted if out[n] > -math.inf else -math.inf, shifted if shifted < least else least
        shifts[a], leasts[a] = beta * top if top > -math.inf else top, least

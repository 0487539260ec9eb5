"""Hybrid best-first branch and bound: short depth-first dives, each from the open node with the lowest bound."""

import heapq
from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Floats, Indices, Ints
from cavity._core.jit import as_index, inline, kernel
from cavity.inference.proofs.ascent import (
    CUTOFF,
    DROPPED,
    SAVED,
    STAMP,
    WAITING,
    WORK,
    Ascent,
    ascent_of,
    copy,
    decode,
    dequeue,
    normalise,
    update_next,
    wake,
)  # fmt: skip
from cavity.inference.proofs.network import FORBIDDEN, Goal, Lift, Network

# The trail holds this many copies of the network, if that is within these numbers of entries, and never under two.
_COPIES, _LONGEST_TRAIL = 200, 1 << 21
# Once the open nodes take this much memory, the search goes depth first. Each takes these bytes, and its path.
_OPEN_BYTES, _NODE_BYTES = 32e6, 250
# In a node, a variable wakes its tables if its costs move by this share of the gap. The updates end after so many
# rounds that drop no state and close under the last share of the gap.
_WAKING, _IDLE_ROUNDS, _PROGRESS = 0.02, 3, 0.05
# The weight of the latest dive in the mean depth.
_RECENT = 0.25


class _Node(NamedTuple):
    """The decisions `path[:-height]`, and then `last`. Decision 2s + 1 takes the state s, and 2s forbids it."""

    lower: int
    height: int
    number: int
    path: Ints
    last: int


class _Dive(NamedTuple):
    """For each depth: the decision, and the floor and the trail's length before it.

    `gains` and `trials` add up, for taking and for forbidding a state of each variable, the shares of the gap closed.
    """

    path: Ints
    floors: Ints
    marks: Ints
    owners: Ints
    gains: Floats
    trials: Floats
    best: Indices
    # The cost of `best`, and how many nodes have been closed.
    found: Ints


class Branching:
    """A search of a network, which every dive leaves as it was. `lift` turns its states into the goal's.

    `memory` is the bytes that it may take beyond two copies of the network. `depth` is where recent dives have stopped.
    """

    def __init__(self, net: Network, goal: Goal, lift: Lift, memory: float) -> None:
        self._net, self._goal, self._lift, self._room = net, goal, lift, min(memory / 2, _OPEN_BYTES)
        level = len(net.costs) + len(net.starts) + len(net.unary)
        self._run = ascent_of(net, goal.cutoff, max(2 * level, int(min(_COPIES * level, _LONGEST_TRAIL, memory / 16))))
        path, floors, marks = np.zeros((3, len(net.unary) + 1), dtype=np.int64)
        owners, (gains, trials) = np.arange(net.size).repeat(np.diff(net.offsets)), np.zeros((2, 2 * net.size + 2))
        best = np.zeros(net.size, dtype=np.int32)
        self._dive = _Dive(path, floors, marks, owners, gains, trials, best, np.zeros(2, dtype=np.int64))
        self._heap, self._stack, self._count = [_Node(net.lower, 0, 0, path[:0], 0)], list[_Node](), 0
        self.depth = 0.0

    def dive(self, work: int) -> int:
        """Search below one open node for about so much work, tell the goal what came of it, and return the work."""
        run, dive, goal = self._run, self._dive, self._goal
        node = self._stack.pop() if self._stack else heapq.heappop(self._heap)
        given = -node.height
        dive.path[:given], dive.path[max(given - 1, 0)] = node.path[:given], node.last
        run.now[CUTOFF], run.now[WORK], dive.found[:] = goal.cutoff, 0, (FORBIDDEN, 0)
        depth = _search(self._net, run, dive, given, goal.step, work) if node.lower < goal.cutoff else -1
        goal.offer(dive.best, int(dive.found[0]), self._lift)
        if depth >= 0:
            path, self.depth = dive.path[:depth].copy(), self.depth + _RECENT * (depth - self.depth)
            lowers = np.maximum(dive.floors[given : depth + 1], node.lower).tolist()
            full = len(self._heap) * (_NODE_BYTES + path.nbytes) > self._room
            for length, decision in enumerate(path[given:].tolist(), given + 1):
                if decision & 1:
                    self._open(lowers[length - given - 1], path, length, decision - 1, at_once=full)
            # A dive that has not reached the bottom goes on, since states are found there.
            self._open(lowers[-1], path, depth, int(path[-1]), at_once=full or not dive.found[1])
        goal.bound(min([FORBIDDEN, *(node.lower for node in self._heap[:1] + self._stack)]))
        return int(run.now[WORK])

    def _open(self, lower: int, path: Ints, length: int, last: int, *, at_once: bool) -> None:
        self._count += 1
        node = _Node(lower, -length, self._count, path, last)
        if at_once:
            self._stack.append(node)
        elif lower < self._goal.cutoff:
            heapq.heappush(self._heap, node)


@kernel
def _search(net: Network, run: Ascent, dive: _Dive, given: int, step: int, work: int) -> int:
    """Search below the first `given` decisions. Returns the depth at which it stopped, or -1 if nothing is left."""
    root, depth, level = net.floor[0], given, len(net.costs) + len(net.starts) + len(net.unary)
    _branch(net, run)
    for n in range(given):
        _decide(net, run, dive, dive.path[n])
    while True:
        _propagate(net, run, 2 * work)
        if depth > given:
            _learn(net, run, dive, depth - 1)
        chosen = -1
        if net.floor[0] < run.now[CUTOFF]:
            cost = decode(net, run)
            if cost < run.now[CUTOFF]:
                dive.found[0], run.now[CUTOFF] = cost, cost - step + 1
                for i in range(len(dive.best)):
                    dive.best[i] = run.favourites[i]
            chosen = _choose(net, run, dive)
        if chosen >= 0:
            dive.floors[depth], dive.marks[depth] = net.floor[0], run.now[SAVED]
            if depth > given and (run.now[WORK] > work or run.now[SAVED] + level > len(run.trail)):
                break
            dive.path[depth], depth = 2 * chosen + 1, depth + 1
        else:
            dive.found[1] += 1
            while depth > given and (dive.path[depth - 1] & 1 == 0 or dive.floors[depth - 1] >= run.now[CUTOFF]):
                depth -= 1
            if depth == given:
                depth = -1
                break
            _undo(net, run, dive.marks[depth - 1], dive.floors[depth - 1])
            dive.path[depth - 1] -= 1
        _branch(net, run)
        _decide(net, run, dive, dive.path[depth - 1])
    _undo(net, run, as_index(0), root)
    return depth


@inline
def _branch(net: Network, run: Ascent) -> None:
    """Save the unary costs, and have each table saved before it next changes."""
    copy(net.unary, run.trail[run.now[SAVED] :], len(net.unary))
    run.trail[run.now[SAVED] + len(net.unary)] = -1
    run.now[SAVED] += len(net.unary) + 1
    run.now[STAMP] += 1


@inline
def _undo(net: Network, run: Ascent, mark: int, floor: int) -> None:
    while run.now[SAVED] > mark:
        a = run.trail[run.now[SAVED] - 1]
        target = net.unary[0:] if a < 0 else net.costs[net.firsts[a] : net.firsts[a + 1]]
        run.now[SAVED] -= len(target) + 1
        run.now[WORK] += 4 + len(target) // 4
        copy(run.trail[run.now[SAVED] :], target, len(target))
    while run.now[WAITING]:
        run.queued[dequeue(run)] = False
    net.floor[0] = floor


@inline
def _decide(net: Network, run: Ascent, dive: _Dive, decision: int) -> None:
    state, taken = decision >> 1, decision & 1 == 1
    i = dive.owners[state]
    for s in range(net.offsets[i], net.offsets[i + 1]):
        if (s == state) != taken:
            net.unary[s] = FORBIDDEN
    normalise(net, run, i)
    wake(net, run, i)


@inline
def _propagate(net: Network, run: Ascent, work: int) -> None:
    """Update the waiting tables round after round, while states drop out or the gap closes quickly."""
    idle, mark, stop = 0, net.floor[0], run.now[WORK] + work
    while run.now[WAITING] and idle < _IDLE_ROUNDS and net.floor[0] < run.now[CUTOFF]:
        gap, dropped = run.now[CUTOFF] - net.floor[0], run.now[DROPPED]
        for _ in range(run.now[WAITING]):
            if net.floor[0] >= run.now[CUTOFF] or run.now[WORK] > stop:
                return
            update_next(net, run, as_index(gap * _WAKING))
        if net.floor[0] - mark > gap * _PROGRESS:
            idle, mark = 0, net.floor[0]
        elif run.now[DROPPED] == dropped:
            idle += 1


@inline
def _learn(net: Network, run: Ascent, dive: _Dive, depth: int) -> None:
    """Note the share of the gap that a decision closed, for its variable and for the mean of all."""
    before, taken = dive.floors[depth], dive.path[depth] & 1
    share = min((net.floor[0] - before) / max(run.now[CUTOFF] - before, 1), 1.0)
    for place in (2 * dive.owners[dive.path[depth] >> 1] + taken, len(dive.gains) - 2 + taken):
        dive.gains[place] += share
        dive.trials[place] += 1


@inline
def _choose(net: Network, run: Ascent, dive: _Dive) -> int:
    """The state to branch on, or -1 if the favourite states are the best that the node has.

    Of the variables with a choice in a table that costs something, it takes the one with the largest product of its
    degree and its two mean gains. A variable's first trial is the mean of all.
    """
    gap, chosen, highest, gains, trials = run.now[CUTOFF] - net.floor[0], -1, -1.0, dive.gains, dive.trials
    usual_out, usual_in = (gains[-2] + 0.1) / (trials[-2] + 1), (gains[-1] + 0.1) / (trials[-1] + 1)
    for a in range(len(run.slack) if gap > 0 else 0):
        for e in range(net.starts[a], net.starts[a + 1] if run.slack[a] else 0):
            i = net.members[e]
            score = (gains[2 * i] + usual_out) * (gains[2 * i + 1] + usual_in) * (net.links[i + 1] - net.links[i])
            score /= (trials[2 * i] + 1) * (trials[2 * i + 1] + 1)
            favourite = net.offsets[i] + run.favourites[i]
            for s in range(net.offsets[i], net.offsets[i + 1] if score > highest else 0):
                if s != favourite and net.unary[s] < gap:
                    chosen, highest = favourite, score
    run.now[WORK] += len(run.slack)
    return chosen

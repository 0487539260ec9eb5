"""The least cost of a network: tighten and shrink it, and then branch, split it and solve parts of it, in turns."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from cavity._core.arrays import Bools, Indices
from cavity._core.budget import Budget
from cavity.inference import cost_model
from cavity.inference.proofs.ascent import CUTOFF, WAITING, WORK, ascend, ascent_of, cost_of
from cavity.inference.proofs.branching import Branching
from cavity.inference.proofs.narrow import solve_if_narrow
from cavity.inference.proofs.network import FORBIDDEN, Goal, Lift, Network
from cavity.inference.proofs.reduction import Reduction, drop_dominated, reduced

# The seconds of the first turn of branching, each later one being twice the last, and of the longest call of a kernel.
_FIRST_TURN, _LONGEST_CALL = 4e-3, 0.02
# A dive gets this share of its turn. The undecided region gets the second, and a junction tree the third.
_DIVE, _REGION, _JUNCTION_TREE = 1 / 8, 0.5, 2.0
# A junction tree is planned again once it is under this many times too slow, since a longer search may cheapen it.
_WITHIN_REACH = 8
# A region is given up once it has this share of the variables.
_LARGEST_REGION = 1 / 3
# The ascent is watched after so many sweeps. It has stalled once it gains under this share of the gap or of all gains.
_SWEEPS, _STALLED = 4, 0.01
# A network is rebuilt once this share of its entries is left, and again while a round leaves under the second.
_SHRUNK, _STILL_SHRINKING = 0.6, 0.97


class Minimiser:
    """`lift` turns the network's states into the goal's. The network is used up.

    `memory` is the bytes that are spare, for open nodes and junction trees. A part that is `nested` has no regions.
    """

    def __init__(
        self, net: Network, goal: Goal, lift: Lift, memory: float, budget: Budget, *, nested: bool = False
    ) -> None:
        self._net, self._goal, self._first_lift, self._memory, self._budget = net, goal, lift, memory, budget
        self._reductions, self._nested = list[Reduction](), nested
        self._depth = 0.0
        self._part: Minimiser | None = None

    @property
    def depth(self) -> float:
        """How deep the search goes at present, or that of the part in hand if that is less."""
        return self._depth if self._part is None else min(self._depth, self._part.depth)

    def steps(self) -> Iterator[None]:
        """Work until the goal is reached."""
        for _ in self._work():
            if not self._goal.reached:
                yield
            # The cutoff may have been lowered meanwhile.
            if self._goal.reached:
                return

    def _lift(self, states: Indices) -> Indices:
        for reduction in reversed(self._reductions):
            states = reduction.lift(states)
        return self._first_lift(states)

    def _work(self) -> Iterator[None]:
        """Each step relies on the goal not having been reached before it."""
        yield from self._ascend(1)
        yield from self._shrink()
        yield from self._tighten()
        goal, budget, seconds = self._goal, self._budget, _FIRST_TURN
        while True:
            net, cutoff, self._part = self._net, goal.cutoff, None
            needed = _WITHIN_REACH * cost_model.ORDERING_MEMBER * len(net.members)
            branching = Branching(net, goal, self._lift, self._memory / 4)
            regions, parts = iter(()) if self._nested else self._solve_regions(), self._lesser_half()
            while self._net is net:
                yield from self._take_turn(self._branch(branching, seconds), seconds)
                if goal.cutoff < cutoff:
                    cutoff = goal.cutoff
                    yield from self._tighten()
                    if self._net is not net:
                        break
                if needed < _WITHIN_REACH * (allowed := min(_JUNCTION_TREE * seconds, budget.seconds_left)):
                    needed = solve_if_narrow(net, goal, self._lift, allowed, self._memory / 2, budget)
                    yield
                if parts is not None:
                    yield from self._solve_apart(parts)
                else:
                    yield from self._take_turn(regions, _REGION * seconds)
                    seconds *= 2

    def _take_turn(self, steps: Iterator[None], seconds: float) -> Iterator[None]:
        """The time between steps belongs to others."""
        start = self._budget.now()
        for _ in steps:
            seconds -= self._budget.now() - start
            yield
            if seconds <= 0:
                return
            start = self._budget.now()

    def _tighten(self) -> Iterator[None]:
        while True:
            yield from self._ascend(1 << 30)
            if not self._shrunk():
                drop_dominated(self._net, self._budget)
                if not self._shrunk():
                    return
            yield from self._shrink()

    def _shrunk(self) -> bool:
        return self._net.live_entries() <= _SHRUNK * len(self._net.costs)

    def _ascend(self, most: int) -> Iterator[None]:
        """Raise the floor in up to so many batches of sweeps, until it stalls or the network is worth rebuilding."""
        net, goal = self._net, self._goal
        run, first = ascent_of(net, goal.cutoff), net.lower
        batch = _SWEEPS * (len(net.costs) + 30 * len(net.members))
        for _ in range(most):
            before, run.now[WORK] = net.lower, 0
            while True:
                done, run.now[CUTOFF] = int(run.now[WORK]), goal.cutoff
                cost = ascend(net, run, min(batch, int(_LONGEST_CALL / cost_model.ASCENT_WORK)))
                goal.offer(run.favourites, cost, self._lift)
                goal.bound(net.lower)
                self._budget.spend(cost_model.ASCENT_CALL + cost_model.ASCENT_WORK * (int(run.now[WORK]) - done))
                yield
                if run.now[WORK] >= batch or not run.now[WAITING]:
                    break
            stalled = net.lower - before <= _STALLED * min(goal.cutoff - net.lower, net.lower - first)
            if stalled or not run.now[WAITING] or self._shrunk():
                return

    def _shrink(self) -> Iterator[None]:
        while True:
            size = self._net.size
            self._net, reduction = reduced(self._net, self._budget)
            self._reductions.append(reduction)
            if not self._net.size:
                self._goal.offer(np.empty(0, dtype=np.int32), self._net.lower, self._lift)
            self._goal.bound(self._net.lower if self._net.live_counts().all() else FORBIDDEN)
            yield
            if self._net.size >= _STILL_SHRINKING * size:
                return

    def _branch(self, branching: Branching, seconds: float) -> Iterator[None]:
        work = int(min(max(_DIVE * seconds, _FIRST_TURN / 2), _LONGEST_CALL / 2) / cost_model.ASCENT_WORK)
        while True:
            self._budget.spend(cost_model.ASCENT_CALL + cost_model.ASCENT_WORK * branching.dive(work))
            self._depth = branching.depth
            yield

    def _solve_regions(self) -> Iterator[None]:
        """Solve only the region that the ascent leaves undecided (CombiLP).

        No cost is negative, so the least cost of the tables within a region is a lower bound. It is the least of the
        whole network if the state that has it costs nothing elsewhere. Where it does cost something, the region grows.
        """
        net, goal, arities = self._net, self._goal, np.diff(self._net.starts)
        states, slack, doubt = net.favourites(), np.empty(len(arities), dtype=np.int64), goal.doubt
        inside = np.zeros(net.size, dtype=np.bool_)
        while True:
            goal.offer(states, cost_of(net, states, slack), self._lift)
            yield
            torn = (slack > 0) & ~net.tables_within(inside)
            # Nothing is torn if the ascent has moved costs since the region was cut out.
            inside[net.members[(torn if torn.any() else ~net.tables_within(~inside)).repeat(arities)]] = True
            if not 0 < inside.sum() <= _LARGEST_REGION * net.size:
                return
            own = Goal(goal.cutoff, 1 + goal.ties, goal.ties, partial(np.copyto, states))
            yield from self._solve_part(inside, own, nested=True)
            goal.doubt = max(goal.doubt, doubt + own.doubt)
            goal.bound(own.lower)

    def _lesser_half(self) -> Bools | None:
        """The variables of the smallest components, up to half of all, or None if there is only one."""
        net, arities = self._net, np.diff(self._net.starts)
        self._budget.spend(cost_model.SPLITTING + cost_model.SPLITTING_MEMBER * len(net.members))
        pairs = net.members, net.members[net.starts[:-1]].repeat(arities)
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import connected_components

        count, labels = connected_components(csr_array((np.ones(len(pairs[0])), pairs), shape=(net.size, net.size)))
        if count == 1:
            return None
        sizes = np.bincount(labels)
        order = sizes.argsort(kind="stable")
        return np.isin(labels, order[2 * sizes[order].cumsum() <= net.size])

    def _solve_apart(self, part: Bools) -> Iterator[None]:
        """Hold some components in their best state. Searching them along with the rest would multiply the times."""
        goal, best = self._goal, np.zeros(self._net.size, dtype=np.int32)
        own = Goal(goal.cutoff, goal.step, goal.ties, partial(np.copyto, best))
        yield from self._solve_part(part, own, nested=self._nested)
        goal.doubt += own.doubt + goal.ties
        if own.cost is None:
            goal.bound(FORBIDDEN)
            yield
        self._net.hold(part, best)
        yield from self._shrink()
        yield from self._tighten()

    def _solve_part(self, part: Bools, goal: Goal, *, nested: bool) -> Iterator[None]:
        """Reach a goal on the tables within some variables, with the others in their favourite states."""
        net, reduction = reduced(self._net, self._budget, self._net.tables_within(part))
        self._part = Minimiser(net, goal, reduction.lift, self._memory / 4, self._budget, nested=nested)
        del net
        yield from self._part.steps()
        self._part = None

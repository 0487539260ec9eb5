"""Lowering the bound of the linear relaxation, and reading states off its messages."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from cavity._core.budget import Budget
from cavity._core.errors import Impossible, TooLargeError
from cavity.inference import cost_model
from cavity.inference.cost_model import Cost
from cavity.inference.dual.bonds import Bonds
from cavity.inference.dual.crossover import cross
from cavity.inference.dual.factors import Factors
from cavity.inference.dual.quantum import Quantum, find_quantum
from cavity.inference.dual.terms import Bound, Terms
from cavity.inference.incumbent import Incumbent, harmless
from cavity.structure.graph import FactorGraph
from cavity.structure.layout import Layout

NAME = "trw-s"


# Between two bounds, the sweeps so far grow by this share, but by no more than the second number.
_GROWTH, _LONGEST_RUN = 0.4, 10
# A bound can rest for a while as news crosses the graph, so it must stall this many times running.
_STALLS = 2
# A gap below this share of the messages' size may be the rounding of single precision.
_SINGLE_NOISE = 1e-6


class Relaxation:
    """Sequential tree-reweighted message passing on an incumbent's model. Nothing is done before `tighten`.

    `progress` has, for each sweep, the share of the gap that it closed. `stalled` says that more would do little.
    """

    def __init__(self, incumbent: Incumbent, budget: Budget) -> None:
        self.incumbent, self.budget = incumbent, budget
        self.progress: list[float] = []
        self.stalled, self._upper = False, math.inf

    def tighten(self, *, tol: float = 1e-4, max_sweeps: int | None = None) -> Iterator[None]:
        """Sweep until the incumbent is proved, time is up, or a sweep closes less than `tol` of the gap.

        It yields after the set-up and after each sweep. Another call goes on from the same messages.
        """
        engine, stalls, unchecked, limit = self.engine, 0, 0, math.inf if max_sweeps is None else max_sweeps
        scoring = (
            cost_model.TRWS_CHECK_BLOCK * _count_blocks(engine.terms.graph)
            + cost_model.TRWS_CHECK_EDGE * engine.terms.layout.edges
        )
        self.stalled = False
        yield
        while not (self.incumbent.proved or self.stalled):
            engine.sweep()
            self.budget.spend(engine.sweep_seconds)
            unchecked, limit = unchecked + 1, limit - 1
            checking = scoring + engine.check_sweeps * engine.sweep_seconds
            last = limit <= 0 or self.budget.seconds_left < engine.sweep_seconds + checking
            if last or unchecked >= min(_GROWTH * len(self.progress), _LONGEST_RUN):
                bound = self._check(unchecked)
                self.budget.spend(checking)
                resting = self.progress[-1] <= tol and not (last or self.incumbent.proved or self._refine(bound))
                stalls, unchecked = stalls + 1 if resting else 0, 0
                self.stalled = tol > 0 and stalls >= _STALLS
            yield
            if last:
                return

    @cached_property
    def engine(self) -> Bonds | Factors:
        graph = self.incumbent.graph.with_true_weights()
        graph.require_true_weights("a bound on the best state")
        self.budget.reserve(predict(graph, 0).memory, "TRW-S")
        terms = Terms(Layout.of(graph, 1), self.incumbent.conditions)
        self.budget.spend(_set_up_seconds(terms.layout))
        return Bonds(terms, self.budget) if Bonds.fits(graph) else Factors(terms)

    @cached_property
    def quantum(self) -> Quantum | None:
        return find_quantum(self.engine.terms.weights, self.engine.terms.prior)

    def _check(self, sweeps: int) -> Bound:
        incumbent, terms, bound = self.incumbent, self.engine.terms, self.engine.bound()
        # No state of positive weight lies further down than all the ranges together.
        if bound.upper < terms.log_scale - 2 * terms.total_range - bound.rounding:
            raise Impossible
        states = self.engine.decode()
        if incumbent.states is not None:
            states = cross(incumbent.graph, incumbent.conditions, incumbent.states, states)
        incumbent.offer(states, NAME)
        self.conclude(bound)
        # While there is no state to go by, the fall so far stands for the gap.
        gap = abs(bound.upper - (incumbent.log_weight if incumbent.log_weight > -math.inf else terms.log_scale))
        fall = max(self._upper - bound.upper - bound.rounding, 0.0) / sweeps
        self._upper = min(self._upper, bound.upper)
        self.progress += [fall / gap if fall < gap else float(fall > 0)] * sweeps
        return bound

    def conclude(self, bound: Bound) -> None:
        """Give the incumbent a bound, lowered to a whole number of quanta above its state if the weights allow."""
        incumbent, best = self.incumbent, self.incumbent.log_weight
        incumbent.bound(bound.upper, NAME, harmless(bound.rounding, bound.upper, self.engine.terms.log_scale))
        if best > -math.inf and not incumbent.proved and self.quantum is not None:
            terms, (step, error) = self.engine.terms, self.quantum
            # The incumbent and any better state are each off the grid by half of this at most.
            depth = abs(terms.log_scale - best)
            off = 2 * error * depth + terms.bound(0.0, depth).rounding
            if off < step and (steps := (bound.upper - best + off) / step) < 2**50:
                incumbent.bound(best + max(math.floor(steps * (1 + 2**-50)), 0) * step + off, NAME, off)

    def _refine(self, bound: Bound) -> bool:
        """Go over to double precision, if single precision may be what holds the bound up and memory allows."""
        engine, gap = self.engine, bound.upper - self.incumbent.log_weight
        if isinstance(engine, Bonds) and engine.single and gap < _SINGLE_NOISE * bound.size:
            with suppress(TooLargeError):
                engine.go_double()
                return True
        return False


def applies(graph: FactorGraph) -> bool:
    """False for a wide kind that has no kernels, or whose kernels hold only for sums."""
    return all(block.family and not block.sums_only for block in graph.with_true_weights().groups)


def predict(graph: FactorGraph, sweeps: int) -> Cost:
    """The memory, and the seconds of the set-up and so many sweeps. Bounds and states add a little to a long run."""
    layout = Layout.of(graph, 1)
    sweep = Bonds.cost(graph) if Bonds.fits(graph) else Factors.cost(layout)
    shared = 8 * (int(graph.offsets[-1]) + layout.weight_size) + 32 * layout.edges + 40 * graph.size
    return Cost(None, sweep.memory + shared, _set_up_seconds(layout) + sweeps * sweep.seconds)


def _set_up_seconds(layout: Layout) -> float:
    entries = int(layout.graph.offsets[-1]) + layout.weight_size
    return (
        cost_model.TRWS_SET_UP_BLOCK * _count_blocks(layout.graph)
        + cost_model.TRWS_SET_UP_EDGE * layout.edges
        + cost_model.TRWS_SET_UP_ENTRY * entries
    )


def _count_blocks(graph: FactorGraph) -> int:
    """With a few more for what is done only once."""
    return 5 + len(graph.groups) + len(graph.local)

"""TRW-S for a bound, expansion moves for a state, and a proof on the few variables that the two leave undecided."""

import math
from collections.abc import Iterator
from contextlib import suppress

from cavity._core.budget import Budget
from cavity._core.errors import Impossible
from cavity.inference.cuts.expansion import expansion_moves
from cavity.inference.cuts.roof import Persistent, roof_duality
from cavity.inference.dual.relaxation import Relaxation, applies, predict
from cavity.inference.dual.remainder import Remainder
from cavity.inference.dual.terms import Bound
from cavity.inference.incumbent import Incumbent
from cavity.inference.proofs.prover import METHOD, Prover
from cavity.inference.simplify.reduction import simplify

# Expansion moves end in a better state if they start from that of the second number of sweeps. The first tell whether
# the relaxation is of any use, and must fit this share of the time.
_TRIAL_SWEEPS, _FIRST_SWEEPS, _FIRST_SHARE = 2, 10, 0.4
# Local search does well on bits, so there the share is less.
_FIRST_SHARE_OF_BITS = 0.1
_NEARLY_TIGHT, _ROOF_SWEEPS = 0.1, 150
# Its gap as a share of the state's distance below the factors' peaks: where it is of no use, and where it is loose.
_USELESS, _LOOSE = 0.25, 0.02
# A loose one has this share of the time, and leaves the rest to other methods.
_LOOSE_SHARE = 0.03
# The prover takes a model whole if it needs no longer than this to set up. Otherwise it gets the undecided part.
_SMALL = 0.003
# That takes as long to find as this many sweeps, is tried with these rings of neighbours, and may be so large a share.
_REMAINDER_SWEEPS, _RINGS, _LARGEST_PART = 400, (1, 3, 8), 0.3
_SUMMING = 1e-13


def relaxed(incumbent: Incumbent, budget: Budget) -> Iterator[None]:
    graph, seconds = incumbent.graph, budget.seconds_left
    small, pairs = Prover.cost(graph).seconds < _SMALL, all(group.arity == 2 for group in graph.groups)
    trial = _FIRST_SHARE_OF_BITS if graph.binary else _FIRST_SHARE
    if (small and not pairs) or not applies(graph) or (first := predict(graph, 1).seconds) > trial * seconds:
        return
    relaxation, sweep = Relaxation(incumbent, budget), first - predict(graph, 0).seconds

    def tighten(most: float, share: float, tol: float = 1e-4) -> Iterator[None]:
        if (sweeps := int(min(most, share * seconds / sweep))) > 0:
            yield from relaxation.tighten(tol=tol, max_sweeps=sweeps)

    yield from tighten(_TRIAL_SWEEPS, trial)
    if _gap(relaxation) > _USELESS:
        yield from tighten(_FIRST_SWEEPS, _LOOSE_SHARE / 2)
    if _gap(relaxation) > _USELESS:
        return
    # Roof duality fixes enough only if the relaxation is nearly tight. It gives nothing until it has finished.
    if graph.binary and not small and _gap(relaxation) < _NEARLY_TIGHT and budget.seconds_left > _ROOF_SWEEPS * sweep:
        yield from _solve_what_is_not_persistent(incumbent, budget.within(budget.seconds_left / 2))
    yield from tighten(_FIRST_SWEEPS - _TRIAL_SWEEPS, trial / 3)
    if not graph.binary:
        yield from expansion_moves(incumbent, budget) or ()
    if _gap(relaxation) > _LOOSE:
        yield from tighten(_REMAINDER_SWEEPS * (not small), _LOOSE_SHARE, 1e-2)
    if small or _gap(relaxation) > _LOOSE:
        return
    yield from relaxation.tighten(tol=1e-3)
    if budget.seconds_left > _REMAINDER_SWEEPS * sweep:
        yield from _solve_undecided(relaxation)
    yield from relaxation.tighten()


def _gap(relaxation: Relaxation) -> float:
    weight, upper = relaxation.incumbent.log_weight, relaxation.incumbent.upper
    depth = relaxation.engine.terms.log_scale - weight
    return (upper - weight) / depth if 0 < depth < math.inf else math.inf


def _solve_what_is_not_persistent(incumbent: Incumbent, budget: Budget) -> Iterator[None]:
    if (steps := roof_duality(incumbent, budget)) is None:
        return
    try:
        while not budget.out_of_time:
            yield next(steps)
        return
    except StopIteration as end:
        persistent: Persistent = end.value
    if len(persistent.variables) < (1 - _LARGEST_PART) * incumbent.graph.size:
        return
    conditions = incumbent.conditions.observing(persistent.variables, persistent.states)
    if (rest := simplify(incumbent.graph, conditions, budget)) is not None and rest.graph.size:
        yield from _prove(own := Incumbent(rest.graph, rest.conditions), budget)
        if own.states is not None:
            incumbent.offer(rest.substitution.expand(own.states), METHOD)
            # The two weights are sums of the same terms, in another order.
            rounding = persistent.loss + _SUMMING * (abs(own.log_weight) + abs(rest.log_scale))
            incumbent.bound(max(own.upper, own.log_weight) + rest.log_scale + rounding, METHOD, rounding + own.rounding)


def _solve_undecided(relaxation: Relaxation) -> Iterator[None]:
    incumbent, budget, remainder = relaxation.incumbent, relaxation.budget, Remainder(relaxation)
    for rings in _RINGS:
        yield
        if not 0 < (region := remainder.undecided(rings)).mean() <= _LARGEST_PART:
            return
        assert incumbent.states is not None
        core, states = remainder.core(region), incumbent.states.copy()
        own = Incumbent(core.graph, core.conditions)
        own.offer(states[core.variables], METHOD)
        yield from _prove(own, budget.within(budget.seconds_left / 3))
        assert own.states is not None
        states[core.variables] = own.states
        incumbent.offer(states, METHOD)
        upper = max(incumbent.log_weight, core.offset + max(own.upper, own.log_weight))
        relaxation.conclude(Bound(upper, core.rounding + own.rounding, 0.0))
        if not own.proved:
            return


def _prove(part: Incumbent, budget: Budget) -> Iterator[None]:
    """A part that has no state of any weight says nothing of the whole."""
    prover = Prover(part, budget)
    with suppress(Impossible):
        for _ in prover.steps():
            yield
            if budget.out_of_time or not prover.promising:
                return

"""TRW-S for a bound, expansion moves for a state, and a proof on the few variables that the two leave undecided."""

import math
from collections.abc import Iterator

from cavity._core.budget import Budget
from cavity.inference.cuts.expansion import expansion_moves
from cavity.inference.dual.relaxation import Relaxation, applies, predict
from cavity.inference.dual.remainder import Remainder
from cavity.inference.dual.terms import Bound
from cavity.inference.incumbent import Incumbent
from cavity.inference.proofs.prover import METHOD, Prover

# Expansion moves end in a better state if they start from that of so many sweeps.
_FIRST_SWEEPS = 10
# The relaxation is loose if its gap is more than this share of the state's distance below the factors' peaks. The
# first few sweeps may take the second share of the time. A loose one gets the third, and otherwise leaves it to others.
_LOOSE, _FIRST_SHARE, _LOOSE_SHARE = 0.02, 0.3, 0.03
# The prover takes a model whole if it needs no longer than this to set up. Otherwise it gets the undecided part.
_SMALL = 0.02
# That takes as long to find as this many sweeps, and is tried with these rings of neighbours.
_REMAINDER_SWEEPS, _RINGS, _LARGEST_CORE = 400, (1, 3, 8), 0.3


def relaxed(incumbent: Incumbent, budget: Budget) -> Iterator[None]:
    graph, seconds = incumbent.graph, budget.seconds_left
    small = Prover.cost(graph).seconds < _SMALL
    pairs = all(group.arity == 2 for group in graph.groups)
    if (small and not pairs) or not applies(graph) or predict(graph, 1).seconds > _FIRST_SHARE * seconds:
        return
    relaxation = Relaxation(incumbent, budget)
    sweep = predict(graph, 1).seconds - predict(graph, 0).seconds
    sweeps = int(min(_FIRST_SWEEPS, _FIRST_SHARE * seconds / sweep / 2))
    yield from relaxation.tighten(max_sweeps=max(sweeps, 1))
    if graph.cardinalities.max() > 2 and incumbent.log_weight > -math.inf:
        yield from expansion_moves(incumbent, budget) or ()
    if _is_loose(relaxation) and (sweeps := int(_LOOSE_SHARE * seconds / sweep)) and not small:
        yield from relaxation.tighten(tol=1e-2, max_sweeps=sweeps)
    if _is_loose(relaxation) or small:
        return
    yield from relaxation.tighten(tol=1e-3)
    if budget.seconds_left > _REMAINDER_SWEEPS * sweep:
        yield from _solve_undecided(relaxation)
    yield from relaxation.tighten()


def _is_loose(relaxation: Relaxation) -> bool:
    weight, upper = relaxation.incumbent.log_weight, relaxation.incumbent.upper
    return weight == -math.inf or upper - weight > _LOOSE * (relaxation.engine.terms.log_scale - weight)


def _solve_undecided(relaxation: Relaxation) -> Iterator[None]:
    incumbent, budget, remainder = relaxation.incumbent, relaxation.budget, Remainder(relaxation)
    for rings in _RINGS:
        yield
        if not 0 < (region := remainder.undecided(rings)).mean() <= _LARGEST_CORE:
            return
        core, states = remainder.core(region), incumbent.states
        assert states is not None
        own, stage = Incumbent(core.graph, core.conditions), budget.within(budget.seconds_left / 3)
        own.offer(states[core.variables], METHOD)
        prover = Prover(own, stage)
        for _ in prover.steps():
            yield
            if stage.out_of_time or not prover.promising:
                break
        states = states.copy()
        states[core.variables] = own.states
        incumbent.offer(states, METHOD)
        upper = max(incumbent.log_weight, core.offset + max(own.upper, own.log_weight))
        relaxation.conclude(Bound(upper, core.rounding + own.rounding, 0.0))
        if not own.proved:
            return

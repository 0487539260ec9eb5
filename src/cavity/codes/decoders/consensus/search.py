"""The search on one shot: sweep all members, collect what they find, and stop once they agree on the observables."""

import math
from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Bools, Floats, Indices, Ints, Records
from cavity._core.jit import as_index, inline, kernel, separate
from cavity.codes.decoders.clusters import Mending, Suspects, mend, new_mending
from cavity.codes.decoders.consensus.costs import KNOWN, Costs, new_costs, set_costs
from cavity.codes.decoders.consensus.degeneracy import free_energy
from cavity.codes.decoders.consensus.members import (
    EVERYONE,
    KEY,
    MEMBERS,
    Members,
    couple,
    new_members,
    remember,
    reset,
    review,
    sweep,
    widen,
)
from cavity.codes.decoders.consensus.solutions import (
    Cycles,
    Solution,
    absorb,
    adopt,
    copy,
    empty,
    new_cycles,
    new_solution,
)
from cavity.codes.decoders.consensus.splitting import SplitCode
from cavity.codes.decoders.subsets import clear, tidy, toggle
from cavity.structure.gf2.rows import Bits

# A shot ends once the votes for its best observables, less _DISSENT times the others, reach _VOTES. A rival that is g
# dearer raises that by _CLOSE_VOTES × exp(-2 g / the typical cost).
_VOTES, _DISSENT, _CLOSE_VOTES, _MOST_SWEEPS = 16, 3, 150, 100
# A member that has not converged may be mended after this many sweeps. Its clusters take in so many extra bits.
_REST, _EXTRA = 3, 4
# A member that has not converged starts a new leg, with other strengths, after between one and three times this.
_SHORTEST_LEG = 8
# Relatives seldom overturn a larger gap in cost.
_CLOSE = 5.0
# Solutions are remembered in a table of this size, so that a repeated one only votes.
_SEEN = 256
# One call of the kernel does about as much work as updating this many edges: some tens of milliseconds.
_WORK_IN_A_CALL = 1 << 24
_COUNTS = "frame", "written", "work", "sweeps", "legs", "credit", "voters", "agreeing"
_STATE = np.dtype([(name, np.int64) for name in (*_COUNTS, "fresh", "cold", "offering", "suspects")])


class Shots(NamedTuple):
    """`llrs` may have one row for all, and `syndromes` none. A shot's faults are listed in `Search.faults`."""

    llrs: Floats
    syndromes: Bits
    weights: Ints
    observables: Bits
    valid: Bools
    sweeps: Ints
    confidence: Floats


class Search(NamedTuple):
    """One thread's workspace. `ages` counts each member's sweeps in its leg, and `rests` those since it last voted."""

    costs: Costs
    members: Members
    mending: Mending
    best: Solution
    rival: Solution
    spare: Solution
    cycles: Cycles
    syndrome: Bits
    ages: Ints
    rests: Ints
    votes: Ints
    seen: Ints
    faults: Indices
    state: Records


def new_search(code: SplitCode) -> Search:
    m, n, faults = len(code.order), len(code.faults), len(code.whole.starts) - 1
    parts = new_costs(code), new_members(code), new_mending(m, n)
    best, rival, spare, cycles = new_solution(n), new_solution(n), new_solution(n), new_cycles(m, n)
    ages, rests, votes, seen = (np.zeros(size, np.int64) for size in (MEMBERS, MEMBERS, MEMBERS * _MOST_SWEEPS, _SEEN))
    output, state = np.zeros(2 * faults + (1 << 14), np.int32), np.zeros(1, _STATE)
    syndrome = np.zeros(m, np.uint8)
    return Search(*parts, best, rival, spare, cycles, syndrome, ages, rests, votes, seen, output, state)


@kernel
def search(code: SplitCode, shots: Shots, space: Search, new_llrs: bool) -> None:
    """Go on from the state's frame, until the shots, the call's work or the room for faults are used up."""
    state = space.state[0]
    state.work = state.written = 0
    room = len(space.faults) - 2 * shots.llrs.shape[1]
    while state.frame < len(shots.valid) and state.work < _WORK_IN_A_CALL and state.written <= room:
        if state.sweeps == 0 and (new_llrs or len(shots.llrs) > 1):
            set_costs(code, shots.llrs[state.frame if len(shots.llrs) > 1 else 0], space.costs)
            reset(space.costs, space.members, True)
            new_llrs, state.work = False, state.work + 8 * shots.llrs.shape[1]
        if (state.sweeps == 0 and _begin(code, shots, space)) or _step(code, space):
            _finish(code, shots, space)


@inline
def _begin(code: SplitCode, shots: Shots, space: Search) -> bool:
    """Set a shot up, and say whether the likelier value of each fault already explains it."""
    state, guess, syndrome = space.state[0], space.costs.guess, space.syndrome
    for check in range(len(syndrome)):
        syndrome[check] = shots.syndromes[state.frame, check] if len(shots.syndromes) else 0
    for k in range(guess.size[0]):
        f = as_index(guess.members[k])
        for e in range(code.whole.starts[f], code.whole.starts[f + 1]):
            syndrome[code.whole.columns[e]] ^= 1
    empty(space.best)
    empty(space.rival)
    state.offering = state.legs = state.credit = state.voters = state.agreeing = state.fresh = state.cold = fired = 0
    state.work += len(syndrome) + MEMBERS
    for check in range(len(syndrome)):
        space.members.unmet[check] = EVERYONE * syndrome[check]
        fired += syndrome[check]
    if not fired:
        space.best.cost[0], state.voters, state.agreeing = 0.0, MEMBERS, MEMBERS
        return True
    reset(space.costs, space.members, False)
    for member in range(MEMBERS):
        _restart(space, member, True)
    for k in range(_SEEN):
        space.seen[k] = 0
    return False


@inline
def _restart(space: Search, member: int, cold: bool) -> None:
    state = space.state[0]
    state.legs, state.fresh, state.cold = state.legs + 1, state.fresh | 1 << member, state.cold | cold << member
    space.members.traits[KEY * MEMBERS + member] = state.legs * 0x9E3779B1 >> 12
    space.ages[member] = space.rests[member] = 0


@inline
def _step(code: SplitCode, space: Search) -> bool:
    """One sweep, and what follows from it. Say whether the shot is finished."""
    state, members, costs = space.state[0], space.members, space.costs
    widen(code, costs, members)
    couple(code, costs, members, state.offering, state.fresh)
    remember(costs, members, state.fresh, state.cold)
    sweep(code, costs, members, space.syndrome, state.fresh)
    state.suspects, state.offering = review(code, costs, members, space.syndrome)
    work = members.region.edge_count[0] + 2 * members.region.bits.size[0] + 4 * len(code.order) + 1000
    state.sweeps, state.work = state.sweeps + 1, state.work + work
    # Mending may do as much work as the sweeps.
    state.credit += work
    state.fresh = state.cold = converged = 0
    for member in range(MEMBERS):
        space.ages[member] += 1
        space.rests[member] += 1
        converged |= (members.misses[member] == 0) << member

    waiting = EVERYONE
    while waiting:
        member = _nearest(space, waiting, converged)
        if member < 0:
            break
        waiting ^= 1 << member
        if not _collect(code, space, member):
            return True
        doubt = math.exp(2 * (space.best.cost[0] - space.rival.cost[0]) / costs.typical[0])
        if state.agreeing - _DISSENT * (state.voters - state.agreeing) >= _VOTES + _CLOSE_VOTES * doubt:
            return True
    for member in range(MEMBERS):
        if converged >> member & 1 or space.ages[member] >= _SHORTEST_LEG * (1 + 2 * (member * 7 % MEMBERS) / MEMBERS):
            _restart(space, member, bool(converged >> member & 1))
    return bool(state.sweeps >= _MOST_SWEEPS)


@inline
def _nearest(space: Search, waiting: int, converged: int) -> int:
    """Of the members that have converged or may be mended, the one with the fewest unmet checks, or -1."""
    nearest, fewest = -1, 1 << 62
    for member in range(MEMBERS):
        due = converged >> member & 1 or (space.state[0].credit > 0 and space.rests[member] >= _REST)
        misses = as_index(space.members.misses[MEMBERS + member]) + space.members.misses[member]
        if waiting >> member & 1 and due and misses < fewest:
            nearest, fewest = member, misses
    return nearest


@separate
def _collect(code: SplitCode, space: Search, member: int) -> bool:
    """Mend a member's bits, take its vote, and recombine. Return False if the syndrome has no solution."""
    state, members, mending, best, rival = space.state[0], space.members, space.mending, space.best, space.rival
    found, work = mending.bits, 0
    clear(found)
    for k in range(state.suspects):
        if members.flipped[k] >> member & 1:
            toggle(found, as_index(members.suspects[k]))
    if members.misses[MEMBERS + member] and (state.credit > 0 or best.cost[0] == math.inf):
        for check in range(len(mending.unmet)):
            mending.unmet[check] = members.unmet[check] >> member & 1
        suspects = Suspects(members.trust, members.cheapest, float(KNOWN), MEMBERS, member)
        for check in range(len(mending.unmet)):
            if mending.unmet[check]:
                solved, spent = mend(code.rows, code.columns, suspects, check, _EXTRA, mending)
                work += spent
                if not solved:
                    return False
    signature = fingerprint = 0
    for k in range(tidy(found)):
        mixed = (found.members[k] + 1) * 0x2545F4914F6CDD1D
        signature, fingerprint = signature ^ code.signatures[found.members[k]], fingerprint + (mixed ^ mixed >> 29)
    space.votes[state.voters], leader = signature, best.signature[0]
    state.voters, state.agreeing, space.rests[member] = state.voters + 1, state.agreeing + (signature == leader), 0
    state.credit, state.work = state.credit - work, state.work + work + 200 * found.size[0]

    if best.cost[0] == math.inf:
        adopt(code, space.costs, found, best, space.cycles)
    elif space.seen[fingerprint % _SEEN] != fingerprint:
        absorb(code, space.costs, found, best, rival, space.cycles)
    space.seen[fingerprint % _SEEN] = fingerprint
    if rival.cost[0] < best.cost[0]:
        _swap(space)
    if best.signature[0] != leader:
        state.agreeing = 0
        for k in range(state.voters):
            state.agreeing += space.votes[k] == best.signature[0]
    return True


@separate
def _swap(space: Search) -> None:
    for source, target in ((space.best, space.spare), (space.rival, space.best), (space.spare, space.rival)):
        copy(source, target)


@inline
def _decide(code: SplitCode, space: Search) -> float:
    """Put the likelier of the two solutions first, counting their relatives, and return the confidence in it."""
    state, best, rival = space.state[0], space.best, space.rival
    if best.cost[0] == math.inf:
        return -math.inf
    gap = rival.cost[0] - best.cost[0]
    if gap < _CLOSE:
        gap = free_energy(code, space.costs, rival, best.bits, space.cycles)
        gap -= free_energy(code, space.costs, best, rival.bits, space.cycles)
        if gap < 0:
            _swap(space)
    # A rival that no member found is taken to cost one more fault, and less if agreement came slowly.
    haste = (state.agreeing + 1) / ((state.voters - state.agreeing + 1) * (state.sweeps + 1))
    seen, unseen = abs(gap), space.costs.typical[0] + max(math.log(haste), -space.costs.typical[0] / 2)
    return float(min(seen, unseen) - math.log1p(math.exp(-abs(seen - unseen))))


@inline
def _finish(code: SplitCode, shots: Shots, space: Search) -> None:
    state, best, guess = space.state[0], space.best, space.costs.guess
    shots.confidence[state.frame] = _decide(code, space)
    frame, first, last = state.frame, state.written, state.written
    for k in range(guess.size[0]):
        space.faults[last], last = guess.members[k], last + 1
    for k in range(tidy(best.bits)):
        j = as_index(best.bits.members[k])
        if best.mates[j] < j:
            space.faults[last], last = code.faults[j] if best.mates[j] < 0 else best.pairs[j], last + 1
    for k in range(first, last):
        f = as_index(space.faults[k])
        for e in range(code.observables.starts[f], code.observables.starts[f + 1]):
            shots.observables[frame, code.observables.columns[e]] ^= 1
    shots.weights[frame], shots.valid[frame], shots.sweeps[frame] = last - first, best.cost[0] < math.inf, state.sweeps
    state.frame, state.written, state.sweeps = frame + 1, last, 0

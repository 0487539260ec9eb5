"""A shot is matched with differently perturbed weights until the matchings agree (Shutty et al., arXiv:2401.12434)."""

from functools import cache
from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Bools, Floats, Ints, Singles
from cavity._core.jit import as_index, inline, kernel
from cavity.codes.decoders.matching.balls import FULL, LABELS, Balls, new_balls
from cavity.codes.decoders.matching.correlated import (
    NOT_BITS,
    SOLVABLE,
    Chain,
    Shot,
    match_in_turns,
    new_chain,
    new_shot,
    read_syndrome,
)
from cavity.codes.decoders.matching.graph import Graph
from cavity.codes.decoders.matching.rivals import Paths, find_rival, new_paths
from cavity.codes.decoders.matching.synthesis import BEST, RIVAL, Solutions, absorb, cover, new_solutions
from cavity.codes.decoders.matching.weights import FLIPPED, STEPS_IN_A_NAT, STRANDED, Weights, new_weights, weigh
from cavity.structure.gf2.rows import Bits, Places

# Why `decode_shots` returned. After the last two, its workspace is of no more use.
PAUSED, INVALID, NEEDS_ROOM = range(3)
# The entries of `Workspace.cursor`: the next shot, the faults listed, whether a shared row is weighed, the shots that
# are stranded, and the work done.
NEXT, LISTED, WEIGHED, STRANDED_SHOTS, _WORK = range(5)
# In labels of a ball: some tens of milliseconds.
_WORK_IN_A_CALL = 1 << 18
# A member matches one side, then the other, then the first again. A fourth turn gains nothing.
_TURNS = 3
# A shot ends once this many members agree. If some do not, it ends when the members times the gap reach `_PATIENCE`.
_FEWEST_MEMBERS, _PATIENCE = 4, 50.0
# A thorough search goes on to seek a rival: by cycles with this many rebates from 0 to 1/2, and then by bold members.
_REBATES, _BOLD_MEMBERS = 3, 24
# The standard deviations of ln of the factors on the weights: for the first member, the others, and the bold.
_SPREADS, _LEVELS = (0.0, 0.1, 0.15, 0.2, 0.4, 0.6, 0.8), 3


class Ensemble(NamedTuple):
    """`noise` has a row of factors for each spread, which also turn a weight into steps."""

    members: int
    noise: Singles


@cache
def ensemble_of(members: int) -> Ensemble:
    # The legacy generator gives the same numbers in every version of NumPy.
    normal = np.random.RandomState(0).standard_normal((len(_SPREADS), 1024))
    return Ensemble(members, (STEPS_IN_A_NAT * np.exp(np.array(_SPREADS)[:, None] * normal)).astype(np.float32))


class Shots(NamedTuple):
    """One of `singles` and `doubles` has the LLRs. `syndromes` may be empty. `stranded` shots get no answer.

    Errors go into `bits` if it has rows, and else `sizes` counts those listed in the workspace. If `claims` has each
    shot's key, the search is thorough and gives only the `confidence` in them.
    """

    singles: Singles
    doubles: Floats
    syndromes: Bits
    bits: Bits
    observables: Bits
    valid: Bools
    stranded: Bools
    sizes: Ints
    claims: Ints
    confidence: Floats


class Workspace(NamedTuple):
    weights: Weights
    shot: Shot
    balls: Balls
    chain: Chain
    found: Solutions
    paths: Paths
    listed: Places
    cursor: Ints


def new_workspace(graph: Graph, room: int) -> Workspace:
    parts = new_weights(graph), new_shot(graph), new_balls(graph, room), new_chain(graph), new_solutions(graph)
    listed = np.zeros(2 * len(graph.keys) + (1 << 14), np.uint32)
    return Workspace(*parts, new_paths(graph), listed, np.zeros(5, np.int64))


@kernel
def decode_shots(graph: Graph, ensemble: Ensemble, shots: Shots, space: Workspace, start: int, stop: int) -> int:
    """Decode from `start` on, until `stop` or a pause."""
    cursor, weights, found, n = space.cursor, space.weights, space.found, len(graph.keys)
    shared, thorough = len(shots.singles) + len(shots.doubles) == 1, len(shots.claims) > 0
    cursor[NEXT], cursor[LISTED], cursor[_WORK], cursor[STRANDED_SHOTS] = start, 0, 0, 0
    for row in range(start, stop):
        if cursor[_WORK] > _WORK_IN_A_CALL or cursor[LISTED] + n > len(space.listed):
            break
        if not (shared and cursor[WEIGHED]):
            if not weigh(graph, weights, shots.singles, shots.doubles, 0 if shared else row):
                return INVALID
            cursor[WEIGHED], cursor[_WORK] = shared, cursor[_WORK] + n // 4
        state = read_syndrome(graph, weights, shots.syndromes, row, space.shot)
        if state == NOT_BITS:
            return INVALID
        stranded = weights.counts[STRANDED] != 0
        valid = state == SOLVABLE and not stranded
        shots.valid[row], shots.stranded[row] = valid, stranded
        cursor[STRANDED_SHOTS] += stranded
        cursor[_WORK] += 1 + len(graph.sides) // 256 + weights.counts[FLIPPED] // 16
        found.sizes[BEST] = found.sizes[RIVAL] = -1
        gap = _search(graph, ensemble, space, thorough) if valid else np.inf
        if space.balls.counts[FULL]:
            return NEEDS_ROOM
        if not thorough:
            _write(graph, shots, space, row)
        elif valid:
            key = found.keys[BEST]
            for k in range(weights.counts[FLIPPED]):
                key ^= graph.keys[weights.flipped[k]]
            shots.confidence[row] = gap if key == shots.claims[row] else -gap
        cursor[NEXT] = row + 1
    return PAUSED


@inline
def _search(graph: Graph, ensemble: Ensemble, space: Workspace, thorough: bool) -> float:
    """Find the best solution and its rival, and return the gap between their weights."""
    found, balls, weights, correlated = space.found, space.balls, space.weights, len(graph.rules) > 0
    quiet = space.shot.defect_counts[0] + space.shot.defect_counts[1] == 0
    members = ensemble.members if correlated and not quiet else 1
    turns, gap = _TURNS + graph.tangled if correlated else 1, np.inf
    for member in range(members + thorough * (_REBATES + _BOLD_MEMBERS * (not quiet))):
        if not members <= member < members + _REBATES:
            noise = ensemble.noise[1 + member % _LEVELS + _LEVELS * (member >= members) if member else 0]
            sides = range(member & correlated, (member & correlated) + turns)
            # An odd stride gives every member its own shift of the noise.
            match_in_turns(graph, weights, space.shot, balls, space.chain, noise, 397 * member, sides)
            if balls.counts[FULL]:
                break
            space.cursor[_WORK] += turns * balls.counts[LABELS]
        else:
            find_rival(graph, weights, found, space.paths, space.chain, (member - members) / (2 * _REBATES - 2))
            space.cursor[_WORK] += len(graph.sides) * len(graph.seam)
        cover(graph, weights, space.chain, found)
        absorb(graph, weights, found)
        gap = found.weights[RIVAL] - found.weights[BEST] if found.sizes[RIVAL] >= 0 else np.inf
        if not thorough and member + 1 >= _FEWEST_MEMBERS and gap * (member + 1) >= _PATIENCE:
            break
    return gap


@inline
def _write(graph: Graph, shots: Shots, space: Workspace, row: int) -> None:
    """The error is the best solution's faults plus the flipped bits, modulo 2."""
    found, flipped, start = space.found, space.weights.flipped, space.cursor[LISTED]
    end, size, flips = start, max(found.sizes[BEST], 0), space.weights.counts[FLIPPED]
    for k in range(size + flips):
        found.marks[found.faults[BEST, k] if k < size else flipped[k - size]] ^= 1
    for k in range(size + flips):
        fault = as_index(found.faults[BEST, k] if k < size else flipped[k - size])
        if found.marks[fault]:
            found.marks[fault] = 0
            for at in range(graph.observables.starts[fault], graph.observables.starts[fault + 1]):
                shots.observables[row, graph.observables.columns[at]] ^= 1
            if len(shots.bits):
                shots.bits[row, fault] = 1
            else:
                space.listed[end], end = fault, end + 1
    shots.sizes[row], space.cursor[LISTED] = end - start, end

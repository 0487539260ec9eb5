"""Frames passing through SIMD lanes: a lane that finishes hands its answer over and takes the next frame."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Bools, Ints, Records, Singles
from cavity._core.jit import inline, kernel
from cavity._simd import atomics
from cavity._simd.vectors import (
    Vector,
    bits_of,
    convert,
    count_bits,
    filled,
    load,
    load_some,
    lowest_bit,
    mask_of,
    maximum,
    minimum,
    rows,
    select,
    store,
    store_some,
    transpose,
    view,
)
from cavity.codes.decoders.checks import (
    KNOWN,
    LANES,
    LARGEST_MESSAGE,
    WIDTH,
    CheckMessages,
    Rule,
    failing,
    message_rows,
    new_messages,
    sweep,
)
from cavity.structure.gf2.rows import Bits, Places, SparseRows

# Finite input stops here, so that a check whose other bits are known overrules it.
LARGEST_INPUT, _SMALLEST_INPUT = LARGEST_MESSAGE / 2**10, 1e-30
# The entries of `Frames.counters`. The second is set by an LLR that is NaN, or a syndrome bit above 1.
TAKEN, SAW_INVALID = range(2)
# A frame that starts this leg with no solution may have none, which is worth an elimination to find out.
_DOUBTFUL_LEG = 6
# Up to this many frames may be quicker one after another, each alone in all the lanes.
FEW = 4
NO_SYNDROMES, NO_BELIEFS = np.empty((0, 0), dtype=np.uint8), np.empty((0, 0), dtype=np.float32)

# How far a frame has come. It is `hopeless` if it is known to have no solution, and its next sweep is then its last.
LANE = np.dtype(
    [(name, np.int64) for name in ("frame", "next_frame", "sweeps", "leg", "leg_sweeps", "solutions", "hopeless")]
    + [("best", float)]
)


class Legs(NamedTuple):
    """Plain BP is one leg with no memory. A later leg's strength for a bit is a hash of their two keys."""

    first_sweeps: int
    early_stop: bool = True
    first_strength: float = 0.0
    later_sweeps: int = 0
    lowest_strength: float = 0.0
    strength_range: float = 0.0
    solutions: int = 1
    leg_keys: Places = np.zeros(1, dtype=np.uint32)
    bit_keys: Places = np.zeros(0, dtype=np.uint32)


class Frames(NamedTuple):
    """`llrs` may have one row for all frames. `syndromes` and `beliefs` may be empty."""

    llrs: NDArray[Any]
    syndromes: Bits
    bits: Bits
    beliefs: Singles
    valid: Bools
    sweeps: Ints
    counters: Ints


class DecoderWorkspace(NamedTuple):
    """One thread's lanes. `masks` holds the lanes that are busy, and those that are fresh."""

    messages: CheckMessages
    priors: Singles
    lanes: Records
    masks: Ints
    keys: Places
    block: Singles


def workspace_bytes(matrix: SparseRows, n: int, rule: Rule) -> int:
    return 4 * LANES * (message_rows(matrix, rule) + 3 * n) + 4 * len(matrix.columns)


def new_workspace(matrix: SparseRows, n: int, rule: Rule) -> DecoderWorkspace:
    priors, block = (rows(count, WIDTH, np.float32) for count in (0 if rule.layered else n + -n % LANES, LANES))
    lanes, keys = np.zeros(LANES, dtype=LANE), np.zeros(LANES, dtype=np.uint32)
    return DecoderWorkspace(new_messages(matrix, n, rule), priors, lanes, np.zeros(2, dtype=np.int64), keys, block)


@kernel
def run_lanes(matrix: SparseRows, rule: Rule, legs: Legs, batch: Frames, space: DecoderWorkspace, turns: int) -> bool:
    """Sweep up to `turns` times, and say whether frames are still in the lanes.

    Relay also stops where a leg begins, if a frame is in doubt or only a few are left.
    """
    lanes, busy, fresh, finished = space.lanes, space.masks[0], space.masks[1], 0
    for _ in range(turns):
        answers = 0
        if busy:
            if not rule.layered:
                _begin_flood(legs, space, fresh, batch.bits.shape[1])
            sweep(False, matrix, rule, space.messages, fresh)
            answers, finished, fresh = _review(matrix, legs, batch, space, busy)

        arrivals = 0
        for lane in range(LANES):
            if (~busy | finished) >> lane & 1 and atomics.read(batch.counters, TAKEN) < len(batch.valid):
                frame = atomics.add(batch.counters, TAKEN, 1)
                if frame < len(batch.valid):
                    arrivals |= 1 << lane
                    lanes[lane].next_frame = frame
        if answers | arrivals:
            _exchange(batch, space, answers, arrivals)
        busy, fresh = busy & ~finished | arrivals, fresh | arrivals
        if not busy or (fresh and len(legs.bit_keys) and (count_bits(busy) <= FEW or _any_in_doubt(lanes, busy))):
            break
    space.masks[0], space.masks[1] = busy, fresh
    return bool(busy)


@inline
def in_doubt(own: Any) -> Any:
    return (own["leg"] == _DOUBTFUL_LEG) & (own["leg_sweeps"] == 0) & (own["solutions"] == 0)


@inline
def _any_in_doubt(lanes: Records, busy: int) -> bool:
    found = False
    for lane in range(LANES):
        found |= bool(busy >> lane & 1) and in_doubt(lanes[lane])
    return found


def give_up_where(impossible: Callable[[int], bool], lanes: Records, busy: int) -> None:
    """Ask about each frame that has just come into doubt."""
    for lane in np.flatnonzero(in_doubt.__wrapped__(lanes)):  # type: ignore[attr-defined]
        if busy >> lane & 1:
            lanes["hopeless"][lane] = impossible(int(lanes["frame"][lane]))


@inline
def with_memory(legs: Legs, leg_keys: Vector, bit_keys: Any, prior: Vector, belief: Vector) -> Vector:
    """(1 - γ) × prior + γ × belief. The first leg's key is zero."""
    mixed = (leg_keys ^ bit_keys) * 0x7FEB352D
    uniform = convert(view(((mixed ^ mixed >> 15) * 0x2C1B3C6D) >> 8, np.int32), np.float32)
    strength = uniform * (legs.strength_range / 2**24) + legs.lowest_strength
    return prior + select(leg_keys == 0, legs.first_strength, strength) * (belief - prior)


@inline
def begin(own: Any, frame: int) -> None:
    own.frame = frame
    own.sweeps = own.leg = own.leg_sweeps = own.solutions = own.hopeless = 0


@inline
def count_sweep(legs: Legs, own: Any) -> bool:
    """Say whether it was the last that the leg may take."""
    own.sweeps, own.leg_sweeps = own.sweeps + 1, own.leg_sweeps + 1
    return bool((own.leg_sweeps >= (legs.later_sweeps if own.leg else legs.first_sweeps)) | own.hopeless)


@inline
def end_leg(legs: Legs, own: Any, solved: bool, cost: float) -> tuple[bool, bool]:
    """Say whether the beliefs are the frame's answer so far, and whether the frame is finished."""
    better = solved and (own.solutions == 0 or cost < own.best)
    if better:
        own.best = cost
    own.leg, own.leg_sweeps, own.solutions = own.leg + 1, 0, own.solutions + solved
    enough = own.solutions == legs.solutions or (own.solutions > 0 and own.best == 0)
    finished = enough or own.leg == len(legs.leg_keys) or own.hopeless > 0
    return better or (finished and own.solutions == 0), finished


@inline
def _begin_flood(legs: Legs, space: DecoderWorkspace, fresh: int, n: int) -> None:
    """Move the beliefs over, and start the new ones from the priors, mixed with the old ones if there is memory."""
    state, new = space.messages, mask_of(WIDTH, fresh)
    keys = load(WIDTH, space.keys, 0)
    for j in range(n):
        prior, belief = load(WIDTH, space.priors, j), load(WIDTH, state.totals, j)
        store(state.previous, j, select(new, prior, belief))
        if len(legs.bit_keys):
            prior = with_memory(legs, keys, legs.bit_keys[j], prior, belief)
        store(state.totals, j, prior)


@inline
def _review(matrix: SparseRows, legs: Legs, batch: Frames, space: DecoderWorkspace, busy: int) -> tuple[int, int, int]:
    """After a sweep, return the lanes with a better answer, those that are finished, and those that start a leg."""
    spent = answers = finished = fresh = 0
    for lane in range(LANES):
        spent |= count_sweep(legs, space.lanes[lane]) << lane
    solved = busy if legs.early_stop else busy & spent
    for check in range(len(matrix.starts) - 1):
        if not solved:
            break
        solved &= ~failing(False, matrix, space.messages.syndromes, space.messages.totals, check)
    if solved and len(legs.bit_keys):
        # The cost of a solution is the sum of the priors that it goes against.
        cost = filled(WIDTH, np.float32(0))
        for j in range(batch.bits.shape[1]):
            prior = load(WIDTH, space.priors, j)
            cost += select((load(WIDTH, space.messages.totals, j) < 0) ^ (prior < 0), abs(prior), 0.0)
        store(space.block, 0, cost)

    ended = busy & (spent | solved)
    while ended:
        lane, ended = lowest_bit(ended), ended & (ended - 1)
        own, cost_here = space.lanes[lane], space.block[lane] if len(legs.bit_keys) else 0.0
        better, last = end_leg(legs, own, bool(solved >> lane & 1), cost_here)
        answers, finished = answers | better << lane, finished | last << lane
        if last:
            batch.valid[own.frame], batch.sweeps[own.frame] = own.solutions > 0, own.sweeps
        else:
            fresh, space.keys[lane] = fresh | 1 << lane, legs.leg_keys[own.leg]
    return answers, finished, fresh


@inline
def bounded(llrs: Vector) -> Vector:
    """Into single precision's range, keeping every sign. Minus zero becomes zero."""
    size = convert(minimum(maximum(abs(llrs), _SMALLEST_INPUT), LARGEST_INPUT), np.float32)
    size = select(abs(llrs) == np.inf, KNOWN, select(llrs == 0, 0.0, size))
    return select(llrs < 0, -size, size)


@inline
def unbounded(beliefs: Vector) -> Vector:
    return select(abs(beliefs) > KNOWN / 2, beliefs * np.inf, beliefs)


@inline
def _exchange(batch: Frames, space: DecoderWorkspace, answers: int, arrivals: int) -> None:
    """Copy answers out and new frames in. Sixteen bits of all lanes are transposed at a time."""
    lanes, state, block, n = space.lanes, space.messages, space.block, batch.bits.shape[1]
    arriving, undefined = mask_of(WIDTH, arrivals), 0
    for start in range(0, n, LANES):
        count, left = n - start, answers
        transpose(WIDTH, state.totals, start, block, 0)
        while left:
            lane, left = lowest_bit(left), left & (left - 1)
            beliefs, frame = load(WIDTH, block, lane), lanes[lane].frame
            store_some(batch.bits[frame], start, convert(beliefs < 0, np.uint8), count)
            if len(batch.beliefs):
                store_some(batch.beliefs[frame], start, unbounded(beliefs), count)
        left = arrivals
        while left:
            lane, left = lowest_bit(left), left & (left - 1)
            llrs = load_some(WIDTH, batch.llrs[lanes[lane].next_frame if len(batch.llrs) > 1 else 0], start, count)
            undefined |= bits_of(~(llrs == llrs))
            store(block, lane, bounded(llrs))
        if arrivals:
            transpose(WIDTH, block, 0, state.totals, start)
            for j in range(start, start + LANES * (len(space.priors) > 0)):
                store(space.priors, j, select(arriving, load(WIDTH, state.totals, j), load(WIDTH, space.priors, j)))

    for lane in range(LANES):
        if arrivals >> lane & 1:
            own = lanes[lane]
            begin(own, own.next_frame)
            space.keys[lane] = 0
            if len(batch.syndromes):
                wanted, others = batch.syndromes[own.frame], np.uint16(~(1 << lane))
                for check in range(len(wanted)):
                    state.syndromes[check] = state.syndromes[check] & others | np.uint16(wanted[check] << lane)
                    undefined |= wanted[check] >> 1
    if undefined:
        batch.counters[SAW_INVALID] = 1

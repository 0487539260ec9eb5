"""Frames passing through lanes of bytes: a lane that finishes hands its answer over and takes the next frame."""

from typing import Any, NamedTuple

import numpy as np

from cavity._core.arrays import Ints, Records, Singles
from cavity._core.jit import inline, kernel, separate
from cavity._simd import atomics
from cavity._simd.saturating import RUN, transpose_runs
from cavity._simd.vectors import Width, bits_of, lanes_in, load, lowest_bit, rows, store, view
from cavity.codes.decoders.fixed_point.quantiser import (
    RUN_WIDTH,
    Bytes,
    Format,
    load_run,
    quantise,
    write_bits,
    write_llrs,
)
from cavity.codes.decoders.fixed_point.sweep import ByteMessages, halve, satisfied, saturated, sweep
from cavity.codes.decoders.pipeline import SAW_INVALID, TAKEN, Frames
from cavity.structure.gf2.rows import SparseRows

# A frame is looked at for saturation once in this many sweeps, by which most are solved.
_PATIENCE = 4

_LANE = np.dtype(
    [(name, np.int64) for name in ("frame", "next_frame", "sweeps", "halvings")]
    + [("step", float), ("next_step", float)]
)


class ByteRule(NamedTuple):
    """`scale` is in 256ths, and `offset` is an LLR. A check on a lone bit makes it known, whatever the frame."""

    form: Format
    scale: int
    offset: float
    layered: bool
    max_sweeps: int
    early_stop: bool
    lone_bits: bool


class ByteWorkspace(NamedTuple):
    """One thread's lanes. `masks` holds those that are busy, those that are fresh, and those with known bits.

    `words` and `parities` have a row for each lane, where a frame waits on its way in or out.
    """

    messages: ByteMessages
    lanes: Records
    masks: Ints
    words: Bytes
    parities: Bytes
    quantised: Bytes
    llrs: Singles
    block: Bytes


def workspace_bytes(width: Width, matrix: SparseRows, n: int) -> int:
    return width.lanes * (len(matrix.columns) + 2 * len(matrix.starts) + 4 * n)


def new_workspace(width: Width, matrix: SparseRows, n: int, layered: bool) -> ByteWorkspace:
    def lanes(count: int) -> Any:
        return rows(count, width, np.int8)

    bits, checks = (count + -count % RUN for count in (n, len(matrix.starts) - 1))
    totals, widest = lanes(bits), int(np.diff(matrix.starts).max(initial=0))
    beliefs = totals if layered else lanes(bits), totals
    return ByteWorkspace(
        ByteMessages(lanes(len(matrix.columns)), *beliefs, lanes(checks), lanes(1).view(np.uint8), lanes(widest)),
        np.zeros(width.lanes, dtype=_LANE),
        np.zeros(3, dtype=np.int64),
        lanes(bits).reshape(width.lanes, bits),
        lanes(checks).reshape(width.lanes, checks),
        np.zeros(bits, dtype=np.int8),
        rows(bits // RUN, RUN_WIDTH, np.float32),
        lanes(RUN),
    )


@kernel
def run_byte_lanes(
    width: Width, matrix: SparseRows, rule: ByteRule, batch: Frames, space: ByteWorkspace, turns: int
) -> bool:
    """Sweep up to `turns` times, and say whether frames are still in the lanes."""
    lanes, state, count = space.lanes, space.messages, len(batch.valid)
    busy, fresh, certain = space.masks[0], space.masks[1], space.masks[2]
    step, any_known = 0.0, False
    for _ in range(turns):
        finished = _advance(width, matrix, rule, batch, space, busy, fresh, certain & busy) if busy else 0
        busy, fresh = busy & ~finished, 0
        for lane in range(lanes_in(width)):
            if busy >> lane & 1 or atomics.read(batch.counters, TAKEN) >= count:
                continue
            frame = atomics.add(batch.counters, TAKEN, 1)
            if frame < count:
                if len(batch.llrs) > 1 or not step:
                    llrs = batch.llrs[frame if len(batch.llrs) > 1 else 0]
                    step, any_known = quantise(llrs, rule.form, rule.offset, space.llrs, space.quantised)
                if np.isnan(step) or not _stage(batch, space, frame, lane):
                    batch.counters[SAW_INVALID] = 1
                    return False
                lanes[lane].next_frame, lanes[lane].next_step = frame, step
                state.offsets[lane] = _offset(rule, step)
                fresh, certain = fresh | 1 << lane, certain & ~(1 << lane) | any_known << lane
        _hand_over(width, rule.form, batch, space, finished, fresh)
        busy |= fresh
        if not busy:
            break
    space.masks[0], space.masks[1], space.masks[2] = busy, fresh, certain
    return bool(busy)


@separate
def _advance(
    width: Width,
    matrix: SparseRows,
    rule: ByteRule,
    batch: Frames,
    space: ByteWorkspace,
    busy: int,
    fresh: int,
    certain: int,
) -> int:
    """Sweep once, and return the lanes that are finished."""
    state, spent, due = space.messages, 0, 0
    for j in range(0 if rule.layered else batch.bits.shape[1]):
        store(state.previous, j, load(width, state.totals, j))
    # Each call is compiled for its constant.
    if certain or rule.lone_bits:
        sweep(width, matrix, rule.form.known, rule.scale, state, fresh, True)
    else:
        sweep(width, matrix, rule.form.known, rule.scale, state, fresh, False)
    for lane in range(lanes_in(width)):
        own = space.lanes[lane]
        own.sweeps += 1
        spent |= (own.sweeps >= rule.max_sweeps) << lane
        due |= ((own.sweeps % _PATIENCE == 0) & (own.halvings < rule.form.halvings)) << lane
    solved = satisfied(width, matrix, state, busy if rule.early_stop else busy & spent)
    left = finished = busy & (spent | solved)
    while left:
        lane, left = lowest_bit(left), left & (left - 1)
        own = space.lanes[lane]
        batch.valid[own.frame], batch.sweeps[own.frame] = solved >> lane & 1, own.sweeps
    if due & busy & ~finished:
        _make_room(width, rule, space, due & busy & ~finished & saturated(width, matrix, rule.form.known, state))
    return finished


@inline
def _make_room(width: Width, rule: ByteRule, space: ByteWorkspace, lanes: int) -> None:
    if lanes:
        halve(width, rule.form.known, space.messages.edges, lanes)
        halve(width, rule.form.known, space.messages.totals, lanes)
    while lanes:
        lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
        own = space.lanes[lane]
        own.step, own.halvings = 2 * own.step, own.halvings + 1
        space.messages.offsets[lane] = _offset(rule, own.step)


@inline
def _offset(rule: ByteRule, step: float) -> np.uint8:
    return np.uint8(min(rule.offset / step + 0.5, rule.form.known))


@inline
def _stage(batch: Frames, space: ByteWorkspace, frame: int, lane: int) -> bool:
    """Put a frame in its lane's rows, and say whether its syndrome is made of bits."""
    word, parities, wrong = space.words[lane], space.parities[lane], 0
    for run in range(len(word) // RUN):
        store(word, run, load(RUN_WIDTH, space.quantised, run))
    if len(batch.syndromes):
        wanted = batch.syndromes[frame]
        for run in range(len(parities) // RUN):
            bits = load_run(wanted, run)
            wrong |= bits_of(bits > 1)
            store(parities, run, -view(bits, np.int8))
    return not wrong


@inline
def _hand_over(width: Width, form: Format, batch: Frames, space: ByteWorkspace, finished: int, fresh: int) -> None:
    if fresh and len(batch.syndromes):
        _swap(width, space.messages.syndromes, space.parities, fresh, space.block)
    left = finished | fresh
    if left:
        _swap(width, space.messages.totals, space.words, left, space.block)
    while left:
        lane, left = lowest_bit(left), left & (left - 1)
        own = space.lanes[lane]
        if finished >> lane & 1:
            write_bits(space.words[lane], batch.bits[own.frame])
            if len(batch.beliefs):
                write_llrs(space.words[lane], form, own.step, batch.beliefs[own.frame])
        own.frame, own.step, own.sweeps, own.halvings = own.next_frame, own.next_step, 0, 0


@separate
def _swap(width: Width, vectors: Bytes, waiting: Bytes, lanes: int, block: Bytes) -> None:
    """Exchange some lanes of the `vectors` with their rows of `waiting`."""
    for run in range(waiting.shape[1] // RUN):
        transpose_runs(width, vectors, run * RUN, block, 0)
        left = lanes
        while left:
            lane, left = lowest_bit(left), left & (left - 1)
            place, row = lane % RUN * (lanes_in(width) // RUN) + lane // RUN, waiting[lane]
            leaving = load(RUN_WIDTH, block, place)
            store(block, place, load(RUN_WIDTH, row, run))
            store(row, run, leaving)
        transpose_runs(width, block, 0, vectors, run * RUN)

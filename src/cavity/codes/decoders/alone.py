"""One frame in all the SIMD lanes: they hold its checks, and then its bits.

Each bit adds up its messages in the order of its checks, as in `pipeline.py`, so the answers are exactly the same.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Bools, Ints, Records, Singles, frozen
from cavity._core.jit import inline, kernel, unchecked
from cavity._simd.vectors import (
    bits_of,
    convert,
    filled,
    load,
    lowest_bit,
    minimum,
    rows,
    store,
    store_some,
    take,
)
from cavity.codes.decoders.checks import ABSENT, LANES, WIDTH, CheckMessages, Masks, Rule, failing, sweep
from cavity.codes.decoders.engine import Answers, Batch, Invalid
from cavity.codes.decoders.layout import Groups
from cavity.codes.decoders.pipeline import (
    LANE,
    NO_BELIEFS,
    NO_SYNDROMES,
    Legs,
    begin,
    bounded,
    count_sweep,
    end_leg,
    give_up_where,
    in_doubt,
    unbounded,
    with_memory,
)
from cavity.structure.gf2.rows import Bits

_FINISHED, _PAUSED, _IN_DOUBT, _INVALID = range(4)


class _Workspace(NamedTuple):
    """All that the kernel needs but the frame. Beliefs, priors and the legs' `bit_keys` are in the groups' order.

    `messages` has those of flooding, for each edge. The arrays after it are as in `CheckMessages`.
    """

    groups: Groups
    rule: Rule
    legs: Legs
    turns: int
    lane: Records
    priors: Singles
    beliefs: Singles
    messages: Singles
    sizes: Singles
    marks: Masks
    syndromes: Masks
    spare: Singles


class Alone:
    """Decodes a frame at a time. For up to `most` frames, that is quicker than a lane for each."""

    def __init__(
        self, groups: Groups, most: int, rule: Rule, legs: Legs, turns: int, impossible: Callable[[Batch, int], bool]
    ) -> None:
        self._groups, self.most = groups, most
        self._legs = legs._replace(bit_keys=legs.bit_keys[self._groups.bits]) if len(legs.bit_keys) else legs
        self._rule, self._turns, self._impossible = rule, turns, impossible
        self._spare, self._kernels = list[_Workspace](), dict[np.dtype[Any], Callable[..., int]]()

    def decode(
        self,
        batch: Batch,
        answers: Answers,
        frame: int,
        going: Callable[[], bool],
        begun: tuple[Any, Singles] | None = None,
    ) -> None:
        """Fill in one frame's answers. One that has `begun` brings its lane and beliefs, at the start of a leg."""
        try:
            space = self._spare.pop()
        except IndexError:
            space = self._new_workspace()
        if begun is not None:
            space.lane[0], space.beliefs[:-LANES] = begun[0], begun[1][self._groups.bits]
        llrs, bits, valid, sweeps = batch.llrs, answers.bits, answers.valid, answers.sweeps
        syndromes = NO_SYNDROMES if batch.syndromes is None else batch.syndromes
        beliefs = NO_BELIEFS if answers.beliefs is None else answers.beliefs
        if (run := self._kernels.get(llrs.dtype)) is None:
            # Read-only and writable input would each compile the kernel.
            examples = frozen(llrs.view()), frozen(syndromes.view()), bits, beliefs, valid, sweeps
            run = self._kernels[llrs.dtype] = unchecked(_run_alone, space, 0, True, *examples)
        new = begun is None
        while outcome := run(space, frame, new, llrs, syndromes, bits, beliefs, valid, sweeps):
            if outcome == _INVALID:
                raise Invalid
            if not going():
                break
            if outcome == _IN_DOUBT:
                give_up_where(partial(self._impossible, batch), space.lane, 1)
            new = False
        self._spare.append(space)

    def _new_workspace(self) -> _Workspace:
        groups, rule = self._groups, self._rule
        starts = groups.edges.starts
        edges, widest = int(starts[-1]), int(np.diff(starts).max(initial=0))
        priors, beliefs = (rows(len(groups.bits) // LANES + 1, WIDTH, np.float32) for _ in range(2))
        priors[-LANES:] = beliefs[-LANES:] = ABSENT
        messages = rows(edges + 1 if rule.sum_product or not rule.layered else 1, WIDTH, np.float32)
        # Only minus zero can be added to any number without changing a bit of it.
        messages[-LANES:] = -0.0
        return _Workspace(
            groups,
            rule,
            self._legs,
            self._turns,
            np.zeros(1, dtype=LANE),
            priors,
            beliefs,
            messages,
            messages if rule.sum_product else rows(2 * len(starts), WIDTH, np.float32),
            np.zeros(0 if rule.sum_product else 2 * edges, dtype=np.uint16),
            np.zeros(len(starts) - 1, dtype=np.uint16),
            rows(3 * widest, WIDTH, np.float32),
        )


@kernel
def _run_alone(
    space: _Workspace,
    frame: int,
    new: bool,
    llrs: NDArray[Any],
    syndromes: Bits,
    bits: Bits,
    beliefs: Singles,
    valid: Bools,
    sweeps: Ints,
) -> int:
    """Sweep up to `turns` times. `llrs` may have one row for all frames, and `syndromes` and `beliefs` may be empty."""
    groups, rule, legs, own = space.groups, space.rule, space.legs, space.lane[0]
    if _read_llrs(space, llrs[frame if len(llrs) > 1 else 0], new) | _read_syndrome(space, syndromes, frame):
        return _INVALID
    if new:
        begin(own, frame)
    failed = 0
    for _ in range(space.turns):
        fresh = own.leg_sweeps == 0
        previous = space.priors if fresh and not rule.layered else space.beliefs
        totals = space.beliefs if rule.layered else space.messages
        state = CheckMessages(space.sizes, space.marks, previous, totals, space.syndromes, space.spare)
        sweep(True, groups.edges, rule, state, -1 if fresh else 0)
        if not rule.layered:
            _add_up(space, legs.leg_keys[own.leg] if own.leg else np.uint32(0))

        spent = count_sweep(legs, own)
        if spent or legs.early_stop:
            failed = _failing_group(space, max(failed, 0))
        if spent or failed < 0:
            cost = _cost(space, bits.shape[1]) if failed < 0 and len(legs.bit_keys) else 0.0
            better, finished = end_leg(legs, own, failed < 0, cost)
            if better:
                _write(space, bits, beliefs, frame)
            if finished:
                valid[frame], sweeps[frame] = own.solutions > 0, own.sweeps
                return _FINISHED
            if in_doubt(own):
                return _IN_DOUBT
    return _PAUSED


@inline
def _read_llrs(space: _Workspace, llrs: NDArray[Any], new: bool) -> int:
    """Return nonzero if one is NaN."""
    undefined = 0
    for row in range(len(space.groups.bits) // LANES):
        given = take(llrs, load(WIDTH, space.groups.bits, row))
        undefined |= bits_of(~(given == given))
        prior = bounded(given)
        store(space.priors, row, prior)
        if new:
            store(space.beliefs, row, prior)
    return undefined


@inline
def _read_syndrome(space: _Workspace, syndromes: Bits, frame: int) -> int:
    """Return nonzero if a byte is above 1."""
    groups, undefined, last = space.groups, 0, syndromes.shape[1] - 1
    for group in range(len(space.syndromes)):
        odd = 0
        if len(syndromes):
            checks = load(WIDTH, groups.checks, group)
            wanted = take(syndromes[frame], minimum(checks, last))
            odd, undefined = bits_of((wanted == 1) & (checks <= last)), undefined | bits_of(wanted > 1)
        space.syndromes[group] = odd
    return undefined


@inline
def _add_up(space: _Workspace, leg_key: Any) -> None:
    inboxes, legs, leg_keys = space.groups.inboxes, space.legs, filled(WIDTH, leg_key)
    for row in range(len(inboxes.starts) - 1):
        total = load(WIDTH, space.priors, row)
        if len(legs.bit_keys):
            total = with_memory(legs, leg_keys, load(WIDTH, legs.bit_keys, row), total, load(WIDTH, space.beliefs, row))
        for e in range(inboxes.starts[row], inboxes.starts[row + 1]):
            total += take(space.messages, load(WIDTH, inboxes.columns, e))
        store(space.beliefs, row, total)


@inline
def _failing_group(space: _Workspace, group: int) -> int:
    """A group with a check that is not met, or -1. The one that failed last time is the likeliest, and goes first."""
    count = len(space.syndromes)
    for _ in range(count):
        if failing(True, space.groups.edges, space.syndromes, space.beliefs, group):
            return group
        group = group + 1 if group + 1 < count else 0
    return -1


@inline
def _cost(space: _Workspace, n: int) -> Any:
    """The sum of the priors that the beliefs go against, in the order of the bits."""
    cost = np.float32(0)
    for start in range(0, n, LANES):
        places = load(WIDTH, space.groups.places, start // LANES)
        against = bits_of((take(space.beliefs, places) < 0) ^ (take(space.priors, places) < 0))
        while against:
            lane, against = lowest_bit(against), against & (against - 1)
            cost += abs(space.priors[space.groups.places[start + lane]])
    return cost


@inline
def _write(space: _Workspace, bits: Bits, beliefs: Singles, frame: int) -> None:
    n = bits.shape[1]
    for start in range(0, n, LANES):
        own = take(space.beliefs, load(WIDTH, space.groups.places, start // LANES))
        store_some(bits[frame], start, convert(own < 0, np.uint8), n - start)
        if len(beliefs):
            store_some(beliefs[frame], start, unbounded(own), n - start)

"""Bucket elimination with a temperature in each lane, carrying the moments of energy and magnetisation.

A message's entry describes a set of states: its log weight and entropy, and within it the mean and variance of the log
weight at β = 1 and of the sum of spins. For independent sets all six add, and for disjoint ones they mix by the law of
total variance. No variance is a difference of squares, and all weights are logarithms, so any β will do.
"""

import math
from typing import NamedTuple

from cavity._core.arrays import Floats, Ints
from cavity._core.jit import inline, kernel
from cavity._core.vectors import Vector, Width, exp, filled, load, log1p, maximum, minimum, select, store
from cavity.junction.tape import AXES, FACTORS, HEAD, MESSAGES, OUTPUTS, PLACE, STATES

# The rows of one entry.
LOG_WEIGHT, LEVEL, SPIN, ENTROPY, LEVEL_VARIANCE, SPIN_VARIANCE, ROWS = range(7)
# A set lighter by this much counts for nothing. The margin keeps slow subnormal floats out of the products.
_INVISIBLE = 600.0


class Work(NamedTuple):
    """One batch of temperatures. `tilts` keeps P(up) - P(down) of each output entry, if it has room.

    `cursors` holds each input's position, and `digits` the output's.
    """

    betas: Floats
    pool: Floats
    tilts: Floats
    totals: Floats
    cursors: Ints
    digits: Ints


class _Set(NamedTuple):
    log_weight: Vector
    level: Vector
    spin: Vector
    entropy: Vector
    level_variance: Vector
    spin_variance: Vector


@inline
def _union(a: _Set, b: _Set) -> tuple[_Set, Vector]:
    """Join two disjoint sets, and also return P(a) - P(b)."""
    first = a.log_weight >= b.log_weight
    # The gap is NaN where both have weight zero, and `minimum` then takes the constant.
    gap = minimum(abs(a.log_weight - b.log_weight), _INVISIBLE)
    ratio = select(gap < _INVISIBLE, exp(-gap), 0.0)
    heavy, added = 1.0 / (1.0 + ratio), log1p(ratio)
    light = ratio * heavy
    p, q, both = select(first, heavy, light), select(first, light, heavy), heavy * light
    return _Set(
        maximum(a.log_weight, b.log_weight) + added,
        p * a.level + q * b.level,
        p * a.spin + q * b.spin,
        p * a.entropy + q * b.entropy + (added + light * gap),
        p * a.level_variance + q * b.level_variance + both * (a.level - b.level) * (a.level - b.level),
        p * a.spin_variance + q * b.spin_variance + both * (a.spin - b.spin) * (a.spin - b.spin),
    ), p - q


@inline
def _joined(width: Width, a: _Set, pool: Floats, entry: int) -> _Set:
    row = ROWS * entry
    return _Set(
        a.log_weight + load(width, pool, row + LOG_WEIGHT),
        a.level + load(width, pool, row + LEVEL),
        a.spin + load(width, pool, row + SPIN),
        a.entropy + load(width, pool, row + ENTROPY),
        a.level_variance + load(width, pool, row + LEVEL_VARIANCE),
        a.spin_variance + load(width, pool, row + SPIN_VARIANCE),
    )


@inline
def _put(pool: Floats, entry: int, a: _Set) -> None:
    row = ROWS * entry
    store(pool, row + LOG_WEIGHT, a.log_weight)
    store(pool, row + LEVEL, a.level)
    store(pool, row + SPIN, a.spin)
    store(pool, row + ENTROPY, a.entropy)
    store(pool, row + LEVEL_VARIANCE, a.level_variance)
    store(pool, row + SPIN_VARIANCE, a.spin_variance)


@inline
def _advance(words: Ints, head: int, first: int, work: Work) -> None:
    """Move to the next output entry, and the inputs from `first` on with it."""
    axes = words[head + AXES]
    j = axes - 1
    while j >= 0 and work.digits[j] == words[head + HEAD + j] - 1:
        work.digits[j] = 0
        j -= 1
    if j >= 0:
        work.digits[j] += 1
        for k in range(first, words[head + FACTORS] + words[head + MESSAGES]):
            work.cursors[k] += words[head + HEAD + axes + k * (axes + 2) + 2 + j]


@kernel
def send_moments(width: Width, words: Ints, starts: Ints, tilt: int, entries: Floats, work: Work) -> None:
    """Run some operations. `entries` has, for each factor entry, its log weight at β = 1, the part that β does not
    temper, and its spin. `tilt` counts the output entries before these."""
    pool, cursors, totals = work.pool, work.cursors, work.totals
    beta, zero = load(width, work.betas, 0), filled(width, 0.0)
    for n in range(len(starts)):
        head = starts[n]
        axes, factors, place = words[head + AXES], words[head + FACTORS], words[head + PLACE]
        inputs, first, step = factors + words[head + MESSAGES], head + HEAD + axes, axes + 2
        # A message's first entry repeats its heaviest one. That is taken out here, which keeps the numbers small.
        base = top = _Set(zero, zero, zero, zero, zero, zero)
        for k in range(inputs):
            cursors[k] = words[first + k * step]
            if k >= factors:
                row = ROWS * (cursors[k] - 1)
                base = _Set(
                    base.log_weight - load(width, pool, row + LOG_WEIGHT),
                    base.level - load(width, pool, row + LEVEL),
                    base.spin - load(width, pool, row + SPIN),
                    zero,
                    zero,
                    zero,
                )
        best, best_level, best_spin = zero - math.inf, zero, zero

        for output in range(words[head + OUTPUTS]):
            lean = zero
            for x in range(words[head + STATES]):
                level = soft = spin = 0.0
                for k in range(factors):
                    at = 3 * (cursors[k] + x * words[first + k * step + 1])
                    level, soft, spin = level + entries[at], soft + entries[at + 1], spin + entries[at + 2]
                own = _Set(
                    beta * level + soft + base.log_weight, base.level + level, base.spin + spin, zero, zero, zero
                )
                for k in range(factors, inputs):
                    own = _joined(width, own, pool, cursors[k] + x * words[first + k * step + 1])
                top, lean = _union(top, own) if x else (own, zero)
            _put(pool, place + 1 + output, top)
            heavier = top.log_weight > best
            best = maximum(top.log_weight, best)
            best_level, best_spin = select(heavier, top.level, best_level), select(heavier, top.spin, best_spin)
            if len(work.tilts):
                store(work.tilts, tilt + output, lean)
            _advance(words, head, 0, work)

        tilt += words[head + OUTPUTS]
        store(pool, ROWS * place + LOG_WEIGHT, select(best > -math.inf, best, 0.0))
        store(pool, ROWS * place + LEVEL, best_level)
        store(pool, ROWS * place + SPIN, best_spin)
        _put(totals, 0, _joined(width, _Set(best, best_level, best_spin, zero, zero, zero) if axes else top, totals, 0))


@kernel
def return_spins(width: Width, words: Ints, starts: Ints, tilt: int, work: Work, means: Floats) -> None:
    """Run some operations on bits backwards, and give each one's ⟨s⟩. `tilt` counts the output entries to their end.

    A message's place in the pool now holds the posterior of its variables.
    """
    pool, cursors, zero = work.pool, work.cursors, filled(width, 0.0)
    for n in range(len(starts) - 1, -1, -1):
        head = starts[n]
        axes, factors, place = words[head + AXES], words[head + FACTORS], words[head + PLACE]
        inputs, first, step, states = (
            factors + words[head + MESSAGES],
            head + HEAD + axes,
            axes + 2,
            words[head + STATES],
        )
        for k in range(factors, inputs):
            at = first + k * step
            # The stride along the summed variable spans all the message's other axes.
            for entry in range(words[at + 1] * states):
                store(pool, ROWS * words[at] + entry, zero)
            cursors[k] = ROWS * words[at]
        tilt, mean = tilt - words[head + OUTPUTS], zero
        for output in range(words[head + OUTPUTS]):
            chance = load(width, pool, ROWS * (place + 1) + output) if axes else zero + 1.0
            lean = chance * load(width, work.tilts, tilt + output)
            mean += lean
            for k in range(factors, inputs):
                up, down = cursors[k], cursors[k] + (states - 1) * words[first + k * step + 1]
                store(pool, up, load(width, pool, up) + 0.5 * (chance + lean))
                store(pool, down, load(width, pool, down) + 0.5 * (chance - lean))
            _advance(words, head, factors, work)
        store(means, n, mean)

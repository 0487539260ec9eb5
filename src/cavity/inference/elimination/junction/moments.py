"""Bucket elimination with a temperature in each lane, carrying the moments of energy and magnetisation.

A message's entry describes a set of states: its log weight and entropy, and within it the mean and variance of the log
weight at β = 1 and of the sum of spins. For independent sets all six add, and for disjoint ones they mix by the law of
total variance. No variance is a difference of squares, and all weights are logarithms, so any β will do.
"""

import math
from typing import NamedTuple

from cavity._core.arrays import Bools, Floats, Ints
from cavity._core.jit import inline, kernel
from cavity._simd.gather import prefetch
from cavity._simd.vectors import Vector, Width, exp, filled, lanes_in, load, log1p, maximum, minimum, select, store
from cavity.inference.elimination.junction.schedule import AXES, FACTORS, HEAD, MESSAGES, OUTPUTS, PLACE, STATES

# The rows of one entry.
LOG_WEIGHT, LEVEL, SPIN, ENTROPY, LEVEL_VARIANCE, SPIN_VARIANCE, ROWS = range(7)
# A set lighter by this much counts for nothing. The margin keeps slow subnormal floats out of the products.
_INVISIBLE = 600.0
_AHEAD = 3


class Work(NamedTuple):
    """One batch of temperatures, in a few vectors that lie side by side in every entry.

    `tilts` keeps P(up) - P(down) of each output entry, if it has room. The last four are scratch.
    """

    betas: Floats
    pool: Floats
    tilts: Floats
    totals: Floats
    squares: Floats
    bases: Floats
    cursors: Ints
    found: Ints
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
def _product(a: _Set, b: _Set) -> _Set:
    return _Set(a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4], a[5] + b[5])


@inline
def _get(width: Width, pool: Floats, entry: int) -> _Set:
    row = ROWS * entry
    return _Set(
        load(width, pool, row + LOG_WEIGHT),
        load(width, pool, row + LEVEL),
        load(width, pool, row + SPIN),
        load(width, pool, row + ENTROPY),
        load(width, pool, row + LEVEL_VARIANCE),
        load(width, pool, row + SPIN_VARIANCE),
    )


@inline
def _note_if_heavier(width: Width, pool: Floats, entry: int, own: _Set) -> None:
    top, row = _get(width, pool, entry), ROWS * entry
    heavier = own.log_weight >= top.log_weight
    store(pool, row + LOG_WEIGHT, maximum(own.log_weight, top.log_weight))
    store(pool, row + LEVEL, select(heavier, own.level, top.level))
    store(pool, row + SPIN, select(heavier, own.spin, top.spin))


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


@inline
def _fetch_factors(words: Ints, head: int, entries: Floats) -> None:
    """Factors lie in the model's order, which on a large tree is far from the schedule's."""
    for k in range(words[head + FACTORS]):
        at = 3 * words[head + HEAD + words[head + AXES] + k * (words[head + AXES] + 2)]
        prefetch(entries, at)
        prefetch(entries, at + 8)


@kernel
def send_moments(width: Width, words: Ints, starts: Ints, tilt: int, entries: Floats, work: Work) -> None:
    """Run some operations. `entries` has, for each factor entry, its log weight at β = 1, the part that β does not
    temper, and its spin. `tilt` counts the output entries before these."""
    pool, cursors, found, zero = work.pool, work.cursors, work.found, filled(width, 0.0)
    vectors = len(work.betas) // lanes_in(width)
    for n in range(len(starts)):
        head = starts[n]
        axes, factors, place = words[head + AXES], words[head + FACTORS], words[head + PLACE] * vectors
        messages, first, step = words[head + MESSAGES], head + HEAD + axes, axes + 2
        for k in range(factors + messages):
            cursors[k] = words[first + k * step]
        _fetch_factors(words, starts[min(n + _AHEAD, len(starts) - 1)], entries)
        # A message's first entry repeats its heaviest one. That is taken out here, which keeps the numbers small.
        for v in range(vectors):
            log_weight = level = spin = zero
            for k in range(factors, factors + messages):
                top = _get(width, pool, (cursors[k] - 1) * vectors + v)
                log_weight, level, spin = log_weight - top.log_weight, level - top.level, spin - top.spin
            _put(work.bases, v, _Set(log_weight, level, spin, zero, zero, zero))
            store(pool, ROWS * (place + v), zero - math.inf)

        for output in range(words[head + OUTPUTS]):
            out = place + (1 + output) * vectors
            for x in range(words[head + STATES]):
                own_level = untempered = own_spin = 0.0
                for k in range(factors):
                    at = 3 * (cursors[k] + x * words[first + k * step + 1])
                    own_level += entries[at]
                    untempered, own_spin = untempered + entries[at + 1], own_spin + entries[at + 2]
                for k in range(factors, factors + messages):
                    found[k - factors] = (cursors[k] + x * words[first + k * step + 1]) * vectors
                for v in range(vectors):
                    base, weight = _get(width, work.bases, v), load(width, work.betas, v) * own_level + untempered
                    own = _Set(base.log_weight + weight, base.level + own_level, base.spin + own_spin, zero, zero, zero)
                    for k in range(messages):
                        own = _product(own, _get(width, pool, found[k] + v))
                    own, lean = _union(_get(width, pool, out + v), own) if x else (own, zero)
                    _put(pool, out + v, own)
                    if x == words[head + STATES] - 1:
                        _note_if_heavier(width, pool, place + v, own)
                        if len(work.tilts):
                            store(work.tilts, (tilt + output) * vectors + v, lean)
            _advance(words, head, 0, work)

        tilt += words[head + OUTPUTS]
        for v in range(vectors):
            top = _get(width, pool, place + v)
            gain = _Set(top.log_weight, top.level, top.spin, zero, zero, zero)
            gain = gain if axes else _get(width, pool, place + vectors + v)
            _put(work.totals, v, _product(gain, _get(width, work.totals, v)))
            store(pool, ROWS * (place + v), select(top.log_weight > -math.inf, top.log_weight, 0.0))


@kernel
def return_spins(width: Width, words: Ints, starts: Ints, spins: Bools, tilt: int, work: Work, means: Floats) -> None:
    """Run some operations on bits backwards. `tilt` counts the output entries to their end.

    Those that sum one of the `spins` add its ⟨s⟩² to `squares`, and put ⟨s⟩ in `means` if that has room.
    A message's place in the pool now holds the posterior of its variables.
    """
    pool, cursors, zero = work.pool, work.cursors, filled(width, 0.0)
    vectors = len(work.betas) // lanes_in(width)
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
            cursors[k] = ROWS * words[at]
            # The stride along the summed variable spans all the message's other axes.
            for row in range(words[at + 1] * states * vectors):
                store(pool, cursors[k] * vectors + row, zero)
        tilt -= words[head + OUTPUTS]
        for output in range(words[head + OUTPUTS]):
            for v in range(vectors):
                chance = load(width, pool, (ROWS * (place + 1) + output) * vectors + v) if axes else zero + 1.0
                lean = chance * load(width, work.tilts, (tilt + output) * vectors + v)
                store(work.bases, v, load(width, work.bases, v) + lean if output else lean)
                for k in range(factors, inputs):
                    up = cursors[k] * vectors + v
                    down = up + (states - 1) * words[first + k * step + 1] * vectors
                    store(pool, up, load(width, pool, up) + 0.5 * (chance + lean))
                    store(pool, down, load(width, pool, down) + 0.5 * (chance - lean))
            _advance(words, head, factors, work)
        for v in range(vectors if spins[n] else 0):
            mean = load(width, work.bases, v)
            store(work.squares, v, load(width, work.squares, v) + mean * mean)
            if len(means):
                store(means, n * vectors + v, mean)

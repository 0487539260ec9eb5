"""A walk that flips variables of broken clauses: probSAT (Balint and Schöning, SAT 2012).

A variable is chosen with a weight that falls with its *break count*, the number of clauses that it alone satisfies.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Floats, Indices, Ints
from cavity._core.budget import Budget, ranges
from cavity._core.jit import as_index, inline, kernel
from cavity._simd.gather import prefetch
from cavity._simd.generators import first_state, random_index
from cavity.inference import cost_model
from cavity.inference.surveys.formula import Formula

# The authors' weights: (0.9 + breaks)^-2.06 for clauses of three literals, and base^-breaks for longer ones.
_OFFSET, _POWER, _LENGTHS, _BASES = 0.9, 2.06, (3, 4, 5, 6, 7), (2.5, 2.85, 3.7, 5.1, 5.4)
_MOST_BREAKS = 63
_SECONDS_IN_A_CALL, _CLAUSES_IN_A_CALL = 0.01, 1 << 19
# Flips are chosen several at a time so that their cache misses overlap, while they are too few to interfere.
_BATCH, _BROKEN_FOR_EACH = 32, 4
# A clause's tally is the XOR of its true literals' variables, a bit for being listed, and the number of those literals.
_LISTED, _ONE = 1 << 32, 1 << 33


# An index that cannot be negative is used with no test for that.
_Unsigned = NDArray[np.uint32]


class _Arrays(NamedTuple):
    """`listed` has every broken clause once, and some that have been mended since. `counts` has how many of each."""

    starts: _Unsigned
    literals: _Unsigned
    firsts: _Unsigned
    clauses: _Unsigned
    states: Indices
    breaks: Indices
    tallies: Ints
    listed: _Unsigned
    counts: Ints
    seed: NDArray[np.uint64]
    batch: _Unsigned


class Walk:
    """It moves `states` in place."""

    def __init__(self, formula: Formula, states: Indices, rng: np.random.Generator, budget: Budget) -> None:
        self.states, self._budget, self._flip_seconds = (
            states,
            budget,
            flip_seconds(len(formula.literals), formula.size),
        )
        self._arrays = _Arrays(
            starts=formula.starts.view(np.uint32),
            literals=formula.literals.view(np.uint32),
            firsts=formula.occurrences[0].view(np.uint32),
            clauses=formula.occurrences[1].view(np.uint32),
            states=states,
            breaks=np.zeros(formula.size + _BATCH, dtype=np.int32),
            tallies=np.empty(len(formula), dtype=np.int64),
            listed=np.empty(len(formula) + 1, dtype=np.uint32),
            counts=np.zeros(2, dtype=np.int64),
            seed=np.array([first_state(rng)]),
            batch=np.empty(2 * _BATCH, dtype=np.uint32),
        )
        for start, stop in ranges(len(formula), _CLAUSES_IN_A_CALL):
            _tally(self._arrays, start, stop)
        length, breaks = len(formula.literals) / max(len(formula), 1), np.arange(_MOST_BREAKS + 1.0)
        self._weights = (
            (_OFFSET + breaks) ** -_POWER if length < 3.5 else np.interp(length, _LENGTHS, _BASES) ** -breaks
        )
        budget.spend(cost_model.WALK_EDGE * len(formula.literals))

    @property
    def broken(self) -> int:
        return int(self._arrays.counts[1])

    def advance(self, flips: float, greed: float = 1.0) -> int:
        """Make some of so many flips, and return how many. The weights are raised to the power `greed`."""
        wanted = int(min(flips, _SECONDS_IN_A_CALL / self._flip_seconds)) + 1
        made = _advance(self._arrays, self._weights**greed, wanted)
        self._budget.spend(made * self._flip_seconds)
        return made


def flip_seconds(edges: int, variables: int) -> float:
    return cost_model.FLIP + cost_model.FLIP_CLAUSE * edges / max(variables, 1)


@kernel
def _tally(walk: _Arrays, start: int, stop: int) -> None:
    count = walk.counts[0]
    for a in range(start, stop):
        tally = 0
        for e in range(walk.starts[a], walk.starts[a + 1]):
            i, true = walk.literals[e] >> 1, as_index(walk.states[walk.literals[e] >> 1] == walk.literals[e] & 1)
            tally = (tally ^ i * true) + _ONE * true
        walk.breaks[_sole(walk, tally, a)] += 1
        walk.tallies[a], walk.listed[count] = tally or _LISTED, a
        count += tally == 0
    walk.counts[0] = walk.counts[1] = count


@kernel
def _advance(walk: _Arrays, weights: Floats, flips: int) -> int:
    """Each loop over a batch asks for the memory that the next one reads."""
    count, broken, seed, batch, made = walk.counts[0], walk.counts[1], walk.seed[0], walk.batch, 0
    while broken and made < flips:
        drawn, size = min(_BATCH, 1 + broken // _BROKEN_FOR_EACH), 0
        for b in range(drawn):
            batch[_BATCH + b], seed = random_index(seed, count)
            prefetch(walk.tallies, walk.listed[batch[_BATCH + b]])
            prefetch(walk.starts, walk.listed[batch[_BATCH + b]])
        for b in range(drawn):
            place = batch[_BATCH + b]
            if place < count:
                a = as_index(walk.listed[place])
                if walk.tallies[a] == _LISTED:
                    prefetch(walk.literals, walk.starts[a])
                    batch[size] = a
                    size += 1
                else:
                    count -= 1
                    walk.listed[place] = walk.listed[count]
                    walk.tallies[a] ^= _LISTED
        for b in range(size):
            for e in range(walk.starts[batch[b]], walk.starts[batch[b] + 1]):
                prefetch(walk.breaks, walk.literals[e] >> 1)
        for b in range(size):
            batch[_BATCH + b], seed = _choose(walk, weights, as_index(batch[b]), seed)
            prefetch(walk.firsts, batch[_BATCH + b])
            prefetch(walk.states, batch[_BATCH + b] >> 1)
        for b in range(size):
            prefetch(walk.clauses, walk.firsts[batch[_BATCH + b] & -2])
            prefetch(walk.clauses, walk.firsts[(batch[_BATCH + b] | 1) + 1] - 1)
        for b in range(size):
            for n in range(walk.firsts[batch[_BATCH + b] & -2], walk.firsts[(batch[_BATCH + b] | 1) + 1]):
                prefetch(walk.tallies, walk.clauses[n])
        for b in range(size):
            if walk.tallies[batch[b]] == _LISTED:
                count, broken = _make_true(walk, as_index(batch[_BATCH + b]), count, broken)
                made += 1
    walk.counts[0], walk.counts[1], walk.seed[0] = count, broken, seed
    return made


@inline
def _choose(walk: _Arrays, weights: Floats, a: int, seed: np.uint64) -> tuple[int, np.uint64]:
    total, chosen = 0.0, as_index(walk.starts[a])
    for e in range(walk.starts[a], walk.starts[a + 1]):
        total += weights[min(walk.breaks[walk.literals[e] >> 1], _MOST_BREAKS)]
    draw, seed = random_index(seed, 1 << 30)
    total *= draw / (1 << 30)
    for e in range(walk.starts[a], walk.starts[a + 1] - 1):
        total -= weights[min(walk.breaks[walk.literals[e] >> 1], _MOST_BREAKS)]
        chosen += total >= 0
    return as_index(walk.literals[chosen]), seed


@inline
def _make_true(walk: _Arrays, literal: int, count: int, broken: int) -> tuple[int, int]:
    """Flip a variable, with no branch that depends on a clause. Return the numbers of listed and of broken clauses."""
    i, mended = literal >> 1, 0
    for n in range(walk.firsts[literal], walk.firsts[literal + 1]):
        tally = walk.tallies[walk.clauses[n]]
        walk.tallies[walk.clauses[n]] = (tally ^ i) + _ONE
        walk.breaks[_sole(walk, tally, as_index(n))] -= 1
        mended += tally < _ONE
    for n in range(walk.firsts[literal ^ 1], walk.firsts[(literal ^ 1) + 1]):
        a = walk.clauses[n]
        tally = (walk.tallies[a] ^ i) - _ONE
        walk.breaks[_sole(walk, tally, as_index(n))] += 1
        walk.tallies[a], walk.listed[count] = tally + _LISTED * (tally == 0), a
        count += tally == 0
    broken += walk.breaks[i] - mended
    walk.states[i], walk.breaks[i] = literal & 1, mended
    return count, broken


@inline
def _sole(walk: _Arrays, tally: int, spread: int) -> np.uint32:
    """The variable that alone satisfies a clause, or else one of the spare entries of `breaks`."""
    spare = len(walk.states) + (spread & (_BATCH - 1))
    return np.uint32(spare ^ ((spare ^ tally) & -as_index(tally >> 33 == 1)))

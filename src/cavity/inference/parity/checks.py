"""A graph's parity checks as a linear system, and the space of its solutions."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cavity._core.arrays import Bools, Floats, Indices, Ints
from cavity._core.budget import Budget
from cavity._core.errors import Impossible, OutOfTime
from cavity.factors.block import Block
from cavity.factors.even_odd import EvenOdd
from cavity.inference import cost_model
from cavity.inference.weights import Tempered, log_prior
from cavity.models.conditions import Conditions
from cavity.structure.gf2.dense import words_for
from cavity.structure.gf2.elimination import PEELING_ONE, PEELING_ONE_BYTES, Elimination, triangulate
from cavity.structure.gf2.rows import Bits, SparseRows, Words
from cavity.structure.graph import FactorGraph

# A space of more dimensions is known by this many random directions in it.
_DIRECTIONS = 256


def fixed_by_parity(
    graph: FactorGraph, conditions: Conditions, seconds: float, budget: Budget
) -> tuple[Ints, Ints] | None:
    """The bits that the parity checks fix, and their states, in a graph that may have any other factors too.

    Evidence and zeros on single variables are used, and what they fix by themselves is not listed. Raises `Impossible`
    on a contradiction. None if there are no checks, or they would need more than these seconds or the budget's memory.
    """
    if (checks := read_checks(graph, conditions, seconds, budget)) is None:
        return None
    if (space := checks.solved(seconds, budget)) is None:
        return None
    fixed = ~space.directions.any(axis=1)
    return checks.bits[fixed], space.origin[fixed].astype(np.int64)


def only_checks(graph: FactorGraph) -> bool:
    """Whether there are factors on several variables, and all are parity checks."""
    return bool(graph.groups) and all(_which_are_checks(group).all() for group in graph.groups)


@dataclass(frozen=True)
class Space:
    """A system's solutions: `origin` is one, and row i of `directions` has bit i of up to 256 of their differences.

    A sum of bits is the same in all solutions if their rows add up to zero. Up to 256 dimensions the directions are a
    basis. Beyond that they are random, and a sum that does vary has a chance of 2⁻²⁵⁶ to look fixed.
    """

    elimination: Elimination
    origin: Bits
    directions: Words

    @property
    def dimension(self) -> int:
        return len(self.elimination.free)


@dataclass(frozen=True)
class Checks:
    """H x = `targets`, on the variables `bits`: those in a check that have both their states left.

    Each costs `penalties[i]` ≥ 0 in log weight unless it has its `favourite` state. `log_scale` is Σ ln ψ of the checks
    where they hold.
    """

    bits: Ints
    rows: SparseRows
    targets: Bits
    favourite: Bits
    penalties: Floats
    prior: Tempered
    log_scale: float

    def solved(self, seconds: float, budget: Budget, *, first: int = 0, directions: bool = True) -> Space | None:
        """None if it is too dear. The origin's free bits have their favourite states. `first` is `triangulate`'s."""
        size, peeling = len(self.bits), PEELING_ONE * len(self.rows.columns)
        triangle, words = triangulate(self.rows, size, first), words_for(_DIRECTIONS) * directions
        budget.spend(peeling)
        price = triangle.seconds + (1 + words) * triangle.completion_seconds
        if peeling + price > seconds or triangle.memory > budget.table_memory:
            return None
        try:
            elimination, origin = triangle.eliminate(budget.within(math.inf)), self.favourite[None].astype(np.uint64)
        except OutOfTime:
            return None
        budget.spend(price)
        if elimination.complete(origin, self.targets[None].astype(np.uint64))[0]:
            raise Impossible

        free = elimination.free
        frames = np.zeros((min(words, max(words_for(len(free)), 1)), size), dtype=np.uint64)
        if len(free) <= 64 * len(frames):
            frames[np.arange(len(free)) // 64, free] = np.uint64(1) << np.arange(len(free), dtype=np.uint64) % 64
        else:
            frames[:, free] = random_words(np.random.default_rng(0), len(frames), len(free))
        for word in range(len(frames)):
            elimination.complete(frames[word : word + 1])
        return Space(elimination, origin[0].astype(np.uint8), frames.T.copy())

    def in_order(self, order: Ints) -> "Checks":
        """The same system with its bits in another order."""
        rows = SparseRows.with_lengths(np.diff(self.rows.starts), np.argsort(order)[self.rows.columns])
        return replace(
            self, bits=self.bits[order], rows=rows, favourite=self.favourite[order], penalties=self.penalties[order]
        )


def read_checks(graph: FactorGraph, conditions: Conditions, seconds: float, budget: Budget) -> Checks | None:
    """None if there are none, or too many even to peel. Other factors are left out."""
    found = [(group, np.flatnonzero(own)) for group in graph.groups if (own := _which_are_checks(group)).any()]
    edges = sum(len(rows) * group.arity for group, rows in found)
    reading = cost_model.PARITY_CALL + cost_model.PARITY_READING_EDGE * edges
    if not found or reading + PEELING_ONE * edges > seconds or PEELING_ONE_BYTES * edges > budget.table_memory:
        return None
    budget.spend(reading)
    blocks, prior = [group.take(rows) for group, rows in found], log_prior(graph, conditions)
    potentials = np.concatenate([np.broadcast_to(block.log_potentials, (len(block), 2)) for block in blocks])
    starts, possible = graph.offsets[:-1], prior.logs > -np.inf
    if not (alive := np.logical_or.reduceat(possible, starts)).all():
        raise Impossible(int(alive.argmin()))
    if (log_scale := float(potentials.max(axis=1).sum())) == -math.inf:
        raise Impossible

    members: Indices = np.concatenate([block.scopes.ravel() for block in blocks])
    arities = np.concatenate([np.full(len(block), block.arity) for block in blocks])
    firsts, one = arities.cumsum() - arities, ~possible[starts]
    open_ = (np.bincount(members, minlength=graph.size) > 0) & np.logical_and.reduceat(possible, starts)
    targets = (potentials[:, 0] == -np.inf) ^ np.logical_xor.reduceat(one[members], firsts)
    kept, bits = open_[members], np.flatnonzero(open_)
    rows = SparseRows.with_lengths(np.add.reduceat(kept, firsts, dtype=np.int64), (open_.cumsum() - 1)[members[kept]])
    llrs = prior.logs[starts[bits]] - prior.logs[starts[bits] + 1]
    return Checks(bits, rows, targets.astype(np.uint8), (llrs < 0).astype(np.uint8), np.abs(llrs), prior, log_scale)


def random_words(rng: np.random.Generator, *shape: int) -> Words:
    return rng.integers(2**64, size=shape, dtype=np.uint64)


def _which_are_checks(group: Block) -> Bools:
    """A group may be joined from checks and Ising terms."""
    if type(group).potential_index is not EvenOdd.potential_index or group.family is not EvenOdd.family:
        return np.zeros(1, dtype=np.bool_)
    even, odd = group.log_potentials.T
    return np.broadcast_to(np.minimum(even, odd) == -np.inf, len(group))

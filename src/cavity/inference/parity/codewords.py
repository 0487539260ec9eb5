"""Sums over the solutions of parity checks whose bits have weights, by enumeration in a Gray code.

Only the d dimensions that move a weighted bit are enumerated: each of the 2^d *codewords* stands for a coset of
solutions that weigh the same. With no weights there is one codeword. Costs are looked up for eight bits at a time and
never subtracted, so a tiny probability keeps its digits.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Bools, Floats, Ints
from cavity._core.budget import Budget, ranges
from cavity._core.jit import inline, kernel
from cavity._simd.vectors import lowest_bit
from cavity.inference import cost_model
from cavity.inference.parity.checks import Checks, Space
from cavity.structure.gf2.rows import Bits, Words

MOST_DIMENSIONS = 30
# Codewords are taken 2^14 at a time, and so many groups of bits in one call.
_CHUNK_DIMENSIONS, _GROUPS_IN_A_CALL = 14, 1024
_BYTES = (np.arange(256)[:, None] >> np.arange(7, -1, -1) & 1).astype(np.bool_)


class Totals(NamedTuple):
    """The `least` cost, a codeword that has it, and each chunk's Σ w and Σ -w ln w, with w = exp(least - cost)."""

    least: float
    best: int
    weights: Floats
    surprises: Floats


@dataclass(frozen=True)
class Codewords:
    """Bit i of codeword u is `origin[i]` plus the parity of `masks[i] & u`. Row i of `spread` moves it within a coset.

    Bit `leads[j]` depends on digit j of u alone. The arrays end with one more bit, which is always 0.
    """

    checks: Checks
    origin: Bits
    masks: Ints
    spread: Words
    leads: list[int]

    @staticmethod
    def of(checks: Checks, space: Space) -> "Codewords | None":
        """None if there are too many."""
        spread = np.concatenate([space.directions, np.zeros((1, space.directions.shape[1]), dtype=np.uint64)])
        masks, leads, weighted = np.zeros(len(spread), dtype=np.int64), list[int](), np.flatnonzero(checks.penalties)
        while len(weighted := weighted[spread[weighted].any(axis=1)]):
            if len(leads) == MOST_DIMENSIONS:
                return None
            lead = int(weighted[0])
            moved = _take_out(spread[None], lead)[0]
            masks[moved] ^= masks[lead] ^ 1 << len(leads)
            leads.append(lead)
        return Codewords(checks, np.append(space.origin, np.uint8(0)), masks, spread, leads)

    def seconds(self, tallied: int = 0) -> float:
        """For a pass that also tallies so many groups of bits."""
        groups = np.count_nonzero(self.checks.penalties[self.masks[:-1] != 0]) / 8 + 2 * tallied
        return float(2 ** len(self.leads) * (cost_model.CODEWORD + cost_model.CODEWORD_GROUP * groups))

    @property
    def frozen_cost(self) -> float:
        """What every codeword pays. It is no part of their costs, whose digits it would take."""
        broken = (self.masks[:-1] == 0) & (self.origin[:-1] != self.checks.favourite)
        return float(self.checks.penalties[broken].sum())

    def totals(self, budget: Budget) -> Totals:
        least, best = math.inf, 0
        floors, weights, surprises = np.empty((3, self._chunks))
        with np.errstate(under="ignore"):
            for chunk, _ in budget.steps("enumerating codewords", self._chunks, 1):
                budget.check_time()
                costs = self._costs(chunk)
                floors[chunk] = costs[step := int(costs.argmin())]
                if floors[chunk] < least:
                    least, best = float(floors[chunk]), int(self._numbers(chunk, np.array(step)))
                own = np.exp(logs := floors[chunk] - costs)
                weights[chunk], surprises[chunk] = own.sum(), -(own * logs).sum()
            scales = np.exp(least - floors)
            return Totals(least, best, scales * weights, scales * (surprises + (floors - least) * weights))

    def joints(self, scopes: Ints, totals: Totals) -> Floats:
        """The (m, 2^k) joint marginals of (m, k) bits."""
        (count, arity), (starts, flips) = scopes.shape, self._indices(scopes)
        joints = np.zeros((count, 1 << arity))
        for chunk in np.flatnonzero(totals.weights).tolist():
            weights = self._weights(chunk, totals)
            for own in (slice(*ends) for ends in ranges(count, _GROUPS_IN_A_CALL)):
                _tally(starts[own], flips[own], chunk * len(weights), weights, joints[own])
        # Within a coset the bits are uniform on a subspace, which is averaged over one direction at a time.
        spread = self.spread[scopes]
        with np.errstate(under="ignore"):
            for place in range(arity):
                if (shifts := _take_out(spread, place) @ _place_values(arity)).any():
                    joints += np.take_along_axis(joints, np.arange(1 << arity) ^ shifts[:, None], axis=1)
            return np.asarray(joints / joints.sum(axis=1, keepdims=True))

    def marginals(self, totals: Totals) -> Floats:
        """(bits, 2), from the joints of eight bits at a time."""
        loose = np.asarray(self.spread.any(axis=1))
        marginals = np.where(loose[:, None], 0.5, self.origin[:, None] == np.arange(2))
        if (varied := (self.masks != 0) & ~loose).any():
            joints = self.joints(bytes_ := self._in_bytes(np.flatnonzero(varied)), totals)
            sums = np.einsum("gv,vbx->gbx", joints, _BYTES[..., None] == np.arange(2))
            marginals[bytes_] = sums / sums.sum(axis=2, keepdims=True)
        return marginals[:-1]

    def draw(self, count: int, rng: np.random.Generator, totals: Totals) -> Ints:
        """The numbers of codewords, drawn by weight."""
        with np.errstate(under="ignore"):
            numbers = rng.choice(self._chunks, size=count, p=totals.weights / totals.weights.sum())
            chunks = numbers.copy()
            for chunk in np.unique(chunks).tolist():
                weights, own = self._weights(chunk, totals), chunks == chunk
                numbers[own] = self._numbers(chunk, rng.choice(len(weights), own.sum(), p=weights / weights.sum()))
        return numbers

    def solutions(self, numbers: Ints, differences: Bits) -> Bits:
        """Turn (count, bits) differences of solutions, in place, into solutions in the cosets of these codewords."""
        for digit, lead in enumerate(self.leads):
            wrong = differences[:, lead] != (numbers >> digit & 1)
            differences[wrong] ^= (self.masks[:-1] >> digit & 1).astype(np.uint8)
        differences ^= self.origin[:-1]
        return differences

    @property
    def _chunks(self) -> int:
        return 1 << max(len(self.leads) - _CHUNK_DIMENSIONS, 0)

    def _numbers(self, chunk: int, steps: Ints) -> Ints:
        return np.asarray(chunk << _CHUNK_DIMENSIONS | steps ^ steps >> 1)

    def _in_bytes(self, bits: Ints) -> Ints:
        return np.append(bits, np.full(-len(bits) % 8, -1)).reshape(-1, 8)

    def _indices(self, scopes: Ints) -> tuple[Ints, Ints]:
        """Each scope's bits in codeword 0, as an index into its table, and how each digit of a codeword flips that."""
        values, flips = _place_values(scopes.shape[1]), np.empty((len(scopes), len(self.leads)), dtype=np.int64)
        for digit in range(len(self.leads)):
            flips[:, digit] = (self.masks[scopes] >> digit & 1) @ values
        return self.origin[scopes] @ values, flips

    @cached_property
    def _cost_tables(self) -> tuple[Ints, Ints, Floats]:
        penalties, favourite = np.append(self.checks.penalties, 0.0), np.append(self.checks.favourite, 0)
        bytes_ = self._in_bytes(np.flatnonzero((penalties > 0) & (self.masks != 0)))
        starts, flips = self._indices(bytes_)
        tables = np.einsum("gb,vb->gv", penalties[bytes_], _BYTES, order="C")
        return starts ^ favourite[bytes_] @ _place_values(8), flips, tables

    def _costs(self, chunk: int) -> Floats:
        (starts, flips, tables), costs = self._cost_tables, np.zeros(1 << min(len(self.leads), _CHUNK_DIMENSIONS))
        for own in (slice(*ends) for ends in ranges(len(starts), _GROUPS_IN_A_CALL)):
            _add_costs(starts[own], flips[own], chunk * len(costs), tables[own], costs)
        return costs

    def _weights(self, chunk: int, totals: Totals) -> Floats:
        with np.errstate(under="ignore"):
            return np.exp(totals.least - self._costs(chunk))


def _place_values(arity: int) -> Ints:
    return 1 << np.arange(arity - 1, -1, -1, dtype=np.int64)


def _take_out(spread: Words, place: int) -> Bools:
    """In each of m sets of bits, find a direction that moves one of them, and change the others so that they do not.

    Returns the (m, k) bits that this direction moves, and drops it from the (m, k, words) `spread`.
    """
    each, own = np.arange(len(spread)), spread[:, place].copy()
    word = (own != 0).argmax(axis=1)
    lowest = own[each, word] & -own[each, word]
    moved: Bools = spread[each, :, word] & lowest[:, None] != 0
    spread ^= moved[..., None] * own[:, None]
    return moved


@inline
def _index_in(start: int, flips: Ints, codeword: int) -> int:
    for digit in range(len(flips)):
        start ^= flips[digit] * (codeword >> digit & 1)
    return start


@kernel
def _add_costs(starts: Ints, flips: Ints, first: int, tables: Floats, costs: Floats) -> None:
    for group in range(len(starts)):
        own, table = flips[group], tables[group]
        index = _index_in(starts[group], own, first)
        costs[0] += table[index]
        for step in range(1, len(costs)):
            index ^= own[lowest_bit(step)]
            costs[step] += table[index]


@kernel
def _tally(starts: Ints, flips: Ints, first: int, weights: Floats, joints: Floats) -> None:
    for group in range(len(starts)):
        own, joint = flips[group], joints[group]
        index = _index_in(starts[group], own, first)
        joint[index] += weights[0]
        for step in range(1, len(weights)):
            index ^= own[lowest_bit(step)]
            joint[index] += weights[step]

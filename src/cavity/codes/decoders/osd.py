"""Ordered-statistics decoding, on bit-packed columns.

The row operations so far are kept as a matrix T, by columns. A column h of H is then reduced by adding up a few columns
of T, and H itself is never made dense. T is too large for a long code, which is solved in clusters instead.
"""

import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cavity._core.arrays import Floats, Indices, Ints, Singles, frozen
from cavity._core.budget import Budget
from cavity._core.jit import as_index, inline, kernel
from cavity._simd.vectors import Width, bits_of, filled, load, lowest_bit, rows, store
from cavity.codes.code import Code
from cavity.codes.decoders.clusters import MOST_CHECKS, Mending, Suspects, mend, new_mending
from cavity.codes.decoders.engine import Answers, Batch, Engine
from cavity.codes.decoders.subsets import clear, toggle
from cavity.structure.gf2.rows import Bits, SparseRows, Words

# BP's beliefs are held for this many bits at a time, but for enough frames to fill its lanes.
_BITS_AT_A_TIME, _FEWEST_FRAMES = 1 << 24, 64
_WIDTH = Width(8)
# Costs stop here, so that their sums are finite.
_DEAREST = 1e290
# One call of the kernel for clusters does about this much work: some tens of milliseconds.
_WORK_IN_A_CALL = 1 << 23


class _Scratch(NamedTuple):
    """`transform` has a column of T for each check, then the reduced syndrome, then two spare columns.

    `pivots` lists the checks that have a pivot, and `owners` gives each one's bit. `others` lists the bits without one.
    """

    transform: Words
    unused: Words
    pivots: Indices
    owners: Indices
    others: Indices
    prices: Floats


class OrderedStatistics(Engine):
    def __init__(self, code: Code, order: int, bp: Engine) -> None:
        self._code, self._columns, self._order = code, SparseRows.of(code.matrix.T), min(order, code.n)
        self._bp = bp
        self._vectors = -(-code.checks // 512)

    def decode(self, batch: Batch) -> Answers:
        count, n, shots = batch.frames, self._code.n, batch.syndromes
        with Budget(threads=batch.threads, progress=batch.progress) as budget:
            budget.reserve(count * n * (1 + 4 * batch.keep_llrs), f"decoding {count} frames", "decode fewer at a time")
            whole = Answers(np.empty((count, n), np.uint8), np.empty(count, np.bool_), np.empty(count, np.int64))
            whole.beliefs = np.empty((count, n), np.float32) if batch.keep_llrs else None
            for start, stop in budget.steps("decoding", count, max(_BITS_AT_A_TIME // max(n, 1), _FEWEST_FRAMES)):
                own = slice(start, stop)
                llrs = batch.llrs[own] if len(batch.llrs) > 1 else batch.llrs
                waiting = batch.progress and (lambda *_, start=start: budget.report("decoding", start, count))
                part = Batch(llrs, None if shots is None else shots[own], True, batch.threads, waiting)
                found = self._bp.decode(part)
                self._improve_all(
                    part, found, budget, lambda done, start=start: budget.report("decoding", start + done, count)
                )
                whole.bits[own], whole.valid[own], whole.sweeps[own] = found.bits, found.valid, found.sweeps
                if whole.beliefs is not None:
                    whole.beliefs[own] = found.beliefs
        return whole

    def _improve_all(self, batch: Batch, found: Answers, budget: Budget, report: Callable[..., None]) -> None:
        zero, spaces, beliefs = np.zeros(self._code.checks, dtype=np.uint8), threading.local(), found.beliefs
        assert beliefs is not None

        def work(frame: int) -> None:
            if not hasattr(spaces, "scratch"):
                spaces.scratch = self.scratch()
            llrs = frozen(batch.llrs[frame if len(batch.llrs) > 1 else 0])
            syndrome = frozen((zero if batch.syndromes is None else batch.syndromes[frame]).view())
            answer = (beliefs[frame], found.bits[frame], bool(found.valid[frame]))
            found.valid[frame] = self.improve(llrs, syndrome, *answer, spaces.scratch)
            report(frame)

        budget.map(work, np.flatnonzero(~found.valid | (self._order > 0)).tolist())

    def scratch(self) -> _Scratch | Mending:
        m, n = self._code.checks, self._code.n
        if m > MOST_CHECKS:
            return new_mending(m, n)
        transform, unused = (rows(count * self._vectors, _WIDTH, np.uint64) for count in (m + 3, 1))
        pivots, owners, others = (np.empty(count, dtype=np.int32) for count in (m, m, n))
        return _Scratch(transform, unused, pivots, owners, others, np.empty(m))

    def improve(
        self, llrs: Any, syndrome: Bits, beliefs: Singles, bits: Bits, valid: bool, scratch: _Scratch | Mending
    ) -> bool:
        """Replace BP's `bits` by a likelier solution if one is found, and say whether they are now a solution."""
        guess = (llrs < 0).view(np.uint8)
        if valid and (isinstance(scratch, Mending) or np.array_equal(guess, bits)):
            return True
        costs = np.minimum(np.abs(llrs, dtype=np.float64), _DEAREST)
        # Most suspect first. The keys sort as the floats do, and a tie goes to the earlier bit on any machine.
        trust = np.where(guess, -beliefs, beliefs).view(np.int32).astype(np.int64)
        trust = np.where(trust < 0, trust ^ 0x7FFFFFFF, trust)
        if isinstance(scratch, Mending):
            costs[np.isinf(llrs)] = math.inf
            return self._improve_locally(Suspects(trust, costs, math.inf, 1, 0), guess, syndrome, bits, scratch)
        suspects = np.sort(trust << 32 | np.arange(len(bits))) & 0xFFFFFFFF
        suspects, flips = suspects[np.isfinite(llrs)[suspects]], np.zeros_like(guess)
        cost = _solve(self._columns, self._vectors, self._order, suspects, costs, guess, syndrome, scratch, flips)
        if cost >= (costs[guess != bits].sum() if valid else math.inf):
            return valid
        np.bitwise_xor(guess, flips, out=bits)
        return True

    def _improve_locally(self, suspects: Suspects, guess: Bits, syndrome: Bits, bits: Bits, space: Mending) -> bool:
        space.unmet[:] = syndrome ^ self._code.syndrome(bits)
        flips, check = np.flatnonzero(guess != bits), 0
        while 0 <= check < self._code.checks:
            check = _mend_from(self._code.rows, self._columns, suspects, self._order, flips, check, space)
        if check >= 0:
            np.bitwise_xor(guess, space.bits.state & 1, out=bits)
        return check >= 0


@kernel
def _mend_from(
    matrix: SparseRows, columns: SparseRows, suspects: Suspects, order: int, flips: Ints, check: int, space: Mending
) -> int:
    """Mend unmet checks from `check` on, starting at 0 with BP's `flips`. Return where to go on, or -1 on failure."""
    if check == 0:
        clear(space.bits)
        for j in flips:
            toggle(space.bits, j)
    work = 0
    while check < len(space.unmet) and work < _WORK_IN_A_CALL:
        if space.unmet[check]:
            solved, spent = mend(matrix, columns, suspects, check, order, space)
            if not solved:
                return -1
            work += spent
        check += 1
    return check


@inline
def _reduce(columns: SparseRows, j: int, vectors: int, transform: Words, into: int, add_to: int) -> None:
    """Column `into` of the transform becomes T h_j, plus column `add_to` unless that is -1."""
    for v in range(vectors):
        total = load(_WIDTH, transform, add_to * vectors + v) if add_to >= 0 else filled(_WIDTH, np.uint64(0))
        for e in range(columns.starts[j], columns.starts[j + 1]):
            total ^= load(_WIDTH, transform, as_index(columns.columns[e]) * vectors + v)
        store(transform, into * vectors + v, total)


@inline
def _first_common(transform: Words, column: int, vectors: int, mask: Words) -> int:
    """The first check in both a column and `mask`, or -1."""
    for v in range(vectors):
        hits = bits_of(load(_WIDTH, transform, column * vectors + v) & load(_WIDTH, mask, v) != 0)
        if hits:
            w = 8 * v + lowest_bit(hits)
            return int(64 * w + lowest_bit(transform[8 * column * vectors + w] & mask[w]))
    return -1


@inline
def _price(scratch: _Scratch, column: int, vectors: int) -> float:
    total = 0.0
    for v in range(vectors):
        hits = bits_of(load(_WIDTH, scratch.transform, column * vectors + v) != 0)
        while hits:
            w, hits = 8 * v + lowest_bit(hits), hits & (hits - 1)
            word = scratch.transform[8 * column * vectors + w]
            while word:
                total, word = total + scratch.prices[64 * w + lowest_bit(word)], word & (word - np.uint64(1))
    return total


@kernel
def _solve(
    columns: SparseRows,
    vectors: int,
    order: int,
    suspects: Ints,
    costs: Floats,
    guess: Bits,
    syndrome: Bits,
    scratch: _Scratch,
    flips: Bits,
) -> float:
    """Set the flips that make `guess` meet the syndrome, and return their cost, which is infinite if none do."""
    transform, m, words, one = scratch.transform, len(syndrome), 8 * vectors, np.uint64(1)
    target, trial, second = m, m + 1, m + 2
    for w in range(len(transform)):
        transform[w] = 0
    for w in range(words):
        scratch.unused[w] = ~np.uint64(0)
    for r in range(m):
        transform[r * words + (r >> 6)] = one << np.uint64(r & 63)
        transform[target * words + (r >> 6)] |= np.uint64(syndrome[r]) << np.uint64(r & 63)
    for j in range(len(guess)):
        if guess[j]:
            _reduce(columns, j, vectors, transform, target, target)

    rank = spare = 0
    for turn in range(len(suspects)):
        j = suspects[turn]
        # Order 0 is done once the pivots so far explain the syndrome.
        if order == 0 and _first_common(transform, target, vectors, scratch.unused) < 0:
            break
        _reduce(columns, j, vectors, transform, trial, -1)
        r = _first_common(transform, trial, vectors, scratch.unused)
        if r < 0:
            scratch.others[spare], spare = j, spare + 1
            continue
        w, bit = r >> 6, one << np.uint64(r & 63)
        scratch.unused[w] ^= bit
        transform[trial * words + w] ^= bit
        scratch.pivots[rank], scratch.owners[r], scratch.prices[r], rank = r, j, costs[j], rank + 1
        # The columns of checks without a pivot are still those of the identity.
        for t in range(rank + 1):
            column = scratch.pivots[t] if t < rank else target
            if transform[column * words + w] & bit:
                for v in range(vectors):
                    added = load(_WIDTH, transform, column * vectors + v) ^ load(_WIDTH, transform, trial * vectors + v)
                    store(transform, column * vectors + v, added)
    if _first_common(transform, target, vectors, scratch.unused) >= 0:
        return math.inf

    best, first_flip, second_flip = _price(scratch, target, vectors), -1, -1
    for a in range(spare if order else 0):
        i = as_index(scratch.others[a])
        _reduce(columns, i, vectors, transform, trial, target)
        cost = costs[i] + _price(scratch, trial, vectors)
        if cost < best:
            best, first_flip, second_flip = cost, i, -1
        for b in range(a if a < order else 0):
            j = as_index(scratch.others[b])
            _reduce(columns, j, vectors, transform, second, trial)
            cost = costs[i] + costs[j] + _price(scratch, second, vectors)
            if cost < best:
                best, first_flip, second_flip = cost, i, j
    for j in (first_flip, second_flip):
        if j >= 0:
            flips[j] = 1
            _reduce(columns, j, vectors, transform, target, target)
    for t in range(rank):
        r = scratch.pivots[t]
        flips[scratch.owners[r]] = transform[target * words + (r >> 6)] >> np.uint64(r & 63) & one
    return best

"""The cheapest solution so far and its cheapest rival with other observables, improved by recombination.

Two solutions differ by cycles that share no check, and each cycle can be taken or left by itself. So a member that is
right in one place helps even if it is wrong, or has not converged, in another.
"""

import math
from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Floats, Indices, Ints
from cavity._core.jit import as_index, inline, separate
from cavity.codes.decoders.consensus.costs import Costs
from cavity.codes.decoders.consensus.splitting import SplitCode
from cavity.codes.decoders.subsets import Subset, clear, has, new_subset, tidy, toggle
from cavity.structure.components import leader_of
from cavity.structure.gf2.rows import Bits

# A smaller saving, as a share of the typical cost, is rounding.
_SLIGHT = 1e-9


class Solution(NamedTuple):
    """A bit that is paired has a partner in `mates`, and their fault in `pairs` and its `savings`. Others have -1."""

    bits: Subset
    mates: Indices
    pairs: Indices
    savings: Floats
    cost: Floats
    signature: Ints


class Cycles(NamedTuple):
    """The `bits` in which two solutions differ. A cycle is a list through `following`, from a root of `parents`."""

    bits: Indices
    parents: Ints
    following: Indices
    visitors: Indices
    odd: Bits
    loose: Indices


def new_solution(n: int) -> Solution:
    pairing = np.full(n, -1, np.int32), np.zeros(n, np.int32), np.zeros(n)
    return Solution(new_subset(n), *pairing, np.zeros(1), np.zeros(1, np.int64))


def new_cycles(checks: int, n: int) -> Cycles:
    lists = np.zeros(n + 4, np.int32), np.zeros(n, np.int64), np.zeros(n + 4, np.int32)
    return Cycles(*lists, np.full(checks, -1, np.int32), np.zeros(checks, np.uint8), np.zeros(2 * n + 2, np.int32))


@separate
def absorb(code: SplitCode, costs: Costs, found: Subset, best: Solution, rival: Solution, cycles: Cycles) -> None:
    """Improve both solutions by the bits that a member `found`, which need not meet the checks."""
    before = best.cost[0], rival.cost[0]
    root, change = _recombine(code, costs, found, best, cycles, False)
    if best.cost[0] + change < rival.cost[0] - _SLIGHT * costs.typical[0]:
        copy(best, rival)
        flip(code, costs, rival, cycles, root)
    if len(code.pair_faults):
        _recombine(code, costs, found, best, cycles, True)
    if rival.cost[0] < math.inf:
        _recombine(code, costs, found, rival, cycles, False)
        if len(code.pair_faults):
            _recombine(code, costs, found, rival, cycles, True)
        if rival.cost[0] < before[1] - _SLIGHT * costs.typical[0]:
            _recombine(code, costs, rival.bits, best, cycles, False)
        if best.cost[0] < before[0] - _SLIGHT * costs.typical[0]:
            _recombine(code, costs, best.bits, rival, cycles, False)


@separate
def adopt(code: SplitCode, costs: Costs, found: Subset, solution: Solution, cycles: Cycles) -> None:
    """Fill an empty solution with the bits `found`."""
    size = tidy(found)
    for k in range(size):
        cycles.bits[k], cycles.following[k] = found.members[k], k - 1
    solution.cost[0] = 0.0
    flip(code, costs, solution, cycles, size - 1)


@inline
def empty(solution: Solution) -> None:
    for k in range(solution.bits.size[0]):
        j = solution.bits.members[k]
        solution.mates[j], solution.savings[j] = -1, 0.0
    clear(solution.bits)
    solution.cost[0], solution.signature[0] = math.inf, 0


@inline
def copy(source: Solution, target: Solution) -> None:
    empty(target)
    for k in range(tidy(source.bits)):
        j = as_index(source.bits.members[k])
        toggle(target.bits, j)
        target.mates[j], target.pairs[j], target.savings[j] = source.mates[j], source.pairs[j], source.savings[j]
    target.cost[0], target.signature[0] = source.cost[0], source.signature[0]


@separate
def _recombine(
    code: SplitCode, costs: Costs, found: Subset, solution: Solution, cycles: Cycles, linked: bool
) -> tuple[int, float]:
    """Take the cycles that lower the cost and keep the observables. Return the cheapest other one, and its price."""
    size = _differences(code, found, solution, cycles, linked)
    starts, checks = code.columns.starts, code.columns.columns
    cheapest, price = -1, math.inf
    for root in range(size):
        if cycles.parents[root] != root:
            continue
        k, signature, odd = root, 0, 0
        while k >= 0:
            j, k = as_index(cycles.bits[k]), as_index(cycles.following[k])
            signature ^= code.signatures[j]
            for e in range(starts[j], starts[j + 1]):
                odd |= cycles.odd[checks[e]]
                cycles.odd[checks[e]], cycles.visitors[checks[e]] = 0, -1
        if odd:
            continue
        change = flip(code, costs, solution, cycles, root)
        if signature or change > -_SLIGHT * costs.typical[0]:
            flip(code, costs, solution, cycles, root)
        if signature and change < price:
            cheapest, price = root, change
    return cheapest, price


@inline
def _differences(code: SplitCode, found: Subset, solution: Solution, cycles: Cycles, linked: bool) -> int:
    """List the bits that differ, in sets that share no check, and return their number.

    If `linked`, partners are in one set too, since two cycles may save together what neither saves alone.
    """
    size, parents = 0, cycles.parents
    for one, other in ((found, solution.bits), (solution.bits, found)):
        for k in range(tidy(one)):
            if not has(other, as_index(one.members[k])):
                cycles.bits[size], size = one.members[k], size + 1
    for k in range(size):
        j, parents[k], cycles.following[k] = as_index(cycles.bits[k]), k, -1
        for e in range(code.columns.starts[j], code.columns.starts[j + 1]):
            check = code.columns.columns[e]
            if cycles.visitors[check] >= 0:
                parents[leader_of(parents, as_index(cycles.visitors[check]))] = k
            cycles.visitors[check] = k
            cycles.odd[check] ^= 1
    for k in range(size if linked else 0):
        j = as_index(cycles.bits[k])
        for e in range(code.partners.starts[j], code.partners.starts[j + 1]):
            b = as_index(code.partners.columns[e])
            if has(found, b) == has(found, j) and has(solution.bits, b) == has(solution.bits, j):
                other_k = as_index(cycles.visitors[code.columns.columns[code.columns.starts[b]]])
                parents[leader_of(parents, other_k)] = leader_of(parents, k)
    for k in range(size):
        root = leader_of(parents, k)
        if root != k:
            cycles.following[k], cycles.following[root] = cycles.following[root], k
    return size


@separate
def flip(code: SplitCode, costs: Costs, solution: Solution, cycles: Cycles, k: int) -> float:
    """Flip the list of bits that starts at k, pair bits up again greedily, and return the change in cost."""
    loose, count, change = cycles.loose, 0, 0.0
    while k >= 0:
        j, k = as_index(cycles.bits[k]), as_index(cycles.following[k])
        toggle(solution.bits, j)
        solution.signature[0] ^= code.signatures[j]
        change += costs.exact[j] if has(solution.bits, j) else solution.savings[j] - costs.exact[j]
        loose[count] = j if has(solution.bits, j) else _part(solution, j)
        count += loose[count] >= 0
    while count:
        count -= 1
        j, chosen, gain = as_index(loose[count]), -1, 0.0
        if not has(solution.bits, j) or solution.mates[j] >= 0:
            continue
        for e in range(as_index(code.partners.starts[j]), as_index(code.partners.starts[j + 1])):
            b = as_index(code.partners.columns[e])
            if has(solution.bits, b) and costs.savings[e] - solution.savings[b] > gain:
                chosen, gain = e, costs.savings[e] - solution.savings[b]
        if chosen >= 0:
            b = as_index(code.partners.columns[chosen])
            loose[count] = _part(solution, b)
            count, change = count + (loose[count] >= 0), change - gain
            solution.mates[j], solution.mates[b] = b, j
            solution.savings[j] = solution.savings[b] = costs.savings[chosen]
            solution.pairs[j] = solution.pairs[b] = code.pair_faults[chosen]
    solution.cost[0] += change
    return change


@inline
def _part(solution: Solution, j: int) -> int:
    """Part a bit from its mate, and return the mate, or -1."""
    mate = as_index(solution.mates[j])
    if mate >= 0:
        solution.mates[j] = solution.mates[mate] = -1
        solution.savings[j] = solution.savings[mate] = 0.0
    return mate

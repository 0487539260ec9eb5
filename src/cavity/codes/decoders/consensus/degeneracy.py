"""The probability of a solution together with its close relatives, which have the same observables.

Two solutions of nearly equal cost can stand for very different numbers of errors. The relatives that matter most
replace one or two bits by two others.
"""

import math

from cavity._core.jit import as_index, inline, separate
from cavity.codes.decoders.consensus.costs import Costs
from cavity.codes.decoders.consensus.solutions import Cycles, Solution, flip
from cavity.codes.decoders.consensus.splitting import SplitCode, place_of
from cavity.codes.decoders.subsets import Subset, has, tidy

# Pairs of bits are tried in solutions of up to this weight, which bounds the time.
_HEAVIEST = 200


@separate
def free_energy(code: SplitCode, costs: Costs, solution: Solution, other: Subset, cycles: Cycles) -> float:
    """Return cost - Σ_a ln(1 + Σ e^-Δ), over the bits a that `other` lacks and the replacements of each."""
    bits, entropy = solution.bits, 0.0
    weight = tidy(bits)
    for k in range(weight if weight <= _HEAVIEST else 0):
        a, relatives = as_index(bits.members[k]), 0.0
        if has(other, a):
            continue
        for second in range(weight):
            b = as_index(bits.members[second])
            if second >= k or has(other, b):
                relatives += _replacements(code, costs, solution, cycles, a, b)
        tidy(bits)
        entropy += math.log1p(relatives)
    return float(solution.cost[0] - entropy)


@inline
def _replacements(code: SplitCode, costs: Costs, solution: Solution, cycles: Cycles, a: int, b: int) -> float:
    """Σ e^-Δ over the pairs of bits that flip what a and b do together, or what a does if b is a."""
    check, total = _unshared(code, a, b), 0.0
    if check < 0:
        return total
    wanted = code.hashes[a] ^ (code.hashes[b] if b != a else 0)
    for e in range(code.rows.starts[check], code.rows.starts[check + 1]):
        c = as_index(code.rows.columns[e])
        place = place_of(code.ascending, wanted ^ code.hashes[c])
        d = as_index(code.by_hash[place])
        if place < 0 or has(solution.bits, c) or has(solution.bits, d) or costs.exact[c] + costs.exact[d] == math.inf:
            continue
        for k, j in enumerate((a, c, d, b)):
            cycles.bits[k], cycles.following[k] = j, k - 1
        change = flip(code, costs, solution, cycles, 2 + (b != a))
        flip(code, costs, solution, cycles, 2 + (b != a))
        total += math.exp(min(-change, 50.0))
    return total


@inline
def _unshared(code: SplitCode, a: int, b: int) -> int:
    """A check of just one of the two bits, or -1. Exactly one of the two that replace them must have it."""
    starts, checks = code.columns.starts, code.columns.columns
    for one, other in ((a, b), (b, a)):
        for e in range(starts[one], starts[one + 1]):
            shared = False
            for own in range(starts[other], starts[other + 1]):
                shared |= checks[own] == checks[e]
            if a == b or not shared:
                return as_index(checks[e])
    return -1

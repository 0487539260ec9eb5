"""Layered min-sum with memory, in 16-bit integers, with one member of the ensemble in each SIMD lane.

Members differ in their traits, and in a random memory strength and noise on the prior for each bit. Those two are
hashes of the member's key and the bit's number, so they need no table.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Indices
from cavity._core.jit import as_index, inline, separate
from cavity._simd.vectors import (
    Vector,
    Width,
    bits_of,
    convert,
    count_bits,
    filled,
    load,
    mask_of,
    maximum,
    minimum,
    rows,
    select,
    store,
    view,
)
from cavity.codes.decoders.consensus.costs import KNOWN, Costs, Shorts
from cavity.codes.decoders.consensus.region import Region, close_all, new_region, open_check
from cavity.codes.decoders.consensus.splitting import SplitCode
from cavity.codes.decoders.subsets import Subset, clear, new_subset, toggle
from cavity.structure.gf2.rows import Bits

MEMBERS = 32
WIDTH, EVERYONE = Width(MEMBERS), (1 << MEMBERS) - 1
# The rows of `Members.traits`: the key, the share that is taken off each message, the most noise as a share of a cost,
# and the largest message of a check that is not opened, as a share of four typical costs. Shares are in units of 2⁻¹⁶.
KEY, _SHRINKAGE, _NOISE, _QUIET = range(4)
_TRAIT_RANGES = (0.0, 0.0), (0.03, 0.35), (0.1, 0.45), (0.1, 0.35)
# Half the memory strength γ is uniform about this middle, over this width, in the same units.
_STRENGTH, _STRENGTH_RANGE = int(0.025 * 2**16), int(0.25 * 2**16)
# A check is opened when this many members fail it.
_COMPLAINTS = 2
Masks = NDArray[np.uint32]


class Members(NamedTuple):
    """For each bit, `totals` are the beliefs, `priors` their part not from checks, and `trust` their running mean.

    `cheapest` is the least cost of a bit, alone or with a partner, `partner` that partner, and `second` the next least.
    `lowered` holds the bits that a partner made cheaper. `offers` has three rows for each bit in `offering`.
    A check sends two `sizes`, and `marks` says for each edge which members got the larger, and which a negative one.
    `flipped` has the members that flip each bit in `suspects`, and `unmet` those that fail each check. `misses`
    counts the relevant checks that each member fails, and then all of them.
    """

    region: Region
    totals: Shorts
    priors: Shorts
    trust: Shorts
    cheapest: Shorts
    second: Shorts
    partner: Shorts
    lowered: Subset
    offering: Indices
    offers: Shorts
    sizes: Shorts
    marks: Masks
    spare: Shorts
    traits: Shorts
    suspects: Indices
    flipped: Masks
    unmet: Masks
    misses: Shorts


def members_bytes(code: SplitCode) -> int:
    return 2 * MEMBERS * (9 * len(code.faults) + 2 * len(code.order)) + 8 * len(code.rows.columns)


def new_members(code: SplitCode) -> Members:
    n, m = len(code.faults), len(code.order)

    def shorts(count: int) -> Shorts:
        return rows(count, WIDTH, np.int16)  # type: ignore[no-any-return]

    # Different odd strides deal each trait's values out in another order.
    levels = np.outer([1, 1, 13, 5], np.arange(MEMBERS)) % MEMBERS / (MEMBERS - 1)
    low, high = np.transpose(_TRAIT_RANGES)[:, :, None]
    traits = ((low + (high - low) * levels) * 2**16).astype(np.int16).ravel()
    return Members(
        region=new_region(code),
        totals=shorts(n),
        priors=shorts(n),
        trust=shorts(n),
        cheapest=shorts(n),
        second=shorts(n),
        partner=shorts(n),
        lowered=new_subset(n),
        offering=np.zeros(n, np.int32),
        offers=shorts(3 * n),
        sizes=shorts(2 * m),
        marks=np.zeros(2 * len(code.rows.columns), np.uint32),
        spare=shorts(int(np.diff(code.rows.starts).max(initial=0))),
        traits=traits,
        suspects=np.zeros(n, np.int32),
        flipped=np.zeros(n, np.uint32),
        unmet=np.zeros(m, np.uint32),
        misses=shorts(2),
    )


@inline
def _times(x: Vector, fraction: Vector) -> Vector:
    return convert(convert(x, np.int32) * convert(fraction, np.int32) >> 16, np.int16)


@inline
def reset(costs: Costs, members: Members, everywhere: bool) -> None:
    """Forget the last shot. After a change of costs, that concerns the bits outside its region too."""
    for k in range(len(costs.rounded) if everywhere else members.region.bits.size[0]):
        j = k if everywhere else as_index(members.region.bits.members[k])
        store(members.trust, j, filled(WIDTH, np.int16(min(3 * costs.rounded[j], KNOWN))))
        if everywhere:
            store(members.cheapest, j, filled(WIDTH, costs.rounded[j]))
    _forget_partners(costs, members)
    close_all(members.region)


@inline
def _forget_partners(costs: Costs, members: Members) -> None:
    for k in range(members.lowered.size[0]):
        j = as_index(members.lowered.members[k])
        store(members.cheapest, j, filled(WIDTH, costs.rounded[j]))
    clear(members.lowered)


@separate
def widen(code: SplitCode, costs: Costs, members: Members) -> None:
    """Open the checks that members fail."""
    region, before = members.region, members.region.bits.size[0]
    for check in range(len(region.opened)):
        if not region.opened[check] and count_bits(as_index(members.unmet[check])) >= _COMPLAINTS:
            open_check(code, region, check)
    for k in range(before, region.bits.size[0]):
        j = as_index(region.bits.members[k])
        for beliefs in (members.totals, members.priors, members.trust):
            store(beliefs, j, filled(WIDTH, costs.rounded[j]))


@separate
def couple(code: SplitCode, costs: Costs, members: Members, offering: int, fresh: int) -> None:
    """Min-sum over the ways to pair bits up. With λ_b from b's checks, and w for costs, a bit's cost becomes

    W_a = min(w_a, min over partners b of w_ab + max(λ_b, -W_b without a)).
    """
    new, never = mask_of(WIDTH, fresh), filled(WIDTH, np.int16(KNOWN))
    for k in range(offering):
        b = as_index(members.offering[k])
        heard = select(new, never, load(WIDTH, members.totals, b) - load(WIDTH, members.priors, b))
        usual = maximum(heard, -load(WIDTH, members.cheapest, b))
        store(members.offers, 3 * k, usual)
        if members.lowered.state[b]:
            store(members.offers, 3 * k + 1, maximum(heard, -load(WIDTH, members.second, b)))
            store(members.offers, 3 * k + 2, load(WIDTH, members.partner, b))
        else:
            store(members.offers, 3 * k + 1, usual)
    _forget_partners(costs, members)
    for k in range(offering):
        b, usual = as_index(members.offering[k]), load(WIDTH, members.offers, 3 * k)
        special, favourite = load(WIDTH, members.offers, 3 * k + 1), load(WIDTH, members.offers, 3 * k + 2)
        for e in range(code.partners.starts[b], code.partners.starts[b + 1]):
            a = as_index(code.partners.columns[e])
            offer = select(favourite == np.int16(a), special, usual) + costs.rounded_pairs[e]
            alone = filled(WIDTH, costs.rounded[a])
            if costs.rounded_pairs[e] == KNOWN or not bits_of(offer < alone):
                continue
            cheapest, second, partner = alone, alone, alone
            if members.lowered.state[a]:
                cheapest, second = load(WIDTH, members.cheapest, a), load(WIDTH, members.second, a)
                partner = load(WIDTH, members.partner, a)
            else:
                toggle(members.lowered, a)
            store(members.partner, a, select(offer < cheapest, np.int16(b), partner))
            store(members.second, a, minimum(second, maximum(offer, cheapest)))
            store(members.cheapest, a, minimum(offer, cheapest))


@separate
def remember(costs: Costs, members: Members, fresh: int, cold: int) -> None:
    """A prior becomes (1 - γ) × the cost + γ × the belief. `fresh` members lose messages, `cold` ones all."""
    traits, new, blank = members.traits, mask_of(WIDTH, fresh), mask_of(WIDTH, cold)
    keys, noise = view(load(WIDTH, traits, KEY), np.uint16), load(WIDTH, traits, _NOISE)
    middle, spread = filled(WIDTH, np.int16(_STRENGTH)), filled(WIDTH, np.int16(_STRENGTH_RANGE))
    for k in range(members.region.bits.size[0]):
        j = as_index(members.region.bits.members[k])
        total, prior = load(WIDTH, members.totals, j), filled(WIDTH, costs.rounded[j])
        heard = select(new, 0, total - load(WIDTH, members.priors, j))
        if costs.rounded[j] < KNOWN:
            if members.lowered.state[j]:
                prior = load(WIDTH, members.cheapest, j)
            mixed = (keys ^ np.uint16(j * 0x9E3779B1 >> 12)) * 0x88B5
            uniform = view((mixed ^ mixed >> 7) * 0xDB2D, np.int16)
            prior += _times(prior + prior, _times(uniform * 0x2F5, noise))
            memory = _times(total - prior, middle + _times(uniform, spread))
            prior = select(blank, prior, prior + memory) + select(blank, 0, memory)
            prior = minimum(maximum(prior, -KNOWN // 2), KNOWN // 2)
        store(members.priors, j, prior)
        store(members.totals, j, prior + heard)
        if cold:
            store(members.trust, j, select(blank, prior, load(WIDTH, members.trust, j)))


@separate
def sweep(code: SplitCode, costs: Costs, members: Members, syndrome: Bits, fresh: int) -> None:
    totals, marks, spare = members.totals, members.marks, members.spare
    region, bits = members.region, members.region.edges
    quiet = _times(filled(WIDTH, np.int16(4 * costs.units[0])), load(WIDTH, members.traits, _QUIET))
    new, shrinkage = mask_of(WIDTH, fresh), load(WIDTH, members.traits, _SHRINKAGE)
    largest = filled(WIDTH, np.int16(costs.units[1]))
    for turn in range(len(code.order)):
        check = as_index(code.order[turn])
        if not region.degrees[check]:
            continue
        first = as_index(code.rows.starts[check])
        swept, last = first + region.swept[check], first + region.degrees[check]
        region.swept[check] = region.degrees[check]
        small = select(new, 0, load(WIDTH, members.sizes, 2 * check))
        large = select(new, 0, load(WIDTH, members.sizes, 2 * check + 1))
        least = second = largest if region.opened[check] else quiet
        signs = filled(WIDTH, np.int16(-as_index(syndrome[check])))
        for e in range(first, last):
            cavity = load(WIDTH, totals, as_index(bits[e]))
            if e < swept:
                size = select(mask_of(WIDTH, as_index(marks[2 * e])), large, small)
                cavity -= select(mask_of(WIDTH, as_index(marks[2 * e + 1])), -size, size)
            store(spare, e - first, cavity)
            second, least = minimum(second, maximum(least, abs(cavity))), minimum(least, abs(cavity))
            signs ^= cavity
        small, large = least - _times(least, shrinkage), second - _times(second, shrinkage)
        store(members.sizes, 2 * check, small)
        store(members.sizes, 2 * check + 1, large)
        for e in range(first, last):
            cavity = load(WIDTH, spare, e - first)
            weakest, negative = abs(cavity) == least, (cavity ^ signs) < 0
            size = select(weakest, large, small)
            store(totals, as_index(bits[e]), select(negative, cavity - size, cavity + size))
            marks[2 * e], marks[2 * e + 1] = bits_of(weakest), bits_of(negative)


@separate
def review(code: SplitCode, costs: Costs, members: Members, syndrome: Bits) -> tuple[int, int]:
    """Find the checks that each member fails. Return the numbers of suspects and of offering bits."""
    suspects = offering = 0
    for k in range(members.region.bits.size[0]):
        j = as_index(members.region.bits.members[k])
        total, trust = load(WIDTH, members.totals, j), load(WIDTH, members.trust, j)
        store(members.trust, j, trust + (total >> 2) - (trust >> 2))
        flipped = bits_of(total < 0) if costs.rounded[j] < KNOWN else 0
        members.suspects[suspects], members.flipped[suspects], members.offering[offering] = j, flipped, j
        suspects += flipped != 0
        offering += bits_of(total - load(WIDTH, members.priors, j) < costs.reach[j]) != 0
    for check in range(len(syndrome)):
        members.unmet[check] = EVERYONE * syndrome[check]
    for k in range(suspects):
        j = as_index(members.suspects[k])
        for e in range(code.columns.starts[j], code.columns.starts[j + 1]):
            members.unmet[code.columns.columns[e]] ^= members.flipped[k]
    relevant = everything = filled(WIDTH, np.int16(0))
    for check in range(len(syndrome)):
        unmet = convert(mask_of(WIDTH, as_index(members.unmet[check])), np.int16)
        everything = minimum(everything + unmet, KNOWN)
        relevant = minimum(relevant + (unmet & np.int16(code.relevant[check])), KNOWN)
    store(members.misses, 0, relevant)
    store(members.misses, 1, everything)
    return suspects, offering

"""The best state of pairs of bits that are submodular once some variables are flipped, with its proof."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Bools, Indices
from cavity._core.budget import Budget, ranges
from cavity._core.jit import as_index, inline, kernel
from cavity.inference import cost_model
from cavity.inference.cuts.binary import (
    BOND_BYTES,
    NEGLIGIBLE,
    VARIABLE_BYTES,
    BinaryModel,
    Choices,
    Couplings,
    choices_of,
)
from cavity.inference.cuts.bonds import bonds_of, weigh
from cavity.inference.cuts.flow import Unsigned
from cavity.inference.incumbent import Incumbent

METHOD = "minimum cut"

# A glass is refused after the first batch of this many bonds that closes a frustrated loop.
_BATCH = 1 << 15
# With a gap below this share of its cost, a cut is made again only if the unit of cost can be so much finer.
_SMALL_GAP, _MUCH_FINER = 3e-11, 2.0**10


def minimum_cut(incumbent: Incumbent, budget: Budget) -> Iterator[None] | None:
    """The steps that find the best state and prove it, or None if no cut can, or if there is too little memory.

    Every factor must be on one or two variables, the prior must leave each at most two states, and no loop of bonds
    may be frustrated. The steps end with no proof only if costs that matter are too far apart in size to be added.
    """
    graph, conditions = incumbent.graph, incumbent.conditions
    if (bonds := bonds_of(graph, budget, BOND_BYTES, VARIABLE_BYTES)) is None:
        return None
    if (choices := choices_of(graph, conditions, budget)) is None:
        return None
    couplings = Couplings(bonds, choices, conditions.beta)
    return _solve(incumbent, couplings, budget) if _flip(couplings, budget) else None


def _flip(couplings: Couplings, budget: Budget) -> bool:
    """Classify the bonds, and swap the choices of variables to make all submodular. Return whether that can be done."""
    size = len(couplings.choices.zero)
    parents, flips, joined = np.arange(size, dtype=np.int32), np.zeros(size, dtype=np.bool_), 0
    for start, stop in ranges(len(couplings.signs), _BATCH):
        couplings.classify(start, stop, budget)
        if joined or couplings.signs[start:stop].min() < 0:
            for low in range(joined, stop, _BATCH):
                budget.spend(cost_model.FLIPPING_BOND * (min(low + _BATCH, stop) - low))
                if not _join(couplings.bonds.ends, couplings.signs, parents, flips, low, min(low + _BATCH, stop)):
                    return False
            joined = stop
    if joined:
        _swap(parents, flips, couplings.choices)
    return True


def _solve(incumbent: Incumbent, couplings: Couplings, budget: Budget) -> Iterator[None]:
    graph, conditions = incumbent.graph, incumbent.conditions
    model = BinaryModel.of(graph, conditions, couplings, budget)
    ceiling = model.ceiling
    while True:
        cut = yield from model.cut(ceiling, budget)
        # No term of the best state costs more than all of this one, so a ceiling above that changes no answer.
        lower = 4 * cut.cost
        if not (cut.gap and lower < ceiling / (2 if cut.gap > _SMALL_GAP * cut.cost else _MUCH_FINER)):
            break
        ceiling = lower
    # Only the last cut is offered, since an earlier one could tie with it in floating point.
    weight = weigh(graph, conditions, model.bonds, cut.states, budget)
    incumbent.offer(cut.states, METHOD, weight.log)
    if weight.log > -math.inf:
        doubt = cut.gap + model.rounding(cut, weight)
        # Beside a huge cost that must be paid, ordinary ones can be lost within the tolerance of a proof.
        incumbent.bound(weight.log + doubt, METHOD, doubt if min(cut.gap, cut.overlooked) <= NEGLIGIBLE else 0.0)


@inline
def _root(parents: Indices, flips: Bools, i: int) -> tuple[int, bool]:
    """The first variable that is tied to i, and whether one of the two is flipped. It halves the path."""
    flipped = False
    while parents[i] != i:
        flips[i] ^= flips[parents[i]]
        parents[i] = parents[parents[i]]
        flipped, i = flipped ^ flips[i], as_index(parents[i])
    return i, flipped


@kernel
def _join(ends: Unsigned, signs: NDArray[np.int8], parents: Indices, flips: Bools, start: int, stop: int) -> bool:
    for e in range(start, stop):
        if signs[e]:
            i, first = _root(parents, flips, as_index(ends[2 * e]))
            j, second = _root(parents, flips, as_index(ends[2 * e + 1]))
            differ = first ^ second ^ (signs[e] < 0)
            if i != j:
                parents[max(i, j)], flips[max(i, j)] = min(i, j), differ
            elif differ:
                return False
    return True


@kernel
def _swap(parents: Indices, flips: Bools, choices: Choices) -> None:
    for i in range(len(parents)):
        flips[i] ^= flips[parents[i]]
        if flips[i]:
            choices.zero[i], choices.one[i] = choices.one[i], choices.zero[i]

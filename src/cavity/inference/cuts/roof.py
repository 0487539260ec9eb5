"""Roof duality (Hammer, Hansen and Simeone, 1984), or QPBO: one cut for pairs of bits that are not submodular.

Each variable gets a twin that stands for its negation. A submodular bond joins the two variables and the two twins, and
any other joins each variable to the other's twin. The doubled model is submodular, so half its minimum is a bound. A
variable that disagrees with its twin there is *persistent*: giving all such variables those values makes no state
worse.
"""

from collections.abc import Generator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Indices, Ints, frozen
from cavity._core.budget import Budget, ranges
from cavity.inference.cuts.binary import (
    BOND_BYTES,
    NEGLIGIBLE,
    UNCOUPLED,
    VARIABLE_BYTES,
    BinaryModel,
    Choices,
    Couplings,
    choices_of,
)
from cavity.inference.cuts.bonds import Bonds, bonds_of, weigh
from cavity.inference.cuts.flow import CHUNK
from cavity.inference.incumbent import Incumbent

METHOD = "roof duality"


@dataclass(frozen=True)
class Persistent:
    """With these variables fixed at these states, the best log weight is lower by `loss` at most, which is rounding."""

    variables: Ints
    states: Indices
    loss: float


def roof_duality(incumbent: Incumbent, budget: Budget) -> Generator[None, None, Persistent] | None:
    """The steps that bound the weight, and offer the incumbent's state with the persistent variables put right.

    It is None unless every factor is on one or two variables, each of which the prior leaves at most two states.
    """
    graph, conditions = incumbent.graph, incumbent.conditions
    if (bonds := bonds_of(graph, budget, 2 * BOND_BYTES + 32, 2 * VARIABLE_BYTES + 32)) is None:
        return None
    if (choices := choices_of(graph, conditions, budget)) is None:
        return None
    return _solve(incumbent, Couplings(bonds, choices, conditions.beta), budget)


def _solve(incumbent: Incumbent, couplings: Couplings, budget: Budget) -> Generator[None, None, Persistent]:
    graph, conditions = incumbent.graph, incumbent.conditions
    for start, stop in ranges(couplings.bonds.size, CHUNK):
        couplings.classify(start, stop, budget)
    model = _doubled(BinaryModel.of(graph, conditions, couplings, budget), couplings.signs)
    cut = yield from model.cut(model.ceiling, budget)
    weight = weigh(graph, conditions, model.bonds, cut.states, budget)
    rounding, resolved = model.rounding(cut, weight), cut.overlooked <= NEGLIGIBLE
    incumbent.bound((weight.log + cut.gap + rounding) / 2, METHOD, (cut.gap + rounding) / 2 if resolved else 0.0)

    # A twin's choices are swapped, so the two hold one state just where their bits differ.
    own, twin = cut.states.reshape(2, -1)
    variables = np.flatnonzero(own == twin)
    states = (own if incumbent.states is None else incumbent.states).copy()
    states[variables] = own[variables]
    incumbent.offer(states, METHOD, weigh(graph, conditions, couplings.bonds, states, budget).log)
    # The values persist in the rounded model. There a term lacks a unit, or three if its diagonal was lowered.
    loss = 3 * cut.unit * (graph.size + couplings.bonds.size) + 4 * UNCOUPLED * model.total + rounding
    return Persistent(variables, own[variables], loss) if resolved else Persistent(variables[:0], own[:0], 0.0)


def _doubled(model: BinaryModel, signs: NDArray[np.int8]) -> BinaryModel:
    bonds, (zero, one), size = model.bonds, model.choices, len(model.degrees)
    ends, forms = np.tile(bonds.ends.reshape(-1, 2), (2, 1, 1)), np.tile(bonds.forms, (2, 1, 1))
    ends[1, :, 0] += size
    ends[:, :, 1] += np.array([signs < 0, signs >= 0]) * np.uint32(size)
    forms[1, :, 0] -= bonds.size * forms[1, :, 1]
    firsts = np.concatenate([bonds.firsts, bonds.size + bonds.firsts[1:]])
    return replace(
        model,
        bonds=Bonds(frozen(ends.reshape(-1)), firsts, forms.reshape(-1, 5), bonds.lookup, bonds.potentials),
        choices=Choices(np.concatenate([zero, one]), np.concatenate([one, zero])),
        degrees=np.tile(model.degrees, 2),
        offsets=np.tile(model.offsets[:-1], 2),
        total=2 * model.total,
        peaks=2 * model.peaks,
    )

"""The factors on pairs, of any kinds, in flat arrays; and the weight of a state."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Floats, Indices, Ints, frozen
from cavity._core.budget import Budget, ranges
from cavity._core.jit import inline, kernel
from cavity.factors.block import Block
from cavity.factors.distance import Distance
from cavity.factors.ising import Ising
from cavity.factors.potts import Potts
from cavity.inference import cost_model
from cavity.inference.cuts.flow import CHUNK, MOST_BONDS, Unsigned, ends_of, place
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph, flat_scopes

# The kinds whose potential follows from the difference of the two states. Any other is read as tables.
_BY_DIFFERENCE = Ising, Potts, Distance


class Bonds(NamedTuple):
    """Bond e joins `ends[2e]` and `ends[2e + 1]`. Group g has the bonds from `firsts[g]` to `firsts[g + 1]`.

    With (origin, width, base, left, right) = forms[g], they have

        ln ψ_e(x, y) = potentials[origin + width e + lookup[base + left x + right y]]
    """

    ends: Unsigned
    firsts: Ints
    forms: Ints
    lookup: Unsigned
    potentials: NDArray[Any]

    @property
    def size(self) -> int:
        return len(self.ends) // 2


Form = tuple[int, int, int, int, int]


class Weight(NamedTuple):
    """A state's log weight, and the sum of the sizes of its terms."""

    log: float
    magnitude: float


def bonds_of(graph: FactorGraph, budget: Budget, each_bond: int, each_variable: int) -> Bonds | None:
    """None unless all factors are on one or two variables, and there is memory for the caller's bytes as well."""
    if not graph.size or any(block.arity != 2 or block.sums_only for block in graph.groups):
        return None
    if sum(map(len, graph.groups)) > MOST_BONDS or bytes_needed(graph, each_bond, each_variable) > budget.table_memory:
        return None
    forms, indices, potentials = np.zeros((len(graph.groups), 5), dtype=np.int64), [], []
    firsts, first_index, first_potential = np.cumsum([0, *map(len, graph.groups)]), 0, 0
    for number, block in enumerate(graph.groups):
        rows, index, base, strides = _form(block)
        width = rows.shape[1] * (len(rows) > 1)
        forms[number] = first_potential - width * firsts[number], width, first_index + base, *strides
        indices.append(index)
        potentials.append(rows)
        first_index, first_potential = first_index + len(index), first_potential + rows.size
    budget.spend(cost_model.CUT_BLOCK * len(graph.blocks))
    ends = _joined([flat_scopes(block) for block in graph.groups], np.int32).view(np.uint32)
    return Bonds(ends, firsts, forms, _joined(indices, np.int32).view(np.uint32), _joined(potentials, np.float64))


def bytes_needed(graph: FactorGraph, each_bond: int, each_variable: int) -> int:
    """For the bonds, the prior and some copies of the potentials, and so much more for each bond and variable."""
    size = each_variable * graph.size + 9 * int(graph.offsets[-1])
    for block in graph.groups:
        tables = block.log_potentials.nbytes + block.table_bytes * (type(block) not in _BY_DIFFERENCE)
        size += (each_bond + 8) * len(block) + 4 * tables
    return size


def _form(block: Block) -> tuple[Floats, NDArray[Any], int, tuple[int, int]]:
    """Rows of potentials, and the lookup, base and strides that pick one."""
    if type(block) in _BY_DIFFERENCE:
        q = block.shape[0]
        differences = np.stack([np.arange(1 - q, q), np.zeros(2 * q - 1, dtype=np.int64)], axis=1)
        return block.log_potentials, block.potential_index(differences), q - 1, (1, -1)
    size = math.prod(block.shape)
    return block.log_tables().reshape(-1, size), np.arange(size), 0, (block.shape[1], 1)


def _joined(arrays: list[NDArray[Any]], kind: type) -> NDArray[Any]:
    whole = arrays[0] if len(arrays) == 1 else np.concatenate([np.empty(0, dtype=kind), *arrays], axis=None)
    return frozen(np.ascontiguousarray(whole, dtype=kind).reshape(-1))


@inline
def group(bonds: Bonds, g: int, start: int, stop: int) -> tuple[Form, int, int]:
    """A group's form, and the range of those of its bonds that are from `start` to `stop`."""
    form = bonds.forms[g, 0], bonds.forms[g, 1], bonds.forms[g, 2], bonds.forms[g, 3], bonds.forms[g, 4]
    return form, max(start, bonds.firsts[g]), min(stop, bonds.firsts[g + 1])


@inline
def corners(bonds: Bonds, form: Form, e: int, x0: int, x1: int, y0: int, y1: int) -> tuple[Any, Any, Any, Any]:
    """The potentials of a bond at (x0, y0), (x0, y1), (x1, y0) and (x1, y1)."""
    origin, width, base, left, right = form
    row, upper, lower = origin + width * e, base + left * x0, base + left * x1
    return (
        bonds.potentials[place(row + bonds.lookup[place(upper + right * y0)])],
        bonds.potentials[place(row + bonds.lookup[place(upper + right * y1)])],
        bonds.potentials[place(row + bonds.lookup[place(lower + right * y0)])],
        bonds.potentials[place(row + bonds.lookup[place(lower + right * y1)])],
    )


def weigh(graph: FactorGraph, conditions: Conditions, bonds: Bonds, states: Indices, budget: Budget) -> Weight:
    """As `log_weight`, but several times sooner. For the bonds of several copies of a model, it is their sum."""
    parts = [(conditions.beta, *weigh_bonds(bonds, states, *chunk)) for chunk in ranges(bonds.size, CHUNK)]
    for power, block, logs in local_terms(graph, conditions):
        variables = flat_scopes(block) if block.arity else frozen(np.zeros(len(block), dtype=np.int32))
        for copy in states.reshape(-1, graph.size):
            parts.append((power, *_weigh_local(variables, logs, copy if block.arity else 0 * copy[:1])))
            budget.spend(cost_model.CUT_BLOCK + cost_model.WEIGHING_FACTOR * len(block))
    budget.spend(cost_model.CUT_BLOCK + cost_model.WEIGHING_FACTOR * bonds.size)
    if any(total == -math.inf for _, total, _ in parts):
        return Weight(-math.inf, math.inf)
    return Weight(math.fsum(power * total for power, total, _ in parts), sum(power * size for power, _, size in parts))


def local_terms(graph: FactorGraph, conditions: Conditions) -> Iterator[tuple[float, Block, Floats]]:
    """The blocks on one variable or none, each with the power that it is raised to and its log potentials."""
    for power, blocks in (conditions.beta, graph.local), (1.0, conditions.likelihoods):
        for block in blocks:
            yield power, block, frozen(np.ascontiguousarray(block.log_potentials))


@inline
def _add(total: float, lost: float, term: float) -> tuple[float, float]:
    """A sum, and beside it what rounding has taken from it (Knuth's two-sum)."""
    after = total + term
    kept = after - total
    return after, lost + ((total - (after - kept)) + (term - kept))


@kernel
def weigh_bonds(bonds: Bonds, states: Indices, start: int, stop: int) -> tuple[float, float]:
    total = lost = size = 0.0
    for g in range(len(bonds.forms)):
        form, low, high = group(bonds, g, start, stop)
        for e in range(low, high):
            i, j = ends_of(bonds.ends, e)
            term = corners(bonds, form, e, states[i], states[i], states[j], states[j])[0]
            total, lost = _add(total, lost, term)
            size += abs(term)
    return total + lost if size < np.inf else -np.inf, size


@kernel
def _weigh_local(variables: Indices, potentials: Floats, states: Indices) -> tuple[float, float]:
    total = lost = size = 0.0
    for a in range(len(variables)):
        row = a if len(potentials) > 1 else 0
        term = potentials[row, states[variables[a]]]
        total, lost = _add(total, lost, term)
        size += abs(term)
    return total + lost if size < np.inf else -np.inf, size

"""Seeing the structure in plain tables, which are all that most files hold."""

from collections.abc import Iterable, Iterator

import numpy as np

from cavity._core.arrays import Bools, Floats, Indices
from cavity._core.budget import ranges
from cavity.factors.block import Block
from cavity.factors.clause import Clause
from cavity.factors.parity import Parity
from cavity.factors.registry import RECOGNISED
from cavity.factors.table import Table
from cavity.structure.graph import FactorGraph

# An entry may differ from its kind's by what taking exponentials and logarithms does to it.
_ROUNDING = 8 * np.finfo(np.float64).eps
# Taking out a larger constant, or reading weights that lie further apart, could cost the smaller ones their digits.
_LARGEST_CONSTANT, _LARGEST_ENTRY = 1e3, 1e50
# A block of more entries is held against a kind only if one of a few of its tables is of that kind.
_MANY_ENTRIES, _FEW_TABLES = 1 << 18, 32
_LONGEST_XOR = 8


def recognised(graph: FactorGraph) -> FactorGraph:
    """A graph with the same weight for every state, and kinds in the place of tables. It may be the same object."""
    groups = recognised_blocks(graph.groups, graph.cardinalities)
    same = len(groups) == len(graph.groups) and all(a is b for a, b in zip(groups, graph.groups, strict=True))
    return graph if same else FactorGraph(graph.cardinalities, [*groups, *graph.local])


def recognised_blocks(blocks: Iterable[Block], cardinalities: Indices) -> list[Block]:
    """Blocks in which nothing is found are returned as they are."""
    found = [each for block in blocks for each in (_kinds_in(block, cardinalities) if _is_table(block) else [block])]
    for arity in {block.arity for block in found if type(block) is Clause and 2 <= block.arity <= _LONGEST_XOR}:
        first, *others = clauses = [block for block in found if type(block) is Clause and block.arity == arity]
        if replacement := _with_checks(first.joined(others) if others else first, cardinalities):
            found = [block for block in found if block not in clauses] + replacement
    return found


def constant(log_weight: float) -> Block:
    """A factor on no variable."""
    return Table.unchecked(np.empty((1, 0), dtype=np.int32), (), np.array([[log_weight]]))


def _is_table(block: Block) -> bool:
    return block.dense and block.arity > 1 and len(block) > 0


def _kinds_in(block: Block, cardinalities: Indices) -> Iterator[Block]:
    for kind in RECOGNISED:
        if block.log_potentials.size > _MANY_ENTRIES:
            few = block.take(slice(None, None, len(block) // _FEW_TABLES + 1))
            if _fit(kind, few, cardinalities) is None:
                continue
        if (fit := _fit(kind, block, cardinalities)) is None:
            continue
        candidate, fits, constants = fit
        if total := float(constants[fits].sum()) * (len(block) if block.shared else 1):
            yield constant(total)
        if fits.all():
            yield candidate.on(block.scopes)
            return
        yield candidate.take(np.flatnonzero(fits))
        block = block.take(np.flatnonzero(~fits))
    yield block


def _fit(kind: type[Block], block: Block, cardinalities: Indices) -> tuple[Block, Bools, Floats] | None:
    """The kind's guess at each distinct table, where it is right, and the constants that it leaves out."""
    tables, scopes = block.log_potentials, block.scopes[: len(block.log_potentials)]
    if block.largest_potential > _LARGEST_ENTRY or tables.min(initial=0.0, where=tables > -np.inf) < -_LARGEST_ENTRY:
        return None
    if (candidate := kind.fitted_to(scopes, block.log_tables())) is None:
        return None
    candidate = candidate.placed(scopes, cardinalities)
    fits, constants = np.empty(len(tables), dtype=np.bool_), np.empty(len(tables))
    for start, stop in ranges(len(tables), _MANY_ENTRIES // tables.shape[1]):
        given, guess = tables[start:stop], candidate.take(slice(start, stop)).log_tables().reshape(stop - start, -1)
        with np.errstate(invalid="ignore"):
            shift = constants[start:stop] = given.max(axis=1) - guess.max(axis=1)
            slack = _ROUNDING * (np.abs(guess) + np.abs(shift[:, None]) + np.minimum(np.abs(given), 1.0))
            close = np.where(guess > -np.inf, np.abs(guess + shift[:, None] - given) <= slack, given == -np.inf)
        fits[start:stop] = close.all(axis=1) & (np.abs(shift) <= _LARGEST_CONSTANT)
    return (candidate, fits, constants) if fits.any() else None


def _with_checks(clauses: Clause, cardinalities: Indices) -> list[Block]:
    """The 2^(k-1) clauses that rule out one parity of k bits become a parity check. Empty if there are none."""
    needed = 1 << clauses.arity - 1
    sums = np.sort(sum((column.astype(np.int64) * 2654435761 % 4294967291) ** 2 for column in clauses.scopes.T))
    if not (sums[needed - 1 :] == sums[: max(len(sums) - needed + 1, 0)]).any():
        return []
    order = clauses.scopes.argsort(axis=1)
    scopes, signs = np.take_along_axis(clauses.scopes, order, 1), np.take_along_axis(clauses.negated, order, 1)
    # A clause rules out the state that equals its signs.
    checks, owners = np.unique(np.column_stack([scopes, 1 - signs.sum(axis=1) % 2]), axis=0, return_inverse=True)
    states = np.unique(owners << clauses.arity | signs @ (1 << np.arange(clauses.arity)))
    if not (whole := np.bincount(states >> clauses.arity) == needed).any():
        return []
    found = checks[whole, :-1].astype(np.int32)
    rest = clauses.take(np.flatnonzero(~whole[owners]))
    return [Parity(found, parity=checks[whole, -1]).placed(found, cardinalities), *[rest] * bool(len(rest))]

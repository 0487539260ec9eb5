"""A model as a formula whose solutions are its states of positive weight, one for one."""

import math
from collections.abc import Iterator

import numpy as np

from cavity._core.arrays import Bools, Floats, Indices, Ints
from cavity._core.budget import NEGLIGIBLE_SECONDS, Budget, format_bytes
from cavity._core.errors import OutOfTime, TooLargeError
from cavity.factors.block import Block
from cavity.factors.clause import Clause
from cavity.factors.count import Count
from cavity.factors.links import checked_links
from cavity.factors.potts import Potts
from cavity.inference import cost_model
from cavity.inference.constraints.all_different import use_every_value
from cavity.inference.constraints.formula import FALSE, PAIRWISE, Formula
from cavity.inference.elimination.junction.tables import entries_each, is_chained
from cavity.inference.weights import log_prior, temper
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

_NEGLIGIBLE_BYTES = 1 << 16


def encode(graph: FactorGraph, conditions: Conditions, budget: Budget) -> Formula:
    """The whole model, with its weights. Raises `TooLargeError` or `OutOfTime` if that is past the budget."""
    _pay(length_of(graph, conditions.beta), budget)
    prior = log_prior(graph, conditions)
    formula = Formula(prior.logs, graph.offsets)
    scales = [prior.log_scale]
    for block, soft in _pieces(graph, conditions.beta):
        if soft:
            scales.append(_add_block(formula, block, conditions.beta))
        else:
            scales.append(_peaks(block.log_potentials, len(block), conditions.beta)[1])
            _add_block(formula, block, None)
    formula.log_scale = math.fsum(scales)
    use_every_value(formula, graph, budget)
    return formula


def encode_zeros(graph: FactorGraph, conditions: Conditions, preferred: Indices, budget: Budget) -> Formula:
    """Only the hard constraints. A variable that is in none is held at its `preferred` state, which must be allowed."""
    blocks = [group.take(np.flatnonzero(_each(_has_zeros(group), group))) for group in graph.groups]
    constrained = np.zeros(graph.size, dtype=np.bool_)
    for block in blocks:
        constrained[block.scopes] = True
    length = sum(_length(block, soft=False) for block in blocks if len(block))
    _pay(length + _one_hot_length(graph.cardinalities[constrained]), budget)
    open_states = constrained.repeat(graph.cardinalities)
    open_states[graph.offsets[:-1] + preferred] = True
    formula = Formula(np.where(open_states, temper(log_prior(graph, conditions).logs, 0.0), -np.inf), graph.offsets)
    for block in filter(len, blocks):
        _add_block(formula, block, None)
    use_every_value(formula, graph, budget)
    return formula


def length_of(graph: FactorGraph, beta: float) -> float:
    """About how many literals the clauses of `encode` have."""
    return _one_hot_length(graph.cardinalities) + sum(_length(block, soft=soft) for block, soft in _pieces(graph, beta))


def hard_share(graph: FactorGraph) -> float:
    """The share of the message-passing factors that have a zero."""
    hard = sum(int(_each(_has_zeros(group), group).sum()) for group in graph.groups)
    return hard / max(sum(map(len, graph.groups)), 1)


def weighted_variables(graph: FactorGraph, conditions: Conditions) -> Bools:
    """Mark the variables whose states can change a positive weight, other than to zero."""
    logs = log_prior(graph, conditions).logs
    marked = np.zeros(graph.size, dtype=np.bool_)
    marked[graph.offsets.searchsorted(np.flatnonzero((logs < 0) & (logs > -np.inf)), side="right") - 1] = True
    for group in graph.groups:
        marked[group.scopes[is_soft(group, conditions.beta)]] = True
    return marked


def is_soft(block: Block, beta: float) -> Bools:
    """Whether each factor has more than one positive value."""
    logs = block.log_potentials
    uneven = ((logs > -np.inf) & (logs < logs.max(axis=1, keepdims=True))).any(axis=1)
    return _each(uneven & (beta > 0) | block.sums_only, block)


def _has_zeros(block: Block) -> Bools:
    return np.asarray((block.log_potentials.min(axis=1) == -np.inf) | block.sums_only)


def _each(marks: Bools, block: Block) -> Bools:
    return np.broadcast_to(marks, len(block))


def _pieces(graph: FactorGraph, beta: float) -> Iterator[tuple[Block, bool]]:
    """The factors in blocks that are wholly soft or wholly not, and which."""
    for group in graph.groups:
        marks = is_soft(group, beta)
        for soft in np.unique(marks).tolist():
            yield group.take(np.flatnonzero(marks == soft)), soft


def _length(block: Block, *, soft: bool) -> float:
    if isinstance(block, Clause):
        return float(block.scopes.size)
    if not (soft or _has_zeros(block).any()):
        return 0.0
    if isinstance(block, Potts):
        return 8.0 * len(block) * block.shape[0]
    if isinstance(block, Count):
        logs = block.log_potentials if soft else temper(block.log_potentials, 0.0)
        return 10.0 * block.scopes.size * min(_top(logs), _top(logs[:, ::-1]))
    if is_chained(block):
        return 4 * len(block) * entries_each(block)
    if soft or not block.dense:
        return (block.arity + PAIRWISE * soft) * len(block) * entries_each(block)
    return 2.0 * block.arity * np.count_nonzero(block.log_potentials == -np.inf) * (len(block) if block.shared else 1)


def _one_hot_length(cardinalities: Indices) -> float:
    return float((cardinalities * np.minimum(cardinalities, PAIRWISE).astype(np.float64))[cardinalities > 2].sum())


def _pay(length: float, budget: Budget) -> None:
    if (size := cost_model.LITERAL_BYTES * length) > max(budget.table_memory, _NEGLIGIBLE_BYTES):
        raise TooLargeError(
            f"the model's clauses need {format_bytes(size)}, but the limit is {format_bytes(budget.table_memory)}"
        )
    if cost_model.ENCODING_LITERAL * length > max(budget.seconds_left, NEGLIGIBLE_SECONDS):
        raise OutOfTime
    budget.spend(cost_model.ENCODING_LITERAL * length)


def _peaks(logs: Floats, count: int, beta: float | None) -> tuple[Floats, float]:
    """Rows of tempered log weights that peak at 0, and the shifts of `count` factors. With no β, only the zeros."""
    if not beta:
        return temper(logs, 0.0), 0.0
    tops = np.nan_to_num(logs.max(axis=1), neginf=0.0)
    return beta * (logs - tops[:, None]), beta * math.fsum(tops) * (count // len(logs))


def _add_block(formula: Formula, block: Block, beta: float | None) -> float:
    """Add a block's zeros, and with a β its other weights. Returns the log of the factor that those were divided by."""
    if beta is None and not _has_zeros(block).any():
        return 0.0
    firsts = formula.offsets[block.scopes]
    if isinstance(block, Clause):
        formula.add(formula.literals[firsts + ~block.negated])
        return 0.0
    if isinstance(block, Potts | Count):
        logs, scale = _peaks(block.log_potentials, len(block), beta)
        literals = formula.literals[firsts[:, :, None] + np.arange(block.shape[0])]
        (_add_potts if isinstance(block, Potts) else _add_count)(formula, literals, logs)
        return scale

    literals, offsets = formula.literals, formula.offsets
    if is_chained(block):
        states = np.tile(np.array(block.helper_states, dtype=np.int64), len(block))
        own, size = np.append(0, states.cumsum()), len(offsets) - 1
        literals = np.append(literals, formula.choices(np.zeros(own[-1]), own))
        offsets = np.append(offsets, offsets[-1] + own[1:])
        helpers = np.arange(size, size + len(states), dtype=np.int32).reshape(len(block), -1)
        pieces = checked_links(block, helpers, np.diff(offsets).astype(np.int32))
    else:
        pieces = [(block.scopes, block.log_tables())]
    scales = []
    for scopes, tables in pieces:
        logs, scale = _peaks(tables.reshape(len(tables), -1), len(scopes), beta)
        axes = [literals[offsets[scopes[:, j, None]] + np.arange(q)] for j, q in enumerate(tables.shape[1:])]
        _add_tables(formula, axes, logs.reshape(tables.shape), len(scopes))
        scales.append(scale)
    return math.fsum(scales)


def _add_tables(formula: Formula, axes: list[Indices], logs: Floats, count: int) -> None:
    """`axes[j]` has the (m, q) literals of each factor's variable j."""

    def entries(marked: Bools) -> Iterator[tuple[Ints, tuple[Ints, ...]]]:
        factors, *states = np.nonzero(marked)
        if len(factors):
            yield (np.arange(count)[:, None] if len(marked) < count else factors), tuple(states)

    def denied(variables: list[Indices], factors: Ints, states: tuple[Ints, ...]) -> list[Indices]:
        return [-axis[factors, state] for axis, state in zip(variables, states, strict=True)]

    zeros = logs == -np.inf
    uncovered = zeros.copy()
    # Where most states of one variable are ruled out, one clause lists the rest. That propagates more, too.
    for j in range(len(axes)) if len(axes) == 2 else range(len(axes))[-1:]:
        along = np.moveaxis(zeros, j + 1, -1)
        sparse = 2 * along.sum(axis=-1) > along.shape[-1]
        for factors, states in entries(sparse):
            supports = np.where(along[sparse], FALSE, axes[j][factors])
            formula.either(*denied(axes[:j] + axes[j + 1 :], factors, states), *np.moveaxis(supports, -1, 0))
        np.moveaxis(uncovered, j + 1, -1)[sparse] = False
    for factors, states in entries(uncovered):
        formula.either(*denied(axes, factors, states) or [np.array(FALSE)])
    if _weighs(logs):
        levels = formula.levels(logs.reshape(len(logs), -1), count).reshape(count, *logs.shape[1:])
        for factors, states in entries(~zeros):
            formula.either(*denied(axes, factors, states), levels[factors, *states])


def _add_potts(formula: Formula, literals: Indices, logs: Floats) -> None:
    first, second = literals[:, 0], literals[:, 1]
    levels = np.where(logs > -np.inf, formula.levels(logs, len(first)), FALSE)
    unequal, equal = levels[:, :1], levels[:, 1:]
    formula.either(-first, -second, equal)
    formula.either(-first, second, unequal)
    formula.either(first, -second, unequal)


def _add_count(formula: Formula, literals: Indices, logs: Floats) -> None:
    bits = literals[:, :, 1]
    if _top(logs[:, ::-1]) < _top(logs):
        bits, logs = -bits, logs[:, ::-1]
    top, count = _top(logs), len(bits)
    zeros = np.broadcast_to(logs[:, : top + 1] == -np.inf, (count, top + 1))
    if top <= 2 and not _weighs(logs) and not zeros[:, 1].any():
        formula.add(bits[zeros[:, 0]])
        return formula.at_most_one(bits[zeros[:, -1]])
    at_least = np.column_stack([formula.running_counts(bits, top)[:, -1], np.full(count, FALSE)])
    # One clause jumps over each run of counts that are ruled out.
    steps = np.diff(zeros.astype(np.int8), axis=1, prepend=0, append=0)
    formula.either(-at_least[steps > 0], at_least[steps < 0])
    return formula.either(-at_least[:, :-1], at_least[:, 1:], formula.levels(logs[:, : top + 1], count))


def _top(logs: Floats) -> int:
    """The count from which no row's weight changes."""
    return int(np.flatnonzero((logs[:, 1:] != logs[:, :-1]).any(axis=0)).max(initial=0)) + 1


def _weighs(logs: Floats) -> bool:
    return bool(((logs < 0) & (logs > -np.inf)).any())

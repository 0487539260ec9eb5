"""Propagating hard constraints, merging tied variables, and recognising the factors that are left."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cavity._core.arrays import Bools, Indices, equal_rows
from cavity._core.budget import Budget
from cavity._core.errors import Impossible
from cavity.factors.block import Block
from cavity.factors.table import Table
from cavity.inference import cost_model
from cavity.inference.elimination.junction.pruning import domains_of, prune
from cavity.inference.elimination.junction.tables import tabulate, total_entries, total_members
from cavity.inference.parity.checks import fixed_by_parity, only_checks
from cavity.inference.simplify.substitution import Substitution
from cavity.inference.simplify.ties import equivalent_states, leaders, self_defeating
from cavity.inference.weights import log_prior
from cavity.models.conditions import NO_CONDITIONS, Conditions
from cavity.structure.graph import FactorGraph
from cavity.structure.recognition import constant, recognised, recognised_blocks

# A factor is rewritten as a table, so its variables stay if that is larger than this, or its group's than the second.
_LARGEST_TABLE, _LARGEST_GROUP = 1 << 12, 1 << 25
# Rounds go on while each removes this share of the variables.
_ROUNDS, _WORTH_ANOTHER = 12, 0.002
# Propagation stops after it has looked at so many members of tables.
_PROPAGATION_WORK = 2e8
_PARITY_SECONDS = 1.0
# The share of a time limit that the first round may take.
_SHARE = 0.1
# With no hard constraint, the observed variables are taken out only if they are more than this share.
_WORTH_SLICING = 0.25


@dataclass(frozen=True)
class Simplified:
    """Each state of `graph` stands for one of the model's, whose log weight is `log_scale` more.

    The model's other states have no weight.
    """

    graph: FactorGraph
    conditions: Conditions
    substitution: Substitution
    log_scale: float = 0.0


def simplify(graph: FactorGraph, conditions: Conditions, budget: Budget) -> Simplified | None:
    """None if there is nothing to gain. Raises `Impossible` if some variable is left no state."""
    if not has_time_to_simplify(graph, budget):
        return None
    found, size = None, graph.size
    if not budget.out_of_time and (kinds := recognised(graph)) is not graph:
        found, graph = Simplified(kinds, conditions, Substitution.identity(graph.cardinalities, graph.offsets)), kinds
    for _ in range(_ROUNDS):
        try:
            step = None if budget.out_of_time else _step(graph, conditions, budget)
        except Impossible as proof:
            raise (proof if graph.size == size else Impossible()) from None
        if step is None:
            break
        if found is not None:
            substitution, log_scale = found.substitution.then(step.substitution), found.log_scale + step.log_scale
            step = replace(step, substitution=substitution, log_scale=log_scale)
        found, removed, graph, conditions = step, graph.size - step.graph.size, step.graph, step.conditions
        if removed < _WORTH_ANOTHER * graph.size:
            break
    return found


def has_time_to_simplify(graph: FactorGraph, budget: Budget) -> bool:
    return cost_model.SIMPLIFYING_EDGE * sum(group.scopes.size for group in graph.groups) < _SHARE * budget.seconds_left


def _step(graph: FactorGraph, conditions: Conditions, budget: Budget) -> Simplified | None:
    if not graph.hard and len(conditions.observed) <= _WORTH_SLICING * graph.size:
        return None
    # Checks alone have a solver of their own. Among other factors, elimination shows what they fix.
    seconds = min(_PARITY_SECONDS, budget.seconds_left / 10)
    fixed = None if only_checks(graph) else fixed_by_parity(graph, conditions, seconds, budget)
    conditions = conditions if fixed is None else conditions.observing(*fixed)
    allowed = _propagated(graph, log_prior(graph, conditions).logs > -np.inf, budget)
    firsts = equivalent_states(graph, allowed)
    if firsts is not None and (defeated := self_defeating(graph, firsts)).any():
        allowed = _propagated(graph, allowed & ~defeated, budget)
    everyone, counts = np.arange(graph.size), np.add.reduceat(allowed, graph.offsets[:-1], dtype=np.int64)
    # Propagation that stops early may leave only one of two equivalent states.
    tied = firsts is not None and (allowed == allowed[firsts]).all()
    sources = np.where(counts == 1, -1, leaders(graph, allowed, firsts) if tied and firsts is not None else everyone)
    for group in graph.groups:
        size = math.prod(map(float, group.shape))
        if size > _LARGEST_TABLE or size * (sources != everyone)[group.scopes].any(axis=1).sum() > _LARGEST_GROUP:
            sources[group.scopes] = group.scopes
    if (stays := sources == everyone).all():
        return None

    plain, owners = Substitution.identity(graph.cardinalities, graph.offsets), everyone.repeat(graph.cardinalities)
    values, moved = plain.values.copy(), np.flatnonzero(allowed & ~stays[owners])
    under = np.where(sources[owners[moved]] < 0, 0, 0 if firsts is None else plain.values[firsts[moved]])
    values[graph.offsets[owners[moved]] + under] = plain.values[moved]
    numbers = np.append(stays.cumsum() - 1, -1).astype(np.int32)
    substitution = Substitution(numbers[sources], plain.starts, values, graph.cardinalities[stays])
    return _rewritten(graph, conditions, substitution, allowed[stays[owners]], ~stays)


def _propagated(graph: FactorGraph, allowed: Bools, budget: Budget) -> Bools:
    """The states that every hard factor supports (generalised arc consistency)."""
    hard = FactorGraph(graph.cardinalities, [group for group in graph.groups if group.log_potentials.min() == -np.inf])
    entries = total_entries(hard)
    affordable = 16 * entries < budget.table_memory and 10 * entries * cost_model.TABLE_ENTRY < budget.seconds_left
    if not (affordable and hard.groups) or (allowed.all() and not any(group.prunes for group in hard.groups)):
        domains_of(graph.offsets, allowed)
        return allowed
    tables, cardinalities = tabulate(hard)
    offsets = np.append(0, cardinalities.cumsum(dtype=np.int64))
    domains = domains_of(offsets, np.append(allowed, np.ones(offsets[-1] - len(allowed), dtype=np.bool_)))
    prune(tables, domains, int(_PROPAGATION_WORK / total_members(hard)) + 2)
    starts, left = offsets[:-1].repeat(cardinalities), np.zeros(offsets[-1], dtype=np.bool_)
    left[(starts + domains.kept)[np.arange(len(starts)) - starts < domains.counts.repeat(cardinalities)]] = True
    return left[: len(allowed)]


def _rewritten(
    graph: FactorGraph, conditions: Conditions, substitution: Substitution, allowed: Bools, gone: Bools
) -> Simplified:
    sizes, sources = substitution.cardinalities, substitution.sources
    followers = sources[gone & (sources >= 0)]
    kept, tables = list[Block](), dict[tuple[int, ...], list[Block]]()
    for block in (*graph.groups, *graph.local):
        # A bond of a leader may come to lie beside a follower's, and should join it.
        small = block.arity == 2 and len(block) * math.prod(block.shape) <= _LARGEST_GROUP
        touched = gone | np.isin(sources, followers) if small and math.prod(block.shape) <= _LARGEST_TABLE else gone
        changed = touched[block.scopes].any(axis=1)
        kept.append(block.take(np.flatnonzero(~changed), sources))
        for table in _substituted(block.take(np.flatnonzero(changed)), substitution):
            tables.setdefault(table.shape, []).append(table)
    kept += [each for first, *others in tables.values() for each in _tidied(first.joined(others))]
    likelihoods = [each for table in conditions.likelihoods for each in _substituted(table, substitution)]
    log_scale = math.fsum(float(table.log_potentials.sum()) for table in likelihoods if not table.arity)
    blocks = [*recognised_blocks(filter(len, kept), sizes), *_masks(sizes, allowed)]
    assumed = replace(NO_CONDITIONS, beta=conditions.beta, likelihoods=tuple(t for t in likelihoods if t.arity))
    return Simplified(FactorGraph(sizes, blocks), assumed, substitution, log_scale)


def _substituted(block: Block, substitution: Substitution) -> Iterator[Block]:
    for rows, scopes, shape, states in substitution.images(block.scopes) if len(block) else ():
        yield Table.unchecked(scopes, shape, np.ascontiguousarray(block.take(rows).log_weights(states).T))


def _tidied(tables: Block) -> Iterator[Block]:
    """A table that is the same everywhere becomes a constant, and soft tables on one scope become one."""
    logs, lowest = tables.log_potentials, tables.log_potentials.min(axis=1)
    if (logs.max(axis=1) == -np.inf).any():
        raise Impossible
    flat = logs.max(axis=1) == lowest
    if total := math.fsum(lowest[flat].tolist()):
        yield constant(total)
    yield tables.take(np.flatnonzero(lowest == -np.inf))
    if (soft := ~flat & (lowest > -np.inf)).any():
        scopes, owners = np.unique(tables.scopes[soft], axis=0, return_inverse=True)
        sums = np.zeros((len(scopes), logs.shape[1]))
        np.add.at(sums, owners, logs[soft])
        yield Table.unchecked(scopes, tables.shape, sums)


def _masks(cardinalities: Indices, allowed: Bools) -> Iterator[Block]:
    """One-variable factors that rule out the other states."""
    starts = cardinalities.cumsum() - cardinalities
    limited = np.unique(np.arange(len(starts)).repeat(cardinalities)[~allowed]).astype(np.int32)
    for (q,), rows in equal_rows(cardinalities[limited, None]) if len(limited) else ():
        logs = np.where(allowed[starts[limited[rows], None] + np.arange(q)], 0.0, -np.inf)
        yield Table.unchecked(limited[rows, None], (int(q),), logs)

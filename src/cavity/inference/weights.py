"""Raising factors to the power β, and folding one-variable terms into a prior."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cavity._core.arrays import Floats, Indices, Ints, aligned, frozen
from cavity._core.errors import Impossible
from cavity._core.jit import inline, kernel
from cavity._simd.gather import gather_states, places
from cavity._simd.lanes import lane, larger, one, recast, smaller, spread, strip, where, width, zero
from cavity._simd.rings import Ring
from cavity.factors.block import Block
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph, flat_scopes, too_wide
from cavity.structure.layout import Layout
from cavity.structure.subgraph import Subgraph


@dataclass(frozen=True)
class Tempered:
    """Log weights shifted so that each factor's (or variable's) largest is 0, and what was taken out."""

    logs: Floats
    log_scale: float
    # The sum over factors of the largest finite log weight minus the smallest.
    total_range: float
    # By group, the smallest finite entry of `logs`.
    smallest: Floats


def log_prior(graph: FactorGraph, conditions: Conditions) -> Tempered:
    """Combine each variable's own factors, likelihoods and evidence. An impossible variable stays all -inf."""
    if conditions.beta != 1:
        graph.require_true_weights("a beta other than 1")
    if isinstance(graph, Subgraph) and conditions.beta == 1:
        whole, peaks, constant = graph.whole.keep(_local_terms)
        logs, scales = whole[graph.inside.repeat(graph.whole.cardinalities)], [constant, peaks[graph.variables].sum()]
    else:
        logs = np.zeros(graph.offsets[-1])
        scales = [_add_block(block, conditions.beta, graph.offsets, logs) for block in graph.local]
    scales += [_add_block(table, 1.0, graph.offsets, logs) for table in conditions.likelihoods]
    scale, total_range, smallest = _observe(conditions.observed, conditions.observed_states, graph.offsets, logs)
    if -math.inf in scales:
        raise Impossible
    return Tempered(logs, math.fsum([*scales, scale]), total_range, np.array([smallest]))


def _add_block(block: Block, beta: float, offsets: Ints, logs: Floats) -> float:
    """Add local factors that are shifted to peak at 0, and return the sum of the shifts."""
    if block.arity == 0:
        return float(temper(block.log_potentials[:, 0], beta).sum()) * (len(block) if block.shared else 1)
    return _add_local(flat_scopes(block), _contiguous(block), beta, offsets, logs)


def _local_terms(graph: FactorGraph) -> tuple[Floats, Floats, float]:
    """At β = 1: the local factors by state, their shifts by variable, and the factors on no variable."""
    logs, peaks, constants = np.zeros(graph.offsets[-1]), np.zeros(graph.size), []
    for block in graph.local:
        scale = _add_block(block, 1.0, graph.offsets, logs)
        if block.arity:
            tops = block.log_potentials.max(axis=1)
            np.add.at(peaks, block.scopes[:, 0], np.where(tops > -np.inf, tops, 0.0))
        else:
            constants.append(scale)
    return logs, peaks, math.fsum(constants)


def log_factor_weights(layout: Layout, beta: float) -> Tempered:
    """The message-passing factors' potentials at β, in tiles."""
    if beta != 1:
        layout.graph.require_true_weights("a beta other than 1")
    for block in layout.graph.groups:
        if block.family is None:
            raise too_wide(block, "passing messages", "its kind has no kernels")
    logs, smallest = aligned(layout.weight_size * layout.width, None), np.zeros(len(layout.groups))
    rings, starts = (Ring("max", layout.width), Ring("linear", layout.width)), np.empty(layout.width, dtype=np.int32)
    scales, total_range, firsts = [], 0.0, layout.groups["first_weight"].tolist()
    for number, block in enumerate(layout.graph.groups):
        potentials, out = _contiguous(block), logs[firsts[number] * layout.width :]
        scale, span, smallest[number] = _tile_potentials(
            *rings, potentials.ravel(), potentials.shape[1], beta, starts, out
        )
        copies = len(block) if block.shared else 1
        scales.append(scale * copies)
        total_range += span * copies
    return Tempered(logs, math.fsum(scales), total_range, smallest)


def log_weight(graph: FactorGraph, conditions: Conditions, states: Indices) -> float:
    """β Σ ln ψ plus the log likelihoods, of a state that agrees with the evidence."""
    total = sum((block.log_weights(states[block.scopes]).sum() for block in graph.blocks), 0.0)
    return float(temper(np.asarray(total), conditions.beta)) + conditions.log_likelihood(states)


def energy_and_violations(blocks: Iterable[Block], states: Indices) -> tuple[float, int]:
    """-Σ ln ψ over the factors that give a state some weight, and how many give it none."""
    logs = [block.log_weights(states[block.scopes]) for block in blocks]
    met = math.fsum(float(own.sum(where=own > -np.inf)) for own in logs)
    return 0.0 - met, sum(int(np.count_nonzero(own == -np.inf)) for own in logs)


def temper(log_weights: Floats, beta: float) -> Floats:
    """β ln ψ, where a zero stays a zero even at β = 0."""
    return beta * log_weights if beta else np.where(log_weights > -np.inf, 0.0, -np.inf)


def _contiguous(block: Block) -> Floats:
    return frozen(np.ascontiguousarray(block.log_potentials))


@inline
def _add(total: float, lost: float, term: float) -> tuple[float, float]:
    """Kahan's compensated sum, so that ln Z of 10⁷ factors keeps its last digits."""
    return total + (term - lost), ((total + (term - lost)) - total) - (term - lost)


@kernel
def _add_local(variables: Indices, potentials: Floats, beta: float, offsets: Ints, logs: Floats) -> float:
    scale = lost = 0.0
    for a in range(len(variables)):
        row, start = a if len(potentials) > 1 else 0, offsets[variables[a]]
        top = -np.inf
        for x in range(potentials.shape[1]):
            top = max(top, potentials[row, x])
        for x in range(potentials.shape[1]):
            logs[start + x] += beta * (potentials[row, x] - top) if potentials[row, x] > -np.inf else -np.inf
        scale, lost = _add(scale, lost, (beta * top if top > -np.inf else 0.0))
    return scale


@kernel
def _observe(observed: Ints, states: Ints, offsets: Ints, logs: Floats) -> tuple[float, float, float]:
    """Rule out what the evidence does, and shift each variable to peak at 0. One seen in two states keeps neither."""
    for n in range(len(observed)):
        for s in range(offsets[observed[n]], offsets[observed[n] + 1]):
            if s != offsets[observed[n]] + states[n]:
                logs[s] = -np.inf
    scale = lost = total_range = smallest = 0.0
    for i in range(len(offsets) - 1):
        top, low = -np.inf, 0.0
        for s in range(offsets[i], offsets[i + 1]):
            top = max(top, logs[s])
        if top > -np.inf:
            for s in range(offsets[i], offsets[i + 1]):
                logs[s] -= top
                low = min(low, logs[s] if logs[s] > -np.inf else 0.0)
            scale, lost = _add(scale, lost, top)
            total_range, smallest = total_range - low, min(smallest, low)
    return scale, total_range, smallest


@kernel
def _tile_potentials(
    logs: Ring, plain: Ring, potentials: Floats, size: int, beta: float, starts: Indices, out: Floats
) -> tuple[float, float, float]:
    count, tile = len(potentials) // size, strip(logs, out)
    scale = lost = total_range = smallest = 0.0
    for a in range(0, count, width(logs)):
        for n in range(width(logs)):
            starts[n] = min(n, count - 1 - a) * size
        gather_states(logs, potentials[a * size :], places(logs, starts, 0, None), size, tile)
        top, low = zero(logs), one(logs)
        for p in range(size):
            top = larger(tile[p], top)
        for p in range(size):
            possible, shifted = tile[p] > zero(logs), recast(logs, recast(plain, tile[p] / top) * spread(plain, beta))
            tile[p], low = where(possible, shifted, zero(logs)), smaller(where(possible, shifted, low), low)
        for n in range(min(width(logs), count - a)):
            if lane(top, n) > -np.inf:
                scale, lost = _add(scale, lost, beta * lane(top, n))
                total_range, smallest = total_range - lane(low, n), min(smallest, lane(low, n))
        tile = tile + size
    return scale, total_range, smallest

"""A model as a linear program, and the bound that any multipliers of its constraints certify."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cavity._core.arrays import Bools, Floats, Indices, Ints, favourite_states
from cavity._core.errors import Impossible
from cavity.factors.block import Block
from cavity.factors.clause import Clause
from cavity.factors.count import Count
from cavity.inference.weights import log_prior, temper
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

_EPSILON = 2.0**-52
# Slopes may rise by this share of the log weights, as they do by rounding alone, and still count as concave.
_NEARLY_CONCAVE = 1e-12
# Costs count as whole numbers of a unit if none is more than this many units.
_MOST_UNITS = 1e7


class _Rows(NamedTuple):
    """Each row counts the literals that are true in a scope, and `logs` has the log weight of each count."""

    scopes: Indices
    negated: Bools
    logs: Floats


@dataclass(frozen=True)
class Program:
    """Minimise `costs` · z, with `matrix` z = `targets` and 0 ≤ z ≤ `limits`. The log weight is `peak` less that cost.

    The first columns say whether each of the `bits` leaves its state in `favourites`. The others move one factor's
    count away from its best value, through a run of steps that cost the same. So no cost is negative, and a huge one
    that is not paid takes no digits from the others. Rounding in `peak` is below `precision` × `magnitude`, and in a
    cost below that share of it. `deciding` marks the bits that the log weight depends on.
    """

    costs: Floats
    matrix: Any
    targets: Floats
    limits: Floats
    bits: Ints
    favourites: Indices
    deciding: Bools
    peak: float
    magnitude: float
    precision: float

    def states(self, point: Floats) -> Indices:
        states = self.favourites.copy()
        states[self.bits] ^= point[: len(self.bits)] > 0.5
        return states

    def point(self, states: Indices) -> Bools:
        return np.asarray(states[self.bits] != self.favourites[self.bits])

    def no_worse_than(self, log_weight: float) -> "Program":
        """Without the columns that alone cost more than a state of this weight does, and so are in no best state."""
        cost = max(self.peak - log_weight, 0.0)
        if not (dear := self.costs > 2 * (cost + self.precision * self.magnitude)).any():
            return self
        return replace(self, costs=self.costs * ~dear, limits=self.limits * ~dear)

    def reduced_costs(self, duals: Floats) -> Floats:
        return np.asarray(self.costs - self.matrix.T @ duals)

    def least_cost(self, duals: Floats) -> tuple[float, float]:
        """The Lagrangian bound y · b + Σ u min(0, c - Aᵀy), lowered to cover its rounding, and by how much."""
        reduced, terms = self.reduced_costs(duals), duals * self.targets
        errors = self.precision * (self.costs + abs(self.matrix).T @ np.abs(duals))
        gains, safe_gains = (self.limits * np.minimum(own, 0.0) for own in (reduced, reduced - errors))
        # Each product and each of these sums is rounded only once.
        rounding = float((gains - safe_gains).sum() + 4 * _EPSILON * (np.abs(terms).sum() - safe_gains.sum()))
        return math.fsum([*terms.tolist(), *gains[gains < 0].tolist()]) - rounding, rounding

    def upper_bound(self, least_cost: float, rounding: float = 0.0) -> tuple[float, float]:
        """The bound on the log weight that follows, and what it was raised by. A cost is a whole number of units."""
        if not least_cost > 0:
            least_cost = rounding = 0.0
        if (
            self.unit
            and (whole := self.unit * math.ceil(least_cost / self.unit * (1 - 4 * self.precision))) > least_cost
        ):
            least_cost, rounding = whole, 0.0
        margin = self.precision * (self.magnitude + 3 * abs(least_cost))
        return self.peak - least_cost + margin, rounding + margin

    @cached_property
    def typical_cost(self) -> float:
        """The median of the distinct costs, since a huge one that stands for "never" is apt to be repeated."""
        costs = np.unique(self.costs[self.costs > 0])
        return float(costs[(len(costs) - 1) // 2]) if len(costs) else 1.0

    @cached_property
    def unit(self) -> float:
        """The costs' greatest common divisor within rounding, by Euclid's algorithm, or 0 if they have none."""
        if not len(costs := np.unique(self.costs[self.costs > 0])):
            return 0.0
        unit = least = float(costs[0])
        while costs[-1] < _MOST_UNITS * unit:
            misses = np.abs(costs - unit * np.rint(costs / unit))
            if not (wrong := misses > 2 * self.precision * costs).any():
                return unit
            if (smaller := float(misses[wrong].min())) * _MOST_UNITS < least:
                break
            unit = least / round(least / smaller)
        return 0.0


def read_program(graph: FactorGraph, conditions: Conditions) -> Program | None:
    """None unless every factor on several variables is a concave `Count`, a `Clause` or a hard pair of bits.

    Also None for clauses with no weights at all, where the relaxation says nothing.
    """
    beta, parts, peaks = conditions.beta, list[_Rows](), list[Floats]()
    for group in graph.groups:
        if (found := _rows_of(group, beta)) is None:
            return None
        parts.append(found[0])
        peaks.append(np.broadcast_to(temper(found[1], beta), len(group)))
    if not parts:
        return None
    prior, inside = log_prior(graph, conditions), graph.degrees > 0
    if not (alive := np.logical_or.reduceat(prior.logs > -np.inf, graph.offsets[:-1])).all():
        raise Impossible(int(alive.argmin()))
    if (tops := np.concatenate(peaks)).min() == -np.inf:
        raise Impossible
    favourites, bits = favourite_states(prior.logs, graph.offsets), np.flatnonzero(inside)
    penalties = -prior.logs[graph.offsets[bits] + 1 - favourites[bits]]
    free = penalties < np.inf
    if not penalties[free].any() and not any(isinstance(group, Count) for group in graph.groups):
        return None

    from scipy import sparse

    costs, limits, deciding = [np.where(free, penalties, 0.0)], [free * 1.0], free & (penalties > 0)
    places, counts, steps, targets = inside.cumsum() - 1, [], [], []
    for scopes, negated, logs in parts:
        best, rows, signs, lengths, slopes = _steps(np.broadcast_to(logs, (len(scopes), logs.shape[1])))
        true, starts = favourites[scopes] != negated, np.arange(len(scopes) + 1) * scopes.shape[1]
        entries = np.where(true, -1.0, 1.0).ravel(), places[scopes].ravel(), starts
        counts.append(sparse.csr_array(entries, shape=(len(scopes), len(bits))))
        steps.append(sparse.csr_array((-signs, (rows, np.arange(len(rows)))), shape=(len(scopes), len(rows))))
        targets.append(best - true.sum(axis=1, dtype=np.float64))
        costs.append(beta * slopes)
        limits.append(lengths)
        deciding[places[scopes[rows[costs[-1] > 0]]]] = True

    local = [(block, beta) for block in graph.local] + [(table, 1.0) for table in conditions.likelihoods]
    each = [np.broadcast_to(temper(block.log_potentials.max(axis=1), power), len(block)) for block, power in local]
    singles = [block.scopes[:, 0] for block, _ in local if block.arity]
    terms = int(np.bincount(np.concatenate([[0], *singles])).max() + graph.degrees.max())
    return Program(
        np.concatenate(costs),
        sparse.csc_array(sparse.hstack([sparse.vstack(counts), sparse.block_diag(steps)])),
        np.concatenate(targets),
        np.concatenate(limits),
        bits,
        favourites,
        deciding,
        math.fsum([prior.log_scale, *tops[tops != 0].tolist()]),
        abs(prior.log_scale) + sum(float(np.abs(own).sum()) for own in (tops, *each)),
        _EPSILON * (16 + 2 * terms),
    )


def _rows_of(group: Block, beta: float) -> tuple[_Rows, Floats] | None:
    """A group's rows, and each factor's largest log weight."""
    if type(group) is Count:
        logs = group.log_potentials if beta else temper(group.log_potentials, 0.0)
        if _concave(logs):
            return _Rows(group.scopes, np.zeros(1, dtype=np.bool_), logs), logs.max(axis=1)
    if type(group) is Clause:
        return _clauses(group.scopes, group.negated), np.zeros(1)
    if group.shape != (2, 2) or group.sums_only or (beta and group.log_potentials.min() > -np.inf):
        return None
    tables = group.log_tables().reshape(-1, 4)
    tops, forbidden = tables.max(axis=1), tables == -np.inf
    if beta and not (forbidden | (tables == tops[:, None])).all():
        return None
    rows, cells = np.nonzero(np.broadcast_to(forbidden, (len(group), 4)))
    return _clauses(group.scopes[rows], cells[:, None] & [2, 1] > 0), tops


def _clauses(scopes: Indices, negated: Bools) -> _Rows:
    return _Rows(scopes, negated, np.where(np.arange(scopes.shape[1] + 1), 0.0, -np.inf)[None])


def _concave(logs: Floats) -> bool:
    """Whether each row's possible counts are an interval, on which the slope never rises, nor turns upward again."""
    possible = logs > -np.inf
    if ((possible[:, 1:] > possible[:, :-1]).sum(axis=1) + possible[:, 0]).max() > 1:
        return False
    finite, inner = np.where(possible, logs, 0.0), possible[:, 2:] & possible[:, :-2]
    sizes = np.abs(finite[:, 2:]) + np.abs(finite[:, :-2])
    slopes = np.diff(finite) * (possible[:, 1:] & possible[:, :-1])
    if (np.where(np.arange(slopes.shape[1]) < logs.argmax(axis=1)[:, None], -slopes, slopes) > 0).any():
        return False
    return bool((np.diff(slopes) <= _NEARLY_CONCAVE * sizes)[inner].all())


def _steps(logs: Floats) -> tuple[Ints, Ints, Floats, Floats, Floats]:
    """Each row's best count. Then for each run of equal steps away from it: its row, direction, length and cost."""
    best, possible = logs.argmax(axis=1), logs > -np.inf
    rows, counts = np.nonzero(possible[:, 1:] & possible[:, :-1])
    signs = np.where(counts >= best[rows], 1.0, -1.0)
    slopes = signs * (logs[rows, counts] - logs[rows, counts + 1])
    firsts = np.flatnonzero(np.diff([rows, signs, slopes], prepend=-2).any(axis=0))
    return best, rows[firsts], signs[firsts], np.diff(firsts, append=len(rows)).astype(np.float64), slopes[firsts]

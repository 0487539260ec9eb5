"""Survey propagation on clauses (Braunstein, Mézard and Zecchina, Random Struct. Algorithms 27, 201).

The survey η from a clause to one of its literals is the share of clusters in which all its other literals are frozen
false. A literal's *field* is h = -Σ ln(1 - η) over its clauses. With h' that of the opposite literal, and h taken
without clause a, the literal is frozen false in a share

    r = (e^h' - ρ) / (e^h + e^h' - ρ)

of the clusters of the formula without a, and η is the product of the other literals' r. Survey propagation has ρ = 1.
With ρ = 0 the same equations are those of belief propagation.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Floats, Indices, Ints, Singles
from cavity._core.budget import Budget, ranges
from cavity._core.jit import inline, kernel
from cavity._simd.single_math import exp_of_negative, log_of_ratio
from cavity._simd.vectors import (
    Vector,
    Width,
    add_at,
    convert,
    filled,
    lanes_in,
    load,
    maximum,
    minimum,
    rows,
    select,
    store,
    take,
    total,
    view,
)
from cavity.inference import cost_model
from cavity.inference.surveys.formula import Formula

# The field that holds a literal true. No survey can add more than 14, so it takes several to contest it.
PINNED = 64.0

_TILE = Width(32)
_EDGES_IN_A_CALL = 1 << 20
# Single precision is kept away from zero and from subnormal numbers, which are slow.
_LEAST_SILENCE, _LEAST_SHARE, _LARGEST_FIELD = 1e-6, 1e-15, 40.0
# Fields are updated by differences, whose rounding adds up.
_SWEEPS_BETWEEN_SUMS = 256


class Sweep(NamedTuple):
    """The mean and the largest change that the surveys asked for, and the mean survey."""

    change: float
    largest: float
    survey: float


class Surveys:
    """The surveys of a formula, from a random start. `fields` has a row for each variable, and includes the `pins`.

    Clauses of one length lie in tiles, with a clause in each lane. `silences` holds 1 - η for each of their `literals`.
    A spare variable, which is always true, fills up the last tile of each length.
    """

    def __init__(self, formula: Formula, rng: np.random.Generator, budget: Budget) -> None:
        self.size, self._budget, self._sweeps = formula.size, budget, 0
        groups = _tiles(formula)
        self.literals = np.concatenate([np.empty(0, np.int32), *(tiles.ravel() for tiles in groups)])
        self.silences = rows(len(self.literals) // _TILE.lanes, _TILE, np.float32)
        self._runs, first = list[tuple[int, slice]](), 0
        for tiles in groups:
            for start, stop in ranges(len(tiles), _EDGES_IN_A_CALL // tiles[0].size):
                self._runs.append((tiles.shape[1], slice(first + start * tiles[0].size, first + stop * tiles[0].size)))
            first += tiles.size
        longest = groups[-1].shape[1] if groups else 0
        self._work = rows(longest, _TILE, np.float32), rows(longest, _TILE, np.float32)
        self._fields = np.empty(2 * self.size + 2, dtype=np.float32)
        self.fields, self.pins = self._fields[:-2].reshape(-1, 2), np.zeros((self.size, 2), dtype=np.float32)
        budget.spend(cost_model.SURVEY_LAYOUT_EDGE * len(self.literals))
        self.restart(rng)

    def restart(self, rng: np.random.Generator) -> None:
        rng.random(dtype=np.float32, out=self.silences)
        self.silences *= 0.5
        self.silences += 0.5
        self.pins[:] = 0
        self._sum_fields()

    def pin(self, literals: Ints, field: float) -> None:
        """Add to the fields of different literals."""
        self._fields[literals] += field
        self.pins.reshape(-1)[literals] += field

    def sweep(self, rho: float = 1.0, damping: float = 0.0) -> Sweep:
        """Update tile after tile, each from the newest fields."""
        sums, largest = np.zeros(2), np.zeros(_TILE.lanes, dtype=np.float32)
        for length, run in self._runs:
            edges = self.literals[run].view(np.uint32), self.silences[run]
            sums += _sweep(
                _TILE, length, *edges, self._fields, self._fields.view(np.uint64), rho, damping, *self._work, largest
            )
        self._budget.spend(cost_model.SURVEY_SWEEP_EDGE * len(self.literals))
        self._sweeps += 1
        if self._sweeps % _SWEEPS_BETWEEN_SUMS == 0:
            self._sum_fields()
        change, survey = (sums / max(len(self.literals), 1)).tolist()
        return Sweep(change, float(largest.max()), survey)

    def biases(self) -> Floats:
        """For each variable, the shares of clusters that freeze it to 0, freeze it to 1, and leave it free."""
        fields = self._exact_fields()[:-1]
        scale = fields.max(axis=1, keepdims=True)
        weights = np.concatenate([-np.expm1(-fields) * np.exp(fields - scale), np.exp(-scale)], axis=1)
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def complexity(self) -> float:
        """Σ = Σ_i ln Z_i + Σ_a ln Z_a - Σ_ia ln Z_ia, where each Z is the chance that warnings do not clash."""
        fields = self._exact_fields()
        low, high = fields[:-1].min(axis=1), fields[:-1].max(axis=1)
        complexity = (np.log1p(np.exp(low - high) - np.exp(-high)) - low).sum()
        for length, run in self._runs:
            literals, silences = self.literals[run], self.silences[run].astype(np.float64)
            own, opposite = fields.ravel()[literals], fields.ravel()[literals ^ 1]
            false = -np.expm1(-opposite) * np.exp(np.minimum(opposite - own, _LARGEST_FIELD))
            false /= false + silences
            broken = false.reshape(-1, length, _TILE.lanes).prod(axis=1)
            complexity += np.log1p(-np.minimum(broken, 1 - _LEAST_SHARE)).sum() - np.log1p(false * (silences - 1)).sum()
        self._budget.spend(cost_model.SURVEY_COMPLEXITY_EDGE * len(self.literals))
        return float(complexity)

    def _exact_fields(self) -> Floats:
        fields = np.concatenate([self.pins.ravel(), [0.0, 1e30]], dtype=np.float64)
        for start, stop in ranges(len(self.literals), _EDGES_IN_A_CALL):
            np.subtract.at(fields, self.literals[start:stop], np.log(self.silences[start:stop], dtype=np.float64))
        self._budget.spend(cost_model.SURVEY_FIELDS_EDGE * len(self.literals))
        return fields.reshape(-1, 2)

    def _sum_fields(self) -> None:
        self._fields[:] = self._exact_fields().ravel()


def spare_edges(lengths: set[int]) -> int:
    """The most literals that filling up the tiles can add."""
    return _TILE.lanes * sum(lengths)


def _tiles(formula: Formula) -> list[Indices]:
    """For each length, from the shortest, the literals by tile, place in the clause and lane."""
    lengths, groups = np.diff(formula.starts), []
    for length in np.flatnonzero(np.bincount(lengths)).tolist():
        firsts = formula.starts[:-1][lengths == length]
        # In rough order of their first variables, clauses find one of their fields in the cache.
        firsts = firsts[np.argsort((formula.literals[firsts] >> 12).astype(np.uint16), kind="stable")]
        clauses = np.full((len(firsts) + -len(firsts) % _TILE.lanes, length), 2 * formula.size + 1, dtype=np.int32)
        clauses[: len(firsts)] = np.lib.stride_tricks.sliding_window_view(formula.literals, length)[firsts]
        groups.append(clauses.reshape(-1, _TILE.lanes, length).transpose(0, 2, 1))
    return groups


@kernel
def _sweep(
    width: Width,
    length: int,
    literals: NDArray[np.uint32],
    silences: Singles,
    fields: Singles,
    pairs: NDArray[np.uint64],
    rho: float,
    damping: float,
    shares: Singles,
    products: Singles,
    largest: Singles,
) -> tuple[float, float]:
    """Return the sums of the changes and of the surveys. `pairs` is `fields`, with a variable's two in one word."""
    changes = surveys = filled(width, np.float32(0))
    top = load(width, largest, 0)
    for tile in range(len(literals) // (length * lanes_in(width))):
        first, before = tile * length, filled(width, np.float32(1))
        for j in range(length):
            false = _frozen_false(load(width, literals, first + j), pairs, load(width, silences, first + j), rho)
            store(shares, j, false)
            store(products, j, before)
            before = maximum(before * false, _LEAST_SHARE)
        after = filled(width, np.float32(1))
        for j in range(length - 1, -1, -1):
            old, survey = load(width, silences, first + j), load(width, products, j) * after
            new, after = maximum(1 - survey, _LEAST_SILENCE), maximum(after * load(width, shares, j), _LEAST_SHARE)
            changes, surveys, top = changes + abs(new - old), surveys + survey, maximum(abs(new - old), top)
            new += (old - new) * damping
            store(silences, first + j, new)
            add_at(fields, load(width, literals, first + j), log_of_ratio(old, new))
    store(largest, 0, top)
    return float(total(changes)), float(total(surveys))


@inline
def _frozen_false(literals: Vector, pairs: NDArray[np.uint64], silence: Vector, rho: float) -> Vector:
    """r, from the whole fields and the clause's own 1 - η."""
    both, odd = take(pairs, literals >> 1), (literals & 1) == 1
    low, high = view(convert(both, np.uint32), np.float32), view(convert(both >> 32, np.uint32), np.float32)
    own, opposite = select(odd, high, low), select(odd, low, high)
    warned = 1 - exp_of_negative(minimum(opposite, _LARGEST_FIELD)) * rho
    odds = warned * exp_of_negative(maximum(minimum(own - opposite, _LARGEST_FIELD), -_LARGEST_FIELD))
    odds = maximum(odds, _LEAST_SHARE)
    return odds / (odds + silence)

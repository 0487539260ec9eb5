"""The engine for any factors: sequential reweighted message passing (SRMP, Kolmogorov 2015), on the kinds' own kernels.

Each factor a keeps a cavity c_ai for each of its variables. Whatever they are, no state has more than

    Σ_a max (θ_a + Σ_i c_ai) + Σ_i max b_i        where b_i = θ_i - Σ_a c_ai

A pass takes the variables in order. Each collects the max-marginals of the factors that have an earlier variable, and
shares b_i out among those that have a later one. Neither step can raise the sum. On pairs, this is TRW-S.

Cavities peak at 0. One of -inf is a proof that no state of positive weight has that label.
"""

from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Bools, Floats, Indices, Ints, Records
from cavity._core.jit import as_index, inline, kernel
from cavity._simd.lanes import strip
from cavity._simd.rings import Ring
from cavity.factors.family import call_messages
from cavity.inference import cost_model
from cavity.inference.cost_model import Cost
from cavity.inference.dual.terms import Bound, Terms, stretches
from cavity.structure.adjacency import Adjacency
from cavity.structure.layout import Layout

# A bound and a state take as long as this many sweeps.
FACTOR_CHECK_SWEEPS = 0.7

# A kernel sends all of a factor's messages, and a pass needs one at a time. A factor on more variables than this
# sends once in a pass instead, a 1/k share of each max-marginal, as in MPLP.
_WIDEST = 256
# Keeping a little of each belief back keeps a hopeless label hopeless, whatever its rounding error.
_SHARED = 1 - 2.0**-30
_FLOOR = -1e280
_RING = Ring("max")


class Web(NamedTuple):
    """`places` has the start of the cavity for each entry of `adjacency`, and `spans` each factor's two outer ranks."""

    groups: Records
    slots: Records
    group_of: Indices
    adjacency: Adjacency
    places: Ints
    spans: Indices
    order: Indices
    offsets: Ints
    prior: Floats
    weights: Floats
    cavities: Floats
    out: Floats
    work: Floats
    belief: Floats


class Factors:
    check_sweeps = FACTOR_CHECK_SWEEPS

    def __init__(self, terms: Terms) -> None:
        self.terms, layout, adjacency = terms, terms.layout, terms.adjacency
        self.sweep_seconds, self.cavities = self.cost(layout).seconds, np.zeros(layout.message_size)
        groups, group_of, ranks = layout.groups, layout.group_of(), terms.ranks[adjacency.variables]
        firsts = (groups["first_message"] - groups["first_tile"] * groups["states"])[group_of]
        self.starts = firsts + np.arange(layout.tiles) * groups["states"][group_of]
        slots = groups["first_slot"][group_of][adjacency.factors] + adjacency.slots
        spans = [extreme.reduceat(ranks, adjacency.edges[:-1]) for extreme in (np.minimum, np.maximum)]
        self._web = Web(
            groups,
            layout.slots,
            group_of,
            adjacency,
            self.starts[adjacency.factors] + layout.slots["start"][slots],
            np.stack(spans, axis=1),
            terms.order,
            terms.graph.offsets,
            terms.prior,
            terms.weights,
            self.cavities,
            np.zeros(layout.scratch_size),
            np.zeros(layout.scratch_size),
            np.zeros(terms.graph.cardinalities.max(initial=0)),
        )

    @staticmethod
    def cost(layout: Layout) -> Cost:
        """The memory, and the seconds of one sweep."""
        arities, counts = layout.groups["arity"], layout.groups["count"]
        calls = 2 * np.where(arities > _WIDEST, 1, arities - 1)
        seconds = (
            cost_model.TRWS_EDGE * layout.edges
            + cost_model.TRWS_EDGE_STATE * layout.message_size
            + cost_model.TRWS_EDGE_WORK * (calls * counts) @ layout.tile_costs
        )
        memory = 16 * (layout.message_size + layout.scratch_size) + 32 * layout.edges + 8 * layout.graph.offsets[-1]
        return Cost(None, float(memory), float(seconds) + cost_model.TRWS_EDGE * layout.graph.size)

    def sweep(self) -> None:
        self.run_pass(backward=False)
        self.run_pass(backward=True)

    def run_pass(self, *, backward: bool, evenly: bool = False, beliefs: Floats | None = None) -> None:
        """`evenly` collects from every factor and shares among all and the variable, so that each term has a say.

        `beliefs` gets each b_i - max b_i, as it was between the two steps.
        """
        for start, stop in stretches(self.terms.graph.size, self.sweep_seconds):
            _pass(_RING, self._web, start, stop, backward, evenly, np.empty(0) if beliefs is None else beliefs)

    def bound(self) -> Bound:
        maxima = np.append(self.factor_maxima(), self.variable_maxima(self.beliefs()))
        return self.terms.bound(float(maxima.sum()), float(np.abs(maxima).sum()))

    def factor_maxima(self) -> Floats:
        maxima = np.empty(self.terms.layout.tiles)
        for start, stop in stretches(len(maxima), self.sweep_seconds):
            _maximise(_RING, self._web, start, stop, maxima)
        return maxima * (1 - self.terms.error)

    def beliefs(self, without: Bools | None = None) -> Floats:
        """b_i for every state, raised by its rounding error, and `without` the cavities of some factors."""
        beliefs = self.terms.prior * (1 - self.terms.error)
        skipped = np.zeros(self.terms.layout.tiles, dtype=np.bool_) if without is None else without
        for start, stop in stretches(self.terms.graph.size, self.sweep_seconds / 4):
            _take_cavities(self._web, start, stop, skipped, 1 + self.terms.error, beliefs)
        return beliefs

    def variable_maxima(self, beliefs: Floats) -> Floats:
        return np.maximum.reduceat(beliefs, self.terms.graph.offsets[:-1])

    def decode(self) -> Indices:
        states, web = np.zeros(self.terms.graph.size, dtype=np.int32), self._web._replace(cavities=self.cavities.copy())
        for start, stop in stretches(len(states), self.sweep_seconds):
            _decode(_RING, web, start, stop, states)
        return states


@kernel
def _pass(ring: Ring, web: Web, start: int, stop: int, backward: bool, evenly: bool, beliefs: Floats) -> None:
    adjacency, cavities, belief, out = web.adjacency, web.cavities, web.belief, web.out
    for step in range(start, stop):
        p = len(web.order) - 1 - step if backward else step
        i = web.order[p]
        first, q, later = web.offsets[i], web.offsets[i + 1] - web.offsets[i], 0
        for x in range(q):
            belief[x] = web.prior[first + x]
        for n in range(adjacency.starts[i], adjacency.starts[i + 1]):
            a, own = as_index(adjacency.factors[n]), web.places[n]
            wide, begins = _is_wide(web, a), web.spans[a, as_index(backward)] == p
            if begins if wide else evenly or not begins:
                origin = _send(ring, web, a)
                if wide:
                    _share_marginals(web, a, origin)
                else:
                    for s in range(own, own + q):
                        cavities[s] = -out[s - origin] if min(out[s - origin], cavities[s]) > -np.inf else -np.inf
            later += wide or evenly or web.spans[a, 1 - backward] != p
            for x in range(q):
                belief[x] = belief[x] - cavities[own + x] if cavities[own + x] > -np.inf else -np.inf
        _lower_to_zero(belief, 0, q)
        for x in range(q if len(beliefs) else 0):
            beliefs[first + x] = belief[x]
        degree = adjacency.starts[i + 1] - adjacency.starts[i]
        share = _SHARED / (degree + 1 if evenly else max(later, degree - later))
        for n in range(adjacency.starts[i], adjacency.starts[i + 1]):
            a, own = as_index(adjacency.factors[n]), web.places[n]
            given = share if evenly or web.spans[a, 1 - backward] != p or _is_wide(web, a) else 0.0
            for x in range(q):
                cavities[own + x] = cavities[own + x] + given * belief[x] if belief[x] > -np.inf else -np.inf
            _lower_to_zero(cavities, own, q)


@kernel
def _maximise(ring: Ring, web: Web, start: int, stop: int, maxima: Floats) -> None:
    for a in range(start, stop):
        maxima[a] = _largest_marginal(web, a, _send(ring, web, a))


@kernel
def _take_cavities(web: Web, start: int, stop: int, skipped: Bools, times: float, beliefs: Floats) -> None:
    for i in range(start, stop):
        for n in range(web.adjacency.starts[i], web.adjacency.starts[i + 1]):
            weight = 0.0 if skipped[web.adjacency.factors[n]] else times
            for s in range(web.offsets[i], web.offsets[i + 1]):
                cavity = web.cavities[web.places[n] + s - web.offsets[i]]
                beliefs[s] = beliefs[s] - weight * cavity if cavity > -np.inf else -np.inf


@kernel
def _decode(ring: Ring, web: Web, start: int, stop: int, states: Indices) -> None:
    """Give each variable its best label given those before it, and clamp its cavities. A zero counts as the floor."""
    adjacency, score = web.adjacency, web.belief
    for p in range(start, stop):
        i = web.order[p]
        first, q, best = web.offsets[i], web.offsets[i + 1] - web.offsets[i], 0
        for x in range(q):
            score[x] = web.prior[first + x]
        for n in range(adjacency.starts[i], adjacency.starts[i + 1]):
            a, own = as_index(adjacency.factors[n]), web.places[n]
            if _is_wide(web, a):
                for x in range(q):
                    score[x] += -web.cavities[own + x] if web.cavities[own + x] > -np.inf else _FLOOR
                continue
            place = own - _send(ring, web, a)
            if _lower_to_zero(web.out, place, q):
                for x in range(q):
                    score[x] += max(web.out[place + x], _FLOOR)
        for x in range(q):
            best = x if score[x] > score[best] else best
        states[i] = best
        for n in range(adjacency.starts[i], adjacency.starts[i + 1]):
            for x in range(q):
                web.cavities[web.places[n] + x] = 0.0 if x == best else -np.inf


@inline
def _is_wide(web: Web, a: int) -> bool:
    return bool(web.adjacency.edges[a + 1] - web.adjacency.edges[a] > _WIDEST)


@inline
def _send(ring: Ring, web: Web, a: int) -> int:
    """Put all the messages of a factor in `out`, and return where its cavities start."""
    group = web.groups[web.group_of[a]]
    origin: int = group.first_message + (a - group.first_tile) * group.states
    weights = strip(ring, web.weights) + (group.first_weight + (a - group.first_tile) * group.weight_step)
    cavities, out, work = strip(ring, web.cavities) + origin, strip(ring, web.out), strip(ring, web.work)
    call_messages(group.family, (ring, web.slots, group.first_slot, group.arity, weights, cavities, out, work))
    return origin


@inline
def _largest_marginal(web: Web, a: int, origin: int) -> float:
    top = -np.inf
    for x in range(web.slots[web.groups[web.group_of[a]].first_slot].states):
        top = max(top, web.out[x] + web.cavities[origin + x])
    return top


@inline
def _share_marginals(web: Web, a: int, origin: int) -> None:
    group, top = web.groups[web.group_of[a]], _largest_marginal(web, a, origin)
    for s in range(group.states):
        cavity = web.cavities[origin + s]
        marginal = web.out[s] + cavity
        web.cavities[origin + s] = cavity - (marginal - top) / group.arity if marginal > -np.inf else -np.inf


@inline
def _lower_to_zero(logs: Floats, first: int, q: int) -> bool:
    """Shift some entries to peak at 0, and say whether any is finite."""
    top = -np.inf
    for s in range(first, first + q):
        top = max(top, logs[s])
    for s in range(first, first + q):
        logs[s] = max(logs[s] - top, _FLOOR) if logs[s] > -np.inf else -np.inf
    return top > -np.inf

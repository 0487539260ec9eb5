"""The engine for models of pairs: one message a bond, in single precision for as long as that serves."""

import math

import numpy as np

from cavity._core.arrays import Floats, Indices, Records
from cavity._core.budget import Budget
from cavity._core.jit import kernel
from cavity._simd.vectors import Width, rows
from cavity.factors.block import Block
from cavity.factors.distance import Distance
from cavity.factors.even_odd import EvenOdd
from cavity.factors.potts import Potts
from cavity.inference import cost_model
from cavity.inference.cost_model import Cost
from cavity.inference.dual import bond_kernels as kernels
from cavity.inference.dual.bond_kernels import END, LINEAR, NODE, POTTS, QUADRATIC, SCRATCH_PARTS, TABLE, Mesh
from cavity.inference.dual.terms import Bound, Terms, peaks, stretches
from cavity.inference.weights import temper
from cavity.structure.adjacency import Adjacency
from cavity.structure.graph import FactorGraph

# A bound and a state take as long as this many sweeps.
BOND_CHECK_SWEEPS = 2.2

# A kind that is no table is made into tables only up to this many entries.
_FEW_ENTRIES = 1 << 22
_MOST_INDEX = 2**31 - 1
# Single precision starts only if the largest weight is this close to 1, so that no sum above the floor overflows.
_SINGLE_RANGE = 1e20
_FLOORS: dict[type, float] = {np.float32: -1e28, np.float64: -1e280}


class Bonds:
    """Between sweeps, each bond holds the message to its earlier variable."""

    check_sweeps = BOND_CHECK_SWEEPS

    def __init__(self, terms: Terms, budget: Budget) -> None:
        self.terms, self._budget, graph = terms, budget, terms.graph
        self._width, self._cost = _width_for(graph), self.cost(graph)
        self._weights, bonds = _list_weights(terms, self._width.lanes)
        nodes, ends = np.zeros(graph.size + 1, dtype=NODE), np.empty(2 * len(bonds), dtype=END)
        nodes["variable"][:-1], nodes["states"][:-1] = terms.order, graph.cardinalities[terms.order]
        nodes["rows"] = -(-nodes["states"] // self._width.lanes)
        nodes["row"][1:] = nodes["rows"][:-1].cumsum()
        self._places = np.empty(len(bonds), dtype=np.int32)
        count, span = _list_ends(terms.adjacency, terms.ranks, bonds, nodes, ends, self._places)
        self._arrivals = rows(1 << span.bit_length(), self._width)
        single = not terms.smallest or 1 / _SINGLE_RANGE < -terms.smallest < _SINGLE_RANGE
        if not single:
            budget.reserve(2 * self._cost.memory + terms.prior.nbytes, "TRW-S in double precision")
        self._mesh = self._new_mesh(nodes, ends, count, np.float32 if single else np.float64)

    @staticmethod
    def fits(graph: FactorGraph) -> bool:
        if any(block.arity != 2 for block in graph.groups):
            return False
        made = (block for block in graph.groups if not block.dense and _kind(block) == TABLE)
        entries = sum(len(block.log_potentials) * math.prod(block.shape) for block in made)
        return entries <= _FEW_ENTRIES and Bonds.cost(graph).memory < 12 * _MOST_INDEX

    @staticmethod
    def cost(graph: FactorGraph) -> Cost:
        """The memory in single precision, and the seconds of one sweep."""
        lanes = _width_for(graph).lanes
        memory, seconds = (
            4.0 * (graph.offsets[-1] + lanes * graph.size) + 40 * graph.size,
            cost_model.TRWS_BOND_ROW * graph.size,
        )
        for block in graph.groups:
            kind, (first, second) = _kind(block), (-(-q // lanes) for q in block.shape)
            reach, length = block.log_potentials.shape[1] - 1, max(first, second)
            table = block.shape[0] * second + block.shape[1] * first
            steps = {POTTS: 0, LINEAR: 4 * length * math.log2(max(reach, 1)), QUADRATIC: 2 * length * reach}
            weights = 20 * len(block.log_potentials) * (lanes * table if kind == TABLE else 2)
            memory += weights + len(block) * (4 * lanes * length + 56)
            seconds += len(block) * (
                cost_model.TRWS_BOND
                + cost_model.TRWS_BOND_ROW * length * lanes / 16
                + cost_model.TRWS_BOND_STEP * steps.get(kind, table)
            )
        return Cost(None, memory, seconds)

    @property
    def sweep_seconds(self) -> float:
        return self._cost.seconds * (1 if self.single else 2)

    @property
    def single(self) -> bool:
        return bool(self._mesh.messages.dtype == np.float32)

    def go_double(self) -> None:
        self._budget.reserve(3 * self._cost.memory + self.terms.prior.nbytes, "TRW-S in double precision")
        old = self._mesh
        self._mesh = self._new_mesh(old.nodes, old.ends, len(old.messages) // self._width.lanes, np.float64)
        self._mesh.messages[:] = old.messages

    def sweep(self) -> None:
        for backward in (False, True):
            for start, stop in stretches(self.terms.graph.size, self.sweep_seconds):
                kernels.sweep(self._width, self._mesh, start, stop, backward)

    def bound(self) -> Bound:
        terms, size = self.terms, 0.0
        exact = terms.graph.offsets, terms.prior, self._weights, terms.error
        scratch, maxima = self._new_scratch(self._mesh.longest, np.float64), np.empty(terms.graph.size)
        for start, stop in stretches(len(maxima), 2 * self.sweep_seconds):
            size += kernels.certify(self._width, self._mesh, start, stop, *exact, scratch, self._arrivals, maxima)
        return terms.bound(float(maxima.sum()), size)

    def decode(self) -> Indices:
        labels = np.zeros(self.terms.graph.size, dtype=np.int32)
        for greedy in (False, True):
            for start, stop in stretches(len(labels), self.sweep_seconds):
                kernels.decode(self._width, self._mesh, start, stop, greedy, labels)
        return labels[self.terms.ranks]

    def write_cavities(self, cavities: Floats) -> None:
        """Hand the messages over to `Factors`, whose next forward pass goes on from them."""
        terms, first = self.terms, 0
        for block, group in zip(terms.graph.groups, terms.layout.groups, strict=True):
            own = cavities[group["first_message"] :][: len(block) * group["states"]].reshape(len(block), -1)
            starts = self._places[first : first + len(block)].astype(np.int64) * self._width.lanes
            earlier = terms.ranks[block.scopes].argmin(axis=1)
            for side, part in enumerate(np.split(own, block.shape[:1], axis=1)):
                windows = np.lib.stride_tricks.sliding_window_view(self._mesh.messages, part.shape[1])
                messages = windows[starts[earlier == side]]
                part[earlier == side] = np.where(messages > -np.inf, -messages, -np.inf)
            first += len(block)

    def _new_mesh(self, nodes: Records, ends: Records, messages: int, dtype: type) -> Mesh:
        terms, longest = self.terms, int(nodes["rows"].max())
        prior = rows(int(nodes["row"][-1]), self._width, dtype)
        for start, stop in stretches(terms.graph.size, self._cost.seconds):
            kernels.lay_out_prior(self._width, nodes, start, stop, terms.graph.offsets, terms.prior, prior)
        weights = rows(len(self._weights) // self._width.lanes, self._width, dtype)
        weights[:] = self._weights
        scratch = self._new_scratch(longest, dtype)
        return Mesh(nodes, ends, prior, weights, rows(messages, self._width, dtype), scratch, longest, _FLOORS[dtype])

    def _new_scratch(self, longest: int, dtype: type) -> Floats:
        scratch: Floats = rows(SCRATCH_PARTS * longest, self._width, dtype)
        scratch.fill(-np.inf)
        return scratch


def _width_for(graph: FactorGraph) -> Width:
    return Width(4 if graph.offsets[-1] <= 4 * graph.size else 16)


def _kind(block: Block) -> int:
    if isinstance(block, Potts | EvenOdd):
        return POTTS
    if isinstance(block, Distance) and (block.weights >= 0).all():
        return LINEAR if block.power == 1 else QUADRATIC
    return TABLE


def _list_weights(terms: Terms, lanes: int) -> tuple[Floats, Indices]:
    """All the weights, and for each bond its kind and where they start for a message from either of its variables."""
    pieces, bonds, first = [np.empty(0)], np.empty((terms.layout.tiles, 3), dtype=np.int32), 0
    for number, block in enumerate(terms.graph.groups):
        kind, turned = _kind(block), 0
        if kind == TABLE:
            tables = temper(block.log_tables() - peaks(block)[:, None, None], terms.beta)
            sides = [_padded(side, lanes).reshape(len(tables), -1) for side in (tables, tables.swapaxes(1, 2))]
            own, turned = np.hstack(sides), sides[0].shape[1]
        else:
            own = terms.potentials(number)[:, [1, 0] if isinstance(block, Potts) else [int(kind != POTTS), -1]]
        listed = bonds[terms.layout.groups[number]["first_tile"] :][: len(block)]
        starts = first + own.shape[1] * np.arange(len(own))
        listed[:, 0], listed[:, 1], listed[:, 2] = kind, starts, starts + turned
        pieces.append(_padded(own.reshape(-1), lanes))
        first += len(pieces[-1])
    return np.concatenate(pieces), bonds


def _padded(logs: Floats, lanes: int) -> Floats:
    padded = np.full((*logs.shape[:-1], -(-logs.shape[-1] // lanes) * lanes), -np.inf)
    padded[..., : logs.shape[-1]] = logs
    return padded


@kernel
def _list_ends(
    adjacency: Adjacency, ranks: Indices, bonds: Indices, nodes: Records, ends: Records, places: Indices
) -> tuple[int, int]:
    """Returns the rows of all messages, and the most rows of the prior that one bond spans."""
    count = span = e = 0
    for p in range(len(ranks)):
        i, nodes[p].first, span = nodes[p].variable, e, max(span, nodes[p].rows)
        for later in range(2):
            nodes[p].later = e
            for n in range(adjacency.starts[i], adjacency.starts[i + 1]):
                a, side = adjacency.factors[n], adjacency.slots[n]
                other = ranks[adjacency.variables[2 * a + 1 - side]]
                if (other > p) == later:
                    if later:
                        places[a], count = count, count + max(nodes[p].rows, nodes[other].rows)
                        span = max(span, nodes[other + 1].row - nodes[p].row)
                    ends[e].other, ends[e].message, ends[e].kind = other, places[a], bonds[a, 0]
                    ends[e].outward, ends[e].inward = bonds[a, 1 + side], bonds[a, 2 - side]
                    e += 1
    nodes[len(ranks)].first = e
    return count, span

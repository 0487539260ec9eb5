"""What both engines start from: the weights, shifted to peak at 0, and an order of the variables."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Floats, Indices
from cavity._core.budget import ranges
from cavity.factors.block import Block
from cavity.inference.weights import log_factor_weights, log_prior
from cavity.models.conditions import Conditions
from cavity.structure.adjacency import breadth_first, list_adjacency
from cavity.structure.layout import Layout

_KERNEL_SECONDS = 0.02


class Bound(NamedTuple):
    """A certain bound. It has been raised by about `rounding`, and the sizes of the messages in it add up to `size`."""

    upper: float
    rounding: float
    size: float


class Terms:
    """A state's log weight is `log_scale` plus its entries of `prior` and `weights`, none of which is positive.

    So sums of them never cancel. `error` bounds the relative error of such a sum over one variable or one factor.

    The `order` is breadth first from a far end of the graph. On a grid that gives the same messages as going row by
    row, however the variables are numbered, and successive variables do not wait for each other.
    """

    def __init__(self, layout: Layout, conditions: Conditions) -> None:
        self.layout, self.graph, self.beta = layout, layout.graph, conditions.beta
        graph = self.graph
        prior, weights = log_prior(graph, conditions), log_factor_weights(layout, self.beta)
        self.prior, self.weights = prior.logs, weights.logs
        self.log_scale = prior.log_scale + weights.log_scale
        self.total_range = prior.total_range + weights.total_range
        self.smallest = float(min(prior.smallest.min(), weights.smallest.min(initial=0.0)))

        own = [block for block in (*graph.local, *conditions.likelihoods) if block.scopes.size]
        addends = sum(int(np.bincount(block.scopes[:, 0]).max()) for block in own) + int(graph.degrees.max(initial=0))
        self.error = 2.0**-52 * (32 + addends + max((sum(block.shape) for block in graph.groups), default=0))
        # The sizes of the shifts add up to twice the positive ones, less their sum.
        positive = self.beta * sum(map(_most, graph.blocks)) + sum(map(_most, conditions.likelihoods))
        self._shifts = abs(2 * positive - self.log_scale)

        self.adjacency, walls = list_adjacency(layout, layout.variables()), np.zeros(graph.size, dtype=np.bool_)
        order = breadth_first(self.adjacency, 0, graph.size, walls)
        far_end = int(order[graph.degrees[order] > 0][-1]) if graph.groups else 0
        self.order = breadth_first(self.adjacency, far_end, graph.size, walls)
        self.ranks: Indices = np.empty_like(self.order)
        self.ranks[self.order] = np.arange(graph.size)

    def bound(self, total: float, size: float) -> Bound:
        """From a sum of maxima that are each certain, and the sum of their sizes."""
        margin = self.error * (size + self._shifts)
        return Bound(self.log_scale + total + margin, 4 * margin, size) if total > -np.inf else Bound(total, 0.0, 0.0)

    def potentials(self, group: int) -> Floats:
        """A group's part of `weights`, shaped like its log potentials."""
        given, first = self.graph.groups[group].log_potentials, self.layout.groups[group]["first_weight"]
        return self.weights[first : first + given.size].reshape(given.shape)


def peaks(block: Block) -> Floats:
    """What each row of a block's log potentials has been shifted by, at β = 1."""
    tops = block.log_potentials.max(axis=1)
    return np.where(tops > -np.inf, tops, 0.0)


def stretches(count: int, seconds: float) -> Iterator[tuple[int, int]]:
    """Cut a pass that takes so long into calls of a kernel, between which Ctrl-C gets a turn."""
    return iter(ranges(count, int(count * _KERNEL_SECONDS / max(seconds, _KERNEL_SECONDS))))


def _most(block: Block) -> float:
    return len(block) * max(block.largest_potential, 0.0)

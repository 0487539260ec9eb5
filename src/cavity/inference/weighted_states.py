"""A distribution given by weighted samples, some of which may be related."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Floats, Indices
from cavity._core.budget import Budget, ranges
from cavity.inference.beliefs import mean_energy
from cavity.inference.solution import JointSolution, Sampling
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

_ENTRIES_AT_A_TIME = 1 << 16


class WeightedStates(JointSolution):
    """`states` is (samples, variables), and `weights` sum to 1. They may be only some of those behind `sampling`."""

    def __init__(
        self,
        graph: FactorGraph,
        conditions: Conditions,
        states: NDArray[Any],
        weights: Floats,
        sampling: Sampling,
        budget: Budget,
    ) -> None:
        assert sampling.log_z is not None
        assert sampling.marginals is not None
        self.graph, self.conditions, self._states, self._weights = graph, conditions, states, weights
        self.sampling, self.log_z, self.marginals = sampling, sampling.log_z, sampling.marginals
        self.effective, self._limits = min(sampling.effective, len(weights)), budget.limits

    @property
    def heaviest(self) -> Indices:
        return np.asarray(self._states[self._weights.argmax()], dtype=np.int32)

    def energy_and_entropy(self) -> tuple[float, float]:
        conditions, energy = self.conditions, self._energy
        soft = mean_energy(self.graph, conditions.likelihoods, self.marginals)
        entropy = self.log_z + conditions.beta * energy + soft
        return energy, float(np.clip(entropy, 0.0, np.log(self.graph.cardinalities).sum()))

    @cached_property
    def _energy(self) -> float:
        blocks, total = self.graph.blocks, 0.0
        for weights, states in self._in_turns(sum(block.scopes.size + 1 for block in blocks)):
            total -= sum(float(weights @ block.log_weights(states[:, block.scopes]).sum(axis=-1)) for block in blocks)
        return total

    def _joints(self, scopes: Indices) -> Floats:
        shape = self.graph.cardinalities[scopes[0]].tolist()
        Budget(**self._limits).reserve(
            8.0 * len(scopes) * math.prod(shape), "finding these joints", "ask for fewer variables"
        )
        joints = np.zeros(len(scopes) * math.prod(shape))
        for weights, states in self._in_turns(scopes.size + 1):
            cells = np.broadcast_to(np.arange(len(scopes)), (len(states), len(scopes)))
            for column, q in zip(scopes.T, shape, strict=True):
                cells = cells * q + states[:, column]
            np.add.at(joints, cells.reshape(-1), weights.repeat(len(scopes)))
        joints /= joints.sum() / len(scopes)
        return joints.reshape(len(scopes), *shape)

    def _in_turns(self, entries_each: int) -> Iterator[tuple[Floats, Indices]]:
        for states, weights in self._batches():
            for start, stop in ranges(len(weights), _ENTRIES_AT_A_TIME // entries_each):
                yield weights[start:stop], states[start:stop].astype(np.int32)

    def _batches(self) -> Iterator[tuple[NDArray[Any], Floats]]:
        yield self._states, self._weights

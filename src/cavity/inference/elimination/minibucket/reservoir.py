"""A few whole states, drawn by weight from all the importance samples so far."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Floats, Indices, Ints
from cavity._core.jit import kernel
from cavity.inference.elimination.minibucket.clusters import Clusters


class Reservoir:
    """`states` is (size, the graph's variables). Each of the `groups` of variables has its own weights and draws."""

    def __init__(self, plan: Clusters, groups: Ints, size: int) -> None:
        graph, domains = plan.problem.graph, plan.problem.domains
        self.states = np.empty((size, graph.size), dtype=np.min_scalar_type(graph.cardinalities.max(initial=1) - 1))
        self.states[:] = domains.kept[domains.offsets[: graph.size]]
        # The carries of chained factors are left out.
        turns = np.flatnonzero(plan.order < graph.size)
        turns = turns[np.argsort(groups[turns], kind="stable")]
        self._members = np.column_stack([turns, plan.order[turns], domains.offsets[plan.order[turns]]])
        self._starts, self._kept = groups[turns].searchsorted(np.arange(groups.max(initial=0) + 2)), domains.kept

    def refresh(self, chosen: Indices, weights: Floats, totals: Floats, rng: np.random.Generator) -> None:
        """A new sample takes each place with probability its weight / the group's total, which includes it."""
        marks = rng.random((len(totals), len(self.states))) * totals[:, None]
        _replace(chosen, weights.cumsum(axis=1), marks, self._members, self._starts, self._kept, self.states)


@kernel
def _replace(
    chosen: Indices, sums: Floats, marks: Floats, members: Ints, starts: Ints, kept: Indices, states: NDArray[Any]
) -> None:
    for group in range(len(marks)):
        for place in range(len(states)):
            if marks[group, place] < sums[group, -1]:
                sample = 0
                while sums[group, sample] <= marks[group, place]:
                    sample += 1
                for n in range(starts[group], starts[group + 1]):
                    states[place, members[n, 1]] = kept[members[n, 2] + chosen[members[n, 0], sample]]

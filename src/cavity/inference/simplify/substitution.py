"""Writing each variable as a function of one variable of a smaller model, or as a constant."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Indices, Ints, equal_rows
from cavity._core.budget import ranges

_STATES_AT_A_TIME = 1 << 21


class Image(NamedTuple):
    """Some `rows` of scopes as the (m, d) `scopes` of their sources, whose joint states have one `shape`.

    `states` is (entries, m, k): what each joint state of the sources makes of the original variables.
    """

    rows: Ints
    scopes: Indices
    shape: tuple[int, ...]
    states: Indices


@dataclass(frozen=True)
class Substitution:
    """Variable i is in state `values[starts[i] + y]` when variable `sources[i]` of the smaller model is in state y.

    A fixed variable has the source -1, and y = 0. `cardinalities` are the smaller model's.
    """

    sources: Indices
    starts: Ints
    values: Indices
    cardinalities: Indices

    @staticmethod
    def identity(cardinalities: Indices, offsets: Ints) -> "Substitution":
        values = (np.arange(offsets[-1]) - offsets[:-1].repeat(cardinalities)).astype(np.int32)
        return Substitution(np.arange(len(cardinalities), dtype=np.int32), offsets[:-1], values, cardinalities)

    def expand(self, states: Indices) -> Indices:
        """From (..., n) states of the smaller model."""
        padded = np.concatenate([states, np.zeros((*states.shape[:-1], 1), dtype=np.int32)], axis=-1)
        return np.asarray(self.values[self.starts + padded[..., self.sources]])

    @cached_property
    def sizes(self) -> Indices:
        """How many states each variable's source has."""
        return np.asarray(np.append(self.cardinalities, np.int32(1))[self.sources])

    def pairs(self) -> tuple[Ints, Ints, Indices]:
        """Every variable with every state of its source, and the state that this gives it."""
        variables = np.arange(len(self.sources)).repeat(self.sizes)
        states = np.arange(len(variables)) - (self.sizes.cumsum() - self.sizes)[variables]
        return variables, states, self.values[self.starts[variables] + states]

    def then(self, inner: "Substitution") -> "Substitution":
        """This, where the smaller model is in turn written in terms of a still smaller one."""
        sources = np.append(inner.sources, np.int32(-1))[self.sources]
        starts = np.append(inner.starts, len(inner.values))[self.sources]
        through = Substitution(sources, starts, np.append(inner.values, np.int32(0)), inner.cardinalities)
        variables, _, middle = through.pairs()
        values = self.values[self.starts[variables] + middle]
        return Substitution(sources, through.sizes.cumsum() - through.sizes, values, inner.cardinalities)

    def images(self, scopes: Indices) -> Iterator[Image]:
        """Each new scope lists its different sources in ascending order."""
        sources = self.sources[scopes]
        order = sources.argsort(axis=1)
        ordered = np.take_along_axis(sources, order, axis=1)
        fresh = np.diff(ordered, axis=1, prepend=-1) > 0
        # A fixed variable is on axis -1, where the states below have a column of zeros.
        axes, packed = np.empty_like(order), np.full(sources.shape, -1, dtype=np.int32)
        np.put_along_axis(axes, order, fresh.cumsum(axis=1) - 1, axis=1)
        packed[np.arange(len(scopes))[:, None], axes] = sources
        packed[~fresh.all(axis=1), -1] = -1
        for sizes, alike in equal_rows(np.append(self.cardinalities, np.int32(0))[packed]):
            shape = tuple(sizes[sizes > 0].tolist())
            grid = np.indices((*shape, 1), dtype=np.int32).reshape(len(shape) + 1, -1).T
            for start, stop in ranges(len(alike), _STATES_AT_A_TIME // (math.prod(shape) * scopes.shape[1])):
                rows = alike[start:stop]
                states = self.values[self.starts[scopes[rows]] + grid[:, axes[rows]]]
                yield Image(rows, np.ascontiguousarray(packed[rows, : len(shape)]), shape, states)

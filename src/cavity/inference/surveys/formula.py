"""Clauses as lists of literals. Literal 2i + x is true when variable i is in state x."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cavity._core.arrays import Floats, Indices
from cavity._core.errors import Impossible, TooLargeError
from cavity._core.jit import kernel
from cavity.factors.block import Block
from cavity.factors.clause import Clause
from cavity.structure.graph import FactorGraph

FREE = -1
_FALSE, _TRUE = -1, -2
_LITERALS_IN_A_CALL = 1 << 15


@dataclass(frozen=True)
class Formula:
    """Clause a has the `literals` from `starts[a]` to `starts[a + 1]`, on some of `size` variables. None is empty."""

    size: int
    starts: Indices
    literals: Indices

    @staticmethod
    def of(graph: FactorGraph) -> "Formula":
        """For a graph that `is_formula`. Its unit clauses are in the prior."""
        if max(edges_of(graph), 2 * graph.size + 2) >= 2**31:
            raise TooLargeError("a formula can have at most 2^31 literals in its clauses, and 2^30 variables")
        clauses = [group for group in graph.groups if isinstance(group, Clause)]
        literals = [(2 * group.scopes + ~group.negated).ravel() for group in clauses]
        lengths = np.array([group.arity for group in clauses], dtype=np.int32).repeat(list(map(len, clauses)))
        return Formula(graph.size, _starts(lengths), np.concatenate([np.empty(0, np.int32), *literals], dtype=np.int32))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def occurrences(self) -> tuple[Indices, Indices]:
        """The clauses that each literal is in: where its run starts, and all the runs."""
        marks = np.ones(len(self.literals), dtype=np.bool_)
        from scipy import sparse

        columns = sparse.csr_array((marks, self.literals, self.starts), shape=(len(self), 2 * self.size)).tocsc()
        return columns.indptr.astype(np.int32, copy=False), columns.indices.astype(np.int32, copy=False)

    def given(self, values: Indices) -> "Formula":
        """What is left for the variables whose value is FREE, in their order. A clause that is broken is left out."""
        free = np.flatnonzero(values == FREE)
        if len(free) == self.size:
            return self
        renamed = np.where(values[:, None] == np.arange(2), np.int32(_TRUE), np.int32(_FALSE))
        renamed[free] = np.arange(2 * len(free)).reshape(-1, 2)
        literals = renamed.ravel()[self.literals]
        unmet = np.minimum.reduceat(literals, self.starts[:-1]) != _TRUE
        kept = (literals >= 0) & unmet.repeat(np.diff(self.starts))
        lengths = np.add.reduceat(kept, self.starts[:-1], dtype=np.int32)
        return Formula(len(free), _starts(lengths[lengths > 0]), literals[kept])

    def forced(self, log_prior: Floats) -> Indices:
        """The values that the prior's zeros imply by unit propagation, and FREE elsewhere."""
        allowed = log_prior.reshape(-1, 2) > -np.inf
        if not (possible := allowed.any(axis=1)).all():
            raise Impossible(int(possible.argmin()))
        values = np.where(allowed.all(axis=1), FREE, allowed[:, 1]).astype(np.int32)
        known, queue = np.flatnonzero(values != FREE), np.empty(self.size, dtype=np.int32)
        queue[: len(known)], left = known, np.diff(self.starts)
        done, count = 0, len(known)
        while done < count:
            done, count = _propagate(self.starts, self.literals, *self.occurrences, left, values, queue, done, count)
        if count < 0:
            raise Impossible(int(queue[done]))
        return values


def is_formula(graph: FactorGraph) -> bool:
    return graph.binary and other_block(graph) is None


def other_block(graph: FactorGraph) -> Block | None:
    """A block on several variables that is not of clauses."""
    return next((group for group in graph.groups if not isinstance(group, Clause)), None)


def edges_of(graph: FactorGraph) -> int:
    return sum(group.scopes.size for group in graph.groups)


def _starts(lengths: Indices) -> Indices:
    starts = np.zeros(len(lengths) + 1, dtype=np.int32)
    lengths.cumsum(out=starts[1:])
    return starts


@kernel
def _propagate(
    starts: Indices,
    literals: Indices,
    firsts: Indices,
    clauses: Indices,
    left: Indices,
    values: Indices,
    queue: Indices,
    done: int,
    count: int,
) -> tuple[int, int]:
    """Work on the queue, and return `done` and `count`, which is -1 once a clause has no literal `left`."""
    stop = done + _LITERALS_IN_A_CALL
    while done < min(count, stop):
        false = 2 * queue[done] + 1 - values[queue[done]]
        for n in range(firsts[false], firsts[false + 1]):
            a = clauses[n]
            left[a] -= 1
            if left[a] == 0:
                return done, -1
            if left[a] == 1:
                for e in range(starts[a], starts[a + 1]):
                    if values[literals[e] >> 1] == FREE:
                        values[literals[e] >> 1], queue[count] = literals[e] & 1, literals[e] >> 1
                        count += 1
        done += 1
    return done, count

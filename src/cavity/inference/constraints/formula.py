"""Clauses on Boolean variables, with weights on literals, and the gadgets that they are built from.

A literal is a variable's number, from 1, or minus that. Every gadget defines its new variables by equivalences, so that
it leaves the number of solutions as it is.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from cavity._core.arrays import Bools, Floats, Indices, Ints, favourite_states
from cavity._core.budget import ranges

# Variable 1 is always true, which lets a constant stand in an array of literals.
TRUE, FALSE = 1, -1
# Up to this many literals exclude each other pair by pair.
PAIRWISE = 16
_LITERALS_AT_A_TIME = 1 << 16


class Formula:
    """`literals[offsets[i] + x]` is true when the model's variable i is in state x.

    A solution's log weight is `log_scale` plus the log weights of those literals in `weights` that are true.
    """

    def __init__(self, log_prior: Floats, offsets: Ints) -> None:
        self.size, self.length, self.log_scale = 1, 0, 0.0
        self._clauses: list[Indices] = []
        self._weights = [(np.empty(0, dtype=np.int32), np.empty(0))]
        self.offsets, self.literals = offsets, self.choices(log_prior, offsets)

    @property
    def weights(self) -> tuple[Indices, Floats]:
        """The literals whose weight is below 1, and their log weights."""
        literals, logs = zip(*self._weights, strict=True)
        return np.concatenate(literals), np.concatenate(logs)

    @property
    def short_share(self) -> float:
        """The share of the clauses that have at most two literals."""
        short = sum(int(((clauses != FALSE).sum(axis=1) <= 2).sum()) for clauses in self._clauses)
        return short / max(sum(map(len, self._clauses)), 1)

    def batches(self, flipped: Bools | None = None) -> Iterator[list[list[int]]]:
        """The clauses as lists, a few thousand at a time. Variables that are `flipped` change their sign."""
        yield [[TRUE]]
        for clauses in self._clauses:
            for start, stop in ranges(len(clauses), _LITERALS_AT_A_TIME // clauses.shape[1]):
                rows = clauses[start:stop]
                lists = (rows if flipped is None else np.where(flipped[np.abs(rows)], -rows, rows)).tolist()
                for row in np.flatnonzero((rows == FALSE).any(axis=1)).tolist():
                    lists[row] = [literal for literal in lists[row] if literal != FALSE] or [FALSE]
                yield lists

    def states_of(self, truth: Bools) -> Indices:
        """The model's state in a solution, which has the value of each variable at its number."""
        return favourite_states(holds(self.literals, truth).astype(np.float64), self.offsets)

    def new(self, *shape: int) -> Indices:
        first, self.size = self.size + 1, self.size + int(np.prod(shape))
        return np.arange(first, self.size + 1, dtype=np.int32).reshape(shape)

    def add(self, clauses: Indices) -> None:
        """Add a clause for each row."""
        if len(clauses := clauses[(clauses != TRUE).all(axis=1)]):
            self._clauses.append(clauses)
            self.length += clauses.size

    def either(self, *literals: ArrayLike) -> None:
        """Add the clause a ∨ b ∨ … at each place of some arrays, which broadcast."""
        columns = np.broadcast_arrays(*literals)
        self.add(np.stack(columns, axis=-1, dtype=np.int32).reshape(-1, len(columns)))

    def choices(self, logs: Floats, offsets: Ints) -> Indices:
        """A literal for each state of new variables, whose log weights peak at 0.

        A variable with one possible state is a constant, one with two is a bit, and any other is one-hot.
        """
        literals, possible = np.full(len(logs), FALSE, dtype=np.int32), np.flatnonzero(logs > -np.inf)
        counts = np.diff(possible.searchsorted(offsets))
        each = counts.repeat(counts)
        for count in np.unique(counts).tolist():
            if count == 0:
                self.either(FALSE)
                continue
            places = possible[each == count].reshape(-1, count)
            if count == 1:
                literals[places] = TRUE
            elif count == 2:
                literals[places] = self.new(len(places), 1) * [-1, 1]
            else:
                literals[places] = one_hot = self.new(*places.shape)
                self.add(one_hot)
                self.at_most_one(one_hot)
        lighter = possible[logs[possible] < 0]
        self._weights.append((literals[lighter], logs[lighter]))
        return literals

    def levels(self, logs: Floats, count: int) -> Indices:
        """Give each of `count` factors a variable whose states are the distinct values in its row of `logs`.

        Returns the literal that each entry must imply. A zero implies nothing, since other clauses rule it out.
        """
        order = np.argsort(-logs, axis=1, kind="stable")
        falling = np.take_along_axis(logs, order, axis=1)
        distinct = np.column_stack([np.ones(len(logs), dtype=np.bool_), falling[:, 1:] != falling[:, :-1]])
        ranks = np.empty_like(order)
        np.put_along_axis(ranks, order, distinct.cumsum(axis=1) - 1, axis=1)
        values = np.full((len(logs), int(ranks.max()) + 1), -np.inf)
        np.put_along_axis(values, ranks, logs, axis=1)
        values = np.broadcast_to(values, (count, values.shape[1]))
        literals = self.choices(values.reshape(-1), np.arange(count + 1) * values.shape[1]).reshape(values.shape)
        return np.where(logs > -np.inf, literals[np.arange(count)[:, None], ranks], TRUE).astype(np.int32)

    def at_most_one(self, rows: Indices) -> None:
        if rows.shape[1] <= PAIRWISE:
            first, second = np.triu_indices(rows.shape[1], 1)
            return self.either(-rows[:, first], -rows[:, second])
        return self.either(-self.running_counts(rows[:, :-1], 1)[:, :, 1], -rows[:, 1:])

    def running_counts(self, rows: Indices, top: int) -> Indices:
        """A sequential counter. Entry (a, j, c) says that at least c ≤ top of literals 0 to j in row a are true."""
        count, length = rows.shape
        reached = np.full((count, length + 1, top + 1), FALSE, dtype=np.int32)
        reached[:, :, 0] = TRUE
        j, c = np.nonzero(np.arange(top) <= np.arange(length)[:, None])
        reached[:, j + 1, c + 1] = now = self.new(count, len(j))
        # now ⇔ before ∨ (nearly ∧ bit), where before implies nearly.
        before, nearly, bit = reached[:, j, c + 1], reached[:, j, c], rows[:, j]
        self.either(-before, now)
        self.either(-nearly, -bit, now)
        self.either(-now, nearly)
        self.either(-now, before, bit)
        return reached[:, 1:]


def holds(literals: Indices, truth: Bools) -> Bools:
    """Whether each literal is true in a solution, or in each row of some."""
    return np.asarray(truth[..., np.abs(literals)] == (literals > 0))

"""Weighted counts of a formula's solutions, as logarithms of any size."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from cavity._core.arrays import Bools, Indices
from cavity._core.budget import Budget
from cavity._core.errors import OutOfTime, TooLargeError
from cavity.inference import cost_model
from cavity.inference.constraints.formula import TRUE, Formula, holds
from cavity.inference.constraints.ganak import Ganak
from cavity.inference.constraints.search import Search, Steps

# Ganak works with huge exponents, but takes and gives floats. These stay within e to the ± this power.
_RANGE = 650.0
_SCALING_BITS = 900
# What is lighter than Z by this much is below the smallest float.
_NEGLIGIBLE = 800.0
# Weights beyond the range are products over new variables, of which there may be this many.
_MOST_COPIES = 20_000
_POLL_SECONDS = 0.05


class Counts:
    """The SAT solver tells whether a count is zero, and Ganak finds any other. Leaving the `with` block ends Ganak.

    `shown` are the literals to project on. `seconds_each` is the processor time of the latest count.
    """

    def __init__(self, formula: Formula, preferred: Indices, budget: Budget, shown: Indices | None = None) -> None:
        self.formula, self.search, self.budget = formula, Search(formula, preferred, budget), budget
        self._shown, (self._weighted, self._logs) = shown, formula.weights
        self._upper = formula.size * math.log(2)
        self._ganak: Ganak | None = None
        self._latest, self.seconds_each = -math.inf, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._ganak is not None:
            self._ganak.stop()

    def log_count(self, units: Sequence[int] = (), deadline: float = math.inf) -> Steps[float]:
        """ln of the weight of the solutions with some literals, without the formula's `log_scale`.

        Raises `OutOfTime` or `TooLargeError` if it cannot tell.
        """
        if (truth := (yield from self.search.solve(units))) is None:
            return -math.inf
        lower, upper = self._log_weight(truth), self._upper
        if self._ganak is None:
            self._ganak = self._started(lower)
            lower = self._log_weight(truth)
        if not len(self._logs):
            if not (count := (yield from self._count(units, 0, deadline))):
                raise TooLargeError("the model counter found no solution where there is one")
            return math.log(count)
        # A count that is no float still tells on which side of the range it lies.
        middle = 0.0 if lower > -_RANGE and upper < _RANGE else max(lower + _RANGE, self._latest)
        while lower <= upper:
            bits = round(-middle / math.log(2))
            count = yield from self._count(units, bits, deadline)
            if 1e-300 < count < math.inf:
                mantissa, exponent = math.frexp(count)
                self._latest = math.log(mantissa) + (exponent - bits) * math.log(2)
                return self._latest
            lower, upper = (middle + _RANGE, upper) if count > 1 else (lower, middle - _RANGE)
            middle = (lower + upper) / 2
        raise TooLargeError("the model counter's weighted count is outside its certain bounds")

    def _log_weight(self, truth: Bools) -> float:
        return float(self._logs[holds(self._weighted, truth)].sum())

    def _started(self, lower: float) -> Ganak:
        """Ganak with the formula, given the log weight of one solution."""
        formula, budget = self.formula, self.budget
        # Solutions with a lighter literal than this add nothing to Z, all together.
        self._logs = np.maximum(self._logs, lower - self._upper - _NEGLIGIBLE)
        parts = np.ceil(-self._logs / _RANGE)
        if (parts - 1).sum() > _MOST_COPIES:
            raise TooLargeError("the weights span too wide a range for the model counter; lower beta")
        copied = np.arange(len(parts)).repeat(parts.astype(np.int64) - 1)
        copies, originals = formula.size + 1 + np.arange(len(copied)), self._weighted[copied]
        clauses = [clause for batch in formula.batches() for clause in batch]
        clauses += np.concatenate([np.column_stack([s * copies, -s * originals]) for s in (1, -1)]).tolist()
        literals, each = np.append(self._weighted, copies), np.exp(self._logs / parts)
        weights = dict(zip(literals.tolist(), np.append(each, each[copied]).tolist(), strict=True))
        # Weights are functions of the shown variables, so showing them too changes no count.
        shown = None if self._shown is None else np.unique(np.abs([TRUE, *self._shown, *literals])).tolist()
        memory = max(budget.table_memory - cost_model.LITERAL_BYTES * formula.length, 0.0)
        return Ganak(formula.size + len(copies), clauses, weights, shown, memory)

    def _count(self, units: Sequence[int], bits: int, deadline: float) -> Steps[float]:
        """The count times 2 to the power `bits`."""
        assert self._ganak is not None
        ganak, budget, sign = self._ganak, self.budget, math.copysign(1, bits)
        whole, rest = divmod(abs(bits), _SCALING_BITS)
        ganak.start(list(units), [2.0 ** (sign * part) for part in [_SCALING_BITS] * whole + [rest] if part])
        start = ganak.seconds
        while not budget.out_of_time and budget.now() < deadline:
            before = ganak.seconds
            count = ganak.poll(min(_POLL_SECONDS, budget.seconds_left))
            # Ganak has no measure of its work, and its processor time at least does not grow on a busy machine.
            budget.spend(ganak.seconds - before)
            if count is not None:
                self.seconds_each = max(ganak.seconds - start, 1e-3)
                return count
            yield
        raise OutOfTime

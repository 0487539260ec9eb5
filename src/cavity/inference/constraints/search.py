"""A complete search for a state of positive weight, by the SAT solver CaDiCaL."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np

from cavity._core.arrays import Bools, Indices, favourite_states
from cavity._core.budget import Budget
from cavity._core.errors import Impossible, OutOfTime, TooLargeError
from cavity.inference import cost_model
from cavity.inference.constraints.encoding import encode_zeros, weighted_variables
from cavity.inference.constraints.formula import TRUE, Formula
from cavity.inference.incumbent import Incumbent
from cavity.inference.weights import log_prior
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

Result = TypeVar("Result")
# Work that yields after each short step, and returns its result.
Steps = Generator[None, None, Result]

NAME = "SAT solver"
_STEP_SECONDS, _FIRST_CONFLICTS, _FEWEST_CONFLICTS = 0.04, 200, 20


def complete_search(incumbent: Incumbent, budget: Budget) -> Iterator[None]:
    """Offer a state of positive weight, near the incumbent's, or raise `Impossible`.

    It ends with neither if the time or the memory runs out, and stops once the incumbent has such a state from anyone.
    """
    graph, conditions = incumbent.graph, incumbent.conditions
    if incumbent.log_weight == -math.inf:
        with suppress(OutOfTime, TooLargeError):
            preferred = preferred_states(graph, conditions, incumbent.states)
            formula = encode_zeros(graph, conditions, preferred, budget)
            for _ in _find(Search(formula, preferred, budget), incumbent):
                yield
                if incumbent.log_weight > -math.inf:
                    break
    if incumbent.log_weight > -math.inf and not incumbent.proved and not weighted_variables(graph, conditions).any():
        incumbent.prove(NAME)


def possible_state(graph: FactorGraph, conditions: Conditions, budget: Budget) -> Indices | None:
    """A state of positive weight, or None if the budget does not tell. Raises `Impossible` if there is none."""
    incumbent = Incumbent(graph, conditions)
    for _ in complete_search(incumbent, budget):
        pass
    return incumbent.states


def preferred_states(graph: FactorGraph, conditions: Conditions, given: Indices | None = None) -> Indices:
    """The `given` states where the prior allows them, and else the prior's favourites."""
    logs = log_prior(graph, conditions).logs
    states = favourite_states(logs, graph.offsets)
    return states if given is None else np.where(logs[graph.offsets[:-1] + given] > -np.inf, given, states)


def finish(steps: Steps[Result]) -> Result:
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: Result = end.value
        return result


def _find(search: "Search", incumbent: Incumbent) -> Steps[None]:
    if (truth := (yield from search.solve())) is None:
        raise Impossible
    incumbent.offer(search.formula.states_of(truth), NAME)


class Search:
    """CaDiCaL on one formula. It works by counts of conflicts, so its answers do not depend on the clock.

    `decisions` is how many variables the latest call had to guess, and `seconds` is its predicted time.
    """

    def __init__(self, formula: Formula, preferred: Indices, budget: Budget) -> None:
        from pysat.solvers import Cadical195

        self.formula, self._budget, self._solver = formula, budget, Cadical195()
        # It then decides the model's variables before the helpers, tries no patterns of its own first, and starts
        # each call from no assignment.
        self._solver.configure({"reverse": 1, "lucky": 0, "ilb": 0})
        # It first sets each variable true, so the others are negated. A phase set by name would hold for ever.
        wanted = formula.literals[formula.offsets[:-1] + preferred]
        self._flipped = np.ones(formula.size + 1, dtype=np.bool_)
        self._flipped[wanted[wanted > 0]] = self._flipped[TRUE] = False
        self._batches, self._conflicts = formula.batches(self._flipped), _FIRST_CONFLICTS
        self._totals, self.decisions, self.seconds = np.zeros(3), 0, 0.0

    def solve(self, assumed: Sequence[int] = ()) -> Steps[Bools | None]:
        """A solution with these literals, or None if there is none. Raises `OutOfTime`."""
        from pysolvers import cadical195_solve_lim  # type: ignore[import-not-found]

        budget, solver, before = self._budget, self._solver, self._totals[2]
        for batch in self._batches:
            solver.append_formula(batch)
            budget.spend(len(batch) * (cost_model.SAT_CLAUSE + cost_model.SAT_LITERAL * len(batch[0])))
            if len(batch) > 1000:
                yield from self._pause()
        self.seconds = 0.0
        while True:
            solver.conf_budget(self._conflicts)
            # PySAT's own method takes Ctrl-C over, turns it into another error and jumps out of the solver.
            status = cadical195_solve_lim(solver.cadical, self._inside(assumed), 0)
            self.seconds += (seconds := self._account())
            if status:
                break
            wanted = int(self._conflicts * _STEP_SECONDS / seconds)
            self._conflicts = max(min(wanted, 2 * self._conflicts), _FEWEST_CONFLICTS)
            yield from self._pause()
        self.decisions = int(self._totals[2] - before)
        if status < 0:
            return None
        solver.status = True
        # Variables in no clause are left out at the end.
        values, truth = np.array(solver.get_model()), np.ones(len(self._flipped), dtype=np.bool_)
        truth[1 : len(values) + 1] = values > 0
        return np.asarray(truth != self._flipped)

    def forbid(self, literals: Indices) -> None:
        """Rule out the solutions in which these all hold."""
        self._solver.add_clause(self._inside([-TRUE, *(-literals[literals != TRUE]).tolist()]))
        self._budget.spend(cost_model.SAT_CLAUSE + 2 * cost_model.SAT_LITERAL * len(literals))

    def _inside(self, literals: Sequence[int]) -> list[int]:
        given = np.array(literals, dtype=np.int64)
        return list(np.where(self._flipped[np.abs(given)], -given, given).tolist())

    def _account(self) -> float:
        stats, before = self._solver.accum_stats(), self._totals
        self._totals = np.array([stats["conflicts"], stats["propagations"], stats["decisions"]], dtype=np.float64)
        seconds = float(
            (self._totals - before) @ [cost_model.SAT_CONFLICT, cost_model.SAT_PROPAGATION, cost_model.SAT_PROPAGATION]
        )
        self._budget.spend(seconds := seconds + cost_model.SAT_CALL + cost_model.SAT_VARIABLE * self.formula.size)
        return seconds

    def _pause(self) -> Steps[None]:
        yield
        if self._budget.out_of_time:
            raise OutOfTime

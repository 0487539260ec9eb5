"""Marginals, joints and samples as ratios of counts."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import numpy as np

from cavity._core.arrays import Bools, Floats, Indices, Ints
from cavity._core.budget import Budget
from cavity._core.errors import OutOfTime, TooLargeError
from cavity.inference import cost_model
from cavity.inference.beliefs import mean_energy
from cavity.inference.constraints.counts import Counts
from cavity.inference.constraints.encoding import encode, is_soft
from cavity.inference.constraints.formula import FALSE, TRUE, holds
from cavity.inference.constraints.search import Steps, finish, preferred_states
from cavity.inference.cost_model import format_seconds
from cavity.inference.solution import JointSolution
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

Result = TypeVar("Result")

# A later question that is predicted to take longer than this is refused, or for samples left to Gibbs sampling.
LATER_SECONDS = 60.0
# Up to this chance, a variable's last state gets what the others leave. Past it, the difference would lose digits.
_SAFE_TOTAL = 0.999


def counted_marginals(counts: Counts, log_count: float) -> Steps[Floats]:
    """Count once for each class of equivalent literals. Raises `OutOfTime` as soon as that is seen to take too long."""
    formula, budget, each = counts.formula, counts.budget, counts.seconds_each
    literals = yield from _representatives(counts, budget.seconds_left / each)
    chances, marginals = {TRUE: 1.0, FALSE: 0.0}, np.empty(len(literals))
    for start, stop in zip(formula.offsets[:-1].tolist(), formula.offsets[1:].tolist(), strict=True):
        own = literals[start:stop].tolist()
        unknown = [literal for literal in own if literal not in chances]
        for literal in unknown:
            total = sum(chances.get(other, 0.0) for other in own)
            if literal == unknown[-1] and total <= _SAFE_TOTAL:
                chances[literal] = 1 - total
            else:
                chances[literal] = math.exp((yield from counts.log_count([literal])) - log_count)
        marginals[start:stop] = [chances[literal] for literal in own]
        marginals[start:stop] /= marginals[start:stop].sum()
        budget.report("counting marginals", stop, len(literals))
    return marginals


def _representatives(counts: Counts, most: float) -> Steps[Indices]:
    """For each state, the first literal that equals its own in every solution. That is a constant in the backbone.

    Variables that agree in all solutions so far form a class. Each new solution splits some.
    """
    search, literals = counts.search, counts.formula.literals
    variables = np.union1d(np.abs(literals), [TRUE]).astype(np.int32)
    first = yield from search.solve()
    assert first is not None
    signed, classes = np.where(holds(variables, first), variables, -variables), np.zeros(len(variables), dtype=np.int64)
    # One-hot states are each a class, but the last of a variable needs no count.
    spare = np.count_nonzero(np.diff(counts.formula.offsets) > 2)
    for j in range(1, len(variables)):
        while classes[j] != j:
            pair = np.array([signed[j], -signed[classes[j]]])
            truth: Bools | None = yield from search.solve(pair.tolist())
            if truth is None and (truth := (yield from search.solve((-pair).tolist()))) is None:
                break
            _, leaders, members = np.unique(2 * classes + holds(signed, truth), return_index=True, return_inverse=True)
            classes = leaders[members]
            counts.budget.spend(cost_model.SPLITTING_VARIABLE * len(classes))
            if len(leaders) - 1 - spare > most:
                raise OutOfTime
        if counts.budget.out_of_time:
            raise OutOfTime
        yield
    places = variables.searchsorted(np.abs(literals))
    return np.where(literals == signed[places], 1, -1).astype(np.int32) * signed[classes[places]]


class CountedSolution(JointSolution):
    """Every further question starts the counter again. `seconds_each` is what one count took."""

    def __init__(
        self,
        graph: FactorGraph,
        conditions: Conditions,
        marginals: Floats,
        log_z: float,
        seconds_each: float,
        budget: Budget,
    ) -> None:
        self.graph, self.conditions, self.marginals, self.log_z = graph, conditions, marginals, log_z
        self._seconds_each, self._limits = seconds_each, budget.limits

    def energy_and_entropy(self) -> tuple[float, float]:
        soft = mean_energy(self.graph, self.conditions.likelihoods, self.marginals)
        return self._energy, max(self.log_z + self.conditions.beta * self._energy + soft, 0.0)

    @cached_property
    def _energy(self) -> float:
        self.graph.require_true_weights("the energy")
        terms = [mean_energy(self.graph, self.graph.local, self.marginals)]
        for number, group in enumerate(self.graph.groups):
            soft = is_soft(group, 1.0)
            terms.append(-np.broadcast_to(group.log_potentials.max(axis=1), len(group))[~soft].sum())
            if len(rows := np.flatnonzero(soft)):
                logs = np.nan_to_num(group.take(rows).log_tables(), neginf=0.0)
                terms.append(-(self.group_beliefs(number, rows) * logs).sum())
        return math.fsum(terms)

    def sample(self, count: int, rng: np.random.Generator, budget: Budget) -> Indices | None:
        """The samples that agree so far are shared among the next variable's states, by their counts."""
        if count * int((self._supports - 1).sum()) * self._seconds_each > min(LATER_SECONDS, budget.seconds_left):
            return None
        graph, drawn = self.graph, np.empty((count, self.graph.size), dtype=np.int32)

        def draw(counts: Counts) -> Indices:
            groups: list[tuple[Ints, list[int]]] = [(np.arange(count), [])] * bool(count)
            for i in range(graph.size):
                states, parents, groups = np.flatnonzero(self.marginal(i)), groups, []
                own = counts.formula.literals[graph.offsets[i] + states].tolist()
                for rows, units in parents:
                    chosen = rng.choice(len(own), len(rows), p=_chances(counts, [[*units, each] for each in own]))
                    drawn[rows, i] = states[chosen]
                    groups += [(rows[chosen == x], [*units, own[x]]) for x in np.unique(chosen).tolist()]
            return drawn

        return self._ask(draw)

    @cached_property
    def _supports(self) -> Ints:
        """How many states of each variable have any chance."""
        return np.diff(np.flatnonzero(self.marginals).searchsorted(self.graph.offsets))

    def _joints(self, scopes: Indices) -> Floats:
        graph, shape = self.graph, self.graph.cardinalities[scopes[0]].tolist()
        size = 8.0 * len(scopes) * math.prod(shape)
        Budget(**self._limits).reserve(size, "finding these joints", "ask for fewer variables")
        cells = self._supports[scopes].prod(axis=1, dtype=np.float64)
        if (seconds := cells[cells > 1].sum() * self._seconds_each) > LATER_SECONDS:
            raise TooLargeError(
                f"these joints take a count for each entry, about {format_seconds(seconds)} in all; "
                "ask for fewer variables, or for partition_function with each state as evidence"
            )

        def fill(counts: Counts) -> Floats:
            joints = np.zeros((len(scopes), *shape))
            for joint, scope in zip(joints, scopes, strict=True):
                places = np.ix_(*(np.flatnonzero(self.marginal(i)) for i in scope))
                states = np.stack(np.broadcast_arrays(*places), axis=-1)
                units = counts.formula.literals[graph.offsets[scope] + states].reshape(-1, len(scope))
                joint[places] = _chances(counts, units.tolist()).reshape(states.shape[:-1])
            return joints

        return self._ask(fill) if shape else np.ones(len(scopes))

    def _ask(self, question: Callable[[Counts], Result]) -> Result:
        budget = Budget(**self._limits).counting(10 * LATER_SECONDS)
        formula, preferred = encode(self.graph, self.conditions, budget), preferred_states(self.graph, self.conditions)
        try:
            with Counts(formula, preferred, budget) as counts:
                return question(counts)
        except OutOfTime:
            raise TooLargeError("the counts for this question took too long; ask about fewer variables") from None


def _chances(counts: Counts, cases: list[list[int]]) -> Floats:
    """The shares of some cases that exclude each other. If only one is possible, nothing is counted."""
    possible = np.array([len(cases) == 1 or finish(counts.search.solve(units)) is not None for units in cases])
    logs = np.where(possible, 0.0, -np.inf)
    if possible.sum() > 1:
        logs[possible] = [finish(counts.log_count(cases[case])) for case in np.flatnonzero(possible)]
    with np.errstate(under="ignore"):
        weights = np.exp(logs - logs.max())
        return np.asarray(weights / weights.sum())

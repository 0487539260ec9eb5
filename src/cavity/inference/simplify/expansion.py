"""The answer for a model, from that for its simplified form."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from cavity._core.arrays import Floats, Indices, Ints
from cavity._core.budget import Budget
from cavity._core.errors import Impossible
from cavity.inference.methods.protocol import Outcome
from cavity.inference.samples import Samples
from cavity.inference.sampling.draw import draw_samples
from cavity.inference.simplify.reduction import Simplified, simplify
from cavity.inference.solution import Solution, Stability, WholeSolution
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph


def through_simplified(
    graph: FactorGraph, conditions: Conditions, budget: Budget, solve: Callable[[FactorGraph, Conditions], Outcome]
) -> Outcome:
    """Solve the simplest form of a model, which may be the model itself."""
    if (simple := simplify(graph, conditions, budget)) is None:
        return solve(graph, conditions)
    try:
        return _expanded(graph, conditions, simple, solve(simple.graph, simple.conditions))
    except Impossible:
        # The proof names a variable of the simpler model, which means nothing here.
        raise Impossible from None


def _expanded(graph: FactorGraph, conditions: Conditions, simple: Simplified, outcome: Outcome) -> Outcome:
    trust, scale = outcome.trust, simple.log_scale
    trust = replace(trust, bounds=(trust.bounds[0] + scale, trust.bounds[1] + scale))
    if (sampling := trust.sampling) is not None and sampling.log_z is not None:
        sampling = sampling._replace(log_z=sampling.log_z + scale, marginals=None, marginal_errors=None)
        trust = replace(trust, sampling=sampling)
    if trust.exact_marginals is not None:
        trust = replace(trust, exact_marginals=np.append(trust.exact_marginals, True)[simple.substitution.sources])
    if outcome.solution is not None:
        return Outcome(trust, ExpandedSolution(graph, conditions, simple, outcome))
    has_states = len(outcome.states) == simple.graph.size
    states = simple.substitution.expand(outcome.states) if has_states else outcome.states
    return Outcome(trust, log_weight=outcome.log_weight + scale, states=states)


class ExpandedSolution(WholeSolution):
    def __init__(self, graph: FactorGraph, conditions: Conditions, simple: Simplified, outcome: Outcome) -> None:
        self.graph, self.conditions, self._substitution = graph, conditions, simple.substitution
        self._inner, self._exact = outcome.posterior, outcome.trust.guarantee == "exact"
        self.log_z, self.rough_samples = self._inner.log_z + simple.log_scale, not self._exact
        variables, under, states = self._substitution.pairs()
        chances = np.append(self._inner.marginals, 1.0)[
            simple.graph.offsets[self._substitution.sources][variables] + under
        ]
        self.marginals = np.bincount(graph.offsets[variables] + states, chances, graph.offsets[-1]).astype(np.float64)
        self._block_beliefs = dict[int, Floats]()

    def energy_and_entropy(self) -> tuple[float, float]:
        return self._inner.energy_and_entropy()

    def stability(self) -> Stability | None:
        return self._inner.stability()

    def sample(self, count: int, rng: np.random.Generator, budget: Budget) -> Indices:
        own = draw_samples(self._inner, count, rng, budget)
        drawn = self._substitution.expand(np.asarray(own))
        return own.label(drawn) if isinstance(own, Samples) else drawn

    def joint(self, variables: list[int]) -> Floats:
        if not variables:
            return np.ones(())
        return np.asarray(self._joints(np.array([variables], dtype=np.int32), self._inner.joint)[0])

    def correlations(self, first: Indices, second: Indices) -> Floats:
        return self._of_pairs(self._inner.correlations, first, second)

    def responses(self, first: Indices, second: Indices) -> Floats:
        return self._of_pairs(self._inner.responses, first, second)

    def group_beliefs(self, group: int, rows: Ints) -> Floats:
        return self._joints(self.graph.groups[group].scopes[rows], self._scope_belief)

    def group_counts(self, group: int) -> Floats:
        """A group that came through whole has its counts ready, with no need of its tables."""
        factors = self.graph.groups[group]
        scopes = self._substitution.sources[factors.scopes]
        for number, block in enumerate(() if factors.dense else self._inner.graph.blocks):
            alike = block.form == factors.form and np.array_equal(block.log_potentials, factors.log_potentials)
            if alike and np.array_equal(block.scopes, scopes) and self._unchanged[factors.scopes].all():
                return self._inner.potential_counts(number)
        return super().group_counts(group)

    @cached_property
    def _unchanged(self) -> np.ndarray:
        variables, under, states = self._substitution.pairs()
        return np.asarray(np.bincount(variables, under != states, self.graph.size) == 0)

    def _of_pairs(self, ask: Callable[[Indices, Indices], Floats], first: Indices, second: Indices) -> Floats:
        sources, starts, values = self._substitution.sources, self._substitution.starts, self._substitution.values
        answers, free = np.zeros(len(first)), (sources[first] >= 0) & (sources[second] >= 0)
        if free.any():
            opposite = values[starts[first[free]]] != values[starts[second[free]]]
            answers[free] = np.where(opposite, -1, 1) * ask(sources[first[free]], sources[second[free]])
        return answers

    def _joints(self, scopes: Indices, joint: Callable[[list[int]], Floats]) -> Floats:
        shape = self.graph.cardinalities[scopes[0]].tolist()
        joints = np.zeros((len(scopes), *shape))
        for rows, sources, _, states in self._substitution.images(scopes):
            chances = np.array([joint(own).reshape(-1) if own else [1.0] for own in sources.tolist()])
            np.add.at(joints, (rows, *np.moveaxis(states, -1, 0)), chances.T)
        return joints

    def _scope_belief(self, variables: list[int]) -> Floats:
        """Where a factor has dropped out, an estimate takes its variables to be independent, as BP would."""
        inner: Solution = self._inner
        if (home := self._homes.get(tuple(variables))) is not None:
            block, row = home
            if block not in self._block_beliefs:
                self._block_beliefs[block] = inner.factor_beliefs(block)
            return np.asarray(
                self._block_beliefs[block][row].transpose(inner.graph.blocks[block].scopes[row].argsort())
            )
        if self._exact and len(variables) > 1:
            return inner.joint(variables)
        return np.asarray(math.prod(np.ix_(*map(inner.marginal, variables))))

    @cached_property
    def _homes(self) -> dict[tuple[int, ...], tuple[int, int]]:
        return {
            tuple(scope): (number, row)
            for number, block in enumerate(self._inner.graph.blocks)
            for row, scope in enumerate(np.sort(block.scopes, axis=1).tolist() if block.arity > 1 else ())
        }

"""What an engine leaves behind to answer further questions. Variables are given by position."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import starmap
from typing import NamedTuple, Self

import numpy as np

from cavity._core.arrays import Floats, Indices, Ints, equal_rows
from cavity._core.budget import Budget, ranges
from cavity._core.errors import ContradictionError
from cavity.factors.block import Block
from cavity.inference.beliefs import Beliefs
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

# An eigenvalue is measured to about this, so it must be as far above 1 to count.
MARGINAL = 1 + 1e-6
_ENTRIES_AT_A_TIME = 1 << 20


class Stability(NamedTuple):
    """How a parallel sweep of BP amplifies a small change of the messages.

    `ferromagnetic` is the rightmost eigenvalue of the sweep's Jacobian, the growth of a coherent change.
    `spin_glass` is the growth of the variance of independent random changes (the de Almeida-Thouless criterion).
    """

    ferromagnetic: float
    spin_glass: float

    @property
    def stable(self) -> bool:
        return max(self) <= MARGINAL


class Unsettled(Stability):
    """The growth factors at messages that are no fixed point, and so no stable one."""

    @property
    def stable(self) -> bool:
        return False


class Sampling(NamedTuple):
    """What sampling found. Its errors are standard errors: statistical, and no bounds.

    `effective` is the number of samples that the weights leave.
    The estimates are None if no sample had positive weight. The two arrays have an entry for every state.
    """

    drawn: int
    positive: int
    effective: float
    log_z: float | None
    log_z_error: float
    marginals: Floats | None
    marginal_errors: Floats | None
    method: str = "importance sampling"

    @property
    def enough(self) -> bool:
        """Whether the standard errors mean much."""
        return self.effective >= 20


class Solution(ABC):
    """`marginals` has an entry for every state. `beliefs` holds the messages, if they were passed on a factor graph."""

    graph: FactorGraph
    conditions: Conditions
    marginals: Floats
    log_z: float
    beliefs: Beliefs | None = None
    # Whether `sample` gives samples that are only approximate.
    rough_samples = False

    @abstractmethod
    def energy_and_entropy(self) -> tuple[float, float]: ...

    @abstractmethod
    def joint(self, variables: list[int]) -> Floats: ...

    @abstractmethod
    def correlations(self, first: Indices, second: Indices) -> Floats: ...

    def sample(self, count: int, rng: np.random.Generator, budget: Budget) -> Indices | None:
        """None if the solution has no way of its own to draw samples, which leaves them to Gibbs sampling."""
        return None

    def revised(self, marginals: Floats, log_z: float) -> Self:
        """A copy with better estimates of these two."""
        solution = copy.copy(self)
        solution.marginals, solution.log_z = marginals, log_z
        return solution

    @abstractmethod
    def factor_beliefs(self, block: int) -> Floats:
        """For a block of message-passing factors."""

    @abstractmethod
    def potential_counts(self, block: int) -> Floats:
        """The `tied_counts` of such a block."""

    def counts_of(self, block: int, given: Block) -> Floats:
        """The `tied_counts` of the factors `given` as any block of the graph, which may hold them as tables."""
        if self.graph.homes[block] is None:
            return given.tied_counts(self.local_beliefs(given).reshape(len(given), math.prod(given.shape)))
        counts = self.potential_counts(block)
        return given.tied_counts(counts) if self.graph.blocks[block].dense else counts

    def local_beliefs(self, factors: Block) -> Floats:
        """For a block that passes no messages."""
        if factors.arity == 1:
            return np.asarray(self.marginals[self.graph.offsets[factors.scopes] + np.arange(factors.shape[0])])
        return np.ones((len(factors), *factors.shape))

    def responses(self, first: Indices, second: Indices) -> Floats:
        """An exact response to a field is the correlation itself."""
        return self.correlations(first, second)

    def stability(self) -> Stability | None:
        return None

    def marginal(self, i: int) -> Floats:
        return self.marginals[self.graph.offsets[i] : self.graph.offsets[i + 1]]


class WholeSolution(Solution):
    """One engine's solution of a whole graph."""

    @abstractmethod
    def group_beliefs(self, group: int, rows: Ints) -> Floats: ...

    def factor_beliefs(self, block: int) -> Floats:
        """One pass serves all the small blocks that a group was joined from, unless their tables are far larger."""
        (group, first), count = self.graph.homes[block] or (0, 0), len(self.graph.blocks[block])
        factors = self.graph.groups[group]
        entries = len(factors) * math.prod(factors.shape)
        if count == len(factors) or entries > max(_ENTRIES_AT_A_TIME, 16 * factors.log_potentials.size):
            return self.group_beliefs(group, first + np.arange(count))
        if group not in self._beliefs_by_group:
            self._beliefs_by_group[group] = self.group_beliefs(group, np.arange(len(factors)))
        return self._beliefs_by_group[group][first : first + count].copy()

    def potential_counts(self, block: int) -> Floats:
        (group, first), factors = self.graph.homes[block] or (0, 0), self.graph.blocks[block]
        if group not in self._counts:
            self._counts[group] = self.group_counts(group)
        counts = self._counts[group][first : first + len(factors)]
        return counts.sum(axis=0, keepdims=True) if factors.shared else counts.copy()

    def group_counts(self, group: int) -> Floats:
        factors = self.graph.groups[group]
        factors.take(slice(1)).reserve_beliefs(Budget())
        batches = (
            factors.take(rows).tied_counts(self.group_beliefs(group, rows).reshape(len(rows), -1))
            for rows in starmap(np.arange, ranges(len(factors), _ENTRIES_AT_A_TIME // math.prod(factors.shape)))
        )
        return np.asarray(sum(batches)) if factors.shared else np.concatenate(list(batches))

    @cached_property
    def _beliefs_by_group(self) -> dict[int, Floats]:
        return {}

    @cached_property
    def _counts(self) -> dict[int, Floats]:
        return {}


class JointSolution(WholeSolution):
    """A solution that finds the joints of any scopes, and answers the other questions from those."""

    @abstractmethod
    def _joints(self, scopes: Indices) -> Floats:
        """For (m, k) scopes of one shape."""

    def joint(self, variables: list[int]) -> Floats:
        return np.asarray(self._joints(np.array([variables], dtype=np.int32))[0])

    def correlations(self, first: Indices, second: Indices) -> Floats:
        return spin_correlation(self._joints(np.column_stack([first, second]))) if len(first) else np.empty(0)

    def group_beliefs(self, group: int, rows: Ints) -> Floats:
        return self._joints(self.graph.groups[group].scopes[rows])


class PassedSolution(WholeSolution):
    """A solution that is a set of messages on the factor graph itself."""

    beliefs: Beliefs

    def __init__(self, beliefs: Beliefs, conditions: Conditions) -> None:
        self.conditions = conditions
        self.beliefs, self.graph, self.marginals = beliefs, beliefs.graph, beliefs.marginals

    def energy_and_entropy(self) -> tuple[float, float]:
        return self.beliefs.energy_and_entropy

    def group_beliefs(self, group: int, rows: Ints) -> Floats:
        return self.beliefs.factor_beliefs(group, rows)

    def group_counts(self, group: int) -> Floats:
        return self.beliefs.potential_counts(group)


class ClampingSolution(WholeSolution):
    """Spins on one bond get that bond's belief. Others get μ(x_i) μ(x_j | x_i), by solving again with x_i clamped."""

    @abstractmethod
    def clamped(self, i: int, state: int) -> Solution | None:
        """None if that state is proved impossible."""

    def correlations(self, first: Indices, second: Indices) -> Floats:
        graph, both = self.graph, np.arange(2)
        values, open_pairs = 4 * self.marginals[graph.offsets[first, None] + both].prod(axis=1), first != second
        wanted = _pair_keys(first, second)
        for number, group in enumerate(graph.groups):
            if group.shape == (2, 2):
                keys = _pair_keys(*group.scopes.T)
                order = np.argsort(keys)
                rows = order[np.minimum(np.searchsorted(keys, wanted, sorter=order), len(keys) - 1)]
                bonded = open_pairs & (keys[rows] == wanted)
                if bonded.any():
                    values[bonded] = spin_correlation(self.group_beliefs(number, rows[bonded]))
                    open_pairs &= ~bonded

        values[open_pairs] = by_spin(self.correlations_with, first[open_pairs], second[open_pairs])
        return np.asarray(values)

    def correlations_with(self, i: int, partners: Indices) -> Floats:
        joints = np.zeros((len(partners), 2, 2))
        places = self.graph.offsets[partners, None] + np.arange(2)
        for state, chance in self.given_each_state(i, lambda clamped: clamped.marginals[places]).items():
            joints[:, state] = chance
        return spin_correlation(joints)

    def given_each_state(self, i: int, ask: Callable[[Solution], Floats]) -> dict[int, Floats]:
        """μ(x_i) times a question's answer given x_i, for each state that is not proved impossible.

        An estimate can put all its weight on impossible states, so only the failure of the others too is a proof.
        """
        chances = self.marginal(i)
        for weights in (chances, (chances == 0).astype(np.float64)):
            answers = {}
            for state in np.flatnonzero(weights).tolist():
                with suppress(ContradictionError):
                    if (clamped := self.clamped(i, state)) is not None:
                        answers[state] = ask(clamped)
            if answers:
                return {
                    state: answer * weights[state] / weights[list(answers)].sum() for state, answer in answers.items()
                }
        raise ContradictionError("no state has positive weight: every state of a clamped variable proved impossible")


def by_spin(answer: Callable[[int, Indices], Floats], first: Indices, second: Indices) -> Floats:
    """Find a symmetric quantity of pairs. One `answer` serves all pairs of a spin, so take the side that has fewer."""
    if len(np.unique(second)) < len(np.unique(first)):
        first, second = second, first
    values = np.empty(len(first))
    for (i,), pairs in equal_rows(first[:, None]):
        values[pairs] = answer(int(i), second[pairs])
    return values


def spin_correlation(joint: Floats) -> Floats:
    """The connected correlation of two spins, from (..., 2, 2) joint marginals."""
    return np.asarray(4 * (joint[..., 0, 0] * joint[..., 1, 1] - joint[..., 0, 1] * joint[..., 1, 0]))


def _pair_keys(a: Indices, b: Indices) -> Ints:
    return np.asarray(np.minimum(a, b, dtype=np.int64) << 32 | np.maximum(a, b))

"""Independent parts of a model, each solved by its own engine."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from cavity._core.arrays import Floats, Indices, Ints
from cavity._core.errors import Impossible
from cavity._core.job import Job
from cavity.choosing.solvers import Solver
from cavity.passing.beliefs import Beliefs
from cavity.passing.solution import Solution, Stability
from cavity.plan.graph import FactorGraph
from cavity.plan.parts import rows_inside
from cavity.result import Answer

Result = TypeVar("Result")


class CombinedSolver:
    """Each part is its variables and its solver. Only the last part can be an estimate."""

    def __init__(self, graph: FactorGraph, parts: Sequence[tuple[Ints, Solver]]) -> None:
        self._graph, self.parts = graph, parts

    @property
    def trust(self) -> Answer:
        trusts = [solver.trust for _, solver in self.parts]
        return replace(trusts[-1], method=" and ".join(dict.fromkeys(trust.method for trust in trusts)))

    @property
    def beliefs(self) -> Beliefs | None:
        return self.parts[-1][1].beliefs

    def posterior(self) -> tuple[Solution, float]:
        answers = list(self._each(lambda solver: solver.posterior()))
        solutions = [(variables, solution) for variables, (solution, _) in answers]
        return CombinedSolution(self._graph, solutions), math.fsum(log_z for _, (_, log_z) in answers)

    def log_z(self) -> float:
        return math.fsum(log_z for _, log_z in self._each(lambda solver: solver.log_z()))

    def best_state(self) -> Indices:
        states = np.empty(self._graph.size, dtype=np.int32)
        for variables, own in self._each(lambda solver: solver.best_state()):
            states[variables] = own
        return states

    def _each(self, ask: Callable[[Solver], Result]) -> Iterator[tuple[Ints, Result]]:
        for variables, solver in self.parts:
            try:
                yield variables, ask(solver)
            except Impossible as proof:
                raise proof.within(variables) from None


class CombinedSolution(Solution):
    def __init__(self, graph: FactorGraph, parts: Sequence[tuple[Ints, Solution]]) -> None:
        self.graph, self._parts = graph, parts
        self._part_of, self._place = np.empty((2, graph.size), dtype=np.int32)
        self.marginals = np.empty(graph.offsets[-1])
        for number, (variables, _) in enumerate(parts):
            self._part_of[variables], self._place[variables] = number, np.arange(len(variables))
        part_of_state = np.repeat(self._part_of, graph.cardinalities)
        for number, (_, solution) in enumerate(parts):
            self.marginals[part_of_state == number] = solution.marginals
        # The part left to BP comes last, and its messages can start a later run.
        self.beliefs = parts[-1][1].beliefs

    def energy_and_entropy(self) -> tuple[float, float]:
        energies, entropies = zip(*(solution.energy_and_entropy() for _, solution in self._parts), strict=True)
        return math.fsum(energies), math.fsum(entropies)

    def joint(self, variables: list[int]) -> Floats:
        joint: Floats = np.ones(())
        axes: list[int] = []
        for number, (_, solution) in enumerate(self._parts):
            own = [i for i in variables if self._part_of[i] == number]
            if own:
                joint, axes = np.multiply.outer(joint, solution.joint(self._place[own].tolist())), axes + own
        return joint.transpose([axes.index(i) for i in variables])

    def correlations(self, first: Indices, second: Indices) -> Floats:
        return self._of_pairs(lambda solution: solution.correlations, first, second)

    def responses(self, first: Indices, second: Indices) -> Floats:
        return self._of_pairs(lambda solution: solution.responses, first, second)

    def stability(self) -> Stability | None:
        return self._parts[-1][1].stability()

    def _of_pairs(self, ask: Callable[[Solution], Callable[..., Floats]], first: Indices, second: Indices) -> Floats:
        values = np.zeros(len(first))
        for number, (_, solution) in enumerate(self._parts):
            own = (self._part_of[first] == number) & (self._part_of[second] == number)
            if own.any():
                values[own] = ask(solution)(self._place[first[own]], self._place[second[own]])
        return values

    def sample(self, count: int, rng: np.random.Generator, job: Job) -> Indices:
        drawn = np.empty((count, self.graph.size), dtype=np.int32)
        for variables, solution in reversed(self._parts):
            drawn[:, variables] = solution.sample(count, rng, job)
        return drawn

    def factor_beliefs(self, block: int) -> Floats:
        factors = self.graph.blocks[block]
        pieces = [
            (rows, solution.factor_beliefs(block))
            for number, (_, solution) in enumerate(self._parts)
            if len(rows := rows_inside(factors, self._part_of == number))
        ]
        beliefs = np.empty((len(factors), *factors.shape))
        for rows, own in pieces:
            beliefs[rows] = own
        return beliefs

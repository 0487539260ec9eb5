"""Independent parts of a model, each solved by its own engine."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from cavity._core.arrays import Floats, Indices, Ints
from cavity._core.budget import Budget
from cavity._core.errors import Impossible
from cavity.inference.answer import Answer
from cavity.inference.cost_model import Cost
from cavity.inference.error_bars import Deferred, ErrorBars
from cavity.inference.methods.protocol import Outcome, Question, Request, Solver
from cavity.inference.samples import Samples
from cavity.inference.sampling.draw import draw_samples
from cavity.inference.solution import Solution, Stability
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph


@dataclass(frozen=True)
class CombinedSolver(Solver):
    """Only the last part can be an estimate."""

    solvers: Sequence[tuple[Ints, Solver]]

    name = "combined"

    @property
    def parts(self) -> Sequence[tuple[Ints, Solver]]:
        return self.solvers

    @property
    def exact_cost(self) -> Cost | None:
        return self.solvers[-1][1].exact_cost

    def cost(self, budget: Budget) -> Cost:
        costs = [solver.cost(budget) for _, solver in self.solvers]
        width = max((cost.width or 0 for cost in costs), default=0)
        return Cost(width, sum(cost.memory for cost in costs), sum((cost.seconds for cost in costs), 0.0))

    def solve(self, request: Request) -> Outcome:
        parts = []
        for variables, solver in self.solvers:
            try:
                parts.append((variables, solver.solve(request)))
            except Impossible as proof:
                raise proof.within(variables) from None
        return combined(self.graph, self.conditions, parts, request.question)


def combined(
    graph: FactorGraph, conditions: Conditions, parts: Sequence[tuple[Ints, Outcome]], question: Question
) -> Outcome:
    """The outcomes of independent parts as one. Those that are not exact come last."""
    *_, last = outcomes = [outcome for _, outcome in parts]
    solution = None
    if question == "posterior":
        solution = CombinedSolution(graph, conditions, [(own, part.posterior) for own, part in parts])
    trust = _joint_trust(graph, parts, solution)
    if solution is not None:
        return Outcome(trust, solution)
    states = np.empty(graph.size * (question == "best_state"), dtype=np.int32)
    for variables, outcome in parts if len(states) else ():
        states[variables] = outcome.states
    return Outcome(trust, log_weight=math.fsum(each.log_z for each in outcomes), states=states, beliefs=last.beliefs)


def _joint_trust(graph: FactorGraph, parts: Sequence[tuple[Ints, Outcome]], whole: Solution | None) -> Answer:
    names = " and ".join(dict.fromkeys(name for _, part in parts for name in part.trust.method.split(" and ")))
    estimates = [(variables, part.trust) for variables, part in parts if part.trust.guarantee != "exact"]
    if not estimates:
        return replace(parts[-1][1].trust, method=names)
    certain = math.fsum(part.log_z for _, part in parts if part.trust.guarantee == "exact")
    exact, trusts = np.ones(graph.size, dtype=np.bool_), [trust for _, trust in estimates]
    for variables, _ in estimates:
        exact[variables] = False

    def spread(own: Floats | None, keep: bool) -> Floats | None:
        if whole is None or own is None:
            return None
        values = whole.marginals * keep
        values[np.repeat(~exact, graph.cardinalities)] = own
        return values

    sampling = trusts[0].sampling if len(trusts) == 1 else None
    if sampling is not None and sampling.log_z is not None:
        marginals, errors = spread(sampling.marginals, keep=True), spread(sampling.marginal_errors, keep=False)
        sampling = sampling._replace(log_z=sampling.log_z + certain, marginals=marginals, marginal_errors=errors)
    return replace(
        min(trusts, key=lambda trust: trust.converged),
        guarantee="bounded" if all(trust.guarantee == "bounded" for trust in trusts) else "estimate",
        method=names,
        bounds=(certain + sum(trust.bounds[0] for trust in trusts), certain + sum(trust.bounds[1] for trust in trusts)),
        sampling=sampling,
        advice=max(trust.advice for trust in trusts),
        interrupted=any(trust.interrupted for trust in trusts),
        exact_marginals=exact,
        error_bars=Deferred(partial(_summed_bars, trusts, graph.size)),
    )


def _summed_bars(trusts: list[Answer], size: int) -> ErrorBars:
    each = [trust.bars for trust in trusts]
    marginal = sum(bars.marginal * max(bars.variables, 1) for bars in each) / size
    return ErrorBars(sum(bars.log_z for bars in each), marginal, size)


class CombinedSolution(Solution):
    def __init__(self, graph: FactorGraph, conditions: Conditions, parts: Sequence[tuple[Ints, Solution]]) -> None:
        self.graph, self.conditions, self._parts = graph, conditions, parts
        self._part_of, self._place = np.empty((2, graph.size), dtype=np.int32)
        self.marginals = np.empty(graph.offsets[-1])
        for number, (variables, _) in enumerate(parts):
            self._part_of[variables], self._place[variables] = number, np.arange(len(variables))
        part_of_state = np.repeat(self._part_of, graph.cardinalities)
        for number, (_, solution) in enumerate(parts):
            self.marginals[part_of_state == number] = solution.marginals
        # The part left to BP comes last, and its messages can start a later run.
        self.beliefs = parts[-1][1].beliefs

    @cached_property
    def log_z(self) -> float:  # type: ignore[override]
        return math.fsum(solution.log_z for _, solution in self._parts)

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

    def sample(self, count: int, rng: np.random.Generator, budget: Budget) -> Indices:
        drawn = np.empty((count, self.graph.size), dtype=np.int32)
        labelled: Samples | None = None
        for variables, solution in reversed(self._parts):
            drawn[:, variables] = own = draw_samples(solution, count, rng, budget)
            if isinstance(own, Samples) and (labelled is None or own.r_hat > labelled.r_hat):
                labelled = own
        return drawn if labelled is None else labelled.label(drawn)

    def factor_beliefs(self, block: int) -> Floats:
        factors = self.graph.blocks[block]
        owners, beliefs = self._part_of[factors.scopes[:, 0]], np.empty((len(factors), *factors.shape))
        for number in np.unique(owners).tolist():
            beliefs[owners == number] = self._parts[number][1].factor_beliefs(block)
        return beliefs

    def potential_counts(self, block: int) -> Floats:
        factors = self.graph.blocks[block]
        owners = self._part_of[factors.scopes[:, 0]]
        rows = {number: np.flatnonzero(owners == number) for number in np.unique(owners).tolist()}
        counts = np.concatenate([self._parts[n][1].counts_of(block, factors.take(own)) for n, own in rows.items()])
        if factors.shared:
            return np.asarray(counts.sum(axis=0, keepdims=True))
        return np.asarray(counts[np.argsort(np.concatenate(list(rows.values())))])

"""Sum-product BP that does not stay at a fixed point merely because the model's symmetry holds it there."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from cavity._core.arrays import Floats, Indices, Ints
from cavity.loopy.course import sweep_limit
from cavity.loopy.decode import decode
from cavity.loopy.engine import Problem, Start
from cavity.loopy.linearised import Linearised
from cavity.loopy.method import BP
from cavity.loopy.run import Run, run_bp
from cavity.loopy.slopes import slope_bytes
from cavity.passing.beliefs import Beliefs
from cavity.passing.solution import Stability
from cavity.plan.forest import find_forest

# The log odds that an ordered start gives each message, at most.
_POLARISED = 4.0
# Two runs whose marginals agree to this have found one fixed point.
_SAME = 1e-5
# A search for a rival to a stable fixed point gives up after this many sweeps.
_RIVAL_SWEEPS = 300
# Linearising costs the square of a factor's states. Past this many bytes a default run does without it.
_LARGEST_SLOPES = 2e9


class FixedPoint:
    """A run of BP, with what follows from linearising it. `pattern` is a well-ordered state, if one is known."""

    def __init__(self, problem: Problem, run: Run, pattern: Indices | None = None) -> None:
        self.problem, self.run, self.known_pattern = problem, run, pattern

    @property
    def pattern(self) -> Indices:
        """A greedy state. If the model has no frustration it is a ground state, and shows how order sets in."""
        if self.known_pattern is None:
            self.known_pattern = decode(replace(self.problem, beta=self.problem.beta or 1.0), self.run.beliefs)
        return self.known_pattern

    @cached_property
    def linearised(self) -> Linearised:
        return Linearised(self.problem, self.run.beliefs)

    @cached_property
    def stability(self) -> Stability:
        return Stability(
            self.linearised.ferromagnetic_eigenvalue(self.pattern), self.linearised.spin_glass_eigenvalue()
        )


def find_fixed_point(problem: Problem, method: BP, start: Start | None, pattern: Indices | None = None) -> FixedPoint:
    """Sweeps preserve every symmetry, so they can converge where any small push would lead away.

    Such a point is left from an ordered start. So is a stable paramagnet if that start leads to a larger Bethe ln Z,
    as below the first-order transition of a Potts or p-spin ferromagnet.
    """
    graph, first = problem.graph, FixedPoint(problem, run_bp(problem, method, "sum", start), pattern)
    beliefs = first.run.beliefs
    if not (first.run.converged and method.tol and method.leave_unstable and problem.beta):
        return first
    if not _shows_symmetry(beliefs, method.tol) or find_forest(graph) is not None:
        return first
    known = slope_bytes(graph) <= min(_LARGEST_SLOPES, problem.job.table_memory)
    unstable = known and not first.stability.stable
    pairs_of_spins = all(group.shape == (2, 2) for group in graph.groups)
    if not unstable and ((known and pairs_of_spins) or not _is_paramagnet(beliefs)):
        return first

    left = sweep_limit(method, graph) - len(first.run.residuals)
    if left < 1:
        return FixedPoint(problem, replace(first.run, converged=not unstable), first.pattern)
    limited = replace(method, max_sweeps=left if unstable else min(left, _RIVAL_SWEEPS))
    second = run_bp(problem, limited, "sum", _ordered_start(problem, first.pattern))
    moved = np.abs(second.beliefs.marginals - beliefs.marginals).max() > _SAME
    better = second.converged and second.log_z > first.run.log_z + 1e-9 * graph.size
    if not (moved and (unstable or better)):
        return first
    residuals = np.append(first.run.residuals, second.residuals)
    return FixedPoint(problem, replace(second, residuals=residuals), first.pattern)


def _shows_symmetry(beliefs: Beliefs, tol: float) -> bool:
    """Whether two states, of one variable or of two, have the same belief: closer than chance would bring any."""
    shares = np.sort(beliefs.marginals[(beliefs.marginals > 1e-6) & (beliefs.marginals < 1 - 1e-6)])
    return bool((np.diff(shares) <= shares[1:] * max(100 * tol / max(len(shares), 1), 1e-14)).any())


def _is_paramagnet(beliefs: Beliefs) -> bool:
    """Whether some variable is in a tie for its best state."""
    graph, marginals = beliefs.graph, beliefs.marginals
    tops = np.repeat(np.maximum.reduceat(marginals, graph.offsets[:-1]), graph.cardinalities)
    ties = np.add.reduceat(marginals > tops - _SAME, graph.offsets[:-1], dtype=np.int64) > 1
    return any(ties[group.scopes].all(axis=1).any() for group in graph.groups)


def _ordered_start(problem: Problem, pattern: Indices) -> Start:
    def start(number: int, rows: Ints) -> list[Floats]:
        group = problem.graph.groups[number].take(rows)
        with np.errstate(invalid="ignore"):
            strengths = np.fmin(problem.beta * np.ptp(group.log_levels, axis=1), _POLARISED)
        # Uneven strengths break whatever symmetry the pattern has.
        pulls = strengths * np.random.default_rng(number).uniform(0.9, 1.0, (group.arity, len(rows)))
        return [
            -pull * (np.arange(q)[:, None] != pattern[variables])
            for q, variables, pull in zip(group.shape, group.scopes.T, pulls, strict=True)
        ]

    return start

"""Survey propagation, and decimation guided by it."""

from dataclasses import dataclass

import numpy as np

from cavity._core.arrays import non_negative, whole_number
from cavity._core.budget import Budget
from cavity.inference import cost_model
from cavity.inference.answer import Answer
from cavity.inference.cost_model import Cost
from cavity.inference.incumbent import Incumbent
from cavity.inference.methods.protocol import Method, Outcome, Request, Solver
from cavity.inference.surveys.decimation import bytes_needed, decimate, decimation_seconds
from cavity.inference.surveys.formula import FREE, Formula, edges_of, other_block
from cavity.inference.surveys.messages import Surveys
from cavity.inference.surveys.solution import SurveySolution
from cavity.inference.weights import log_prior
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph
from cavity.structure.recognition import recognised

_UNDAMPED_SWEEPS, _LATE_DAMPING = 100, 0.5
# Surveys that have converged below this are on their way to zero.
_TRIVIAL = 0.01


@dataclass(frozen=True, kw_only=True)
class SurveyPropagation(Method):
    """Survey propagation, for large random formulas of clauses, whose solutions lie in separate clusters.

    In `infer` it gives the `complexity`, which is ln of the number of clusters, and each variable's `biases`. The
    `marginals` count every cluster once, whatever its size, and share a free variable out by its own weights. If the
    surveys are trivial, the complexity is 0 and the marginals are BP's. Surveys say nothing of `log_z`, the energy or
    joints: those come from up to 100 sweeps of BP, made when first needed. The answer is never `reliable`.

    In `most_probable` it looks for a satisfying state, by decimation and a focused walk. Weights on single variables
    only choose where it starts. If it fails, it gives the state with the fewest broken clauses that it met.

    Parameters
    ----------
    damping : float, optional
        The weight d of the old survey in (1 - d) new + d old, with 0 <= d < 1. By default it is 0, and 0.5 after 100
        sweeps. Decimation sets this and the other options for itself.
    tol : float, default 1e-4
        The run has converged once no survey asks for a change above this. Surveys have about six digits.
    max_sweeps : int, default 1000
        The run stops here, converged or not.

    Examples
    --------
    >>> import cavity as cv
    >>> scopes = cv.graphs.random_hypergraph(5000, 20_750, 3, rng=0)
    >>> negated = np.random.default_rng(1).random(scopes.shape) < 0.5
    >>> formula = cv.Model([2] * 5000, [cv.Clause(scopes, negated=negated)])
    >>> cv.infer(formula, method=SurveyPropagation()).complexity > 0
    True
    >>> cv.most_probable(formula, method=SurveyPropagation()).log_weight
    0.0
    """

    damping: float | None = None
    tol: float = 1e-4
    max_sweeps: int = 1000

    questions = ("posterior", "best_state")

    def __post_init__(self) -> None:
        if self.damping is not None and non_negative(self.damping, "damping") >= 1:
            raise ValueError(f"damping must be below 1, not {self.damping}")
        non_negative(self.tol, "tol")
        whole_number(self.max_sweeps, "max_sweeps", least=1)

    def solver(self, graph: FactorGraph, conditions: Conditions, request: Request) -> Solver:
        refusal = "SurveyPropagation needs clauses on two-state variables, but {}; use BP() or leave method out"
        if not graph.binary:
            i = int((graph.cardinalities != 2).argmax())
            raise ValueError(refusal.format(f"variable number {i} has {graph.cardinalities[i]} states"))
        clauses = graph if other_block(graph) is None else recognised(graph)
        if (block := other_block(clauses)) is not None:
            raise ValueError(refusal.format(f"the model has {block!r}"))
        return SurveySolver(graph, conditions, clauses, self)


@dataclass(frozen=True)
class SurveySolver(Solver):
    """`clauses` is the graph with clauses in the place of its tables."""

    clauses: FactorGraph
    options: SurveyPropagation

    name = "survey propagation"

    def cost(self, budget: Budget) -> Cost:
        return Cost(
            None,
            bytes_needed(self.clauses),
            cost_model.SURVEY_SWEEP_EDGE * edges_of(self.clauses) * self.options.max_sweeps,
        )

    def solve(self, request: Request) -> Outcome:
        return self._best_state(request) if request.question == "best_state" else self._posterior(request)

    def _best_state(self, request: Request) -> Outcome:
        incumbent = Incumbent(self.clauses, self.conditions)
        budget = request.budget.patient(decimation_seconds(self.clauses))
        for _ in decimate(incumbent, budget, request.generator()):
            pass
        assert incumbent.states is not None
        return Outcome(incumbent.trust, log_weight=incumbent.log_weight, states=incumbent.states)

    def _posterior(self, request: Request) -> Outcome:
        graph, options, budget = self.clauses, self.options, request.budget
        budget.reserve(bytes_needed(graph), self.name)
        formula = Formula.of(graph)
        forced = formula.forced(log_prior(graph, self.conditions).logs)
        surveys, residuals = Surveys(formula.given(forced), request.generator(), budget), list[float]()
        for done in range(options.max_sweeps):
            damping = _LATE_DAMPING * (done >= _UNDAMPED_SWEEPS) if options.damping is None else options.damping
            residuals.append(surveys.sweep(damping=float(damping)).largest)
            budget.report(self.name, done + 1, options.max_sweeps)
            if (converged := residuals[-1] <= options.tol) or budget.out_of_time:
                break

        # FREE picks the last row.
        biases, complexity = np.eye(3)[forced], 0.0
        if not (trivial := converged and bool(surveys.silences.min(initial=1) > 1 - _TRIVIAL)):
            biases[forced == FREE], complexity = surveys.biases(), surveys.complexity()
        trust = Answer(guarantee="estimate", method=self.name, converged=converged, residuals=np.array(residuals))
        return Outcome(trust, SurveySolution(self.graph, self.conditions, biases, complexity, trivial, budget.limits))

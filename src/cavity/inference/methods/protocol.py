"""What every method has in common: it declares its questions, predicts its cost and returns an outcome."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any, ClassVar, Literal

import numpy as np

from cavity._core.arrays import Indices, Ints, Seed, generator
from cavity._core.budget import Budget
from cavity.inference.answer import Answer
from cavity.inference.beliefs import Beliefs
from cavity.inference.bp.loopy.engine import Start
from cavity.inference.cost_model import Cost
from cavity.inference.elimination.junction.planning import AUTOMATIC_SECONDS, PATIENT_SECONDS
from cavity.inference.elimination.junction.problem import Reduced
from cavity.inference.elimination.junction.scheme import Want
from cavity.inference.incumbent import Incumbent
from cavity.inference.methods.orders import Orders
from cavity.inference.solution import Solution
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

Question = Literal["posterior", "log_z", "best_state", "marginal_map", "sweep"]

_PHRASES: dict[Question, str] = {
    "posterior": "finds no marginals",
    "log_z": "finds no ln Z",
    "best_state": "finds no best state",
    "marginal_map": "finds no best state with over=",
    "sweep": "does not sweep temperatures",
}

# Under a time limit, the junction tree starts at once if it should take no more than this share. Otherwise a quick
# estimate comes first, to fall back on.
_SAFE_SHARE = 0.3
_PLANNING_SHARE = 0.25
ESTIMATING_SECONDS = 10.0


class Method(ABC):
    """The options that a user passes as `method=`. An `exact` one refuses where it would have to estimate."""

    questions: ClassVar[tuple[Question, ...]]
    exact: ClassVar[bool] = False

    @abstractmethod
    def solver(self, graph: FactorGraph, conditions: Conditions, request: "Request") -> "Solver":
        """Plan the work, and do none of it."""

    def proposals(self, orders: Orders, request: "Request") -> Iterator[tuple[float, Indices]]:
        """For marginal MAP by an approximate method: ever lower bounds on the best weight, each with a state."""
        return iter(())


@dataclass(frozen=True)
class Outcome:
    """A `solution` for a posterior, and `states` for a best state. `log_weight` is that state's, or else ln Z.

    `beliefs` are the messages of BP that led to the states. If those were `weighed`, their log weight is the sum of
    the model's own terms, and no by-product of an engine's arithmetic.
    """

    trust: Answer
    solution: Solution | None = None
    log_weight: float = math.nan
    states: Indices = field(default_factory=lambda: np.empty(0, dtype=np.int32))
    beliefs: Beliefs | None = None
    weighed: bool = False

    @staticmethod
    def of(incumbent: Incumbent, **trust: Any) -> "Outcome":
        assert incumbent.states is not None
        return Outcome(
            replace(incumbent.trust, **trust), log_weight=incumbent.log_weight, states=incumbent.states, weighed=True
        )

    @property
    def posterior(self) -> Solution:
        assert self.solution is not None
        return self.solution

    @property
    def log_z(self) -> float:
        return self.log_weight if self.solution is None else self.solution.log_z


@dataclass(frozen=True)
class Solver(ABC):
    """A method, planned for one graph and one question. It holds no budget, so a plan can keep it."""

    graph: FactorGraph
    conditions: Conditions

    name: ClassVar[str]
    # Whether the answer is sure to be exact, and whether that takes time linear in the graph's size.
    exact: ClassVar[bool] = False
    linear: ClassVar[bool] = False

    @abstractmethod
    def cost(self, budget: Budget) -> Cost:
        """What `solve` should take. For an iteration, that is if it uses all its sweeps."""

    @abstractmethod
    def solve(self, request: "Request") -> Outcome: ...

    @property
    def parts(self) -> Sequence[tuple[Ints, "Solver"]]:
        """The independent parts of the graph, each as its variables and its own solver."""
        return [(np.arange(self.graph.size), self)]

    @property
    def exact_cost(self) -> Cost | None:
        """The price of the exact answer that was passed over."""
        return None

    @property
    def order(self) -> Indices | None:
        """An elimination order that a new choice should try first."""
        return None

    def given(self, conditions: Conditions, request: "Request") -> "Solver | None":
        """This solver for conditions that assume more, or None if the choice should be made again."""
        return None

    def for_targets(self, targets: Ints) -> "Solver":
        """A solver that may leave the other variables' marginals until they are asked for."""
        return self

    def with_weights(self, graph: FactorGraph) -> "Solver | None":
        """This solver for a graph with the same edges, or None if its price relied on the old weights."""
        return None

    def elimination(self, seconds: float, budget: Budget) -> tuple[Reduced, Indices] | None:
        """The tables and the order of an exact solver, on which a sweep over temperatures can be planned."""
        return None


@dataclass(frozen=True)
class Request:
    """`start` gives BP's first messages on a graph, and `order` is an elimination order to try first.

    With `planning`, even a small model gets a good order, and what is too wide goes to plain BP.
    `patience` is the predicted seconds that the default may put into an estimate, if there is no time limit.
    `allowed` takes the place of the usual `seconds`.
    """

    question: Question
    method: Method | None
    budget: Budget
    start: Callable[[FactorGraph], Start | None] = lambda _: None
    order: Indices | None = None
    rng: Seed = None
    planning: bool = False
    allowed: float | None = None
    patience: float = ESTIMATING_SECONDS

    def __post_init__(self) -> None:
        if not (self.method is None or (isinstance(self.method, Method) and self.question in self.method.questions)):
            # A method is known only once its file has been imported.
            for module in iter_modules([str(Path(__file__).parent)], f"{__package__}."):
                import_module(module.name)
            able = sorted(kind.__name__ for kind in Method.__subclasses__() if self.question in kind.questions)
            choices = ", ".join(f"{name}()" for name in able) + " or None"
            if not isinstance(self.method, Method):
                raise TypeError(f"method must be {choices}, not {self.method!r}")
            raise ValueError(f"method {type(self.method).__name__} {_PHRASES[self.question]}; use {choices}")

    def generator(self) -> np.random.Generator:
        """Without a seed, a fixed one, so that the same question gets the same answer."""
        return generator(0 if self.rng is None else self.rng)

    def planning_budget(self) -> Budget:
        """Under a time limit, most of it must be left for the answer."""
        return self.budget.within(_PLANNING_SHARE * self.budget.seconds_left) if self.anytime else self.budget

    @property
    def want(self) -> Want:
        return Want.MARGINALS if self.question == "posterior" else Want.NOTHING

    @property
    def approximate(self) -> bool:
        return self.method is not None and not self.method.exact

    @property
    def insists(self) -> bool:
        """Whether only an exact answer will do."""
        return self.method is not None and self.method.exact

    @property
    def anytime(self) -> bool:
        return self.method is None and self.budget.time_limit is not None and not self.planning

    @property
    def seconds(self) -> float:
        """How long one exact run may be predicted to take."""
        if self.allowed is not None:
            return self.allowed
        default = AUTOMATIC_SECONDS if self.method is None else PATIENT_SECONDS
        seconds = default if self.budget.time_limit is None else self.budget.time_limit
        return seconds * (_SAFE_SHARE if self.anytime else 1.0) / self.budget.runs

"""Answers, and how far to trust them."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from cavity._core.arrays import Bools, Floats, Indices, Ints, Seed, frozen, generator, whole_number
from cavity._core.job import Job, Progress
from cavity._core.labelled import plain_array
from cavity._core.notebook import html_table
from cavity.conditions import Conditions
from cavity.model import Model
from cavity.passing.beliefs import Beliefs
from cavity.passing.messages import Messages, block_number
from cavity.passing.solution import Sampling, Solution, Stability
from cavity.plan.cost import Cost

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Guarantee = Literal["exact", "bounded", "estimate"]


class Marginals(Sequence[Floats], NDArrayOperatorsMixin):
    """Each variable's marginal, by position. If every variable has q states, it computes as an (n, q) array does."""

    def __init__(self, flat: Floats, offsets: Ints) -> None:
        self._flat, self._offsets = flat, offsets

    @property
    def flat(self) -> Floats:
        """All the marginals, end to end."""
        return frozen(self._flat.view())

    def __len__(self) -> int:
        return len(self._offsets) - 1

    @overload
    def __getitem__(self, index: int) -> Floats: ...

    @overload
    def __getitem__(self, index: slice) -> list[Floats]: ...

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        if isinstance(index, tuple | list | np.ndarray):
            return np.asarray(self)[index]
        if not isinstance(index, int | np.integer):
            raise TypeError(f"marginals goes by position; use marginal({index!r}) for a name")
        if not -len(self) <= index < len(self):
            raise IndexError(f"there are {len(self)} marginals, so none at position {index}")
        i = int(index) % len(self)
        return self._flat[self._offsets[i] : self._offsets[i + 1]].copy()

    def __iter__(self) -> Iterator[Floats]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        sizes = np.diff(self._offsets)
        if (sizes != sizes[:1]).any():
            raise ValueError("the variables differ in their number of states; use list(marginals) or .flat")
        return np.array(self.flat.reshape(len(self), sizes[0] if len(self) else 0), dtype=dtype, copy=copy)

    __hash__ = object.__hash__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(target, Marginals) for target in options.get("out", ())):
            return NotImplemented
        arrays = (np.asarray(each) if isinstance(each, Marginals) else _operand(each) for each in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __repr__(self) -> str:
        shown = [np.array2string(marginal, precision=4, threshold=8) for marginal in self[:4]]
        return f"Marginals({', '.join(shown)}{f', … {len(self) - 4} more' if len(self) > 4 else ''})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Answer:
    """How an answer was reached.

    `guarantee` is "exact", "bounded" (certain bounds come with it) or "estimate". `method` names the engines used.
    `residuals` has, for each sweep of BP, the largest relative change that any message asked for, from 0 to 1.
    `converged` is False if BP stopped before its messages had settled: the numbers may then be far off.
    `exact_cost` is set if an exact answer was passed over for its cost. `sampling` has the samples' own estimates
    and standard errors, if any were drawn. `interrupted` says that Ctrl-C ended the work.
    """

    guarantee: Guarantee
    method: str
    converged: bool = True
    residuals: Floats = field(default_factory=lambda: np.empty(0))
    exact_cost: Cost | None = None
    bounds: tuple[float, float] = (-math.inf, math.inf)
    sampling: Sampling | None = None
    interrupted: bool = False

    @property
    def sweeps(self) -> int:
        """The sweeps of BP that were run; 0 for the exact engines."""
        return len(self.residuals)

    def plot_convergence(self, *, ax: "Axes | None" = None) -> "Figure":
        """Draw BP's residual at each sweep."""
        from cavity.plot.convergence import plot_convergence

        return plot_convergence(self, ax=ax)

    def _between(self, lower: float, upper: float) -> str:
        return f" in [{lower:.10g}, {upper:.10g}]" if self.guarantee != "exact" and upper < math.inf else ""

    def _describe(self, headline: str) -> str:
        trust = (
            self.guarantee if self.converged else "NOT CONVERGED" + f" after {self.sweeps} sweeps" * bool(self.sweeps)
        )
        trust += ", no sample of positive weight was found" * bool(self.sampling and not self.sampling.positive)
        price = f"; an exact answer needs {self.exact_cost}" if self.exact_cost else ""
        return f"<{type(self).__name__}: {headline}, {trust}, by {self.method}{price}>"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PartitionFunction(Answer):
    """ln Z, with evidence and likelihoods included. From BP it is the Bethe free entropy."""

    log_z: float

    @property
    def log_z_bounds(self) -> tuple[float, float]:
        """Certain lower and upper bounds, infinite where unknown."""
        return (self.log_z, self.log_z) if self.guarantee == "exact" else self.bounds

    def __repr__(self) -> str:
        return self._describe(f"ln Z = {self.log_z:.10g}" + self._between(*self.log_z_bounds))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _OfModel:
    model: Model
    conditions: Conditions
    beliefs: Beliefs | None = None
    limits: dict[str, Any] = field(default_factory=dict)

    @property
    def messages(self) -> Messages:
        """The messages on the model's own factor graph."""
        if self.beliefs is None or self.beliefs.graph.blocks != self.model.factors:
            raise ValueError("this answer has no messages on the model's own graph; use method=BP()")
        return Messages(self.beliefs, self.limits)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Posterior(PartitionFunction, _OfModel):
    """The distribution of a model under evidence. All but the marginals and ln Z is computed when asked for."""

    solution: Solution
    rng: Seed = None

    @property
    def beta(self) -> float:
        return self.conditions.beta

    @cached_property
    def marginals(self) -> Marginals:
        return Marginals(self.solution.marginals, self.solution.graph.offsets)

    def marginal(self, variable: Hashable) -> Floats:
        """The probabilities of a variable's states, in their order."""
        return self.marginals[self.model.index(variable)]

    @property
    def energy(self) -> float:
        """U = -Σ_a ⟨ln ψ_a⟩. Likelihoods are no part of it."""
        return self.solution.energy_and_entropy()[0]

    @property
    def entropy(self) -> float:
        """H in nats. From BP it is the Bethe entropy, which can be negative."""
        entropy = self.solution.energy_and_entropy()[1]
        return max(entropy, 0.0) if self.guarantee == "exact" else entropy

    @property
    def free_energy(self) -> float:
        """F = -ln Z / β, or its limit at β = 0."""
        if self.beta:
            return -self.log_z / self.beta + 0.0
        return math.copysign(math.inf, -self.log_z) if self.log_z else self.energy

    def joint(self, variables: Iterable[Hashable]) -> Floats:
        """The joint marginal of a few variables, with an axis for each in the order asked."""
        positions = self.model.distinct_indices(variables, "variables")
        size = math.prod(int(self.model.cardinalities[i]) for i in positions)
        Job(**self.limits).reserve(
            64 * size, f"a joint of {len(positions)} variables", "ask for fewer, or draw samples"
        )
        return self.solution.joint(positions)

    def correlation(self, i: Hashable | ArrayLike, j: Hashable | ArrayLike) -> Any:
        """⟨s_i s_j⟩ - ⟨s_i⟩⟨s_j⟩ of two-state variables, with state 0 as spin +1. Arrays of them broadcast."""
        return self._of_pairs(self.solution.correlations, i, j)

    def response(self, i: Hashable | ArrayLike, j: Hashable | ArrayLike) -> Any:
        """∂⟨s_j⟩ / ∂(β h_i). If exact, this is the correlation. From BP it is linear response even where a bond joins
        the two, and so costs one linear solve for each different i."""
        return self._of_pairs(self.solution.responses, i, j)

    @cached_property
    def stability(self) -> Stability | None:
        """The leading eigenvalues of BP at its last messages, or None if an exact engine gave the answer."""
        return self.solution.stability()

    def _of_pairs(self, find: Callable[[Indices, Indices], Floats], i: Any, j: Any) -> Any:
        first, second = self._spins(i, "i"), self._spins(j, "j")
        try:
            first, second = np.broadcast_arrays(first, second)
        except ValueError:
            raise ValueError(f"i has shape {first.shape}, which does not fit j's {second.shape}") from None
        values = find(first.flatten(), second.flatten()).reshape(first.shape)
        return values if values.ndim else float(values)

    def sample(self, count: int = 1, *, rng: Seed = None, progress: Progress | None = None) -> Indices:
        """Draw (count, n) state indices. `rng` defaults to that of `infer`.

        They are exact and independent if the answer is exact. Otherwise they come from Gibbs sampling, as an array that
        also has `guarantee`, `mixed`, `r_hat` and `effective_size`.
        """
        job, size = Job(**self.limits, progress=progress), len(self.model.cardinalities)
        job.reserve(whole_number(count, "count") * (8 * size + 32), f"drawing {count} samples", "draw fewer at a time")
        with job:
            return self.solution.sample(int(count), self._generator if rng is None else generator(rng), job)

    def factor_beliefs(self, block: int) -> Floats:
        """The joint marginal on each scope of `model.factors[block]`, as (m, *shape)."""
        factors, graph = self.model.factors[block_number(block, len(self.model.factors))], self.solution.graph
        if graph.homes[block] is not None:
            factors.reserve_beliefs(Job(**self.limits))
            return self.solution.factor_beliefs(block)
        if factors.arity == 1:
            return np.asarray(self.marginals.flat[graph.offsets[factors.scopes] + np.arange(factors.shape[0])])
        return np.ones((len(factors), *factors.shape))

    def to_frame(self) -> "pandas.DataFrame":
        """The marginals, with columns variable, state and probability."""
        import pandas

        frame = pandas.DataFrame(list(_labels(self.model)), columns=["variable", "state"])
        return frame.assign(probability=self.marginals.flat.copy())

    def _repr_html_(self) -> str:
        rows = ((*label, p) for label, p in zip(_labels(self.model), self.marginals.flat, strict=True))
        return html_table(repr(self), ["variable", "state", "probability"], rows, len(self.marginals.flat))

    @cached_property
    def _generator(self) -> np.random.Generator:
        return generator(self.rng)

    def _spins(self, given: Any, name: str) -> Indices:
        several = isinstance(given, list | range) or hasattr(given, "__array__")
        if isinstance(given, list) and not isinstance(self.model.variables, range):
            given = np.fromiter(given, dtype=object)
        positions = self.model.indices(plain_array(given, name), name) if several else np.array(self.model.index(given))
        wrong = positions[self.model.cardinalities[positions] != 2]
        if wrong.size:
            raise ValueError(f"{name}: variable {self.model.variables[wrong[0]]!r} is no spin; use joint() for it")
        return positions.astype(np.int32)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BestState(Answer, _OfModel):
    """The most probable state, or for an "estimate" the best one found.

    `states` holds the state indices of the variables at `positions`: all in order, or those of `over`.
    `log_weight` is that state's own β Σ ln ψ plus its log
    likelihoods, not normalised. It is -inf if no state of positive weight was found.
    """

    positions: Sequence[int]
    states: Indices
    log_weight: float

    @property
    def upper_bound(self) -> float:
        """A certain bound on the log weight of any state, infinite if unknown."""
        return self.log_weight if self.guarantee == "exact" else max(self.bounds[1], self.log_weight)

    @cached_property
    def assignment(self) -> dict[Any, Any]:
        """{variable: state}, observed variables included; with `over`, just those asked."""
        chosen = zip(self.positions, self.states.tolist(), strict=True)
        return {self.model.variables[i]: self.model.states_at(i)[state] for i, state in chosen}

    def to_frame(self) -> "pandas.DataFrame":
        """The assignment, with columns variable and state."""
        import pandas

        return pandas.DataFrame(list(self.assignment.items()), columns=["variable", "state"])

    def _repr_html_(self) -> str:
        return html_table(repr(self), ["variable", "state"], self.assignment.items(), len(self.states))

    def __repr__(self) -> str:
        return self._describe(f"log weight = {self.log_weight:.10g}" + self._between(self.bounds[0], self.upper_bound))


@dataclass(frozen=True, eq=False, repr=False)
class RowPosteriors:
    """The answers for many rows of evidence. `log_z`, `exact` and `converged` have an entry for each row."""

    model: Model
    log_z: Floats
    exact: Bools
    converged: Bools
    _marginals: Floats
    _offsets: Ints
    _index: Any

    def __len__(self) -> int:
        return len(self.log_z)

    @property
    def possible(self) -> Bools:
        """False where a row's evidence is proved impossible. Its ln Z is -inf, and its marginals are zero."""
        return self.log_z > -math.inf

    @property
    def guarantee(self) -> Guarantee:
        return "exact" if self.exact.all() else "estimate"

    def marginal(self, variable: Hashable) -> Floats:
        """(rows, states) probabilities."""
        i = self.model.index(variable)
        return self._marginals[self._offsets[i] : self._offsets[i + 1]].T.copy()

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each row of evidence, and a column for each (variable, state)."""
        import pandas

        columns = pandas.MultiIndex.from_tuples(list(_labels(self.model)), names=["variable", "state"])
        return pandas.DataFrame(self._marginals.T.copy(), index=self._index, columns=columns)

    def __repr__(self) -> str:
        unsettled = "" if self.converged.all() else f", {np.count_nonzero(~self.converged)} NOT CONVERGED"
        impossible = np.count_nonzero(~self.possible)
        return f"<RowPosteriors: {len(self)} rows, {impossible} impossible, {self.guarantee}{unsettled}>"

    def _repr_html_(self) -> str:
        labels = list(islice(_labels(self.model), 12))
        rows = ([n, log_z, *self._marginals[: len(labels), n]] for n, log_z in enumerate(self.log_z))
        return html_table(repr(self), ["row", "ln Z", *(f"{v} = {state}" for v, state in labels)], rows, len(self))


def _operand(value: Any) -> Any:
    return value if np.isscalar(value) else plain_array(value, "what the marginals are combined with")


def _labels(model: Model) -> Iterator[tuple[Any, Any]]:
    return ((variable, state) for i, variable in enumerate(model.variables) for state in model.states_at(i))

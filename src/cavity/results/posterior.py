"""The distribution of a model under evidence."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cavity._core.arrays import Floats, Indices, Seed, generator, whole_number
from cavity._core.budget import Budget, Progress
from cavity._core.labelled import plain_array
from cavity.inference.answer import Answer, Guarantee
from cavity.inference.auto.pruned import sample_of
from cavity.inference.solution import Solution, Stability
from cavity.inference.surveys.solution import SurveySolution
from cavity.models.model import Model
from cavity.results.bethe_terms import BetheTerms, bethe_arrays
from cavity.results.factor_names import block_number
from cavity.results.marginals import Marginals
from cavity.results.notebook import html_table
from cavity.results.of_model import OfModel, state_labels
from cavity.results.partition_function import PartitionFunction
from cavity.results.printing import marginals_text
from cavity.results.queries import Queries
from cavity.structure.forest import find_forest

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Posterior(PartitionFunction, OfModel, Queries):
    """The distribution of a model under evidence. `infer` returns it.

    All but the marginals is computed when asked for. `post[variable]` is a marginal as {state: probability}, and
    `print(post)` shows those of the `targets` as a table.

    Attributes
    ----------
    model : Model
        The model that was asked.
    guarantee : str
        "exact", "bounded" (certain bounds come with it) or "estimate".
    method : str
        The engines that were used.
    converged : bool
        False if BP stopped before its messages had settled. The numbers may then be far off.
    residuals : ndarray
        For each sweep of BP, the largest relative change that any message asked for, from 0 to 1.
    exact_cost : Cost or None
        The `width`, `memory` and `seconds` of an exact answer, if one was passed over for its cost.
    sampling : Sampling or None
        The samples' own estimates and standard errors, if any were drawn.
    interrupted : bool
        Whether Ctrl-C ended the work.
    advice : str
        Something that might give a better answer, or empty.
    """

    solution: Solution
    rng: Seed = None
    positions_asked: Sequence[int] | None = None

    @property
    def targets(self) -> list[Any]:
        """The variables that were asked about: all of them, unless `targets` was given."""
        return [self.model.variables[i] for i in self._shown]

    @property
    def exact_variables(self) -> list[Any]:
        """Those of the `targets` whose marginals are exact. Some may be, though the answer as a whole is not."""
        known = self.exact_marginals
        exact = (i for i in self._shown if self.guarantee == "exact" or (known is not None and known[i]))
        return [self.model.variables[i] for i in exact]

    @property
    def log_z(self) -> float:
        """The natural logarithm of Z, with evidence and likelihoods included. From BP it is the Bethe free entropy."""
        return self.solution.log_z

    @property
    def beta(self) -> float:
        """The inverse temperature β of the question."""
        return self.conditions.beta

    @cached_property
    def marginals(self) -> Marginals:
        """Every variable's marginal, by position. If all have q states, it computes as an (n, q) array does."""
        return Marginals(self.solution.marginals, self.solution.graph.offsets)

    def marginal(self, variable: Hashable) -> Floats:
        """The probabilities of one variable's states.

        Parameters
        ----------
        variable : hashable
            Its name, or its index if the model has no names.

        Returns
        -------
        ndarray
            A probability for each state, in the order of `model.states(variable)`.
        """
        return self.solution.marginal(self.model.index(variable)).copy()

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

    @property
    def complexity(self) -> float | None:
        """From `SurveyPropagation`, ln of the number of clusters of solutions in the whole formula, and else None.

        It is 0 if the surveys are trivial. A negative value suggests that there is no solution, and proves nothing.
        """
        return self.solution.complexity if isinstance(self.solution, SurveySolution) else None

    @property
    def biases(self) -> Floats | None:
        """From `SurveyPropagation`, an (n, 3) array, and else None.

        A row has the shares of the clusters in which a variable is frozen to 0, frozen to 1, and free.
        """
        return self.solution.biases if isinstance(self.solution, SurveySolution) else None

    @cached_property
    def bethe_terms(self) -> BetheTerms:
        """The terms F_a, F_i and F_ia of the Bethe free entropy, from `messages`."""
        arrays = bethe_arrays(self._own_beliefs, self.conditions)
        on_a_forest = find_forest(self._own_beliefs.graph) is not None
        guarantee: Guarantee = "exact" if self.guarantee == "exact" and on_a_forest else "estimate"
        return BetheTerms(*arrays, guarantee, self.converged, self.model, self._names)

    def joint(self, variables: Iterable[Hashable]) -> Floats:
        """The joint marginal of a few variables.

        Parameters
        ----------
        variables : list
            Different variables, in any order.

        Returns
        -------
        ndarray
            Probabilities, with an axis for each variable in the order asked.
        """
        positions = self.model.distinct_indices(variables, "variables")
        size = math.prod(int(self.model.cardinalities[i]) for i in positions)
        Budget(**self.limits).reserve(
            64 * size, f"a joint of {len(positions)} variables", "ask for fewer, or draw samples"
        )
        return self.solution.joint(positions)

    def correlation(self, i: Hashable | ArrayLike, j: Hashable | ArrayLike) -> Any:
        """The covariance ⟨s_i s_j⟩ - ⟨s_i⟩⟨s_j⟩ of two-state variables, with state 0 as spin +1.

        Parameters
        ----------
        i, j : hashable or array_like
            Two variables, or arrays of them that broadcast.

        Returns
        -------
        float or ndarray
            A value for each pair.
        """
        return self._of_pairs(self.solution.correlations, i, j)

    def response(self, i: Hashable | ArrayLike, j: Hashable | ArrayLike) -> Any:
        """How a field on one spin moves the mean of another: ∂⟨s_j⟩ / ∂(β h_i).

        If the answer is exact, this is the correlation. From BP it is linear response even where a bond joins the two,
        and so costs one linear solve for each different i.

        Parameters
        ----------
        i, j : hashable or array_like
            Two variables of two states each, or arrays of them that broadcast.

        Returns
        -------
        float or ndarray
            A value for each pair.
        """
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
        """Draw states of the whole model.

        Parameters
        ----------
        count : int, default 1
            How many to draw.
        rng : int or numpy.random.Generator, optional
            The seed or generator. It defaults to that of `infer`.
        progress : callable, optional
            Called as `progress(stage, done, total)`.

        Returns
        -------
        ndarray
            (count, n) state indices, exact and independent if the answer is exact. Otherwise they come from the best
            sampler that ran, or Gibbs sampling, as an array that also has `guarantee`, `mixed`, `r_hat` and
            `effective_size`.
        """
        budget, size = Budget(**self.limits, progress=progress), len(self.model.cardinalities)
        budget.reserve(
            whole_number(count, "count") * (8 * size + 32), f"drawing {count} samples", "draw fewer at a time"
        )
        with budget:
            return sample_of(self.solution, int(count), self._generator if rng is None else generator(rng), budget)

    def factor_beliefs(self, block: int) -> Floats:
        """The joint marginal of each factor's variables.

        Parameters
        ----------
        block : int
            An index into `model.factors`.

        Returns
        -------
        ndarray
            Tables of shape (m, *shape), one for each factor of the block.
        """
        factors, graph = self.model.factors[block_number(block, len(self.model.factors))], self.solution.graph
        if graph.homes[block] is not None:
            factors.reserve_beliefs(Budget(**self.limits))
            return self.solution.factor_beliefs(block)
        return self.solution.local_beliefs(factors)

    def expected_counts(self, block: int) -> Floats:
        """The gradient of ln Z by β times a block's log weights: how often each of them is expected to apply.

        This is what fitting a model needs. One pass serves all the blocks.

        Parameters
        ----------
        block : int
            An index into `model.factors`.

        Returns
        -------
        ndarray
            In the shape that the block's weights were given in. Weights that factors share get their sum.

            - `Table`, `Count`, and your own kind's `log_potentials`: the probability of each entry.
            - `Ising`: ⟨s_i s_j …⟩. `Potts`: the probability that the two are equal. `Distance`: minus the mean cost.
            - `NoisyOr`, and a kind that has only `log_weights`: as for its table.
            - `Parity` and `Clause`, which have no weights: an empty array.

        Examples
        --------
        >>> import cavity as cv
        >>> chain = cv.Model([2] * 3, [cv.Table([[0, 1], [1, 2]], [[3, 1], [1, 3]])])
        >>> cv.infer(chain).expected_counts(0)
        array([[0.75, 0.25],
               [0.25, 0.75]])
        """
        factors = self.model.factors[block_number(block, len(self.model.factors))]
        if not factors.weighted:
            return np.empty(0)
        if factors.sums_only:
            factors.reserve_beliefs(Budget(**self.limits))
        counts = factors.parameter_counts(self.solution.counts_of(block, factors))
        single = factors.shared if factors.single is None else factors.single
        return counts[0, ...] if single and len(counts) == 1 else counts

    def to_frame(self) -> "pandas.DataFrame":
        """The marginals of the `targets` as a table.

        Returns
        -------
        pandas.DataFrame
            A row for each state, with columns variable, state and probability.
        """
        import pandas

        frame = pandas.DataFrame(list(state_labels(self.model, self._shown)), columns=["variable", "state"])
        return frame.assign(probability=self._shown_marginals.copy())

    def __str__(self) -> str:
        model, asked = self.model, self.positions_asked
        entries = (
            (model.variables[i], zip(model.states_at(i), map(float, self.solution.marginal(i)), strict=True))
            for i in self._shown
        )
        sizes = model.cardinalities if asked is None else model.cardinalities[list(asked)]
        return marginals_text(repr(self), entries, int(sizes.sum()))

    def _repr_html_(self) -> str:
        rows = (
            (*label, p) for label, p in zip(state_labels(self.model, self._shown), self._shown_marginals, strict=True)
        )
        return html_table(repr(self), ["variable", "state", "probability"], rows, len(self._shown_marginals))

    @property
    def _shown(self) -> Sequence[int]:
        return range(len(self.model.variables)) if self.positions_asked is None else self.positions_asked

    @cached_property
    def _shown_marginals(self) -> Floats:
        if self.positions_asked is None:
            return self.marginals.flat
        return np.concatenate([np.empty(0), *map(self.solution.marginal, self.positions_asked)])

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


def posterior_from(
    model: Model, solution: Solution, trust: Answer, budget: Budget, rng: Seed, asked: Sequence[int] | None = None
) -> Posterior:
    found: dict[str, Any] = {"solution": solution, "conditions": solution.conditions, "beliefs": solution.beliefs}
    return Posterior(model=model, limits=budget.limits, rng=rng, positions_asked=asked, **found, **vars(trust))

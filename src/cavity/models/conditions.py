"""What a question assumes: evidence, likelihoods and a temperature."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cavity._core.arrays import LARGEST_LOG, Floats, Indices, Ints, log_of, non_negative, weight_array
from cavity._core.labelled import Labelled, Labels, is_gap, labelled
from cavity.factors.block import Block
from cavity.factors.table import Table
from cavity.models.bayesian import show_nodes
from cavity.models.model import Model, refuse_projection, require_model
from cavity.models.one_of import is_one_of, one_of_tables

Evidence = Mapping[Any, Any]
Likelihoods = Mapping[Any, ArrayLike] | ArrayLike


@dataclass(frozen=True)
class Conditions:
    """Checked against a model, and by position. Likelihoods are one-variable tables that β does not touch.

    Evidence that leaves a variable several states is among them, as `OneOf` tables.
    """

    beta: float
    observed: Ints
    observed_states: Ints
    likelihoods: tuple[Block, ...]

    @staticmethod
    def check(model: Model, evidence: Evidence | None, likelihoods: Likelihoods | None, beta: float) -> "Conditions":
        require_model(model)
        refuse_projection(model)
        if unfitted := model.unfitted:
            raise ValueError(
                f"the network has no table yet for {show_nodes(unfitted)}; "
                "give each Conditional a table, or ask fit(network, rows).model"
            )
        if non_negative(beta, "beta") > LARGEST_LOG:
            raise ValueError(f"beta must be at most {LARGEST_LOG:g}, not {beta}")
        observations, sets = _split_evidence(model, {} if evidence is None else evidence)
        return Conditions(
            float(beta),
            np.array(list(observations), dtype=np.int64),
            np.array(list(observations.values()), dtype=np.int64),
            one_of_tables(model, sets) + (() if likelihoods is None else _likelihood_tables(model, likelihoods)),
        )

    def observing(self, position: ArrayLike, state: ArrayLike) -> "Conditions":
        return replace(
            self,
            observed=np.append(self.observed, position),
            observed_states=np.append(self.observed_states, state),
        )

    def on_top_of(self, standing: "Conditions") -> "Conditions":
        """These, with a plan's own evidence as well."""
        both = self.observing(standing.observed, standing.observed_states) if len(standing.observed) else self
        return replace(both, likelihoods=both.likelihoods + standing.likelihoods) if standing.likelihoods else both

    def renumbered(self, numbers: Indices) -> "Conditions":
        """For a part that has all of these variables, by their new numbers."""
        likelihoods = tuple([table.on(numbers[table.scopes]) for table in self.likelihoods])
        return Conditions(self.beta, numbers[self.observed].astype(np.int64), self.observed_states, likelihoods)

    def without_evidence(self) -> "Conditions":
        return replace(self, observed=self.observed[:0], observed_states=self.observed_states[:0])

    def log_likelihood(self, states: np.ndarray[Any, Any]) -> float:
        return sum(float(table.log_weights(states[table.scopes]).sum()) for table in self.likelihoods)


NO_CONDITIONS = Conditions(1.0, np.empty(0, dtype=np.int64), np.empty(0, dtype=np.int64), ())


def evidence_indices(model: Model, evidence: Evidence) -> dict[int, int]:
    """Translate {variable: state} into {position: state index}, for a use that has no room for sets of states."""
    found, sets = _split_evidence(model, evidence)
    for position, _ in sets:
        raise ValueError(f"evidence gives variable {model.variables[position]!r} several states, but this takes one")
    return found


def _split_evidence(model: Model, evidence: Evidence) -> tuple[dict[int, int], list[tuple[int, list[int]]]]:
    """By position and index, the variables that have one state, and those that are left several."""
    if not hasattr(evidence, "items"):
        raise TypeError(f"evidence must map variables to states, not be a {type(evidence).__name__}")
    found, sets = dict[int, int](), []
    for variable, state in evidence.items():
        try:
            position = model.index(variable)
            if type(state) not in (str, int) and is_one_of(model, position, state):
                indices = sorted({model.state_at(position, one) for one in state})
            else:
                indices = [model.state_at(position, state)]
        except ValueError as error:
            advice = "; leave out what is unobserved, as dropna() does" if is_gap(state) else ""
            advice += '; for "one of these", give a set' * isinstance(state, list | tuple)
            raise ValueError(f"evidence: {error}{advice}") from None
        if not indices:
            raise ValueError(f"evidence gives variable {variable!r} an empty set of states; leave it out if unobserved")
        if len(indices) > 1:
            sets.append((position, indices))
        elif found.setdefault(position, indices[0]) != indices[0]:
            raise ValueError(f"evidence gives variable {variable!r} two different states")
    return found, sets


def _likelihood_tables(model: Model, likelihoods: Any) -> tuple[Table, ...]:
    cardinalities = model.cardinalities
    given = None if isinstance(likelihoods, Mapping) else labelled(likelihoods, "likelihoods")
    if given is not None and not any(given.labels) and given.values.dtype != object:
        weights = weight_array(given.values, "likelihoods")
        if weights.ndim != 2 or len(weights) != len(cardinalities) or (cardinalities != weights.shape[1]).any():
            raise _misshapen(weights.shape)
        everyone = np.arange(len(weights), dtype=np.int32)[:, None]
        return (Table.unchecked(everyone, weights.shape[1:], log_of(weights)),)

    if given is None:
        given = Labelled(np.fromiter(likelihoods.values(), dtype=object), (Labels(list(likelihoods)),))
    by_size: dict[int, list[tuple[int, Floats]]] = {}
    for position, row in _by_variable(model, given):
        name = f"likelihoods[{model.variables[position]!r}]"
        row = row if isinstance(row, Labelled) else labelled(row, name)
        weights = weight_array(row.along([model.state_axis(position)], name) if row.labels else row.values, name)
        if weights.shape != (cardinalities[position],):
            raise ValueError(
                f"{name} must have a weight for each of {cardinalities[position]} states, not shape {weights.shape}"
            )
        by_size.setdefault(len(weights), []).append((position, weights))
    return tuple(
        Table.unchecked(np.array([[i] for i, _ in rows], dtype=np.int32), (q,), log_of(np.array([w for _, w in rows])))
        for q, rows in by_size.items()
    )


def _by_variable(model: Model, given: Labelled) -> Iterator[tuple[int, Any]]:
    """Each row with its variable's position. A frame whose labels say so has the variables in its columns."""
    variables = model.variable_axis(fill=1.0)

    def fits(rows: Labels, columns: Labels) -> bool:
        return variables.fits(rows) and all(
            model.state_axis(i).fits(columns) for i in variables.positions(rows, "")[:1]
        )

    given = given.facing(fits, "likelihoods")
    rows, *states = given.labels or (None,)
    if given.values.ndim == 0 or (rows is None and len(given.values) != len(model.variables)):
        raise _misshapen(given.values.shape)
    positions = range(len(given.values)) if rows is None else variables.positions(rows, "likelihoods").tolist()
    for position, row in zip(positions, given.values, strict=True):
        yield position, Labelled(row, tuple(states)) if given.values.ndim > 1 else row


def _misshapen(shape: tuple[int, ...]) -> ValueError:
    return ValueError(
        "likelihoods must map variables to weights, or have a row for every variable and a column "
        f"for every state, not shape {shape}"
    )

"""What a question assumes: evidence, likelihoods and a temperature."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cavity._core.arrays import LARGEST_LOG, Floats, Ints, log_of, non_negative, weight_array
from cavity.factors.block import Block
from cavity.factors.table import Table
from cavity.model import Model, require_model

Evidence = Mapping[Any, Any]
Likelihoods = Mapping[Any, ArrayLike] | ArrayLike


@dataclass(frozen=True)
class Conditions:
    """Checked against a model, and by position. Likelihoods are one-variable tables that β does not touch."""

    beta: float
    observed: Ints
    observed_states: Ints
    likelihoods: tuple[Block, ...]

    @staticmethod
    def check(model: Model, evidence: Evidence | None, likelihoods: Likelihoods | None, beta: float) -> "Conditions":
        require_model(model)
        if non_negative(beta, "beta") > LARGEST_LOG:
            raise ValueError(f"beta must be at most {LARGEST_LOG:g}, not {beta}")
        observations = evidence_indices(model, {} if evidence is None else evidence)
        return Conditions(
            float(beta),
            np.array(list(observations), dtype=np.int64),
            np.array(list(observations.values()), dtype=np.int64),
            () if likelihoods is None else _likelihood_tables(model, likelihoods),
        )

    def observing(self, position: ArrayLike, state: ArrayLike) -> "Conditions":
        return replace(
            self,
            observed=np.append(self.observed, position),
            observed_states=np.append(self.observed_states, state),
        )

    def log_likelihood(self, states: np.ndarray[Any, Any]) -> float:
        return sum(float(table.log_weights(states[table.scopes]).sum()) for table in self.likelihoods)


def evidence_indices(model: Model, evidence: Evidence) -> dict[int, int]:
    """Translate {variable: state} into {position: state index}."""
    if not hasattr(evidence, "items"):
        raise TypeError(f"evidence must map variables to states, not be a {type(evidence).__name__}")
    found: dict[int, int] = {}
    for variable, state in evidence.items():
        try:
            position, index = model.index(variable), model.state_index(variable, state)
        except ValueError as error:
            raise ValueError(f"evidence: {error}") from None
        if found.setdefault(position, index) != index:
            raise ValueError(f"evidence gives variable {variable!r} two different states")
    return found


def _likelihood_tables(model: Model, likelihoods: Any) -> tuple[Table, ...]:
    cardinalities = model.cardinalities
    if not hasattr(likelihoods, "items"):
        weights = weight_array(likelihoods, "likelihoods")
        if weights.ndim != 2 or len(weights) != len(cardinalities) or (cardinalities != weights.shape[1]).any():
            raise ValueError(
                "likelihoods must map variables to weights, or have a row for every variable and a column "
                f"for every state, not shape {weights.shape}"
            )
        everyone = np.arange(len(weights), dtype=np.int32)[:, None]
        return (Table.unchecked(everyone, weights.shape[1:], log_of(weights)),)

    by_size: dict[int, list[tuple[int, Floats]]] = {}
    for variable, given in likelihoods.items():
        try:
            position = model.index(variable)
        except ValueError as error:
            raise ValueError(f"likelihoods: {error}") from None
        name = f"likelihoods[{variable!r}]"
        weights = weight_array(given, name)
        if weights.shape != (cardinalities[position],):
            raise ValueError(
                f"{name} must have a weight for each of {cardinalities[position]} states, not shape {weights.shape}"
            )
        by_size.setdefault(len(weights), []).append((position, weights))
    return tuple(
        Table.unchecked(np.array([[i] for i, _ in rows], dtype=np.int32), (q,), log_of(np.array([w for _, w in rows])))
        for q, rows in by_size.items()
    )

"""Models of dimod, with log weight = -energy and dimod's own values as the names of the states."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

from cavity._core.arrays import Floats, Indices, finite_array
from cavity._core.errors import TooLargeError
from cavity.factors.block import Block
from cavity.io.tables import MOST_IMPLIED, at_positions, by_shape
from cavity.model import Model
from cavity.spin_models import nonzero_terms

_BIASES = "the dimod model's biases"

# (m, k) positions, and the m biases of their products.
_Terms = tuple[Indices, Floats]


def from_quadratic(model: Any) -> Model:
    variables = list(model.variables)
    linear, (rows, columns, quadratic), offset = model.to_numpy_vectors(variables)
    terms = [(np.arange(len(variables))[:, None], linear), (np.stack([rows, columns], axis=1), quadratic)]
    return _binary_model(variables, model.vartype.name, terms, offset)


def from_polynomial(polynomial: Any) -> Model:
    # Its terms are sets, whose order changes from one process to the next.
    variables = sorted(polynomial.variables, key=lambda label: (0, label) if type(label) is int else (1, repr(label)))
    positions = {variable: i for i, variable in enumerate(variables)}
    by_order: dict[int, dict[tuple[int, ...], float]] = defaultdict(dict)
    for term, bias in polynomial.items():
        by_order[len(term)][tuple(sorted(positions[variable] for variable in term))] = bias
    offset = by_order.pop(0, {}).get((), 0.0)
    terms = [(np.array(list(biases)), list(biases.values())) for biases in by_order.values()]
    return _binary_model(variables, polynomial.vartype.name, terms, offset)


def from_discrete(model: Any) -> Model:
    variables, adjacent = list(model.variables), model.adj
    positions = {variable: i for i, variable in enumerate(variables)}
    pairs = sorted([i, positions[v]] for i, u in enumerate(variables) for v in adjacent[u] if i < positions[v])
    scopes = [[i] for i in range(len(variables))] + pairs
    biases = [model.get_linear(variable) for variable in variables]
    biases += [model.get_quadratic(variables[i], variables[j], array=True) for i, j in pairs]
    tables = [-finite_array(table, _BIASES) for table in biases]
    blocks = [
        at_positions([scopes[a] for a in group], None, np.stack([tables[a] for a in group]))
        for group in by_shape(tables)
    ]
    return Model({variable: model.num_cases(variable) for variable in variables}, blocks + _constant(model.offset))


def _binary_model(variables: list[Hashable], vartype: str, given: list[tuple[Any, Any]], offset: float) -> Model:
    terms = [(scopes.astype(np.int32), finite_array(biases, _BIASES)) for scopes, biases in given]
    tables: list[Block] = []
    if vartype == "BINARY":
        tables = [_product_of_bits(*term) for term in terms if term[0].shape[1] > 2]
        terms, shift = _as_spins([term for term in terms if term[0].shape[1] <= 2], len(variables))
        offset = float(offset) + shift
    blocks = [block for scopes, biases in terms for block in nonzero_terms(scopes, -biases)]
    return Model(dict.fromkeys(variables, 2 if vartype == "BINARY" else (1, -1)), blocks + tables + _constant(offset))


def _as_spins(terms: list[_Terms], count: int) -> tuple[list[_Terms], float]:
    """Rewrite terms on one or two bits with x = (1 - s) / 2, and return the constant too."""
    shares = [(scopes, biases / 2 ** scopes.shape[1]) for scopes, biases in terms]
    linear = np.zeros(count)
    for scopes, biases in shares:
        np.subtract.at(linear, scopes, biases[:, None])
    pairs = [term for term in shares if term[0].shape[1] == 2]
    return [*pairs, (np.arange(count, dtype=np.int32)[:, None], linear)], sum(biases.sum() for _, biases in shares)


def _product_of_bits(scopes: Indices, biases: Floats) -> Block:
    count, order = scopes.shape
    if count * 2**order > MOST_IMPLIED:
        raise TooLargeError(
            f"the dimod terms of order {order} need tables of {count * 2**order} entries, but the limit is "
            f"{MOST_IMPLIED}; lower the order with dimod.make_quadratic"
        )
    log_values = np.zeros((count, 2**order))
    log_values[:, -1] = -biases
    return at_positions(scopes.tolist(), None, log_values.reshape(count, *[2] * order))


def _constant(offset: float) -> list[Block]:
    energy = finite_array(offset, "the dimod model's offset")
    return [at_positions([[]], None, -energy.reshape(1))] if energy else []

"""Models of dimod, with log weight = -energy and dimod's own values as the names of the states."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from cavity._core.arrays import Floats, Indices, finite_array
from cavity._core.errors import TooLargeError
from cavity.factors.block import Block
from cavity.io.tables import MOST_IMPLIED, at_positions, by_shape
from cavity.io.text.names import count_if_unnamed
from cavity.models.model import Model
from cavity.models.spin_models import nonzero_terms

_BIASES = "the dimod model's biases"

# (m, k) positions, and the m biases of their products.
_Terms = tuple[Indices, Floats]


def from_quadratic(model: Any) -> Model:
    variables = list(model.variables)
    linear, (rows, columns, quadratic), offset = model.to_numpy_vectors(variables)
    terms = [(np.arange(len(variables))[:, None], linear), (np.stack([rows, columns], axis=1), quadratic)]
    return binary_model(variables, model.vartype.name, terms, offset)


def from_polynomial(polynomial: Any) -> Model:
    # Its terms are sets, whose order changes from one process to the next.
    variables = sorted(polynomial.variables, key=lambda label: (0, label) if type(label) is int else (1, repr(label)))
    positions = {variable: i for i, variable in enumerate(variables)}
    by_order: dict[int, dict[tuple[int, ...], float]] = defaultdict(dict)
    for term, bias in polynomial.items():
        by_order[len(term)][tuple(sorted(positions[variable] for variable in term))] = bias
    offset = by_order.pop(0, {}).get((), 0.0)
    terms = [(np.array(list(biases)), list(biases.values())) for biases in by_order.values()]
    return binary_model(variables, polynomial.vartype.name, terms, offset)


def from_discrete(model: Any) -> Model:
    variables, adjacent = list(model.variables), model.adj
    positions = {variable: i for i, variable in enumerate(variables)}
    pairs = sorted([i, positions[v]] for i, u in enumerate(variables) for v in adjacent[u] if i < positions[v])
    scopes = [[i] for i in range(len(variables))] + pairs
    # A CaseLabelDQM's own methods take a variable for a case of the same label, and return no arrays.
    plain: Any = next(kind for kind in type(model).__mro__ if kind.__name__ == "DiscreteQuadraticModel")
    biases = [plain.get_linear(model, variable) for variable in variables]
    biases += [plain.get_quadratic(model, variables[i], variables[j], array=True) for i, j in pairs]
    tables = [-finite_array(table, _BIASES) for table in biases]
    blocks = [
        at_positions([scopes[a] for a in group], None, np.stack([tables[a] for a in group]))
        for group in by_shape(tables)
    ]
    states = {variable: count_if_unnamed(list(model.get_cases(variable))) for variable in variables}
    return Model(states, blocks + _constant(model.offset))


def binary_model(variables: Sequence[Hashable], vartype: str, given: list[tuple[Any, Any]], offset: float) -> Model:
    """The model whose energy is the offset plus the given terms, each a pair of (m, k) positions and m biases."""
    terms = [(scopes.astype(np.int32), finite_array(biases, _BIASES)) for scopes, biases in given]
    tables: list[Block] = []
    if vartype == "BINARY":
        tables = [_product_of_bits(*term) for term in terms if term[0].shape[1] > 2]
        terms, shift = _as_spins([term for term in terms if term[0].shape[1] <= 2], len(variables))
        offset = float(offset) + shift
    blocks = [block for scopes, biases in terms for block in nonzero_terms(scopes, -biases)]
    states = dict.fromkeys(variables, 2 if vartype == "BINARY" else (1, -1))
    unnamed = isinstance(variables, range) and vartype == "BINARY"
    return Model(np.full(len(variables), 2) if unnamed else states, blocks + tables + _constant(offset))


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

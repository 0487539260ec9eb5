"""Parity checks."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cavity._core.arrays import Floats, Indices, real_array, require
from cavity.factors.block import one_or_each, scope_array
from cavity.factors.even_odd import EvenOdd


class Parity(EvenOdd):
    """Hard checks x_i ⊕ x_j ⊕ … = parity, on any number of bits.

    Parameters
    ----------
    scopes : array_like
        The variables of one factor, or an (m, k) array with a row for each of m factors.
    parity : int or array_like, default 0
        0 or 1, for all checks or for each.

    Examples
    --------
    >>> np.exp(Parity([0, 1], parity=1).log_tables()[0])
    array([[0., 1.],
           [1., 0.]])
    """

    weighted = False

    def __init__(self, scopes: ArrayLike | Iterable[Any], *, parity: ArrayLike = 0) -> None:
        scopes = scope_array(scopes)
        wanted = real_array(parity, "parity")
        require(wanted, (wanted == 0) | (wanted == 1), "parity", "it must be 0 or 1")
        potentials = np.where(one_or_each(wanted, len(scopes), "parity")[:, None] == [0, 1], 0.0, -np.inf)
        self._define(scopes=scopes, shape=(2,) * scopes.shape[1], log_potentials=potentials)

    @classmethod
    def fitted_to(cls, scopes: Indices, tables: Floats) -> Self | None:
        if set(tables.shape[1:]) != {2} or tables.min() > -np.inf:
            return None
        return cls(scopes, parity=tables.reshape(len(tables), -1)[:, 0] == -np.inf)

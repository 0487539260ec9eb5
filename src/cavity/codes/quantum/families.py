"""The stabilisers of well-known CSS codes."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cavity._core.arrays import whole_number
from cavity._core.budget import Budget
from cavity.codes.code import check_matrix

Polynomial = str | Sequence[tuple[int, int]]

_MONOMIAL = re.compile(r"1|(?:[xy](?:\^-?\d+)?\*?)+(?<!\*)")
_BYTES_FOR_A_ONE = 64


class Stabilisers(NamedTuple):
    """The two check matrices of a CSS code, for `codes.css(*stabilisers, depolarizing=0.1)`.

    Parameters
    ----------
    hx, hz : scipy.sparse.csr_array
        The X and the Z stabilisers, with a column for each qubit.
    """

    hx: Any
    hz: Any


def toric(size: int) -> Stabilisers:
    """Kitaev's toric code, [[2 L², 2, L]].

    Parameters
    ----------
    size : int
        L, the side of the lattice.

    Returns
    -------
    Stabilisers
        The pair (hx, hz), for `css`.
    """
    size = whole_number(size, "size", least=2)
    return bivariate_bicycle(size, size, "1 + x", "1 + y")


def hypergraph_product(first: Any, second: Any = None) -> Stabilisers:
    """The product of two classical codes, with Hx = [A ⊗ I, I ⊗ Bᵀ] and Hz = [I ⊗ B, Aᵀ ⊗ I].

    Parameters
    ----------
    first : array_like, sparse matrix or Code
        The check matrix A.
    second : array_like, sparse matrix or Code, optional
        The check matrix B, by default A again.

    Returns
    -------
    Stabilisers
        The pair (hx, hz), for `css`. There is a qubit for each pair of bits, and then one for each pair of checks.
    """
    a = check_matrix(first, "first")
    b = a if second is None else check_matrix(second, "second")
    _reserve(a.nnz * sum(b.shape) + b.nnz * sum(a.shape))
    (a_checks, a_bits), (b_checks, b_bits) = ([sparse.eye_array(size) for size in h.shape] for h in (a, b))
    return _stabilisers(
        [sparse.kron(a, b_bits, "csr"), sparse.kron(a_checks, b.T, "csr")],
        [sparse.kron(a_bits, b, "csr"), sparse.kron(a.T, b_checks, "csr")],
    )


def bivariate_bicycle(x_order: int, y_order: int, a: Polynomial, b: Polynomial) -> Stabilisers:
    """The code with Hx = [A, B] and Hz = [Bᵀ, Aᵀ], for polynomials A and B in two cyclic shifts x and y.

    Parameters
    ----------
    x_order, y_order : int
        The lengths of the two cycles, often called l and m. The code has 2 l m qubits.
    a, b : str or list of (int, int)
        Polynomials modulo 2, such as "x^3 + y + x*y^2", or the powers of x and y in each term.

    Returns
    -------
    Stabilisers
        The pair (hx, hz), for `css`.

    Examples
    --------
    >>> gross = bivariate_bicycle(12, 6, "x^3 + y + y^2", "y^3 + x + x^2")
    >>> gross.hx.shape
    (72, 144)
    """
    orders = whole_number(x_order, "x_order", least=1), whole_number(y_order, "y_order", least=1)
    left, right = _shifts(_powers(a, "a"), *orders), _shifts(_powers(b, "b"), *orders)
    return _stabilisers([left, right], [right.T, left.T])


def _powers(polynomial: Polynomial, name: str) -> list[tuple[int, int]]:
    wrong = ValueError(f"{name} must be a polynomial such as 'x^3 + y + x*y^2', or pairs of powers, not {polynomial!r}")
    if not isinstance(polynomial, str):
        pairs = np.array(polynomial, dtype=object)
        if pairs.shape[1:] != (2,) or not all(isinstance(power, int | np.integer) for power in pairs.flat):
            raise wrong
        return [(int(i), int(j)) for i, j in pairs]
    terms = "".join(polynomial.split()).replace("**", "^").split("+")
    if not all(map(_MONOMIAL.fullmatch, terms)):
        raise wrong
    return [(_power_of("x", term), _power_of("y", term)) for term in terms]


def _power_of(letter: str, term: str) -> int:
    return sum(int(power or 1) for power in re.findall(rf"{letter}(?:\^(-?\d+))?", term))


def _shifts(powers: list[tuple[int, int]], x_order: int, y_order: int) -> Any:
    """Σ xⁱ yʲ modulo 2. Row (r, s) of a term has its one in column (r + i, s + j)."""
    size = x_order * y_order
    _reserve(4 * size * len(powers))
    cells = np.arange(size).reshape(x_order, y_order)
    columns = np.array([np.roll(cells, (-i % x_order, -j % y_order), axis=(0, 1)) for i, j in powers]).ravel()
    total = sparse.csr_array((np.ones(len(columns)), (np.resize(cells, len(columns)), columns)), shape=(size, size))
    total.data %= 2
    return total


def _reserve(ones: int) -> None:
    Budget().reserve(_BYTES_FOR_A_ONE * ones, "this code", "use a smaller one")


def _stabilisers(hx: list[Any], hz: list[Any]) -> Stabilisers:
    return Stabilisers(check_matrix(sparse.hstack(hx), "hx"), check_matrix(sparse.hstack(hz), "hz"))

"""A CSS code under Pauli noise, as a `Code` whose observables are its logical operators."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cavity._core.arrays import Floats, Ints
from cavity._core.budget import ranges
from cavity.codes.code import Code, check_matrix
from cavity.codes.quantum.pauli_noise import fault_probabilities
from cavity.structure.gf2.elimination import Elimination, eliminate
from cavity.structure.gf2.rows import sliced, unsliced


def css(
    hx: Any,
    hz: Any,
    *,
    depolarizing: ArrayLike | None = None,
    pauli: ArrayLike | None = None,
    independent: ArrayLike | None = None,
) -> "CSSCode":
    """Make the code that decodes a CSS code's X, Y and Z errors together, from perfectly measured stabilisers.

    Give one kind of noise. With none, the code has no priors.

    Parameters
    ----------
    hx, hz : array_like, sparse matrix or Code
        The X and the Z stabilisers, with a column for each qubit. Rows may be redundant.
    depolarizing : float or array_like, optional
        The probability, up to 3/4, that a qubit has an error, which is X, Y or Z alike. Or one for each qubit.
    pauli : array_like, optional
        The probabilities (X, Y, Z) of errors that exclude each other, or a row of them for each qubit.
    independent : array_like, optional
        Likewise, for errors that strike independently. `(p, 0, p)` is independent bit and phase flips.

    Returns
    -------
    CSSCode
        Its bits are the X errors of all qubits, then the Y errors, then the Z errors. They are independent, with the
        priors that give exactly the channel asked for. Its checks are the rows of `hx`, then those of `hz`. Its
        observables are the k logical X operators, then the k logical Z.

    Examples
    --------
    >>> hamming = [[1, 1, 0, 1, 1, 0, 0], [1, 0, 1, 1, 0, 1, 0], [0, 1, 1, 1, 0, 0, 1]]
    >>> css(hamming, hamming, depolarizing=0.05)
    <CSSCode [[7, 1]]: 21 bits, 6 checks, 2 observables>
    """
    hx, hz = check_matrix(hx, "hx"), check_matrix(hz, "hz")
    if hx.shape[1] != hz.shape[1]:
        raise ValueError(f"hx and hz must both have a column for each qubit, not shapes {hx.shape} and {hz.shape}")
    _require_commuting(hx, hz)
    priors = fault_probabilities(hx.shape[1], depolarizing=depolarizing, pauli=pauli, independent=independent)
    return CSSCode(hx, hz, *_logical_operators(hx, hz), priors)


class CSSCode(Code):
    """What `css` returns. `n` and `k` count bits as for any `Code`; `qubits` and `logical_qubits` are the [[n, k]]."""

    def __init__(self, _hx: Any, _hz: Any, _logical_x: Any, _logical_z: Any, _priors: Floats | None) -> None:
        super().__init__(_flipped_by(_hx, _hz), priors=_priors, observables=_flipped_by(_logical_x, _logical_z))

    @property
    def qubits(self) -> int:
        """The number of physical qubits."""
        return self.n // 3

    @property
    def logical_qubits(self) -> int:
        """The number of encoded qubits."""
        return int(self._observables.shape[0]) // 2

    @property
    def logical_x(self) -> Any:
        """The qubits of each logical X operator, as a SciPy CSR array. They need not be the fewest possible."""
        return self._observables[: self.logical_qubits, 2 * self.qubits :]

    @property
    def logical_z(self) -> Any:
        """Likewise for Z. Row i anticommutes with row i of `logical_x`, and commutes with its other rows."""
        return self._observables[self.logical_qubits :, : self.qubits]

    def __repr__(self) -> str:
        return super().__repr__().replace("Code", f"CSSCode [[{self.qubits}, {self.logical_qubits}]]")


def _flipped_by(x_type: Any, z_type: Any) -> Any:
    """Which of the X, Y and Z errors anticommute with each operator."""
    return sparse.block_array([[None, x_type, x_type], [z_type, z_type, None]])


def _require_commuting(hx: Any, hz: Any) -> None:
    overlaps = (hx.astype(np.int64) @ hz.T).tocoo()
    if (odd := overlaps.data % 2 == 1).any():
        x, z = min(zip(overlaps.row[odd].tolist(), overlaps.col[odd].tolist(), strict=True))
        raise ValueError(
            f"row {x} of hx and row {z} of hz do not commute, since they share an odd number of qubits; "
            "hx @ hz.T must be zero modulo 2"
        )


def _logical_operators(hx: Any, hz: Any) -> tuple[Any, Any]:
    """Stabilisers can clear any X operator off the pivots of Hx, so the logical X are the kernel of Hz without those.

    That kernel has k free qubits. Logical X number i and logical Z number i both act on the i-th of them and on none of
    the others, and no Z acts on another qubit that an X may act on. So they come in symplectic pairs.
    """
    outer = eliminate(hx)
    inner = eliminate(hz[:, outer.free])
    n, k = hx.shape[1], len(inner.free)
    if not k:
        ranks = f"the ranks of hx and hz, {outer.rank} and {inner.rank}, add up to its {n} qubits"
        raise ValueError(f"this code has no logical qubits (k = 0): {ranks}")
    x, z = _kernel_vectors(inner, inner.free), _kernel_vectors(outer, outer.free[inner.free])
    return sparse.csr_array((x.data, outer.free[x.indices], x.indptr), shape=(k, n)), z


def _kernel_vectors(system: Elimination, ones: Ints) -> Any:
    """For each of some free bits, the solution in which it is the only free bit that is 1."""
    parts = []
    for start, stop in ranges(len(ones), 64):
        words = np.zeros((1, system.rank + len(system.free)), dtype=np.uint64)
        words[:, ones[start:stop]] = sliced(np.eye(stop - start, dtype=np.uint8))
        system.complete(words)
        parts.append(sparse.csr_array(unsliced(words, stop - start)))
    return sparse.vstack(parts, format="csr")

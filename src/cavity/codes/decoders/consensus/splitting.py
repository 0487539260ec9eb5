"""Splitting each fault that flips both X and Z detectors (a Y fault) into a pair of simple faults.

Such faults make most of a model's edges and 4-cycles. Without them the checks fall into two small codes, which the
pairs couple. This is the idea of graph augmentation and rewiring (GARI). The classes of detectors are found from the
matrix alone.
"""

from typing import Any, NamedTuple

import numpy as np

from cavity._core.arrays import Bools, Indices, Ints
from cavity._core.budget import ranges
from cavity._core.jit import as_index, inline, kernel
from cavity.codes.code import Code
from cavity.structure.components import leader_of
from cavity.structure.gf2.rows import SparseRows

# A fault that meets more classes than this is not searched for halves.
_MOST_CLASSES = 8
_FAULTS_IN_A_CALL = 1 << 15


class SplitCode(NamedTuple):
    """The code on its simple faults, the *bits*. `faults` gives each one's number in the whole code.

    Each entry of `partners` is a bit that makes one fault with the row's bit, and `pair_faults` has that fault.
    `signatures` are hashes of the bits' observables, which add modulo 2 as those do. `hashes` cover their checks too,
    and `by_hash` has the bit for each of them in `ascending` order. A check is `relevant` if a chain of bits joins it
    to an observable, and sweeps take the checks in `order`. `whole` and `observables` list what each fault flips.
    """

    rows: SparseRows
    columns: SparseRows
    faults: Indices
    partners: SparseRows
    pair_faults: Indices
    signatures: Ints
    hashes: Ints
    ascending: Ints
    by_hash: Ints
    relevant: Bools
    order: Indices
    whole: SparseRows
    observables: SparseRows


def split_code(code: Code, *, pairs: bool = True) -> SplitCode:
    from scipy.sparse import block_array
    from scipy.sparse.csgraph import connected_components

    rng, matrix = np.random.default_rng(0), code.matrix.tocsc()
    whole, observables = SparseRows.of(matrix.T), SparseRows.of(code.observables.T)
    signatures = _hashes(observables, _keys(rng, code.observables.shape[0]))
    keys = _keys(rng, code.checks)
    halves = _halves(whole, keys) if pairs else np.full((code.n, 2), -1)
    paired = (halves[:, 0] >= 0) & (signatures == signatures[halves[:, 0]] ^ signatures[halves[:, 1]])
    paired[halves[paired]] = False

    faults = np.flatnonzero(~paired).astype(np.int32)
    simple, ends = matrix[:, faults], (np.cumsum(~paired) - 1)[halves[paired]]
    by_bit = np.argsort(ends.ravel(), kind="stable")
    partners = SparseRows.with_lengths(np.bincount(ends.ravel(), minlength=len(faults)), ends[:, ::-1].ravel()[by_bit])
    pair_faults = np.flatnonzero(paired).astype(np.int32)[by_bit // 2]

    parts = connected_components(block_array([[None, simple], [simple.T, None]]))[1] if simple.nnz else None
    relevant = np.ones(code.checks, np.bool_)
    if parts is not None and signatures.any():
        relevant = np.isin(parts[: code.checks], parts[code.checks :][signatures[faults] != 0])
    order = rng.permutation(code.checks).astype(np.int32)
    order = order[np.argsort(relevant[order], kind="stable")]
    own = SparseRows.of(simple), SparseRows.of(simple.T), faults, partners, pair_faults
    hashes = (_hashes(whole, keys) ^ signatures)[faults]
    return SplitCode(
        *own, signatures[faults], hashes, *np.unique(hashes, return_index=True), relevant, order, whole, observables
    )


def _keys(rng: np.random.Generator, count: int) -> Ints:
    return rng.integers(1, 2**63, count)


def _hashes(rows: SparseRows, keys: Ints) -> Any:
    running = np.append(0, np.bitwise_xor.accumulate(keys[rows.columns]))
    return running[rows.starts[1:]] ^ running[rows.starts[:-1]]


def _halves(whole: SparseRows, keys: Ints) -> Ints:
    """For each fault, two faults in different classes of detectors that add up to it, or -1."""
    hashes, first = np.unique(_hashes(whole, keys), return_index=True)
    lightest = np.argsort(np.diff(whole.starts), kind="stable")
    classes, halves = np.arange(len(keys)), np.full((len(lightest), 2), -1)
    uses, scratch = np.zeros(len(hashes), np.int64), np.zeros((2, _MOST_CLASSES), np.int64)
    # The first pass settles the classes, and the second splits by them.
    for start, stop in 2 * ranges(len(lightest), _FAULTS_IN_A_CALL):
        _classify(whole, keys, hashes, lightest[start:stop], classes, halves, uses, scratch)
    return np.where(halves < 0, -1, first[halves])


@kernel
def _classify(
    whole: SparseRows, keys: Ints, hashes: Ints, faults: Ints, classes: Ints, halves: Ints, uses: Ints, scratch: Ints
) -> None:
    """Join the classes that a fault meets, unless two other faults add up to it. A Y fault thus never joins X to Z.

    Of several ways to split a fault, the one is kept whose rarer half has the most `uses` as a half.
    """
    roots, sums = scratch[0], scratch[1]
    for f in faults:
        count = everything = ways = chosen = most = 0
        for e in range(whole.starts[f], whole.starts[f + 1]):
            check, k = as_index(whole.columns[e]), 0
            root = leader_of(classes, check)
            while k < min(count, _MOST_CLASSES) and roots[k] != root:
                k += 1
            if k == _MOST_CLASSES:
                count, classes[root] = k + 1, roots[0]
                continue
            if k == count:
                roots[k], sums[k], count = root, 0, count + 1
            sums[k] ^= keys[check]
            everything ^= keys[check]
        halves[f, 0] = halves[f, 1] = -1
        for subset in range(1, 1 << count - 1 if 1 < count <= _MOST_CLASSES else 0):
            half = 0
            for k in range(count):
                half ^= sums[k] * (subset >> k & 1)
            a = place_of(hashes, half)
            b = place_of(hashes, everything ^ half) if a >= 0 else -1
            if b >= 0:
                ways, uses[a], uses[b] = ways + 1, uses[a] + 1, uses[b] + 1
                if min(uses[a], uses[b]) > most:
                    most, chosen, halves[f, 0], halves[f, 1] = min(uses[a], uses[b]), subset, a, b
        for k in range(min(count, _MOST_CLASSES) if ways < 2 else 0):
            for other in range(k):
                if chosen >> k & 1 == chosen >> other & 1:
                    classes[leader_of(classes, roots[k])] = leader_of(classes, roots[other])


@inline
def place_of(ascending: Ints, key: int) -> int:
    low, size = 0, len(ascending)
    while size > 1:
        half = size >> 1
        low, size = low + half * (ascending[low + half] <= key), size - half
    return low if ascending[low] == key else -1

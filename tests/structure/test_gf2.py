import numpy as np
import pytest
from parity_oracles import rank_of
from scipy import sparse

from cavity._core.budget import Budget
from cavity.structure.gf2.elimination import triangulate
from cavity.structure.gf2.rows import SparseRows, sliced, unsliced


@pytest.mark.parametrize(
    ("m", "n", "density"),
    [
        (0, 5, 0.5),
        (5, 0, 0.5),
        (9, 7, 0.0),
        (64, 64, 0.5),
        (130, 129, 0.5),
        (100, 1300, 0.3),
        (1300, 100, 0.3),
        (1100, 1150, 0.2),
        (900, 1000, 0.004),
    ],
)
@pytest.mark.parametrize("first", [0, 40])
def test_rank_and_solutions_agree_with_integers(m, n, density, first):
    rng = np.random.default_rng(m + n)
    matrix = (rng.random((m, n)) < density).astype(np.uint8)
    matrix[2::5] = matrix[1::5][: len(matrix[2::5])] ^ matrix[::5][: len(matrix[2::5])]
    checks = sparse.csr_array(matrix)
    system = triangulate(SparseRows.of(checks), n, first).eliminate(Budget())
    rank = rank_of(np.flatnonzero(row).tolist() for row in matrix)
    assert (system.rank, len(system.free)) == (rank, n - rank)

    syndromes = (checks @ rng.integers(2, size=(n, 64)) % 2).T.astype(np.uint8)
    syndromes[1::2, 2:3] ^= 1
    start = rng.integers(2, size=(64, n), dtype=np.uint8)
    unsolved = system.complete(words := sliced(start), sliced(syndromes))
    bits = unsliced(words, 64)
    assert int(unsolved[0]) == (0xAAAAAAAAAAAAAAAA if m else 0)
    assert np.array_equal((checks @ bits[::2].T.astype(int) % 2).T, syndromes[::2])
    assert np.array_equal(bits[:, system.free], start[:, system.free])

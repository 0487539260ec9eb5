import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from cavity import codes

HAMMING = np.array([[1, 1, 0, 1, 1, 0, 0], [1, 0, 1, 1, 0, 1, 0], [0, 1, 1, 1, 0, 0, 1]])
A, B = "x^3 + y + y^2", "y^3 + x + x^2"


def rank(matrix):
    basis = []
    for row in matrix:
        word = int("".join(map(str, row)), 2)
        for other in basis:
            word = min(word, word ^ other)
        basis += [word] * (word > 0)
    return len(basis)


def lightest_logical(checks, logicals, half):
    """The least weight, up to 2 × `half`, of a word that passes the checks and flips a logical operator."""
    columns = [[int("".join(map(str, column)), 2) for column in m.toarray().T] for m in (checks, logicals)]
    seen, best = {}, np.inf
    for weight in range(half + 1):
        for support in itertools.combinations(zip(*columns, strict=True), weight):
            syndrome = flips = 0
            for own, flipped in support:
                syndrome, flips = syndrome ^ own, flips ^ flipped
            first_weight, first_flips = seen.setdefault(syndrome, (weight, flips))
            if first_flips != flips:
                best = min(best, weight + first_weight)
    return best


def qubit_channels(code):
    """The probabilities of I, X, Y and Z on each qubit, from its three bits."""
    channels, faults = np.zeros((code.qubits, 4)), code.priors.reshape(3, -1).T
    for x, y, z in itertools.product((0, 1), repeat=3):
        channels[:, [[0, 3], [1, 2]][x ^ y][z ^ y]] += np.where([x, y, z], faults, 1 - faults).prod(axis=1)
    return channels


@pytest.mark.parametrize(
    ("stabilisers", "n", "k", "d"),
    [
        *((codes.toric(size), 2 * size**2, 2, size) for size in (2, 3, 4, 5)),
        (codes.bivariate_bicycle(6, 6, A, B), 72, 12, 6),
        (codes.bivariate_bicycle(12, 6, A, B), 144, 12, None),
        (codes.bivariate_bicycle(15, 3, "x**9 + y + y*y", [(0, 0), (2, 0), (-8, 3)]), 90, 8, None),
        (codes.hypergraph_product(HAMMING), 58, 16, 3),
        (codes.hypergraph_product(codes.Code(HAMMING), [[1, 1, 0], [0, 1, 1]]), 27, 4, 3),
        (codes.Stabilisers(sparse.csr_array(HAMMING), sparse.csr_array(HAMMING)), 7, 1, 3),
        (codes.hypergraph_product(codes.regular(36, 3, 4, rng=0)), 36**2 + 27**2, None, None),
    ],
)
def test_codes_have_their_known_parameters_and_paired_logical_operators(stabilisers, n, k, d):
    code = pickle.loads(pickle.dumps(codes.css(*stabilisers)))
    hx, hz, x, z = (m.toarray().astype(int) for m in (*stabilisers, code.logical_x, code.logical_z))
    assert (code.qubits, code.logical_qubits) == (n, k or n - rank(hx) - rank(hz))
    assert not (x @ hz.T % 2).any()
    assert not (z @ hx.T % 2).any()
    assert_array_equal(x @ z.T % 2, np.eye(code.logical_qubits))
    assert_array_equal(code.matrix.toarray(), np.block([[0 * hx, hx, hx], [hz, hz, 0 * hz]]))
    assert_array_equal(code.observables.toarray(), np.block([[0 * x, x, x], [z, z, 0 * z]]))
    if d:
        assert lightest_logical(stabilisers.hx, code.logical_x, (d + 1) // 2) == d
        assert lightest_logical(stabilisers.hz, code.logical_z, (d + 1) // 2) == d


def test_the_lightest_logical_operator_found_in_the_gross_code_has_twelve_qubits():
    hx, hz = codes.bivariate_bicycle(12, 6, A, B)
    logicals = codes.css(hx, hz).logical_x
    flipping = codes.Code(sparse.vstack([hx, logicals[[0]]]))
    priors = np.random.default_rng(0).uniform(0.01, 0.1, (200, 144))
    found = codes.Decoder(flipping, codes.OSD()).decode_syndromes([[0] * 72 + [1]] * 200, priors=priors)
    assert found.errors.sum(axis=1).min() == 12


def test_a_code_may_have_stabilisers_of_one_kind_only():
    code = codes.css(np.empty((0, 3)), [[1, 1, 0], [0, 1, 1]], pauli=(0.1, 0, 0))
    assert code.logical_x.toarray().tolist() == [[1, 1, 1]]


@pytest.mark.parametrize("total", [0, 1e-200, 0.05, 0.75, np.linspace(0, 0.75, 7)])
def test_independent_faults_give_exactly_the_depolarising_channel(total):
    channels = qubit_channels(codes.css(HAMMING, HAMMING, depolarizing=total))
    assert_allclose(channels[:, 1:].T, np.broadcast_to(total / 3, (3, 7)), rtol=1e-12)


@pytest.mark.parametrize(
    "pauli",
    [(0.001, 0.002, 0.3), (0, 0, 0.5), (0, 0.2, 0), (0.09, 0.01, 0.09), (0.1, 0.1, 0.4), np.full((7, 3), 0.01)],
)
def test_independent_faults_give_exactly_a_biased_channel(pauli):
    channels = qubit_channels(codes.css(HAMMING, HAMMING, pauli=pauli))
    assert_allclose(channels[:, 1:], np.broadcast_to(pauli, (7, 3)), rtol=1e-10)


def test_independent_noise_is_taken_as_it_is():
    assert codes.css(HAMMING, HAMMING, independent=(0.1, 0, 0.9)).priors.tolist() == [0.1] * 7 + [0] * 7 + [0.9] * 7


def test_simulating_the_steane_code_agrees_with_enumerating_its_errors():
    code, p = codes.css(HAMMING, HAMMING, depolarizing=0.1), 0.1
    paulis = np.array(list(itertools.product(range(4), repeat=7)))
    x, z, weights = np.isin(paulis, (1, 2)), paulis >= 2, np.where(paulis, p / 3, 1 - p).prod(axis=1)
    syndromes = np.hstack([z @ HAMMING.T, x @ HAMMING.T]) % 2
    distinct, which = np.unique(syndromes, axis=0, return_inverse=True)
    guess = codes.Decoder(code, codes.OSD()).decode_syndromes(distinct).errors.reshape(-1, 3, 7)[which]
    # What is left passes every check, and is a stabiliser just if its weight is even.
    failed = ((x ^ guess[:, 0] ^ guess[:, 1]).sum(axis=1) % 2) | ((z ^ guess[:, 2] ^ guess[:, 1]).sum(axis=1) % 2)
    assert not failed[np.count_nonzero(paulis, axis=1) <= 1].any()
    rates = codes.simulate(code, method=codes.OSD(), min_errors=2500, rng=0, threads=1)
    assert rates.fer[0] == pytest.approx(weights @ failed, rel=0.07)


@pytest.mark.parametrize(
    ("hx", "hz", "noise", "message"),
    [
        (HAMMING, [[0] * 7, [0, 0, 0, 0, 0, 1, 0]], {}, "row 1 of hx and row 1 of hz do not commute"),
        (HAMMING, HAMMING[:, :6], {}, r"shapes \(3, 7\) and \(3, 6\)"),
        (HAMMING, 2 * HAMMING, {}, r"hz\[0, 0\] is 2"),
        ([[1, 1]], [[1, 1]], {}, "no logical qubits"),
        (np.eye(2), np.empty((0, 2)), {}, "no logical qubits"),
        (HAMMING, HAMMING, {"depolarizing": 0.8}, "depolarizing is 0.8, but it must be from 0 to 3/4"),
        (HAMMING, HAMMING, {"depolarizing": np.nan}, "depolarizing is nan"),
        (HAMMING, HAMMING, {"depolarizing": [0.1] * 3}, "one number or 7"),
        (HAMMING, HAMMING, {"independent": 0.1}, r"must be \(X, Y, Z\)"),
        (HAMMING, HAMMING, {"independent": (0, -1, 0)}, r"independent\[1\] is -1"),
        (HAMMING, HAMMING, {"pauli": (0.1, 0, 0.1)}, r"pauli\[1\] is 0.0, but .* independent="),
        (HAMMING, HAMMING, {"pauli": (0.3, 0.1, 0.3)}, "more than 1/2"),
        (HAMMING, HAMMING, {"pauli": (0, 0, 0), "depolarizing": 0}, "one kind of noise"),
    ],
)
def test_bad_input_is_named(hx, hz, noise, message):
    with pytest.raises(ValueError, match=message):
        codes.css(hx, hz, **noise)


@pytest.mark.parametrize("polynomial", ["", "x +", "z", "2x", "x^", "x*", [], [1, 2], [(1, 0.5)], [(1, 2), (3,)], None])
def test_a_bad_polynomial_is_named(polynomial):
    with pytest.raises(ValueError, match="b must be a polynomial"):
        codes.bivariate_bicycle(3, 3, "1", polynomial)


def test_equal_terms_cancel():
    assert codes.bivariate_bicycle(3, 3, "x + x^4", "1").hx.nnz == 9

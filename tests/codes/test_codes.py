"""Codes, their dimension and their encoders, against dense algebra and enumeration."""

import itertools
import math
import pickle

import numpy as np
import pytest
from scipy import sparse

import cavity as cv
from cavity import codes

TREE = [[1, 1, 1, 0, 0, 0, 0], [1, 0, 0, 1, 1, 0, 0], [1, 0, 0, 0, 0, 1, 1]]


def rank_of(matrix):
    basis = []
    for row in matrix:
        number = int("0" + "".join(map(str, row)), 2)
        for other in basis:
            number = min(number, number ^ other)
        basis += [number] * (number > 0)
    return len(basis)


@pytest.mark.parametrize("seed", range(40))
def test_the_encoder_spans_the_null_space(seed):
    rng = np.random.default_rng(seed)
    m, n = rng.integers(0, 200 if seed % 4 == 0 else 12, 2)
    matrix = (rng.random((m, n)) < rng.choice([0.02, 0.2, 0.5])).astype(int)
    matrix = np.vstack([matrix, matrix[: m // 3] ^ matrix[::-1][: m // 3]])
    code = codes.Code(sparse.csc_matrix(matrix) if seed % 2 else matrix)
    assert (code.n, code.checks, code.k) == (n, len(matrix), n - rank_of(matrix))
    messages = rng.integers(2, size=(130, code.k))
    words = code.encode(messages)
    assert not (words @ matrix.T % 2).any()
    assert np.array_equal(words[:, code.information_bits], messages)
    assert np.array_equal(code.encode(messages[77]), words[77])
    noise = rng.integers(2, size=words.shape)
    assert np.array_equal(code.syndrome(noise), noise @ matrix.T % 2)


def test_a_standard_code_has_its_message_first(data, rng):
    for name in ("WIMAX_1440.720.alist", "WIFI_540_648.alist", "DVB-S2_64800x32400.alist.gz"):
        code = codes.read(data / "codes" / name)
        message = rng.integers(2, size=code.k)
        word = code.encode(message)
        assert np.array_equal(word[: code.k], message)
        assert not (code.matrix @ word.astype(int) % 2).any()


def test_a_long_code_with_no_structure_is_encoded(rng):
    code = codes.regular(30_000, 3, 6, rng=0)
    assert code.k == 15_000
    assert not (code.matrix @ code.encode(rng.integers(2, size=code.k)).astype(int) % 2).any()


def test_the_tree_code_is_decoded_exactly():
    received = np.array([1, 0, 0, 0, 0, 1, 0])
    model = codes.Code(TREE).model(math.log(9) * (1 - 2 * received))
    post, best = cv.infer(model), cv.most_probable(model)
    assert (math.exp(post.log_z), post.entropy) == pytest.approx((0.0360144, 1.8797372246))
    assert post.marginals[:, 1] == pytest.approx([0.663934, *[0.336066] * 4, 0.823870, 0.176130], abs=1e-6)
    assert math.exp(best.log_weight) == pytest.approx(0.0059049)
    assert not codes.Code(TREE).syndrome(best.states).any()


def test_a_model_from_priors_gives_the_syndrome_s_probability(rng):
    matrix, priors = np.array([*TREE, [0] * 7, [0, 0, 0, 1, 0, 0, 0]]), np.array([0.1, 0, 1, 0.7, 0.3, 1e-20, 0.5])
    errors = np.array(list(itertools.product([0, 1], repeat=7)))
    chances = np.where(errors, priors, 1 - priors).prod(axis=1)
    for syndrome in itertools.product([0, 1], repeat=5):
        log_z = cv.partition_function(codes.Code(matrix, priors=priors).model(syndrome=syndrome)).log_z
        assert math.exp(log_z) == pytest.approx(
            chances[(errors @ matrix.T % 2 == syndrome).all(axis=1)].sum(), rel=1e-9, abs=0
        )


def test_a_code_is_immutable_and_pickles():
    matrix = sparse.csr_array(TREE)
    code = codes.Code(matrix, priors=0.1, observables=[[1] * 7], punctured=[6])
    matrix.data[:] = code.matrix.data[:] = 0
    copy = pickle.loads(pickle.dumps(code))
    assert (copy.matrix.toarray().tolist(), copy.sent, copy.rate, copy.priors[0]) == (TREE, 6, 4 / 6, 0.1)
    with pytest.raises(ValueError, match="read-only"):
        copy.priors[0] = 0


@pytest.mark.parametrize(
    ("matrix", "options", "complaint"),
    [
        ([[1, 2]], {}, r"matrix\[0, 1\] is 2"),
        (sparse.coo_array(([1, 1], ([0, 0], [1, 1]))), {}, r"matrix\[0, 1\] is 2"),
        (sparse.csr_array([[0, math.nan]]), {}, r"matrix\[0, 1\] is nan"),
        ([1, 1], {}, "must be a matrix"),
        ("wimax.alist", {}, "real numbers"),
        ([[1, 1]], {"priors": [0.1, 1.1]}, r"priors\[1\] is 1.1"),
        ([[1, 1]], {"priors": math.nan}, "priors is nan"),
        ([[1, 1]], {"priors": [0.1] * 3}, "2 numbers"),
        ([[1, 1]], {"observables": [[1]]}, "2 columns"),
        ([[1, 1]], {"punctured": [2]}, "numbered from 0 to 1"),
        ([[1, 1, 1]], {"punctured": [0, 0, 1]}, "twice"),
    ],
)
def test_bad_codes_are_refused(matrix, options, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        codes.Code(matrix, **options)

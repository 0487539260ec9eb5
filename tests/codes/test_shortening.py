import itertools

import numpy as np
import pytest

from cavity import codes

HAMMING = codes.Code([[1, 1, 0, 1, 1, 0, 0], [1, 0, 1, 1, 0, 1, 0], [0, 1, 1, 1, 0, 0, 1]])


def codewords(code):
    return [word for word in itertools.product((0, 1), repeat=code.n) if not (code.matrix @ word % 2).any()]


@pytest.mark.parametrize(
    ("bits", "gone"),
    [(0, []), (1, [3]), (np.int64(4), [0, 1, 2, 3]), ([], []), ([6, 1], [1, 6]), (np.arange(7) == 2, [2])],
)
def test_a_shortened_code_has_the_words_that_were_zero_there(bits, gone):
    wanted = [tuple(np.delete(word, gone)) for word in codewords(HAMMING) if not any(word[j] for j in gone)]
    short = HAMMING.shortened(bits)
    assert codewords(short) == wanted
    assert short.k == 4 - len(gone)


def test_the_other_bits_keep_what_they_had():
    code = codes.Code(
        HAMMING.matrix,
        priors=np.arange(7) / 10,
        observables=[[1, 1, 0, 0, 0, 0, 1]],
        punctured=[0, 5],
        rounds=[0, 1, 1],
    )
    short = code.shortened([0, 2])
    assert short.priors.tolist() == [0.1, 0.3, 0.4, 0.5, 0.6]
    assert short.observables.toarray().tolist() == [[1, 0, 0, 0, 1]]
    assert (np.flatnonzero(short.punctured).tolist(), short.rounds.tolist(), short.rate) == ([3], [0, 1, 1], 0.5)


@pytest.mark.parametrize(
    ("bits", "message"),
    [(5, "4 information bits"), (-1, "at least 0"), ([7], "from 0 to 6"), ([1, 1], "twice"), (1.5, "list positions")],
)
def test_bad_input_is_named(bits, message):
    with pytest.raises(ValueError, match=message):
        HAMMING.shortened(bits)

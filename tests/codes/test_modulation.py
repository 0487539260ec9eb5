"""Constellations against their formulas, a demapper in NumPy, and the closed-form uncoded error rates."""

import itertools
import math

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.special import erfc, logsumexp

from cavity import codes
from cavity.codes.simulation.channels import random_codewords
from cavity.codes.simulation.modulation import BITS_A_SYMBOL, demodulate, modulate
from cavity.codes.simulation.qam_channel import QamChannel
from cavity.structure.gf2.rows import unsliced

ALL = pytest.mark.parametrize(("name", "size"), BITS_A_SYMBOL.items())
QAM = pytest.mark.parametrize(("name", "size"), list(BITS_A_SYMBOL.items())[1:])
CODE = codes.regular(60, 3, 5, rng=0)


def constellation(name, size):
    labels = np.array(list(itertools.product([0, 1], repeat=size)))
    return labels, modulate(labels, name)[:, 0]


@ALL
def test_energy_is_one_and_neighbours_differ_in_one_bit(name, size):
    labels, points = constellation(name, size)
    distances = np.abs(points[:, None] - points) + 9 * np.eye(len(points))
    a, b = np.nonzero(distances < 1.001 * distances.min())
    assert np.mean(np.abs(points) ** 2) == pytest.approx(1)
    assert len(a) == (2 if size == 1 else 4 * (2**size - 2 ** (size // 2)))
    assert ((labels[a] != labels[b]).sum(axis=1) == 1).all()


def test_labels_follow_the_stated_formula():
    labels, points = constellation("64-qam", 6)
    s = 1 - 2 * labels.T
    assert points * 42**0.5 == pytest.approx(s[0] * (4 - s[2] * (2 - s[4])) + 1j * s[1] * (4 - s[3] * (2 - s[5])))


@ALL
@pytest.mark.parametrize("level", [1e-4, 0.01, 1, 1e4])
def test_llrs_are_sums_over_the_whole_constellation(rng, name, size, level):
    (labels, points), variance = constellation(name, size), level * rng.uniform(1, 2, 37)
    received = (rng.normal(size=(3, 37)) + 1j * rng.normal(size=(3, 37))) * [[0.5], [1], [30]]
    logs = -(np.abs(received[..., None] - points) ** 2) / variance[:, None]
    expected = [logsumexp(logs[..., bit == 0], axis=-1) - logsumexp(logs[..., bit == 1], axis=-1) for bit in labels.T]
    llrs = demodulate(received, name, noise_variance=variance)
    assert llrs == pytest.approx(np.stack(expected, axis=-1).reshape(3, -1), rel=1e-4, abs=2e-6 * (1 + 1 / level))


def test_extreme_input_gives_numbers():
    for variance in (1e-320, 1e300, math.inf):
        assert np.isfinite(demodulate([0, 1e308 - 1e308j], "256-qam", noise_variance=variance)).all()
    assert demodulate(modulate(np.zeros((2, 0)), "qpsk"), "qpsk", noise_variance=1).shape == (2, 0)


def uncoded_ber(size, ebn0_db):
    """Cho and Yoon's sum for square constellations with Gray labels."""
    side, total = 2 ** (size // 2), 0.0
    reach = math.sqrt(3 * size * 10 ** (ebn0_db / 10) / (2 * (side**2 - 1)))
    for half in 2 ** np.arange(size // 2):
        i = np.arange(side - side // (2 * half))
        total += np.sum(
            (-1.0) ** (i * half // side) * (half - (2 * i * half + side) // (2 * side)) * erfc((2 * i + 1) * reach)
        )
    return total / side / (size // 2)


@QAM
def test_uncoded_bit_error_rates_are_the_closed_form_s(name, size):
    uncoded, points = codes.Code(np.zeros((1, 1003))), [2.0 * size - 2, 2.0 * size + 1]
    rates = codes.simulate(uncoded, ebn0_db=points, modulation=name, min_errors=10**6, max_frames=2000, rng=0)
    assert rates.ber == pytest.approx([uncoded_ber(size, point) for point in points], rel=0.03)


@QAM
def test_the_channel_sends_bits_in_the_stated_order(rng, name, size):
    code = codes.Code(CODE.matrix, punctured=[0, 7, 59])
    words, variance = random_codewords(code, 1, rng), 1 / (code.rate * size * 1e9)
    llrs, whole = QamChannel(code, name)(code, words, 90.0, rng), code.sent // size * size
    order = np.flatnonzero(~code.punctured)[np.random.RandomState(0).permutation(code.sent)]
    bits = unsliced(words, 64)
    expected = demodulate(modulate(bits[:, order[:whole]], name), name, noise_variance=variance)
    assert llrs[:, order[:whole]] == pytest.approx(expected, rel=0.01)
    assert np.array_equal(llrs[:, order] < 0, bits[:, order])
    assert not llrs[:, code.punctured].any()


@QAM
def test_the_channel_s_llrs_are_calibrated_in_a_padded_symbol_too(rng, name, size):
    code = codes.Code(np.zeros((1, size + 1)))
    words = random_codewords(code, 500, rng)
    llrs = QamChannel(code, name)(code, words, 3.0, rng)
    wrong = (llrs < 0) != unsliced(words, len(llrs))
    assert wrong.mean(axis=0) == pytest.approx(np.mean(1 / (1 + np.exp(np.abs(llrs))), axis=0), abs=0.01)


def test_the_ends_of_the_decibel_range():
    rates = codes.simulate(CODE, ebn0_db=[-200, 200], modulation="256-qam", max_frames=64, rng=0)
    assert rates.fer.tolist() == [1, 0]


@pytest.mark.parametrize("spelling", ["16QAM", "qam16", "QAM-16", "16_qam", "16 QAM"])
def test_the_result_names_the_modulation(spelling):
    rates = codes.simulate(CODE, ebn0_db=[1, 2], modulation=spelling, max_frames=64, rng=0)
    assert (rates.modulation, rates.columns["modulation"].tolist()) == ("16-qam", ["16-qam"] * 2)
    assert "16-QAM" in repr(rates)
    assert "16-qam" in rates._repr_html_()


def test_the_legend_names_the_modulation_once():
    ax = Figure().subplots()
    for name, label in (("bpsk", "a"), ("qpsk", None), ("16-qam", "b"), ("64-qam", "c 64qam")):
        codes.simulate(CODE, ebn0_db=1, modulation=name, max_frames=64, rng=0).plot("fer", ax=ax, label=label)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "QPSK", "b, 16-QAM", "c 64qam", "FER"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: codes.simulate(CODE, ebn0_db=1, modulation="8-psk"), "must be one of 'bpsk'"),
        (lambda: codes.simulate(CODE, ebn0_db=1, modulation=16), "must be a name"),
        (lambda: codes.simulate(CODE, flip_probability=0.1, modulation="qpsk"), "give ebn0_db"),
        (lambda: modulate([0, 1, 0], "qpsk"), "multiple of 2"),
        (lambda: demodulate([1, math.nan], "qpsk", noise_variance=1), r"symbols\[1\] is nan"),
        (lambda: demodulate([1], "qpsk", noise_variance=0), "must be positive"),
        (lambda: demodulate([1, 1], "qpsk", noise_variance=[1, 2, 3]), "noise_variance has shape"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()

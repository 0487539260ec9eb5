import itertools
import pickle
from dataclasses import dataclass, field

import numpy as np
import pytest
import stim
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from cavity import codes
from cavity.codes.decoders.engine import Answers, Engine, Method

OSD = codes.OSD(order=4, bp=codes.MinSum(max_sweeps=10))


def memory(rounds, kind="surface_code:rotated_memory_z", noise=0.005):
    settings = ("after_clifford_depolarization", "before_measure_flip_probability", "before_round_data_depolarization")
    return stim.Circuit.generated(kind, distance=3, rounds=rounds, **dict.fromkeys(settings, noise))


def sampled(code, shots):
    faults = np.random.default_rng(0).random((shots, code.n)) < code.priors
    return code.syndrome(faults), faults @ code.observables.T.astype(int) % 2


def only_faults(circuit):
    return [line for line in circuit.detector_error_model().flattened() if line.type == "error"]


def model_of(faults, coordinates=()):
    detectors = [f"detector({', '.join(map(str, own))}) D{d}" for d, own in enumerate(coordinates)]
    return stim.DetectorErrorModel("\n".join([*map(str, faults), *detectors]))


@dataclass(frozen=True)
class Enumeration(Method):
    """The likeliest error, and its lead on the likeliest with other observables. It notes the codes that it meets."""

    seen: list = field(default_factory=list)

    def engine(self, code):
        self.seen.append(code)
        return Enumerating(code)


class Enumerating(Engine):
    def __init__(self, code):
        self.code = code

    def decode(self, batch):
        words = np.array(list(itertools.product((0, 1), repeat=self.code.n)), dtype=np.uint8)
        fits = (batch.syndromes[:, None] == words @ self.code.matrix.T % 2).all(axis=2)
        costs, flips = np.where(fits, batch.llrs @ words.T, np.inf), words @ self.code.observables.T % 2
        best = costs.argmin(axis=1)
        lead = np.where((flips[best, None] != flips).any(axis=2), costs, np.inf).min(axis=1) - costs.min(axis=1)
        return Answers(sparse.csr_array(words[best]), fits.any(axis=1), np.ones(len(best), int), confidence=lead)


def ladder(rounds):
    """Two bits, their parity measured in each round, and the first bit as the observable."""
    lines = [f"error(0.01) D{t} L0\nerror(0.05) D{t}\ndetector({t}) D{t}" for t in range(rounds)]
    lines += [f"error(0.1) D{t} D{t + 1}" for t in range(rounds - 1)]
    return codes.from_stim(stim.DetectorErrorModel("\n".join(lines)))


@pytest.mark.parametrize("kind", ["surface_code:rotated_memory_x", "repetition_code:memory", "color_code:memory_xyz"])
def test_rounds_are_stims_last_coordinate(kind):
    circuit = memory(30, kind)
    times = [own[-1] for own in circuit.get_detector_coordinates().values()]
    for source in (circuit, circuit.detector_error_model().flattened()):
        assert_array_equal(codes.from_stim(source).rounds, np.unique(times, return_inverse=True)[1])


@pytest.mark.parametrize("form", ["x, y, t, colour", "t, x, y", "x, y, colour, t / 10", "d", "no coordinates"])
def test_time_is_found_among_other_coordinates_or_from_the_order(form):
    circuit = memory(8, "repetition_code:memory")
    x, t = np.array(list(circuit.get_detector_coordinates().values())).T
    axes = {"x": x, "y": x, "t": t, "t / 10": t / 10, "colour": x % 3, "d": np.arange(len(t))}
    coordinates = zip(*(axes[name] for name in form.split(", ") if name in axes), strict=True)
    assert_array_equal(codes.from_stim(model_of(only_faults(circuit), coordinates)).rounds, t)


def test_detectors_in_no_order_need_a_time_coordinate():
    code = codes.from_stim(memory(8))
    place = np.random.default_rng(0).permutation(code.checks)
    faults = ["error(0.1) " + " ".join(f"D{d}" for d in np.flatnonzero(own)) for own in code.matrix[place].toarray().T]
    timed = model_of(faults, [(0, 0, t, d % 3) for d, t in enumerate(code.rounds[place])])
    assert_array_equal(codes.from_stim(timed).rounds, code.rounds[place])
    for model in (model_of(faults), model_of(faults, [(d, 0, 0) for d in range(code.checks)])):
        with pytest.raises(ValueError, match="order in time"):
            codes.Decoder(codes.from_stim(model), window=4)


def test_windows_fail_about_as_often_as_the_whole_block():
    code = codes.from_stim(memory(14))
    shots, flipped = sampled(code, 1000)
    whole, out = (codes.Decoder(code, OSD, threads=1, window=w).decode_syndromes(shots) for w in (None, 6))
    assert out.valid.all()
    assert_array_equal(code.syndrome(out.errors), shots)
    assert_array_equal(out.observables, out.errors @ code.observables.T % 2)
    assert 30 < (out.observables != flipped).sum() < 1.2 * (whole.observables != flipped).sum()


@pytest.mark.parametrize("window", [2, (5, 4), (4, 1), 10, 99])
def test_an_answer_depends_on_neither_the_batch_nor_the_form_of_the_priors(window):
    code = codes.from_stim(memory(9))
    shots, _ = sampled(code, 20)
    decoder = codes.Decoder(code, OSD, window=window)
    out = decoder.decode_syndromes(shots)
    assert_array_equal(code.syndrome(out.errors), shots)
    own = pickle.loads(pickle.dumps(decoder)).decode_syndromes(shots, priors=np.tile(code.priors, (20, 1)))
    assert_array_equal(own.errors, out.errors)
    assert_array_equal(own.sweeps, out.sweeps)
    assert_array_equal(decoder.decode_syndromes(shots[7]).errors, out.errors[7])
    assert decoder.decode_syndromes(shots[:0]).observables.shape == (0, 1)


def test_known_and_erased_bits_are_decoded_with_the_checks_in_any_order():
    timed, rng = codes.from_stim(memory(12, "repetition_code:memory")), np.random.default_rng(0)
    place = rng.permutation(timed.checks)
    matrix = sparse.hstack([timed.matrix[place], np.zeros((timed.checks, 1))])
    code = codes.Code(matrix, rounds=10 * timed.rounds[place] - 5)
    words = code.encode(rng.integers(2, size=(50, code.k)))
    erased = (rng.random(words.shape) < 0.03) & (np.arange(code.n) < timed.n)
    out = codes.Decoder(code, OSD, window=5).decode(np.where(erased, 0, np.inf) * (1 - 2.0 * words))
    assert out.valid.all()
    assert_array_equal(out.bits[~erased], words[~erased])


def test_a_syndrome_that_no_error_causes_is_not_valid():
    chain = codes.Code(np.eye(9, 8) + np.eye(9, 8, -1), priors=0.1, rounds=range(9))
    shots = [np.arange(9) == 0, np.isin(np.arange(9), (0, 8))]
    assert codes.Decoder(chain, OSD, window=3).decode_syndromes(shots).valid.tolist() == [False, True]


def test_faults_cut_at_the_far_edge_are_merged():
    codes.Decoder(ladder(10), method := Enumeration(), window=2)
    first = method.seen[0]
    on_the_edge = (first.matrix.toarray().T == [0, 1]).all(axis=1)
    assert_allclose(first.priors[on_the_edge], [(1 - 0.98 * 0.9 * 0.8) / 2], rtol=1e-6)


def test_the_number_of_engines_does_not_grow_with_the_rounds():
    methods = {rounds: Enumeration() for rounds in (30, 300)}
    for rounds, method in methods.items():
        codes.Decoder(codes.from_stim(memory(rounds)), method, window=6)
    assert len(methods[30].seen) == len(methods[300].seen) <= 5


def test_confidence_is_the_lead_over_the_best_rival_of_the_whole_block():
    code = ladder(5)
    shots = np.array([[0, 0, 0, 0, 0], [1, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 1, 1], [1, 0, 0, 0, 1]])
    whole, out = (codes.Decoder(code, Enumeration(), window=w).decode_syndromes(shots) for w in (None, (3, 1)))
    assert_array_equal(out.errors, whole.errors)
    assert_allclose(out.confidence, whole.confidence, rtol=1e-5)


def test_progress_rises_to_the_number_of_shots():
    code, done = ladder(20), []
    codes.Decoder(code, OSD, window=4).decode_syndromes(
        sampled(code, 50)[0], progress=lambda stage, count, _: done.append(count) if stage == "decoding" else None
    )
    assert done == sorted(done)
    assert done[-1] == 50


@pytest.mark.parametrize(
    ("window", "error", "message"),
    [
        (1, ValueError, "spans 2 rounds; use a window of at least 2"),
        ((4, 4), ValueError, "step of at most 3"),
        (0, ValueError, "window must be at least 1"),
        ((4, 0), ValueError, "step must be at least 1"),
        ((4, 2, 1), ValueError, "a pair"),
        (2.5, TypeError, "window must be an integer"),
    ],
)
def test_a_bad_window_is_named(window, error, message):
    with pytest.raises(error, match=message):
        codes.Decoder(ladder(10), window=window)


@pytest.mark.parametrize(
    ("rounds", "message"), [([0], "2 numbers"), ([0, 0.5], r"rounds\[1\]"), ([np.nan, 0], "whole")]
)
def test_bad_rounds_are_named(rounds, message):
    with pytest.raises(ValueError, match=message):
        codes.Code(np.eye(2), rounds=rounds)

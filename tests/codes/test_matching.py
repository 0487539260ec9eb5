import pickle

import numpy as np
import pymatching
import pytest
import stim
from scipy import sparse

from cavity import codes
from cavity.codes.decoders.matching import method
from cavity.codes.decoders.matching.graph import is_graphlike
from cavity.codes.decoders.matching.method import Matching

NOISE = (
    "after_clifford_depolarization",
    "before_round_data_depolarization",
    "before_measure_flip_probability",
    "after_reset_flip_probability",
)


def memory(distance, p, kind="surface_code:rotated_memory_z"):
    return stim.Circuit.generated(kind, distance=distance, rounds=distance, **dict.fromkeys(NOISE, p))


def sampled(circuit, shots):
    return circuit.compile_detector_sampler(seed=0).sample(shots, separate_observables=True)


def decoder(code, threads=1, **options):
    return codes.Decoder(code, Matching(**options), threads=threads)


def incidence(ends, checks):
    """An end that is no check is the boundary."""
    rows, columns = np.ravel(ends), np.arange(len(ends)).repeat(2)
    kept = rows < checks
    return sparse.csc_matrix((np.ones(kept.sum(), np.uint8), (rows[kept], columns[kept])), shape=(checks, len(ends)))


def torus(side):
    """The checks of one kind, and the two observables."""
    grid = np.arange(side * side).reshape(side, side)
    ends = np.concatenate([np.stack([grid.ravel(), np.roll(grid, 1, axis).ravel()], axis=1) for axis in range(2)])
    observables = np.zeros((2, len(ends)), np.uint8)
    observables[0, grid[0]] = observables[1, side * side + grid[:, 0]] = 1
    return incidence(ends, side * side), observables


def depolarised_surface(distance, priors):
    """The planar code, with an X, a Y and a Z column for each qubit."""
    line = np.eye(distance - 1, distance, dtype=int) + np.eye(distance - 1, distance, 1, dtype=int)
    large, small = np.eye(distance, dtype=int), np.eye(distance - 1, dtype=int)
    hx = np.hstack([np.kron(line, large), np.kron(small, line.T)])
    hz = np.hstack([np.kron(large, line), np.kron(line.T, small)])
    lx, lz = np.zeros((2, 1, hx.shape[1]), dtype=int)
    lx[0, :distance] = lz[0, : distance * distance : distance] = 1
    matrix, observables = (np.block([[0 * x, x, x], [z, z, 0 * z]]) for x, z in ((hx, hz), (lx, lz)))
    return codes.Code(matrix, priors=np.repeat(priors, hx.shape[1]), observables=observables)


def flips(code, errors):
    return (code.observables @ errors.T.astype(int)).T % 2


def assert_explains(code, out, syndromes):
    assert out.valid.all()
    assert (code.syndrome(out.errors) == syndromes).all()
    assert (flips(code, out.errors) == out.observables).all()


def every_error(code, priors):
    words = np.arange(2**code.n)[:, None] >> np.arange(code.n) & 1
    return words, np.where(words, priors, 1 - priors).prod(axis=1)


WEIGHTS = {
    "distinct": lambda rng, n: 0.01 + 5 * rng.random(n),
    "equal": lambda rng, n: np.full(n, 2.0),
    "ties and zeros": lambda rng, n: rng.integers(0, 4, n).astype(float),
    "some negative": lambda rng, n: rng.normal(2, 2, n),
    "clusters of light edges": lambda rng, n: np.where(rng.random(n) < 0.45, 0.05 * rng.random(n), 4),
}


@pytest.mark.parametrize("kind", WEIGHTS)
def test_error_on_a_graph_is_as_light_as_pymatchings(kind):
    rng = np.random.default_rng(0)
    for trial in range(24):
        checks = rng.integers(3, 80)
        ends = np.unique(np.sort(rng.integers(0, checks + trial % 2, (2 * checks, 2))), axis=0)
        matrix = incidence(ends[ends[:, 0] != ends[:, 1]], checks) if trial % 3 else torus(3 + trial // 2)[0]
        weights = WEIGHTS[kind](rng, matrix.shape[1])
        code = codes.Code(matrix, priors=1 / (1 + np.exp(weights)))
        syndromes = code.syndrome(rng.random((40, code.n)) < 0.4 * rng.random((40, 1)))
        out = decoder(code).decode_syndromes(syndromes)
        assert_explains(code, out, syndromes)
        theirs = pymatching.Matching.from_check_matrix(matrix, weights=weights).decode_batch(syndromes)
        assert out.errors @ weights == pytest.approx(theirs @ weights, abs=2e-3)


@pytest.mark.parametrize("seed", range(12))
def test_any_priors_on_an_odd_graph_give_the_likeliest_error_or_none(seed):
    rng = np.random.default_rng(seed)
    ends = [[0, 1], [0, 1], [1, 2], [2, 3], [3, 0], [0, 2], [3, 9], [4, 5], [9, 9], [1, 9]]
    observables = np.eye(10, dtype=int)[[1, 8]]
    priors = rng.choice([0, 0.01, 0.1, 0.3, 0.5, 0.8, 1], 10)
    code = codes.Code(incidence(ends, 7), priors=priors, observables=observables)
    words, chances = every_error(code, priors)
    syndromes, best = np.arange(2**7)[:, None] >> np.arange(7) & 1, np.zeros(2**7)
    np.maximum.at(best, code.syndrome(words) @ 2 ** np.arange(7), chances)

    out = decoder(code).decode_syndromes(syndromes)
    assert (out.valid == (best > 0)).all()
    assert (code.syndrome(out.errors) == syndromes).all(axis=1).tolist() == out.valid.tolist()
    assert (flips(code, out.errors) == out.observables).all()
    assert chances[out.errors @ 2 ** np.arange(10)][out.valid] == pytest.approx(best[out.valid], rel=1e-4)
    assert (out.errors[:, priors == 0] == 0).all()
    assert (out.errors[:, priors == 1] == 1).all()
    assert (out.confidence[~out.valid] == -np.inf).all()
    assert not np.isnan(out.confidence).any()


def test_fewer_failures_than_correlated_pymatching_and_the_sure_shots_hold_few():
    circuit = memory(5, 0.008)
    code, (shots, flipped) = codes.from_stim(circuit), sampled(circuit, 8000)
    out = decoder(code).decode_syndromes(shots)
    assert_explains(code, out, shots)
    model = circuit.detector_error_model(decompose_errors=True)
    peer = pymatching.Matching.from_detector_error_model(model, enable_correlations=True)
    failed = (out.observables != flipped).any(axis=1)
    assert failed.sum() < 0.92 * (peer.decode_batch(shots, enable_correlations=True) != flipped).sum()
    assert failed[np.argsort(-out.confidence)[:6400]].sum() < 0.2 * failed.sum()


def test_depolarising_noise_is_decoded_jointly():
    code, rng = depolarised_surface(7, [0.04] * 3), np.random.default_rng(0)
    errors = rng.random((3000, code.n)) < code.priors
    syndromes, qubits = code.syndrome(errors), code.n // 3
    out = decoder(code).decode_syndromes(syndromes)
    assert is_graphlike(code)
    assert_explains(code, out, syndromes)
    x_and_z = np.r_[:qubits, 2 * qubits : code.n]
    apart = pymatching.Matching(code.matrix[:, x_and_z], faults_matrix=code.observables[:, x_and_z])
    ours, theirs = (
        (own != flips(code, errors)).any(axis=1) for own in (out.observables, apart.decode_batch(syndromes))
    )
    assert ours.sum() < 0.6 * theirs.sum()


def test_priors_that_rule_out_a_part_of_a_fault_are_still_met():
    code, rng = depolarised_surface(3, [0.03] * 3), np.random.default_rng(0)
    only_y = depolarised_surface(3, [0, 0.1, 0])
    priors = np.where(rng.random((50, 1)) < 0.5, code.priors, only_y.priors)
    syndromes = code.syndrome(rng.random(priors.shape) < priors)
    out = decoder(code).decode_syndromes(syndromes, priors=priors)
    assert_explains(code, out, syndromes)
    assert not out.errors[priors == 0].any()
    assert not is_graphlike(only_y)


def test_heralds_make_their_faults_cheap():
    model = stim.DetectorErrorModel("""
        error(0.01) D0 L0
        error(0.01) D0 D1
        error(0.01) D1 D2
        error(0.01) D2 D3
        error(0.01) D3
        error(0.01) D4
        error(0.01) D4 D1 D2
        error(0.01) D5
        error(0.01) D5 D2 D3
        error(0.01) D6
        error(0.01) D6 D3
    """)
    out = decoder(codes.from_stim(model)).decode_syndromes([[0, 1, 0, 0, 0, 0, 0], [0, 1, 0, 0, 1, 1, 1]])
    assert out.observables.tolist() == [[1], [0]]


def test_confidence_of_a_repetition_code_is_ln_of_the_odds():
    rng = np.random.default_rng(0)
    priors, matrix = rng.uniform(0.01, 0.4, 9), np.eye(8, 9, dtype=int) + np.eye(8, 9, 1, dtype=int)
    code = codes.Code(matrix, priors=priors, observables=np.eye(9, dtype=int)[[4]])
    out = decoder(code).decode_syndromes(np.arange(256)[:, None] >> np.arange(8) & 1)
    assert out.confidence == pytest.approx((1 - 2.0 * out.errors) @ np.log(1 / priors - 1), abs=1e-4)


def test_confidence_on_a_torus_is_near_the_gap_to_the_best_of_three_rivals():
    (matrix, observables), rng = torus(3), np.random.default_rng(0)
    code = codes.Code(matrix, priors=rng.uniform(0.02, 0.2, 18), observables=observables)
    words, chances = every_error(code, code.priors)
    syndromes, classes = code.syndrome(words), flips(code, words) @ [1, 2]
    _, firsts, numbers = np.unique(syndromes @ 2 ** np.arange(9), return_index=True, return_inverse=True)
    best = np.zeros((len(firsts), 4))
    np.maximum.at(best, (numbers, classes), chances)
    second, first = np.log(np.sort(best)[:, 2:].T)
    excess = decoder(code).decode_syndromes(syndromes[firsts]).confidence - (first - second)
    assert excess.min() > -1e-4
    assert np.mean(excess < 1e-4) > 0.8
    assert excess.max() < 2


def test_more_than_64_observables():
    copies, rng = 70, np.random.default_rng(0)
    matrix, observables = (sparse.block_diag([part] * copies) for part in ([[1, 1, 0], [0, 1, 1]], [[1, 0, 0]]))
    code = codes.Code(matrix, priors=0.1, observables=observables)
    errors = rng.random((20, code.n)) < 0.1
    out = decoder(code).decode_syndromes(code.syndrome(errors))
    assert_explains(code, out, code.syndrome(errors))
    assert ((out.observables != errors[:, ::3]) == (errors.reshape(20, copies, 3).sum(axis=2) > 1)).all()
    assert out.confidence == pytest.approx(np.log(9), abs=1e-4)


@pytest.mark.parametrize("size", [1e-3, 1.0, 1e4])
@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_frames_of_llrs_give_the_nearest_codeword(size, precision):
    code, rng = codes.Code(torus(3)[0]), np.random.default_rng(0)
    llrs = rng.normal(1, 1.5, (50, code.n))
    codewords = code.encode(np.arange(2**code.k)[:, None] >> np.arange(code.k) & 1)
    out = decoder(code).decode((size * llrs).astype(precision))
    assert out.valid.all()
    assert not code.syndrome(out.bits).any()
    assert (out.bits * llrs).sum(axis=1) == pytest.approx((llrs @ codewords.T).min(axis=1), abs=1e-4 / min(size, 1))


def test_erasures_are_filled_in_and_known_bits_stay():
    code, rng = codes.Code(torus(12)[0]), np.random.default_rng(0)
    words, erased = code.encode(rng.integers(0, 2, (30, code.k))), rng.random((30, code.n)) < 0.45
    out = decoder(code).decode(np.where(erased, 0, np.where(words, -np.inf, np.inf)))
    assert out.valid.all()
    assert not code.syndrome(out.bits).any()
    assert (out.bits == words)[~erased].all()


def test_an_answer_depends_on_neither_batch_nor_threads_nor_the_form_of_the_priors(monkeypatch):
    circuit = memory(3, 0.02)
    code, (shots, _), reports = codes.from_stim(circuit), sampled(circuit, 300), []
    whole = decoder(code).decode_syndromes(shots)
    copy = pickle.loads(pickle.dumps(decoder(code)))
    singly = [copy.decode_syndromes(shot) for shot in shots[::-1]][::-1]
    assert (whole.errors == [out.errors for out in singly]).all()
    assert (whole.confidence == [out.confidence for out in singly]).all()

    monkeypatch.setattr(method, "_DETECTORS_IN_A_TASK", 500)
    monkeypatch.setattr(method, "_DENSE_BYTES", 0)
    priors = np.tile(code.priors, (len(shots), 1))
    out = decoder(code, threads=2).decode_syndromes(shots, priors=priors, progress=lambda *now: reports.append(now))
    assert (out.errors == whole.errors).all()
    assert (out.confidence == whole.confidence).all()
    assert ("decoding", 300, 300) in reports


def test_other_priors_replace_those_of_the_last_call():
    own = decoder(codes.Code([[1, 1]], priors=[0.1, 0.2]))
    answers = [own.decode_syndromes([1], priors=priors).errors.tolist() for priors in (None, [0.2, 0.1], None)]
    assert answers == [[0, 1], [1, 0], [0, 1]]


def test_balls_that_outgrow_their_room_give_the_same_answer(monkeypatch):
    code = codes.Code(torus(10)[0], priors=0.1)
    syndromes = code.syndrome(np.random.default_rng(0).random((50, code.n)) < 0.15)
    usual = decoder(code).decode_syndromes(syndromes).errors
    monkeypatch.setattr(method, "_FIRST_ROOM", 1)
    assert (decoder(code).decode_syndromes(syndromes).errors == usual).all()


@pytest.mark.parametrize("shape", [(0, 3), (2, 0), (2, 3)])
def test_a_code_with_no_edges(shape):
    out = decoder(codes.Code(np.zeros(shape), priors=0.1)).decode_syndromes(np.eye(3, shape[0]))
    assert out.valid.tolist() == [not shape[0], not shape[0], True]
    assert not out.errors.any()


@pytest.mark.parametrize(
    ("kind", "distance", "expected"),
    [
        ("surface_code:rotated_memory_x", 2, True),
        ("surface_code:rotated_memory_z", 3, True),
        ("surface_code:unrotated_memory_z", 3, True),
        ("repetition_code:memory", 5, True),
        ("color_code:memory_xyz", 3, False),
        ("color_code:memory_xyz", 5, False),
    ],
)
def test_surface_codes_are_graphlike_and_colour_codes_are_not(kind, distance, expected):
    assert is_graphlike(codes.from_stim(memory(distance, 0.001, kind))) is expected


def test_bad_input():
    hamming = np.arange(1, 8) >> np.arange(3)[:, None] & 1
    assert not is_graphlike(codes.Code(hamming))
    with pytest.raises(ValueError, match="bit 1 is in more than two checks"):
        decoder(codes.Code([[1, 1], [1, 1], [0, 1]]))
    for ensemble in (0, 2000):
        with pytest.raises(ValueError, match="ensemble"):
            Matching(ensemble=ensemble)
    own = decoder(codes.Code([[1, 1]], priors=0.1))
    with pytest.raises(ValueError, match="syndromes"):
        own.decode_syndromes(np.array([2], np.uint8))
    with pytest.raises(ValueError, match="llrs"):
        own.decode([1, np.nan])
    assert own.decode_syndromes([1]).valid

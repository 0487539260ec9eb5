import gzip
import itertools
import pickle

import numpy as np
import pytest
from scipy import sparse

from cavity import codes
from cavity.codes.decoders import osd
from cavity.codes.decoders.confidence import general_confidence
from cavity.codes.decoders.consensus.method import Consensus
from cavity.codes.decoders.consensus.splitting import split_code
from cavity.codes.decoders.engine import Batch

stim = pytest.importorskip("stim")


def surface(distance, rounds, noise):
    kinds = "after_clifford_depolarization", "before_round_data_depolarization"
    flips = "before_measure_flip_probability", "after_reset_flip_probability"
    settings = dict.fromkeys(kinds + flips, noise)
    return stim.Circuit.generated("surface_code:rotated_memory_z", distance=distance, rounds=rounds, **settings)


def si1000(data, name):
    with gzip.open(data / f"qec/si1000/{name}_Z_p0.002.stim.gz", "rt") as file:
        return stim.Circuit(file.read())


def sampled(circuit, shots):
    fired, flipped = circuit.compile_detector_sampler(seed=1).sample(shots, separate_observables=True)
    return codes.from_stim(circuit), fired.astype(np.uint8), flipped


def depolarised(checks, logical, chance):
    """A code whose X and Z checks are alike, with a bit for each of X, Y and Z."""
    both = [sparse.csr_array(np.kron([[1, 1, 0], [0, 1, 1]], each)) for each in (checks, logical)]
    return codes.Code(both[0], priors=chance, observables=both[1])


def steane(chance=0.05):
    return depolarised(np.arange(1, 8) >> np.arange(3)[:, None] & 1, np.ones((1, 7), int), chance)


def words(n):
    return (np.arange(2**n)[:, None] >> np.arange(n) & 1).astype(np.uint8)


def llrs_of(code):
    return np.log((1 - code.priors) / code.priors)


@pytest.mark.parametrize("name", ["color_d5", "bb_72_12_6"])
def test_splitting_finds_the_x_and_z_detectors_and_pairs_add_up(data, name):
    circuit = si1000(data, name)
    code, places = codes.from_stim(circuit), circuit.get_detector_coordinates()
    split, whole = split_code(code), sparse.vstack([code.observables, code.matrix]).toarray()
    # The last coordinate of these circuits' detectors is at least 3 for those of type Z.
    assert np.array_equal(split.relevant, [place[-1] >= 3 for place in places.values()])
    checks = whole[-code.checks :]
    mixed = checks[split.relevant].any(axis=0) & checks[~split.relevant].any(axis=0)
    assert np.array_equal(np.unique(split.pair_faults), np.flatnonzero(mixed))
    owners = split.faults.repeat(np.diff(split.partners.starts))
    assert np.array_equal(
        whole[:, owners] ^ whole[:, split.faults[split.partners.columns]], whole[:, split.pair_faults]
    )


@pytest.mark.parametrize("seed", range(4))
def test_small_codes_are_decoded_nearly_as_well_as_by_enumeration(seed):
    rng = np.random.default_rng(seed)
    matrix, observables = rng.random((7, 14)) < 0.3, rng.random((2, 14)) < 0.4
    code, errors = codes.Code(matrix, priors=rng.uniform(0.01, 0.1, 14), observables=observables), words(14)
    chances = np.where(errors, code.priors, 1 - code.priors).prod(axis=1)
    table = np.zeros((128, 4))
    np.add.at(table, (code.syndrome(errors) @ 2 ** np.arange(7), errors @ observables.T % 2 @ [1, 2]), chances)
    found = codes.Decoder(code, Consensus()).decode_syndromes(words(7))
    assert np.array_equal(found.valid, table.sum(axis=1) > 0)
    assert np.array_equal(code.syndrome(found.errors)[found.valid], words(7)[found.valid])
    assert 1 - table[np.arange(128), found.observables @ [1, 2]].sum() < 1.1 * (1 - table.max(axis=1).sum())
    assert np.array_equal(np.isfinite(found.confidence), found.valid)


def test_every_single_fault_is_found_whole():
    code = steane()
    found = codes.Decoder(code, Consensus()).decode_syndromes(code.matrix.T.toarray())
    assert np.array_equal(found.errors, np.eye(code.n))


def test_many_likely_errors_outweigh_the_single_likeliest():
    # Four paths of two faults join the two checks, against one slightly likelier path that flips the observable.
    matrix = np.zeros((7, 10), int)
    for path in range(5):
        matrix[[0, 2 + path], 2 * path] = matrix[[1, 2 + path], 2 * path + 1] = 1
    code = codes.Code(matrix, priors=[0.012] * 2 + [0.01] * 8, observables=np.eye(1, 10))
    assert codes.Decoder(code, Consensus()).decode_syndromes([1, 1, 0, 0, 0, 0, 0]).observables.tolist() == [0]


def test_it_beats_osd_on_a_colour_code_and_knows_its_doubtful_shots(data):
    code, shots, flipped = sampled(si1000(data, "color_d5"), 3000)
    ours, theirs = (codes.Decoder(code, each).decode_syndromes(shots) for each in (Consensus(), codes.OSD()))
    assert np.array_equal(code.syndrome(ours.errors), shots)
    assert np.array_equal(ours.errors @ code.observables.T % 2, ours.observables)
    failed = (ours.observables != flipped).any(axis=1)
    assert failed.sum() < min(1.5 * 3000 * 7325 / 504419, (theirs.observables != flipped).sum())
    assert failed[np.argsort(-ours.confidence)[:2400]].sum() <= failed.sum() / 4


def test_an_answer_depends_on_no_batch_thread_or_form_of_priors():
    code, shots, _ = sampled(surface(3, 3, 0.02), 1200)
    decoder, reports = codes.Decoder(code, Consensus(), threads=1), []
    first = decoder.decode_syndromes(shots, progress=lambda *report: reports.append(report))
    assert reports[-1] == ("decoding", 1200, 1200)
    other = pickle.loads(pickle.dumps(codes.Decoder(code, Consensus(), threads=2)))
    decoder.decode_syndromes(shots[:5], priors=0.3)
    for again, order in (
        (other.decode_syndromes(shots[::-1]), slice(None, None, -1)),
        (decoder.decode_syndromes(shots[7]), 7),
        (decoder.decode_syndromes(shots[:50], priors=np.tile(code.priors, (50, 1))), slice(50)),
    ):
        for name in ("errors", "sweeps", "confidence"):
            assert np.array_equal(getattr(again, name), getattr(first, name)[order])


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e300])
def test_known_bits_stay_known_among_erased_negative_and_huge_llrs(rng, scale):
    code = steane()
    sent = code.encode(rng.integers(0, 2, (300, code.k)))
    kinds = rng.integers(0, 3, sent.shape) * (rng.random((300, 1)) < 0.7)
    llrs = (1 - 2.0 * sent) * np.choose(kinds, [scale * rng.normal(2, 2, sent.shape), 0.0, np.inf])
    decoder = codes.Decoder(code, Consensus())
    found = decoder.decode(llrs, keep_llrs=False)
    assert found.valid.all()
    assert not code.syndrome(found.bits).any()
    assert np.array_equal(found.bits[kinds == 2], sent[kinds == 2])
    assert np.array_equal(found.bits[:20], [decoder.decode(frame).bits for frame in llrs[:20]])


def test_a_y_fault_is_found_when_its_halves_cannot_happen():
    code = steane(np.repeat([0.0, 0.1, 0.0], 7))
    found = codes.Decoder(code, Consensus()).decode_syndromes(code.matrix.T.toarray()[[0, 9]])
    assert found.valid.tolist() == [False, True]
    assert found.sweeps[0] < 5
    assert np.flatnonzero(found.errors[1]).tolist() == [9]


@pytest.mark.parametrize(("checks", "n", "shots"), list(itertools.product([0, 2], [1, 3], [0, 2])))
def test_empty_codes_and_batches(checks, n, shots):
    code = codes.Code(np.zeros((checks, n)), priors=0.9, observables=np.ones((1, n)))
    found = codes.Decoder(code, Consensus()).decode_syndromes(np.ones((shots, checks), np.uint8))
    assert found.valid.tolist() == [checks == 0] * shots
    assert np.array_equal(found.errors, np.ones((shots, n)))


def test_bad_values_are_named():
    decoder = codes.Decoder(steane(), Consensus())
    with pytest.raises(ValueError, match="llrs"):
        decoder.decode(np.full(21, np.nan))
    with pytest.raises(ValueError, match="syndromes"):
        decoder.decode_syndromes(np.full(6, 2, np.uint8))


def confidence_of(code, method, shots):
    batch = Batch(llrs_of(code)[None].astype(np.float32), shots, False, 1, None)
    answers = method.engine(code).decode(batch)
    return answers, general_confidence(code, batch, answers)


def test_the_general_confidence_puts_failures_last():
    code, shots, flipped = sampled(surface(5, 5, 0.008), 5000)
    answers, confidence = confidence_of(code, codes.OSD(), shots)
    failed = (answers.bits @ code.observables.T % 2 != flipped).any(axis=1)
    assert failed[np.argsort(-confidence)[:4000]].sum() <= failed.sum() / 5


def test_without_observables_the_general_confidence_is_about_the_error(rng):
    code = codes.Code(codes.regular(24, 3, 6, rng=0).matrix, priors=0.08)
    errors = rng.random((600, 24)) < 0.08
    answers, confidence = confidence_of(code, codes.MinSum(), code.syndrome(errors))
    wrong = (answers.bits != errors).any(axis=1)
    assert np.array_equal(confidence == -np.inf, ~answers.valid)
    assert confidence[wrong & answers.valid].mean() < 2 < np.median(confidence[~wrong])


@pytest.mark.parametrize("order", [0, 10])
def test_osd_in_clusters_is_nearly_as_good_as_on_the_whole_code(monkeypatch, order):
    code, shots, flipped = sampled(surface(5, 5, 0.008), 1500)
    whole = codes.Decoder(code, codes.OSD(order=order)).decode_syndromes(shots)
    monkeypatch.setattr(osd, "MOST_CHECKS", 0)
    local = codes.Decoder(code, codes.OSD(order=order)).decode_syndromes(shots)
    assert np.array_equal(code.syndrome(local.errors), shots)
    assert (local.observables != flipped).sum() < 1.5 * (whole.observables != flipped).sum()


@pytest.mark.parametrize("method", [codes.OSD(bp=codes.MinSum(max_sweeps=1)), Consensus()])
def test_a_long_code_is_solved_and_its_known_bits_are_kept(rng, method):
    n = 30_000
    priors = np.where(rng.random(n) < 0.1, 0.0, 0.05)
    code = codes.Code(sparse.eye_array(n - 1, n) + sparse.eye_array(n - 1, n, k=1), priors=priors)
    errors = rng.random((2, n)) < priors
    shots = code.syndrome(errors)
    shots[1, np.flatnonzero(priors == 0)[5]] ^= 1
    found = codes.Decoder(code, method).decode_syndromes(shots, keep_llrs=False)
    assert found.valid.tolist() == [True, False]
    assert np.array_equal(found.errors[0], errors[0])


def test_a_cluster_of_thousands_of_checks_is_solved(rng, monkeypatch):
    code = codes.Code(codes.regular(2400, 3, 6, rng=0).matrix, priors=0.15)
    shots = code.syndrome(rng.random((2, code.n)) < 0.15)
    monkeypatch.setattr(osd, "MOST_CHECKS", 0)
    assert np.array_equal(code.syndrome(codes.Decoder(code, codes.OSD()).decode_syndromes(shots).errors), shots)

import csv
import json
import pickle
import signal
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import count, product
from queue import SimpleQueue

import matplotlib.pyplot as plt
import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import cavity as cv
from cavity import codes
from cavity._simd.generators import load_xoshiro, random_bits, xoshiro_seeds
from cavity._simd.vectors import load, select, store
from cavity.codes.decoders.checks import WIDTH
from cavity.codes.simulation import channels
from cavity.codes.simulation.noise import happens, normal_pair, threshold_of
from cavity.codes.simulation.rates import Counts, ErrorRates
from cavity.codes.simulation.run import simulate
from cavity.structure.gf2.rows import unsliced

HAMMING = codes.Code([[1, 1, 0, 1, 1, 0, 0], [1, 0, 1, 1, 0, 1, 0], [0, 1, 1, 1, 0, 0, 1]])
EXACT_ON_TREES = codes.SumProduct(early_stop=False, max_sweeps=8)


def repetition(n, **options):
    return codes.Code(np.eye(n - 1, n) + np.eye(n - 1, n, 1), **options)


def uncoded(n):
    return codes.Code(np.zeros((0, n)))


def fixed(code, frames=40_000, **options):
    return simulate(code, min_errors=10**9, max_frames=frames, **{"rng": 0} | options)


def counts(rates):
    return np.array([getattr(rates, name) for name in Counts._fields]).T.tolist()


def assert_rate(count, trials, expected):
    expected = np.asarray(expected)
    assert (np.abs(count - trials * expected) <= 4 * np.sqrt(trials * expected * (1 - expected))).all()


@numba.njit
def raw_noise(seeds, given, threshold, drawn, normals, hits):
    state = load_xoshiro(WIDTH, seeds)
    for row in range(len(given) // 16):
        bits, state = random_bits(state)
        store(drawn, row, bits)
        first, second = normal_pair(load(WIDTH, given, row))
        store(normals[0], row, first)
        store(normals[1], row, second)
        store(hits, row, select(happens(load(WIDTH, given, row), threshold), bits | 1, 0))


def noise_from(given, seeds, probability=0.0):
    drawn, hits, normals = np.empty_like(given), np.empty_like(given), np.empty((2, len(given)), dtype=np.float32)
    raw_noise(seeds, given, threshold_of(probability)[()], drawn, normals, hits)
    return drawn, normals, hits != 0


def test_each_lane_is_xoshiro256_plus_plus(rng):
    def rotated(x, k):
        return (x << k | x >> 64 - k) % 2**64

    seeds = xoshiro_seeds(rng, WIDTH)
    s, expected = seeds[5::16].tolist(), []
    for _ in range(50):
        expected.append((rotated((s[0] + s[3]) % 2**64, 23) + s[0]) % 2**64)
        shifted = (s[1] << 17) % 2**64
        for target, source in ((2, 0), (3, 1), (1, 2), (0, 3)):
            s[target] ^= s[source]
        s[2], s[3] = s[2] ^ shifted, rotated(s[3], 45)
    assert noise_from(np.zeros(800, dtype=np.uint64), seeds)[0][5::16].tolist() == expected


def test_box_muller_is_right_out_to_seven_sigma(rng):
    u = np.append(np.exp2(rng.uniform(0, 40, 15_998)).astype(np.uint64), np.uint64([0, 2**40 - 1]))
    turn = rng.integers(2**24, size=len(u), dtype=np.uint64)
    normals = noise_from(u << np.uint64(24) | turn, xoshiro_seeds(rng, WIDTH))[1]
    angle = np.pi * (((turn | 1) / 2**24 + 0.5) % 1 - 0.5 + turn % 2)
    radius = np.sqrt(-2 * np.log((u + 0.5) / 2**40))
    assert radius.max() > 7.5
    assert_allclose(normals, radius * [np.cos(angle), np.sin(angle)], atol=2e-5)


def test_gaussian_noise_is_normal_and_independent(rng):
    code, words = uncoded(1000), np.zeros((128, 1000), dtype=np.uint64)
    noise = (channels.gaussian(code, words, 0.0, rng).astype(float) - 4) / np.sqrt(8)
    flat, power = noise.ravel(), 1.0
    for mean, variance in ((0, 1), (1, 2), (0, 15), (3, 96)):
        power = power * flat
        assert abs(power.mean() - mean) < 4 * np.sqrt(variance / flat.size)
    assert stats.kstest(flat[:500_000], "norm").pvalue > 1e-3
    for tail in (flat, -flat):
        assert_rate(np.array([(tail > x).sum() for x in (2, 3, 4, 4.5)]), flat.size, stats.norm.sf([2, 3, 4, 4.5]))
    for lag, values in product((1, 16, 1000), (flat, (flat**2 - 1) / np.sqrt(2))):
        assert abs(values[lag:] @ values[:-lag]) < 4 * np.sqrt(flat.size)


@pytest.mark.parametrize("probability", [1e-12, 3e-17, 0.3])
def test_a_probability_keeps_its_digits(probability, rng):
    edge = int(probability * 2**64)
    given = np.resize(np.uint64([0, edge - 2, edge + 1, 2**64 - 1]), 16)
    assert noise_from(given, xoshiro_seeds(rng, WIDTH), probability)[2].tolist() == [True, True, False, False] * 4


def test_faults_follow_their_priors(rng):
    priors = np.array([0, 1e-20, 1e-12, 1e-4, 0.01, 0.5, 0.9, 1])
    faults = unsliced(channels.random_faults(threshold_of(priors), 10_000, rng), 640_000)
    assert_rate(faults.sum(axis=0), len(faults), priors)


def test_codewords_are_uniform_and_erasures_hide_them(rng):
    words = channels.random_codewords(HAMMING, 100, rng)
    bits = unsliced(words, 6400)
    assert not HAMMING.syndrome(bits).any()
    assert_rate(np.unique(bits, axis=0, return_counts=True)[1], 6400, np.full(16, 1 / 16))
    for llrs in (channels.erasure(HAMMING, words, 1.0, rng), channels.symmetric(HAMMING, words, 0.5, rng)):
        assert not llrs.view(np.uint32).any()


def test_uncoded_bpsk_follows_erfc():
    decibels = np.array([-3, 0, 5, 9])
    rates = fixed(uncoded(203), ebn0_db=decibels)
    ber = special.erfc(10 ** (decibels / 20)) / 2
    assert_rate(rates.bit_errors, 203 * rates.frames, ber)
    assert_rate(rates.frame_errors, rates.frames, 1 - (1 - ber) ** 203)
    assert_array_equal(rates.undetected_errors, rates.frame_errors)


@pytest.mark.parametrize("punctured", [[], [0, 3]])
def test_repetition_gains_nothing_at_its_true_rate(punctured):
    rates = fixed(repetition(5, punctured=punctured), method=EXACT_ON_TREES, ebn0_db=[0, 3])
    assert_rate(rates.frame_errors, rates.frames, special.erfc(10 ** (rates.values / 20)) / 2)
    assert_array_equal(rates.mean_sweeps, 8)


def test_repetition_takes_a_majority_vote():
    flips = np.array([0, 1e-12, 0.1, 0.3, 0.5, 0.8, 1])
    rates = fixed(repetition(5), method=EXACT_ON_TREES, flip_probability=flips)
    assert_rate(rates.frame_errors, rates.frames, stats.binom.sf(2, 5, np.minimum(flips, 1 - flips)))


def test_a_bit_that_stays_erased_is_a_coin_toss():
    erasures = np.array([0, 0.2, 0.5, 1])
    rates = fixed(codes.Code(np.ones((1, 6))), erasure_probability=erasures)
    assert rates.bits_per_frame == 5
    assert_allclose(rates.ber, erasures * (1 - (1 - erasures) ** 5) / 2, atol=0.004)


def test_hamming_on_the_erasure_channel_matches_peeling():
    matrix, expected = HAMMING.matrix.toarray(), 0.0
    messages = np.array(list(product([0, 1], repeat=4)))
    for pattern in product([False, True], repeat=7):
        erased = np.array(pattern)
        while (alone := matrix[matrix @ erased.astype(int) == 1]).size:
            erased &= ~alone.any(axis=0)
        expected += 0.3 ** sum(pattern) * 0.7 ** (7 - sum(pattern)) * (messages & erased[:4]).any(axis=1).mean()
    rates = fixed(HAMMING, erasure_probability=0.3, method=EXACT_ON_TREES)
    assert_rate(rates.frame_errors, rates.frames, expected)


@pytest.mark.parametrize("method", [EXACT_ON_TREES, codes.OSD(), None])
def test_a_shot_fails_where_an_observable_is_wrong(method):
    # The last fault trips no check. It is never guessed, and matters only if an observable sees it.
    matrix, priors = np.hstack([repetition(3).matrix.toarray(), [[0], [0]]]), [0.1, 0.1, 0.1, 0.2]
    for observables, expected in (([[1, 0, 0, 0]], 0.028), (None, 1 - 0.972 * 0.8)):
        rates = fixed(codes.Code(matrix, priors=priors, observables=observables), 5000, method=method)
        assert (rates.channel, rates.values[0]) == ("mean_faults", 0.5)
        assert_rate(rates.frame_errors, rates.frames, expected)


def rates_of(bursts, bits_per_frame):
    rows = [Counts.of(wrong, wrong == 0, wrong) for wrong in bursts]
    about = {"channel": "ebn0_db", "values": np.arange(len(rows)), "min_errors": 1, "method": None, "seed": 0}
    return ErrorRates(
        **dict(zip(Counts._fields, np.array(rows).T, strict=True)), bits_per_frame=bits_per_frame, **about
    )


def test_frame_intervals_are_clopper_and_pearsons():
    rates = rates_of([7 * (np.arange(200) < errors) for errors in (0, 1, 60, 200)], 10)
    expected = [stats.binomtest(errors, 200).proportion_ci() for errors in (0, 1, 60, 200)]
    assert_allclose(np.transpose(rates.fer_interval), expected, rtol=1e-7)
    assert rates.ber_interval[1][0] == rates.fer_interval[1][0]
    assert ((rates.ber_interval[0] <= rates.ber) & (rates.ber <= rates.ber_interval[1])).all()


@pytest.mark.parametrize("fer", [0.001, 0.01, 0.2, 1])
def test_bit_intervals_cover_bursts_of_very_different_sizes(fer, rng):
    sizes, shares = [2, 20, 150], [0.6, 0.35, 0.05]
    bursts = rng.choice([0, *sizes], p=[1 - fer, *np.multiply(fer, shares)], size=(1000, 500))
    (low, high), ber = rates_of(bursts, 500).ber_interval, fer * np.dot(sizes, shares) / 500
    assert np.mean((low <= ber) & (ber <= high)) > 0.94
    assert fer < 1 or np.median(high / low) < 1.6


def test_intervals_cover_under_the_stopping_rule():
    # Each value has its own noise, and these are all but equal.
    rates = simulate(uncoded(8), flip_probability=0.005 + 1e-12 * np.arange(400), min_errors=20, rng=0, threads=1)
    for (low, high), truth in ((rates.fer_interval, 1 - 0.995**8), (rates.ber_interval, 0.005)):
        assert np.mean((low <= truth) & (truth <= high)) > 0.93


@pytest.mark.parametrize("frames", [1, 63, 64, 1000, 200_001])
def test_a_point_ends_at_min_errors_or_exactly_at_max_frames(frames):
    seen = []
    rates = simulate(HAMMING, ebn0_db=[-5, 30], max_frames=frames, progress=lambda *report: seen.append(report))
    assert rates.frames[1] == frames
    assert rates.frames[0] <= min(frames, 640)
    assert rates.hit_max_frames.tolist() == [frames < 1000, True]
    assert seen[-1][1:] == (frames, frames)
    assert all(done <= total for _, done, total in seen)


def test_counts_depend_only_on_the_seed_and_the_point():
    options = {"ebn0_db": [0, 3, 6], "min_errors": 300}
    first = simulate(HAMMING, threads=1, **options)
    options["rng"], expected = first.seed, counts(first)
    assert counts(simulate(HAMMING, threads=3, **options)) == expected
    with ThreadPoolExecutor(2) as pool:
        assert counts(simulate(HAMMING, executor=pool, **options)) == expected
    assert counts(simulate(HAMMING, **options | {"ebn0_db": [6, -0.0, 6]})) == [expected[n] for n in (2, 0, 2)]
    assert counts(simulate(HAMMING, **options | {"rng": first.seed + 1})) != expected


@pytest.mark.slow
def test_a_cluster_gives_the_same_counts(tmp_path):
    from distributed import LocalCluster

    options = {"ebn0_db": [2, 6], "rng": 1}
    expected = counts(simulate(HAMMING, **options))
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", local_directory=tmp_path, **quiet
    ) as cluster:
        assert counts(simulate(HAMMING, executor=cluster.scheduler_address, **options)) == expected


def test_a_checkpoint_resumes_and_extends(tmp_path, monkeypatch):
    def interrupt(_stage, done, _total):
        if done > 500:
            raise KeyboardInterrupt

    path, options = tmp_path / "run", {"ebn0_db": [4, 6]}
    with pytest.raises(KeyboardInterrupt):
        simulate(HAMMING, checkpoint=path, progress=interrupt, rng=5, **options)
    for limits in ({"max_frames": 1000}, {"max_frames": 1100}, {"min_errors": 400}, {"min_errors": 50}):
        expected = counts(simulate(HAMMING, rng=5, **options, **limits))
        assert counts(simulate(HAMMING, checkpoint=path, **options, **limits)) == expected

    sent, encode = [], channels.random_codewords
    monkeypatch.setattr(channels, "random_codewords", lambda *given: sent.append(given[1]) or encode(*given))
    simulate(HAMMING, checkpoint=path, min_errors=400, threads=1, **options)
    assert sent == [1, 1]


def test_a_checkpoint_refuses_another_run(tmp_path):
    path = tmp_path / "run"
    simulate(HAMMING, ebn0_db=0, rng=0, threads=1, checkpoint=path)
    before = path.read_text()
    for word, code, options in (
        ("code", codes.Code(HAMMING.matrix, punctured=[6]), {"ebn0_db": 0}),
        ("method", HAMMING, {"ebn0_db": 0, "method": codes.MinSum()}),
        ("channel", HAMMING, {"flip_probability": 0}),
        ("seed", HAMMING, {"ebn0_db": 0, "rng": 1}),
    ):
        with pytest.raises(ValueError, match=f"was made with {word}"):
            simulate(code, checkpoint=path, **options)
    assert path.read_text() == before
    path.write_text(before + json.dumps([1, [64, "many"]]) + "\n")
    with pytest.raises(cv.FormatError, match="damaged"):
        simulate(HAMMING, ebn0_db=0, checkpoint=path)


def test_an_interrupt_ends_slow_tasks_unfinished(monkeypatch):
    decode, reports, cancelled = codes.Decoder.decode, count(), SimpleQueue()

    def interrupted_decode(*arguments, progress, **options):
        def report(*words):
            if next(reports) == 5:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            progress(*words)

        try:
            return decode(*arguments, progress=report, **options)
        except CancelledError:
            cancelled.put(True)
            raise

    monkeypatch.setattr(codes.Decoder, "decode", interrupted_decode)
    with pytest.raises(KeyboardInterrupt):
        simulate(HAMMING, ebn0_db=0, method=codes.MinSum(max_sweeps=10**9, early_stop=False), threads=2)
    assert cancelled.get(timeout=60)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({}, ValueError, "needs a channel"),
        ({"ebn0_db": 1, "flip_probability": 0.1}, ValueError, "not ebn0_db and flip_probability"),
        ({"ebn0_db": [1, np.nan]}, ValueError, r"ebn0_db\[1\] is nan"),
        ({"ebn0_db": []}, ValueError, "ebn0_db must be"),
        ({"ebn0_db": "2"}, TypeError, "ebn0_db must hold"),
        ({"erasure_probability": 1.5}, ValueError, "erasure_probability is 1.5"),
        ({"ebn0_db": 1, "min_errors": 0}, ValueError, "min_errors"),
        ({"ebn0_db": 1, "max_frames": 1e6}, TypeError, "max_frames"),
        ({"ebn0_db": 1, "threads": 0}, ValueError, "threads"),
        ({"ebn0_db": 1, "code": codes.Code(np.eye(3))}, ValueError, "dimension 0"),
    ],
)
def test_bad_arguments_are_named(options, error, words):
    with pytest.raises(error, match=words):
        simulate(**{"code": HAMMING} | options)


def test_rates_as_a_table_and_a_picture(tmp_path):
    rates = pickle.loads(pickle.dumps(fixed(HAMMING, 2000, ebn0_db=[20, 0, 3])))
    assert_array_equal(rates.to_frame()["fer_high"], rates.fer_interval[1])
    assert "< 0.0018 at 20" in repr(rates)

    figure = rates.plot(label=r"_$\oops$")
    (ax,) = figure.axes
    lines = {line.get_gid(): line for line in ax.lines}
    assert_array_equal(lines["ber"].get_xydata(), np.transpose([[0, 3], rates.ber[1:]]))
    assert_array_equal(lines["limit"].get_xydata(), [[20, rates.fer_interval[1][0]]])
    fixed(HAMMING, 100, ebn0_db=30).plot("fer", ax=ax, label="clean")
    assert [text.get_text() for text in ax.get_legend().get_texts()][:3] == [r"_$\oops$", "clean", "FER"]
    figure.savefig(tmp_path / "rates.png")
    with pytest.raises(ValueError, match="against flip probability"):
        fixed(HAMMING, 100, flip_probability=0.1).plot(ax=ax)
    plt.close(figure)


NORMALISED = codes.MinSum(scale=0.825, max_sweeps=100)
PEELING = codes.MinSum(max_sweeps=50)


def published(data, curve, values):
    """Frames, bit errors and frame errors."""
    rows = csv.reader((data / "codes" / "curves" / f"{curve}.csv").read_text().splitlines()[1:])
    points = {float(row[0]): [float(cell) for cell in row[1:4]] for row in rows}
    return np.transpose([points[value] for value in values])


def assert_same_rate(errors, frames, their_errors, their_frames):
    spread = np.sqrt(1 / errors - 1 / frames + 1 / their_errors - 1 / their_frames)
    assert (np.abs(np.log(errors / frames * their_frames / their_errors)) < 3.5 * spread).all()


@pytest.mark.parametrize(
    ("curve", "method", "channel", "values"),
    [
        ("AWGN_N576_K288_flooding_SPA_i100_WiMAX", codes.SumProduct(), "ebn0_db", [1.0, 1.5, 2.0]),
        ("AWGN_N576_K288_hlayered_NMS_i100_WiMAX", NORMALISED, "ebn0_db", [1.0, 1.5, 2.25]),
        ("BSC_N576_K288_hlayered_NMS_i100_WiMAX", NORMALISED, "flip_probability", [0.08, 0.06]),
        ("BEC_N3000_K2400_peeling_i50_pureIRA", PEELING, "erasure_probability", [0.16, 0.15]),
    ],
)
def test_rates_match_aff3ct(curve, method, channel, values, data):
    frames, bit_errors, errors = published(data, curve, values)
    code = codes.read(
        data / "codes" / ("Peeling_PureIRA_2400_3000.alist" if method is PEELING else "WIMAX_288_576.alist")
    )
    rates = simulate(code, method=method, min_errors=200, rng=0, **{channel: values})
    assert_same_rate(rates.frame_errors, rates.frames, errors, frames)
    # AFF3CT's peeling counts every undecided bit as wrong, where we guess half of them.
    assert_allclose(rates.ber / rates.fer * code.k, bit_errors / errors / (1 + (method is PEELING)), rtol=0.3)


def test_aff3cts_min_sum_on_erasures_gains_from_its_tiny_guesses(data, rng):
    frames, _, errors = published(data, "BEC_N576_K288_hlayered_NMS_i100_WiMAX", [0.39])
    code = codes.read(data / "codes" / "WIMAX_288_576.alist")
    words = channels.random_codewords(code, 200, rng)
    llrs = channels.erasure(code, words, 0.39, rng)
    guesses = np.where(np.logical_xor.accumulate(llrs == 0, axis=1), np.float32(1e-5), np.float32(-1e-5))
    bits = codes.Decoder(code, NORMALISED).decode(np.where(llrs == 0, guesses, llrs)).bits
    assert_same_rate((bits != unsliced(words, len(bits)))[:, :288].any(axis=1).sum(), len(bits), errors, frames)

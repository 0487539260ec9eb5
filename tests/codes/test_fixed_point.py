"""Fixed-point min-sum against plain integer code, and against single precision."""

import math
import pickle

import numpy as np
import pytest

from cavity import codes
from cavity._simd.vectors import Width
from cavity.codes.decoders.fixed_point import engine

SCHEDULES = pytest.mark.parametrize("schedule", ["layered", "flooding"])
SMALL, LONG = codes.regular(60, 3, 5, rng=0), codes.regular(600, 3, 6, rng=0)
EIGHT = codes.MinSum(bits=8)


def noisy(code, frames, sigma, rng):
    words = code.encode(rng.integers(2, size=(frames, code.k)))
    return words, np.float32(2 * (1 - 2.0 * words + sigma * rng.normal(size=words.shape)) / sigma**2)


def decode(code, llrs, method=EIGHT, **options):
    return codes.Decoder(code, method, **options).decode(llrs)


def same(a, b):
    return all(np.array_equal(getattr(a, name), getattr(b, name)) for name in ("llrs", "valid", "sweeps"))


def plain_integers(matrix, steps, syndrome, method, offset):
    """Beliefs in the first step's units, for a code of at most 64 checks."""
    top, rows, unit = 2 ** (method.bits - 1) - 2, [np.flatnonzero(row) for row in matrix], 1
    beliefs, taken = steps.astype(int), np.zeros(matrix.shape, dtype=int)
    for sweep in range(1, method.max_sweeps + 1):
        before = beliefs if method.schedule == "layered" else beliefs.copy()
        for a, bits in enumerate(rows):
            cavities = before[bits] - taken[a, bits]
            for k, j in enumerate(bits):
                others = np.delete(cavities, k)
                size = max(min(np.abs(others).min(), top) - math.floor(offset / unit + 0.5), 0)
                size = min(max(math.floor(size * round(256 * method.scale) / 256 + 0.5), size > 0), top // 2)
                message = (-1) ** (int(syndrome[a]) + np.sum(others < 0)) * size
                change = np.clip(beliefs[j] + message - taken[a, j], -top, top) - beliefs[j]
                beliefs[j], taken[a, j] = beliefs[j] + change, taken[a, j] + change
        strong = np.mean([np.abs(beliefs[bits]).min() >= top // 2 for bits in rows]) > 0.5
        if sweep % 4 == 0 and sweep < method.max_sweeps and strong and unit < (4 if method.bits == 8 else 2):
            beliefs, taken, unit = beliefs >> 1 | beliefs & 1, taken >> 1 | taken & 1, 2 * unit
    return beliefs * unit


@SCHEDULES
@pytest.mark.parametrize(("bits", "typical"), [(6, 8), (7, 11), (8, 16)])
@pytest.mark.parametrize("options", [{}, {"scale": 1}, {"scale": 0.3}, {"offset": 0.5}])
def test_beliefs_equal_those_of_plain_integer_code(rng, schedule, bits, typical, options):
    method = codes.MinSum(bits=bits, schedule=schedule, max_sweeps=14, early_stop=False, **options)
    syndromes, step = SMALL.syndrome(rng.random((2, SMALL.n)) < [[0.03], [0.2]]), 0.25
    out = codes.Decoder(SMALL, method).decode_syndromes(syndromes, priors=1 / (1 + math.exp(typical * step)))
    for syndrome, llrs in zip(syndromes, out.llrs, strict=True):
        expected = plain_integers(SMALL.matrix.toarray(), np.full(60, typical), syndrome, method, method.offset / step)
        assert llrs == pytest.approx(expected * step, rel=1e-5)
    assert np.array_equal(out.errors, out.llrs < 0)
    assert np.array_equal(out.valid, (SMALL.syndrome(out.errors) == syndromes).all(axis=1))


@SCHEDULES
def test_first_beliefs_are_single_precision_s_to_a_few_steps(rng, schedule):
    llrs, options = noisy(SMALL, 50, 0.9, rng)[1], {"schedule": schedule, "max_sweeps": 1}
    fixed, single = (decode(SMALL, llrs, codes.MinSum(bits=bits, **options)).llrs for bits in (8, None))
    assert np.abs(fixed - single).mean() < 0.12


@SCHEDULES
def test_an_answer_depends_on_neither_batch_nor_threads_nor_lanes(rng, schedule, monkeypatch):
    method, llrs = codes.MinSum(bits=8, schedule=schedule, offset=0.3), noisy(LONG, 900, 0.8, rng)[1]
    llrs[::7, :40] *= np.inf
    llrs[::5] *= 3
    whole, order = decode(LONG, llrs, method, threads=1), rng.permutation(900)
    assert 0 < whole.valid.sum() < 900
    assert np.array_equal(decode(LONG, llrs[order], method, threads=3).llrs, whole.llrs[order])
    assert same(decode(LONG, llrs.astype(float), method), whole)
    assert all(np.array_equal(decode(LONG, llrs[frame], method).llrs, whole.llrs[frame]) for frame in range(15))
    for lanes in (16, 32, 64):
        monkeypatch.setattr(engine, "byte_width", lambda lanes=lanes: Width(lanes))
        assert same(decode(LONG, llrs, method), whole)


def test_shared_priors_act_as_a_row_for_each_shot_and_leave_no_trace(rng):
    priors, decoder = rng.uniform(1e-4, 0.1, SMALL.n), pickle.loads(pickle.dumps(codes.Decoder(SMALL, EIGHT)))
    shots, llrs = SMALL.syndrome(rng.random((200, SMALL.n)) < priors), noisy(SMALL, 99, 0.8, rng)[1]
    shared, own = (decoder.decode_syndromes(shots, priors=given) for given in (priors, np.tile(priors, (200, 1))))
    assert same(shared, own)
    assert same(decoder.decode(llrs), decode(SMALL, llrs))


@pytest.mark.parametrize(
    "channel",
    [
        {"ebn0_db": 2.0},
        {"flip_probability": 0.06},
        {"erasure_probability": 0.4},
        {"ebn0_db": 10.0, "modulation": "256-qam"},
    ],
)
def test_error_rates_are_close_to_single_precision_s(channel):
    options = {"max_frames": 3000, "min_errors": 3000, "rng": 0, "threads": 1, **channel}
    fixed, single = (codes.simulate(LONG, method=codes.MinSum(bits=bits), **options).fer[0] for bits in (8, None))
    assert 0.01 < single < 0.7
    assert fixed == pytest.approx(single, rel=0.15)


@pytest.mark.parametrize("gain", [1e-25, 1e-3, 0.1, 10, 100, 1e4, 1e20])
def test_the_units_of_the_llrs_do_not_matter(rng, gain):
    words, llrs = noisy(LONG, 200, 0.7, rng)
    assert np.array_equal(decode(LONG, llrs * np.float32(gain)).bits, words)


@pytest.mark.parametrize("huge", [50, 1e3, 1e300])
def test_stand_ins_for_known_and_erased_bits_do_not_set_the_step(rng, huge):
    words, llrs = noisy(LONG, 300, 1.05, rng)
    llrs = llrs.astype(float)
    llrs[:, :240], llrs[:, 240:300] = huge * (1 - 2.0 * words[:, :240]), 1e-300 * rng.normal(size=(300, 60))
    fixed, single = (decode(LONG, llrs, codes.MinSum(bits=bits)) for bits in (8, None))
    assert np.isfinite(fixed.llrs).all()
    assert fixed.valid.sum() >= single.valid.sum() - 6 > 200


@SCHEDULES
@pytest.mark.parametrize("sigma", [0.05, 0.45])
def test_saturated_beliefs_do_not_erode_at_high_column_weight(rng, schedule, sigma):
    code = codes.regular(480, 12, 24, rng=0)
    words, llrs = noisy(code, 64, sigma, rng)
    out = decode(code, llrs, codes.MinSum(bits=8, schedule=schedule, max_sweeps=60, early_stop=False, scale=0.6))
    assert np.array_equal(out.bits, words)


def test_saturation_leaves_no_error_floor(data):
    # With a step that never doubles, six bits fail on about 60 of these frames.
    code, options = codes.read(data / "codes/WIMAX_1440.720.alist"), {"max_frames": 40_000, "rng": 0, "threads": 1}
    assert codes.simulate(code, method=codes.MinSum(bits=6), flip_probability=0.05, **options).frame_errors < 6


@SCHEDULES
def test_known_bits_stay_known_whatever_the_checks_say(rng, schedule):
    llrs, known = rng.normal(size=(200, SMALL.n)) * 1e6, rng.random((200, SMALL.n)) < rng.random((200, 1))
    llrs[known] *= np.inf
    out = decode(SMALL, llrs, codes.MinSum(bits=8, schedule=schedule, max_sweeps=300))
    assert np.array_equal(out.llrs[known], llrs[known])
    assert np.array_equal(out.bits[known], llrs[known] < 0)


def test_certainty_does_not_fade_along_a_chain_and_overrules_any_finite_llr():
    chain, llrs = codes.Code(np.eye(300)[1:] + np.eye(300)[:-1]), np.r_[-np.inf, np.zeros(298), 1e300]
    assert (decode(chain, llrs, codes.MinSum(bits=8, offset=2.0)).llrs == -np.inf).all()
    assert decode(codes.Code([[1, 0]]), [-1e9, -1e9]).bits.tolist() == [0, 1]


def test_the_ends_of_the_range():
    llrs = decode(codes.Code(np.zeros((1, 8))), [2, -2, 2, 1e300, -1e9, 1e-300, -5e-324, -0.0]).llrs
    assert llrs.tolist() == [2, -2, 2, 126 / 8, -126 / 8, 1 / 8, -1 / 8, 0]
    assert not decode(SMALL, np.zeros(SMALL.n)).llrs.any()


def test_empty_batches_and_checks():
    assert decode(SMALL, np.zeros((0, SMALL.n))).bits.shape == (0, SMALL.n)
    assert decode(codes.Code(np.zeros((0, 2))), [1.0, -1.0]).bits.tolist() == [0, 1]
    decoder = codes.Decoder(codes.Code([[1, 1], [1, 1], [0, 0]], priors=[0.1, 0.2]), EIGHT)
    assert decoder.decode_syndromes([[1, 1, 0], [1, 0, 0], [0, 0, 1]]).valid.tolist() == [True, False, False]


def test_bad_input_is_named_and_spoils_nothing(rng):
    decoder, llrs = codes.Decoder(SMALL, EIGHT), noisy(SMALL, 200, 0.8, rng)[1]
    bad, shots = llrs.copy(), np.zeros((200, SMALL.checks), dtype=np.uint8)
    bad[150, 59], shots[150, -1] = np.nan, 2
    with pytest.raises(ValueError, match=r"llrs\[150, 59\] is nan"):
        decoder.decode(bad)
    with pytest.raises(ValueError, match=r"syndromes\[150, 35\] is 2"):
        decoder.decode_syndromes(shots, priors=0.1)
    assert same(decoder.decode(llrs), decode(SMALL, llrs))


@pytest.mark.parametrize("bits", [0, 5, 9, 16, True, "8"])
def test_other_widths_are_refused(bits):
    with pytest.raises(ValueError, match="bits must be 6, 7 or 8"):
        codes.MinSum(bits=bits)


def test_only_fixed_point_names_its_bits():
    released = "MinSum(schedule='layered', max_sweeps=50, early_stop=True, scale=0.8, offset=0.0"
    assert (repr(codes.MinSum()), repr(codes.MinSum(bits=np.int64(8)))) == (f"{released})", f"{released}, bits=8)")


def test_it_serves_osd_with_small_priors(rng):
    errors = rng.random((300, SMALL.n)) < 0.06
    fixed, single = (
        codes.Decoder(SMALL, codes.OSD(bp=codes.MinSum(bits=bits))).decode_syndromes(
            SMALL.syndrome(errors), priors=1e-4
        )
        for bits in (8, None)
    )
    assert fixed.valid.all()
    assert (fixed.errors != errors).any(axis=1).sum() <= (single.errors != errors).any(axis=1).sum() + 5

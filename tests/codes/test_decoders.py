"""The decoders against the general engine, plain reference code, enumeration and the `ldpc` package."""

import itertools
import json
import math
import pickle

import numpy as np
import pytest

import cavity as cv
from cavity import codes

PLAIN = [kind(schedule=s) for kind in (codes.SumProduct, codes.MinSum) for s in ("flooding", "layered")]
METHODS = [*PLAIN, codes.OSD(order=0), codes.OSD(order=5), codes.Relay(legs=8)]
SMALL = codes.regular(60, 3, 5, rng=0)


def noisy(code, frames, sigma, rng):
    words = code.encode(rng.integers(2, size=(frames, code.k)))
    return words, 2 * (1 - 2.0 * words + sigma * rng.normal(size=words.shape)) / sigma**2


@pytest.mark.parametrize("sweeps", [1, 2, 6])
@pytest.mark.parametrize(("ours", "general"), [("flooding", "parallel"), ("layered", "sequential")])
@pytest.mark.parametrize("gain", [0.01, 1, 8])
def test_beliefs_equal_the_general_engine_s(rng, ours, general, sweeps, gain):
    matrix = rng.random((20, 37)) < 0.12
    code, llrs = codes.Code(matrix[matrix.sum(axis=1) > 1]), gain * rng.normal(0.3, 1.5, 37)
    llrs[:3] = 0, math.inf, -math.inf
    post = cv.infer(code.model(llrs), method=cv.BP(schedule=general, tol=0, max_sweeps=sweeps))
    out = codes.Decoder(code, codes.SumProduct(schedule=ours, max_sweeps=sweeps, early_stop=False)).decode(llrs)
    with np.errstate(divide="ignore"):
        expected = np.log(post.marginals[:, 0] / post.marginals[:, 1])
    assert np.clip(out.llrs, -70, 70) == pytest.approx(np.clip(expected, -70, 70), rel=1e-4, abs=2e-5)
    assert out.sweeps == sweeps


def plain_min_sum(matrix, llrs, syndrome, method):
    messages, rows = np.zeros(matrix.shape), [np.flatnonzero(row) for row in matrix]
    for _ in range(method.max_sweeps):
        before = llrs + messages.sum(axis=0)
        for a, bits in enumerate(rows):
            cavities = ((llrs + messages.sum(axis=0)) if method.schedule == "layered" else before)[bits] - messages[
                a, bits
            ]
            for k, j in enumerate(bits):
                others = np.delete(cavities, k)
                size = method.scale * max(np.abs(others).min() - method.offset, 0)
                messages[a, j] = (1 - 2 * syndrome[a]) * np.prod(np.sign(others)) * size
    return llrs + messages.sum(axis=0)


@pytest.mark.parametrize("schedule", ["flooding", "layered"])
@pytest.mark.parametrize("options", [{"scale": 1}, {}, {"offset": 0.4}, {"scale": 0.9, "offset": 0.2}])
def test_min_sum_follows_its_definition(rng, schedule, options):
    method = codes.MinSum(schedule=schedule, max_sweeps=5, early_stop=False, **options)
    priors, syndrome = rng.random(SMALL.n), rng.integers(2, size=SMALL.checks)
    expected = plain_min_sum(SMALL.matrix.toarray(), np.log(1 / priors - 1), syndrome, method)
    assert codes.Decoder(SMALL, method).decode_syndromes(syndrome, priors=priors).llrs == pytest.approx(
        expected, abs=1e-4
    )


def test_relay_s_first_leg_is_min_sum_with_memory(rng):
    matrix, llrs, syndrome = SMALL.matrix.toarray(), rng.uniform(1, 3, SMALL.n), rng.integers(2, size=SMALL.checks)
    beliefs, messages = llrs, np.zeros(matrix.shape)
    for _ in range(4):
        cavities = np.where(matrix, beliefs - messages, np.inf)
        for a, j in zip(*np.nonzero(matrix), strict=True):
            others = np.delete(cavities[a], j)
            messages[a, j] = (1 - 2 * syndrome[a]) * np.prod(np.sign(others)) * np.abs(others).min()
        beliefs = 0.7 * llrs + 0.3 * beliefs + messages.sum(axis=0)
    decoder = codes.Decoder(SMALL, codes.Relay(first_sweeps=4, first_strength=0.3, legs=0))
    assert decoder.decode_syndromes(syndrome, priors=1 / (1 + np.exp(llrs))).llrs == pytest.approx(beliefs, abs=1e-4)


@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_a_frame_s_answer_is_its_own(rng, method):
    code = codes.regular(202, 3, 6, rng=1)
    words, llrs = noisy(code, 900, 0.8, rng)
    llrs[::7, ::3], llrs[::11] = 0, np.where(words[::11], -np.inf, np.inf)
    given, decoder = llrs.copy(), codes.Decoder(code, method, threads=1)
    whole, order = decoder.decode(llrs), rng.permutation(len(llrs))
    shuffled = pickle.loads(pickle.dumps(codes.Decoder(code, method, threads=3))).decode(llrs[order])
    for name in ("bits", "llrs", "valid", "sweeps"):
        assert np.array_equal(getattr(whole, name)[order], getattr(shuffled, name))
        assert all(np.array_equal(getattr(whole, name)[n], getattr(decoder.decode(llrs[n]), name)) for n in (0, 5, 899))
    assert np.array_equal(decoder.decode(llrs, keep_llrs=False).bits, whole.bits)
    assert np.array_equal(whole.valid, ~code.syndrome(whole.bits).any(axis=1))
    assert 0.6 < (whole.bits == words).all(axis=1).mean() < 1
    assert np.array_equal(llrs, given)


@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_extreme_input_gives_no_nan_and_no_false_validity(rng, method):
    values = [0, -0.0, 1e-320, 1e-30, 1, -3, 80, -1e5, 1e38, -1e300, math.inf, -math.inf]
    for _ in range(15):
        m, n = rng.integers(0, 9), rng.integers(1, 20)
        code = codes.Code(rng.random((m, n)) < 0.3, priors=rng.choice([0, 1, 1e-20, 0.5, 0.9, 0.1], n))
        decoder, llrs, shots = codes.Decoder(code, method), rng.choice(values, (20, n)), rng.integers(2, size=(20, m))
        out, found = decoder.decode(llrs), decoder.decode_syndromes(shots)
        assert not np.isnan(out.llrs).any()
        assert not np.isnan(found.llrs).any()
        assert np.array_equal(out.valid, ~code.syndrome(out.bits).any(axis=1))
        assert np.array_equal(found.valid, (code.syndrome(found.errors) == shots).all(axis=1))
        assert np.array_equal(out.bits[np.isinf(llrs)], llrs[np.isinf(llrs)] < 0)
        assert not found.errors[:, code.priors == 0].any()
        assert found.errors[:, code.priors == 1].all()


@pytest.mark.parametrize("method", PLAIN, ids=repr)
def test_erasures_are_peeled_and_the_rest_stay_erased(rng, method):
    words, matrix = SMALL.encode(rng.integers(2, size=(40, SMALL.k))), SMALL.matrix.toarray()
    erased = rng.random(words.shape) < 0.55
    decoder = codes.Decoder(SMALL, type(method)(schedule=method.schedule, early_stop=False))
    out = decoder.decode(np.where(erased, 0, np.where(words, -np.inf, np.inf)))
    for _ in range(60):
        erased &= (erased.astype(int) @ matrix.T == 1) @ matrix == 0
    assert np.array_equal(out.llrs == 0, erased)
    assert np.array_equal(out.bits[~erased], words[~erased])


@pytest.mark.parametrize("seed", range(25))
def test_osd_is_maximum_likelihood_where_it_can_try_everything(seed):
    rng = np.random.default_rng(seed)
    code = codes.Code(rng.random((8, 9)) < 0.4, priors=rng.uniform(0.02, 0.8, 9))
    errors = np.array(list(itertools.product([0, 1], repeat=9)))
    costs, shots = errors @ np.log(1 / code.priors - 1), rng.integers(2, size=(12, 8))
    found = codes.Decoder(code, codes.OSD(order=10**12)).decode_syndromes(shots)
    for shot, error, valid in zip(shots, found.errors, found.valid, strict=True):
        matching = (code.syndrome(errors) == shot).all(axis=1)
        assert valid == matching.any()
        if valid and code.k <= 2:
            assert error @ np.log(1 / code.priors - 1) == pytest.approx(costs[matching].min(), abs=1e-5)


@pytest.mark.parametrize(("order", "name"), [(0, "osd_0"), (6, "osd_cs")])
def test_osd_finds_ldpc_s_solutions(rng, order, name):
    import ldpc

    # More than 512 checks, so that a column takes two vectors.
    code, priors = codes.regular(1200, 3, 6, rng=0), rng.uniform(0.03, 0.1, 1200)
    shots, matrix = code.syndrome(rng.random((10, 1200)) < priors), code.matrix.toarray()
    theirs = ldpc.BpOsdDecoder(
        matrix, error_channel=[*priors], max_iter=2, bp_method="ps", osd_method=name, osd_order=order
    )
    ours = codes.Decoder(code, codes.OSD(order=order, bp=codes.SumProduct(max_sweeps=2)))
    costs = np.log(1 / priors - 1)
    found, expected = (
        ours.decode_syndromes(shots, priors=priors).errors @ costs,
        [theirs.decode(s) @ costs for s in shots],
    )
    # `ldpc` weighs a solution by ln(1/p), so among the same candidates ours can only be likelier.
    assert (found <= np.add(expected, 1e-3)).all()
    assert np.isclose(found, expected).mean() >= 0.7


def test_an_impossible_syndrome_costs_relay_few_legs():
    ring = codes.Code(np.eye(5, dtype=int) + np.roll(np.eye(5, dtype=int), 1, axis=1), priors=0.1)
    found = codes.Decoder(ring, codes.Relay()).decode_syndromes([[1, 0, 0, 0, 0], [1, 1, 0, 0, 0]])
    assert (found.valid.tolist(), found.sweeps[0]) == ([False, True], 381)
    assert codes.Decoder(ring, codes.Relay()).decode([math.inf, -math.inf, 1, 1, 1]).sweeps == 381
    priors = [[0.1, 0, 0.1, 0, 0.1], [0.1] * 5]
    assert codes.Decoder(ring, codes.Relay()).decode_syndromes([[1, 1, 0, 0, 0]] * 2, priors=priors).sweeps[0] == 381
    cut = codes.Decoder(ring, codes.Relay()).decode_syndromes([1, 1, 0, 0, 0], priors=[0.1, 0, 0.1, 0, 0.1])
    assert (cut.valid, cut.sweeps) == (False, 381)


def test_the_reported_cases(data, tmp_path):
    listed = json.loads((data / "cases.json").read_text())
    for case in (case for case in listed if case["model_format"] == "alist"):
        (tmp_path / "h.alist").write_text(case["model"])
        code = codes.Code(codes.read(tmp_path / "h.alist").matrix, priors=case["query"]["priors"])
        syndrome, expected = list(case["evidence"].values()), case["expected"]
        post = cv.infer(code.model(syndrome=syndrome))
        assert [post.log_z, *post.marginals[:, 1]] == pytest.approx([expected["ln_p_syndrome"], *expected["p_flip"]])
        for method in METHODS:
            assert np.isfinite(codes.Decoder(code, method).decode_syndromes(syndrome).llrs).all()
        for order, bp in itertools.product((1, 12), PLAIN):
            found = codes.Decoder(code, codes.OSD(order=order, bp=bp)).decode_syndromes(syndrome)
            assert found.errors.tolist() in expected["ml_errors"], case["id"]


def test_relay_and_osd_beat_plain_bp_on_a_bicycle_code(data):
    code = codes.read(data / "qec/bb_72_12_6_memory_Z_p0.003.basis_only.dem")
    faults = np.random.default_rng(0).random((400, code.n)) < code.priors
    shots, truth = code.syndrome(faults), faults @ code.observables.T.astype(int) % 2

    def failures(method):
        return (codes.Decoder(code, method).decode_syndromes(shots).observables != truth).any(axis=1).sum()

    assert 2 * max(failures(codes.Relay()), failures(codes.OSD())) < failures(
        codes.MinSum(schedule="flooding", scale=1)
    )


def test_punctured_bits_may_be_left_out_and_a_batch_may_be_empty(rng):
    code = codes.Code(SMALL.matrix, punctured=[3, 8])
    decoder, llrs = codes.Decoder(code), noisy(code, 5, 0.5, rng)[1] * ~code.punctured
    assert np.array_equal(decoder.decode(llrs[:, ~code.punctured]).llrs, decoder.decode(llrs).llrs)
    for method in METHODS:
        assert codes.Decoder(code, method).decode(np.empty((0, 60))).bits.shape == (0, 60)
        assert codes.Decoder(code, method).decode_syndromes(np.empty((0, 36)), priors=0.1).errors.shape == (0, 60)


@pytest.mark.parametrize("method", [codes.MinSum(), codes.OSD()])
def test_bad_input_is_refused_and_leaves_nothing_behind(rng, method):
    decoder, (_, llrs) = codes.Decoder(SMALL, method), noisy(SMALL, 40, 0.7, rng)
    before, spoilt = decoder.decode(llrs), llrs.copy()
    spoilt[33, 59] = math.nan
    for call, complaint in [
        (lambda: decoder.decode(spoilt), r"llrs\[33, 59\] is nan"),
        (lambda: decoder.decode(llrs[:, 1:]), r"shape \(60,\) or \(frames, 60\)"),
        (lambda: decoder.decode(llrs > 0), "not Booleans"),
        (lambda: decoder.decode_syndromes([0] * 36), "priors are needed"),
        (lambda: decoder.decode_syndromes([2] * 36, priors=0.1), r"syndromes\[0\] is 2"),
        (lambda: decoder.decode_syndromes([0] * 35, priors=0.1), r"shape \(36,\)"),
        (lambda: decoder.decode_syndromes([0] * 36, priors=-0.1), "from 0 to 1"),
        (lambda: decoder.decode_syndromes([0] * 36, priors=np.zeros((2, 60))), "2 rows"),
        (lambda: codes.Decoder(SMALL, cv.BP()), "method must be"),
        (lambda: codes.MinSum(scale=0), "scale"),
        (lambda: codes.SumProduct(schedule="serial"), "schedule"),
        (lambda: codes.OSD(order=-1), "order"),
        (lambda: codes.Relay(strengths=(0.5, 0.1)), "strengths"),
    ]:
        with pytest.raises((ValueError, TypeError), match=complaint):
            call()
    assert np.array_equal(decoder.decode(llrs).llrs, before.llrs)


def test_signs_and_certainty_survive_single_precision():
    chain = codes.Code(np.eye(1000, dtype=int)[:-1] + np.eye(1000, dtype=int)[1:])
    assert codes.Decoder(chain, codes.MinSum(scale=0.5)).decode([-math.inf] + [0] * 999).bits.all()
    assert codes.Decoder(chain).decode([-1e-50] * 1000).bits.all()
    assert not np.signbit(codes.Decoder(chain, codes.MinSum()).decode([-0.0] * 1000).llrs).any()


def test_osd_never_gives_up_a_solution_for_a_known_bit():
    code = codes.Code([[0, 0, 1, 1, 0, 0, 1], [0, 1, 1, 1, 1, 0, 1], [1, 1, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 0, 1]])
    assert codes.Decoder(code, codes.OSD()).decode(1e9 * np.array([-1, -1, math.inf, -1, -1, 1, 1])).valid


@pytest.mark.parametrize("method", METHODS, ids=str)
@pytest.mark.parametrize("frames", [1, 40])
def test_any_layout_of_the_input_gives_the_same_answer(rng, method, frames):
    decoder, llrs = codes.Decoder(SMALL, method), noisy(SMALL, frames, 0.8, rng)[1].astype(np.float32)
    for other in (np.asfortranarray(llrs), llrs.astype(">f4"), llrs.astype(float), llrs.repeat(2, axis=1)[:, ::2]):
        assert np.array_equal(decoder.decode(other).llrs, decoder.decode(llrs).llrs)
    shots, priors = SMALL.syndrome(rng.random(llrs.shape) < 0.05), rng.uniform(0.01, 0.2, llrs.shape)
    expected = decoder.decode_syndromes(shots, priors=priors).llrs
    for other in (np.asfortranarray(shots), shots.astype(bool), shots.repeat(2, axis=1)[:, ::2]):
        assert np.array_equal(decoder.decode_syndromes(other, priors=np.asfortranarray(priors)).llrs, expected)
    assert all(given.flags.writeable for given in (llrs, shots, priors))

    wrong = shots.copy()
    wrong[-1, 5] = 2
    with pytest.raises(ValueError, match=rf"syndromes\[{frames - 1}, 5\] is 2"):
        decoder.decode_syndromes(wrong, priors=priors)
    assert np.array_equal(decoder.decode_syndromes(shots, priors=priors).llrs, expected)

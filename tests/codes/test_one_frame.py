"""A frame that has all the lanes to itself gets, to the last bit, the answer that it gets in one lane."""

import pickle

import numpy as np
import pytest

from cavity import codes
from cavity.codes.decoders import alone, lanes, layout

PLAIN = [
    kind(schedule=schedule, **options)
    for schedule in ("flooding", "layered")
    for kind, options in [
        (codes.SumProduct, {"max_sweeps": 12}),
        (codes.SumProduct, {"max_sweeps": 5, "early_stop": False}),
        (codes.MinSum, {"max_sweeps": 12}),
        (codes.MinSum, {"max_sweeps": 5, "early_stop": False, "offset": 0.3, "scale": 0.9}),
    ]
]
RELAYS = [
    codes.Relay(first_sweeps=4, legs=legs, leg_sweeps=3, solutions=solutions, scale=scale)
    for legs, solutions, scale in [(0, 1, 1.0), (6, 2, 0.9), (30, 5, 1.0)]
]


@pytest.fixture(autouse=True)
def on_any_code(monkeypatch):
    """Small and dense codes would otherwise stay in one lane."""
    monkeypatch.setattr(layout, "_MIN_SUM_COST", 1e-3)
    monkeypatch.setattr(layout, "_SUM_PRODUCT_COST", 1e-3)


def in_one_lane(code, method):
    decoder = codes.Decoder(code, method, threads=1)
    decoder._engine._alone = None
    return decoder


def irregular(rng):
    checks, n = rng.integers(1, 70), rng.integers(2, 130)
    matrix = rng.random((checks, n)) < 5 / n * rng.exponential(size=(checks, 1)) * rng.exponential(size=n)
    matrix[rng.random(checks) < 0.1] = matrix[:, rng.random(n) < 0.1] = False
    matrix[0, 0] = True
    return codes.Code(matrix, observables=rng.random((2, n)) < 0.3)


def fields(out, pick=...):
    names = ("bits",) if hasattr(out, "bits") else ("errors", "observables")
    return [np.asarray(getattr(out, name))[pick].tobytes() for name in (*names, "llrs", "valid", "sweeps")]


@pytest.mark.parametrize("method", [*PLAIN, *RELAYS])
def test_frames_of_llrs(rng, method):
    for trial in range(12):
        code = irregular(rng)
        llrs = rng.normal(1.5, 1.5, (6, code.n)) * np.array([1e-25, 0.1, 1, 1, 30, 1e30])[:, None]
        llrs[3] = llrs[3].round()
        special = rng.random(llrs.shape) < 0.1 * (trial % 3)
        llrs[special] = rng.choice([0.0, -0.0, np.inf, np.inf, -np.inf], special.sum())
        llrs = llrs.astype([np.float32, np.float64][trial % 2])
        expected, decoder = in_one_lane(code, method).decode(llrs), codes.Decoder(code, method)
        assert decoder._engine._alone is not None
        for pick in (*range(6), slice(1, 4)):
            assert fields(decoder.decode(llrs[pick])) == fields(expected, pick)


@pytest.mark.parametrize("method", [*PLAIN, *RELAYS])
def test_syndromes_with_priors_for_each_shot(rng, monkeypatch, method):
    for trial in range(12):
        # With one sweep to a call of the kernel, a frame is taken up again at every point of its legs.
        monkeypatch.setattr(lanes, "_EDGES_IN_A_CALL", 1 << 22 if trial % 2 else 0)
        code = irregular(rng)
        priors = rng.choice([0.0, 1.0, 0.5, 0.02, 0.1, 0.2], (20, code.n), p=[0.05, 0.02, 0.03, 0.3, 0.3, 0.3])
        priors[::2] **= rng.uniform(1, 2, code.n)
        shots = code.syndrome(rng.random(priors.shape) < priors)
        shots[::3] ^= rng.random(code.checks) < 0.1
        expected, decoder = (
            in_one_lane(code, method).decode_syndromes(shots, priors=priors),
            codes.Decoder(code, method),
        )
        for pick in (*range(5), slice(5, 8), slice(8, 14), slice(None)):
            assert fields(decoder.decode_syndromes(shots[pick], priors=priors[pick])) == fields(expected, pick)


def test_relay_s_stragglers_go_on_alone(monkeypatch, data):
    code = codes.read(data / "qec/bb_144_12_12_memory_Z_p0.003.basis_only.dem.gz")
    shots, method = code.syndrome(np.random.default_rng(1).random((24, code.n)) < code.priors), codes.Relay(legs=12)
    taken_over, decode = [], alone.Alone.decode
    monkeypatch.setattr(alone.Alone, "decode", lambda *args: taken_over.append(args[3]) or decode(*args))
    expected = fields(in_one_lane(code, method).decode_syndromes(shots))
    assert not taken_over
    assert fields(codes.Decoder(code, method, threads=1).decode_syndromes(shots)) == expected
    assert taken_over


def test_relay_gives_an_impossible_syndrome_up_at_the_same_sweep():
    code, shot = codes.Code([[1, 1, 0], [0, 1, 1], [1, 0, 1]], priors=0.1), np.array([1, 0, 0])
    out = codes.Decoder(code, codes.Relay()).decode_syndromes(shot)
    assert (out.valid, out.sweeps) == (False, 80 + 5 * 60 + 1)
    assert fields(out) == fields(in_one_lane(code, codes.Relay()).decode_syndromes(shot))


@pytest.mark.parametrize("shape", [(0, 5), (3, 5), (3, 0), (0, 0)])
@pytest.mark.parametrize("method", [codes.MinSum(), codes.SumProduct(), codes.Relay(legs=2)])
def test_codes_without_edges(shape, method):
    out = codes.Decoder(codes.Code(np.zeros(shape)), method).decode(-np.ones(shape[1]))
    assert out.valid
    assert out.bits.tolist() == [1] * shape[1]


@pytest.mark.parametrize("method", [codes.MinSum(), codes.Relay(legs=3)])
def test_bad_input_is_named_and_leaves_nothing_behind(rng, method):
    code = codes.Code(codes.regular(60, 3, 5, rng=0).matrix, priors=0.05)
    decoder, shot = codes.Decoder(code, method), code.syndrome(rng.random(60) < 0.05)
    expected = fields(decoder.decode_syndromes(shot))
    for place in (0, 17, 35):
        with pytest.raises(ValueError, match=rf"syndromes\[{place}\] is 2"):
            decoder.decode_syndromes(np.where(np.arange(36) == place, 2, shot).astype(np.uint8))
        with pytest.raises(ValueError, match=rf"llrs\[{place}\] is nan"):
            decoder.decode(np.where(np.arange(60) == place, np.nan, 1.0))
    for same in (shot.astype(bool), shot.tolist(), shot.repeat(2)[::2]):
        assert fields(pickle.loads(pickle.dumps(decoder.decode_syndromes(same)))) == expected


def test_a_long_frame_reports_progress(monkeypatch):
    monkeypatch.setattr(lanes, "_EDGES_IN_A_CALL", 0)
    stages, decoder = [], codes.Decoder(codes.regular(60, 3, 5, rng=0), codes.MinSum(max_sweeps=9, early_stop=False))
    decoder.decode(np.ones(60), progress=lambda stage, *_: stages.append(stage))
    assert stages.count("decoding") >= 8

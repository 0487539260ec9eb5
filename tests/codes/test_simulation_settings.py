"""What a simulation's checkpoint records, and which calls resume it."""

import json
from functools import partial

import pytest

from cavity import codes
from cavity.codes.simulation import run

CODE = codes.regular(60, 3, 5, rng=0)
QUANTUM = codes.Code([[1, 1, 0], [0, 1, 1]], priors=0.1, observables=[[1, 0, 0]])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.jsonl"


@pytest.fixture
def simulate(path):
    return partial(codes.simulate, max_frames=64, min_errors=10**6, rng=0, threads=1, checkpoint=path)


def settings(path):
    return json.loads(path.read_text().splitlines()[0])["settings"]


def test_bpsk_without_a_window_adds_no_setting(simulate, path):
    rates = simulate(CODE, ebn0_db=1, modulation="BPSK")
    assert list(settings(path)) == ["job", "code", "method", "channel"]
    assert (rates.modulation, "modulation" in rates.columns) == ("bpsk", False)
    with pytest.raises(ValueError, match="without modulation 'qpsk'"):
        simulate(CODE, ebn0_db=1, modulation="qpsk")


def test_a_modulation_resumes_under_any_spelling(simulate):
    simulate(CODE, ebn0_db=3, modulation="16QAM")
    resumed = simulate(CODE, ebn0_db=3, modulation="qam-16", max_frames=500)
    fresh = simulate(CODE, ebn0_db=3, modulation="16-qam", max_frames=500, checkpoint=None, threads=2)
    assert resumed.bit_errors == fresh.bit_errors
    with pytest.raises(ValueError, match="with modulation '16-qam'"):
        simulate(CODE, ebn0_db=3)


@pytest.mark.parametrize(
    ("code", "earlier"),
    [(QUANTUM, codes.Relay()), (codes.Code(CODE.matrix, priors=0.05), codes.SumProduct(schedule="layered"))],
)
def test_a_checkpoint_of_the_earlier_default_goes_on_with_it(simulate, monkeypatch, code, earlier):
    simulate(code, method=earlier)
    monkeypatch.setattr(run, "Decoder", lambda code, method, **rest: codes.Decoder(code, method or codes.OSD(), **rest))
    resumed = simulate(code, max_frames=500)
    assert resumed.method == earlier
    assert resumed.sweeps == simulate(code, method=earlier, max_frames=500, checkpoint=None).sweeps
    assert simulate(code, checkpoint=None).method == codes.OSD()
    with pytest.raises(ValueError, match="was made with method"):
        simulate(code, method=codes.OSD())


def test_a_checkpoint_of_another_method_still_needs_it_named(simulate):
    simulate(QUANTUM, method=codes.Relay(legs=2))
    with pytest.raises(ValueError, match="was made with method"):
        simulate(QUANTUM)


def test_a_window_reaches_the_decoder_and_the_settings(simulate, path, monkeypatch):
    windows = []

    def decoder(code, method, window, **rest):
        windows.append(window)
        return codes.Decoder(code, method, **rest)

    monkeypatch.setattr(run, "Decoder", decoder)
    simulate(QUANTUM, window=5)
    assert (windows, settings(path)["window"]) == ([5], "5")
    with pytest.raises(ValueError, match="was made with window"):
        simulate(QUANTUM, window=6)

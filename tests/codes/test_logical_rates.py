"""`simulate` on a code with observables counts logical failures."""

import json
from itertools import product

import numpy as np
import pytest
from matplotlib import pyplot

import cavity as cv
from cavity import codes
from cavity.codes.simulation import channels

# Three bits repeat the one that matters. The fourth is free, and no observable sees it.
CHECKS, LOGICAL = [[1, 1, 0, 0], [0, 1, 1, 0]], [[1, 0, 0, 0]]
EXACT = codes.SumProduct(early_stop=False, max_sweeps=8)


def fixed(code, frames, **options):
    return codes.simulate(code, min_errors=10**9, max_frames=frames, rng=0, **options)


def toric(size):
    """A check on each vertex of a periodic grid, and two cuts that a loop around the torus must cross."""
    checks, cuts = np.zeros((size, size, 2, size, size), int), np.zeros((2, 2, size, size), int)
    for x, y in product(range(size), repeat=2):
        checks[x, y, [0, 0, 1, 1], [x, x - 1, x, x], [y, y, y, y - 1]] = 1
    cuts[0, 0, 0, :] = cuts[1, 1, :, 0] = 1
    return checks.reshape(size**2, -1), cuts.reshape(2, -1)


@pytest.mark.parametrize(
    ("channel", "value", "expected"),
    [
        ("flip_probability", 0.1, 3 * 0.1**2 - 2 * 0.1**3),
        ("erasure_probability", 0.5, 0.5**3 / 2),
        # The sum of three signals at rate 1/2 is wrong with the probability Q(√3).
        ("ebn0_db", 0.0, 0.0416323),
    ],
)
def test_only_observables_count_on_every_channel(channel, value, expected):
    rates = fixed(codes.Code(CHECKS, observables=LOGICAL), 40_000, method=EXACT, **{channel: value})
    assert rates.fer[0] == pytest.approx(expected, abs=4 * np.sqrt(expected / 40_000))
    assert (rates.compared, rates.bits_per_frame, "logical FER" in repr(rates)) == ("observables", 1, True)


def test_harmless_stabilisers_of_the_toric_code_are_no_failures(rng):
    checks, cuts = toric(8)
    code, errors = codes.Code(checks, observables=cuts), rng.random((6000, 128)) < 0.05
    guesses = codes.Decoder(code).decode_syndromes(errors @ checks.T % 2, priors=0.05).errors
    by_syndromes = ((guesses ^ errors) @ cuts.T % 2).any(axis=1).mean()
    fer = fixed(code, 6000, flip_probability=0.05).fer[0]
    assert fer == pytest.approx(0.016, abs=0.006)
    assert fer == pytest.approx(by_syndromes, abs=0.008)


def test_a_checkpoint_that_counted_information_bits_is_refused(tmp_path):
    code, path = codes.Code(CHECKS, observables=LOGICAL), tmp_path / "run"
    fixed(code, 64, flip_probability=0.0, checkpoint=path)
    header, record = map(json.loads, path.read_text().splitlines())
    del header["settings"]["counts of"]
    path.write_text(f"{json.dumps(header | {'version': 1})}\n{json.dumps(record)}\n")
    with pytest.raises(ValueError, match="made without counts of 'logical failures'"):
        fixed(code, 64, flip_probability=0.0, checkpoint=path)


@pytest.mark.parametrize("other", [{"priors": [0.1, 0.1, 0.1, 0.11]}, {"observables": [[0, 1, 0, 0]]}])
def test_a_checkpoint_refuses_other_priors_or_observables(other, tmp_path):
    usual = {"priors": 0.1, "observables": LOGICAL}
    fixed(codes.Code(CHECKS, **usual), 64, checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match="made with code"):
        fixed(codes.Code(CHECKS, **usual | other), 64, checkpoint=tmp_path / "run")


def test_a_failure_keeps_the_points_before_it(monkeypatch):
    expected = fixed(codes.Code(CHECKS), 500, flip_probability=0.1)
    flip = channels.symmetric
    monkeypatch.setitem(channels.CHANNELS, "flip_probability", lambda *given: flip(*given) if given[2] < 0.2 else 1 / 0)
    with pytest.raises(cv.TaskError) as caught:
        fixed(codes.Code(CHECKS), 500, flip_probability=[0.1, 0.3])
    assert caught.value.finished.to_frame().equals(expected.to_frame())


def test_the_command_and_the_plot_say_what_is_counted(run, tmp_path):
    np.savetxt(checks := tmp_path / "H.txt", CHECKS)
    np.savetxt(logical := tmp_path / "L.txt", LOGICAL)
    rates = codes.simulate(codes.Code(CHECKS, observables=LOGICAL), flip_probability=0.1, rng=0)
    words = ["simulate", checks, "--flip", 0.1, "--seed", 0]
    answer = json.loads(run(*words, "--observables", logical, "--format", "json")[1])
    assert (answer["compared"], answer["fer"]) == ("observables", rates.fer.tolist())
    assert "logical FER" in run(*words, "--observables", logical)[1]
    assert "logical" not in run(*words)[1]
    logical.write_text("1 0")
    assert "has 2 columns, but the code has 4 bits" in run(*words, "--observables", logical)[2]
    figure = rates.plot()
    pyplot.close(figure)
    assert figure.axes[0].get_ylabel() == "logical error rate"


@pytest.mark.parametrize(
    ("stabilisers", "pauli"),
    [
        (codes.toric(8), (0.0005, 0.099, 0.0005)),
        (codes.bivariate_bicycle(12, 6, "x^3+y+y^2", "y^3+x+x^2"), (0.004, 0.08, 0.004)),
    ],
)
def test_the_default_is_not_misled_where_y_errors_dominate(stabilisers, pauli):
    # Splitting Y into X and Z fails on some 80 and 25 of these shots, and Relay on a few at most.
    assert codes.simulate(codes.css(*stabilisers, pauli=pauli), max_frames=1000, rng=0).frame_errors[0] <= 8


def test_one_known_edge_leaves_a_shot_its_confidence(rng):
    code = codes.css(*codes.toric(6), depolarizing=0.08)
    priors = np.where(np.arange(code.n) == 0, 0.0, code.priors)
    out = codes.Decoder(code).decode_syndromes(code.syndrome(rng.random((50, code.n)) < priors), priors=priors)
    assert (out.valid.all(), out.errors[:, 0].any(), np.median(out.confidence) > 2) == (True, False, True)

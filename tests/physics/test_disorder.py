import csv
import io
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import cavity as cv

BETAS = np.array([0.0, 0.5, 2.0])


def average(function, instances, **options):
    return cv.disorder_average(function, instances, **{"rng": 3, "workers": 1} | options)


def one_bond(rng, betas=BETAS):
    """Two spins and a Gaussian coupling. Negative couplings are labelled as estimates that failed past β = 1."""
    j, zeros = rng.normal(), np.zeros(len(betas))
    log_z, energy = np.log(4 * np.cosh(betas * j)), -j * np.tanh(betas * j)
    return cv.Curve(
        betas=betas, size=2, log_z=log_z, energy=energy, entropy=log_z + betas * energy,
        specific_heat=(betas * j / np.cosh(betas * j)) ** 2, magnetization=zeros, overlap=zeros, susceptibility=None,
        converged=(betas < 1) | (j > 0), ferromagnetic_eigenvalue=zeros, spin_glass_eigenvalue=zeros,
        guarantee="exact" if j > 0 else "estimate", method="tree",
    )  # fmt: skip


def first_draws(result):
    return np.array([np.random.default_rng(seed).normal() for seed in result.seeds])


@pytest.fixture
def run(run, monkeypatch, tmp_path):
    def average(source, *words):
        (tmp_path / "study.py").write_text(source)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "path", [*sys.path])
        return run("average", "--seed", "3", "--workers", "1", *words)

    return average


def test_gaussian_trees_average_to_the_closed_form():
    def log_z(rng):
        return cv.infer(cv.ising(cv.graphs.random_tree(31, rng=rng), rng.normal(size=30)), beta=0.8).log_z

    def moment(power):
        return integrate.quad(lambda j: np.logaddexp(0.8 * j, -0.8 * j) ** power * stats.norm.pdf(j), -12, 12)[0]

    result = average(log_z, 300)
    error = np.sqrt(30 * (moment(2) - moment(1) ** 2) / 300)
    assert result.mean == pytest.approx(np.log(2) + 30 * moment(1), abs=3 * error)
    assert result.error == pytest.approx(error, rel=0.15)
    assert result.values[17] == log_z(np.random.default_rng(result.seeds[17]))


def test_the_result_has_the_form_that_the_function_returns():
    steps = []
    result = average(lambda rng: {"x": rng.normal(), "m": rng.random((2, 1))}, 20, progress=lambda *s: steps.append(s))
    result = pickle.loads(pickle.dumps(result))
    assert_array_equal(result.values["x"], first_draws(result))
    assert_allclose(result.mean["m"], result.values["m"].mean(axis=0))
    assert_allclose(result.error["m"], stats.sem(result.values["m"]))
    assert result.to_frame()["quantity"].tolist() == ["x", "m[0, 0]", "m[1, 0]"]
    assert repr(result).endswith(f"± {result.error['x']:.2g}, m = array(2, 1), over 20 instances>")
    assert "m[1, 0]" in result._repr_html_()
    assert steps[-1] == ("instances", 20, 20)


def test_errors_are_never_nan():
    assert average(lambda rng: rng.normal(), 1).error == np.inf
    result = average(lambda rng: [-np.inf, 0.1, rng.choice([1, np.inf]), *rng.normal() * np.array([1e300, 1e-300])], 30)
    assert_array_equal(result.mean[:3], [-np.inf, 0.1, np.inf])
    assert_array_equal(result.error[:3], [0, 0, np.inf])
    assert result.error[3] / 1e300 == pytest.approx(result.error[4] * 1e300)


def test_a_seed_is_recorded_whatever_it_came_from():
    for rng in (None, np.random.default_rng(1), np.random.SeedSequence(1), np.int64(1), 2**80):
        result = average(lambda rng: rng.normal(), 3, rng=rng)
        assert_array_equal(average(lambda rng: rng.normal(), 3, rng=result.seed).values, result.values)


def test_curves_keep_their_betas_and_their_doubts(tmp_path):
    average(one_bond, 15, checkpoint=tmp_path / "run")
    result = average(one_bond, 40, checkpoint=tmp_path / "run", rng=None)
    couplings = first_draws(result)
    assert result.to_frame().equals(average(one_bond, 40).to_frame())
    assert_array_equal(result.betas, BETAS)
    assert_allclose(result.mean["log_z"], np.log(4 * np.cosh(np.outer(couplings, BETAS))).mean(axis=0))
    assert (result.mean["free_energy"][0], result.error["free_energy"][0]) == (-np.inf, 0)
    assert (result.guarantee, result.exact_share) == ("estimate", np.mean(couplings > 0))
    assert_array_equal(result.reliable_share, [1, 1, result.exact_share])
    assert "UNRELIABLE at 1 of the temperatures" in repr(result)


def test_a_plot_has_bands_and_takes_its_title_as_text():
    result = average(one_bond, 10)
    figure = result.plot("free_energy", "energy", title=r"$\costs$")
    figure.savefig(io.BytesIO())
    pyplot.close(figure)
    heights = figure.axes[1].collections[0].get_paths()[0].vertices[:, 1]
    assert heights.min() == pytest.approx((result.mean["energy"] - result.error["energy"]).min())
    with pytest.raises(ValueError, match="no quantity 'heat'"):
        result.plot("heat")
    with pytest.raises(ValueError, match="only an average of curves"):
        average(lambda rng: 1, 2).plot()


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: np.nan, "value is nan"),
        (lambda: [1, 2], r"an array of shape \(2,\), but the first instance returned a number"),
        (lambda: {"x": 1}, "a dict with"),
        (lambda: None, "is None and cannot be averaged"),
        (lambda: {"z": 1j}, "'z' is a complex"),
        (sys.exit, "SystemExit"),
    ],
)
def test_a_failed_instance_is_named_and_the_run_resumes_once_it_is_mended(tmp_path, bad, complaint):
    whole = average(lambda rng: rng.normal(), 12)
    with pytest.raises(cv.TaskError, match=rf"instance 7 \(seed {whole.seeds[7]}\) failed: .*{complaint}") as caught:
        average(lambda rng: bad() if (x := rng.normal()) == whole.values[7] else x, 12, checkpoint=tmp_path / "run")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.number, error.seed) == (7, whole.seeds[7])
    assert_array_equal(error.finished.values, whole.values[:7])
    assert len((tmp_path / "run").read_text().splitlines()) == 1 + 7
    assert_array_equal(average(lambda rng: rng.normal(), 12, checkpoint=tmp_path / "run").values, whole.values)


def test_unlike_curves_and_damaged_records_are_refused(tmp_path):
    with pytest.raises(cv.TaskError, match="other betas"):
        average(lambda rng: one_bond(rng, rng.random(3)), 2)
    average(lambda rng: 1, 2, checkpoint=tmp_path / "run")
    with (tmp_path / "run").open("a") as file:
        file.write('[2, {"values": 5}]\n')
    with pytest.raises(cv.FormatError, match="record of instance 2 is damaged"):
        average(lambda rng: 1, 3, checkpoint=tmp_path / "run")


@pytest.mark.parametrize(
    ("argument", "value"),
    [("function", 3), ("instances", 0), ("instances", 2.0), ("rng", -1), ("workers", 0), ("executor", 4),
     ("checkpoint", 1), ("progress", True)],
)  # fmt: skip
def test_bad_arguments_are_named(argument, value):
    with pytest.raises((TypeError, ValueError), match=f"{argument} must"):
        average(**{"function": lambda rng: 1, "instances": 2, argument: value})


@pytest.mark.slow
def test_processes_and_threads_give_the_same_bits_and_the_same_errors():
    class Unpicklable(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} {second}")

    def awkward(rng):
        raise Unpicklable("no", "luck")

    def function(rng):
        return rng.normal(size=3)

    alone = average(function, 500)
    with ThreadPoolExecutor(3) as pool:
        for options in ({"workers": 2}, {"executor": pool, "workers": None}):
            assert average(function, 500, **options).to_frame().equals(alone.to_frame())
    with pytest.raises(cv.TaskError) as caught:
        average(lambda rng: 1 / int(rng.normal() < 2), 500, workers=2)
    assert caught.value.number == caught.value.finished.instances == np.argmax(alone.values[:, 0] >= 2)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert "<lambda>" in caught.value.__cause__.__notes__[0]
    with pytest.raises(cv.TaskError, match="Unpicklable: no luck"):
        average(awkward, 5, workers=2)
    with pytest.raises(TypeError, match="cannot be sent to other processes"):
        average(lambda rng, lock=threading.Lock(): 1, 5, workers=2)  # noqa: B008


def test_the_command_gives_the_same_numbers_in_every_format(run, tmp_path):
    source = "def f(rng):\n print('chatter')\n return {'=x\\x1b': rng.normal(), 'y': [-float('inf')]}"
    expected = average(lambda rng: rng.normal(), 9)
    status, out, _ = run(source, "study.py:f", "-n", 9, "--format", "json", "--checkpoint", "run")
    answer = json.loads(out, parse_constant=pytest.fail)
    assert (status, answer["mean"]) == (0, {"=x\x1b": expected.mean, "y": [None]})
    assert answer["seeds"] == expected.seeds.tolist()
    assert run(source, "study.py:f", "-n", 9, "--format", "csv", "-o", "out")[:2] == (0, "")
    rows = list(csv.reader((tmp_path / "out").read_text().splitlines()))
    assert rows[1:] == [["'=x\x1b", repr(expected.mean), repr(expected.error)], ["y[0]", "-inf", "0.0"]]
    assert f"=x\\x1b    {expected.mean:.6g} ± " in run(source, "study.py:f", "-n", 9, "--checkpoint", "run")[1]


def test_the_command_marks_unreliable_curves(run):
    source = f"import runpy\nf = runpy.run_path({__file__!r})['one_bond']"
    status, out, _ = run(source, "study.py:f", "-n", 9)
    assert (status, out.split()[0], "9/9" in out, "UNRELIABLE" in out) == (3, "beta", True, True)
    _, out, err = run(source, "study.py:f", "-n", 9, "--format", "json")
    assert (json.loads(out)["guarantee"], "UNRELIABLE" in err) == ("estimate", True)


@pytest.mark.parametrize(
    ("source", "words", "complaint"),
    [
        ("", ["study.py"], "FILE.py:FUNCTION"),
        ("", ["absent.py:f"], "absent.py: No such file"),
        ("def g(rng): pass", ["study.py:f"], "no function 'f'; it defines g"),
        ("def f(", ["study.py:f"], "failed to load: SyntaxError"),
        ("def f(rng): 1 / 0", ["study.py:f"], "instance 0 (seed"),
        ("def f(rng): 1", ["study.py:f", "--checkpoint", "study.py"], "not a cavity checkpoint"),
        ("def f(rng): 1", ["study.py:f", "--checkpoint", "run", "-o", "run"], "is the checkpoint"),
        ("def f(rng): 1", ["study.py:f", "-o", "absent/out"], "cannot be written"),
    ],
)
def test_the_command_explains_mistakes(run, source, words, complaint):
    status, out, err = run(source, *words)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert complaint in err


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    import dask
    from distributed import Client, LocalCluster

    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        "local_directory": tmp_path_factory.mktemp("dask"),
    }
    with (
        # The scheduler may wait this long for a result on a dead worker.
        dask.config.set({"distributed.comm.timeouts.connect": "5s"}),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_same_bits(client, tmp_path):
    expected, ballast = average(lambda rng: rng.normal(), 60), np.zeros(2 * 10**6)

    def function(rng):
        time.sleep(0.01)
        if (x := rng.normal()) == expected.values[30] and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return x + ballast[0]

    for executor in (client, client.get_executor()):
        assert_array_equal(average(function, 60, executor=executor, workers=None).values, expected.values)
    assert (tmp_path / "killed").exists()
    with pytest.raises(cv.TaskError, match=r"instance 0 .* ZeroDivisionError"):
        average(lambda rng: 1 / 0, 60, executor=client, workers=None)


@pytest.mark.slow
def test_the_command_runs_on_a_cluster_that_lacks_its_files_and_loses_a_worker(client, tmp_path):
    expected = average(lambda rng: rng.normal(), 60)
    (tmp_path / "neighbour.py").write_text("def draw(rng): return rng.normal()")
    (tmp_path / "study.py").write_text(
        "import os, pathlib, neighbour\n"
        f"mark = pathlib.Path({str(tmp_path / 'killed')!r})\n"
        "def f(rng):\n"
        f"    if (x := neighbour.draw(rng)) == {expected.values[30]} and not mark.exists():\n"
        "        mark.touch()\n"
        "        os.kill(os.getpid(), 9)\n"
        "    return x\n"
    )
    words = ["study.py:f", "-n", "60", "--seed", "3", "--format", "json", "--scheduler", client.scheduler.address]
    done = subprocess.run(
        [sys.executable, "-m", "cavity", "average", *words], cwd=tmp_path, capture_output=True, text=True, timeout=90
    )
    assert (done.returncode, done.stderr) == (0, "")
    answer = json.loads(done.stdout)
    assert (answer["mean"], answer["error"]) == (expected.mean, expected.error)
    assert (tmp_path / "killed").exists()

import csv
import gzip
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cavity as cv
from cavity import codes
from cavity.codes.formats.frame_files import read_llrs, read_syndromes
from cavity.codes.simulation.run import simulate

HAMMING = codes.Code([[1, 1, 0, 1, 1, 0, 0], [1, 0, 1, 1, 0, 1, 0], [0, 1, 1, 1, 0, 0, 1]])
LLRS = np.array([[-2, -0.5, -3, -2.5, 1.5, -2, 3], [np.inf, 0, 1, 1, 1, 1, 1]])
TEXT = "-2 -0.5 -3 -2.5 1.5 -2 3\ninf 0 1 1 1 1 1\n"


@pytest.fixture
def run(run, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    codes.write(HAMMING, "code.alist")
    (tmp_path / "llrs.txt").write_text(TEXT)
    return lambda line: run(*line.split())


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_simulate_gives_the_librarys_numbers_in_every_format(run, tmp_path):
    rates = simulate(HAMMING, ebn0_db=[-1, 9.5, 20], min_errors=30, max_frames=999, rng=4)
    line = "simulate code.alist --ebn0 -1:20:3 --min-errors 30 --max-frames 999 --seed 4"
    status, out, err = run(f"{line} --format json --threads 1 --checkpoint saved")
    assert (status, err) == (0, "2 of 3 points ended short of 30 errors; raise --max-frames.\n")
    assert json.loads(out).items() >= {name: column.tolist() for name, column in rates.columns.items()}.items()
    assert run(f"{line} --format csv -o rates.csv --plot rates.svg --checkpoint saved")[:2] == (0, "")
    assert [float(row["ber_high"]) for row in table((tmp_path / "rates.csv").read_text())] == [*rates.ber_interval[1]]
    assert "<svg" in (tmp_path / "rates.svg").read_text()
    assert all(text in run(line)[1] for text in (f"{rates.fer[0]:.2e}", "< 3.7e-03", "Seed 4"))


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ("--flip 0.1 --method sum-product", codes.SumProduct(schedule="layered")),
        ("--flip 0.1 --schedule flooding --max-sweeps 7", codes.SumProduct(max_sweeps=7)),
        ("--erasure 0.5 --method min-sum --offset 0.5", codes.MinSum(offset=0.5)),
        ("--ebn0 0 --method osd", codes.OSD()),
        ("--ebn0 0 --method OSD --osd-order 0 --max-sweeps 3", codes.OSD(order=0, bp=codes.MinSum(max_sweeps=3))),
        ("--ebn0 0 --method relay --scale 0.9", codes.Relay(scale=0.9)),
    ],
)
def test_options_choose_the_method(options, method, run):
    assert json.loads(run(f"simulate code.alist --max-frames 10 --format json {options}")[1])["method"] == repr(method)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("simulate code.alist", "needs a channel: --ebn0, --flip, --erasure"),
        ("simulate code.alist --ebn0 1 --flip 0.1", "not --ebn0 and --flip"),
        ("simulate code.alist --ebn0 1:2", "--ebn0 takes"),
        ("simulate code.alist --flip 2", "from 0 to 1"),
        ("simulate code.alist --flip 0.1 --checkpoint x -o x", "is the checkpoint"),
        ("simulate code.alist --flip 0.1 --scale 0.5", "--scale is an option of --method min-sum or osd or relay"),
        ("decode code.alist llrs.txt --method relay --max-sweeps 5", "not of relay"),
        ("decode code.alist llrs.txt --method min-sum --osd-order 1", "--method osd, not of min-sum"),
        ("decode code.alist llrs.txt --syndromes", "needs --prior"),
        ("decode code.alist llrs.txt --llrs --prior 0.1", "not of --llrs"),
        ("decode code.alist missing.txt", "missing.txt: No such file"),
    ],
)
def test_a_mistake_is_one_line(line, words, run):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert words in err


def test_decode_gives_the_same_bits_in_every_format(run):
    expected = [[1, 0, 1, 1, 0, 1, 0], [0] * 7]
    status, out, err = run("decode code.alist llrs.txt --format json")
    assert (status, [frame["bits"] for frame in json.loads(out)["frames"]]) == (0, expected)
    assert err.startswith("2 of 2 frames valid")
    rows = table(run("decode code.alist llrs.txt --format csv")[1])
    assert [[int(row[f"bit_{j}"]) for j in range(7)] for row in rows] == expected
    assert run("decode code.alist llrs.txt")[1].splitlines()[1].split() == ["0", "True", "1", "1011010"]


def test_a_frame_that_is_not_valid_is_written_and_exits_with_3(run, tmp_path):
    (tmp_path / "llrs.txt").write_text(TEXT + "-inf inf inf inf inf inf inf")
    (tmp_path / "out.csv").write_text("old\n" * 100)
    assert run("decode code.alist llrs.txt --format csv -o out.csv")[:2] == (3, "")
    assert [row["valid"] for row in table((tmp_path / "out.csv").read_text())] == ["True", "True", "False"]


def test_syndromes_give_errors_and_observables(run, tmp_path):
    (tmp_path / "shots.01").write_text("000\n100\n110\n")
    rows = table(run("decode code.alist shots.01 --syndromes --prior 0.01 --method osd --format csv")[1])
    assert [row["error_positions"] for row in rows] == ["", "4", "0"]

    effects = (
        [*(f"D{d}" for d in np.flatnonzero(column)), *[f"L{j}"] * (j < 2)]
        for j, column in enumerate(HAMMING.matrix.T.toarray())
    )
    (tmp_path / "model.dem").write_text("".join(f"error(0.01) {' '.join(effect)}\n" for effect in effects))
    frames = json.loads(run("decode model.dem shots.01 --format json")[1])["frames"]
    assert [frame["observables"] for frame in frames] == [[0, 0], [0, 0], [1, 0]]
    assert run("decode model.dem llrs.txt --llrs")[0] == 0
    assert json.loads(run("simulate model.dem --min-errors 1 --format json")[1])["channel"] == "mean_faults"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff# saved by NumPy\r\n" + TEXT.replace("\n", "\r\n\r\n"),
        "Run 5\na,b,c,d,e,f,g\n" + TEXT.replace(" ", ", ").replace("\n", ",\n") + ",,,,,,,\n",
        TEXT.replace(" ", ";").replace(".", ",").replace("-", "\N{MINUS SIGN}"),
        TEXT.replace(" ", "\t").replace("inf", "+Infinity"),
        '"' + TEXT.strip().replace(".", ",").replace(" ", '","').replace("\n", '"\n"') + '"',
    ],
)
def test_llrs_as_people_save_them(text, tmp_path):
    (tmp_path / "llrs.csv.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    assert_array_equal(read_llrs(tmp_path / "llrs.csv.gz", HAMMING), LLRS)


@pytest.mark.parametrize("text", ["011\n100", "0 1 1\n1.0 0.0 0.0\n", "D0,D1,D2\nFalse,True,True\nTRUE,FALSE,FALSE"])
def test_syndromes_as_people_save_them(text, tmp_path):
    (tmp_path / "shots").write_text(text)
    assert read_syndromes(tmp_path / "shots", HAMMING).tolist() == [[0, 1, 1], [1, 0, 0]]


def test_arrays_and_punctured_frames(tmp_path):
    np.save(tmp_path / "one.npy", LLRS[0, :6].astype(">f4"))
    assert_array_equal(read_llrs(tmp_path / "one.npy", codes.Code(HAMMING.matrix, punctured=[6])), [[*LLRS[0, :6], 0]])


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (TEXT + "\n1 2 3", "", "line 4: the frame has 3 value(s), but the code has 7 bits"),
        ("nan 1 1 1 1 1 1", "", "line 1: value 1 is NaN"),
        ("l.5 1 1 1 1 1 1\n" + TEXT, "", "line 1: value 1 is 'l.5'"),
        ("#DIV/0!,1,1,1,1,1,1\n" + TEXT, "", "line 1: value 1 is '#DIV/0!'"),
        ("1,,1,1,1,1,1", "", "value 2 is ''"),
        ("0,1,2,3,4,5,6\n" + TEXT, "", "header of column numbers"),
        ("a,b\n", "", "no frames"),
        ("010\n012", "--prior 0.1", "line 2: value 3 is 2"),
        ("0100", "--prior 0.1", "line 1: the syndrome has 4 value(s)"),
        (np.array([None]), "", "not a .npy array of numbers"),
        (np.ones((2, 2, 7)), "", "must be rows"),
        (LLRS * [[1], [np.nan]], "", "row 1: value 1 is NaN"),
    ],
)
def test_a_bad_file_names_the_place(content, options, words, run, tmp_path):
    path = tmp_path / ("bad.txt" if isinstance(content, str) else "bad.npy")
    path.write_text(content) if isinstance(content, str) else np.save(path, content)
    status, out, err = run(f"decode code.alist {path.name} {options}")
    assert (status, out) == (1, "")
    assert words in err


@pytest.mark.slow
@pytest.mark.parametrize("command", ["decode", "simulate"])
def test_help_loads_no_numpy(command):
    words = [sys.executable, "-X", "importtime", "-m", "cavity", command, "--help"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "numpy" not in done.stderr


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("NA,NA,1\n-1,-1,-1\n", "line 1"), ("[-1.0 -2.0 -3.0]\n", "line 1"), ("1 1 1\n0 1 1\n", "like bits")],
)
def test_a_spoilt_first_frame_is_no_heading_and_bits_are_no_llrs(tmp_path, text, complaint):
    (tmp_path / "frames.txt").write_text(text)
    with pytest.raises(cv.FormatError, match=complaint):
        read_llrs(tmp_path / "frames.txt", cv.codes.Code([[1, 1, 0], [0, 1, 1]]))

"""A checkpoint serves the function that made it, and no other."""

import json
import os
import shutil
import subprocess
import sys
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cavity as cv
from cavity import codes
from cavity.parallel import provenance
from cavity.parallel.fingerprint import differences, fingerprint

# Each defines f, and gives the chance 0.9 to it by another route.
STUDIES = {
    "constant": "def f(rng): return rng.random() < 0.9",
    "lambda": "f = lambda rng: rng.random() < 0.9",
    "global": "p = 0.9\ndef f(rng): return rng.random() < p",
    "comprehension": "p = 0.9\ndef f(rng): return [x < p for x in rng.random(1)][0]",
    "closure": "def make(p): return lambda rng: rng.random() < p\nf = make(0.9)",
    "default": "def f(rng, p=0.9): return rng.random() < p",
    "keyword": "P = 0.9\ndef f(rng, *, p=P): return rng.random() < p",
    "partial": "import functools\ndef g(p, rng): return rng.random() < p\nf = functools.partial(g, 0.9)",
    "named partial": "import functools as t\ndef g(rng, p): return rng.random() < p\n"
    "f = t.update_wrapper(t.partial(g, p=0.9), g)",
    "helper": "def p(n): return p(n - 1) if n else 0.9\ndef f(rng): return rng.random() < p(2)",
    "cached helper": "import functools\n@functools.cache\ndef p(): return 0.9\ndef f(rng): return rng.random() < p()",
    "compiled helper": "import numba\n@numba.njit\ndef p(): return 0.9\ndef f(rng): return rng.random() < p.py_func()",
    "vectorised": "import numpy\ng = numpy.vectorize(lambda x: x < 0.9)\ndef f(rng): return g(rng.random())",
    "decorated": "import contextlib\n@contextlib.contextmanager\ndef c(): yield 0.9\n"
    "def f(rng):\n with c() as p: return rng.random() < p",
    "object": "class F:\n def __init__(s, p): s.p = p\n def __call__(s, rng): return rng.random() < s.p\nf = F(0.9)",
    "method": "class A:\n @property\n def p(s): return 0.9\n"
    "class B(A):\n def g(s, rng): return rng.random() < s.p\nf = B().g",
    "slots": "import dataclasses as d\n@d.dataclass(slots=True)\nclass C:\n p: float\nc = C(0.9)\n"
    "def f(rng): return rng.random() < c.p",
    "factory": "import dataclasses as d\n@d.dataclass\nclass C:\n p: float = d.field(default_factory=lambda: 0.9)\n"
    "def f(rng): return rng.random() < C().p",
    "long dict": "c = {n: ('a', [0.9]) for n in range(999)}\ndef f(rng): return rng.random() < c.get(5)[1][0]",
    "long list": "c = [{'a', 'b', 'c'}] * 999 + [0.9]\ndef f(rng): return rng.random() < c[-1]",
    "class attribute": "class C: p = 0.9\ndef f(rng): return rng.random() < C.p",
    "function attribute": "def f(rng): return rng.random() < f.p\nf.p = 0.9",
    "enum": "import enum\nclass E(enum.Enum): P = 0.9\ndef f(rng): return rng.random() < E.P.value",
    "namespace": "import argparse\nargs = argparse.Namespace(p=0.9)\ndef f(rng): return rng.random() < args.p",
    "dict": "c = {'a': {'p': [0.9]}}\ndef f(rng): return rng.random() < c['a'].get('p')[0]",
    "set": "s = {'a', 'b', 'c', 0.9}\ndef f(rng): return rng.random() < min(x for x in s if x not in {'a', 'b', 'c'})",
    "array": "import numpy\na = numpy.zeros(10**4)\na[5000] = 0.9\ndef f(rng): return rng.random() < a.max()",
    "series": "import pandas\ns = pandas.Series({'p': 0.9})\ndef f(rng): return rng.random() < s['p']",
    "graph": "import networkx\ng = networkx.Graph([(0, 1, {'p': 0.9})])\n"
    "def f(rng): return rng.random() < g.edges[0, 1]['p']",
    "sparse": "from scipy import sparse\nm = sparse.csr_array([[0.9]])\ndef f(rng): return rng.random() < m[0, 0]",
    "model": "import cavity\nm = cavity.Model([2], [cavity.Table([0], [0.9, 1])])\n"
    "def f(rng): return rng.random() < m.factors[0].values.min()",
    "beside a lock": "import threading\nc = [threading.Lock(), 0.9]\ndef f(rng): return rng.random() < c[1]",
    "counter": "p, calls = 0.9, 0\ndef f(rng):\n global calls\n calls += 1\n return rng.random() < p",
    "counting object": "class F:\n def __call__(s, rng):\n  s.n += 1\n  return rng.random() < s.p\n"
    "f = F()\nf.n, f.p = 0, 0.9",
    "environment": "import os\nos.environ['CHANCE'] = '0.9'\n"
    "def f(rng): return rng.random() < float(os.getenv('CHANCE'))",
    "data file": "import numpy\nnumpy.savetxt('p.txt', [0.9])\n"
    "def f(rng): return rng.random() < numpy.loadtxt('p.txt')",
}


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Save a script under a new name, run it, and return its f."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CHANCE", "")
    numbers = count()

    def define(source):
        (folder := tmp_path / str(next(numbers))).mkdir()
        (script := folder / "study.py").write_text(source + "\n")
        scope = {"__name__": __name__, "__file__": str(script)}
        exec(compile(source + "\n", script, "exec"), scope)
        return scope["f"]

    return define


@pytest.fixture
def no_patience(monkeypatch):
    """As if every instance took hours."""
    monkeypatch.setattr(provenance, "_PATIENT_SECONDS", 0)


def average(function, instances=200, **options):
    return cv.disorder_average(function, instances, **{"rng": 0, "workers": 1, "checkpoint": "run"} | options)


def rechecked(function, instances=200, **options):
    """How many saved instances are computed again, besides the first."""
    steps = [0]
    average(function, instances, progress=lambda stage, done, _: steps.append(done * ("checking" in stage)), **options)
    return max(steps)


def as_version_1(path):
    header, *records = path.read_text().splitlines(keepends=True)
    header = {name: value for name, value in json.loads(header).items() if name != "function"} | {"version": 1}
    path.write_text("".join([json.dumps(header) + "\n", *records]))


@pytest.mark.parametrize("name", STUDIES)
def test_a_changed_parameter_is_refused_and_a_comment_or_a_move_is_not(name, define, tmp_path, no_patience):
    first = average(define(STUDIES[name]))
    assert first.mean == np.mean([np.random.default_rng(seed).random() < 0.9 for seed in first.seeds]) == 0.93
    before = (tmp_path / "run").read_bytes()
    # No saved instance tells these two apart.
    with pytest.raises(ValueError, match=r"was made before .* changed"):
        average(define(STUDIES[name].replace("0.9", "0.9000001")))
    assert (tmp_path / "run").read_bytes() == before
    moved = define("# A note.\n\n" + STUDIES[name].replace("\n", "  # more\n\n"))
    assert rechecked(moved) == 0


@pytest.mark.parametrize(
    "study",
    [
        "import pathlib\nHERE = pathlib.Path('data')\ndef chance(): return (HERE / 'p').read_text()",
        "FILES = ['data/p']\ndef chance():\n with open(FILES[0]) as file: return file.read()",
        "import os\ndef setting(name): return os.environ[name]\ndef chance(): return setting('CHANCE')",
        "from os import environ as env\ndef chance(): return env['CHANCE']",
    ],
)
def test_a_parameter_from_outside_the_code_is_noticed(study, define, tmp_path, monkeypatch, no_patience):
    def with_chance(chance):
        (tmp_path / "data" / "p").write_text(chance)
        monkeypatch.setenv("CHANCE", chance)
        return average(define(study + "\ndef f(rng): return rng.random() < float(chance())"))

    (tmp_path / "data").mkdir()
    assert with_chance("0.9").mean == with_chance("0.9").mean == 0.93
    with pytest.raises(ValueError, match="changed"):
        with_chance("0.7")


def test_a_parameter_beside_what_the_function_writes_is_noticed(define):
    study = "c = {'boost': 1.1}\ndef f(rng):\n c.setdefault('n', 10)\n x = rng.random()\n"
    study += " return x * c.get('boost') if abs(x - 0.3) < 0.02 else x"
    average(define(study))
    with pytest.raises(ValueError, match="changed"):
        average(define(study.replace("1.1", "2.0")))


def test_an_edited_operator_counts_and_docstrings_and_types_do_not(define):
    plain = fingerprint(define("def f(rng):\n return rng.random() < 0.5")).parts
    documented = 'def f(rng: object):\n """Toss."""\n return (\n  rng.random()\n  < 0.5\n )'
    assert differences(plain, fingerprint(define(documented)).parts) == []
    edited = fingerprint(define("def f(rng):\n return rng.random() > 0.5")).parts
    assert differences(plain, edited) == ["the code of the function"]


def test_the_code_that_runs_counts_and_not_a_file_edited_since(define):
    old, new = (define(f"def f(rng): return rng.random() {sign} 0.5") for sign in "<>")
    shutil.copy(new.__code__.co_filename, old.__code__.co_filename)
    assert differences(fingerprint(old).parts, fingerprint(new).parts)


def test_the_source_identifies_a_function_whose_bytecode_is_another_pythons(define, tmp_path, no_patience):
    average(define(STUDIES["global"]))
    header = json.loads((text := (tmp_path / "run").read_text()).splitlines()[0])
    bytecode, _ = header["function"]["states"][0]["the code of the function"]
    (tmp_path / "run").write_text(text.replace(bytecode, "0" * 16))
    assert rechecked(define(STUDIES["global"])) == 0


def test_settings_that_the_function_does_not_read_may_change(define, no_patience):
    source = "import argparse\na = argparse.Namespace(p=0.9, n=1)\nc = {'q': 1, 'n': 1}\n"
    source += "def f(rng): return rng.random() < a.p * c['q']"
    average(define(source))
    assert rechecked(define(source.replace("n=1", "n=2").replace("'n': 1", "'n': 2"))) == 0


def test_a_cache_may_be_empty_full_or_in_between(define, no_patience):
    source = "seen = {}\ndef f(rng):\n x = rng.normal()\n seen[x] = x\n return seen[x]"
    average(function := define(source), 50)
    assert rechecked(function, 60) == rechecked(define(source), 70) == 0
    (tried := define(source))(np.random.default_rng(1))
    assert rechecked(tried, 70) == 8


def test_a_harmless_edit_is_proved_so_or_vouched_for(define, tmp_path, monkeypatch):
    expected = average(define(STUDIES["constant"]), 250, checkpoint=None).values
    average(define(STUDIES["constant"]))
    assert rechecked(define(STUDIES["closure"]), 5) == 200
    monkeypatch.setattr(provenance, "_PATIENT_SECONDS", 0)
    assert rechecked(define(STUDIES["closure"])) == 0
    with pytest.raises(ValueError, match=r"before .*p\b.* changed. Of its 200 instances, the 1 .*recheck=N"):
        average(define(STUDIES["helper"]))
    with pytest.raises(ValueError, match="holds another result for instance"):
        average(define(STUDIES["helper"].replace("0.9", "0.7")), recheck=100)
    assert rechecked(define(STUDIES["helper"]), recheck=30) == 30
    assert_array_equal(average(define(STUDIES["helper"]), 250).values, expected)
    # The first function never gave the last fifty.
    with pytest.raises(ValueError, match="was made before"):
        average(define(STUDIES["constant"]))


def test_a_function_that_varies_from_run_to_run_can_go_on_unchecked(define):
    function = define("import random\ndef f(rng): return random.random()")
    first = average(function, 3)
    with pytest.raises(ValueError, match=r"depends on more than its seed.*recheck=0"):
        average(function, 5)
    assert_array_equal(average(function, 5, recheck=0).values[:3], first.values)
    for options in ({"recheck": -1}, {"recheck": 1, "checkpoint": None}):
        with pytest.raises(ValueError, match="recheck must"):
            average(function, **options)


@pytest.mark.parametrize(
    ("result", "old", "new", "enough"),
    [
        ("float(rng.random() < P)", 0.9, 0.7, 200),
        ("{'x': rng.normal(), 'rare': rng.random() < P}", 0.0, 0.1, 200),
        ("min(rng.normal(), P)", 9.0, 2.0, 8),
    ],
)
def test_a_version_1_file_is_checked_until_chance_is_ruled_out(result, old, new, enough, define, tmp_path, no_patience):
    same, other = (define(f"P = {p}\ndef f(rng): return {result}") for p in (old, new))
    average(same, 300)
    as_version_1(tmp_path / "run")
    before = (tmp_path / "run").read_bytes()
    with pytest.raises(ValueError, match="holds another result"):
        average(other, 300)
    assert (tmp_path / "run").read_bytes() == before
    assert [rechecked(same, 300), rechecked(same, 300)] == [enough, 0]


def test_the_released_checkpoints_resume_whole(data, tmp_path):
    def free_energy(rng):
        edges = cv.graphs.random_tree(50, rng=rng)
        return cv.infer(cv.ising(edges, rng.normal(size=49))).free_energy / 50

    def curve(rng):
        return cv.sweep(cv.ising(cv.graphs.lattice((3, 3)), rng.normal(size=12)), [0.0, 1.0])

    def copy(name):
        return shutil.copyfile(data / "released" / name, tmp_path / name)

    path = copy("average.jsonl")
    assert average(free_energy, 5, checkpoint=path, rng=None).mean == -1.040752011363844
    assert average(free_energy, 7, checkpoint=path).mean == pytest.approx(average(free_energy, 7, checkpoint=None).mean)
    assert path.read_bytes().startswith((data / "released" / path.name).read_bytes())

    curves = average(curve, 4, checkpoint=copy("curves.jsonl"))
    assert curves.values["log_z"][:3, 1].tolist() == [11.362727556576317, 12.809801952080072, 11.159692021818492]

    hamming = codes.Code([[1, 1, 0, 1, 1, 0, 0], [1, 0, 1, 1, 0, 1, 0], [0, 1, 1, 1, 0, 0, 1]])
    rates = codes.simulate(hamming, method=codes.MinSum(), ebn0_db=2, checkpoint=copy("simulate.jsonl"))
    assert (rates.frame_errors[0], rates.frames[0]) == (106, 1408)


def test_blank_lines_and_windows_line_ends_do_not_matter(define, tmp_path):
    expected = average(function := define(STUDIES["global"]), 9).values
    (path := tmp_path / "run").write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert_array_equal(average(function, 12).values[:9], expected)


@pytest.mark.parametrize(
    "use",
    [
        "import chances\ndef f(rng): return rng.random() < chances.p",
        "import chances\ndef get(module): return module.p\ndef f(rng): return rng.random() < get(chances)",
        "def f(rng):\n from chances import p\n return rng.random() < p",
    ],
)
def test_the_command_follows_the_modules_beside_its_file(use, run, tmp_path, monkeypatch, no_patience):
    def command(p, *words):
        (tmp_path / "chances.py").write_text(f"p = {p}")
        try:
            return run("average", "study.py:f", "--seed", 0, "--workers", 1, "--checkpoint", "run", *words)
        finally:
            sys.modules.pop("chances")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "study.py").write_text(use)
    assert command(0.9)[0] == command(0.9, "-n", 150)[0] == 0
    status, _, err = command(0.9000001)
    assert (status, "before chances.p changed" in err, "--recheck" in err) == (1, True, True)
    assert command(0.9000001, "--recheck", 20)[0] == 0


@pytest.mark.slow
def test_fingerprints_are_the_same_in_every_process(tmp_path):
    for number, source in enumerate(STUDIES.values()):
        (tmp_path / f"{number}.py").write_text(source)
    program = (
        "import json, pathlib\nfrom cavity.parallel.fingerprint import fingerprint\n"
        "def load(path):\n exec(compile(path.read_text(), path, 'exec'), scope := {'__name__': '__main__'})\n"
        " return scope['f']\n"
        "print(json.dumps([fingerprint(load(path)).parts for path in sorted(pathlib.Path().glob('*.py'))]))"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program], cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert json.loads(first) == json.loads(second)
    assert len(json.loads(first)) == len(STUDIES)


@pytest.mark.slow
def test_a_module_edited_since_its_import_reaches_workers_but_not_the_old_numbers(tmp_path, monkeypatch):
    (module := tmp_path / "edited_in_a_notebook.py").write_text(STUDIES["global"])
    monkeypatch.syspath_prepend(tmp_path)
    from edited_in_a_notebook import f

    average(f, checkpoint=tmp_path / "run")
    module.write_text(STUDIES["global"].replace("0.9", "0.70"))
    with pytest.raises(ValueError, match="holds another result"):
        average(f, checkpoint=tmp_path / "run", workers=2)

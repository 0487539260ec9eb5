"""The cache never gives code that is not the kernel's own, and never costs a run more than time."""

import importlib
import os
import re
import subprocess
import sys
import time
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest

import cavity
from cavity._core.compiler import cache, fingerprint
from cavity._core.jit import inline, kernel

SCALE = 2


@inline
def scaled(x):
    return SCALE * x


def total(values):
    result = 0
    for n in range(len(values)):
        result += scaled(values[n])
    return result


def first_field(pair):
    return pair.first


def ask(function=total, *args):
    """Call a function as a new process would. Return its answer, and whether it was compiled."""
    fresh = kernel(function)
    return fresh(*args or [np.arange(4)]), bool(fresh.stats.cache_misses)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache.cache, "failures", [])
    monkeypatch.setattr(cache.cache, "used", {})
    return tmp_path / "cache" / "cavity-kernels"


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Write modules, and import the last one afresh."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(**sources):
        for name, text in sources.items():
            (tmp_path / f"{name}.py").write_text(f"from cavity._core.jit import inline, kernel\n{text}\n")
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        return importlib.import_module(name)

    return load


def start(code, cwd, *words, **environment):
    paths = os.pathsep.join([str(Path(cavity.__file__).parents[1]), str(cwd)])
    return subprocess.Popen(
        [sys.executable, "-c", code, *words],
        env=os.environ | {"PYTHONPATH": paths} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def output_of(process):
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0, output
    return output.strip()


def test_each_signature_has_a_file_and_is_compiled_once(folder):
    assert [ask(), ask(total, np.full(2, 0.25)), ask(), ask(total, np.ones(1))] == [
        (12, True),
        (1.0, True),
        (12, False),
        (2.0, False),
    ]
    assert [path.suffix for path in folder.iterdir()] == [".kernel"] * 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:1024] + bytes(4096) + data[5120:],
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    ],
    ids=["emptied", "halved", "a zeroed page", "one bit"],
)
def test_a_damaged_file_is_compiled_again_and_mended(folder, damage):
    ask()
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [ask(), ask()] == [(12, True), (12, False)]


def test_a_sound_file_under_another_name_is_not_believed(folder):
    ask(), ask(total, np.ones(1))
    one, other = folder.iterdir()
    contents = one.read_bytes(), other.read_bytes()
    one.write_bytes(contents[1]), other.write_bytes(contents[0])
    assert [ask(), ask(total, np.full(2, 0.25))] == [(12, True), (1.0, True)]


@pytest.mark.slow
def test_cold_processes_that_save_at_the_same_moment_each_keep_their_own_code(tmp_path, folder, module):
    module(shared="@kernel\ndef halve(x): return x[0] / 2")
    code = f"""
import os, pathlib, sys, time, numpy as np, shared
def together(*paths, replace=pathlib.Path.replace):
    pathlib.Path({str(tmp_path)!r}, f"{{os.getpid()}}.ready").touch()
    while len(list(pathlib.Path({str(tmp_path)!r}).glob("*.ready"))) < 3:
        time.sleep(0.001)
    return replace(*paths)
pathlib.Path.replace = together
print(shared.halve(np.full(1, 5, sys.argv[1])))
"""
    kinds = ["int64", "float64", "float64"]
    assert [output_of(process) for process in [start(code, tmp_path, kind) for kind in kinds]] == ["2.5"] * 3
    halve = sys.modules["shared"].halve
    assert [halve(np.full(1, 7, kind)) for kind in kinds] == [3.5] * 3
    assert (len(halve.stats.cache_misses), len(list(folder.iterdir()))) == (0, 2)


@pytest.mark.slow
def test_code_from_different_processes_does_not_share_functions(tmp_path, module):
    # Numba would give both helpers one symbol: each has the same name, and is the first that its process compiles.
    both = module(
        twins="""
def making(step):
    @kernel
    def helper(x):
        for _ in range(x % 3):
            x += step
        return x
    @kernel
    def outer(x): return helper(helper(x))
    return outer
up, down = making(3), making(-3)"""
    )
    for name in ("up", "down"):
        output_of(start(f"import twins; twins.{name}(1)", tmp_path))
    assert (both.up(1), both.down(10)) == (7, 4)
    assert not both.up.stats.cache_misses + both.down.stats.cache_misses


@pytest.mark.slow
def test_a_full_disk_costs_only_time(tmp_path, folder):
    code = """
import resource, cavity as cv
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
print(len(cv.graphs.random_tree(5)))
"""
    assert output_of(start(code, tmp_path)) == "4"
    assert not list(folder.iterdir())


def test_a_folder_that_vanishes_or_cannot_be_made_costs_only_time(folder):
    ask()
    folder.parent.rename(folder.parent.with_name("gone"))
    assert [ask(), ask()] == [(12, True), (12, False)]
    folder.parent.rename(folder.parent.with_name("gone again"))
    folder.parent.write_text("a file in the way")
    assert [ask(), ask()] == [(12, True), (12, True)]
    assert str(folder) in cache.cache.failures[-1]


def test_a_folder_that_refuses_writes_is_still_read_and_the_next_takes_new_kernels(tmp_path, monkeypatch):
    image, home = tmp_path / "image", tmp_path / "home"
    monkeypatch.setattr(cache, "folders", lambda: [image, home])
    ask()

    # Permissions would not stop the superuser.
    def refusing(path, content, write=Path.write_bytes):
        if path.parent == image:
            raise OSError(30, "Read-only file system")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", refusing)
    assert [ask(), ask(total, np.ones(1)), ask(total, np.ones(1))] == [(12, False), (2.0, True), (2.0, False)]
    assert [len(list(place.iterdir())) for place in (image, home)] == [1, 1]


def test_other_users_may_read_what_the_umask_lets_them(folder):
    previous = os.umask(0o022)
    try:
        ask()
    finally:
        os.umask(previous)
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o755, 0o644]


def test_the_oldest_kernels_and_abandoned_files_make_way(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 250_000)
    folder.mkdir(parents=True)
    days = {"old.kernel": 9, "recent.kernel": 2, "latest.kernel": 1, "old.unfinished": 2, "new.unfinished": 0, "x": 9}
    for name, age in days.items():
        (folder / name).write_bytes(bytes(100_000))
        os.utime(folder / name, (time.time() - age * 86400,) * 2)
    ask()
    assert {name for name in days if not (folder / name).exists()} == {"old.kernel", "old.unfinished"}
    assert ask() == (12, False)


@pytest.mark.parametrize(
    "use",
    [
        "import far\n@kernel\ndef f(): return far.helper() + far.STEP",
        "from far import (\n    STEP as A,\n    helper,\n)\n@kernel\ndef f(): return helper() + A",
        "far = __import__('far')\nALL = (far.STEP, 0)\n@kernel\ndef f(): return far.helper() + ALL[0]",
    ],
)
def test_a_change_in_another_file_counts_however_it_is_imported(module, use):
    def answer(step, helped):
        return module(far=f"STEP = {step}\n@inline\ndef helper(): return {helped}", near=use).f()

    assert [answer(1, 10), answer(2, 10), answer(2, 20)] == [11, 12, 22]


def test_a_file_edited_after_import_does_not_lend_its_key_to_the_old_code(tmp_path, module):
    old = module(edited="@kernel\ndef f(): return 1")
    (tmp_path / "edited.py").write_text((tmp_path / "edited.py").read_text().replace("return 1", "return 2"))
    assert old.f() == 1
    assert module(edited="@kernel\ndef f(): return 2").f() == 2
    commented = module(edited="# A comment.\n\n@kernel\ndef f(): return 2")
    assert (commented.f(), len(commented.f.stats.cache_misses)) == (2, 0)


def test_nothing_is_saved_once_the_package_has_changed_on_disk(folder, monkeypatch):
    monkeypatch.setattr(fingerprint, "_digest_rules", lambda: "of a later release")
    assert ask() == (12, True)
    assert not folder.exists()


def test_a_constant_changed_while_running_counts(monkeypatch):
    assert ask() == (12, True)
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "SCALE", 3)
        assert ask() == (18, True)
    assert ask() == (12, False)


def test_the_order_of_a_tuples_fields_counts():
    one, other = namedtuple("Pair", "first second"), namedtuple("Pair", "second first")
    assert [ask(first_field, pair(first=1, second=2))[0] for pair in (one, other)] == [1, 1]


def test_a_tuple_that_moves_to_another_module_is_another_type(module):
    source = "from collections import namedtuple\nPair = namedtuple('Pair', 'first second')"
    assert ask(first_field, module(before=source).Pair(1, 2)) == (1, True)
    assert ask(first_field, module(after=source).Pair(1, 2)) == (1, True)


def test_bounds_checking_has_code_of_its_own(monkeypatch):
    def last(values, n):
        return values[n]

    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "0")
    assert ask(last, np.arange(4), 3) == (3, True)
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    with pytest.raises(IndexError):
        ask(last, np.arange(4), 4)


@pytest.mark.slow
def test_other_processors_and_settings_have_code_of_their_own(tmp_path, folder):
    settings = [
        {},
        {"NUMBA_CPU_NAME": "generic"},
        {"NUMBA_OPT": "1"},
        {"NUMBA_NUM_THREADS": "1"},
    ]
    counts = []
    for setting in settings:
        assert output_of(start("import cavity; print(len(cavity.graphs.random_tree(5)))", tmp_path, **setting)) == "4"
        counts.append(len(list(folder.iterdir())))
    assert counts == [1, 2, 3, 3]


def test_every_file_that_gives_the_compiler_a_rule_is_part_of_the_key():
    core = Path(cavity.__file__).parent
    rule = re.compile(r"\b(lower_\w+|infer_global|register_model|register_pass|overload\w*|unbox)\(")
    teaching = {path for path in core.rglob("*.py") if rule.search(text := path.read_text()) and "numba" in text}
    assert core / "_simd" / "lanes.py" in teaching
    assert teaching <= {core / name for name in fingerprint.RULES}

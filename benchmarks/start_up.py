"""The start of a process, with an empty kernel cache and with a full one, beside bare Numba and the first release."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import Row, best_times, cores, seconds

import cavity as cv

RELEASE = "ee250c7"
SOURCE = Path(cv.__file__).parents[1]
GLASS = """
import numpy as np, cavity as cv
edges = cv.graphs.lattice(40, 40)
glass = cv.ising(edges, np.random.default_rng(0).normal(size=len(edges)))
"""
FIRST_CALLS = ("infer(glass, time_limit=2)", "most_probable(glass)", "most_probable(glass, time_limit=2)")


def start_up():
    with tempfile.TemporaryDirectory() as folder, cores(1):
        archive = Path(folder, "release.tar")
        subprocess.run(["git", "archive", "-o", archive, RELEASE, "src"], cwd=Path(__file__).parents[1], check=True)
        subprocess.run(["tar", "-xf", archive], cwd=folder, check=True)
        released = Path(folder, "src")
        yield from commands(released, Path(folder))
        yield from first_calls(released)


def python(*words, source=SOURCE, cache=None):
    """A call that runs Python on some source of cavity. Without `cache`, each run gets an empty one."""

    def run():
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | {"PYTHONPATH": str(source), "NUMBA_CACHE_DIR": str(cache or empty)}
            environment.pop("PYTHONDONTWRITEBYTECODE", None)
            subprocess.run([sys.executable, *words], check=True, capture_output=True, env=environment)

    return run


def commands(released, folder):
    bare = python("-c", "import numba; numba.njit(lambda: 0)()")
    for name, method in (("pump", "auto"), ("ring", "auto"), ("ring", "bp")):
        words = ("-m", "cavity", "infer", cv.examples.path(name), "--method", method)
        ours, theirs = python(*words, cache=folder / "ours"), python(*words, source=released, cache=folder / "theirs")
        base, warm, before = best_times(bare, ours, theirs, rounds=9)
        (cold,), work = best_times(python(*words), rounds=2), f"cavity infer {name}.uai --method {method}"
        yield compared(f"{work}, warm", warm, "bare Numba", base, 1.5)
        yield compared(f"{work}, warm", warm, RELEASE, before, 1)
        yield compared(f"{work}, first run ever", cold, "bare Numba", base, 10)


def first_calls(released):
    for call in FIRST_CALLS:
        script = f"{GLASS}cv.{call}"
        ours, theirs = best_times(python("-c", script), python("-c", script, source=released), rounds=1)
        yield compared(f"{call}, 40×40, first run ever", ours, RELEASE, theirs, 0.5)


def compared(work, ours, rival, theirs, limit):
    beside, result = f"{rival} {seconds(theirs)}", f"{ours / theirs:.2f}× the time"
    return Row(work, seconds(ours), beside, result, f"at most {limit}×", ours <= limit * theirs)

import itertools
import multiprocessing
import subprocess
import sys

import psutil
import pytest
from puzzles import asked, random_formula

import cavity as cv
from cavity._core.budget import Budget
from cavity.inference.constraints.encoding import encode
from cavity.inference.constraints.ganak import Ganak, available
from cavity.inference.methods.counting import count_exactly

pytestmark = pytest.mark.skipif(not available(), reason="needs cavity[sat]")


def count(size, clauses):
    counter = Ganak(size, clauses, {}, None, 1e9)
    counter.start([], [])
    while (found := counter.poll(1.0)) is None:
        pass
    return found


def hopeless():
    formula = encode(*asked(random_formula(300, 600)), Budget())
    return formula.size, list(itertools.chain(*formula.batches())), {}, None, 1e9


def test_counts_are_whole_numbers_of_any_size_and_silent(capfd):
    assert count(20_000, [[1, 2]]) == 3 * 2**19_998
    assert count(2, [[1], [-1]]) == 0
    assert capfd.readouterr() == ("", "")


def test_a_crash_is_an_error():
    counter = Ganak(*hopeless())
    counter.start([], [])
    assert counter.poll(0.01) is None
    counter._child.kill()
    with pytest.raises(cv.TooLargeError, match="crashed"):
        counter.poll(10.0)


def test_ctrl_c_leaves_no_process(monkeypatch):
    children = []

    def interrupt(counter, seconds):
        children.append(counter._child)
        raise KeyboardInterrupt

    monkeypatch.setattr(Ganak, "poll", interrupt)
    with pytest.raises(KeyboardInterrupt):
        count_exactly(*asked(random_formula(300, 600)), Budget(), marginals=False)
    assert children[0].returncode is not None


@pytest.mark.slow
def test_the_counter_ends_when_its_parent_is_killed(tmp_path):
    (tmp_path / "formula").write_text(repr(hopeless()))
    code = (
        "import ast, os, pathlib; from cavity.inference.constraints.ganak import Ganak;"
        "counter = Ganak(*ast.literal_eval(pathlib.Path('formula').read_text())); counter.start([], []);"
        "counter.poll(0.5); print(counter._child.pid, flush=True); input(); os._exit(0)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, **pipes) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    for _ in range(200):
        if not psutil.wait_procs([child], timeout=0.1)[1] or child.status() == psutil.STATUS_ZOMBIE:
            return
    child.kill()
    pytest.fail("the counter outlived its parent")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_it_works_in_a_daemon():
    worker = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(count(3, [[1, 2]])), daemon=True)
    worker.start()
    worker.join(60)
    assert worker.exitcode == 6

import itertools
import math
import signal
import subprocess
import sys

import numpy as np
import pytest
from oracles import Enumeration, random_case
from puzzles import SEVENTEEN_CLUES, SPELLINGS, asked, random_formula, solves, sudoku

import cavity as cv
from cavity._core.budget import Budget
from cavity._core.errors import Impossible
from cavity.inference.constraints.search import complete_search, possible_state
from cavity.inference.incumbent import Incumbent


def searched(model, budget=None, start=None, **question):
    incumbent = Incumbent(*asked(model, **question))
    if start is not None:
        incumbent.offer(start, "a guess")
    for _ in complete_search(incumbent, budget or Budget().counting(1.0)):
        pass
    return incumbent


@pytest.mark.parametrize("beta", [0.0, 1.0, 1e12])
def test_it_finds_a_state_just_when_there_is_one(beta):
    for seed in range(100):
        model, question = random_case(seed, "zeros", loops=3, repeats=True, beta=beta)
        if not (truth := Enumeration(model, **question)).possible:
            with pytest.raises(Impossible):
                searched(model, **question)
            continue
        found = searched(model, **question)
        assert truth.log_weights[tuple(found.states)] > -np.inf
        assert not found.proved or found.log_weight == pytest.approx(truth.best)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_sudoku_takes_little_work(spelling):
    for clues in SEVENTEEN_CLUES:
        model, evidence = sudoku(clues, spelling)
        found = searched(model, Budget().counting(0.1), evidence=evidence)
        assert found.proved
        assert solves(found.states, clues)
    # The first cell is a 6, and no clue in its houses is a 5.
    model, evidence = sudoku("5" + SEVENTEEN_CLUES[0][1:], spelling)
    with pytest.raises(Impossible):
        searched(model, Budget().counting(0.1), evidence=evidence)


def test_twenty_one_pigeons_do_not_fit_twenty_holes():
    with pytest.raises(Impossible):
        searched(cv.Model([20] * 21, [cv.Potts(list(itertools.combinations(range(21), 2)), -np.inf)]))


def test_it_stays_near_the_incumbent(rng):
    start = np.arange(200) % 5
    start[100] = start[99]
    found = searched(cv.Model([5] * 210, [cv.Potts(cv.graphs.chain(200), -np.inf)]), start=np.append(start, [3] * 10))
    assert found.log_weight == 0
    assert np.count_nonzero(found.states != np.append(start, [3] * 10)) <= 2


def test_a_short_budget_gives_no_verdict():
    question, budget = asked(random_formula(400, 1750)), Budget().counting(0.05)
    assert possible_state(*question, budget) is None
    assert budget.now() < 0.15
    assert possible_state(*question, Budget(memory=1000)) is None


def test_it_leaves_ctrl_c_to_python():
    incumbent = Incumbent(*asked(random_formula(400, 1750)))
    before = signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        steps = complete_search(incumbent, Budget())
        next(steps)
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        with pytest.raises(KeyboardInterrupt):
            list(steps)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert incumbent.log_weight == -math.inf


@pytest.mark.slow
def test_the_solvers_are_imported_only_when_needed():
    code = "import sys, cavity.questions; assert not {'pysat', 'pysolvers', 'pyganak'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=100)

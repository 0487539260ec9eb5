import itertools
import json

import numpy as np
import pytest
from file_checks import as_saved_by_people, assert_refused, save
from numpy.testing import assert_allclose

import cavity as cv

BITS = np.array(list(itertools.product([0, 1], repeat=3)))
Q = np.array([[1.5, -2, 0], [-2, 0, 0.25], [0, 0.25, -3]])
SPARSE = "3 4\n1 1 1.5\n1 2 -2\n2 3 0.25\n3 3 -3\n"
TERMS = "0 0 1.5\n2 2 -3\n0 1 -4\n1 2 0.5\n"
QBSOLV = "c a QUBO\np qubo 0 3 2 2\nc diagonals, then couplers\n" + TERMS


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("a.sparse", text) for text in as_saved_by_people(SPARSE)),
        ("a.sparse", SPARSE.replace("3 4", "3 6") + "2 1 -2\n3 2 0.25"),
        *(("a.qubo", text) for text in as_saved_by_people(QBSOLV)),
        *((name, QBSOLV) for name in ("a.txt", "a.edges")),
        *((name, "# vartype=BINARY\n" + TERMS) for name in ("a.coo", "a.txt", "a.csv")),
    ],
)
def test_a_qubo_has_minus_its_energy_as_log_weight(tmp_path, name, text):
    assert_allclose(cv.read(save(tmp_path, name, text)).log_weight(BITS), -(BITS @ Q * BITS).sum(axis=1), atol=1e-12)


def test_a_qubo_under_a_max_cut_suffix_has_no_cut(run, tmp_path):
    best = json.loads(run("map", save(tmp_path, "a.txt", QBSOLV), "--format", "json")[1])
    assert (best["log_weight"], "cut" in best) == (pytest.approx(5), False)


@pytest.mark.parametrize(
    ("name", "text", "line", "cause"),
    [
        ("a.coo", TERMS, 1, "vartype_header=True"),
        ("a.edges", "# vartype=INTEGER\n" + TERMS, 1, "spins or bits"),
        ("a.coo", "# vartype=SPIN\n0 1\n", 2, "two variable numbers and a bias"),
        ("a.qubo", SPARSE, 1, "name the format sparse"),
        ("a.qubo", QBSOLV + "0 2 1", 8, "declares 4.*has 5"),
        ("a.qubo", QBSOLV.replace("1 2 0.5", "1 3 0.5"), 7, "variables 0 to 2"),
        ("a.sparse", "2 2\n1 2 1\n2 1 3", 2, "differs from its mirror image"),
        ("a.txt", SPARSE, 2, "QUBO of Biq Mac, name the format sparse"),
    ],
)
def test_a_fault_gets_its_line(tmp_path, name, text, line, cause):
    assert_refused(save(tmp_path, name, text), line, cause)

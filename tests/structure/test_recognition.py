"""Kinds are found in plain tables, and nothing else is taken for one."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import Enumeration, as_tables, random_case

import cavity as cv
from cavity.structure.graph import graph_of
from cavity.structure.recognition import recognised

PAIRS, TRIPLES = [[0, 1], [1, 2], [3, 0]], [[0, 1, 2], [3, 1, 0]]


def kinds_found(model):
    graph = recognised(graph_of(model))
    after = Enumeration(cv.Model(model.cardinalities, graph.blocks)).log_weights
    assert_allclose(after, Enumeration(model).log_weights, rtol=1e-14, atol=1e-14)
    return sorted(type(group).__name__ for group in graph.groups)


@pytest.mark.parametrize("scale", [1.0, 0.37])
@pytest.mark.parametrize(
    ("q", "block"),
    [
        (2, cv.Clause(TRIPLES, negated=[[0, 1, 1], [1, 0, 0]])),
        (2, cv.Clause(PAIRS, negated=[0, 1])),
        (2, cv.Parity(TRIPLES, parity=[0, 1])),
        (2, cv.Count(TRIPLES, [0, 1, 2, 0])),
        (4, cv.Potts(PAIRS, [0.3, -2.0, -np.inf])),
        (6, cv.Distance(PAIRS, [0.3, 0.7, 1.1], cap=2.5)),
        (6, cv.Distance(PAIRS, 0.1)),
        (6, cv.Distance(PAIRS, 0.3, cap=10, power=2)),
    ],
)
def test_a_kind_is_found_in_its_weights(q, block, scale):
    (tables,) = as_tables(cv.Model([q] * 4, [block])).factors
    assert kinds_found(cv.Model([q] * 4, [cv.Table(tables.scopes, scale * tables.values)])) == [type(block).__name__]


def test_a_table_that_is_slightly_off_stays_a_table():
    tables = np.array([np.eye(3)] * 3)
    tables[1, 2, 0] = 1e-12
    assert kinds_found(cv.Model([3] * 4, [cv.Table(PAIRS, log_values=tables)])) == ["Potts", "Table"]


@pytest.mark.parametrize("off", [-1e18, -1e100, 1e100])
def test_a_huge_weight_does_not_swallow_a_small_one(off):
    model = cv.Model([3] * 2, [cv.Table([0, 1], log_values=np.where(np.eye(3), 1.0, off))])
    assert "Potts" not in kinds_found(model)


def test_clauses_that_spell_out_a_parity_check_become_one():
    even = [signs for signs in product([0, 1], repeat=3) if sum(signs) % 2 == 0]
    scopes = [[2, 0, 1], [0, 2, 1], [2, 1, 0], [1, 0, 2]]
    assert kinds_found(cv.Model([2] * 4, [cv.Clause([*scopes, [1, 2, 3]], negated=[*even, even[0]])])) == [
        "Clause",
        "Parity",
    ]
    assert kinds_found(cv.Model([2] * 3, [cv.Clause([[0, 1, 2]] * 4, negated=[*even[:3], even[0]])])) == ["Clause"]


@pytest.mark.parametrize("seed", range(40))
def test_every_state_keeps_its_weight(seed):
    model = random_case(seed, ["zeros", "ties"][seed % 2], loops=3, repeats=True)[0]
    assert set(kinds_found(as_tables(model))) <= {"Clause", "Count", "Distance", "Ising", "Parity", "Potts", "Table"}

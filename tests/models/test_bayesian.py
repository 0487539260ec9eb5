import numpy as np
import pytest
from file_checks import GARDEN, network

import cavity as cv
from cavity.models.bayesian import conditional_tables, find_cycle, renormalise, why_not_bayesian

COIN, COPY = [0.5, 0.5], np.eye(2)


def test_each_variable_gets_its_parents_and_table():
    conditionals = conditional_tables(network(GARDEN))
    assert [parents for parents, _ in conditionals] == [(), (2, 0), ()]
    assert [table.tolist() for _, table in conditionals] == [table for _, _, table in GARDEN.values()]
    assert why_not_bayesian(network(GARDEN)) is None


@pytest.mark.parametrize(
    ("factors", "reason"),
    [
        ([], "no tables"),
        ([cv.Table([0], COIN)], "variable 1 is the last variable of 0 tables"),
        ([cv.Table([[0], [0], [1]], COIN)], "variable 0 is the last variable of 2 tables"),
        ([cv.Table([[0], [1]], [COIN, [0.5, 0.500001]])], "variable 1 sums to 1.000001"),
        ([cv.Table([[0], [1]], log_values=[800, 800])], "sums to inf"),
        ([cv.Table([[0, 1], [1, 0]], COPY)], "cycle: 1 → 0 → 1"),
        ([cv.Table([0], COIN), cv.Parity([0, 1])], "Parity"),
    ],
)
def test_other_models_get_a_reason(factors, reason):
    assert conditional_tables(cv.Model([2, 2], factors)) is None
    assert reason in why_not_bayesian(cv.Model([2, 2], factors))


def test_a_cycle_is_found_just_when_the_adjacency_matrix_is_not_nilpotent(rng):
    for _ in range(300):
        is_parent = rng.random((6, 6)) < 0.15
        cycle = find_cycle([np.flatnonzero(column).tolist() for column in is_parent.T])
        assert bool(cycle) == np.linalg.matrix_power(is_parent.astype(int), 6).any()
        assert all(is_parent[i, j] for i, j in zip(cycle, cycle[1:] + cycle[:1], strict=True))


@pytest.mark.parametrize("row", [[0.33] * 3, [0.17] * 6, [0.666, 0.333], [0.143] * 7, [0.0833] * 12])
def test_rounded_rows_are_divided_by_their_sums(row):
    rows = np.array([row])
    assert renormalise(rows) is None
    assert rows[0] == pytest.approx(np.array(row) / sum(row), rel=1e-15)


@pytest.mark.parametrize("row", [[0.5, 0.49], [0.99, 0.001], [0.3, 0.3, 0.3], [0.98] + [0] * 9, [0.01] * 90])
def test_slips_are_not_taken_for_rounding(row):
    assert renormalise(np.array([np.eye(len(row))[0], row])) == (1, f"sums to {sum(row):.6g}, not 1")

import itertools

import numpy as np
import pytest
from kinds import EXAMPLES, example
from oracles import Enumeration, random_case
from puzzles import asked
from pysat.solvers import Minisat22

import cavity as cv
from cavity._core.budget import Budget
from cavity._core.errors import Impossible
from cavity.inference.constraints.encoding import encode, length_of
from cavity.inference.constraints.formula import holds


def assert_same_weights(model, **question):
    """Another SAT solver lists the solutions on all variables, so a helper that is no function shows as a repeat."""
    truth, (graph, conditions) = Enumeration(model, **question), asked(model, **question)
    try:
        formula = encode(graph, conditions, Budget())
    except Impossible:
        assert not truth.possible
        return
    found, (literals, logs) = np.full_like(truth.log_weights, -np.inf), formula.weights
    clauses = [*itertools.chain(*formula.batches()), [formula.size, -formula.size, 1]]
    with Minisat22(bootstrap_with=clauses) as solver:
        while solver.solve(assumptions=[formula.size]) or solver.solve(assumptions=[-formula.size]):
            solution = np.array(solver.get_model())
            solver.add_clause((-solution).tolist())
            values = np.append(True, solution > 0)
            state = tuple(formula.states_of(values))
            assert graph.sums_only or found[state] == -np.inf
            found[state] = np.logaddexp(found[state], formula.log_scale + logs[holds(literals, values)].sum())
    np.testing.assert_allclose(found, truth.log_weights, rtol=1e-9, atol=1e-9)
    assert formula.length <= 3 * length_of(graph, conditions.beta) + 10


@pytest.mark.parametrize(("style", "beta"), [("zeros", 1.0), ("zeros", 0.0), ("ties", 2.5), ("soft", 1.0)])
def test_solutions_are_the_states_of_positive_weight_with_their_weights(style, beta):
    for seed in range(40):
        model, question = random_case(seed, style, loops=2, beta=beta)
        if model.cardinalities.prod() <= 600:
            assert_same_weights(model, **question)


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_kind(name):
    model = example(name, loopy=True)
    free = np.flatnonzero(model.cardinalities[::-1].cumprod(dtype=float)[::-1] <= 300)[0]
    assert_same_weights(model, evidence=dict.fromkeys(range(free), 1))


def test_counts_with_any_pattern_of_zeros(rng):
    for allowed in itertools.product([0, 1], repeat=5):
        assert_same_weights(cv.Model([2] * 4, [cv.Count(range(4), allowed)]))
        rows = [allowed, rng.integers(3, size=5)]
        assert_same_weights(cv.Model([2] * 5, [cv.Count([[0, 1, 2, 3], [4, 3, 2, 1]], rows)]))


def test_many_states_and_sparse_tables(rng):
    tables = rng.integers(1, 3, size=(2, 20, 20)) * (rng.random((2, 20, 20)) < [[[0.7]], [[0.2]]])
    assert_same_weights(cv.Model([20, 20], [cv.Table([[0, 1], [1, 0]], tables)]))
    shared = cv.Table([[0, 1, 2], [3, 2, 1]], rng.random((4, 4, 4)) * (rng.random((4, 4, 4)) < 0.4))
    assert_same_weights(cv.Model([4] * 4, [shared]))


def test_cliques_that_use_every_value_keep_their_solutions():
    pairs = [*itertools.combinations(range(4), 2), (3, 4)]
    assert_same_weights(cv.Model([4] * 5, [cv.Potts(pairs, -np.inf)]), evidence={4: 1})
    assert_same_weights(cv.Model([4] * 5, [cv.Potts(pairs, [0.5] + [-np.inf] * 6)]))


def test_a_wide_parity_check_is_cut():
    graph, conditions = asked(cv.Model([2] * 1000, [cv.Parity(range(1000))]))
    assert encode(graph, conditions, Budget()).length < 13_000
    assert_same_weights(cv.Model([2] * 9, [cv.Parity(range(9), parity=1)]))

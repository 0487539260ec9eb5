"""Simplification changes no answer."""

import kinds
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import Enumeration, counts_by_enumeration, random_case
from questions import check_every_question

import cavity as cv
from cavity._core.budget import Budget
from cavity.inference.auto.choice import solve
from cavity.inference.simplify.expansion import through_simplified
from cavity.inference.simplify.reduction import simplify
from cavity.models.conditions import Conditions
from cavity.structure.graph import graph_of


def always_simplified(graph, conditions, request):
    return through_simplified(graph, conditions, request.budget, lambda *simple: solve(*simple, request))


@pytest.fixture
def simplifying(monkeypatch):
    monkeypatch.setattr("cavity.best_states.solve", always_simplified)
    monkeypatch.setattr("cavity.questions.solve_pruned", lambda route, *a: always_simplified(route.graph, *a[:2]))


def with_ties(model, rng):
    """Add weighted one-to-one constraints, and pairs of implications."""
    sizes, ties = model.cardinalities, []
    for _ in range(3):
        i, j = rng.choice(len(sizes), 2, replace=False)
        if sizes[i] == sizes[j] == 2 and rng.random() < 0.5:
            signs = rng.random(2) < 0.5
            ties += [cv.Clause([i, j], negated=signs), cv.Clause([i, j], negated=~signs)]
        elif sizes[i] == sizes[j]:
            ties.append(cv.Table([i, j], rng.permutation(np.diag(0.5 + rng.random(sizes[i])))))
    return cv.Model(sizes, [*model.factors, *ties])


def simplified(model, **question):
    conditions = Conditions.check(model, question.get("evidence"), None, 1.0)
    return simplify(graph_of(model), conditions, Budget())


@pytest.mark.usefixtures("simplifying")
@pytest.mark.parametrize("seed", range(120))
def test_every_question_is_answered_as_by_enumeration(seed):
    model, question = random_case(seed, ["soft", "zeros", "ties"][seed % 3], loops=3, beta=[1.0, 0.0, 2.5][seed // 40])
    model = with_ties(model, np.random.default_rng(seed))
    check_every_question(model, question)
    if (truth := Enumeration(model, **question)).possible:
        post = cv.infer(model, **question)
        for number, block in enumerate(model.factors):
            assert_allclose(post.expected_counts(number), counts_by_enumeration(block, truth), atol=1e-10)


@pytest.mark.usefixtures("simplifying")
@pytest.mark.parametrize("name", kinds.EXAMPLES)
def test_every_kind_can_be_simplified(name):
    model = kinds.example(name, loopy=True)
    q = int(model.cardinalities[1])
    model = cv.Model(model.cardinalities, [*model.factors, cv.Table([1, 3], np.roll(np.eye(q), 1, axis=0))])
    check_every_question(model, {"evidence": {2: 1}, "beta": 1.0})


@pytest.mark.usefixtures("simplifying")
def test_a_wide_factor_keeps_its_variables_and_its_counts(rng):
    wide = cv.Count(range(14), log_values=rng.normal(size=15))
    model = cv.Model([2] * 16, [wide, cv.Parity([[0, 1], [1, 14], [14, 15]], parity=[1, 0, 1])])
    truth, post = Enumeration(model, {3: 1}), cv.infer(model, evidence={3: 1})
    assert simplified(model, evidence={3: 1}).graph.size == 14
    assert_allclose(post.marginals.flat, truth.marginals, atol=1e-12)
    assert_allclose(post.expected_counts(0), counts_by_enumeration(model.factors[0], truth), atol=1e-12)


def test_a_long_cycle_of_implications_is_one_variable(rng):
    order = rng.permutation(3000)
    model = cv.Model([2] * 3000, [cv.Clause(np.column_stack([order, np.roll(order, 1)]), negated=[True, False])])
    assert simplified(model).graph.size == 1
    assert simplified(model, evidence={5: 1}).graph.size == 0


def test_fixing_a_bit_can_bring_ties_to_light():
    model = cv.Model([2] * 6, [cv.Parity([[0, 1, 2], [0, 2, 3], [1, 3, 4]]), cv.Ising([[1, 5], [3, 5]], 0.5)])
    simple = simplified(model, evidence={0: 0})
    assert (simple.graph.size, [len(group) for group in simple.graph.groups]) == (2, [1])

"""The compiled engines against the textbook's equations, and those against enumeration."""

import numpy as np
import pytest
from oracles import Enumeration, factor_tables, log_unaries, random_case, tempered

import cavity as cv
from cavity.inference.bp import equations


class Book:
    """A whole run, made of nothing but the equations."""

    def __init__(self, model, rule, evidence, likelihoods, beta):
        self.rule, self.own = rule, [logs[:, None] for logs in log_unaries(model, evidence, likelihoods)]
        self.factors = [(scope, tempered(table, beta)[..., None]) for scope, table in factor_tables(model)]
        self.out = [[np.zeros((q, 1)) for q in table.shape[:-1]] for _, table in self.factors]
        for a, (scope, table) in enumerate(self.factors):
            if len(scope) == 1:
                self.out[a] = [rule(table, self.out[a], 0)]

    def belief(self, i):
        edges = zip(self.factors, self.out, strict=True)
        return equations.variable_belief([self.own[i], *(out[s.index(i)] for (s, _), out in edges if i in s)])

    def incoming(self, a):
        edges = zip(self.factors[a][0], self.out[a], strict=True)
        return [equations.variable_to_factor(self.belief(i), out) for i, out in edges]

    def updated(self, a):
        (scope, table), incoming = self.factors[a], self.incoming(a)
        return [self.rule(table, incoming, place) for place in range(len(scope))]

    def sweep(self, schedule="parallel"):
        fresh = list(self.out) if schedule == "parallel" else self.out
        for a in range(len(self.factors)):
            fresh[a] = self.updated(a)
        self.out = fresh

    def check(self, messages):
        """Every block of a random case has one factor."""
        for a in range(len(self.factors)):
            for ours, theirs in zip(self.incoming(a), messages.to_factors(a), strict=True):
                assert theirs == pytest.approx(np.exp(ours.T), abs=1e-9)
            for ours, theirs in zip(self.out[a], messages.to_variables(a), strict=True):
                assert theirs == pytest.approx(np.exp(equations.normalised(ours).T), abs=1e-9)


def possible_cases(style, count, **options):
    cases = (random_case(seed, style, **options) for seed in range(count))
    return [(model, question) for model, question in cases if Enumeration(model, **question).possible]


@pytest.mark.parametrize("schedule", ["parallel", "sequential"])
@pytest.mark.parametrize(("style", "beta"), [("soft", 0.7), ("zeros", 1.0), ("extreme", 1.0), ("zeros", 0.0)])
def test_sum_product_follows_the_equations_sweep_by_sweep(style, beta, schedule):
    for model, question in possible_cases(style, 6, loops=2, beta=beta):
        book = Book(model, equations.factor_to_variable, **question)
        for post in cv.iterate(model, method=cv.BP(schedule=schedule, tol=0, max_sweeps=3), **question):
            book.check(post.messages)
            book.sweep(schedule)


@pytest.mark.parametrize("beta", [0.6, 200.0])
def test_the_spin_engine_follows_them_too(rng, beta):
    bonds = [cv.Ising(edge, rng.normal()) for edge in cv.graphs.lattice(2, 3)]
    model = cv.Model([2] * 6, [*bonds, cv.Ising([0], 0.3), cv.Ising([4], -0.8)])
    book = Book(model, equations.factor_to_variable, {}, {}, beta)
    for post in cv.iterate(model, beta=beta, method=cv.BP(tol=0, max_sweeps=5)):
        book.check(post.messages)
        book.sweep()


def test_max_product_follows_the_equations_sweep_by_sweep():
    for model, question in possible_cases("soft", 5, loops=2):
        book = Book(model, equations.max_sum_to_variable, **question)
        for sweeps in (1, 2, 3):
            book.sweep()
            book.check(cv.most_probable(model, method=cv.BP(tol=0, max_sweeps=sweeps), **question).messages)


def test_beliefs_on_a_tree_are_its_marginals():
    for model, question in possible_cases("zeros", 8):
        book, truth = Book(model, equations.factor_to_variable, **question), Enumeration(model, **question)
        for _ in model.variables:
            book.sweep()
        for a, (scope, table) in enumerate(book.factors):
            assert np.exp(equations.factor_belief(table, book.incoming(a)))[..., 0] == pytest.approx(truth.joint(scope))


def test_backtracking_finds_a_best_state_under_ties():
    for model, question in possible_cases("ties", 16):
        book, truth = Book(model, equations.max_sum_to_variable, **question), Enumeration(model, **question)
        for _ in model.variables:
            book.sweep()
        states = {}
        while free := [i for i in model.variables if i not in states]:
            states[free[0]], waiting = book.belief(free[0]).argmax(), [free[0]]
            for i in waiting:
                for a, (scope, table) in enumerate(book.factors):
                    if i in scope and (others := set(scope) - set(states)):
                        found = equations.backtrack(table, book.incoming(a), scope.index(i), np.array([states[i]]))
                        states.update(zip(scope, found[:, 0], strict=True))
                        waiting += others
        assert truth.log_weights[tuple(states[i] for i in model.variables)] == pytest.approx(truth.best)
        assert cv.most_probable(model, **question).log_weight == pytest.approx(truth.best)

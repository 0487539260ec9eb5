"""Formulas for the tests of surveys and decimation."""

import numpy as np

import cavity as cv


def random_formula(n, density, k=3, seed=0):
    rng, m = np.random.default_rng(seed), round(n * density)
    scopes = cv.graphs.random_hypergraph(n, m, k, rng=rng)
    return cv.Model([2] * n, [cv.Clause(scopes, negated=rng.random((m, k)) < 0.5)])


def mixed_formula(n, counts, rng):
    """`counts` says how many clauses have each length."""
    scopes = [cv.graphs.random_hypergraph(n, m, k, rng=rng) for k, m in counts.items()]
    return cv.Model([2] * n, [cv.Clause(each, negated=rng.random(each.shape) < 0.5) for each in scopes])


def tree_formula(n, rng):
    clauses, size = [], 1
    while size < n:
        scope = [int(rng.integers(size)), *range(size, min(n, size + int(rng.integers(1, 4))))]
        clauses.append(cv.Clause(scope, negated=rng.random(len(scope)) < 0.5))
        size = scope[-1] + 1
    return cv.Model([2] * n, clauses)


def clauses_of(model):
    """Each clause as {variable: the state that satisfies it}."""
    return [
        dict(zip(scope.tolist(), (1 - negated).tolist(), strict=True))
        for block in model.factors
        for scope, negated in zip(block.scopes, block.negated, strict=True)
    ]


def broken(model, states):
    clauses = [block for block in model.factors if isinstance(block, cv.Clause)]
    return sum(int((states[block.scopes] == block.negated).all(axis=1).sum()) for block in clauses)

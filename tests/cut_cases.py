"""Random pairwise models, and their weights in exact fractions."""

import itertools
import math
from fractions import Fraction

import numpy as np
from oracles import factor_tables, log_unaries

import cavity as cv
from cavity._core.budget import Budget
from cavity.inference.incumbent import Incumbent
from cavity.models.conditions import Conditions
from cavity.structure.graph import FactorGraph

STYLES = ("plain", "ties", "hard", "wide", "tiny")


def posed(model, evidence=None, likelihoods=None, beta=1.0):
    conditions = Conditions.check(model, evidence, likelihoods, beta)
    return Incumbent(FactorGraph(model.cardinalities, model.factors), conditions)


def finished(engine, incumbent, **limits):
    """Run an engine to its end, and return what it returns."""
    steps = engine(incumbent, Budget(threads=1, **limits).counting(None))
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        return stop.value


def exact_weights(model, evidence=None, likelihoods=None, beta=1.0):
    """The log weight of each possible state, with no rounding."""
    terms = [(Fraction(beta), *factor) for factor in factor_tables(model)]
    terms += [(1, (i,), logs) for i, logs in enumerate(log_unaries(model, evidence, likelihoods))]
    # Every product of two floats is a whole number of these.
    scale, weights = 1 << 2200, {}
    whole = [
        (scope, {at: int(power * Fraction(log) * scale) for at, log in np.ndenumerate(table) if log > -math.inf})
        for power, scope, table in terms
    ]
    for state in itertools.product(*map(range, model.cardinalities)):
        logs = [table.get(tuple(state[i] for i in scope)) for scope, table in whole]
        if None not in logs:
            weights[state] = Fraction(sum(logs), scale)
    return weights


def check_claims(incumbent, weights):
    """No state is above the bound, and a proved one is best, both to the tolerance of a proof."""
    best = max(weights.values())
    tolerance = 1e-10 * (abs(best) + 10)
    assert incumbent.upper >= best - (Fraction(tolerance) if incumbent.proved else 0)
    if incumbent.proved:
        assert weights[tuple(incumbent.states)] >= best - Fraction(tolerance)
        assert abs(incumbent.log_weight - best) <= tolerance


def sizes(rng, style, shape):
    """Positive strengths."""
    if style == "wide":
        return rng.random(shape) * 10.0 ** rng.choice([-300, -20, 0, 0, 0, 8, 17, 40, 99], shape)
    if style == "tiny":
        return rng.random(shape) * 1e-300
    return rng.integers(0, 3, shape).astype(float) if style == "ties" else rng.exponential(size=shape)


def binary_case(seed, style, *, frustrated=False):
    """Up to seven bits with bonds of several kinds, some on the same pair, and the arguments of a question."""
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 8)
    flips, blocks = rng.integers(0, 2, n), []
    for _ in range(rng.integers(1, 5)):
        pairs = np.array([rng.choice(n, 2, replace=False) for _ in range(rng.integers(1, 5))])
        differ = rng.integers(0, 2, len(pairs)) if frustrated else flips[pairs[:, 0]] ^ flips[pairs[:, 1]]
        couplings, kind = sizes(rng, style, len(pairs)) * (1 - 2 * differ), rng.integers(5)
        if kind < 3:
            blocks.append((cv.Ising, cv.Potts, cv.Distance)[kind](pairs, couplings))
            continue
        tables = -sizes(rng, style, (len(pairs), 2, 2)) * [[0, 1], [1, 0]]
        if style in ("plain", "ties", "hard"):
            tables += sizes(rng, style, (len(pairs), 2, 1)) - sizes(rng, style, (len(pairs), 1, 2))
        if style in ("hard", "wide"):
            tables[(rng.random(tables.shape) < 0.4) & ~np.eye(2, dtype=bool)] = -np.inf
            tables[rng.random((len(pairs), 2)) < 0.05] = -np.inf
        blocks.append(cv.Table(pairs, log_values=np.where(differ[:, None, None], tables[:, ::-1], tables)))
    for _ in range(rng.integers(3)):
        blocks.append(cv.Ising(np.arange(n)[:, None], sizes(rng, style, n) * rng.choice([-1, 1], n)))
    evidence = {i: rng.integers(2) for i in range(n) if rng.random() < 0.15}
    likelihoods = {i: rng.random(2) for i in range(n) if rng.random() < 0.2 and style != "tiny"}
    return cv.Model([2] * n, blocks), evidence, likelihoods, rng.choice([1.0, 1.0, 0.0, 0.3, 1e30])

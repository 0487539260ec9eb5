"""Parity checks and assignments by the plain call, against a rank on Python's integers and SciPy's own solver."""

import math
import time
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment
from timing import Row, best_times, cores, seconds

import cavity as cv

DENSITIES = (0.85, 0.9, 0.92, 1.0, 1.1)


def xorsat():
    for n, densities in ((2000, DENSITIES), (20_000, DENSITIES), (100_000, (0.9, 1.1))):
        for density in densities:
            scopes, parities = _random_checks(n, int(density * n))
            count = partial(_log2_count, cv.Model([2] * n, [cv.Parity(scopes, parity=parities)]))
            with cores(1):
                (taken,) = best_times(count, rounds=2)
            found, work = count(), f"3-XORSAT, {n:,} bits, {density} checks a bit"
            result = "a contradiction" if found == -math.inf else f"2^{found:.0f} solutions"
            if n > 20_000:
                yield Row(work, seconds(taken), "", result)
                continue
            start = time.perf_counter()
            right = math.isclose(found, _by_integers(n, scopes, parities), abs_tol=1e-6)
            theirs = f"Python's integers {seconds(time.perf_counter() - start)}"
            yield Row(work, seconds(taken), theirs, result, "exact", right)


def assignment():
    for n in (100, 300):
        weights, cells = np.random.default_rng(0).random((n, n)), np.arange(n * n).reshape(n, n)
        fields = cv.Table(cells.reshape(-1, 1), log_values=weights.reshape(-1, 1) * [0, 1])
        model = cv.Model([2] * n * n, [cv.Count(np.vstack([cells, cells.T]), np.arange(n + 1) == 1), fields])
        ours, theirs = partial(cv.most_probable, model, threads=1), partial(linear_sum_assignment, -weights)
        with cores(1):
            taken, rival = best_times(ours, theirs, rounds=2)
        best = ours()
        optimal = math.isclose(best.log_weight, weights[theirs()].sum())
        yield Row(
            f"a {n}×{n} assignment with Count",
            seconds(taken),
            f"linear_sum_assignment {seconds(rival)}",
            f"{'optimal' if optimal else 'not optimal'}, {best.guarantee}",
            "proved in 1 s" if n == 100 else "proved",
            optimal and best.guarantee == "exact" and (taken <= 1 or n > 100),
        )


def _random_checks(n, m):
    rng = np.random.default_rng(0)
    scopes = rng.integers(n, size=(2 * m, 3))
    return scopes[(scopes != np.roll(scopes, 1, axis=1)).all(axis=1)][:m], rng.integers(2, size=m)


def _log2_count(model):
    """NaN unless the answer is called exact."""
    try:
        post = cv.infer(model, threads=1)
    except cv.ContradictionError:
        return -math.inf
    return post.log_z / math.log(2) if post.guarantee == "exact" else math.nan


def _by_integers(n, scopes, parities):
    basis = {}
    for scope, word in zip(scopes.tolist(), parities.tolist(), strict=True):
        word += sum(2 << i for i in scope)
        while word.bit_length() in basis:
            word ^= basis[word.bit_length()]
        if word == 1:
            return -math.inf
        if word:
            basis[word.bit_length()] = word
    return n - len(basis)

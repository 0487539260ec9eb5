"""Random k-SAT near its threshold, by the plain call, and the threshold itself from survey propagation."""

import time

import numpy as np
from timing import Row, cores, seconds

import cavity as cv


def random_sat():
    _solve(random_formula(2000, 4.1))
    runs = [_solve(random_formula(10**5, 4.2, seed=seed)) for seed in range(5)]
    solved, times = sum(ok and taken <= 120 for ok, taken in runs), [taken for _, taken in runs]
    span = f"{seconds(min(times))} to {seconds(max(times))}"
    yield Row("random 3-SAT, 10⁵ variables at 4.2", span, "", f"{solved} of 5 solved", "4 of 5 in 120 s", solved >= 4)

    (small_ok, small), (large_ok, large) = (_solve(random_formula(n, 4.1)) for n in (10**5, 10**6))
    result = f"{large / small:.1f} times as long" if small_ok and large_ok else "not solved"
    met = small_ok and large_ok and large <= 12 * small
    yield Row(
        "random 3-SAT, 10⁶ variables at 4.1", seconds(large), f"{seconds(small)} for 10⁵", result, "about 10", met
    )

    for k, density in ((4, 9.6), (5, 19.5)):
        ok, taken = _solve(random_formula(30_000, density, k))
        yield Row(
            f"random {k}-SAT, 30,000 variables at {density}", seconds(taken), "", "solved" if ok else "not solved"
        )

    densities, start = np.array([4.22, 4.24, 4.26, 4.28, 4.3]), time.perf_counter()
    with cores(1):
        posts = [cv.infer(random_formula(10**5, each), method=cv.SurveyPropagation()) for each in densities]
    (zero,) = np.polynomial.Polynomial.fit(densities, [post.complexity for post in posts], 1).roots()
    yield Row(
        "the complexity of random 3-SAT, 10⁵ variables",
        seconds((time.perf_counter() - start) / len(posts)),
        "4.267 in theory",
        f"vanishes at {zero:.3f}",
        "4.25 to 4.28",
        bool(4.25 < zero < 4.28) and all(post.converged for post in posts),
    )


def random_formula(n, density, k=3, seed=0):
    rng, m = np.random.default_rng(seed), round(n * density)
    scopes = cv.graphs.random_hypergraph(n, m, k, rng=rng)
    return cv.Model([2] * n, [cv.Clause(scopes, negated=rng.random((m, k)) < 0.5)])


def _solve(formula):
    with cores(1):
        start = time.perf_counter()
        states = cv.most_probable(formula, threads=1).states
        taken = time.perf_counter() - start
    (clauses,) = formula.factors
    return bool((states[clauses.scopes] != clauses.negated).any(axis=1).all()), taken

"""How soon a model is known to be too wide, and whether questions about it keep to their time."""

import time
import tracemalloc
from contextlib import suppress
from functools import partial

import numpy as np
from timing import Row, best_times, cores, seconds

import cavity as cv

LIMIT = 2.0
# The manual's floor for the cheapest answer, for each factor.
FLOOR = 1e-6


def random_formula(variables, density=3.9):
    rng = np.random.default_rng(0)
    scopes = rng.integers(variables, size=(int(density * variables), 3))
    scopes = scopes[(np.diff(np.sort(scopes), axis=1) > 0).all(axis=1)]
    return cv.Model(np.full(variables, 2), [cv.Clause(scopes, negated=rng.integers(2, size=scopes.shape))])


def complete_glass(spins):
    edges = np.column_stack(np.triu_indices(spins, 1))
    return cv.ising(edges, np.random.default_rng(0).normal(size=len(edges)) / np.sqrt(spins))


def image(side, labels):
    gaps = np.abs(np.subtract.outer(np.arange(labels), np.arange(labels)))
    costs = 5 * np.random.default_rng(0).random((side * side, labels))
    smooth = cv.Table(cv.graphs.lattice((side, side)), log_values=-np.minimum(gaps, 4))
    return cv.Model(
        np.full(side * side, labels), [smooth, cv.Table(np.arange(side * side)[:, None], log_values=-costs)]
    )


FAMILIES = {
    "random 3-SAT, {:,} variables": (random_formula, (10**5, 10**6)),
    "complete graph, {:,} spins": (complete_glass, (1000, 3000)),
}
QUESTIONS = {
    "infer": cv.infer,
    "partition_function": cv.partition_function,
    "most_probable": cv.most_probable,
    "most_probable(over=)": partial(cv.most_probable, over=[0, 1, 2]),
    "top_states": partial(cv.top_states, k=3),
    "sweep": cv.sweep,
}


def planning():
    for name, (make, sizes) in FAMILIES.items():
        before = None
        for size in sizes:
            model = make(size)
            plan = partial(cv.prepare, model, threads=1)
            few, many = (
                partial(cv.partition_function, model, method=cv.BP(tol=0, max_sweeps=sweeps), threads=1)
                for sweeps in (2, 22)
            )
            with cores(1):
                ours, short, long = best_times(plan, few, many, rounds=3)
            sweep, memory = (long - short) / 20, peak_memory(plan)
            work, spent = f"planning {name.format(size)}", f"{seconds(ours)}, {memory / 1e6:.0f} MB"
            yield Row(
                work, spent, f"a sweep {seconds(sweep)}", f"{ours / sweep:.0f} sweeps", "100", ours <= 100 * sweep
            )
            now = np.array([len(model.factors[0]), ours, memory])
            if before is not None:
                edges, slower, larger = now / before
                growth = f"{slower:.1f}× the time, {larger:.1f}× the memory"
                yield Row("", "", f"{edges:.0f}× the edges", growth, "about as much", max(slower, larger) < 2 * edges)
            before = now


def time_limits():
    for name, (make, sizes) in FAMILIES.items():
        for size in sizes:
            model = make(size)
            allowed = max(1.1 * LIMIT, FLOOR * len(model.factors[0]))
            for question, ask in QUESTIONS.items():
                taken = second_run(partial(ask, model, time_limit=LIMIT, threads=1))
                work, ratio = f"{question}, {name.format(size)}", f"{taken / LIMIT:.2f}× the limit"
                yield Row(work, seconds(taken), f"{LIMIT:g} s", ratio, f"within {seconds(allowed)}", taken <= allowed)
    for name, model in (
        ("3-SAT, 10⁴ variables at 4.2", random_formula(10**4, 4.2)),
        ("200×200, 64 labels", image(200, 64)),
    ):
        taken = second_run(partial(cv.most_probable, model, threads=1))
        yield Row(
            f"most_probable with no limit, {name}", seconds(taken), "5 s", f"{taken / 5:.2f}×", "1.1×", taken < 5.5
        )


def second_run(call):
    """The first one compiles."""
    with cores(1):
        for _ in range(2):
            start = time.perf_counter()
            with suppress(cv.TooLargeError):
                call()
    return time.perf_counter() - start


def peak_memory(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak

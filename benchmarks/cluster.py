"""Work on one worker and on two."""

import time

import numpy as np
from timing import Row, best_times, cores, seconds

import cavity as cv

EDGES = cv.graphs.lattice((12, 12))


def disorder(instances=100, rounds=3):
    # Defined here, the function travels whole, and workers need not import this file.
    def log_z(rng):
        glass = cv.ising(EDGES, rng.normal(size=len(EDGES)), fields=rng.normal(size=144))
        return cv.infer(glass, method=cv.Exact()).log_z

    def run(workers):
        return cv.disorder_average(log_z, instances, rng=0, workers=workers).values

    with cores(2):
        alone, start = run(1), time.perf_counter()
        same, first = np.array_equal(run(2), alone), time.perf_counter() - start
        two, one = best_times(lambda: run(2), lambda: run(1), rounds=rounds)
    yield Row(
        f"two workers, disorder average of {instances} exact 12×12 glasses",
        f"{seconds(two)}; {seconds(first)} with the workers' start",
        f"one worker {seconds(one)}",
        f"{one / two:.2f}× faster, {'same' if same else 'DIFFERENT'} bits",
        "1.7×",
        same and one >= 1.7 * two,
    )


def slices():
    from distributed import Client

    edges = cv.graphs.random_regular(104, 4, rng=0)
    glass = cv.ising(edges, np.random.default_rng(0).normal(size=len(edges)), fields=0.1)
    with cores(2), Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        two, one = best_times(
            lambda: cv.infer(glass, method=cv.Exact(), executor=client),
            lambda: cv.infer(glass, method=cv.Exact(), threads=1),
            rounds=2,
        )
    work = f"two Dask workers, one exact job of width {cv.prepare(glass).width}"
    yield Row(work, seconds(two), f"one local thread {seconds(one)}", f"{one / two:.2f}× faster")

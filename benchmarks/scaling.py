"""More threads, and more spins."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from timing import Row, best_times, cores, seconds

import cavity as cv

METHOD = cv.BP(schedule="parallel", damping=0.0, tol=0, max_sweeps=100)


def glass(side):
    rng = np.random.default_rng(0)
    edges = cv.graphs.lattice((side, side), periodic=True)
    return edges, 0.3 * rng.normal(size=len(edges)), 0.3 * rng.normal(size=side * side)


def threads():
    edges, couplings, fields = glass(1000)
    yield from _two_threads("two threads, 10⁶ spins", cv.ising(edges, couplings, fields=fields), METHOD)
    edges, rng = cv.graphs.lattice((21, 21)), np.random.default_rng(0)
    grid = cv.ising(edges, rng.normal(size=len(edges)), fields=rng.normal(size=21 * 21))
    yield from _two_threads("two threads, junction tree of a 21×21 grid", grid, cv.Exact())
    edges = cv.graphs.lattice((7, 7))
    tables = cv.Model([10] * 49, [cv.Table(edges, log_values=rng.normal(size=(len(edges), 10, 10)))])
    yield from _two_threads("two threads, junction tree of a 7×7 grid of 10 states", tables, cv.Exact())


def _two_threads(name, model, method):
    def run(count):
        return cv.infer(model, method=method, threads=count)

    def side_by_side():
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(run, (1, 1)))

    # Two independent one-thread runs show what the machine's two cores can give on this work.
    with cores(2):
        two, one, pair = best_times(lambda: run(2), lambda: run(1), side_by_side, rounds=5)
    same = np.array_equal(run(1).marginals.flat, run(2).marginals.flat)
    result = f"{one / two:.2f}× faster, {'same' if same else 'DIFFERENT'} bits"
    yield Row(
        name,
        seconds(two),
        f"one thread {seconds(one)}; ceiling {2 * one / pair:.2f}×",
        result,
        "1.6×",
        same and one >= 1.6 * two,
    )


def _resident(field):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return 1024 * int(line.split()[1])


def _time_and_peak(side):
    """Run in a fresh process. The peak counts the caller's arrays, the model and the whole of `infer`."""

    def solve(side, rounds):
        edges, couplings, fields = glass(side)
        model = cv.ising(edges, couplings, fields=fields)
        return best_times(lambda: cv.infer(model, method=METHOD, threads=1).marginals, rounds=rounds)[0]

    solve(300, 0)
    before = _resident("VmRSS")
    return solve(side, 2), _resident("VmHWM") - before


def size():
    sides = (1000, 3162)
    with (
        cores(1),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        (small_time, small_peak), (time, peak) = pool.map(_time_and_peak, sides)
    growth = time / small_time, peak / small_peak
    yield Row(
        "10⁷ spins, time",
        seconds(time),
        f"10⁶ spins {seconds(small_time)}",
        f"{growth[0]:.1f}×",
        "about 10×",
        growth[0] < 13,
    )
    yield Row(
        "10⁷ spins, peak memory",
        f"{peak / 1e6:.0f} MB",
        f"10⁶ spins {small_peak / 1e6:.0f} MB",
        f"{growth[1]:.1f}×",
        "about 10×",
        growth[1] < 13,
    )
    per_bond = peak / (2 * sides[1] ** 2)
    yield Row("10⁷ spins, peak memory a bond", f"{per_bond:.0f} bytes", "", "", "under 150", per_bond < 150)

"""What a factor's structure saves over its table."""

from functools import partial

import numpy as np
from timing import Row, best_times, cores, seconds

import cavity as cv

SIDE, LABELS, SWEEPS, TARGET = 48, 64, 30, 5
COSTS = {"truncated linear": (4, 1), "linear": (np.inf, 1), "truncated quadratic": (16, 2)}


def distance():
    rng, edges = np.random.default_rng(0), cv.graphs.lattice((SIDE, SIDE))
    data = cv.Table(np.arange(SIDE**2)[:, None], log_values=-5 * rng.random((SIDE**2, LABELS)))
    method = cv.BP(schedule="parallel", tol=0, max_sweeps=SWEEPS)
    for name, (cap, power) in COSTS.items():
        for kind, weights in (("one weight", 0.3), ("a weight each", rng.uniform(0.1, 0.5, len(edges)))):
            model = cv.Model([LABELS] * SIDE**2, [cv.Distance(edges, weights, cap, power), data])
            twin = cv.Model(model.cardinalities, [cv.Table(edges, log_values=model.factors[0].log_tables()), data])
            with cores(1):
                ours, theirs = best_times(
                    *(partial(cv.infer, each, method=method, threads=1) for each in (model, twin)), rounds=3
                )
            yield Row(
                f"BP with Distance, {LABELS} labels, {name}, {kind}",
                seconds(ours),
                f"Table {seconds(theirs)}",
                f"{theirs / ours:.1f}×",
                f"{TARGET}×",
                theirs >= TARGET * ours,
            )

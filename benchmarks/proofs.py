"""Proving the best states of wide models of tables: the default call beside toulbar2."""

import csv
import statistics

from scoreboard import HARD, toulbar2
from timing import Row, best_times, cores, seconds

import cavity as cv

LIMIT, MOST_RATIO = 10, 5


def best_states():
    from loky import ProcessPoolExecutor

    with (HARD / "reference.csv").open() as file:
        names = [row["name"] for row in csv.DictReader(file) if row["map_ln_weight"]]
    ratios = []
    with cores(1):
        for name in names:
            path, observed = HARD / f"{name}.uai.gz", HARD / f"{name}.uai.evid"
            model = cv.read(path)
            evidence = cv.read_evidence(observed, model) if observed.exists() else {}
            best, ours = proved(model, evidence)
            # toulbar2 keeps global state, so each file gets a new process.
            with ProcessPoolExecutor(1) as process:
                weight, theirs = process.submit(toulbar2, path, model, evidence, 60).result()
            ratios.append(ours / theirs)
            yield Row(
                f"best state of {name}",
                f"{best.log_weight:.6f} ({best.guarantee}) in {seconds(ours)}",
                f"toulbar2 {weight:.6f} in {seconds(theirs)}",
                f"{ratios[-1]:.2g}× its time",
                f"its weight, proved in {LIMIT} s",
                best.guarantee == "exact" and best.log_weight >= weight - 1e-6 and ours <= LIMIT,
            )
    mean = statistics.geometric_mean(ratios)
    yield Row("the geometric mean of those", "", "", f"{mean:.2g}× its time", f"{MOST_RATIO}×", mean <= MOST_RATIO)


def proved(model, evidence):
    """The default's answer and its time. Each call gets a new model, since a model keeps what is derived from it."""
    models, answers = [cv.Model(model.cardinalities, model.factors) for _ in range(3)], []
    (spent,) = best_times(
        lambda: answers.append(cv.most_probable(models.pop(), evidence=evidence, threads=1)), rounds=2
    )
    return answers[-1], spent

"""Temperature sweeps and ground states, beside dwave-samplers."""

import csv
import time
from pathlib import Path

import numpy as np
from timing import Row, best_times, cores, seconds

import cavity as cv

ISING = Path(__file__).parents[2] / "shared/data/ising"
BETAS = np.linspace(0.1, 4, 100)


def as_bqm(model):
    import dimod

    bqm = dimod.BQM(len(model.variables), "SPIN")
    for block in model.factors:
        terms = zip(*block.scopes.T.tolist(), -block.couplings, strict=True)
        (bqm.add_quadratic_from if block.arity == 2 else bqm.add_linear_from)(terms)
    return bqm


def gaussian_glass(edges, rng):
    return cv.ising(edges, rng.normal(size=len(edges)), fields=rng.normal(size=edges.max() + 1))


def sweeps():
    from dwave.samplers import TreeDecompositionSampler
    from dwave.samplers.tree.utilities import min_fill_heuristic

    rng = np.random.default_rng(0)
    glass, tree = (
        gaussian_glass(cv.graphs.lattice((10, 10)), rng),
        gaussian_glass(cv.graphs.random_tree(10**5, rng=0), rng),
    )
    bqm, sampler = as_bqm(glass), TreeDecompositionSampler()

    def theirs(order, marginals):
        options = {"num_reads": 1, "elimination_order": order, "marginals": marginals}
        return [sampler.sample(bqm, beta=beta, **options).info["log_partition_function"] for beta in BETAS]

    with cores(1):
        orders = (list(range(100)), min_fill_heuristic(bqm)[1])
        for marginals, what, target in ((True, "ln Z and marginals", 10), (False, "ln Z alone", None)):
            calls = [lambda order=order, marginals=marginals: theirs(order, marginals) for order in orders]
            ours, *peer = best_times(lambda: cv.sweep(glass, BETAS), *calls, rounds=5)
            agree = np.allclose(cv.sweep(glass, BETAS).log_z, calls[0](), rtol=1e-10)
            yield Row(
                "exact sweep of 100 β, 10×10 glass",
                seconds(ours),
                f"dwave-samplers, {what}: {seconds(min(peer))}",
                f"{min(peer) / ours:.1f}× faster{'' if agree else ', DIFFERENT ln Z'}",
                f"{target}×" if target else "",
                target and agree and min(peer) >= target * ours,
            )
        whole, single = best_times(lambda: cv.sweep(tree, BETAS), lambda: cv.infer(tree))
        ratio = whole / single
        work = "exact sweep of 100 β, tree of 10⁵ spins"
        yield Row(
            work, seconds(whole), f"one `infer` {seconds(single)}", f"{ratio:.1f} calls", "at most 20", ratio <= 20
        )


def references():
    with (ISING / "maxcut_reference.csv").open() as file:
        return [(Path(row["file"]).name.split(".txt")[0], row) for row in csv.DictReader(file)]


def timed_cut(model, time_limit, seed=0):
    start = time.perf_counter()
    best = cv.most_probable(model, time_limit=time_limit, rng=seed)
    return round(cv.cut_weight(model, best.states)), time.perf_counter() - start


def optima():
    """Give each instance ever more time, and note the least that reached its optimum."""
    times = {}
    with cores(1):
        timed_cut(cv.read(ISING / "biqmac/t3g7_5555.txt"), 0.5)
        for name, row in references():
            if row["status"] == "optimal":
                model = cv.read(ISING / row["file"])
                tries = (timed_cut(model, limit) for limit in (0.05, 0.2, 1.0, 4.8))
                times[name] = next((spent for cut, spent in tries if cut == int(row["cut"])), np.inf)
    slowest, found = max(times, key=times.get), sum(spent <= 5 for spent in times.values())
    ours = f"slowest: {slowest}, {seconds(times[slowest])}"
    yield Row("proved max-cut optima", ours, "", f"{found} of {len(times)}", "all within 5 s", found == len(times))


def gset():
    from dwave.samplers import SimulatedAnnealingSampler

    matched = []
    with cores(1):
        timed_cut(cv.read(ISING / "gset/G32.txt"), 0.5)
        for name, row in references():
            if row["file"].startswith("gset"):
                model, known = cv.read(ISING / row["file"]), int(row["cut"])
                bqm, start = as_bqm(model), time.perf_counter()
                energy = SimulatedAnnealingSampler().sample(bqm, num_reads=1, num_sweeps=30_000, seed=0).first.energy
                allowed, theirs = time.perf_counter() - start, round((int(row["total_weight"]) - energy) / 2)
                ours, spent = timed_cut(model, 0.97 * allowed)
                matched.append(ours >= theirs and spent <= allowed)
                gaps = f"{known - ours} below the best known; theirs {known - theirs}"
                yield Row(name, f"{ours} in {seconds(spent)}", f"{theirs} in {seconds(allowed)}", gaps)
    count = sum(matched)
    yield Row("Gset, the annealer's cut or better", "", "", f"{count} of {len(matched)}", "13", count >= 13)


def cut_within(model, time_limit, log_weight, seed=0):
    """One call with the whole limit, which is interrupted once its progress report shows this log weight."""

    def watch(stage, _done, _total):
        if " ≤ log weight" in stage and float(stage.split(" ≤ ")[0]) >= log_weight and not reached:
            reached.append(True)
            raise KeyboardInterrupt

    reached, start = [], time.perf_counter()
    try:
        best = cv.most_probable(model, time_limit=time_limit, rng=seed, progress=watch)
    except cv.Interrupted as stopped:
        best = stopped.answer
    return round(cv.cut_weight(model, best.states)), best.guarantee, time.perf_counter() - start


def gset_minute():
    reached = []
    with cores(1):
        for name in ("G11", "G70"):
            timed_cut(cv.read(ISING / f"gset/{name}.txt"), 0.5)
        for name, row in references():
            if row["file"].startswith("gset"):
                model, known = cv.read(ISING / row["file"]), int(row["cut"])
                cut, guarantee, spent = cut_within(model, 60, 2 * known - int(row["total_weight"]))
                reached.append(cut >= known)
                ours = f"{cut}{', proved,' if guarantee == 'exact' else ''} in {seconds(spent)}"
                yield Row(f"{name}, 60 s allowed", ours, f"best known {known}", f"{cut - known:+}")
    count = sum(reached)
    yield Row("Gset, the best known cut within 60 s", "", "", f"{count} of {len(reached)}", "12", count >= 12)

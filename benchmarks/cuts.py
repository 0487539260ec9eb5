"""Best states by minimum cuts and expansion moves, beside PyMaxflow and gco."""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from timing import Row, best_times, cores, seconds

import cavity as cv

IMAGES = Path(__file__).resolve().parents[2] / "shared" / "data" / "images"


@dataclass
class Labelling:
    """The energy Σ costs[pixel, label] + weight Σ min(|difference|, cap) over neighbours, in whole numbers."""

    costs: np.ndarray
    weight: int
    cap: int

    def model(self):
        rows, columns, labels = self.costs.shape
        edges, pixels = cv.graphs.lattice(rows, columns), np.arange(rows * columns)[:, None]
        bonds = cv.Potts(edges, self.weight) if self.cap == 1 else cv.Distance(edges, self.weight, cap=self.cap)
        return cv.Model([labels] * len(pixels), [bonds, cv.Table(pixels, log_values=-self.costs.reshape(-1, labels))])

    def energy(self, states):
        image = np.reshape(states, self.costs.shape[:2])
        steps = sum(np.minimum(np.abs(np.diff(image, axis=axis)), self.cap).sum() for axis in (0, 1))
        return int(np.take_along_axis(self.costs, image[..., None], axis=2).sum() + self.weight * steps)

    def gco(self):
        import gco

        labels = np.arange(self.costs.shape[2])
        pairs = self.weight * np.minimum(np.abs(labels[:, None] - labels), self.cap)
        return gco.cut_grid_graph_simple(self.costs, pairs.astype(np.int32), n_iter=-1)


def tsukuba(labels=16):
    from matplotlib.image import imread

    left, right = (np.rint(255 * imread(IMAGES / f"tsukuba_{side}.png")[..., :3]) for side in ("left", "right"))
    columns = np.arange(left.shape[1])
    costs = [np.abs(left - right[:, np.maximum(columns - shift, 0)]).sum(axis=2) for shift in range(labels)]
    return Labelling(np.minimum(np.stack(costs, axis=2), 60).astype(np.int32), 20, 2)


def potts_denoising(side=300, labels=16):
    """Patches of constant grey under Gaussian noise."""
    rows, columns = np.indices((side, side))
    noisy = (rows // 40 + columns // 50 * 3) % labels + np.random.default_rng(0).normal(0, 1.5, rows.shape)
    return Labelling(np.minimum(np.rint(5 * (noisy[..., None] - np.arange(labels)) ** 2), 100).astype(np.int32), 30, 1)


def binary_denoising(side):
    """The coupling, and the field at each pixel."""
    rows, columns = np.indices((side, side))
    image = np.sign(np.sin(rows / 30) * np.cos(columns / 40) - 0.1)
    return 0.7, image + np.random.default_rng(0).normal(size=image.shape)


def random_field_magnet(side=200, strength=1.0):
    return 1.0, np.random.default_rng(0).normal(0, strength, (side, side))


def pymaxflow(coupling, fields):
    import maxflow

    graph = maxflow.Graph[float](fields.size, 2 * fields.size)
    nodes = graph.add_grid_nodes(fields.shape)
    graph.add_grid_edges(nodes, 2 * coupling, np.array([[0, 0, 0], [0, 0, 1], [0, 1, 0]]), symmetric=True)
    graph.add_grid_tedges(nodes, fields, -fields)
    graph.maxflow()
    return graph.get_grid_segments(nodes)


def _fresh(model, **options):
    """A model keeps some of what its first question finds, so each call gets a copy."""
    return cv.most_probable(model.with_factors(model.factors), threads=1, **options)


def binary():
    for work, (coupling, fields) in {
        "binary denoising, 300×300": binary_denoising(300),
        "binary denoising, 1000×1000": binary_denoising(1000),
        "a random-field magnet, 200×200": random_field_magnet(),
    }.items():
        model = cv.ising(cv.graphs.lattice(fields.shape), coupling, fields=fields.ravel())
        with cores(1):
            ours, theirs = best_times(partial(_fresh, model), partial(pymaxflow, coupling, fields), rounds=3)
        best, rival = _fresh(model), model.log_weight(pymaxflow(coupling, fields).ravel().astype(int))
        met = ours <= 2 * theirs and best.guarantee == "exact" and best.log_weight >= rival - 1e-10 * abs(rival)
        result = f"{ours / theirs:.2f}× the time, {best.guarantee}"
        yield Row(work, seconds(ours), f"PyMaxflow {seconds(theirs)}", result, "proved, in at most 2×", met)


def many_labels():
    for work, problem in {
        "Tsukuba": tsukuba(),
        "Tsukuba, 64 labels": tsukuba(64),
        "Potts denoising, 16 labels": potts_denoising(),
    }.items():
        model = problem.model()
        with cores(1):
            began, states = time.perf_counter(), problem.gco()
            limit, theirs = time.perf_counter() - began, problem.energy(states)
            _fresh(model, time_limit=limit)
            best = _fresh(model, time_limit=limit)
        ours = problem.energy(best.states)
        gap = (best.bounds[1] - best.log_weight) / ours
        target, met = "gco's energy, and a bound within 1%", ours <= theirs and gap <= 0.01
        yield Row(work, f"{ours:,}", f"gco {theirs:,} in {seconds(limit)}", f"bound {gap:.3%} away", target, met)

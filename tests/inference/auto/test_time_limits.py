"""The automatic method under limits, and exact work on a cluster. No test here judges speed."""

import json
import math
import pickle
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cavity as cv
from cavity.inference.auto.ladder import Ladder
from cavity.inference.methods.orders import Orders
from cavity.inference.methods.protocol import Request

# Too little for a junction tree on the models here, so the ladder must do the work.
NARROW = "12MB"

pytestmark = pytest.mark.usefixtures("ticks")


def glass(rng, side=18, **options):
    edges = cv.graphs.lattice((side, side))
    return cv.ising(edges, rng.normal(size=len(edges)), fields=0.3 * rng.normal(size=side**2), **options)


def test_a_time_limit_buys_bounds_and_a_better_estimate_than_bp(rng):
    # Two loose spins make it a model of several parts.
    model, stages = glass(rng), []
    model = cv.Model([2] * 326, [*model.factors, cv.Ising([324, 325], 1.0)])
    exact, plain = cv.infer(model, beta=0.8), cv.infer(model, beta=0.8, method=cv.BP())
    post = cv.infer(model, beta=0.8, time_limit=1, memory=NARROW, progress=lambda stage, *_: stages.append(stage))
    lower, upper = post.log_z_bounds
    assert (post.guarantee, lower < exact.log_z < upper, lower <= post.log_z <= upper) == ("bounded", True, True)
    assert abs(post.log_z - exact.log_z) < abs(plain.log_z - exact.log_z)
    errors = [np.abs(each.marginals.flat - exact.marginals.flat).mean() for each in (post, plain)]
    assert errors[0] < errors[1]
    assert abs(post.sampling.log_z - exact.log_z) < 1 + 5 * post.sampling.log_z_error
    assert post.sampling.marginals[-2:] == pytest.approx([0.5, 0.5])

    shown = np.array([re.findall(r"-?inf|-?[\d.]+", stage) for stage in stages if "ln Z" in stage], dtype=float)
    assert ((shown[1:, 0] >= shown[:-1, 0]) & (shown[1:, 1] <= shown[:-1, 1])).all()
    copy = pickle.loads(pickle.dumps(post))
    assert copy.energy == pytest.approx(exact.energy, rel=0.03)
    assert copy.sample(3, rng=0).guarantee == "estimate"


@pytest.mark.parametrize("limits", [{"time_limit": 0}, {"time_limit": 1e-3}, {"time_limit": 0.05, "memory": "1MB"}])
def test_tiny_limits_give_a_labelled_answer(rng, limits):
    model = glass(rng)
    log_z, best = cv.partition_function(model).log_z, cv.most_probable(model).log_weight
    post, found = cv.infer(model, **limits), cv.most_probable(model, **limits)
    assert post.guarantee != "exact"
    assert post.log_z_bounds[0] <= log_z <= post.log_z_bounds[1]
    assert np.isfinite([post.log_z, *post.marginals.flat]).all()
    assert found.log_weight <= best + 1e-9 <= found.upper_bound + 2e-9
    assert best <= cv.most_probable(model, over=range(0, 324, 5), **limits).upper_bound < math.inf
    with pytest.raises(cv.TooLargeError, match="limit is 1 kB"):
        cv.infer(model, time_limit=1, memory="1kB")


@pytest.mark.parametrize("question", [cv.infer, cv.partition_function])
def test_it_ends_exact_when_the_junction_tree_fits_the_time_left(rng, monkeypatch, question):
    model, stages = glass(rng, side=14), []
    truth = question(model, method=cv.Exact())
    # Too little to start the junction tree at once, so BP must first give an estimate to fall back on.
    monkeypatch.setattr(Request, "seconds", 1e-6)
    found = question(model, time_limit=5, progress=lambda stage, *_: stages.append(stage))
    assert "belief propagation" in stages
    assert (found.guarantee, found.method, found.log_z) == ("exact", "junction tree", pytest.approx(truth.log_z))


def test_a_search_ends_exact_when_a_later_order_fits(rng, monkeypatch):
    model = glass(rng)
    truth, search, seen = cv.most_probable(model), Orders.search, []

    def unlucky_at_first(*arguments):
        seen.append(search(*arguments))
        return seen[-1] if len(seen) > 1 else None

    monkeypatch.setattr(Request, "seconds", 1e-4)
    monkeypatch.setattr(Orders, "search", unlucky_at_first)
    monkeypatch.setattr("cavity.inference.proofs.prover.Prover.promising", False)
    found = cv.most_probable(model, time_limit=20)
    assert (found.guarantee, found.method, len(seen)) == ("exact", "junction tree", 2)
    assert found.states.tolist() == truth.states.tolist()


def test_mini_buckets_prove_a_wide_magnet_s_ground_state(rng):
    edges = cv.graphs.lattice((40, 40))
    best = cv.most_probable(cv.ising(edges, 1.0, fields=3 * rng.normal(size=1600)), time_limit=30)
    assert (best.guarantee, best.upper_bound) == ("exact", best.log_weight)


def test_marginal_map_on_a_model_too_wide_for_it(rng):
    # Summing one side of a ladder joins all of the other. With faint rungs, that side's own best state is the answer.
    rungs, side = np.arange(60), np.stack([np.arange(59), np.arange(1, 60)], axis=1)
    fields, pairs = rng.normal(size=60), np.stack([rungs, rungs + 60], axis=1)
    chain = cv.ising(side, rng.normal(size=59), fields=fields)
    model = cv.Model([2] * 120, [*chain.factors, cv.Ising(side + 60, 0.5), cv.Ising(pairs, 1e-4)])
    over, found = list(range(60)), cv.most_probable(model, over=range(60), time_limit=1)
    assert (found.guarantee, found.states.tolist()) == ("bounded", cv.most_probable(chain).states.tolist())
    assert found.log_weight == pytest.approx(cv.partition_function(model, evidence=found.assignment).log_z)
    assert 0 < found.upper_bound - found.log_weight < 1
    with pytest.raises(cv.TooLargeError):
        cv.most_probable(model, over=over, method=cv.Exact())


@pytest.mark.parametrize("question", [cv.infer, cv.partition_function, cv.most_probable])
def test_ctrl_c_leaves_the_best_so_far(rng, question):
    def interrupt(stage, *_):
        if re.match(r"[\d.]+ ≤ .* ≤ [\d.]+$", stage):
            raise KeyboardInterrupt

    with pytest.raises(cv.Interrupted) as stopped:
        question(glass(rng, side=40), time_limit=20, progress=interrupt, threads=1)
    assert (stopped.value.answer.guarantee, stopped.value.answer.interrupted) == ("bounded", True)


def test_the_command_prints_the_best_so_far_on_ctrl_c(rng, tmp_path, run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    cv.write(glass(rng, side=40), tmp_path / "wide.uai")
    monkeypatch.setattr(Ladder, "_take_turn", interrupt)
    status, out, err = run("infer", tmp_path / "wide.uai", "--format", "json", "--time-limit", 20)
    lower, upper = json.loads(out)["log_z_bounds"]
    assert (status, "Interrupted" in err, lower <= json.loads(out)["log_z"] <= upper) == (130, True, True)


def test_slices_on_an_executor_give_the_same_bits(rng):
    edges = np.transpose(np.triu_indices(17, 1))
    model = cv.ising(edges, 0.3 * rng.normal(size=len(edges)), fields=0.1)
    memory, stages = 0.5 * cv.prepare(model).memory, set()
    with ThreadPoolExecutor(2) as executor:
        options = {"memory": memory, "executor": executor, "progress": lambda stage, *_: stages.add(stage)}
        there, best = cv.infer(model, **options), cv.most_probable(model, **options)
    assert "slices" in stages
    assert np.array_equal(there.marginals.flat, cv.infer(model, memory=memory).marginals.flat)
    assert best.log_weight == cv.most_probable(model).log_weight


@pytest.mark.slow
def test_one_exact_job_on_a_dask_cluster(rng):
    from distributed import Client, LocalCluster

    edges, stages = np.transpose(np.triu_indices(26, 1)), set()
    model = cv.ising(edges, 0.2 * rng.normal(size=len(edges)), fields=0.1)
    here = cv.infer(model)
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        there = cv.infer(model, executor=client, progress=lambda stage, *_: stages.add(stage))
    assert ("slices" in stages, there.guarantee, there.log_z) == (True, "exact", pytest.approx(here.log_z, rel=1e-13))
    assert there.marginals.flat == pytest.approx(here.marginals.flat)


def test_a_huge_penalty_proves_nothing(rng):
    model = glass(rng, side=12)
    model = cv.Model([2] * 144, [*model.factors, cv.Table([0, 1], log_values=[[0, -1e12], [0, 0]])])
    found = cv.most_probable(model, method=cv.MiniBuckets(ibound=3))
    assert (found.guarantee, found.upper_bound >= cv.most_probable(model).log_weight) == ("bounded", True)


@pytest.mark.parametrize("question", [cv.infer, cv.most_probable])
def test_planning_keeps_to_the_memory_limit(rng, question):
    checks = cv.Parity([rng.choice(1000, 200, replace=False) for _ in range(100)])
    model = cv.Model([2] * 1000, [checks, cv.Ising(np.arange(1000)[:, None], 3 + rng.normal(size=1000))])
    question(model, time_limit=0.2, memory="10MB")
    tracemalloc.start()
    try:
        question(model, time_limit=0.2, memory="10MB")
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()

"""Running sweeps on the right engine until the messages settle."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from cavity._core.arrays import Floats
from cavity._simd.rings import SIMD_WIDTH, Arithmetic, Ring
from cavity.inference.beliefs import Beliefs, mean_energy
from cavity.inference.bp.loopy.damping import DampingSchedule
from cavity.inference.bp.loopy.engine import Engine, Problem, Start
from cavity.inference.bp.loopy.method import BP, Schedule
from cavity.inference.bp.loopy.parallel import ParallelEngine, lane_count
from cavity.inference.bp.loopy.residual import ResidualEngine
from cavity.inference.bp.loopy.sequential import SequentialEngine
from cavity.inference.bp.loopy.spins import SpinEngine, is_ising
from cavity.inference.bp.network import RangeLost
from cavity.models.conditions import Conditions

_DIVERGED = -1e5


@dataclass(frozen=True)
class Run:
    """Far from a fixed point, `log_z` is the Bethe free entropy of the beliefs, since that of messages is unbounded."""

    beliefs: Beliefs
    log_z: float
    converged: bool
    residuals: Floats


def run_bp(problem: Problem, method: BP, rule: Literal["sum", "max"], start: Start | None = None) -> Run:
    """Run on probabilities if they hold every weight, and else, from the same start, on logarithms."""
    if rule == "max":
        return _run("max", problem, method, start)
    try:
        return _run("linear", problem, method, start)
    except RangeLost:
        pass
    return _run("log", problem, method, start)


def log_z_of(run: Run, conditions: Conditions) -> float:
    """The run's own, unless its messages have diverged so far that only H - βU + the mean log likelihood has digits."""
    beliefs, logs = run.beliefs, run.beliefs.messages
    if run.converged or beliefs.ring.linear or logs.min(initial=0.0, where=logs > -np.inf) > _DIVERGED:
        return run.log_z
    energy, entropy = beliefs.energy_and_entropy
    return entropy - conditions.beta * energy - mean_energy(beliefs.graph, conditions.likelihoods, beliefs.marginals)


def _run(arithmetic: Arithmetic, problem: Problem, method: BP, start: Start | None) -> Run:
    control = DampingSchedule(method, problem.graph)
    engine = _engine(arithmetic, control.stage.schedule, problem, start)
    while True:
        stage = control.stage
        control.record(engine.advance(stage.damping, control.sweeps_to_review, control.enough))
        problem.job.report("belief propagation", control.sweeps, control.max_sweeps)
        if control.finished or problem.job.out_of_time:
            break
        if control.stage.schedule != stage.schedule or (control.stage != stage and stage.swings):
            resume = start if stage.swings else engine.beliefs().log_messages
            del engine
            engine = _engine(arithmetic, control.stage.schedule, problem, resume)
    at_rest = control.converged or not method.tol or arithmetic == "max"
    return Run(*engine.finish(at_rest=at_rest), control.converged, control.residuals)


def _engine(arithmetic: Arithmetic, schedule: Schedule, problem: Problem, start: Start | None) -> Engine:
    graph = problem.graph
    if schedule == "sequential":
        return SequentialEngine(Ring(arithmetic, 1, graph.binary), problem, start)
    if schedule == "residual":
        return ResidualEngine(Ring(arithmetic, 1, graph.binary), problem, start)
    if is_ising(graph):
        return SpinEngine(Ring(arithmetic, SIMD_WIDTH), problem, start)
    return ParallelEngine(Ring(arithmetic, lane_count(graph), graph.binary), problem, start)

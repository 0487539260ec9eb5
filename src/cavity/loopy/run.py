"""Running sweeps on the right engine until the messages settle."""

from dataclasses import dataclass
from typing import Literal

from cavity._core.arrays import Floats
from cavity._core.rings import SIMD_WIDTH, Arithmetic, Ring
from cavity.conditions import Conditions
from cavity.loopy.course import Course
from cavity.loopy.engine import Engine, Problem, Start
from cavity.loopy.method import BP, Schedule
from cavity.loopy.parallel import ParallelEngine, lane_count
from cavity.loopy.residual import ResidualEngine
from cavity.loopy.sequential import SequentialEngine
from cavity.loopy.spins import SpinEngine, is_ising
from cavity.passing.beliefs import Beliefs, mean_energy
from cavity.passing.network import RangeLost


@dataclass(frozen=True)
class Run:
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


def log_z_of_beliefs(beliefs: Beliefs, conditions: Conditions) -> float:
    """H - βU + the mean log likelihood. Far from a fixed point this stays sane, while the form in messages does not."""
    energy, entropy = beliefs.energy_and_entropy
    return entropy - conditions.beta * energy - mean_energy(beliefs.graph, conditions.likelihoods, beliefs.marginals)


def _run(arithmetic: Arithmetic, problem: Problem, method: BP, start: Start | None) -> Run:
    course = Course(method, problem.graph)
    engine = _engine(arithmetic, course.stage.schedule, problem, start)
    while True:
        stage = course.stage
        course.record(engine.advance(stage.damping, course.sweeps_to_review, course.enough))
        problem.job.report("belief propagation", course.sweeps, course.max_sweeps)
        if course.finished or problem.job.out_of_time:
            break
        if course.stage.schedule != stage.schedule or (course.stage != stage and stage.swings):
            resume = start if stage.swings else engine.beliefs().log_messages
            del engine
            engine = _engine(arithmetic, course.stage.schedule, problem, resume)
    return Run(*engine.finish(), course.converged, course.residuals)


def _engine(arithmetic: Arithmetic, schedule: Schedule, problem: Problem, start: Start | None) -> Engine:
    graph = problem.graph
    if schedule == "sequential":
        return SequentialEngine(Ring(arithmetic, 1, graph.binary), problem, start)
    if schedule == "residual":
        return ResidualEngine(Ring(arithmetic, 1, graph.binary), problem, start)
    if is_ising(graph):
        return SpinEngine(Ring(arithmetic, SIMD_WIDTH), problem, start)
    return ParallelEngine(Ring(arithmetic, lane_count(graph), graph.binary), problem, start)

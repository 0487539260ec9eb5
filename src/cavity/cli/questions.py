"""The commands `cavity infer`, `cavity map` and `cavity sample`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import cavity as cv
from cavity.cli import draw
from cavity.cli import options as o
from cavity.cli.finish import UNRELIABLE, best_so_far, conclude, emit, fail
from cavity.cli.scale_options import Scheduler
from cavity.cli.terminal import progress_bar, tell
from cavity.io.text.files import suffix_of

commands = typer.Typer()


@commands.command()
def infer(
    model_file: o.ModelFile,
    evidence: o.Observations = None,
    evidence_file: o.EvidenceFile = None,
    do: o.Interventions = None,
    target: o.Targets = None,
    over: o.Projection = None,
    rows: o.Rows = None,
    keep: o.Keep = None,
    beta: o.Beta = 1.0,
    method: o.Method = o.MethodName.AUTO,
    ibound: o.Ibound = None,
    model_format: o.ModelFormat = None,
    schedule: o.ScheduleOption = None,
    damping: o.Damping = None,
    tol: o.Tol = None,
    max_sweeps: o.MaxSweeps = None,
    time_limit: o.TimeLimit = None,
    memory: o.Memory = None,
    threads: o.Threads = None,
    scheduler: Scheduler = None,
    seed: o.Seed = None,
    form: o.FormatOption = o.Format.TABLE,
    task: o.TaskOption = None,
    thermodynamics: o.Thermodynamics = False,
    output: o.Output = None,
    plot: o.Plot = None,
    plot_convergence: o.PlotConvergence = None,
) -> None:
    """Print every marginal and ln Z; with --time-limit, the best that it allows, with bounds.

    For a projected formula, it prints the count alone.
    """
    if task is o.Task.PR and form is not o.Format.UAI:
        raise ValueError("--task applies to --format uai only")
    if rows is not None and (thermodynamics or scheduler):
        raise ValueError("--rows takes neither --thermodynamics nor --scheduler")
    _check_rows(rows, keep, form, output, plot or plot_convergence)
    if target and form is o.Format.UAI:
        raise ValueError("--target has no uai format, which lists every variable; use csv, json or table")
    wants_marginals = target or rows or thermodynamics or plot or plot_convergence or task is o.Task.MAR
    task = task or (o.Task.PR if output and suffix_of(output) == "pr" else o.Task.MAR)
    with progress_bar() as progress:
        from cavity.cli import render

        model = o.intervene(cv.read(model_file, format=model_format), do)
        draw.require_drawable(model, plot)
        chosen = o.choose_method(
            method, schedule=schedule, damping=damping, tol=tol, max_sweeps=max_sweeps, ibound=ibound
        )
        options: dict[str, Any] = {
            "evidence": o.gather_evidence(model, evidence, evidence_file),
            # The uai format of ln Z needs no marginal.
            "targets": []
            if form is o.Format.UAI and task is o.Task.PR and not plot
            else o.gather_targets(model, target),
            "beta": beta,
            "time_limit": time_limit,
            "memory": memory,
            "threads": threads,
            "progress": progress,
        }
        if over or model.projection is not None:
            if wants_marginals:
                raise ValueError("a projected count has no marginals; drop the options that ask for more than ln Z")
            shown = [o.variable_called(model, name) for name in over] if over else None
            count = cv.partition_function(model, over=shown, method=chosen, **options)
        elif rows is not None:
            from cavity.cli.rows import answer_rows

            answers = answer_rows(model, rows, keep or [], method=chosen, rng=seed, **options)
        else:
            post = best_so_far(cv.infer, model, method=chosen, rng=seed, executor=scheduler, **options)
            if thermodynamics:
                post.solution.energy_and_entropy()
    if over or model.projection is not None:
        emit(render.projected_count(count, form), output)
        return
    if rows is not None:
        answers.conclude(form, output)
    emit(render.posterior(post, form, task, thermodynamics), output)
    draw.save_plots(post, plot, plot_convergence)
    conclude(post, already_told=form is o.Format.TABLE and output is None)


def _check_rows(rows: Path | None, keep: list[str] | None, form: o.Format, output: Path | None, plot: object) -> None:
    if rows is not None and output is not None and output.resolve() == rows.resolve():
        raise ValueError(f"{output} holds the rows, which the answers would replace; name another file")
    if rows is not None and plot:
        raise ValueError("--rows takes neither --plot nor --plot-convergence")
    if rows is not None and form is o.Format.UAI:
        raise ValueError("--rows has no uai format; use csv, json or table")
    if keep and rows is None:
        raise ValueError("--keep applies to --rows only")


@commands.command("map")
def most_probable(
    model_file: o.ModelFile,
    over: o.Over = None,
    query_file: o.QueryFile = None,
    rows: o.Rows = None,
    keep: o.Keep = None,
    top: Annotated[int | None, typer.Option("--top", "-k", min=1, help="List this many best states, exactly.")] = None,
    seed: o.Seed = None,
    evidence: o.Observations = None,
    evidence_file: o.EvidenceFile = None,
    do: o.Interventions = None,
    beta: o.Beta = 1.0,
    method: o.Method = o.MethodName.AUTO,
    ibound: o.Ibound = None,
    model_format: o.ModelFormat = None,
    schedule: o.ScheduleOption = None,
    damping: o.Damping = None,
    tol: o.Tol = None,
    max_sweeps: o.MaxSweeps = None,
    time_limit: o.TimeLimit = None,
    memory: o.Memory = None,
    threads: o.Threads = None,
    scheduler: Scheduler = None,
    form: o.FormatOption = o.Format.TABLE,
    output: o.Output = None,
    plot: o.Plot = None,
    plot_convergence: o.PlotConvergence = None,
) -> None:
    """Print the most probable state, or on a wide model the best that a search finds in --time-limit."""
    if method in (o.MethodName.JOIN_GRAPH, o.MethodName.TREE_REWEIGHTED, o.MethodName.BOUNDARY_MPS):
        raise ValueError(f"--method {method} finds no best state; use auto, exact, bp, mini-buckets or trw-s")
    _check_rows(rows, keep, form, output, plot or plot_convergence)
    if rows is not None and (over or query_file or top is not None or scheduler):
        raise ValueError("--rows finds one best state of all variables for each row; drop the options that ask more")
    with progress_bar() as progress:
        from cavity.cli import render
        from cavity.io.model_files import read_with_format

        model, read_as = read_with_format(model_file, model_format)
        model = o.intervene(model, do)
        draw.require_drawable(model, plot)
        named = [o.variable_called(model, name) for name in over or []]
        named += [] if query_file is None else cv.read_query(query_file, model)
        asked = named if over or query_file else None
        chosen = o.choose_method(
            method, schedule=schedule, damping=damping, tol=tol, max_sweeps=max_sweeps, ibound=ibound
        )
        options: dict[str, Any] = {
            "evidence": o.gather_evidence(model, evidence, evidence_file),
            "beta": beta,
            "time_limit": time_limit,
            "memory": memory,
            "threads": threads,
            "progress": progress,
        }
        if top is not None and (scheduler or not isinstance(chosen, cv.Exact | None)):
            raise ValueError("--top needs exact inference on this machine")
        if rows is not None:
            from cavity.cli.rows import answer_rows

            answers = answer_rows(model, rows, keep or [], best=True, method=chosen, rng=seed, **options)
        elif top is not None:
            ranked = cv.top_states(model, top, over=asked, **options)
        else:
            ranked = [
                best_so_far(cv.most_probable, model, over=asked, method=chosen, rng=seed, executor=scheduler, **options)
            ]
    if rows is not None:
        answers.conclude(form, output)
    if ranked[0].log_weight == float("-inf"):
        broken = f"; the best breaks {ranked[0].violations} hard constraint(s)" * bool(ranked[0].violations)
        fail(f"no state of positive weight was found, though one may exist{broken}")
    whole_cut = read_as == "maxcut" and asked is None
    emit(render.best_states(ranked, form, as_list=top is not None, with_cut=whole_cut), output)
    draw.save_plots(ranked[0], plot, plot_convergence)
    conclude(ranked[0], already_told=form is o.Format.TABLE and output is None)


@commands.command()
def sample(
    model_file: o.ModelFile,
    count: Annotated[int, typer.Option("--count", "-n", min=0, help="How many samples.")] = 10,
    seed: o.Seed = None,
    evidence: o.Observations = None,
    evidence_file: o.EvidenceFile = None,
    do: o.Interventions = None,
    target: o.Targets = None,
    beta: o.Beta = 1.0,
    method: o.BasicMethod = o.BasicMethodName.AUTO,
    model_format: o.ModelFormat = None,
    memory: o.Memory = None,
    threads: o.Threads = None,
    form: o.FormatOption = o.Format.TABLE,
    output: o.Output = None,
) -> None:
    """Print samples, one to a row: exact ones, or on a wide model approximate ones."""
    with progress_bar() as progress, warnings.catch_warnings(action="ignore", category=UserWarning):
        from cavity.cli import render

        model = o.intervene(cv.read(model_file, format=model_format), do)
        options: dict[str, Any] = {
            "beta": beta,
            "method": o.choose_method(method),
            "memory": memory,
            "threads": threads,
        }
        observed, targets = o.gather_evidence(model, evidence, evidence_file), o.gather_targets(model, target)
        # Barren variables are drawn forwards, and need no marginals.
        post = cv.infer(model, evidence=observed, targets=[], progress=progress, **options)
        drawn = post.sample(count, rng=seed, progress=progress)
    emit(render.samples(model, drawn, form, model.target_indices(targets)), output)
    if labels := render.sample_labels(drawn):
        figures = f"R-hat {labels['r_hat']:.3g}, effective size {labels['effective_size']:.0f}"
        tell(f"Approximate samples: {'mixed' if labels['mixed'] else 'NOT MIXED'}, {figures}.", "yellow")
        raise typer.Exit(0 if labels["mixed"] else UNRELIABLE)

"""The command `cavity average`."""

from collections.abc import Iterator
from itertools import chain
from typing import Annotated, Any

import typer

import cavity as cv
from cavity.cli import options as o
from cavity.cli import scale_options as s
from cavity.cli.finish import UNRELIABLE, emit, fail, save_plot
from cavity.cli.terminal import progress_bar, tell
from cavity.cli.text import as_csv, as_json, as_table
from cavity.cli.user_code import load_function, printing_to_stderr

commands = typer.Typer()


@commands.command()
def average(
    target: Annotated[
        str,
        typer.Argument(
            metavar="FILE.py:FUNCTION",
            help="A function of a NumPy generator that returns a number, an array, a dict of those, or a sweep.",
            show_default=False,
        ),
    ],
    instances: Annotated[int, typer.Option("--instances", "-n", min=1, help="How many random instances.")] = 100,
    seed: o.Seed = None,
    workers: s.Workers = None,
    scheduler: s.Scheduler = None,
    checkpoint: s.Checkpoint = None,
    recheck: s.Recheck = None,
    form: o.PlainFormatOption = o.PlainFormat.TABLE,
    output: o.Output = None,
    plot: o.Plot = None,
) -> None:
    """Print means and error bars over random instances. Exits with 3 if BP was unreliable in a sweep."""
    where = s.scale_arguments(workers, scheduler, checkpoint, output, plot)
    try:
        with printing_to_stderr(), progress_bar() as progress:
            function = load_function(target)
            result = cv.disorder_average(function, instances, rng=seed, recheck=recheck, progress=progress, **where)
    except cv.TaskError as error:
        kept = f"; the finished instances are in {checkpoint}" if checkpoint and error.finished else ""
        fail(f"{' '.join(str(error).split())}{kept}")
    except TypeError as error:
        fail(str(error))
    emit(_render(result, form), output)
    save_plot(result.plot, plot)
    if result.guarantee == "estimate" and (form is not o.PlainFormat.TABLE or output is not None):
        tell(result.summary, "yellow")
    if result.reliable_share is not None and (result.reliable_share < 1).any():
        raise typer.Exit(UNRELIABLE)


def _render(result: "cv.DisorderAverage", form: o.PlainFormat) -> Iterator[str]:
    if form is o.PlainFormat.JSON:
        names = ["instances", "seed", "mean", "error"]
        names += [] if result.betas is None else ["betas", "guarantee", "exact_share", "reliable_share"]
        yield as_json({name: getattr(result, name) for name in [*names, "seeds"]})
        return
    if form is o.PlainFormat.CSV:
        columns = result.columns
        yield from as_csv(columns, zip(*columns.values(), strict=True))
        return
    cells = _cells(result)
    yield from as_table(lambda: chain([list(cells)], zip(*cells.values(), strict=True)))
    yield f"\n{result.summary}, seed {result.seed}. Each error is one standard error of the mean.\n"


def _cells(result: "cv.DisorderAverage") -> dict[str, list[str]]:
    def with_errors(means: Any, errors: Any) -> list[str]:
        return [f"{mean:.6g} ± {error:.2g}" for mean, error in zip(means, errors, strict=True)]

    if result.betas is None or result.reliable_share is None:
        columns = result.columns
        return {"quantity": columns["quantity"], "mean": with_errors(columns["mean"], columns["error"])}
    cells = {"beta": [f"{beta:.6g}" for beta in result.betas]}
    cells |= {name: with_errors(*pair) for name, pair in result.quantities.items()}
    if result.guarantee != "exact":
        cells["reliable"] = [f"{round(share * result.instances)}/{result.instances}" for share in result.reliable_share]
    return cells

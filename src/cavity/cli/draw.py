"""The command `cavity draw`, and the pictures that other commands draw on the side."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import cavity as cv
from cavity.cli import options as o
from cavity.cli.finish import conclude, save_plot
from cavity.cli.terminal import progress_bar

commands = typer.Typer()


class Kind(StrEnum):
    AUTO = "auto"
    INTERACTION = "interaction"
    FACTOR = "factor"
    LATTICE = "lattice"
    BAYESIAN = "bayesian"


class Show(StrEnum):
    NOTHING = "nothing"
    MARGINALS = "marginals"
    BEST = "best"


@commands.command()
def draw(
    model_file: o.ModelFile,
    output: Annotated[Path, o.figure_option("--output", "-o", help="The picture to write: .png, .svg or .pdf.")],
    kind: Annotated[
        Kind, typer.Option(metavar="NAME", help="interaction, factor, lattice or bayesian; auto follows the model.")
    ] = Kind.AUTO,
    show: Annotated[
        Show | None,
        typer.Option(
            metavar="WHAT", help="nothing, marginals, or the best state. With evidence or --beta, marginals by default."
        ),
    ] = None,
    variable: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Draw only this variable. Repeatable.")
    ] = None,
    radius: Annotated[int, typer.Option(min=0, help="Add all within this many steps of a --variable.")] = 0,
    shape: Annotated[
        tuple[int, int] | None, typer.Option(metavar="ROWS COLUMNS", help="Put the variables on a grid, row by row.")
    ] = None,
    evidence: o.Observations = None,
    evidence_file: o.EvidenceFile = None,
    beta: o.Beta = 1.0,
    method: o.BasicMethod = o.BasicMethodName.AUTO,
    model_format: o.ModelFormat = None,
    time_limit: o.TimeLimit = None,
    memory: o.Memory = None,
    threads: o.Threads = None,
) -> None:
    """Draw a model, alone or with its marginals or best state. Exits with 3 if BP did not converge."""
    conditioned = bool(evidence or evidence_file or beta != 1)
    if show is Show.NOTHING and conditioned:
        raise ValueError("evidence and --beta need --show marginals or --show best")
    show = show or (Show.MARGINALS if conditioned else Show.NOTHING)
    with progress_bar() as progress:
        from cavity.plot.saving import save_figure
        from cavity.plot.view import choose_view

        model = cv.read(model_file, format=model_format)
        view: dict[str, Any] = {
            "kind": None if kind is Kind.AUTO else kind.value,
            "variables": variable and [o.variable_called(model, name) for name in variable],
            "radius": radius,
            "shape": shape,
        }
        answer = None
        if show is not Show.NOTHING:
            choose_view(model, **view)  # Refuse before the inference, not after it.
            answer = (cv.infer if show is Show.MARGINALS else cv.most_probable)(
                model,
                evidence=o.gather_evidence(model, evidence, evidence_file),
                beta=beta,
                method=o.choose_method(method),
                time_limit=time_limit,
                memory=memory,
                threads=threads,
                progress=progress,
            )
        save_figure(cv.draw(model, answer, **view), output)
    if answer is not None:
        conclude(answer, already_told=False)


def require_drawable(model: "cv.Model", plot: Path | None) -> None:
    if plot is not None:
        from cavity.plot.view import choose_view

        choose_view(model)


def save_plots(answer: "cv.Posterior | cv.BestState", plot: Path | None, convergence: Path | None) -> None:
    save_plot(lambda: cv.draw(answer), plot)
    if convergence is not None and not answer.sweeps:
        raise ValueError("--plot-convergence has nothing to draw, since no BP was run; add --method bp")
    save_plot(answer.plot_convergence, convergence)

"""The commands `cavity info`, `cavity convert` and `cavity example`."""

from pathlib import Path
from typing import Annotated

import typer

import cavity as cv
from cavity.cli import options as o
from cavity.cli.finish import emit
from cavity.cli.terminal import progress_bar

commands = typer.Typer()


@commands.command()
def info(
    model_file: o.ModelFile,
    evidence: o.Observations = None,
    evidence_file: o.EvidenceFile = None,
    model_format: o.ModelFormat = None,
    memory: o.Memory = None,
    form: o.FormatOption = o.Format.TABLE,
    output: o.Output = None,
) -> None:
    """Describe a model, and say what an exact answer costs."""
    with progress_bar():
        from cavity.cli import render

        model = cv.read(model_file, format=model_format)
        observed = o.gather_evidence(model, evidence, evidence_file)
        plan = cv.prepare(model.projected(None), evidence=observed, memory=memory)
    emit(render.facts(plan, form, model.projection), output)


@commands.command()
def convert(
    model_file: o.ModelFile,
    target: Annotated[
        Path, typer.Argument(help="The file to write: .bif, .xmlbif, .net, .xdsl, .fg or .uai, with .gz if you like.")
    ],
    model_format: o.ModelFormat = None,
    to: Annotated[str | None, typer.Option(help="The format to write, if the target's suffix does not tell.")] = None,
) -> None:
    """Write a model in another format."""
    with progress_bar():
        cv.write(cv.read(model_file, format=model_format), target, format=to)


@commands.command()
def example(
    name: Annotated[str, typer.Argument(help="pump has no loops, and ring has one.")] = "pump",
) -> None:
    """Print the path of a small model file that comes with cavity."""
    print(cv.examples.path(name))

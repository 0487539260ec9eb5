"""How a command ends: its output, its verdict and its exit status."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from cavity.cli.terminal import tell

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from cavity.result import Answer

# Exit statuses. Typer gives 2 to a mistake in the options themselves.
FAILED, UNRELIABLE, INTERRUPTED = 1, 3, 130


def emit(pieces: Iterable[str], output: Path | None) -> None:
    if output is None:
        sys.stdout.writelines(pieces)
        sys.stdout.flush()
    else:
        from cavity.io.files import write_text

        write_text(output, pieces)


def save_plot(draw: Callable[[], "Figure"], path: Path | None) -> None:
    if path is not None:
        from cavity.plot.saving import save_figure

        save_figure(draw(), path)


def conclude(answer: "Answer", *, already_told: bool) -> None:
    from cavity.cli.render import verdict

    if not answer.converged:
        tell(verdict(answer), "bold white on red")
        tell("Try a larger --max-sweeps, --schedule residual, or a smaller --beta.")
        raise typer.Exit(UNRELIABLE)
    if answer.guarantee != "exact" and not already_told:
        tell(verdict(answer), "yellow")


def fail(message: str) -> None:
    tell(f"error: {message}", "red")
    sys.exit(FAILED)

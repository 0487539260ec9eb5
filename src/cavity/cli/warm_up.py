"""The command `cavity warm-up`."""

import typer

from cavity.cli.terminal import printable, progress_bar

commands = typer.Typer()


@commands.command("warm-up")
def warm_up() -> None:
    """Compile everything now, so that no later run waits for it. Run it once for each kind of processor."""
    with progress_bar() as progress:
        from cavity.warm_up import warm_up

        folders = warm_up(progress)
    print(f"Every kernel is compiled, and kept in {' and '.join(printable(str(folder)) for folder in folders)}")

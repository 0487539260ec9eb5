"""The command `cavity decode`."""

import typer

commands = typer.Typer()

"""The command `cavity sweep`."""

import typer

commands = typer.Typer()

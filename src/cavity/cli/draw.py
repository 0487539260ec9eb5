"""The command `cavity draw`."""

import typer

commands = typer.Typer()

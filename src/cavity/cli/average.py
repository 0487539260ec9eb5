"""The command `cavity average`."""

import typer

commands = typer.Typer()

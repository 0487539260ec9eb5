"""The command `cavity simulate`."""

import typer

commands = typer.Typer()

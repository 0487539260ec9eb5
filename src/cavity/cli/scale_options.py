"""The options of commands that spread many tasks over cores or a cluster."""

import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Option

_PANEL = "Where it runs"

Workers = Annotated[
    int | None,
    Option(min=1, help="All cores by default. With --scheduler, the most to use at once.", rich_help_panel=_PANEL),
]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Run on this Dask cluster, such as tcp://HOST:8786.", rich_help_panel=_PANEL),
]
Checkpoint = Annotated[
    Path | None,
    Option(metavar="FILE", help="Save finished work here, and resume from it.", rich_help_panel=_PANEL),
]
Recheck = Annotated[
    int | None,
    Option(
        min=0,
        metavar="N",
        help="After a harmless edit: accept the checkpoint if N of its instances come out the same again.",
        rich_help_panel=_PANEL,
    ),
]


def scale_arguments(
    workers: int | None, scheduler: str | None, checkpoint: Path | None, *outputs: Path | None
) -> dict[str, Any]:
    """The library's arguments. `outputs` are the files to be written at the end, checked now before a long run."""
    for output in filter(None, outputs):
        if checkpoint is not None and output.resolve() == checkpoint.resolve():
            raise ValueError(f"{output} is the checkpoint, which the output would replace; name another file")
        if output.is_dir() or not output.parent.is_dir():
            raise ValueError(f"{output} cannot be written; name a file in a folder that exists")
    if scheduler is not None:
        # It logs tracebacks for a lost connection, which the command reports in a line.
        logging.getLogger("distributed.client").disabled = True
    return {"workers": workers, "executor": scheduler, "checkpoint": checkpoint}

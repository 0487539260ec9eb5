"""Standard error: messages, and a progress bar once work has gone on for a while."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cavity._core.compiling import STAGE, watching

COMPILING = "Compiling for this machine. A first run takes longer."
_QUIET_SECONDS = 0.7


def tell(message: str, style: str = "") -> None:
    """Print to standard error. Names and paths in `message` are never read as markup."""
    if style and sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        Console(stderr=True).print(Text(printable(message), style), soft_wrap=True)
    else:
        print(printable(message), file=sys.stderr)


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None] | None]:
    """Yield a function for the library's `progress`, or None if nobody is watching. Compiling is told either way."""
    if not sys.stderr.isatty():
        with watching(_tell_of_compiling):
            yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TextColumn("{task.fields[count]}"),
        TimeElapsedColumn(),
    )
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    work = bar.add_task("preparing", total=None, count="")
    compiler = bar.add_task("compiling for this machine", total=None, count="", visible=False)

    def show(stage: str, done: int, total: int) -> None:
        # Kernels come in quick succession, so their line stays until the work itself moves on.
        if stage == STAGE:
            bar.update(compiler, visible=True, count=f"kernel {total:,}")
        else:
            bar.update(compiler, visible=False)
            bar.update(work, description=stage, completed=done, total=total, count=f"{done:,} of {total:,}")

    timer = threading.Timer(_QUIET_SECONDS, bar.start)
    timer.start()
    try:
        with watching(show):
            yield show
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()


def _tell_of_compiling(_stage: str, done: int, total: int) -> None:
    if (done, total) == (0, 1):
        tell(COMPILING)

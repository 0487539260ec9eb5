"""Compiling as a stage of a call: its `progress` is told, and its time limit waits."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from cavity._core.stopwatch import stopwatch

STAGE = "compiling"

_watcher: ContextVar[tuple[Callable[[str, int, int], None], Iterator[int]] | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(progress: Callable[[str, int, int], None]) -> Iterator[None]:
    """Tell `progress` of each kernel that is compiled in this context, unless an outer call is told already."""
    token = _watcher.set(_watcher.get() or (progress, itertools.count()))
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def compiling() -> Iterator[None]:
    """One kernel's compilation. How many more a call will need is not known, so the total is those begun so far."""
    progress, numbers = _watcher.get() or (lambda *_: None, itertools.count())
    # `progress` may itself use cavity, and must not be called from inside itself.
    number, token = next(numbers), _watcher.set(None)
    try:
        with stopwatch.paused():
            progress(STAGE, number, number + 1)
            yield
            progress(STAGE, number + 1, number + 1)
    finally:
        _watcher.reset(token)

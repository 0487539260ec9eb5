"""The cores and the memory that this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import psutil

_in_worker = ContextVar("in_worker", default=False)


def usable_cores() -> int:
    """The default number of threads or workers."""
    if _in_worker.get():
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def as_worker() -> Iterator[None]:
    """Default to one core in this thread, since other workers have the rest."""
    token = _in_worker.set(True)
    try:
        yield
    finally:
        _in_worker.reset(token)


@cache
def installed_memory() -> float:
    """The machine's memory, or a container's if that is less."""
    container = Path("/sys/fs/cgroup/memory.max")
    limit = container.read_text().strip() if os.access(container, os.R_OK) else "max"
    return float(min(psutil.virtual_memory().total, math.inf if limit == "max" else int(limit)))


def free_memory() -> float:
    return float(min(psutil.virtual_memory().available, installed_memory()))

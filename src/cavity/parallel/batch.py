"""What a worker does: run a batch of tasks, and reply."""

import pickle
import secrets
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle

from cavity._core.resources import Share, as_worker
from cavity.parallel.seeds import task_seed

# A function of a task's number and its seed.
Task = Callable[[int, int], Any]

_ALWAYS_SENT_BYTES = 1 << 15
_TASKS_REMEMBERED = 2
_remembered: dict[str, Task] = {}
_remembering = threading.Lock()


@dataclass
class Failure:
    """Stands for the value of a task that raised, or that was kept from running by an `outage` of the workers."""

    error: BaseException
    outage: str | None = None

    def __str__(self) -> str:
        return f"{type(self.error).__name__}: {self.error}".removesuffix(": ")

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle drops tracebacks, and cannot rebuild every exception.
        pickled = b""
        with suppress(Exception):
            pickled = cloudpickle.dumps(self.error)
        return _rebuild_failure, (pickled, str(self), "".join(traceback.format_exception(self.error)), self.outage)


@dataclass
class Parcel:
    """A pickled task. Workers remember it by `key`, so a large one travels only to those that lack it."""

    key: str
    pickled: bytes | None

    @classmethod
    def of(cls, task: Task) -> "Parcel":
        try:
            return cls(secrets.token_hex(16), cloudpickle.dumps(task))
        except Exception as error:
            raise TypeError(
                f"the function cannot be sent to other processes ({error}); "
                "create that object inside the function, or use one worker"
            ) from error

    def lightened(self) -> "Parcel":
        return self if len(self.pickled or b"") <= _ALWAYS_SENT_BYTES else Parcel(self.key, None)

    def open(self) -> Task | None:
        with _remembering:
            if self.key not in _remembered and self.pickled is not None:
                if len(_remembered) == _TASKS_REMEMBERED:
                    del _remembered[next(iter(_remembered))]
                _remembered[self.key] = pickle.loads(self.pickled)
            return _remembered.get(self.key)


@dataclass
class Reply:
    """The values of a batch's first tasks. There are none if the worker has yet to be sent the task."""

    values: list[Any]
    seconds: float = 0.0


@dataclass
class Batch:
    """Tasks that share one round trip. Once `seconds` have passed, the rest are handed back."""

    task: Task | Parcel
    seed: int
    numbers: list[int]
    seconds: float
    share: Share


def run_batch(batch: Batch) -> Reply:
    try:
        task = batch.task.open() if isinstance(batch.task, Parcel) else batch.task
    except Exception as error:
        return Reply([Failure(error, "a worker cannot load the function; install the modules that it uses there")])
    if task is None:
        return Reply([])
    values, start = [], time.perf_counter()
    with as_worker(batch.share):
        for number in batch.numbers:
            try:
                values.append(task(number, task_seed(batch.seed, number)))
            except (Exception, SystemExit) as error:
                values.append(Failure(error))
                break
            if time.perf_counter() - start > batch.seconds:
                break
    return Reply(values, time.perf_counter() - start)


def _rebuild_failure(pickled: bytes, summary: str, trace: str, outage: str | None) -> Failure:
    try:
        error = pickle.loads(pickled)
    except Exception:
        error = RuntimeError(summary)
    error.add_note(f"On the worker:\n{trace.rstrip()}")
    return Failure(error, outage)

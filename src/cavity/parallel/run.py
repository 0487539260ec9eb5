"""A run of numbered, seeded tasks, whose results come back in order wherever they were computed."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from cavity._core.arrays import Seed, whole_number
from cavity._core.errors import FormatError, TaskError
from cavity._core.resources import share_among, usable_cores
from cavity.io.text.files import FilePath
from cavity.parallel.batch import Failure, Parcel, Task
from cavity.parallel.checkpoint import ADVICE, Checkpoint
from cavity.parallel.dispatch import Dispatch
from cavity.parallel.seeds import run_seed, task_seed
from cavity.parallel.workers import InDaemon, LocalThreads, OnExecutor, Workers

if TYPE_CHECKING:
    from distributed import Client

    from cavity.parallel.provenance import Provenance

ExecutorLike: TypeAlias = "Executor | Client | str | None"


class TaskRun:
    """Computes `task(number, seed)` for many numbers. Leaving the `with` block stops what is still going on.

    >>> with TaskRun(lambda number, seed: number**2, rng=0, workers=2, use_threads=True) as run:
    ...     next(square for square in run.results() if square > 50)
    64

    Tasks run on `workers` local processes, or threads if `use_threads`; one worker is the calling thread.
    `executor` is any `concurrent.futures` executor, a Dask client or a scheduler's address, and `workers` then limits
    how many of its workers are in use at once.

    With a `checkpoint`, tasks must return what JSON can hold, and a file made with other `settings` is refused.
    So is one that `provenance` cannot trace to this function. `noun` is what messages call a task.
    """

    def __init__(
        self,
        task: Task,
        *,
        rng: Seed = None,
        workers: int | None = None,
        executor: ExecutorLike = None,
        use_threads: bool = False,
        checkpoint: FilePath | None = None,
        settings: Mapping[str, Any] | None = None,
        provenance: "Provenance | None" = None,
        noun: str = "task",
    ) -> None:
        self.seed, self._noun, self._provenance = run_seed(rng), noun, provenance
        self._checkpoint: Checkpoint | None = None
        with ExitStack() as stack:
            self._workers = stack.enter_context(closing(choose_workers(workers, executor, use_threads)))
            self._task = task if self._workers.share_memory else Parcel.of(task)
            if checkpoint is not None:
                self._checkpoint = stack.enter_context(closing(Checkpoint(checkpoint, settings or {})))
                if rng is None and self._checkpoint.seed is not None:
                    self.seed = self._checkpoint.seed
                self._checkpoint.require_seed(self.seed)
                if provenance is not None:
                    stack.callback(provenance.note_changes, self._checkpoint)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def results(
        self, start: int = 0, stop: int | None = None, *, read: Callable[[Any], Any] = lambda value: value
    ) -> Generator[Any, None, None]:
        """Yield `read(value)` for each task from `start` on, in order, up to one that fails with a `TaskError`.

        `read` runs in the caller's thread, and sees task `start` first. If it raises, the task has failed and is not
        saved. Task `start` is computed even if it is saved, to show that the checkpoint belongs to this function,
        unless the provenance has settled that.
        Several series of tasks can share a run, one after another, by starting far apart.
        """
        stream = self._stream(start, stop, read)
        self._stack.callback(stream.close)
        return stream

    def _stream(self, start: int, stop: int | None, read: Callable[[Any], Any]) -> Generator[Any, None, None]:
        def numbers() -> Iterable[int]:
            return itertools.count(start) if stop is None else range(start, stop)

        saved = self._checkpoint.saved if self._checkpoint else {}
        settled = False
        if self._checkpoint and self._provenance:
            settled = self._provenance.settle(
                self._checkpoint, start, self._compute_again, self._noun, in_process=self._workers.share_memory
            )
        first = None if settled and start in saved else start
        wanted = (number for number in numbers() if number == first or number not in saved)
        ready: dict[int, Any] = {}
        with closing(Dispatch(self._workers, self._task, self.seed, wanted).arrivals()) as arrivals:
            for number in numbers():
                if number == first:
                    ready = self._begin(arrivals, start, read)
                while number not in ready and number not in saved:
                    ready |= self._keep(next(arrivals), read)
                yield self._read_saved(number, read) if number in saved else self._checked(number, ready.pop(number))

    def _compute_again(self, numbers: list[int]) -> Generator[tuple[int, Any], None, None]:
        with closing(Dispatch(self._workers, self._task, self.seed, iter(numbers)).arrivals()) as arrivals:
            for values in arrivals:
                yield from ((number, self._checked(number, value)) for number, value in values.items())

    def _begin(self, arrivals: Iterator[dict[int, Any]], first: int, read: Callable[[Any], Any]) -> dict[int, Any]:
        """Hold back all that arrives until the first task has passed its checks."""
        held: dict[int, Any] = {}
        while first not in held:
            held |= next(arrivals)
        value = self._checked(first, held.pop(first))
        if self._checkpoint and self._provenance:
            self._provenance.confirm(self._checkpoint, first, value, self._noun)
        elif self._checkpoint and not self._checkpoint.agrees(first, value):
            raise ValueError(
                f"the checkpoint {self._checkpoint.path} holds another result for {self._noun} {first} than it gives "
                f"now: the function or its parameters have changed, or it depends on more than its seed; {ADVICE}"
            )
        result = self._checked(first, self._keep({first: value}, read)[first])
        return {first: result} | self._keep(held, read)

    def _keep(self, values: dict[int, Any], read: Callable[[Any], Any]) -> dict[int, Any]:
        """Save values as soon as they arrive, so that a slow task puts no others at risk."""
        results = {number: _attempt(read, value) for number, value in values.items()}
        if self._checkpoint:
            good = (n for n, result in results.items() if not isinstance(result, Failure))
            if new := {number: values[number] for number in good if number not in self._checkpoint.saved}:
                self._checkpoint.save(self.seed, new)
        return results

    def _checked(self, number: int, result: Any) -> Any:
        if isinstance(result, Failure):
            seed = task_seed(self.seed, number)
            message = f"{self._noun} {number} (seed {seed}) failed: {result}"
            if result.outage is not None:
                message = f"the run stopped: {result.outage} ({result})"
            raise TaskError(message, number, seed) from result.error
        return result

    def _read_saved(self, number: int, read: Callable[[Any], Any]) -> Any:
        assert self._checkpoint
        if isinstance(result := _attempt(read, self._checkpoint.saved[number]), Failure):
            raise FormatError(self._checkpoint.path, None, f"the record of {self._noun} {number} is damaged ({result})")
        return result


def _attempt(read: Callable[[Any], Any], value: Any) -> Any:
    try:
        return value if isinstance(value, Failure) else read(value)
    except Exception as error:
        return Failure(error)


def choose_workers(workers: int | None, executor: ExecutorLike, use_threads: bool) -> Workers:
    """Processes and clusters are loaded only when chosen, since every question imports this module."""
    count = None if workers is None else whole_number(workers, "workers", least=1)
    if executor is None:
        if (count := count or (usable_cores() if use_threads else default_processes())) == 1:
            return Workers(share_among(1))
        if use_threads:
            return LocalThreads(count)
        if _in_daemon():
            return InDaemon(share_among(1))
        from cavity.parallel.processes import LocalProcesses

        return LocalProcesses(count)
    from cavity.parallel.cluster import OnCluster, is_cluster

    if is_cluster(executor):
        return OnCluster(executor, count)
    if not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures executor, a Dask client or a scheduler's address, not {executor!r}"
        )
    return OnExecutor(executor, count)


def default_processes() -> int:
    """One for each core, except in a daemon process, such as a pool's worker, which may not start any."""
    return 1 if _in_daemon() else usable_cores()


def _in_daemon() -> bool:
    import multiprocessing

    return multiprocessing.current_process().daemon

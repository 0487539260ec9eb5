"""The places where batches can run: the calling thread, other threads, or any executor."""

from collections.abc import Iterable
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from contextvars import copy_context

from cavity._core.resources import Share, as_worker, free_memory, share_among, usable_cores
from cavity.parallel.batch import Batch, Reply, run_batch


class Workers:
    """One worker, which is the calling thread. Subclasses send the batches elsewhere."""

    # Whether tasks get there without being pickled.
    share_memory = True
    # Whether one worker's death loses the batches of all, so that a lost batch is seldom to blame.
    fail_together = False
    # A batch should last about this long, to outweigh its round trip.
    batch_seconds = 0.0

    def __init__(self, share: Share) -> None:
        self.share = share

    @property
    def slots(self) -> int:
        """How many batches to keep in flight."""
        return 1

    @property
    def memory(self) -> float:
        """The bytes that are free for each worker."""
        with as_worker(self.share):
            return free_memory()

    def submit(self, batch: Batch) -> Future[Reply]:
        future = Future[Reply]()
        future.set_result(run_batch(batch))
        return future

    def outage(self, error: BaseException | None) -> str | None:
        """Why no task can run, if that is so. `error` is what a batch was lost to, or None during a long silence."""
        return None

    def abandon(self, futures: Iterable[Future[Reply]]) -> None:
        for future in futures:
            future.cancel()

    def close(self) -> None:
        """End whatever was started for these workers."""


class InDaemon(Workers):
    """Stands for the processes that a daemon was asked to start."""

    def submit(self, batch: Batch) -> Future[Reply]:
        raise ChildProcessError("a daemon may not have children")

    def outage(self, error: BaseException | None) -> str | None:
        return "this is a daemon process, such as a pool's worker; use workers=1 here"


class OnExecutor(Workers):
    """An executor that belongs to the caller, and is left running."""

    batch_seconds = 0.05

    def __init__(self, executor: Executor, slots: int | None) -> None:
        # An executor that does not tell its size may be on other machines.
        size = getattr(executor, "_max_workers", None)
        super().__init__(Share(slots) if size is None else share_among(min(size, slots or size)))
        self._executor, self._slots = executor, slots or 2 * (size or usable_cores())
        self.share_memory = isinstance(executor, ThreadPoolExecutor)

    @property
    def slots(self) -> int:
        return self._slots

    def submit(self, batch: Batch) -> Future[Reply]:
        if self.share_memory:
            # The caller's `progress` then hears of what these threads compile.
            return self._executor.submit(copy_context().run, run_batch, batch)
        return self._executor.submit(run_batch, batch)

    def outage(self, error: BaseException | None) -> str | None:
        if isinstance(error, BrokenExecutor):
            return "the executor is broken, as when one of its processes is killed"
        return "the executor was shut down" if isinstance(error, CancelledError) else None


class LocalThreads(OnExecutor):
    batch_seconds = 0.01

    def __init__(self, count: int) -> None:
        super().__init__(ThreadPoolExecutor(count, thread_name_prefix="cavity"), None)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

"""The places where batches can run: the calling thread, other threads, or any executor."""

from collections.abc import Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor

from cavity.scale.batch import Batch, Reply, run_batch


class Workers:
    """One worker, which is the calling thread. Subclasses send the batches elsewhere."""

    # Whether tasks get there without being pickled.
    share_memory = True
    # Whether one worker's death loses the batches of all, so that a lost batch is seldom to blame.
    fail_together = False
    # A batch should last about this long, to outweigh its round trip.
    batch_seconds = 0.0

    @property
    def slots(self) -> int:
        """How many batches to keep in flight."""
        return 1

    def submit(self, batch: Batch) -> Future[Reply]:
        future = Future[Reply]()
        future.set_result(run_batch(batch))
        return future

    def abandon(self, futures: Iterable[Future[Reply]]) -> None:
        for future in futures:
            future.cancel()

    def close(self) -> None:
        """End whatever was started for these workers."""


class OnExecutor(Workers):
    """An executor that belongs to the caller, and is left running."""

    batch_seconds = 0.05

    def __init__(self, executor: Executor, slots: int) -> None:
        self._executor, self._slots = executor, slots
        self.share_memory = isinstance(executor, ThreadPoolExecutor)

    @property
    def slots(self) -> int:
        return self._slots

    def submit(self, batch: Batch) -> Future[Reply]:
        return self._executor.submit(run_batch, batch)


class LocalThreads(OnExecutor):
    batch_seconds = 0.01

    def __init__(self, count: int) -> None:
        super().__init__(ThreadPoolExecutor(count, thread_name_prefix="cavity"), 2 * count)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

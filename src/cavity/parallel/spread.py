"""An executor, as the exact engine sees it."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from cavity.parallel.batch import Task
from cavity.parallel.run import ExecutorLike, TaskRun, choose_workers


class OnWorkers:
    def __init__(self, executor: ExecutorLike) -> None:
        self._executor = executor
        with closing(choose_workers(None, executor, use_threads=False)) as workers:
            # Each worker has one batch running and one waiting.
            self.workers = max(workers.slots // 2, 1)
            self.memory = workers.memory

    def map(self, task: Task, count: int) -> Iterator[Any]:
        with TaskRun(task, rng=0, executor=self._executor, noun="slice") as run:
            yield from run.results(0, count)


def spread_over(executor: ExecutorLike) -> OnWorkers | None:
    return None if executor is None else OnWorkers(executor)

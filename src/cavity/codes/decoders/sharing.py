"""Sharing a batch out among threads. If one of them fails, the others stop too."""

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from cavity._core.budget import Budget
from cavity.codes.decoders.engine import Batch

Item = TypeVar("Item")
Result = TypeVar("Result")
# Takes frames until none is left, or until its argument says to stop.
Worker = Callable[[Callable[[], bool]], None]


def share_frames(work: Worker, taken: Callable[[], int], count: int, lanes: int, threads: int, budget: Budget) -> None:
    """At most so many threads fill their lanes from one counter of frames."""
    failed = threading.Event()

    def going() -> bool:
        budget.report("decoding", max(min(taken(), count) - lanes, 0), count)
        return not failed.is_set()

    _map(lambda _: work(going), range(min(budget.threads, -(-count // lanes), threads)), failed, budget)


def share_ranges(
    work: Callable[[int, int, Callable[[int], bool]], Result], runs: Sequence[tuple[int, int]], batch: Batch, stage: str
) -> list[Result]:
    """`work` takes a range of frames, and a function to tell how many more are done, which says whether to go on."""
    failed, lock, done = threading.Event(), threading.Lock(), 0

    def going(more: int) -> bool:
        nonlocal done
        with lock:
            done += more
            budget.report(stage, done, batch.frames)
        return not failed.is_set()

    with Budget(threads=batch.threads, progress=batch.progress) as budget:
        return _map(lambda run: work(*run, going), runs, failed, budget)


def _map(
    work: Callable[[Item], Result], items: Sequence[Item], failed: threading.Event, budget: Budget
) -> list[Result]:
    def guarded(item: Item) -> Result:
        try:
            return work(item)
        except BaseException:
            failed.set()
            raise

    return budget.map(guarded, items)

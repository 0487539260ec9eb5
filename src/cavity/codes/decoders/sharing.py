"""Threads that fill their lanes from one counter of frames."""

import threading
from collections.abc import Callable

from cavity._core.budget import Budget

# Takes frames until none is left, or until its argument says to stop.
Worker = Callable[[Callable[[], bool]], None]


def share_frames(work: Worker, taken: Callable[[], int], count: int, lanes: int, threads: int, budget: Budget) -> None:
    """Run on at most so many threads. If one fails, the others stop too."""
    failed = threading.Event()

    def going() -> bool:
        budget.report("decoding", max(min(taken(), count) - lanes, 0), count)
        return not failed.is_set()

    def guarded(_: int) -> None:
        try:
            work(going)
        except BaseException:
            failed.set()
            raise

    budget.map(guarded, range(min(budget.threads, -(-count // lanes), threads)))

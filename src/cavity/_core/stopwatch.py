"""The clock that time limits go by. It stands still while kernels compile, so a first run is as good as any."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class _Stopwatch:
    def __init__(self) -> None:
        self._lock, self._pauses, self._paused_at, self._lost = threading.Lock(), 0, 0.0, 0.0

    def now(self) -> float:
        with self._lock:
            return (self._paused_at if self._pauses else time.monotonic()) - self._lost

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._lock:
            self._paused_at = self._paused_at if self._pauses else time.monotonic()
            self._pauses += 1
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1
                self._lost += 0.0 if self._pauses else time.monotonic() - self._paused_at


stopwatch = _Stopwatch()

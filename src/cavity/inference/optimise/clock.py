"""The time that a search has."""

from cavity._core.stopwatch import stopwatch


class Clock:
    """Under a time limit, `real` seconds. Otherwise predicted ones, so that a seed gives the same answer everywhere."""

    def __init__(self, total: float, *, real: bool) -> None:
        self.total, self.real, self._began, self._counted = total, real, stopwatch.now(), 0.0

    @property
    def now(self) -> float:
        return stopwatch.now() - self._began if self.real else self._counted

    def count(self, seconds: float) -> None:
        self._counted += seconds

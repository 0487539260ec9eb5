"""The time that a search has."""

from cavity._core.job import Job
from cavity._core.stopwatch import stopwatch


class Clock:
    """Under a time limit, real seconds. Otherwise predicted ones, so that a seed gives the same answer everywhere."""

    def __init__(self, job: Job, default_seconds: float) -> None:
        self._real, self._began, self._counted = job.time_limit is not None, stopwatch.now(), 0.0
        self.total = max(job.seconds_left, 0.0) if self._real else default_seconds

    @property
    def now(self) -> float:
        return stopwatch.now() - self._began if self._real else self._counted

    def count(self, seconds: float) -> None:
        self._counted += seconds

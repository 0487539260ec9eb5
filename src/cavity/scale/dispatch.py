"""Keeping workers busy with batches of the right size, and running again what they lose."""

from collections.abc import Generator, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush
from itertools import islice
from queue import SimpleQueue
from typing import Any

from cavity._core.job import ranges
from cavity.scale.batch import Batch, Failure, Parcel, Reply, Task
from cavity.scale.workers import Workers

_LARGEST_BATCH = 1000
# A batch that takes this many times as long as planned is cut short.
_OVERRUN = 4
# While one batch is slow, each slot may get this many batches ahead of it.
_LEAD = 8
# A task lost this often runs alone, to tell whether it is what kills its worker.
_SUSPICIOUS_LOSSES = 2


@dataclass(order=True)
class _Share:
    """Tasks on their way. `turn` counts the batches that were drawn before theirs."""

    turn: int
    numbers: list[int]
    send_task: bool = field(default=False, compare=False)
    losses: int = field(default=0, compare=False)

    @property
    def alone(self) -> bool:
        return self.losses >= _SUSPICIOUS_LOSSES


class Dispatch:
    """Runs the tasks with these numbers. Nothing new is handed out while the caller is not asking."""

    def __init__(self, workers: Workers, task: Task | Parcel, seed: int, numbers: Iterator[int]) -> None:
        self._workers, self._task, self._seed, self._numbers = workers, task, seed, numbers
        self._in_flight: dict[Future[Reply], _Share] = {}
        self._landed: SimpleQueue[Future[Reply]] = SimpleQueue()
        self._again: list[_Share] = []
        self._turn, self._size = 0, 1

    def arrivals(self) -> Generator[dict[int, Any], None, None]:
        """Yield values or `Failure`s by task number, as they come."""
        try:
            while True:
                while share := self._next_share():
                    self._submit(share)
                if not self._in_flight:
                    return
                future = self._landed.get()
                share = self._in_flight.pop(future)
                try:
                    reply = future.result()
                except Exception as error:
                    yield self._after_loss(share, error)
                else:
                    yield self._after_reply(share, reply)
        finally:
            self._workers.abandon(self._in_flight)

    def _next_share(self) -> _Share | None:
        slots, flying = self._workers.slots, self._in_flight.values()
        if len(flying) >= slots or any(share.alone for share in flying):
            return None
        if self._again:
            return None if self._again[0].alone and flying else heappop(self._again)
        if flying and self._turn - min(share.turn for share in flying) >= _LEAD * slots:
            return None
        if not (numbers := list(islice(self._numbers, self._size))):
            return None
        self._turn += 1
        return _Share(self._turn, numbers, send_task=2 * self._turn <= slots)

    def _submit(self, share: _Share) -> None:
        task = self._task.lightened() if isinstance(self._task, Parcel) and not share.send_task else self._task
        try:
            future = self._workers.submit(
                Batch(task, self._seed, share.numbers, _OVERRUN * self._workers.batch_seconds)
            )
        except Exception as error:
            future = Future()
            future.set_exception(error)
        self._in_flight[future] = share
        future.add_done_callback(self._landed.put)

    def _after_reply(self, share: _Share, reply: Reply) -> dict[int, Any]:
        if done := len(reply.values):
            fitting = self._workers.batch_seconds * done / max(reply.seconds, 1e-9)
            self._size = max(1, int(min(fitting, 2 * self._size, _LARGEST_BATCH)))
            rest = share.numbers[done:]
            for start, stop in ranges(len(rest), self._size):
                heappush(self._again, _Share(share.turn, rest[start:stop]))
        else:
            heappush(self._again, replace(share, send_task=True))
        return dict(zip(share.numbers, reply.values, strict=False))

    def _after_loss(self, share: _Share, error: Exception) -> dict[int, Any]:
        if share.alone or (len(share.numbers) == 1 and not self._workers.fail_together):
            return {share.numbers[0]: Failure(error)}
        if self._workers.fail_together and share.losses + 1 < _SUSPICIOUS_LOSSES:
            heappush(self._again, replace(share, losses=share.losses + 1))
        else:
            for number in share.numbers:
                heappush(self._again, _Share(share.turn, [number], losses=_SUSPICIOUS_LOSSES))
        return {}

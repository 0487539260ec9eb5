"""Workers of a Dask cluster."""

import asyncio
import pickle
import time
import warnings
from collections.abc import Iterable
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cavity._core.errors import CavityError
from cavity._core.resources import Share
from cavity.parallel.batch import Batch, Reply, run_batch
from cavity.parallel.workers import Workers

_CONNECT_SECONDS = 10
_RECOUNT_SECONDS = 1.0
# The scheduler and the client spend about this long on a batch, however many workers there are.
_HANDLING_SECONDS = 0.005


class OnCluster(Workers):
    """`target` is a scheduler's address, a `Client`, or a client's executor. Dask reruns what a dead worker held."""

    share_memory = False

    def __init__(self, target: Any, slots: int | None) -> None:
        super().__init__(Share())
        self._owned = isinstance(target, str)
        self._client = _connect(target) if self._owned else _client_of(target)
        # Asking a client's own futures for a result can wait for ever if it closes meanwhile. Its executor's cannot.
        self._executor: Any = target if isinstance(target, Executor) else self._client.get_executor()
        self._limit, self._threads, self._recount_at = slots, 1, 0.0

    @property
    def slots(self) -> int:
        # Workers come and go while a run lasts.
        if time.monotonic() >= self._recount_at and self._client.status == "running":
            with _unless_disconnected():
                self._threads = max(1, sum(self._client.nthreads(callback_timeout=_CONNECT_SECONDS).values()))
            self._recount_at = time.monotonic() + _RECOUNT_SECONDS
            self.batch_seconds = max(0.1, 2 * _HANDLING_SECONDS * self._threads)
        return self._limit or 2 * self._threads

    @property
    def memory(self) -> float:
        workers = []
        with _unless_disconnected():
            identity = self._client.sync(self._client.scheduler.identity, callback_timeout=_CONNECT_SECONDS)
            workers = identity["workers"].values()
        rooms = [
            max(worker["memory_limit"] - worker["metrics"].get("memory", 0), 0) / worker["nthreads"]
            for worker in workers
            if worker["memory_limit"]
        ]
        return float(min(rooms)) if rooms else super().memory

    def submit(self, batch: Batch) -> Future[Reply]:
        with warnings.catch_warnings():
            # Dask's advice is to scatter, but scattered data is lost with the worker that holds it.
            warnings.filterwarnings("ignore", "Sending large graph")
            future: Future[Reply] = self._executor.submit(pickle.loads, pickle.dumps(_Sealed(batch)), pure=False)
        return future

    def outage(self, error: BaseException | None) -> str | None:
        status = self._client.status
        # A client that is connecting again may yet succeed, but it has cancelled what it was waiting for.
        if status in ("closing", "closed") or (error is not None and status != "running"):
            return "the Dask client was closed, or lost its scheduler"
        if isinstance(error, CancelledError):
            return "Dask cancelled its tasks, as when the client is closed or the cluster restarted"
        # What a task raises comes back inside a reply, so this is from opening the batch.
        if isinstance(error, ImportError | AttributeError):
            return "a Dask worker cannot load cavity; install the same version on every worker"
        return None

    def abandon(self, futures: Iterable[Future[Reply]]) -> None:
        if self._client.status == "running":
            with _unless_disconnected():
                super().abandon(futures)

    def close(self) -> None:
        if self._owned:
            self._client.close()


@dataclass
class _Sealed:
    """Unpickles as the batch's reply. A scheduler opens every task that it is sent, but needs no cavity for bytes."""

    batch: Batch

    def __reduce__(self) -> tuple[Any, ...]:
        return run_batch, (self.batch,)


def is_cluster(executor: object) -> bool:
    return isinstance(executor, str) or all(hasattr(_client_of(executor), name) for name in ("nthreads", "submit"))


def _unless_disconnected() -> suppress:
    """A closing client raises errors of many kinds, plain `Exception` among them. The next batch names the cause."""
    return suppress(Exception)


def _client_of(executor: Any) -> Any:
    return getattr(executor, "_client", executor)


def _connect(address: str) -> Any:
    if not address.strip():
        raise ValueError("the scheduler's address is empty; it should look like tcp://HOST:8786")
    try:
        from distributed import Client
    except ImportError:
        raise CavityError("running on a scheduler needs Dask: pip install 'cavity[dask]'") from None
    try:
        # A notebook's own thread already runs an event loop.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, _knock(address)).result()
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise ConnectionError(
            f"no Dask scheduler answered at {address}; check the address, and that it runs"
        ) from error
    except ValueError as error:
        raise ValueError(f"{address!r} is not a scheduler's address such as tcp://HOST:8786 ({error})") from None


async def _knock(address: str) -> None:
    """A client would wait for ever on a port that is open but silent."""
    from distributed import Security
    from distributed.comm import connect

    async with asyncio.timeout(_CONNECT_SECONDS):
        await (await connect(address, **Security().get_connection_args("client"))).close()

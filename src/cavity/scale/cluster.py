"""Workers of a Dask cluster."""

import asyncio
import time
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from cavity._core.errors import CavityError
from cavity.scale.batch import Batch, Reply, run_batch
from cavity.scale.workers import Workers

_CONNECT_SECONDS = 10
_RECOUNT_SECONDS = 1.0
# The scheduler and the client spend about this long on a batch, however many workers there are.
_HANDLING_SECONDS = 0.005


class OnCluster(Workers):
    """`target` is a scheduler's address, a `Client`, or a client's executor. Dask reruns what a dead worker held."""

    share_memory = False

    def __init__(self, target: Any, slots: int | None) -> None:
        self._owned = isinstance(target, str)
        self._target = _connect(target) if self._owned else target
        self._limit, self._threads, self._recount_at = slots, 1, 0.0

    @property
    def slots(self) -> int:
        # Workers come and go while a run lasts.
        if time.monotonic() >= self._recount_at and _client_of(self._target).status == "running":
            with suppress(OSError):
                self._threads = max(1, sum(_client_of(self._target).nthreads().values()))
            self._recount_at = time.monotonic() + _RECOUNT_SECONDS
            self.batch_seconds = max(0.1, 2 * _HANDLING_SECONDS * self._threads)
        return self._limit or 2 * self._threads

    def submit(self, batch: Batch) -> Future[Reply]:
        with warnings.catch_warnings():
            # Dask's advice is to scatter, but scattered data is lost with the worker that holds it.
            warnings.filterwarnings("ignore", "Sending large graph")
            future: Future[Reply] = self._target.submit(run_batch, batch, pure=False)
        return future

    def close(self) -> None:
        if self._owned:
            self._target.close()


def is_cluster(executor: object) -> bool:
    return isinstance(executor, str) or all(hasattr(_client_of(executor), name) for name in ("nthreads", "submit"))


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

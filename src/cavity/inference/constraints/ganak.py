"""The model counter Ganak, in a process of its own, since nothing else can stop it or limit its memory."""

import os
import pickle
import selectors
import subprocess
import sys
import weakref
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

from cavity._core.budget import format_bytes
from cavity._core.errors import TooLargeError

INSTALL = "pip install 'cavity[sat]'"


def available() -> bool:
    """Whether the extra `cavity[sat]` is installed, and a Python process can be started for it."""
    return _folder() is not None and os.name == "posix" and bool(sys.executable) and not hasattr(sys, "frozen")


def _folder() -> str | None:
    spec = find_spec("pyganak")
    if spec is None or spec.origin is None:
        return None
    return str(Path(spec.origin).parents[spec.submodule_search_locations is not None])


class Ganak:
    """Counts of one formula. The process ends with `stop`, with this object, or with its parent.

    With `weights` on literals the counts are floats, and else whole numbers. Solutions that agree on the `shown`
    variables count once. Every method but `stop` raises `TooLargeError` if the process has failed.
    """

    def __init__(
        self, size: int, clauses: list[list[int]], weights: dict[int, float], shown: list[int] | None, memory: float
    ) -> None:
        self._weighted, self._memory, self._reply, self.seconds = bool(weights), int(min(memory, 2**62)), b"", 0.0
        script = str(Path(__file__).with_name("ganak_child.py"))
        try:
            # In a session of its own it gets no Ctrl-C, which is the parent's to handle.
            self._child = subprocess.Popen(
                [sys.executable, "-S", "-P", script, str(_folder()), str(os.getpid()), str(self._memory)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            raise TooLargeError(f"the model counter's process could not be started: {error}") from None
        self._process = psutil.Process(self._child.pid)
        self.stop = weakref.finalize(self, _end, self._child, os.getpid())
        try:
            self._send((size, clauses, weights, shown))
        except BaseException:
            self.stop()
            raise

    def start(self, units: list[int], factors: list[float]) -> None:
        """Start to count the solutions that have some literals. A weighted count is multiplied by the `factors`."""
        self._send((units, factors))

    def poll(self, seconds: float) -> float | None:
        """Wait at most so long for the count. It also updates `seconds`, the processor time used in all."""
        assert self._child.stdout is not None
        with selectors.PollSelector() as selector:
            selector.register(self._child.stdout, selectors.EVENT_READ)
            if selector.select(max(seconds, 0.0)):
                if not (more := os.read(self._child.stdout.fileno(), 1 << 20)):
                    raise self._failure()
                self._reply += more
        with suppress(psutil.Error):
            self.seconds = sum(self._process.cpu_times()[:2])
            # Not every system enforces the limit that the process sets itself.
            if self._process.memory_info().rss > self._memory:
                raise self._failure()
        if not self._reply.endswith(b"\n"):
            return None
        text, self._reply = self._reply.decode(), b""
        return float.fromhex(text) if self._weighted else int(text, 16)

    def _send(self, message: object) -> None:
        assert self._child.stdin is not None
        try:
            pickle.dump(message, self._child.stdin)
            self._child.stdin.flush()
        except OSError:
            raise self._failure() from None

    def _failure(self) -> TooLargeError:
        self.stop()
        return TooLargeError(f"the model counter ran out of its {format_bytes(self._memory)} of memory, or crashed")


def _end(child: "subprocess.Popen[bytes]", owner: int) -> None:
    # A forked copy of the owner has a copy of this duty too.
    if os.getpid() == owner:
        child.kill()
        child.wait()
        for pipe in (child.stdin, child.stdout):
            with suppress(OSError):
                assert pipe is not None
                pipe.close()

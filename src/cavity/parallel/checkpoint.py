"""A file of finished tasks: a header, then a line of JSON for each.

The header may identify the function that computed them, and a later line of the form {"function": ...} replaces that.
"""

import errno
import json
import math
import os
import sys
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any

from cavity._core.errors import FormatError
from cavity.io.text.files import FilePath

_FORMAT, _VERSION = "cavity checkpoint", 2
# Version 1 is the same, but never identifies its function.
_READABLE = (1, 2)
_LONGEST_HEADER = 1 << 26
ADVICE = "name another file, or delete this one to start again"


class Checkpoint:
    """`saved` has the values found on opening, by task number. The file is not changed until something is saved."""

    def __init__(self, path: FilePath, settings: Mapping[str, Any]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"checkpoint must be a file's path, not {path!r}")
        self.path, self._settings = os.fspath(path), json.loads(json.dumps(dict(settings)))
        if Path(path).exists() and not Path(path).is_file():
            raise FormatError(self.path, None, "a checkpoint must be an ordinary file")
        self.seed: int | None = None
        self.saved: dict[int, Any] = {}
        self.function: Any = None
        self._torn_from: int | None = None
        self._file = Path(path).open("a+b")  # noqa: SIM115
        try:
            self._lock()
            self._file.seek(0)
            if header := self._file.readline(_LONGEST_HEADER):
                self._read_header(header)
                self._read_records()
        except BaseException:
            self.close()
            raise

    def require_seed(self, seed: int) -> None:
        if self.seed not in (None, seed):
            raise ValueError(f"the checkpoint {self.path} was made with seed {self.seed}, not {seed}; {ADVICE}")

    def agrees(self, number: int, value: Any) -> bool:
        """False if the file has another value for a task than the one just computed."""
        return number not in self.saved or _agree(self.saved[number], json.loads(json.dumps(value)))

    def identify(self, function: Any) -> None:
        """Record what computed the values, and computes the next ones."""
        if self.seed is not None and function != self.function:
            self._append([{"function": function}])
        self.function = function

    def save(self, seed: int, values: Mapping[int, Any]) -> None:
        if self.seed is None:
            header = {"format": _FORMAT, "version": _VERSION, "seed": seed, "settings": self._settings}
            self._append([header if self.function is None else header | {"function": self.function}])
            self.seed = seed
        self._append([[number, value] for number, value in values.items()])

    def close(self) -> None:
        self._file.close()

    def _append(self, lines: list[Any]) -> None:
        if self._torn_from is not None:
            self._file.truncate(self._torn_from)
            self._torn_from = None
        self._file.write("".join(json.dumps(line) + "\n" for line in lines).encode())
        self._file.flush()

    def _lock(self) -> None:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                # Any other error is from a file system that has no locks.
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    raise OSError(errno.EBUSY, "another run is using this checkpoint", self.path) from None

    def _read_header(self, line: bytes) -> None:
        header = _parse(line)
        if not isinstance(header, dict) or header.get("format") != _FORMAT:
            raise FormatError(self.path, None, "this is not a cavity checkpoint, and is left as it is; name a new file")
        if (version := header.get("version")) not in _READABLE:
            raise FormatError(self.path, 1, f"the checkpoint has version {version!r}; upgrade cavity to read it")
        match header:
            case {"seed": int(seed), "settings": dict(settings)} if seed >= 0 and line.endswith(b"\n"):
                self.seed, self.function = seed, header.get("function")
            case _:
                raise FormatError(self.path, 1, "the checkpoint's header is damaged")
        for name in self._settings | settings:
            if (theirs := settings.get(name)) != (ours := self._settings.get(name)):
                made = f"without {name} {ours!r}" if theirs is None else f"with {name} {theirs!r}, not {ours!r}"
                raise ValueError(f"the checkpoint {self.path} was made {made}; {ADVICE}")

    def _read_records(self) -> None:
        for place, line in enumerate(self._file, start=2):
            if not line.endswith(b"\n"):
                self._torn_from = self._file.tell() - len(line)
                return
            match _parse(line):
                case [int(number), value] if number >= 0:
                    self.saved[number] = value
                case {"function": function}:
                    self.function = function
                case _ if line.strip():
                    raise FormatError(self.path, place, "this record is damaged; delete the line to compute it again")


def _parse(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _agree(saved: Any, fresh: Any) -> bool:
    """Equal but for rounding, which can differ from one processor to another."""
    noise = 1e-15 * max((abs(x) for x in _leaves(fresh) if isinstance(x, float) and math.isfinite(x)), default=0.0)

    def close(a: Any, b: Any) -> bool:
        if isinstance(a, float) and isinstance(b, float):
            return math.isclose(a, b, rel_tol=1e-9, abs_tol=noise) or (math.isnan(a) and math.isnan(b))
        return bool(a == b)

    return all(close(a, b) for a, b in zip_longest(_leaves(saved), _leaves(fresh), fillvalue=()))


def _leaves(value: Any) -> Iterator[Any]:
    """A JSON value's keys, lengths and entries, in a fixed order."""
    if isinstance(value, dict | list | tuple):
        yield type(value), len(value)
        for part in sorted(value.items()) if isinstance(value, dict) else value:
            yield from _leaves(part)
    else:
        yield value

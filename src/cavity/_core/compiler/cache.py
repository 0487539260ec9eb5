"""Compiled kernels on disk: a file for each key, which is believed only if its checksum holds.

There is no index and no lock. A file is written whole and then renamed, and any two with one name hold the same code,
so any number of processes and machines can share a folder.
"""

import hashlib
import time
import uuid
from contextlib import suppress
from pathlib import Path

from numba.core import config
from numba.misc.appdirs import user_cache_dir

# Room for every kernel of some twenty versions or kinds of processor.
MOST_BYTES = 100_000_000
# A process that is killed as it writes leaves its unfinished file.
_ABANDONED_SECONDS = 24 * 3600
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folders() -> list[Path]:
    """Where kernels are looked for. They are saved in the first that takes them."""
    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR, "cavity-kernels")]
    return [Path(__file__).parents[2] / "__pycache__" / "cavity-kernels", Path(user_cache_dir("cavity-kernels", False))]


class Cache:
    """`used` has the folders that this process has read or written, and `failures` its reasons for not saving."""

    def __init__(self) -> None:
        self.used, self.failures, self._tidied = dict[Path, None](), list[str](), set[Path]()

    def read(self, name: str, key: str) -> bytes | None:
        for folder in folders():
            with suppress(OSError):
                stored = _path(folder, name, key).read_bytes()
                if stored[:_CHECKSUM_BYTES] == _checksum(key, code := stored[_CHECKSUM_BYTES:]):
                    self.used[folder] = None
                    return code
        return None

    def write(self, name: str, key: str, code: bytes) -> None:
        reasons = []
        for folder in folders():
            try:
                _replace(_path(folder, name, key), _checksum(key, code) + code)
            except OSError as error:
                reasons.append(f"{folder} ({error.strerror})")
                continue
            self.used[folder] = None
            if folder not in self._tidied:
                self._tidied.add(folder)
                _tidy(folder)
            return
        self.failures.append(" or ".join(reasons))


cache = Cache()


def _path(folder: Path, name: str, key: str) -> Path:
    return folder / f"{name}-{key[:32]}.kernel"


def _checksum(key: str, code: bytes) -> bytes:
    """It covers the key, so a sound file under another's name fails too."""
    return hashlib.sha256(key.encode() + code).digest()


def _replace(path: Path, content: bytes) -> None:
    # Not a file from `tempfile`, which only its owner could read. An image is often built by one user for another.
    unfinished = path.with_name(f"{uuid.uuid4().hex}.unfinished")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        unfinished.write_bytes(content)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _tidy(folder: Path) -> None:
    """Remove abandoned files, and the least recently used kernels beyond the limit. Others may be doing the same."""
    kernels, total = [], 0
    with suppress(OSError):
        for path in folder.iterdir():
            with suppress(OSError):
                facts = path.stat()
                if path.suffix == ".kernel":
                    kernels.append((max(facts.st_atime, facts.st_mtime), facts.st_size, path))
                elif path.suffix == ".unfinished" and facts.st_mtime < time.time() - _ABANDONED_SECONDS:
                    path.unlink()
    for _, size, path in sorted(kernels, reverse=True):
        if (total := total + size) > MOST_BYTES:
            with suppress(OSError):
                path.unlink()

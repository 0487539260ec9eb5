"""Text in and out of files, gzipped or not."""

import gzip
import io
import os
import secrets
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

from cavity._core.errors import FormatError

FilePath = str | os.PathLike[str]

LARGEST_UNPACKED = 1 << 30

_GZIP = b"\x1f\x8b"


def suffix_of(path: FilePath) -> str:
    """The suffix before any .gz, in lower case and without its dot."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file name, not {type(path).__name__}")
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix[1:]


def open_unpacked(path: FilePath) -> gzip.GzipFile | io.BytesIO:
    data = Path(path).read_bytes()
    return _unpacked(os.fspath(path), io.BytesIO(data)) if data.startswith(_GZIP) else io.BytesIO(data)


def read_text(path: FilePath) -> str:
    """Return a file's UTF-8 text, with every kind of line end as a newline.

    Other bytes become lone surrogates: harmless in a comment, and refused in a name by `names.is_undecoded`.
    """
    with _decoded(open_unpacked(path)) as reader:
        return _checked(path, reader.read())


def read_lines(path: FilePath) -> Iterator[str]:
    """The lines of `read_text`, without holding the file."""
    with Path(path).open("rb") as raw:
        stream: io.BufferedReader | gzip.GzipFile = raw
        if raw.peek().startswith(_GZIP):
            stream = _unpacked(os.fspath(path), raw if raw.seekable() else io.BytesIO(raw.read()))
        with _decoded(stream) as reader:
            while lines := reader.readlines(1 << 14):
                _checked(path, "".join(lines))
                yield from lines


def write_text(path: FilePath, pieces: Iterable[str]) -> None:
    """Replace a file whole or not at all. A name that ends in .gz is gzipped."""
    with replacing(path) as raw:
        packed = Path(path).suffix.lower() == ".gz"
        with gzip.GzipFile("", "wb", 6, raw, mtime=0) if packed else nullcontext(raw) as stream:
            for piece in pieces:
                stream.write(piece.encode())


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes take a file's place once the block has ended without an error."""
    given = Path(path)
    if given.exists() and not given.is_file():
        # A pipe or a device cannot be replaced, and holds nothing to lose.
        with given.open("wb") as device:
            yield device
        return
    target = given.resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as raw:
            if target.exists():
                shutil.copymode(target, draft)
            yield raw
            raw.flush()
            os.fsync(raw.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _decoded(stream: io.BufferedReader | io.BytesIO | gzip.GzipFile) -> io.TextIOWrapper:
    return io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape")


def _checked(path: FilePath, text: str) -> str:
    if "\0" in text:
        raise FormatError(os.fspath(path), None, "this is binary data or UTF-16; save it as UTF-8 text")
    return text


def _unpacked(name: str, packed: BinaryIO) -> gzip.GzipFile:
    """Run through the archive once, keeping nothing, to learn its size: its own header can lie."""
    stream = gzip.GzipFile(fileobj=packed)
    try:
        while stream.read(1 << 20):
            if stream.tell() > LARGEST_UNPACKED:
                limit = f"{LARGEST_UNPACKED / 2**30:g} GiB"
                raise FormatError(name, None, f"the archive unpacks to more than the limit of {limit}; unpack it first")
    except (OSError, EOFError, zlib.error) as error:
        raise FormatError(name, None, f"the gzip archive is truncated or damaged ({error})") from None
    stream.rewind()
    return stream

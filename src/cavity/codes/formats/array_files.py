"""NumPy's .npy and .npz, and SciPy's sparse .npz. Nothing in them is ever unpickled."""

import os
import zipfile
import zlib
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cavity._core.errors import FormatError
from cavity.codes.code import Code
from cavity.codes.formats.quasi_cyclic import MOST_EXPANDED
from cavity.io.text.files import LARGEST_UNPACKED, FilePath, open_unpacked

# What NumPy, SciPy and the zip reader raise for a damaged file. A damaged header can ask for any amount of memory.
_DAMAGE = (ValueError, TypeError, KeyError, EOFError, MemoryError, RuntimeError, TokenError, zipfile.error, zlib.error)


def read_array_code(path: FilePath) -> Code:
    matrix = _load(name := os.fspath(path))
    try:
        return Code(matrix)
    except (ValueError, TypeError) as error:
        raise FormatError(name, None, f"this is not a check matrix: {error}") from None


def read_array(path: FilePath) -> NDArray[Any]:
    """A file's one array, dense."""
    array = _load(os.fspath(path))
    return np.asarray(array.toarray() if sparse.issparse(array) else array)


def _load(name: str) -> Any:
    stream = open_unpacked(name)
    is_archive = stream.read(2) == b"PK"
    stream.seek(0)
    try:
        return _from_archive(name, stream) if is_archive else np.lib.format.read_array(stream, allow_pickle=False)
    except _DAMAGE as error:
        cause = "it holds pickled objects; save a dense array, or use scipy.sparse.save_npz"
        cause = cause if "allow_pickle" in str(error) else str(error)
        raise FormatError(name, None, f"this is not a .npy array of numbers, nor a .npz of one ({cause})") from None


def _from_archive(name: str, stream: Any) -> Any:
    with np.load(stream, allow_pickle=False) as archive:
        if sum(member.file_size for member in archive.zip.infolist()) > LARGEST_UNPACKED:
            raise FormatError(name, None, f"the archive unpacks to more than {LARGEST_UNPACKED / 2**30:g} GiB")
        if len(archive.files) == 1:
            return archive[archive.files[0]]
        if not {"format", "shape", "data"} <= set(archive.files):
            held = ", ".join(archive.files) or "none"
            raise FormatError(name, None, f"the archive must hold one array, but it has {held}; save that one alone")
        if (longest := archive["shape"].max()) > MOST_EXPANDED:
            raise FormatError(name, None, f"the matrix has {longest} rows or columns; the limit is {MOST_EXPANDED}")
    stream.seek(0)
    matrix = sparse.load_npz(stream)
    # SciPy's compiled routines trust the indices of its compressed formats.
    if matrix.format in ("csr", "csc", "bsr"):
        matrix.check_format(full_check=True)
    return matrix

"""Choosing a code file's format."""

import os
from collections.abc import Callable

from cavity._core.errors import FormatError
from cavity.codes.code import Code
from cavity.codes.formats.alist import format_alist, read_alist, read_alist_columns, read_alist_rows
from cavity.codes.formats.array_files import read_array_code
from cavity.codes.formats.dense import read_dense
from cavity.codes.formats.quasi_cyclic import read_qc
from cavity.codes.formats.stim_models import read_circuit, read_dem
from cavity.io.text.files import FilePath, suffix_of, write_text

READERS: dict[str, Callable[[FilePath], Code]] = {
    "alist": read_alist,
    "qc": read_qc,
    "dem": read_dem,
    "stim": read_circuit,
    **dict.fromkeys(("txt", "csv", "tsv"), read_dense),
    **dict.fromkeys(("npy", "npz"), read_array_code),
    "alist-columns": read_alist_columns,
    "alist-rows": read_alist_rows,
}


def read(path: FilePath, *, format: str | None = None) -> Code:
    """Read a code from a file.

    Parameters
    ----------
    path : str or path-like
        The file. It may be gzipped.
    format : str, optional
        One of alist, qc, stim's detector error models (dem) and circuits (stim), or a check matrix as rows of 0 and 1
        (txt, csv, tsv) or as NumPy or SciPy saved it (npy, npz). "alist-rows" and "alist-columns" say what comes first.
        By default the suffix tells it.

    Returns
    -------
    Code
        The code.

    Raises
    ------
    FormatError
        If the file cannot be read. It gives the line and the cause.
    """
    return READERS[format_of(path, format)](path)


def write(code: Code, path: FilePath, *, format: str | None = None) -> None:
    """Write a code as alist. The file is replaced whole or not at all.

    Parameters
    ----------
    code : Code
        The code whose check matrix is written.
    path : str or path-like
        The file. It is gzipped if its name ends in .gz.
    format : str, optional
        The format, if the suffix does not tell it.
    """
    if not isinstance(code, Code):
        raise TypeError(f"code must be a Code, not {type(code).__name__}")
    if (name := format_of(path, format)) not in ("alist", "alist-columns"):
        raise ValueError(f"the format {name} can only be read; the one that can be written is alist")
    extras = {
        "puncturing": code.sent < code.n,
        "priors": code.priors is not None,
        "observables": code.observables.shape[0] > 0,
    }
    if lost := " or ".join(extra for extra, present in extras.items() if present):
        raise ValueError(f"an alist file cannot hold this code's {lost}; write Code(code.matrix) for its checks alone")
    write_text(path, format_alist(code))


def format_of(path: FilePath, format: str | None) -> str:
    suffix, known = suffix_of(path), ", ".join(READERS)
    if (name := suffix if format is None else str(format).lower()) in READERS:
        return name
    if format is not None:
        raise ValueError(f"format must be one of {known}, not {format!r}")
    raise FormatError(os.fspath(path), None, f"the suffix is not that of a code format ({known}); name the format")

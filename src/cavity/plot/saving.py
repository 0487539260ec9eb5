"""Figures into files. Checking a file's name does not load Matplotlib."""

import errno
import os
from pathlib import Path
from typing import TYPE_CHECKING

from cavity.io.text.files import FilePath, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = ("png", "svg", "pdf", "eps", "jpg", "jpeg", "webp")


def save_figure(figure: "Figure", path: FilePath, *, dpi: float = 150) -> None:
    """Write a figure in the format of the suffix. The file is replaced whole or not at all."""
    form = check_figure_path(path)
    with replacing(path) as stream:
        figure.savefig(stream, format=form, dpi=dpi)


def check_figure_path(path: FilePath) -> str:
    """Return the format that a name asks for, or raise what `save_figure` would, before any long work."""
    given = Path(path)
    form = given.suffix.lower().removeprefix(".")
    if form not in _FORMATS:
        raise ValueError(f"a picture's path must end in one of .{', .'.join(_FORMATS)}, not {os.fspath(path)!r}")
    if given.is_dir() or not given.parent.is_dir():
        code = errno.EISDIR if given.is_dir() else errno.ENOENT
        raise OSError(code, os.strerror(code), os.fspath(path))
    return form

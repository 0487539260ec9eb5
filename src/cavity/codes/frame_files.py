"""Files of LLRs or syndromes: text with a frame on each line, or NumPy's .npy."""

import csv
import os
import re
from collections.abc import Callable, Iterator
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavity._core.errors import FormatError
from cavity.codes.bits import Bits
from cavity.codes.code import Code
from cavity.io.files import FilePath, open_unpacked, read_text
from cavity.io.names import shortened

# Checks one frame, or raises a ValueError with the cause.
Check = Callable[[NDArray[Any]], NDArray[Any]]

# Without the space it may be a spreadsheet's #DIV/0!, and skipping that would drop a frame.
_COMMENT = re.compile(r"#(\s.*|$)")
_STARTS_A_NUMBER = re.compile(r"[-+.]*\d")


def read_llrs(path: FilePath, code: Code) -> NDArray[Any]:
    """Return (frames, n) LLRs. A frame may leave the punctured bits out."""

    def check(frame: NDArray[Any]) -> NDArray[Any]:
        if len(frame) not in (code.n, code.sent):
            sent = f", of which {code.sent} are sent" * (code.sent < code.n)
            raise ValueError(f"the frame has {len(frame)} value(s), but the code has {code.n} bits{sent}")
        if (undefined := np.isnan(frame)).any():
            raise ValueError(f"value {undefined.argmax() + 1} is NaN; an erased bit has the LLR 0")
        return code.with_punctured(frame)[0]  # type: ignore[no-any-return]

    llrs = _read(path, check, (code.n, code.sent), of_bits=False)
    if llrs.dtype.kind in "bu" or ((llrs == 1).any() and np.isin(llrs, (0, 1)).all()):
        raise FormatError(
            os.fspath(path), None, "these look like bits, not LLRs; write a 1 as -2.2, say, and a 0 as 2.2"
        )
    return llrs


def read_syndromes(path: FilePath, code: Code) -> Bits:
    """Return (shots, checks) bits. A line's bits are separated, or run together as in stim's 01 format."""

    def check(shot: NDArray[Any]) -> NDArray[Any]:
        if len(shot) != code.checks:
            raise ValueError(f"the syndrome has {len(shot)} value(s), but the code has {code.checks} checks")
        if (wrong := (shot != 0) & (shot != 1)).any():
            raise ValueError(f"value {wrong.argmax() + 1} is {shot[wrong.argmax()]:g}, but a syndrome is 0s and 1s")
        return shot.astype(np.uint8)

    return _read(path, check, (code.checks,), of_bits=True)


def _read(path: FilePath, check: Check, lengths: tuple[int, ...], *, of_bits: bool) -> NDArray[Any]:
    name = os.fspath(path)
    binary = name.lower().removesuffix(".gz").endswith(".npy")
    frames = list(_array_frames(name, check) if binary else _text_frames(name, check, lengths, of_bits))
    if not frames:
        raise FormatError(name, None, "the file has no frames; each should be a row of numbers, or in stim's 01 format")
    return np.array(frames)


def _array_frames(name: str, check: Check) -> Iterator[NDArray[Any]]:
    try:
        array = np.lib.format.read_array(open_unpacked(name), allow_pickle=False)
    except (ValueError, TokenError) as error:
        raise FormatError(name, None, f"this is not a .npy array of numbers ({error})") from None
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2):
        raise FormatError(name, None, f"the array must be rows of real numbers, not {array.shape} of {array.dtype}")
    for row, frame in enumerate(np.atleast_2d(array)):
        try:
            yield check(frame)
        except ValueError as error:
            raise FormatError(name, None, f"row {row}: {error}") from None


def _text_frames(name: str, check: Check, lengths: tuple[int, ...], of_bits: bool) -> Iterator[NDArray[Any]]:
    text, begun = read_text(name).rstrip("\x1a").replace("\N{MINUS SIGN}", "-"), False
    if of_bits:
        text = text.lower().replace("true", "1").replace("false", "0")
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            if (cells := _cells(_COMMENT.sub("", line))) and (begun or not _is_heading(cells, lengths)):
                if not begun and len(cells) > 3 and cells == list(map(str, range(len(cells)))):
                    raise ValueError("this looks like a header of column numbers; delete it, or write its 0 as 0.0")
                begun = True
                yield check(_values(cells, of_bits))
        except (ValueError, csv.Error) as error:
            raise FormatError(name, number, str(error)) from None


def _cells(line: str) -> list[str]:
    """A comma that does not separate cells is a decimal point."""
    delimiter = next((mark for mark in ";\t," if mark in line.strip().replace(",\t", ",")), None)
    if delimiter is None:
        return line.replace('"', "").split()
    cells = next(csv.reader([line.strip()], delimiter=delimiter, skipinitialspace=True))
    while cells and not cells[-1].strip():
        cells.pop()
    return [cell.replace(",", ".") for cell in cells]


def _is_heading(cells: list[str], lengths: tuple[int, ...]) -> bool:
    """A title or a header, rather than a frame with a mistake in it."""
    first = cells[0].strip()
    like_a_frame = len(cells) in lengths and any(_is_number(cell.strip("[]() ")) for cell in cells)
    return not (
        _STARTS_A_NUMBER.match(first)
        or _is_number(first)
        or like_a_frame
        or 2 * sum(map(_is_number, cells)) > len(cells)
    )


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _values(cells: list[str], of_bits: bool) -> NDArray[Any]:
    if of_bits and len(cells) == 1 and cells[0].isascii() and cells[0].isdigit():
        return np.frombuffer(cells[0].encode(), dtype=np.uint8) - np.uint8(ord("0"))
    try:
        return np.array(cells, dtype=np.float64)
    except ValueError:
        place, cell = next((n, cell) for n, cell in enumerate(cells, start=1) if not _is_number(cell))
        raise ValueError(f"value {place} is {shortened(cell.strip())!r}, which is not a number") from None

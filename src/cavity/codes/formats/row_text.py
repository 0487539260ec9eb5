"""Text with a row of numbers on each line, as people, spreadsheets, NumPy and pandas write it."""

import csv
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavity._core.errors import FormatError
from cavity.io.text.names import shortened
from cavity.io.text.numbers import is_number

# Checks one row, or raises a ValueError with the cause.
Check = Callable[[NDArray[Any]], NDArray[Any]]

# Without the space it may be a spreadsheet's #DIV/0!, and skipping that would drop a row.
_COMMENT = re.compile(r"#(\s.*|$)|^\s*(%|//|#+[^\W\d]++(?![/!?])).*")
# What stands above a column of row labels.
_CORNERS = ("", "unnamed: 0", "index", "id")
_STARTS_A_NUMBER = re.compile(r"[-+.]*\d")


def read_rows(name: str, text: str, check: Check, lengths: tuple[int, ...], *, of_bits: bool) -> Iterator[NDArray[Any]]:
    """Yield the checked rows below any headings. `lengths` are those that a row may have, if they are known.

    A row may start with its label, under a header that shows it: pandas leaves that column's name empty.
    """
    text = text.rstrip("\x1a").replace("\N{MINUS SIGN}", "-")
    begun, labelled, header = False, False, list[str]()
    if of_bits:
        text = text.lower().replace("true", "1").replace("false", "0")
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            if not (cells := _cells(_unbracketed(bare(line)) if of_bits else bare(line))):
                continue
            if not begun:
                cornered = ["", *cells] if line.startswith("\t") and "\t" in line.strip() else cells
                if _numbers_columns(cornered) or _is_heading(cells, lengths, of_bits):
                    header = cornered
                    continue
                if len(cells) == len(header) + 1 and len(header) > 2 and _counts_up(header):
                    # Between spaces, pandas' empty corner does not show.
                    header = ["", *header]
                ends_empty = len(cells) < len(header) <= 1 + max(map(line.count, ";\t,"))
                if ends_empty or (_numbers_columns(header) and len(header) != len(cells)):
                    raise ValueError(f"the row has {len(cells)} cell(s), but the header above it has {len(header)}")
                begun, labelled = True, _has_label(cells, header)
            yield check(_values(cells[labelled:], of_bits))
        except (ValueError, csv.Error) as error:
            raise FormatError(name, number, str(error)) from None


def bare(line: str) -> str:
    """A line without its comment."""
    # The search costs more than reading the numbers does.
    return _COMMENT.sub("", line) if "#" in line or "%" in line or "//" in line else line


def require_bits(row: NDArray[Any], what: str) -> NDArray[np.uint8]:
    if (wrong := (row != 0) & (row != 1)).any():
        raise ValueError(f"value {wrong.argmax() + 1} is {row[wrong.argmax()]:g}, but {what} is 0s and 1s")
    return row.astype(np.uint8)


def _unbracketed(line: str) -> str:
    """A row of a printed array or list."""
    return line.replace("[", "").replace("]", "")


def _cells(line: str) -> list[str]:
    """A comma that does not separate cells is a decimal point."""
    delimiter = next((mark for mark in ";\t," if mark in line.strip().replace(",\t", ",")), None)
    if delimiter is None:
        return line.replace('"', "").split()
    cells = next(csv.reader([line.strip()], delimiter=delimiter, skipinitialspace=True))
    while cells and not cells[-1].strip():
        cells.pop()
    return [cell.replace(",", ".") for cell in cells]


def _is_heading(cells: list[str], lengths: tuple[int, ...], of_bits: bool) -> bool:
    """A title or a header, rather than a row with a mistake in it."""
    first = cells[0].strip()
    if len(cells) > 2 and _counts_up(cells):
        if not of_bits:
            raise ValueError("this looks like a header of column numbers; delete it, or write its 0 as 0.0")
        return True
    like_a_row = len(cells) in lengths and any(is_number(cell.strip("[]() ")) for cell in cells)
    run_together = of_bits and len(cells) == 1 and 2 * (first.count("0") + first.count("1")) > len(first)
    return not (
        _STARTS_A_NUMBER.match(first)
        or is_number(first)
        or like_a_row
        or run_together
        or 2 * sum(map(is_number, cells)) > len(cells)
    )


def _numbers_columns(cells: list[str]) -> bool:
    """Whether this is pandas' header over labels and unnamed columns. Only an empty corner tells 0, 1 from a row."""
    return len(cells) > 2 + any(cells[:1]) and not is_number(cells[0]) and _counts_up(cells[1:])


def _has_label(cells: list[str], header: list[str]) -> bool:
    if not len(header) == len(cells) > 1:
        return False
    return _numbers_columns(header) or (header[0].strip().lower() in _CORNERS and all(header[1:]))


def _counts_up(cells: list[str]) -> bool:
    return all(cell.strip() == str(place) for place, cell in enumerate(cells))


def _values(cells: list[str], of_bits: bool) -> NDArray[Any]:
    if of_bits and len(cells) == 1 and (run := cells[0].strip()).isascii() and run.isdigit():
        return np.frombuffer(run.encode(), dtype=np.uint8) - np.uint8(ord("0"))
    try:
        return np.array(cells, dtype=np.float64)
    except ValueError:
        place, cell = next((n, cell) for n, cell in enumerate(cells, start=1) if not is_number(cell))
        raise ValueError(f"value {place} is {shortened(cell.strip())!r}, which is not a number") from None

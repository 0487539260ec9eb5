"""Evidence CSVs: a column for each variable, a row for each case, and empty cells unobserved."""

import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from cavity._core.errors import FormatError
from cavity.io.files import FilePath, read_text
from cavity.io.names import Names, advice, canonical, shortened
from cavity.model import Model, require_model

# The header is sought this far down, in lines that are not blank.
MOST_TITLE_LINES = 100

_DELIMITERS = ",;\t"
# pandas writes whole numbers as 1.0 in a column that has gaps.
_INDEX = re.compile(r"(\d{1,18})(?:\.0*)?")
_GUARDED_FORMULA = re.compile(r"'[=+\-@]")
_UNOBSERVED = object()


def read_rows(path: FilePath, model: Model) -> list[dict[Any, Any]]:
    """Return {variable: state} for each row, in the model's own names or indices.

    A blank line is never a row. A row of empty cells is a case with nothing observed, so that results line up with
    the sheet, unless only such rows follow it: those are what a spreadsheet leaves under its data.
    """
    require_model(model)
    name, text = os.fspath(path), read_text(path).rstrip("\x1a")
    variables = _Cells(model.variables, any_case=True)
    header = _find_header(name, text, variables, model)
    columns = _columns(name, header, variables, model)
    width = max(n for n, column in enumerate(columns, start=1) if column.names)
    keys = [column.variable for column in columns]

    rows, filled = [], 0
    for line, cells in records(name, text, header.delimiter, below=header.line):
        # A short row is refused, since nothing tells which of its cells was dropped.
        if "".join(cells if len(cells) < width else cells[len(columns) :]).strip():
            cause = f"the row has {len(cells)} cell(s), but the header has {width}, separated by {header.delimiter!r}"
            raise FormatError(name, line, cause)
        try:
            row = {
                key: state
                for key, column, cell in zip(keys, columns, cells, strict=False)
                if cell and (state := column[cell]) is not _UNOBSERVED
            }
        except ValueError as error:
            raise FormatError(name, line, str(error)) from None
        rows.append(row)
        if row:
            filled = len(rows)
    return rows[:filled]


class _Cells:
    """Finds which of some names, or which index in a range, a cell means."""

    def __init__(self, names: Sequence[Any], *, any_case: bool = False) -> None:
        self._names, self._any_case = names, any_case

    @cached_property
    def _positions(self) -> Names:
        positions = Names(self._names)
        if len(positions) < len(self._names):
            twice = next(name for x, name in enumerate(self._names) if positions[str(name)] != x)
            raise ValueError(
                f"two of the model's names are both written {str(twice)!r}, so a CSV cannot tell them apart"
            )
        return positions

    @cached_property
    def _caseless(self) -> dict[str, list[int]]:
        groups = defaultdict(list)
        for name, position in self._positions.items():
            groups[canonical(name).casefold()].append(position)
        return groups

    def position(self, cell: str) -> int | None:
        text = cell.strip()
        index = _INDEX.fullmatch(text)
        if isinstance(self._names, range):
            return int(index[1]) if index and int(index[1]) < len(self._names) else None
        with suppress(KeyError):
            return self._positions[cell]
        if _GUARDED_FORMULA.match(text):
            return self.position(text[1:])
        if index and (x := self._positions.get(index[1])) is not None and type(self._names[x]) is int:
            return x
        # A spreadsheet turns these two words into capitals.
        if self._any_case or text in ("TRUE", "FALSE"):
            matches = self._caseless.get(canonical(text).casefold(), [])
            return matches[0] if len(matches) == 1 else None
        return None


class _Column(dict[str, Any]):
    """The state that each text in a column means, worked out when it is first met. A column without a name has none."""

    def __init__(self, number: int, variable: Any = None, names: Sequence[Any] = ()) -> None:
        self.number, self.variable, self.names, self._cells = number, variable, names, _Cells(names)

    def __missing__(self, cell: str) -> Any:
        if (x := self._cells.position(cell)) is not None:
            return self.setdefault(cell, self.names[x])
        if not cell.strip():
            return self.setdefault(cell, _UNOBSERVED)
        shown = repr(shortened(cell.strip()))
        if not self.names:
            raise ValueError(f"column {self.number} holds {shown}, but has no name in the header; name it or delete it")
        raise ValueError(
            f"{shown} is not a state of variable {self.variable!r}; {advice(cell.strip(), self.names, 'states')}; "
            "an unobserved cell is left empty"
        )


class _Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]


def _find_header(name: str, text: str, variables: _Cells, model: Model) -> _Header:
    """The first line that names a variable, split at the delimiter that finds the most. Lines above are a title."""

    def merit(header: _Header) -> tuple[int, int]:
        return sum(variables.position(cell) is not None for cell in header.filled), len(header.cells)

    above: list[_Header] = []
    lines = ((number, line) for number, line in enumerate(io.StringIO(text), start=1) if line.strip())
    for number, line in islice(lines, MOST_TITLE_LINES + 1):
        readings = []
        for delimiter in _DELIMITERS:
            # The wrong delimiter can make a wide header one cell, past the size that csv allows.
            with suppress(csv.Error):
                cells = next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True))
                readings.append(_Header(number, delimiter, cells))
        header = max(readings, key=merit, default=None)
        if header is None or not header.filled:
            continue
        if merit(header)[0]:
            # Where states and variables are spelled alike, a row must not pass for the header that is wrong above it.
            if above and len(above[-1].filled) >= len(header.filled) and _could_be_states(header, model):
                return above[-1]
            return header
        above.append(header)
    if not above:
        raise FormatError(name, None, "the file has no header; its first row must name variables")
    return max(above, key=lambda header: len(header.filled))


def _could_be_states(header: _Header, model: Model) -> bool:
    lists = {model.states_at(i) for i in range(len(model.variables))}
    finders = list(map(_Cells, lists))
    return all(any(finder.position(cell) is not None for finder in finders) for cell in set(header.filled))


def _columns(name: str, header: _Header, variables: _Cells, model: Model) -> list[_Column]:
    columns, seen = [], set()
    for number, cell in enumerate(header.cells, start=1):
        if (i := variables.position(cell)) is not None:
            if i in seen:
                raise FormatError(name, header.line, f"variable {model.variables[i]!r} has two columns")
            seen.add(i)
            columns.append(_Column(number, model.variables[i], model.states_at(i)))
        elif text := cell.strip():
            hint = advice(text, model.variables, "variables")
            raise FormatError(name, header.line, f"the column {shortened(text)!r} is not a variable; {hint}")
        else:
            columns.append(_Column(number))
    return columns


def records(name: str, text: str, delimiter: str, *, below: int = 0) -> Iterator[tuple[int, list[str]]]:
    """The cells of each record below some line, with its first line. Blank lines are left out."""
    lines = islice(io.StringIO(text), below, None)
    # A line of spaces would look like one empty cell, which is written "".
    emptied = (line if line.strip(" \n\xa0") else "\n" for line in lines)
    reader = csv.reader(emptied, delimiter=delimiter, skipinitialspace=True)
    line = below + 1
    try:
        for cells in reader:
            if len(cells) > 1 or cells == [""] or "".join(cells).strip():
                yield line, cells
            line = below + reader.line_num + 1
    except csv.Error as error:
        raise FormatError(name, line, f"the row cannot be read ({error}); is a quote left open?") from None

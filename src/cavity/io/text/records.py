"""The records of a text whose cells a delimiter separates."""

import csv
from collections.abc import Iterable, Iterator

from cavity._core.errors import FormatError

# A header is sought this far down, in lines that are not blank.
MOST_TITLE_LINES = 100


def records(name: str, lines: Iterable[str], delimiter: str, *, first_line: int = 1) -> Iterator[tuple[int, list[str]]]:
    """The cells of each record, with its first line. Blank lines are left out."""
    # A line of spaces would look like one empty cell, which is written "".
    emptied = (line if line.strip(" \n\xa0") else "\n" for line in lines)
    reader = csv.reader(emptied, delimiter=delimiter, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            if len(cells) > 1 or cells == [""] or "".join(cells).strip():
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise FormatError(name, line, f"the row cannot be read ({error}); is a quote left open?") from None

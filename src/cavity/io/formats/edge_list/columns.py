"""The table in an edge list: its separator, its header if it has one, and what each column holds."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from cavity._core.errors import FormatError
from cavity.io.text.names import shortened
from cavity.io.text.records import MOST_TITLE_LINES, records

NUMBER = re.compile(r"\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\s*", re.ASCII)
DECIMAL_COMMA = re.compile(r"\s*[-+]?\d+,\d+(?:[eE][-+]?\d+)?\s*", re.ASCII)
# How networkx writes the nodes of a grid.
TUPLE = r"\([^()\n]*+\)"
FIRST, SECOND, COUPLING, FIELD, ROW_NUMBER = "first spin", "second spin", "coupling", "field", "row number"

_NOUN = "(?:node|spin|site|vertex)"
# Matched against a heading's letters and digits, in lower case.
_HEADINGS = {
    FIRST: f"[iu]|{_NOUN}[1aiu]|(?:source|src|from){_NOUN}?(?:id)?",
    SECOND: f"[jv]|{_NOUN}[2bjv]|(?:target|dst|to){_NOUN}?(?:id)?",
    COUPLING: "jij|w|wij|data|(?:coupling|weight|strength|value)s?",
    FIELD: "h|hi|fields?",
    ROW_NUMBER: r"unnamed\d+|index|id|key",
}
_COMMENT = re.compile(r"^[ \t]*+(?:#|%|//).*|[ \t]#[ \t].*", re.MULTILINE)
_OPENING_COMMENTS = re.compile(r"(?:\s*+(?:#|%|//)++(.*+))++")
_TWO_TUPLES = re.compile(rf"^({TUPLE})([ \t,;|])({TUPLE})", re.MULTILINE)

_Record = tuple[int, list[str]]


@dataclass(frozen=True)
class EdgeColumns:
    """`columns` holds the cells under the header, and `roles` tells which column is what, where that is known.

    `title` is what stands above the first edge of a file without a header.
    """

    name: str
    title: list[_Record]
    header: _Record | None
    roles: dict[str, int]
    columns: list[list[str]]
    lines: list[int]

    def cells(self, role: str) -> list[str]:
        return self.columns[self.roles[role]]

    def error(self, row: int, cause: str) -> FormatError:
        return FormatError(self.name, self.lines[row], cause)


def without_comments(text: str) -> str:
    return _COMMENT.sub("", text) if any(mark in text for mark in ("#", "%", "//")) else text


def split_columns(name: str, text: str) -> EdgeColumns:
    commented = _commented_header(text)
    text = without_comments(text)
    text = _TWO_TUPLES.sub(r'"\1"\2"\3"', text) if "(" in text else text
    delimiter = _delimiter(text)
    text = text.replace("\t", " ") if delimiter == " " else text
    rows: Iterator[_Record] = (row for row in records(name, io.StringIO(text), delimiter) if "".join(row[1]).strip())
    opening = [(line, _trimmed(cells)) for line, cells in islice(rows, MOST_TITLE_LINES + 2)]
    header, start = _find_start(opening)
    if start == len(opening):
        raise FormatError(name, None, "the file has no edges: rows of two spins, and perhaps a coupling")
    if header is None and commented and len(commented[1]) == len(opening[start][1]):
        header = commented
    line, model_row = header or opening[start]
    roles, width = _roles(name, *header) if header else _plain_roles(name, line, model_row), len(model_row)

    title = [] if header else opening[:start]
    lines, flat = [], []
    for number, cells in chain(opening[start:], rows):
        if len(cells) != width:
            if len(_trimmed(cells)) > width:
                cause = f"the row has {len(_trimmed(cells))} cells, but line {line} has {width}"
                raise FormatError(name, number, f"{cause}, separated by {delimiter!r}{_width_advice(header)}")
            cells = (cells + [""] * width)[:width]
        lines.append(number)
        flat += cells
    return EdgeColumns(name, title, header, roles, [flat[column::width] for column in range(width)], lines)


def _commented_header(text: str) -> _Record | None:
    """NumPy writes the header as a comment."""
    if comments := _OPENING_COMMENTS.match(text):
        cells = re.findall(r"[^\s,;|]+", comments[1])
        if {FIRST, SECOND} <= set(map(role_of, cells)) and not _has_number(cells):
            return text.count("\n", 0, comments.end()) + 1, cells
    return None


def _delimiter(text: str) -> str:
    """The separator that most of the first lines have, or else spaces. A comma comes last: it may be a decimal one."""
    lines = [re.sub(r'"[^"]*"', "x", line[0]).strip() for line in islice(re.finditer(r"\S.*", text), 300)]
    counts = {delimiter: sum(delimiter in line for line in lines) for delimiter in "\t;,|"}
    commonest = max(counts, key=counts.__getitem__)
    spaced = sum(len(line.split()) > 1 and commonest not in line for line in lines)
    return commonest if counts[commonest] >= spaced else " "


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max(n for n, cell in enumerate(cells, start=1) if cell.strip())]


def _find_start(opening: list[_Record]) -> tuple[_Record | None, int]:
    """The header, and the number of records above the first edge."""
    rows = [cells for _, cells in opening]
    for n, cells in enumerate(rows):
        if {FIRST, SECOND} <= set(map(role_of, cells)) and not _has_number(cells):
            # Spins may be called u and v too, so a row of this kind below an edge is no header.
            if n and len(rows[n - 1]) == len(cells) and (len(cells) == 2 or _has_number(rows[n - 1][-1:])):
                break
            return opening[n], n + 1

    def is_edge(cells: list[str]) -> bool:
        if _has_number(cells[:1]):
            return True
        return bool(cells[0].strip()) and len(cells) in (2, 3) and _has_number(cells) >= _has_number(rows[-1])

    start = next((n for n, cells in enumerate(rows) if is_edge(cells)), len(rows))
    if 0 < start < len(rows) and len(rows[start - 1]) == len(rows[start]):
        return opening[start - 1], start
    return None, start


def _has_number(cells: list[str]) -> bool:
    return any(NUMBER.fullmatch(cell) or DECIMAL_COMMA.fullmatch(cell) for cell in cells)


def role_of(heading: str) -> str | None:
    letters = re.sub(r"[\W_]", "", heading).casefold()
    return next((role for role, pattern in _HEADINGS.items() if re.fullmatch(pattern, letters)), None)


def _roles(name: str, line: int, header: list[str]) -> dict[str, int]:
    headings = [cell.strip() for cell in header]
    if headings[0] == "" and headings[1:] in (["0", "1"], ["0", "1", "2"]):
        # How pandas saves an array.
        return dict(zip((ROW_NUMBER, FIRST, SECOND, COUPLING), range(len(headings)), strict=False))
    found = [role_of(heading) for heading in headings]
    if found.count(SECOND) == 2 or FIRST not in found:
        # Beside another second spin, J is the coupling: the one not in the case of i, or else the later.
        spin = "J" if "I" in headings else "j"
        jays = [(heading != spin, column) for column, heading in enumerate(headings) if heading in ("j", "J")]
        if jays:
            found[max(jays)[1]] = COUPLING
    roles: dict[str, int] = {}
    for column, role in enumerate(found):
        if role == ROW_NUMBER or (column == 0 and not headings[0]):
            roles[f"{ROW_NUMBER} {column}"] = column
        elif role and roles.setdefault(role, column) != column:
            both = f"{shortened(headings[roles[role]])!r} and {shortened(headings[column])!r}"
            raise FormatError(name, line, f"the columns {both} could both be the {role}; delete or rename one")
    unclaimed = [column for column in range(len(headings)) if column not in roles.values()]
    roles.update(zip([role for role in (FIRST, SECOND) if role not in roles], unclaimed, strict=False))
    if not {FIRST, SECOND} <= roles.keys():
        raise FormatError(name, line, "the header needs two columns of spins, such as i and j, or source and target")
    return roles


def _plain_roles(name: str, line: int, cells: list[str]) -> dict[str, int]:
    if len(cells) not in (2, 3):
        cause = f"without a header, a row is two spins and perhaps a coupling, but this one has {len(cells)} cell(s)"
        raise FormatError(name, line, f"{cause}; add a header such as i,j,J")
    return dict(zip((FIRST, SECOND, COUPLING), range(len(cells)), strict=False))


def _width_advice(header: _Record | None) -> str:
    decimals = "; write a decimal comma as a point"
    return decimals if header else f"{decimals}, and name the format maxcut if the first line is `n m`"

"""Ising models from edge lists: a row for each bond, with its two spins and perhaps its coupling."""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import compress

import numpy as np

from cavity._core.arrays import LARGEST_LOG, Bools, Floats, Indices, Ints
from cavity._core.errors import FormatError
from cavity.io.formats.edge_list.attributes import has_attributes, split_attributes
from cavity.io.formats.edge_list.columns import (
    COUPLING,
    DECIMAL_COMMA,
    FIELD,
    FIRST,
    NUMBER,
    SECOND,
    EdgeColumns,
    split_columns,
    without_comments,
)
from cavity.io.text.names import canonical, is_undecoded, shortened
from cavity.io.text.numbers import is_number
from cavity.models.mirrored import mirroring
from cavity.models.model import Model
from cavity.models.spin_models import nonzero_terms

_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}
_LIKE_A_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,eE+\-\s]*")
_WHOLE_WITH_COMMA = re.compile(r"\s*-?\d+(?:,0)?\s*")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")
_TYPESET_MINUS = re.compile(r"−(?=\.?\d)")
_MATRIX = "pass a matrix to cavity.ising as a SciPy sparse array"
_FIELDS = "a field has a row of its own, with one spin and a value in a column named h"


def parse_edges(name: str, text: str) -> Model:
    """The model with E = -Σ J s_i s_j - Σ h s_i. Its variables are the spins that the file names, and no others."""
    text = _TYPESET_MINUS.sub("-", text.rstrip("\x1a"))
    table = split_attributes(name, without_comments(text)) if has_attributes(text) else split_columns(name, text)
    _refuse_matrix(table)
    two_spins = _bond_rows(table)
    spins, ends = _spins(table, two_spins)
    bonds = ends[:, 0] != ends[:, 1]
    strengths = np.ones(len(bonds))
    if COUPLING in table.roles:
        strengths[two_spins] = _strengths(table, COUPLING, two_spins)
    elif (loops := two_spins & ~bonds).any():
        row = int(loops.argmax())
        raise table.error(row, f"the edge is a self-loop at {spins[ends[row, 0]]!r}; {_FIELDS}")
    if not two_spins.all():
        strengths[~two_spins] = _strengths(table, FIELD, ~two_spins)
    _refuse_doubtful_first_row(table, spins, ends, strengths)
    _refuse_doubtful_comment(name, text, spins)
    _refuse_unknown_columns(table, spins)
    counted = _once_each(table, np.flatnonzero(bonds), ends, strengths)
    blocks = nonzero_terms(ends[counted], strengths[counted]) + nonzero_terms(ends[~bonds, :1], strengths[~bonds])
    return Model(np.full(len(spins), 2) if isinstance(spins, range) else dict.fromkeys(spins, 2), blocks)


def _once_each(table: EdgeColumns, rows: Ints, ends: Indices, couplings: Floats) -> Ints:
    """The rows of bonds that count. A list with every bond in both directions is a symmetric matrix."""
    reversed_rows, odd_row = mirroring(ends[rows], couplings[rows])
    if odd_row is not None:
        raise table.error(
            rows[odd_row],
            "the list gives its bonds in both directions, but this one's reverse is missing or has another coupling; "
            "make the list symmetric, or give each bond once",
        )
    return rows if reversed_rows is None else rows[~reversed_rows]


def _bond_rows(table: EdgeColumns) -> Bools:
    """True for the rows that name two spins. The others have a spin and its field."""

    def filled(role: str) -> Bools:
        if role not in table.roles:
            return np.zeros(len(table.lines), dtype=bool)
        if all(map(str.strip, table.cells(role))):
            return np.ones(len(table.lines), dtype=bool)
        return np.fromiter(map(bool, map(str.strip, table.cells(role))), dtype=bool)

    first, second, coupling, field = map(filled, (FIRST, SECOND, COUPLING, FIELD))
    for wrong, cause in (
        (~first, "the first spin is missing"),
        (~second & (coupling | ~field), f"the second spin is missing; {_FIELDS}"),
        (second & field, f"the row has two spins and a field, but {_FIELDS}"),
        (second & ~coupling & (COUPLING in table.roles), "the coupling is missing"),
    ):
        if wrong.any():
            raise table.error(int(wrong.argmax()), cause)
    return second


def _spins(table: EdgeColumns, bonds: Bools) -> tuple[Sequence[int | str], Indices]:
    """The spins, and the positions of each row's two. Numbers are sorted, and names keep the file's order."""
    cells = [""] * (2 * len(bonds))
    cells[::2], cells[1::2] = table.cells(FIRST), table.cells(SECOND)
    for row in np.flatnonzero(~bonds).tolist():
        cells[2 * row + 1] = cells[2 * row]
    # int() would take the name 1_2 for 12.
    if "_" not in "".join(cells):
        with suppress(ValueError, OverflowError):
            numbers, positions = np.unique(np.array(cells, dtype=np.int64), return_inverse=True)
            return _range_if_from_zero(numbers.tolist()), positions.astype(np.int32).reshape(-1, 2)

    # pandas writes a whole float as 3,0 under decimal=",".
    if all(map(_WHOLE_WITH_COMMA.fullmatch, dict.fromkeys(cells))):
        cells = [cell.partition(",")[0] for cell in cells]
    meanings = {}
    for cell in dict.fromkeys(cells):
        try:
            meanings[cell] = _spin(cell)
        except ValueError as error:
            raise table.error(cells.index(cell) // 2, f"{shortened(cell.strip())!r} is not a spin: {error}") from None
    distinct = list(dict.fromkeys(meanings.values()))
    words = {cell: spin for cell, spin in meanings.items() if isinstance(spin, str)}
    if 0 < len(words) < len(meanings) and all(word.casefold() in _MISSING for word in words.values()):
        cell = next(iter(words))
        raise table.error(cells.index(cell) // 2, f"a spin is missing: {words[cell]!r} stands among numbers")
    spins = distinct if words else _range_if_from_zero(sorted(map(int, distinct)))
    places = {spin: position for position, spin in enumerate(spins)}
    by_cell = {cell: places[spin] for cell, spin in meanings.items()}
    return spins, np.fromiter(map(by_cell.__getitem__, cells), dtype=np.int32).reshape(-1, 2)


def _spin(cell: str) -> int | str:
    if NUMBER.fullmatch(cell):
        # pandas and np.savetxt write whole numbers as 3.0 and 3.000e+00.
        if abs(float(cell)) <= LARGEST_LOG and float(cell).is_integer():
            return int(Decimal(cell)) if float(cell) else 0
        raise ValueError("it must be a whole number or a name; a header such as i,j,J tells which column is which")
    if is_undecoded(cell):
        raise ValueError("it is not UTF-8 text; save the file as UTF-8")
    if "\n" in cell:
        raise ValueError("it runs over several lines; is a quote left open?")
    if len(parts := cell.split()) > 1 and all(map(NUMBER.fullmatch, parts)):
        raise ValueError("it is several numbers; use one separator throughout, and write a decimal comma as a point")
    return canonical(cell)


def _range_if_from_zero(numbers: list[int]) -> Sequence[int]:
    return range(len(numbers)) if (numbers[0], numbers[-1]) == (0, len(numbers) - 1) else numbers


def _strengths(table: EdgeColumns, role: str, wanted: Bools) -> Floats:
    cells = list(compress(table.cells(role), wanted.tolist()))
    try:
        values = np.array(cells, dtype=np.float64)
    except ValueError:
        points = [cell.replace(",", ".") for cell in cells] if _has_decimal_commas(cells) else cells
        values = np.array([float(cell) if is_number(cell) else np.nan for cell in points])
    for n in np.flatnonzero(~(np.abs(values) <= LARGEST_LOG))[:1]:
        cause = f"the {role} is {shortened(cells[n].strip())!r}, but must be a finite number within ±{LARGEST_LOG:g}"
        advice = "; write a decimal comma as a point, and no thousands marks" if "," in cells[n] else ""
        raise table.error(np.flatnonzero(wanted)[n], cause + advice)
    return values


def _has_decimal_commas(cells: list[str]) -> bool:
    """1,250 could have a thousands mark, so another cell must show that commas are decimal, and none have a point."""
    commas = [cell for cell in cells if DECIMAL_COMMA.fullmatch(cell)]
    return not all(map(_THOUSANDS.fullmatch, commas)) and not any("." in cell and "," not in cell for cell in cells)


def _refuse_matrix(table: EdgeColumns) -> None:
    """A wider matrix has too many columns for an edge list, but one of three spins would pass for three edges."""
    if COUPLING in table.roles and len(table.lines) == 3 and (not table.header or table.header[1][-1].strip() == "2"):
        cells = [table.cells(role) for role in (FIRST, SECOND, COUPLING)]
        if all(NUMBER.fullmatch(cell) for column in cells for cell in column):
            matrix = np.array(cells, dtype=np.float64)
            if np.array_equal(matrix, matrix.T) and not matrix.diagonal().any():
                raise table.error(
                    0, f"these rows could be edges or a matrix of couplings; {_MATRIX}, or add a header i,j,J"
                )
    if (
        table.header
        and not table.header[1][0].strip()
        and table.header[1][1:] == table.columns[0]
        and COUPLING not in table.roles
    ):
        raise table.error(0, f"the rows and the columns have the same names, as in a matrix of couplings; {_MATRIX}")


def _refuse_doubtful_first_row(table: EdgeColumns, spins: Sequence[int | str], pairs: Indices, values: Floats) -> None:
    """A header taken for an edge would add two spins, and an edge taken for a header would lose a bond."""
    doubt = "this row could be a header or an edge; make the first row source,target or source,target,weight"
    for line, cells in table.title:
        # Names with spaces make an edge's row longer than the others.
        ends = cells[:-1] if NUMBER.fullmatch(cells[-1]) else cells
        if len(cells) > 1 and not set(map(canonical, cells[:2] + ends)).isdisjoint(spins):
            raise FormatError(table.name, line, "this row could be a title or an edge; mend it, or put # before it")
    if table.header:
        line, headings = table.header
        # A heading such as J or h could not be an edge's third cell.
        known = len(headings) > 2 and not {COUPLING, FIELD}.isdisjoint(table.roles)
        if not known and any(canonical(headings[table.roles[role]]) in spins for role in (FIRST, SECOND)):
            raise FormatError(table.name, line, doubt)
    elif COUPLING in table.roles:
        # pandas gives an array's columns the headings 0, 1 and 2, and all of its floats a point.
        top, below = [column[0] for column in table.columns], table.cells(COUPLING)[1:]
        if top == ["0", "1", "2"] and len(below) > 2 and all("." in cell for cell in below):
            raise table.error(0, doubt)
        # A sparse matrix opens with its rows, its columns and its number of entries.
        if (pairs[0] == len(spins) - 1).all() and isinstance(spins[-1], int) and values[0] == len(values) - 1 > 0:
            raise table.error(0, "this row could be a field or a matrix's size; delete it, or add a header i,j,J")
    elif len(pairs) > 2 and all(isinstance(spins[i], str) and i not in pairs[1:] for i in pairs[0]):
        raise table.error(0, doubt)


def _refuse_doubtful_comment(name: str, text: str, spins: Sequence[int | str]) -> None:
    """Where spins have names such as #tag, an edge that opens with one would pass for a comment."""
    marked = not isinstance(spins, range) and any(str(spin).startswith(("#", "%")) for spin in spins)
    if marked and (found := re.search(r"^[ \t]*+[#%]\S", text, re.MULTILINE)):
        cause = "this row could be a comment or an edge; put the name in double quotes, or a space after the mark"
        raise FormatError(name, text.count("\n", 0, found.start()) + 1, cause)


def _refuse_unknown_columns(table: EdgeColumns, spins: Sequence[int | str]) -> None:
    """A column of notes is left out. One of numbers or spins may be part of the model."""
    for number, column in enumerate(table.columns):
        if table.header and number not in table.roles.values():
            cells = set(column)
            if any(map(_LIKE_A_NUMBER.fullmatch, cells)) or not set(map(canonical, cells)).isdisjoint(spins):
                line, headings = table.header
                cause = f"column {number + 1}, {shortened(headings[number].strip())!r}, holds numbers or spins"
                raise FormatError(table.name, line, f"{cause}; name it J for couplings or h for fields, or delete it")

"""Ising models from edge lists: a row for each bond, with its two spins and perhaps its coupling."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import compress

import numpy as np

from cavity._core.arrays import LARGEST_LOG, Bools, Floats, Indices
from cavity._core.errors import FormatError
from cavity.io.edge_columns import COUPLING, FIELD, FIRST, NUMBER, SECOND, EdgeColumns, split_columns
from cavity.io.files import FilePath, read_text
from cavity.io.names import canonical, is_undecoded, shortened
from cavity.io.numbers import is_number
from cavity.model import Model
from cavity.spin_models import nonzero_terms

_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}
_LIKE_A_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,eE+\-\s]*")
_TYPESET_MINUS = re.compile(r"−(?=\.?\d)")
_FIELDS = "a field has a row of its own, with one spin and a value in a column named h"


def read_edges(path: FilePath) -> Model:
    """The model with E = -Σ J s_i s_j - Σ h s_i. Its variables are the spins that the file names, and no others."""
    table = split_columns(os.fspath(path), _TYPESET_MINUS.sub("-", read_text(path).rstrip("\x1a")))
    bonds = _bond_rows(table)
    spins, ends = _spins(table, bonds)
    for row in np.flatnonzero(bonds & (ends[:, 0] == ends[:, 1]))[:1]:
        raise table.error(row, f"the edge is a self-loop at {spins[ends[row, 0]]!r}; {_FIELDS}")
    pairs = ends[bonds]
    couplings = _strengths(table, COUPLING, bonds) if COUPLING in table.roles else np.ones(len(pairs))
    blocks = nonzero_terms(pairs, couplings)
    if not bonds.all():
        blocks += nonzero_terms(ends[~bonds, :1], _strengths(table, FIELD, ~bonds))
    _refuse_doubtful_first_row(table, spins, pairs)
    _refuse_unknown_columns(table, spins)
    return Model(np.full(len(spins), 2) if isinstance(spins, range) else dict.fromkeys(spins, 2), blocks)


def _bond_rows(table: EdgeColumns) -> Bools:
    """True for the rows that are bonds. The others are fields."""

    def filled(role: str) -> Bools:
        if role not in table.roles:
            return np.zeros(len(table.lines), dtype=bool)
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
        values = np.array([float(cell) if is_number(cell) else np.nan for cell in cells])
    for n in np.flatnonzero(~(np.abs(values) <= LARGEST_LOG))[:1]:
        cause = f"the {role} is {shortened(cells[n].strip())!r}, but must be a finite number within ±{LARGEST_LOG:g}"
        advice = "; write a decimal comma as a point, and no thousands marks" if "," in cells[n] else ""
        raise table.error(np.flatnonzero(wanted)[n], cause + advice)
    return values


def _refuse_doubtful_first_row(table: EdgeColumns, spins: Sequence[int | str], pairs: Indices) -> None:
    """A header taken for an edge would add two spins, and an edge taken for a header would lose a bond."""
    doubt = "this row could be a header or an edge; make the first row source,target or source,target,weight"
    for line, cells in table.title:
        if len(cells) > 1 and not set(map(canonical, cells[:2])).isdisjoint(spins):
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
    elif len(pairs) > 2 and all(isinstance(spins[i], str) and i not in pairs[1:] for i in pairs[0]):
        raise table.error(0, doubt)


def _refuse_unknown_columns(table: EdgeColumns, spins: Sequence[int | str]) -> None:
    """A column of notes is left out. One of numbers or spins may be part of the model."""
    for number, column in enumerate(table.columns):
        if table.header and number not in table.roles.values():
            cells = set(column)
            if any(map(_LIKE_A_NUMBER.fullmatch, cells)) or not set(map(canonical, cells)).isdisjoint(spins):
                line, headings = table.header
                cause = f"column {number + 1}, {shortened(headings[number].strip())!r}, holds numbers or spins"
                raise FormatError(table.name, line, f"{cause}; name it J for couplings or h for fields, or delete it")

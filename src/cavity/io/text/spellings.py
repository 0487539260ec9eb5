"""Which variable or state a cell of a sheet, or a word of a command line, means."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any

from cavity.io.text.names import Names, canonical

_NUMBER = re.compile(r"[-+]?(?:\d{1,40}(?:\.\d{0,40}|,00?)?)(?:[eE][-+]?\d\d?)?", re.ASCII)
_PADDED = re.compile(r"\+|-?0\d")
_GUARDED_FORMULA = re.compile(r"'[=+\-@]")


class Spellings:
    """Finds which of some names, or which index in a range, a text means."""

    def __init__(self, names: Sequence[Any], *, any_case: bool = False) -> None:
        self._names, self._any_case = names, any_case

    def position(self, cell: str) -> int | None:
        text = cell.strip()
        if isinstance(self._names, range):
            index = _whole_number(text)
            return index if index is not None and 0 <= index < len(self._names) else None
        with suppress(KeyError):
            return self._positions[cell]
        if _GUARDED_FORMULA.match(text):
            return self.position(text[1:])
        # pandas writes 1 as 1.0 in a column that has gaps. A padded name such as 01 is a code, not a number.
        if len(equals := self._by_number.get(_whole_number(text), [])) == 1:
            name = self._names[equals[0]]
            return None if isinstance(name, str) and (_PADDED.match(name) or _PADDED.match(text)) else equals[0]
        # A spreadsheet turns these two words into capitals.
        if self._any_case or text in ("TRUE", "FALSE"):
            matches = self._caseless.get(canonical(text).casefold(), [])
            return matches[0] if len(matches) == 1 else None
        return None

    @cached_property
    def _positions(self) -> Names:
        positions = Names(self._names)
        if len(positions) < len(self._names):
            twice = next(name for x, name in enumerate(self._names) if positions[str(name)] != x)
            raise ValueError(
                f"two of the model's names are both written {str(twice)!r}, so text cannot tell them apart"
            )
        return positions

    @cached_property
    def _caseless(self) -> dict[str, list[int]]:
        groups = defaultdict(list)
        for name, position in self._positions.items():
            groups[canonical(name).casefold()].append(position)
        return groups

    @cached_property
    def _by_number(self) -> dict[int | None, list[int]]:
        groups: dict[int | None, list[int]] = defaultdict(list)
        for name, position in self._positions.items():
            if (number := _whole_number(name)) is not None:
                groups[number].append(position)
        return groups


def _whole_number(text: str) -> int | None:
    if _NUMBER.fullmatch(text) and (number := Decimal(text.replace(",", "."))) == int(number):
        return int(number)
    return None

"""Names as text: finding the one that a file means, and saying why none fits."""

import re
import unicodedata
from collections.abc import Hashable, Sequence
from functools import cached_property

from cavity.models.model import near_matches

_UNDECODED = re.compile("[\udc80-\udcff]")


class Names(dict[str, int]):
    """Positions by name. Failing an exact match, outer spaces and the way that accents are composed are ignored."""

    def __init__(self, names: Sequence[object]) -> None:
        super().__init__(zip(map(str, names), range(len(names)), strict=True))

    def __missing__(self, text: str) -> int:
        matches = self._equivalents.get(canonical(text), [])
        if len(matches) != 1:
            raise KeyError(text)
        return matches[0]

    @cached_property
    def _equivalents(self) -> dict[str, list[int]]:
        equivalents: dict[str, list[int]] = {}
        for name, position in self.items():
            equivalents.setdefault(canonical(name), []).append(position)
        return equivalents


def advice(text: str, known: Sequence[object], plural: str) -> str:
    """What to tell someone whose file has a name that is not among the known ones."""
    return (
        "it is not UTF-8 text; save the file as UTF-8"
        if is_undecoded(text)
        else near_matches(text[:200], known, plural)
    )


def count_if_unnamed(states: list[Hashable]) -> int | list[Hashable]:
    """pgmpy and dimod number the states that were given no names."""
    return len(states) if all(type(state) is int and state == x for x, state in enumerate(states)) else states


def is_undecoded(text: str) -> bool:
    return not text.isascii() and _UNDECODED.search(text) is not None


def shortened(text: str) -> str:
    return text if len(text) <= 40 else text[:37] + "..."


def canonical(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())

"""Rows and fields as a table, JSON or CSV."""

import csv
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from types import SimpleNamespace
from typing import Any

from cavity.cli.terminal import printable


def as_table(rows: Callable[[], Iterable[Sequence[Any]]]) -> Iterator[str]:
    """Align columns in two passes. Rich's tables would hold every row, and take seconds on a large model's."""
    from rich.cells import cell_len

    widths: list[int] = []
    for row in rows():
        widths = [max(cell_len(printable(str(cell))), width) for cell, width in zip_longest(row, widths, fillvalue=0)]
    for row in rows():
        cells = zip((printable(str(cell)) for cell in row), widths, strict=True)
        yield "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in cells).rstrip() + "\n"


def as_json(fields: dict[str, Any]) -> str:
    return json.dumps(_strict(fields), allow_nan=False) + "\n"


def _strict(value: Any) -> Any:
    """Strict JSON has neither infinity nor NaN, so those become null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: _strict(part) for name, part in value.items()}
    if isinstance(value, list):
        return [_strict(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_csv(header: Iterable[Any], rows: Iterable[Iterable[Any]]) -> Iterator[str]:
    # A writer returns whatever its file's `write` does: here, the line.
    writer = csv.writer(SimpleNamespace(write=str), lineterminator="\n")
    return (writer.writerow(map(_as_text, row)) for row in chain([header], rows))


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

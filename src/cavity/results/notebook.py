"""Results as HTML, for notebooks."""

from collections.abc import Iterable
from html import escape
from itertools import islice
from typing import Any

_ROWS = 40


def html_table(caption: str, header: Iterable[Any], rows: Iterable[Iterable[Any]], total: int) -> str:
    def line(tag: str, cells: Iterable[Any]) -> str:
        # A notebook would typeset whatever stands between two dollar signs.
        texts = (f"{c:.6g}" if isinstance(c, float) else escape(str(c)).replace("$", "<span>$</span>") for c in cells)
        return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"

    body = "".join(line("td", row) for row in islice(rows, _ROWS))
    rest = f"<p>… and {total - _ROWS} more rows</p>" if total > _ROWS else ""
    table = f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"
    return f"<p>{escape(caption.strip('<>'))}</p>{table}{rest}"

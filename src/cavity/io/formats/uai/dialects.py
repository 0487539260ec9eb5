"""UAI files of pgmpy and pyAgrum, whose tables are not in the order that the format prescribes."""

import re
from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Floats, Ints
from cavity.io.tables import TableOrder
from cavity.io.text.numbers import Numbers, Source

# pgmpy lets a row be off by 0.01, and can round what it writes.
_ROUNDED, _NOISE = 0.02, 1e-6
_AGRUM_FIELD = re.compile(r"#[ \t]*+nbr[ \t]++Nodes\b", re.IGNORECASE)
_TABLE_ORDER = re.compile(r"#[ \t]*+\{([\d, \t]*+)\}")
_NAMED_SCOPE = re.compile(r"^[ \t]*+\d++(?:[ \t]++\d++)++([ \t]*+)#[ \t]*+(.*)", re.MULTILINE)
_ONE_NAME = re.compile(r"[^\s|()]++\s*+")


class FlatTables(NamedTuple):
    """The factors of one shape, with their weights in the file's order. `logs` is there if floats cannot hold them."""

    scopes: Ints
    shape: tuple[int, ...]
    weights: Floats
    logs: Floats | None


def reorder_scopes(source: Source, text: str, numbers: Numbers, heads: Ints) -> None:
    """pyAgrum shuffles the scopes of a Markov field, and gives each table's true order in a comment. Put that in."""
    if not _is_field_by_pyagrum(text):
        return
    orders = _TABLE_ORDER.findall(text)
    for a, head in enumerate(heads.tolist()):
        scope = numbers.values[head + 1 : head + 1 + int(numbers.values[head])]
        order = list(map(float, re.findall(r"\d+", orders[a]))) if len(orders) == len(heads) else []
        if sorted(order) != sorted(scope.tolist()):
            cause = f"pyAgrum wrote this file, but the comment that orders the variables of table {a} is lost or wrong"
            raise source.error(None, f"{cause}; save it again, or pass the MarkovRandomField itself")
        scope[:] = order


def find_layout(source: Source, text: str, bayes: bool, cardinalities: Ints, groups: list[FlatTables]) -> TableOrder:
    """`text` still has its comments. They tell pyAgrum's files, and the sums of rows tell pgmpy's."""
    if not bayes:
        return TableOrder.REVERSED if _is_field_by_pyagrum(text) else TableOrder.STANDARD
    children = np.sort(np.concatenate([np.empty(0, int), *(group.scopes[:, -1:].ravel() for group in groups)]))
    if not np.array_equal(children, np.arange(len(cardinalities))):
        return TableOrder.STANDARD
    if "#" in text and _differs(TableOrder.PARENTS_REVERSED, groups) and _is_by_pyagrum(source, text, len(children)):
        return TableOrder.PARENTS_REVERSED
    return TableOrder.REVERSED if _is_by_pgmpy(source, text, cardinalities, groups) else TableOrder.STANDARD


def _is_field_by_pyagrum(text: str) -> bool:
    return "#" in text and _AGRUM_FIELD.search(text) is not None


def _is_by_pyagrum(source: Source, text: str, count: int) -> bool:
    """It puts three spaces and the node's name after each scope. The rows sum to 1 in either order."""
    scopes = _NAMED_SCOPE.findall(text)
    if len(scopes) != count:
        return False
    if all(gap == "   " for gap, _ in scopes) and not any("|" in comment for _, comment in scopes):
        return True
    if all(_ONE_NAME.fullmatch(comment) for _, comment in scopes):
        raise source.error(
            None,
            "each scope has its node's name as a comment, as pyAgrum writes them, but not with its spacing, and "
            "pyAgrum has the first parent changing fastest, unlike the standard; if it wrote the file, save the "
            "network as BIF, and otherwise delete those comments",
        )
    return False


def _is_by_pgmpy(source: Source, text: str, cardinalities: Ints, groups: list[FlatTables]) -> bool:
    """It has the child slowest, and numbers the variables in the order of their cardinalities as text."""
    if (turned := _worst_row(TableOrder.REVERSED, groups)) > _ROUNDED or not _differs(TableOrder.REVERSED, groups):
        return False
    standard, sizes = _worst_row(TableOrder.STANDARD, groups), cardinalities.astype(str)
    in_its_order = bool((sizes[:-1] <= sizes[1:]).all())
    if standard > 2 * turned + _NOISE:
        if in_its_order or all(len(group.shape) <= 2 for group in groups):
            return True
        raise source.error(
            None,
            "the rows sum to 1 only with the child changing slowest, as pgmpy writes them, but the variables are not "
            "in its order, so that of the parents is unknown; list each table with the last variable changing fastest",
        )
    # Its one blank line stands above the tables, and its last line has no end.
    if turned <= 2 * standard + _NOISE and in_its_order and text.count("\n\n") == 1 and not text.endswith("\n"):
        raise source.error(
            None,
            "the file is laid out as pgmpy writes it, with the child changing slowest, but its rows sum to 1 in the "
            "standard order too; if pgmpy wrote it, save the network as BIF, and otherwise change BAYES to MARKOV",
        )
    return False


def _worst_row(layout: TableOrder, groups: list[FlatTables]) -> float:
    """How far from 1 the rows sum, in the tables that have parents."""
    with np.errstate(over="ignore"):
        sums = [layout.tables(_floats(group), group.shape).sum(axis=-1) for group in groups if len(group.shape) > 1]
    return max((float(np.abs(total - 1).max()) for total in sums), default=0.0)


def _floats(group: FlatTables) -> Floats:
    return group.weights if group.logs is None else np.exp(group.logs)


def _differs(layout: TableOrder, groups: list[FlatTables]) -> bool:
    return not all(
        np.array_equal(
            layout.tables(group.weights, group.shape), TableOrder.STANDARD.tables(group.weights, group.shape)
        )
        for group in groups
    )

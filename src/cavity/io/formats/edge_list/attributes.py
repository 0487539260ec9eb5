"""Edge lists as networkx writes them by default: two nodes, then a Python dict of the edge's attributes."""

import ast
import re
from numbers import Real

from cavity._core.errors import FormatError
from cavity.io.formats.banners import OPENING
from cavity.io.formats.edge_list.columns import COUPLING, FIRST, NUMBER, SECOND, TUPLE, EdgeColumns, role_of
from cavity.io.text.names import shortened

_ATTRIBUTES = re.compile(r"""[ \t,;|]\{(?:\}|['"].*\})[ \t]*+$""", re.MULTILINE)
_NODE = rf"\s*+({TUPLE}|[^\s{{]++)"
_SPACED = re.compile(rf"{_NODE}{_NODE}\s*+")
_NUMPY_SCALAR = re.compile(r"\bnp\.\w++\(([^()]*+)\)")
_ONLY_WEIGHT = re.compile(r"'weight': (?:np\.\w++\()?([-+.\w]++)\)?\}")


def has_attributes(text: str) -> bool:
    return _ATTRIBUTES.search(text, 0, OPENING) is not None


def split_attributes(name: str, text: str) -> EdgeColumns:
    """An edge without a weight has a coupling of 1, as in networkx."""
    lines: list[int] = []
    cells: list[str] = []
    title = []
    for number, line in enumerate(text.split("\n"), start=1):
        nodes, brace, attributes = line.strip().partition("{")
        try:
            if brace:
                first, second = _nodes(nodes)
                if first == second and attributes == "}":
                    raise ValueError(f"the edge is a self-loop at {shortened(first)!r}, with no weight to be its field")
                cells += first, second, _coupling(attributes)
                lines.append(number)
            elif nodes and (lines or all(map(NUMBER.fullmatch, nodes.split()))):
                raise ValueError(
                    "the other rows end in a dict of attributes, as networkx writes them, but not this one"
                )
            elif nodes:
                title.append((number, nodes.split()))
        except ValueError as error:
            raise FormatError(name, number, str(error)) from None
    return EdgeColumns(name, title, None, {FIRST: 0, SECOND: 1, COUPLING: 2}, [cells[n::3] for n in range(3)], lines)


def _nodes(text: str) -> list[str]:
    """The two nodes in a text that ends with their delimiter."""
    delimiter = text.rstrip(" ")[-1:]
    if delimiter in ",;|\t" and len(nodes := re.findall(rf"\s*+({TUPLE}|[^{delimiter or ' '}]++)", text.strip())) == 2:
        return nodes
    if spaced := _SPACED.fullmatch(text):
        return list(spaced.groups())
    raise ValueError(f"{shortened(text.strip())!r} is not two nodes; if names have spaces, write with delimiter=','")


def _coupling(attributes: str) -> str:
    if plain := _ONLY_WEIGHT.fullmatch(attributes):
        return plain[1]
    if attributes == "}":
        return "1"
    try:
        found = dict(ast.literal_eval("{" + _NUMPY_SCALAR.sub(r"\1", attributes)))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        cause = f"the attributes {shortened('{' + attributes)} are not plain values"
        raise ValueError(f"{cause}; write the file with networkx's write_weighted_edgelist") from None
    keys = [key for key in found if key in ("j", "J") or role_of(str(key)) == COUPLING]
    if len(keys) > 1:
        raise ValueError(f"the attributes {keys[0]!r} and {keys[1]!r} could both be the coupling; delete or rename one")
    if keys:
        return str(found[keys[0]])
    for key, value in found.items():
        if isinstance(value, Real) and not isinstance(value, bool):
            raise ValueError(f"the attribute {shortened(str(key))!r} is a number; name it weight if it is the coupling")
    return "1"

"""Hugin NET: `node` and `potential` blocks of `attribute = value;`, after `net { }` or inside a `class`."""

import math
import re
from collections.abc import Iterator
from itertools import filterfalse, pairwise
from typing import NamedTuple

from cavity.io.network_builder import NetworkBuilder
from cavity.io.network_text import network_text, table_rows
from cavity.io.text.files import FilePath
from cavity.io.text.scanner import QUOTED, Scanner, quoted, token_pattern
from cavity.models.model import Model

_COMMENT = r"%.*+"
# pyAgrum writes an interval such as [0;0.5[ without quotes.
_TOKENS = token_pattern(_COMMENT, r'\[[-+.\w]++;[-+.\w]++[\[\]]|[^\s\x1a\ufeff(){};,|"%=]++')
_VALUE = re.compile(rf'(?:[^;"%{{}}]++|{QUOTED}|{_COMMENT})*+')
_GROUPING = re.compile(rf"[()]|{_COMMENT}")
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_OTHER_KINDS = ("continuous", "decision", "utility", "function", "instance", "temporal")


class _Potential(NamedTuple):
    child: str
    parents: list[str]
    place: int
    numbers: str
    numbers_place: int


def read_net(path: FilePath) -> Model:
    scanner = Scanner(path, _TOKENS)
    builder, potentials = NetworkBuilder(scanner.error), []
    if in_class := scanner.skip("class"):
        scanner.name("the name of the class")
        scanner.expect("{")
    while scanner.token not in ("", "}"):
        scanner.subject, place = "", scanner.place
        scanner.skip("discrete")
        if scanner.skip("node"):
            _node(scanner, builder, place)
        elif scanner.skip("potential"):
            potentials.append(_potential(scanner, place))
        elif scanner.skip("net"):
            scanner.subject = "the net block"
            for _ in _attributes(scanner):
                _value(scanner)
        elif scanner.token.lower() in _OTHER_KINDS:
            kind = scanner.name("a kind of node").lower()
            scanner.skip("node")
            name = scanner.name("a node's name")
            raise scanner.error(place, f"node {name!r} is of the kind {kind!r}; only discrete chance nodes can be read")
        elif in_class and scanner.at_name:
            scanner.advance()
            scanner.expect("=")
            _value(scanner)
        elif not scanner.skip(";"):
            raise scanner.unexpected("'net', 'node' or 'potential'")
    scanner.subject = ""
    if in_class:
        scanner.expect("}")
    if scanner.token:
        raise scanner.unexpected("the end of the file, which can hold one network")
    for child, parents, place, numbers, numbers_place in potentials:
        family = builder.family(child, parents, place)
        builder.define(family, builder.flat_table(family, numbers, numbers_place), numbers_place)
    return builder.model()


def format_net(model: Model) -> Iterator[str]:
    network = network_text(model, "NET")
    for name in filterfalse(_IDENTIFIER.fullmatch, network.names):
        raise ValueError(
            f"NET cannot hold the name {name!r}, since a node's has only ASCII letters, digits and _, and no digit "
            "first; rename it or write BIF"
        )
    yield "net\n{\n}\n"
    for name, states in zip(network.names, network.states, strict=True):
        yield f"\nnode {name}\n{{\n  states = ({' '.join(map(quoted, states))});\n}}\n"
    for name, (parents, table) in zip(network.names, network.conditionals, strict=True):
        given = f" | {' '.join(network.names[i] for i in parents)}" if parents else ""
        yield f"\npotential ({name}{given})\n{{\n  data ="
        # Each parent has a level of parentheses, which spans this many rows.
        spans = [math.prod(table.shape[axis:-1]) for axis in range(table.ndim)]
        for n, row in enumerate(table_rows(table, " ")):
            opened, closed = sum(n % span == 0 for span in spans), sum((n + 1) % span == 0 for span in spans)
            yield f"\n    {('(' * opened).rjust(len(spans))}{row}{')' * closed}"
        yield ";\n}\n"


def _attributes(scanner: Scanner) -> Iterator[str]:
    """Yield the name of each attribute in a block. The caller takes its value."""
    seen = set()
    scanner.expect("{")
    while not scanner.skip("}"):
        if not scanner.skip(";"):
            place, attribute = scanner.place, scanner.name("an attribute or '}'").lower()
            if attribute in seen and attribute in ("states", "state_values", "data"):
                raise scanner.error(place, f"{scanner.subject} has {attribute!r} twice")
            seen.add(attribute)
            scanner.expect("=")
            yield attribute


def _value(scanner: Scanner) -> str:
    text = scanner.take(_VALUE, "a value")[0]
    scanner.expect(";")
    return text


def _names(scanner: Scanner, what: str) -> list[str]:
    """Take names up to a closing parenthesis."""
    names = []
    while not scanner.skip(")"):
        names.append(scanner.name(f"{what} or ')'"))
        scanner.skip(",")
    return names


def _node(scanner: Scanner, builder: NetworkBuilder, place: int) -> None:
    name, subtype = scanner.name("a node's name"), ""
    scanner.subject = f"node {name!r}"
    lists: dict[str, list[str]] = {"states": [], "state_values": []}
    for attribute in _attributes(scanner):
        if attribute in lists:
            scanner.expect("(")
            lists[attribute] = _names(scanner, "a state")
            scanner.expect(";")
        elif attribute == "subtype":
            subtype = scanner.name("a subtype").lower()
            scanner.expect(";")
        else:
            _value(scanner)
    states = lists["states"]
    if "" in states:
        stand_ins = _stand_ins(subtype, lists["state_values"], len(states))
        if len(stand_ins) != len(states):
            raise scanner.error(place, f"the state_values of node {name!r} do not fit its {len(states)} states")
        states = [state or stand_in for state, stand_in in zip(states, stand_ins, strict=True)]
    builder.declare(name, states, place)


def _stand_ins(subtype: str, values: list[str], count: int) -> list[str]:
    """Names for the states that Hugin leaves empty."""
    if values:
        return [f"{low} - {high}" for low, high in pairwise(values)] if subtype == "interval" else values
    return ["false", "true"] if subtype == "boolean" and count == 2 else list(map(str, range(count)))


def _potential(scanner: Scanner, place: int) -> _Potential:
    scanner.expect("(")
    child = scanner.name("a node's name")
    scanner.subject = f"the potential of node {child!r}"
    if not (scanner.skip("|") or scanner.token == ")"):
        raise scanner.unexpected("'|' or ')'")
    parents, found, has_expression = _names(scanner, "a parent"), None, False
    for attribute in _attributes(scanner):
        value_place, value = scanner.place, _value(scanner)
        if attribute == "data":
            found = _Potential(child, parents, place, _GROUPING.sub(" ", value), value_place)
        has_expression |= attribute == "model_data"
    if found is None:
        remedy = ", only an expression; have Hugin generate the table and save it" if has_expression else ""
        raise scanner.error(place, f"{scanner.subject} has no data{remedy}")
    return found

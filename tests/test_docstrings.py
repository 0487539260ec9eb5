"""Every public name documents its parameters and results in NumPy style, since the reference is made from that."""

import dataclasses
import inspect
import re
from functools import cached_property
from pathlib import Path

import pytest

import cavity as cv
from cavity.factors.block import Block
from cavity.results.bethe_terms import BetheTerms
from cavity.results.messages import Messages

# Members that the library's own modules share, and that the reference leaves out.
INTERNAL = {
    "engine",
    *(
        "conditions",
        "beliefs",
        "limits",
        "naming",
        "solution",
        "rng",
        "bounds",
        "error_bars",
        "bars",
        "exact_marginals",
        "positions_asked",
        "elimination",
        "rows",
    ),
    *(
        "states_at",
        "state_at",
        "with_factors",
        "place",
        "nodes",
        "batcher",
        "target_indices",
        "indices",
        "distinct_indices",
        "variable_axis",
        "state_axis",
        "solver",
        "proposals",
    ),
}


def exported():
    for module in (cv, cv.codes, cv.graphs, cv.examples):
        own = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        for name in getattr(module, "__all__", own):
            if not name.startswith("_") and not inspect.ismodule(getattr(module, name)):
                yield f"{module.__name__}.{name}", getattr(module, name)
    yield from ((f"{kind.__module__}.{kind.__name__}", kind) for kind in (Messages, BetheTerms))


def members(kind):
    """What a factor kind has from `Block` is the engines' side of it."""
    for name, member in inspect.getmembers_static(kind):
        ours = any(name in vars(base) for base in kind.__mro__ if base.__module__.startswith("cavity"))
        hidden = name.startswith("_") or (issubclass(kind, Block) and hasattr(Block, name))
        if ours and not hidden and (inspect.isfunction(member) or isinstance(member, property | cached_property)):
            yield name, member


def public():
    for path, value in exported():
        yield path, value
        if inspect.isclass(value):
            shown = ((name, member) for name, member in members(value) if value is Messages or name not in INTERNAL)
            yield from ((f"{path}.{name}", member) for name, member in shown)


def section(doc, title):
    """The names that a section describes."""
    body = re.search(rf"^{title}\n-+\n(.*?)(?=^\w+\n-+\n|\Z)", doc, re.MULTILINE | re.DOTALL)
    heads = re.findall(r"^(\S.*)\n    \S", body[1], re.MULTILINE) if body else []
    return {name.lstrip("*") for head in heads for name in head.split(" : ")[0].split(", ")}


def faults(value):
    if not (doc := inspect.cleandoc(value.__doc__ or "")):
        return ["no docstring"]
    if not callable(value) or value is Messages:
        return []
    if inspect.isclass(value) and issubclass(value, BaseException):
        given = set(inspect.signature(value).parameters) - {"message"} if "__init__" in vars(value) else set()
        return sorted(given - section(doc, "Attributes"))
    signature = inspect.signature(value)
    names = {name for name in signature.parameters if name != "self" and not name.startswith("_")}
    if dataclasses.is_dataclass(value) and section(doc, "Attributes"):
        return sorted(names - INTERNAL - section(doc, "Attributes"))
    returns = inspect.isfunction(value) and signature.return_annotation is not None
    silent = returns and not (section(doc, "Returns") or section(doc, "Yields"))
    return sorted(names ^ section(doc, "Parameters")) + ["no Returns"] * silent


def test_every_public_name_documents_its_parameters_and_results():
    found = {path: faults(value) for path, value in public()}
    assert len(found) > 100
    assert {path: wrong for path, wrong in found.items() if wrong} == {}


@pytest.mark.parametrize(
    ("doc", "expected"),
    [
        (None, ["no docstring"]),
        ("Halve.", ["x", "no Returns"]),
        ("Halve.\n\nParameters\n----------\nx, y : int\n    Numbers.\n\nReturns\n-------\nint\n    Half.", ["y"]),
    ],
)
def test_the_rule_sees_what_is_missing_or_stale(doc, expected):
    def halve(x) -> int:
        return x // 2

    halve.__doc__ = doc
    assert faults(halve) == expected


def test_the_site_has_every_public_name_and_every_page():
    root = Path(__file__).parents[1]
    text = "".join(page.read_text() for page in (root / "docs/reference").glob("*.md"))
    shown = re.findall(r"^::: (\S+)", text, re.MULTILINE)
    assert [path for path, _ in exported() if path not in shown] == []
    listed, pages = (root / "mkdocs.yml").read_text(), (root / "docs").rglob("*.md")
    assert [page.name for page in pages if f" {page.relative_to(root / 'docs')}" not in listed] == []

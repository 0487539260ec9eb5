"""Choosing a model file's format."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from cavity._core.errors import FormatError
from cavity.io.bif import format_bif, read_bif
from cavity.io.dimacs import read_cnf
from cavity.io.edge_list import read_edges
from cavity.io.files import FilePath, write_text
from cavity.io.foreign import as_model
from cavity.io.hugin import read_net
from cavity.io.libdai import format_fg, read_fg
from cavity.io.maxcut import read_maxcut
from cavity.io.uai import format_uai, read_uai
from cavity.io.xdsl import xdsl_model
from cavity.io.xml_tree import Document
from cavity.io.xmlbif import format_xmlbif, xmlbif_model
from cavity.model import Model


def read(path: FilePath, *, format: str | None = None) -> Model:
    """Read a model, gzipped or not: uai, bif, xmlbif, net, xdsl, fg, cnf, maxcut or edges.

    The suffix tells the format, unless `format` is given.
    """
    return READERS[format_of(path, format)](path)


def write(model: object, path: FilePath, *, format: str | None = None) -> None:
    """Write a model, or one of pgmpy, pyAgrum or dimod, as uai, bif, xmlbif or fg.

    The file is gzipped if its name ends in .gz, and is replaced whole or not at all.
    """
    converted, name = as_model(model), format_of(path, format)
    if name not in WRITERS:
        raise ValueError(f"the format {name} can only be read; those that can be written are {', '.join(WRITERS)}")
    write_text(path, WRITERS[name](converted))


def _read_xml(path: FilePath) -> Model:
    """Both XML formats are often saved as plain .xml, so the root element decides."""
    document = Document(path)
    root = document.root
    if root.tag not in ("bif", "smile"):
        raise document.error(root.line, f"the root element is <{root.tag}>, not <BIF> (XMLBIF) or <smile> (XDSL)")
    return xmlbif_model(document) if root.tag == "bif" else xdsl_model(document)


READERS: dict[str, Callable[[FilePath], Model]] = {
    "uai": read_uai,
    "bif": read_bif,
    "xmlbif": _read_xml,
    "net": read_net,
    "xdsl": _read_xml,
    "fg": read_fg,
    "cnf": read_cnf,
    "maxcut": read_maxcut,
    "edges": read_edges,
}
WRITERS: dict[str, Callable[[Model], Iterator[str]]] = {
    "uai": format_uai,
    "bif": format_bif,
    "xmlbif": format_xmlbif,
    "fg": format_fg,
}
_ALIASES = {
    **dict.fromkeys(("xml", "bifxml"), "xmlbif"),
    "dimacs": "cnf",
    **dict.fromkeys(("txt", "mc", "gset", "rud", "sparse"), "maxcut"),
    **dict.fromkeys(("csv", "tsv", "edgelist"), "edges"),
}
_CODE_FORMATS = ("alist", "qc", "dem", "stim")


def format_of(path: FilePath, format: str | None) -> str:
    suffix = suffix_of(path)
    given = suffix if format is None else str(format).lower()
    if (name := _ALIASES.get(given, given)) in READERS:
        return name
    if given in _CODE_FORMATS:
        advice = "use cavity.codes.read and cavity.codes.write, or the commands decode and simulate"
        raise FormatError(os.fspath(path), None, f"{given} files hold codes, not models; {advice}")
    known = ", ".join(READERS)
    if format is not None:
        raise ValueError(f"format must be one of {known}, not {format!r}")
    raise FormatError(os.fspath(path), None, f"the suffix is not that of a model format ({known}); name the format")


def suffix_of(path: FilePath) -> str:
    """The suffix before any .gz, in lower case and without its dot."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file name, not {type(path).__name__}")
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix[1:]

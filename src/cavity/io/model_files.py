"""Choosing a model file's format."""

import os
from collections.abc import Callable, Iterator

from cavity._core.errors import FormatError
from cavity.io.adapters.foreign import as_model
from cavity.io.formats.banners import declared_format
from cavity.io.formats.bif import format_bif, read_bif
from cavity.io.formats.dimacs.formulas import read_cnf, read_wcnf
from cavity.io.formats.edge_list.bonds import parse_edges
from cavity.io.formats.hugin import format_net, read_net
from cavity.io.formats.libdai import format_fg, read_fg
from cavity.io.formats.maxcut import parse_maxcut
from cavity.io.formats.qubo import parse_biq_mac, parse_coo, parse_qbsolv
from cavity.io.formats.uai.models import format_uai, read_uai
from cavity.io.formats.xdsl import format_xdsl, xdsl_model
from cavity.io.formats.xmlbif import format_xmlbif, xmlbif_model
from cavity.io.text.files import FilePath, read_text, suffix_of, write_text
from cavity.io.text.xml_tree import Document
from cavity.models.model import Model, refuse_projection


def read(path: FilePath, *, format: str | None = None) -> Model:
    """Read a model from a file.

    Parameters
    ----------
    path : str or path-like
        The file. It may be gzipped.
    format : str, optional
        One of uai, bif, xmlbif, net, xdsl, fg, cnf, wcnf, maxcut, edges, coo, qubo and sparse. By default the suffix
        tells it.

    Returns
    -------
    Model
        The model, with the file's names.

    Raises
    ------
    FormatError
        If the file cannot be read. It gives the line and the cause.
    """
    return read_with_format(path, format)[0]


def read_with_format(path: FilePath, format: str | None) -> tuple[Model, str]:
    """The model, and the format in which it was read."""
    if (name := format_of(path, format)) in READERS:
        return READERS[name](path), name
    text = read_text(path)
    name = declared_format(os.fspath(path), text) or name
    return PAIR_PARSERS[name](os.fspath(path), text), name


def write(model: object, path: FilePath, *, format: str | None = None) -> None:
    """Write a model to a file, which is replaced whole or not at all.

    Parameters
    ----------
    model : Model
        Or any model that `as_model` takes.
    path : str or path-like
        The file. It is gzipped if its name ends in .gz.
    format : str, optional
        One of uai, bif, xmlbif, net, xdsl and fg. By default the suffix tells it.
    """
    converted, name = as_model(model), format_of(path, format)
    if name not in WRITERS:
        raise ValueError(f"the format {name} can only be read; those that can be written are {', '.join(WRITERS)}")
    refuse_projection(converted, f"the format {name} cannot say so")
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
    "wcnf": read_wcnf,
}
# These formats look alike, so what a file says of itself comes before its suffix. Each takes a name and a text.
PAIR_PARSERS: dict[str, Callable[[str, str], Model]] = {
    "maxcut": parse_maxcut,
    "edges": parse_edges,
    "coo": parse_coo,
    "qubo": parse_qbsolv,
    "sparse": parse_biq_mac,
}
WRITERS: dict[str, Callable[[Model], Iterator[str]]] = {
    "uai": format_uai,
    "bif": format_bif,
    "xmlbif": format_xmlbif,
    "net": format_net,
    "xdsl": format_xdsl,
    "fg": format_fg,
}
_ALIASES = {
    **dict.fromkeys(("xml", "bifxml"), "xmlbif"),
    **dict.fromkeys(("dimacs", "xcnf"), "cnf"),
    **dict.fromkeys(("txt", "mc", "gset", "rud"), "maxcut"),
    **dict.fromkeys(("csv", "tsv", "edgelist"), "edges"),
    # Its banner then says how to go on.
    "mtx": "edges",
}
_CODE_FORMATS = ("alist", "qc", "dem", "stim", "npy", "npz")


def format_of(path: FilePath, format: str | None) -> str:
    suffix = suffix_of(path)
    given = suffix if format is None else str(format).lower()
    names = [*READERS, *PAIR_PARSERS]
    if (name := _ALIASES.get(given, given)) in names:
        return name
    if given in _CODE_FORMATS:
        advice = "use cavity.codes.read and cavity.codes.write, or the commands decode and simulate"
        raise FormatError(os.fspath(path), None, f"{given} files hold codes, not models; {advice}")
    known = ", ".join(names)
    if format is not None:
        raise ValueError(f"format must be one of {known}, not {format!r}")
    raise FormatError(os.fspath(path), None, f"the suffix is not that of a model format ({known}); name the format")

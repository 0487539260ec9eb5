"""Energies as lines of `i j bias`, with the linear terms on the diagonal: dimod's COO, qbsolv's and Biq Mac's QUBOs.

Each becomes a model with log weight = -energy, as a model of dimod does.
"""

import re
from collections.abc import Hashable, Sequence

import numpy as np

from cavity._core.arrays import Floats, Ints
from cavity.io.adapters.dimod_models import binary_model
from cavity.io.formats.banners import VARTYPE
from cavity.io.formats.triples import FIRST_ROW, read_counted_triples, read_triples, require_count
from cavity.io.text.numbers import Numbers, Source
from cavity.models.mirrored import mirroring
from cavity.models.model import Model

_QBSOLV_HEADER = re.compile(r"^[ \t]*p[ \t]+qubo[ \t]+\S+((?:[ \t]+\S+){3})[ \t]*$", re.IGNORECASE | re.MULTILINE)


def parse_coo(name: str, text: str) -> Model:
    """The variables are the numbers that the file names. Both triangles add, as in dimod."""
    source = Source(name, text=text)
    vartypes = {vartype.upper() for vartype in VARTYPE.findall(text)}
    if vartypes not in ({"SPIN"}, {"BINARY"}):
        raise source.error(
            0,
            "a COO file must say whether its variables are spins or bits, in one line '# vartype=SPIN' or "
            "'# vartype=BINARY'; dimod writes that with vartype_header=True",
        )
    if (first := FIRST_ROW.search(source.text)) is None:
        raise source.error(0, "a COO file has lines of two variable numbers and a bias, and this one has none")
    if len(first[0].split()) != 3:
        raise source.error(first.start(), "a line of a COO file is two variable numbers and a bias")
    numbers = Numbers(source, first.start())
    terms = read_triples(source, numbers, first.end(), range(2**53), "variables are whole numbers from 0")
    return _named_by_number(terms.ends, terms.values, vartypes.pop())


def parse_qbsolv(name: str, text: str) -> Model:
    """`p qubo topology size diagonals couplers`, then the terms. The variables are the numbers that those name."""
    source = Source(name, text=text)
    if (header := _QBSOLV_HEADER.search(source.text)) is None:
        raise source.error(
            0,
            "a QUBO of qbsolv starts with 'p qubo 0' and the numbers of variables, diagonal terms and couplers; "
            "for Biq Mac's, which starts with two numbers, name the format sparse",
        )
    numbers = Numbers(source, header.start(1))
    n, diagonals, couplers = numbers.wholes(3, "each count in the header").tolist()
    terms = read_triples(source, numbers, header.end(), range(n), f"the header declares variables 0 to {n - 1}")
    require_count(terms, diagonals + couplers)
    return _named_by_number(terms.ends, terms.values, "BINARY")


def parse_biq_mac(name: str, text: str) -> Model:
    """E = xᵀQx for a symmetric Q, of which the file lists one triangle. Its variable i is variable i - 1."""
    n, declared, terms = read_counted_triples(Source(name, text=text), "QUBO")
    require_count(terms, declared)
    off = np.flatnonzero(~terms.loops)
    reversed_rows, odd_row = mirroring(terms.ends[off].astype(np.int32), terms.values[off])
    if odd_row is not None:
        raise terms.error(off[odd_row], "the QUBO lists both triangles, but this entry differs from its mirror image")
    biases = terms.values * np.where(terms.loops, 1, 2 if reversed_rows is None else 1)
    return _model(range(n), terms.ends - 1, biases, "BINARY")


def _named_by_number(ends: Ints, biases: Floats, vartype: str) -> Model:
    labels, positions = np.unique(ends, return_inverse=True)
    return _model(labels.tolist(), positions.reshape(-1, 2), biases, vartype)


def _model(variables: Sequence[Hashable], positions: Ints, biases: Floats, vartype: str) -> Model:
    linear = positions[:, 0] == positions[:, 1]
    terms = [(positions[linear, :1], biases[linear]), (positions[~linear], biases[~linear])]
    return binary_model(variables, vartype, terms, 0.0)

"""A check matrix as text, with a row of 0s and 1s on each line."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cavity._core.errors import FormatError
from cavity.codes.code import Code
from cavity.codes.formats.matrix_text import refuse_matrix_market
from cavity.codes.formats.row_text import read_rows, require_bits
from cavity.io.text.files import FilePath, read_text


def read_dense(path: FilePath) -> Code:
    name, text, width = os.fspath(path), read_text(path), 0
    refuse_matrix_market(name, text)

    def ones_of(row: NDArray[Any]) -> NDArray[Any]:
        nonlocal width
        if not width and len(row) in (2, 3) and row.max() > 1:
            raise ValueError(
                "a check matrix is 0s and 1s; if this is the header of an alist or qc file, name that format"
            )
        if len(row) != (width := width or len(row)):
            raise ValueError(f"the row has {len(row)} value(s), but the first has {width}")
        return np.flatnonzero(require_bits(row, "a check matrix"))

    if not (rows := list(read_rows(name, text, ones_of, (), of_bits=True))):
        raise FormatError(name, None, "the file has no rows of 0s and 1s")
    columns, starts = np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    return Code(sparse.csr_array((np.ones(len(columns), dtype=np.uint8), columns, starts), shape=(len(rows), width)))

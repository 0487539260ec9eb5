"""What the alist and QC readers share: a header below an optional title, and numbers that know their lines."""

import os
import re

import numpy as np

from cavity._core.arrays import Ints
from cavity._core.errors import FormatError
from cavity.io.text.files import FilePath, read_text
from cavity.io.text.numbers import Numbers, Source

# The first line of several numbers and nothing else. Lines above it are a title.
_HEADER = re.compile(r"^[^\S\n]*+(?:[-+]?\d[\d.eE+-]*+[^\S\n]*+){2,}+$", re.MULTILINE)


class MatrixText(Numbers):
    """A file's numbers, from a header of `header_size` on. `expected` says what that header should hold."""

    def __init__(self, path: FilePath, header_size: int, expected: str) -> None:
        self.text = read_text(path)
        refuse_matrix_market(os.fspath(path), self.text)
        source = Source(path)
        header = _HEADER.search(source.text)
        if header is None or len(header[0].split()) != header_size:
            raise source.error(header.start() if header else 0, expected)
        super().__init__(source, header.start())

    def lines(self) -> Ints:
        """Each number's line, counted from the header."""
        counts = [len(line.split()) for line in self._source.text[self._start :].split("\n")]
        return np.repeat(np.arange(len(counts)), counts)


def refuse_matrix_market(name: str, text: str) -> None:
    """Its banner would pass for a comment, and its list of entries for a matrix."""
    if text[:100].lstrip().lower().startswith("%%matrixmarket"):
        raise FormatError(name, 1, "this is a Matrix Market file; open it with codes.Code(scipy.io.mmread(path))")

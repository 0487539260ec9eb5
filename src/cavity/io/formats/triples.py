"""Lines of `i j value` under a header, as max-cut and QUBO files have them."""

import re
from typing import NamedTuple

import numpy as np

from cavity._core.arrays import LARGEST_LOG, Bools, Floats, Ints
from cavity._core.errors import FormatError
from cavity.io.tables import MOST_UNUSED
from cavity.io.text.numbers import Numbers, Source

# The first line of several numbers and nothing else. Lines above it are a title.
FIRST_ROW = re.compile(r"^[^\S\n]*+(?:[-+]?\d[\d.eE+-]*+[^\S\n]*+){2,}+$", re.MULTILINE)
_NOT_THREE_TOKENS = re.compile(r"\n[^\S\n]*+(?!\S++[^\S\n]++\S++[^\S\n]++\S++[^\S\n]*+$)(\S.*)", re.MULTILINE)
_OTHER_FORMATS = "if the suffix misleads, name the format, such as edges for a plain edge list"


class Triples(NamedTuple):
    """The vertices of each line, as the file numbers them, and its value. The first is number `numbers.at`."""

    ends: Ints
    values: Floats
    numbers: Numbers

    @property
    def loops(self) -> Bools:
        return np.asarray(self.ends[:, 0] == self.ends[:, 1])

    def error(self, row: int, cause: str) -> FormatError:
        return self.numbers.error(self.numbers.at + 3 * row, cause)


def read_triples(source: Source, numbers: Numbers, below: int, vertices: range, rule: str) -> Triples:
    """Take the lines after position `below`, where the cursor of `numbers` stands. `rule` explains `vertices`."""
    if line := _NOT_THREE_TOKENS.search(source.text, below):
        cause = f"an edge is two vertices and a weight, but this line has {len(line[1].split())} number(s)"
        raise source.error(line.start(1), f"{cause}; {_OTHER_FORMATS}")

    def refuse(wrong: Bools, first_column: int, cause: str) -> None:
        for row, column in np.argwhere(wrong)[:1]:
            index = numbers.at + 3 * row + first_column + column
            raise numbers.error(index, cause.format(numbers.token(index)))

    ends, values = np.hsplit(numbers.rounded()[numbers.at :].reshape(-1, 3), [2])
    known = (ends >= vertices.start) & (ends < vertices.stop) & (ends == np.floor(ends))
    refuse(~known, 0, f"{{}} is not a vertex: {rule}")
    refuse(~(np.abs(values) <= LARGEST_LOG), 2, f"the weight is {{}}, but must be finite and within ±{LARGEST_LOG:g}")
    return Triples(ends.astype(np.int64), values[:, 0], numbers)


def read_counted_triples(source: Source, kind: str) -> tuple[int, int, Triples]:
    """A line `n m`, then lines with vertices from 1 to n. Return n, m and those lines."""
    header = FIRST_ROW.search(source.text)
    if header is None or len(header[0].split()) != 2:
        cause = f"a {kind} file starts with a line of two numbers, its vertices and its edges; {_OTHER_FORMATS}"
        raise source.error(header.start() if header else 0, cause)
    numbers = Numbers(source, header.start())
    n, declared = numbers.whole("the number of vertices"), numbers.whole("the number of edges")
    if n > 2 * (numbers.left // 3) + MOST_UNUSED:
        raise numbers.error(0, f"the header claims {n} vertices, which is past the limit of {MOST_UNUSED} unused ones")
    rule = f"the header declares vertices 1 to {n}"
    return n, declared, read_triples(source, numbers, header.end(), range(1, n + 1), rule)


def require_count(triples: Triples, declared: int) -> None:
    if (count := len(triples.values)) != declared:
        cause = f"the header declares {declared} edge(s), but the file has {count}"
        raise triples.numbers.error(0, cause) if count < declared else triples.error(declared, cause)

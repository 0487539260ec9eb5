"""Max-cut files of Gset and Biq Mac: a line `n m`, then m lines `i j w`, with vertices numbered from 1."""

import re

import numpy as np

from cavity._core.arrays import LARGEST_LOG, Bools
from cavity.io.files import FilePath
from cavity.io.numbers import Numbers, Source
from cavity.io.tables import MOST_UNUSED
from cavity.model import Model
from cavity.spin_models import nonzero_terms

# The first line of several numbers and nothing else. Lines above it are a title.
_HEADER = re.compile(r"^[^\S\n]*+(?:[-+]?\d[\d.eE+-]*+[^\S\n]*+){2,}+$", re.MULTILINE)
_NOT_THREE_TOKENS = re.compile(r"\n[^\S\n]*+(?!\S++[^\S\n]++\S++[^\S\n]++\S++[^\S\n]*+$)(\S.*)", re.MULTILINE)
_OTHER_FORMATS = "if the suffix misleads, name the format, such as edges for a plain edge list"


def read_maxcut(path: FilePath) -> Model:
    """The Ising model with E = Σ w s_i s_j, whose ground state is the largest cut. Vertex i is variable i - 1."""
    source = Source(path)
    header = _HEADER.search(source.text)
    if header is None or len(header[0].split()) != 2:
        cause = f"a max-cut file starts with a line of two numbers, its vertices and its edges; {_OTHER_FORMATS}"
        raise source.error(header.start() if header else 0, cause)
    numbers = Numbers(source, header.start())
    n, declared = numbers.whole("the number of vertices"), numbers.whole("the number of edges")
    if line := _NOT_THREE_TOKENS.search(source.text, header.end()):
        cause = f"an edge is two vertices and a weight, but this line has {len(line[1].split())} number(s)"
        raise source.error(line.start(1), f"{cause}; {_OTHER_FORMATS}")
    if (count := numbers.left // 3) != declared:
        index = 1 if count < declared else numbers.at + 3 * declared
        raise numbers.error(index, f"the header declares {declared} edge(s), but the file has {count}")
    if n > 2 * count + MOST_UNUSED:
        raise numbers.error(0, f"the header claims {n} vertices, which is past the limit of {MOST_UNUSED} unused ones")

    def refuse(wrong: Bools, first_column: int, rule: str) -> None:
        for row, column in np.argwhere(wrong)[:1]:
            index = numbers.at + 3 * row + first_column + column
            raise numbers.error(index, rule.format(numbers.token(index)))

    ends, weights = np.hsplit(numbers.rounded()[numbers.at :].reshape(-1, 3), [2])
    vertices = (ends >= 1) & (ends <= n) & (ends == np.floor(ends))
    refuse(~vertices, 0, f"{{}} is not a vertex: the header declares vertices 1 to {n}")
    refuse(ends[:, :1] == ends[:, 1:], 0, "the edge is a self-loop at vertex {}")
    refuse(~(np.abs(weights) <= LARGEST_LOG), 2, f"the weight is {{}}, but must be finite and within ±{LARGEST_LOG:g}")
    return Model(np.full(n, 2), nonzero_terms(ends.astype(np.int32) - 1, -weights[:, 0]))

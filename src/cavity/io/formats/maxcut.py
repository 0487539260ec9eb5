"""Max-cut files of Gset and Biq Mac: a line `n m`, then m lines `i j w`, with vertices numbered from 1."""

import numpy as np

from cavity.io.formats.triples import read_counted_triples, require_count
from cavity.io.text.numbers import Source
from cavity.models.mirrored import mirroring
from cavity.models.model import Model
from cavity.models.spin_models import nonzero_terms


def parse_maxcut(name: str, text: str) -> Model:
    """The Ising model with E = Σ w s_i s_j, whose ground state is the largest cut. Vertex i is variable i - 1."""
    n, declared, edges = read_counted_triples(Source(name, text=text), "max-cut")
    for row in np.flatnonzero(edges.loops)[:1]:
        cause = f"the edge is a self-loop at vertex {edges.ends[row, 0]}"
        raise edges.error(row, f"{cause}; if the file is a QUBO of Biq Mac, name the format sparse")
    pairs, weights = edges.ends.astype(np.int32) - 1, edges.values
    if (twice := mirroring(pairs, weights).reversed_rows) is None:
        require_count(edges, declared)
    elif declared == (once := np.count_nonzero(~twice)):
        pairs, weights = pairs[~twice], weights[~twice]
    else:
        raise edges.numbers.error(
            0,
            f"every edge is listed in both directions, but the header declares {declared} edges; "
            f"write {once} there to count each once, or merge the two lines of each to count both",
        )
    return Model(np.full(n, 2), nonzero_terms(pairs, -weights))

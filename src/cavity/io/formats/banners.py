"""Rows of `i j value` mean different things to different programs. Some say in their first lines which they mean."""

import re

from cavity._core.errors import FormatError

VARTYPE = re.compile(r'^[ \t"]*+#.*?vartype[ \t]*+[:=][ \t]*+(?:Vartype\.)?(\w+)', re.IGNORECASE | re.MULTILINE)
QBSOLV = re.compile(r'^[ \t"]*+p[ \t,;"]++qubo\b', re.IGNORECASE | re.MULTILINE)

_NETWORKX = "read it with networkx, and pass the graph to cavity.ising"
_OTHERS = {
    r"%+[ \t]*MatrixMarket": "a Matrix Market file, which does not say whether its entries are couplings, cut weights "
    "or a QUBO; pass scipy.io.mmread(path) to cavity.ising, with the sign that you mean",
    r"p[ \t]+w?cnf[ \t]+\d": "a DIMACS formula; name the format cnf",
    r"p[ \t]+(?:edges?|col|sp|max)[ \t]+\d": "a DIMACS graph; keep only its edges, each as two vertices and a weight",
    r"\*(?:vertices|network)\b": f"a Pajek file; {_NETWORKX}",
    r"# GMT \w{3} \w{3} +\d+ [\d:]{8} \d{4}$": f"an adjacency list of networkx, not a list of edges; {_NETWORKX}",
    r"(?:markov|bayes)\s+\d+$": "a UAI model; name the format uai",
}
_OTHER = re.compile("|".join(rf'^[ \t"]*+({pattern})' for pattern in _OTHERS), re.IGNORECASE | re.MULTILINE)
# Characters searched, so that a large file pays nothing.
OPENING = 1 << 16


def declared_format(name: str, text: str) -> str | None:
    """The format that a file's opening names, if it does. One that cannot be read as such rows is refused."""
    if other := _OTHER.search(text, 0, OPENING):
        assert other.lastindex is not None
        kind = list(_OTHERS.values())[other.lastindex - 1]
        raise FormatError(name, text.count("\n", 0, other.start()) + 1, f"this is {kind}")
    if QBSOLV.search(text, 0, OPENING):
        return "qubo"
    return "coo" if VARTYPE.search(text, 0, OPENING) else None

"""The lines of a DIMACS file: its header, its clauses, and those that open with a word and change its meaning."""

import re
from collections import defaultdict
from typing import NamedTuple

from cavity._core.errors import FormatError
from cavity.io.text.files import FilePath, read_text
from cavity.io.text.names import shortened
from cavity.io.text.numbers import Source

WEIGHT, BARE_WEIGHT, ALL_WEIGHTS, SHOWN, MULTIPLIER, TASK = "weight", "bare", "weights", "shown", "multiplier", "task"

# SATLIB puts a 0 after its closing % that is not an empty clause.
_END = re.compile(r'\n[ \t"]*+%[ \t,;"]*+$', re.MULTILINE)
_COMMENT, _TRAILING_COMMENT = re.compile(r"(?:#|//|%).*"), re.compile(r"(?<=\s)c\b.*")
_MARK = r"[xXhH](?=[^\S\n]*+[-+]?\d)"
_MARKED, _WORDED = re.compile(rf"\n[^\S\n]*+{_MARK}"), re.compile(rf"\n[^\S\n]*+(?!{_MARK})([^\s\d+.-].*)")
_HEADER = re.compile(r"p\s+([a-z][\w+-]*)(?=\s+[-+]?\d|\s*$)")
_FIRST_CLAUSE = re.compile(rf"^[^\S\n]*+(?:{_MARK})?(?:[^\S\n]*+[-+]?\d[\d.]*+)++(?<=\s0)[^\S\n]*+$", re.MULTILINE)
_KINDS = ("cnf", "xcnf", "wcnf", "pcnf", "pwcnf", "wpcnf")

_NUMBERS = r"(?=\s+[-+]?\.?\d)"
_WHOLES = r"(?=(?:\s++[-+]?\d++)++\s*+$)"
_DIRECTIVE = re.compile(
    rf"(?P<{WEIGHT}>c\s+p\s+weight\b)"
    rf"|(?P<{BARE_WEIGHT}>w{_NUMBERS}|c\s+w(?:eight)?(?=\s+-?\d+(?:\s++[-+]?[\d.][\d.e+/-]*+)++\s*+$))"
    rf"|(?P<{ALL_WEIGHTS}>c\s+weights(?=(?:\s++[-+]?[\d.][\d.e+/-]*+)++\s*+$))"
    rf"|(?P<{SHOWN}>c\s+p\s+show\b|c\s+(?:ind|show|vp){_WHOLES}|vp{_NUMBERS}|cr{_WHOLES})"
    rf"|(?P<{MULTIPLIER}>c\s+must\s+multiply\s+by\b)"
    rf"|(?P<{TASK}>c\s+t(?=\s+[a-z]{{0,3}}mc(?:-\w+)?\s*$))"
)
_REFUSED = {
    rf"[aerd]{_NUMBERS}": "quantifies variables, as in QDIMACS; only formulas without quantifiers can be read",
    rf"[kb]{_NUMBERS}": "is a cardinality constraint; encode it as clauses",
    rf"c\s+max{_WHOLES}": "lists variables to maximise over; delete it, and name them in most_probable's over",
    # Variables under optshow only guide a counter's search.
    rf"c\s+p\s+(?!optshow|no-touch|[a-z]*cnf)[a-z_-]+{_WHOLES}": "is a directive that cannot be read; delete it if "
    "it does not change the count",
}
_ANY_REFUSED = re.compile("|".join(f"({pattern})" for pattern in _REFUSED))


class Directive(NamedTuple):
    """What follows a line's keyword, in lower case."""

    line: int
    text: str


class DimacsText:
    """`source.text` keeps only numbers from `start` on: the header's, if `kind` is not None, and then the clauses'.

    The x of an XOR clause and the h of a hard one become `inf`, which no literal can be. `marks` holds those met.
    """

    def __init__(self, path: FilePath) -> None:
        text = read_text(path)
        if "%" in text and (end := _END.search(text)):
            text = text[: end.start()]
        self.source = Source(path, _COMMENT, text=text)
        self.directives: dict[str, list[Directive]] = defaultdict(list)
        self.kind: str | None = None
        self.header_line, self._line, self._counted = 0, 0, 0
        self._strays: list[Directive] = []

        text = _WORDED.sub(self._take, "\n" + self.source.text)
        self.start = self._find_start(text[1:])
        text, body = text[: self.start], text[self.start :]
        body = _TRAILING_COMMENT.sub("", body) if "c" in body else body
        self.marks = {mark for mark in "xh" if mark in body or mark.upper() in body}
        self.source.text = (text + (_MARKED.sub("\ninf ", body) if self.marks else body))[1:]
        if "=" in body:
            cause = "the line is a cardinality or pseudo-Boolean constraint; encode it as clauses"
            raise self.source.error(self.source.text.index("=", self.start), cause)

    def error(self, line: int, cause: str) -> FormatError:
        return self.source.error_in_line(line, cause)

    def _take(self, match: re.Match[str]) -> str:
        """Note what a line says, and return what stays of it."""
        self._line += match.string.count("\n", self._counted, match.end())
        self._counted, line = match.end(), match[1].lower()
        if directive := _DIRECTIVE.match(line):
            assert directive.lastgroup is not None
            self.directives[directive.lastgroup].append(Directive(self._line, line[directive.end() :]))
        elif refused := _ANY_REFUSED.match(line):
            assert refused.lastindex is not None
            # Above the header, only a list that ends in 0 is more than a title.
            if self.kind or line.split()[-1] == "0":
                cause = list(_REFUSED.values())[refused.lastindex - 1]
                raise self.error(self._line, f"the line {shortened(match[1].strip())!r} {cause}")
        elif self.kind is None and (header := _HEADER.match(line)):
            self.kind, self.header_line = _checked_kind(self, header[1], self._line), self._line
            return "\n" + line[header.end() :]
        elif not line.startswith("c"):
            self._strays.append(Directive(self._line, match[1].strip()))
        return "\n"

    def _find_start(self, text: str) -> int:
        """Where the header's line or the first clause starts. Whatever else stands above it is a title."""
        start = sum(len(line) + 1 for line in text.split("\n", self.header_line - 1)[:-1]) if self.kind else len(text)
        if clause := _FIRST_CLAUSE.search(text, 0, start):
            start, line = clause.start(), text.count("\n", 0, clause.start()) + 1
            if self.kind:
                raise self.error(line, "a clause stands above the header; move it below")
            self.header_line = line
        for line, words in self._strays:
            if line > self.header_line > 0:
                raise self.error(line, f"expected a clause or a comment, not {shortened(words)!r}")
        return start


def _checked_kind(text: DimacsText, kind: str, line: int) -> str:
    if kind in _KINDS:
        return kind
    advice = {
        "cnf+": "cardinality constraints; encode them as clauses",
        "wcnf+": "cardinality constraints; encode them as clauses",
        "knf": "cardinality constraints; encode them as clauses",
        "qubo": "a QUBO; name the format qubo",
    }.get(kind, "another kind of problem; a formula starts with 'p cnf' or 'p wcnf'")
    raise text.error(line, f"the header 'p {shortened(kind)}' announces {advice}")

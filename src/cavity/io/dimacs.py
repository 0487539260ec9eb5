"""DIMACS CNF: `p cnf variables clauses`, then signed literals with a 0 after each clause."""

import re

import numpy as np

from cavity._core.arrays import Ints
from cavity.factors.block import Block
from cavity.factors.clause import Clause
from cavity.io.files import FilePath
from cavity.io.numbers import Numbers, Source
from cavity.io.tables import MOST_UNUSED, at_positions
from cavity.model import Model

# A comment starts with c. A lone % ends the file: SATLIB puts a 0 after it that is not an empty clause.
_COMMENT = re.compile(r'^[ \t"]*+(?:[cC].*|%[ \t,;"]*+$[\s\S]*)|(?:#|//|%|(?<=\s)c\b).*', re.MULTILINE)
_HEADER = re.compile(r"^[ \t]*p[ \t]+cnf(?!\S)", re.IGNORECASE | re.MULTILINE)


def read_cnf(path: FilePath) -> Model:
    """Z is the number of solutions. The variables are named 1 to n, as in the file, and state 1 is true."""
    source = Source(path, _COMMENT)
    if (header := _HEADER.search(source.text)) is None:
        raise source.error(0, "a DIMACS formula starts with 'p cnf' and the numbers of variables and clauses")
    numbers = Numbers(source, header.end())
    n, declared = numbers.whole("the number of variables"), numbers.whole("the number of clauses")
    if n > numbers.left + MOST_UNUSED:
        raise numbers.error(0, f"the header claims {n} variables, which is past the limit of {MOST_UNUSED} unused ones")
    literals = _literals(numbers, n)

    ends = literals == 0
    clauses = ends.cumsum() - ends
    # The last clause may lack its 0.
    count = int(clauses[-1]) + 1 if len(clauses) else 0
    if count != declared:
        index = 1 if count < declared else numbers.at + int(np.searchsorted(clauses, declared))
        raise numbers.error(index, f"the header declares {declared} clause(s), but the file has {count}")
    return Model(dict.fromkeys(range(1, n + 1), 2), _blocks(clauses[~ends], literals[~ends], count))


def _literals(numbers: Numbers, n: int) -> Ints:
    values = numbers.values[numbers.at :]
    valid = (np.abs(values) <= n) & (values == np.floor(values)) & (values == numbers.rounded()[numbers.at :])
    for index in numbers.at + np.flatnonzero(~valid)[:1]:
        raise numbers.error(index, f"{numbers.token(index)} is not a literal: the header declares variables 1 to {n}")
    return values.astype(np.int64)


def _blocks(clauses: Ints, literals: Ints, count: int) -> list[Block]:
    """One block for each length of clause, given each literal's clause."""
    blocks: list[Block] = []
    if not np.bincount(clauses, minlength=count).all():
        # An empty clause is false whatever the variables are.
        blocks.append(at_positions([[]], np.zeros(1)))

    order = np.lexsort((np.abs(literals), clauses))
    clauses, literals = clauses[order], literals[order]
    repeats = np.flatnonzero((np.diff(clauses) == 0) & (np.diff(np.abs(literals)) == 0)) + 1
    # A clause with both x and ¬x is always true, and x ∨ x is x.
    kept = ~np.isin(clauses, clauses[repeats[literals[repeats] != literals[repeats - 1]]])
    kept[repeats] = False
    clauses, literals = clauses[kept], literals[kept]

    lengths = np.bincount(clauses)[clauses]
    literals, start = literals[np.argsort(lengths, kind="stable")], 0
    for length, total in zip(*np.unique(lengths, return_counts=True), strict=True):
        rows = literals[start : start + total].reshape(-1, length)
        scopes = (np.abs(rows) - 1).astype(np.int32)
        blocks.append(Clause(scopes, negated=rows < 0).placed(scopes, np.empty(0, dtype=np.int32)))
        start += total
    return blocks

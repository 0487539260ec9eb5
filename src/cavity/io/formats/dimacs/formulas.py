"""DIMACS formulas: `p cnf variables clauses`, then signed literals with a 0 after each clause.

An x before a clause makes it an XOR. In MaxSAT's `p wcnf` each clause opens with its weight, or with h if it is hard.
"""

from collections.abc import Iterator

import numpy as np

from cavity._core.arrays import LARGEST_LOG, Bools, Floats, Indices, Ints
from cavity.factors.block import Block
from cavity.factors.clause import Clause
from cavity.factors.parity import Parity
from cavity.io.formats.dimacs.counting import counting_blocks, is_counting, projection
from cavity.io.formats.dimacs.lines import DimacsText
from cavity.io.tables import MOST_IMPLIED, MOST_UNUSED, at_positions
from cavity.io.text.files import FilePath
from cavity.io.text.numbers import Numbers
from cavity.models.model import Model


def read_cnf(path: FilePath, *, header_needed: bool = True) -> Model:
    """Z is the weighted number of solutions. The variables are named 1 to n, as in the file, and state 1 is true.

    In MaxSAT, a state's log weight is minus the total weight of the soft clauses that it breaks.
    """
    text = DimacsText(path)
    if text.kind is None and not (text.header_line and ("h" in text.marks or not header_needed)):
        raise text.error(1, "a DIMACS formula starts with 'p cnf' and the numbers of variables and clauses")
    maxsat = text.kind is None or (text.kind == "wcnf" and not is_counting(text))
    numbers = Numbers(text.source, text.start)
    n, declared, top = _header(text, numbers, maxsat) if text.kind else (None, None, np.inf)
    if ("x" if maxsat else "h") in text.marks:
        mismatch = "MaxSAT has no XOR clauses" if maxsat else "h marks a hard clause only in MaxSAT's 'p wcnf'"
        raise text.error(text.header_line, f"the header does not fit the clauses: {mismatch}")

    values = numbers.rounded()[numbers.at :]
    ends = _ends_among_weights(values) if maxsat else values == 0
    clauses = ends.cumsum() - ends
    # The last clause may lack its 0.
    firsts = np.flatnonzero(np.append(True, ends)[:-1])
    xor = (values[firsts] == np.inf) & ("x" in text.marks)
    is_literal = ~ends
    is_literal[firsts if maxsat else firsts[xor]] = False
    n, literals = _literals(numbers, values, is_literal, n)
    # Programs differ on whether the header counts XOR clauses.
    if declared is not None and declared not in (len(firsts), np.count_nonzero(~xor)):
        index = 1 if len(firsts) < declared else numbers.at + int(firsts[declared])
        raise numbers.error(index, f"the header declares {declared} clause(s), but the file has {len(firsts)}")

    clauses, blocks = clauses[is_literal], list[Block]()
    soft = _soft(numbers, firsts, values[firsts], top) if maxsat else np.zeros_like(xor)
    if soft.any():
        blocks += _soft_clauses(numbers, firsts, *_among(soft, clauses, literals), values[firsts])
    if xor.any():
        blocks += _xor_clauses(*_among(xor, clauses, literals))
    shown = projection(text, n)
    blocks = _hard_clauses(*_among(~(soft | xor), clauses, literals)) + blocks + counting_blocks(text, n, shown)
    return Model(dict.fromkeys(range(1, n + 1), 2), blocks).projected(shown)


def read_wcnf(path: FilePath) -> Model:
    """MaxSAT files have had no header since 2022."""
    return read_cnf(path, header_needed=False)


def _header(text: DimacsText, numbers: Numbers, maxsat: bool) -> tuple[int, int, float]:
    """The numbers of variables and clauses, and the weight from which a clause is hard."""
    n, declared = numbers.whole("the number of variables"), numbers.whole("the number of clauses")
    if n > numbers.left + MOST_UNUSED:
        raise numbers.error(0, f"the header claims {n} variables, which is past the limit of {MOST_UNUSED} unused ones")
    end = text.source.text.find("\n", text.start)
    if text.kind in ("cnf", "xcnf") or len(text.source.text[text.start : end if end >= 0 else None].split()) != 3:
        return n, declared, np.inf
    # In a projected count, the third number is how many variables are shown.
    numbers.at += 1
    return n, declared, float(numbers.rounded()[2]) if maxsat else np.inf


def _ends_among_weights(values: Floats) -> Bools:
    """A weight may be 0 too. In a run of zeros, the ends of clauses and the weights take turns."""
    places = np.arange(len(values))
    since_nonzero = places - np.maximum.accumulate(np.where(values != 0, places, 0))
    return np.asarray(since_nonzero % 2 == 1)


def _literals(numbers: Numbers, values: Floats, is_literal: Bools, n: int | None) -> tuple[int, Ints]:
    """Check the literals. Without a header, the largest tells the number of variables."""
    most = len(values) + MOST_UNUSED if n is None else n
    valid = (np.abs(values) <= most) & (values == np.floor(values)) & (values == numbers.values[numbers.at :])
    for index in numbers.at + np.flatnonzero((is_literal & ~valid) | ((values == 0) & ~valid))[:1]:
        if numbers.token(index) == "inf":
            raise numbers.error(index, "a clause starts here, but the one before it lacks its closing 0")
        rule = (
            f"the limit is {MOST_UNUSED} unused variables" if n is None else f"the header declares variables 1 to {n}"
        )
        raise numbers.error(index, f"{numbers.token(index)} is not a literal: {rule}")
    literals = values[is_literal].astype(np.int64)
    return int(np.abs(literals).max(initial=0)) if n is None else n, literals


def _soft(numbers: Numbers, firsts: Ints, weights: Floats, top: float) -> Bools:
    soft = ~(weights >= top)
    for index in numbers.at + firsts[soft & ~((weights >= 0) & (weights <= LARGEST_LOG))][:1]:
        cause = f"a MaxSAT clause opens with its weight, from 0 to {LARGEST_LOG:g}, not {numbers.token(index)}"
        raise numbers.error(index, cause)
    return soft


def _among(chosen: Bools, clauses: Ints, literals: Ints) -> tuple[Ints, Ints, Ints]:
    """The chosen clauses that are empty, and the others' literals with their clauses, sorted by variable in each."""
    if not chosen.all():
        clauses, literals = clauses[chosen[clauses]], literals[chosen[clauses]]
    order = np.lexsort((np.abs(literals), clauses))
    return np.flatnonzero(chosen & (np.bincount(clauses, minlength=len(chosen)) == 0)), clauses[order], literals[order]


def _hard_clauses(empty: Ints, clauses: Ints, literals: Ints) -> list[Block]:
    blocks = _false() if len(empty) else []
    for _, scopes, negated in _by_length(*_simplified(clauses, literals)):
        blocks.append(Clause(scopes, negated=negated).placed(scopes, np.empty(0, dtype=np.int32)))
    return blocks


def _soft_clauses(
    numbers: Numbers, firsts: Ints, empty: Ints, clauses: Ints, literals: Ints, weights: Floats
) -> list[Block]:
    blocks: list[Block] = [at_positions([[]], None, -weights[empty].sum(keepdims=True))] if len(empty) else []
    implied = 0
    for members, scopes, negated in _by_length(*_simplified(clauses, literals)):
        count, length = scopes.shape
        if (implied := implied + count * (2**length - 2 * length)) > MOST_IMPLIED:
            raise numbers.error(
                numbers.at + firsts[members[0]],
                f"a soft clause is a full table, and those of {length} literals take the file past the limit of "
                f"{MOST_IMPLIED} implied entries; give each a new variable in a hard clause, and weigh that variable",
            )
        tables = np.zeros((count, *[2] * length))
        tables[np.arange(count), *negated.T.astype(np.intp)] = -weights[members]
        blocks.append(at_positions(scopes, None, tables))
    return blocks


def _xor_clauses(empty: Ints, clauses: Ints, literals: Ints) -> list[Block]:
    """An odd number of the literals is true. Each negation turns the parity, and x ⊕ x drops out."""
    parities = 1 - np.bincount(clauses, literals < 0).astype(np.int64) % 2
    starts = np.setdiff1d(np.arange(len(clauses)), _repeats(clauses, literals), assume_unique=True)
    kept = starts[np.diff(starts, append=len(clauses)) % 2 == 1]
    blocks = _false() if len(empty) or parities[np.setdiff1d(clauses, clauses[kept])].any() else []
    for members, scopes, _ in _by_length(clauses[kept], literals[kept]):
        blocks.append(Parity(scopes, parity=parities[members]).placed(scopes, np.empty(0, dtype=np.int32)))
    return blocks


def _false() -> list[Block]:
    """An empty clause is false whatever the variables are."""
    return [at_positions([[]], np.zeros(1))]


def _repeats(clauses: Ints, literals: Ints) -> Ints:
    return np.flatnonzero((np.diff(clauses) == 0) & (np.diff(np.abs(literals)) == 0)) + 1


def _simplified(clauses: Ints, literals: Ints) -> tuple[Ints, Ints]:
    """A clause with both x and ¬x is always true, and x ∨ x is x."""
    repeats = _repeats(clauses, literals)
    kept = ~np.isin(clauses, clauses[repeats[literals[repeats] != literals[repeats - 1]]])
    kept[repeats] = False
    return clauses[kept], literals[kept]


def _by_length(clauses: Ints, literals: Ints) -> Iterator[tuple[Ints, Indices, Bools]]:
    """For each length, its clauses, their variables' positions, and which of those are negated."""
    lengths = np.bincount(clauses)[clauses]
    order, start = np.argsort(lengths, kind="stable"), 0
    for length, total in zip(*np.unique(lengths, return_counts=True), strict=True):
        places = order[start : start + total].reshape(-1, length)
        rows = literals[places]
        yield clauses[places[:, 0]], (np.abs(rows) - 1).astype(np.int32), rows < 0
        start += total

"""MacKay's alist format: a sparse matrix listed twice, by columns and then by rows, numbered from 1.

The ldpc package, among others, lists the rows first, and nothing in a file says which way round it is.
"""

import os
import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy import sparse

from cavity._core.arrays import Ints
from cavity._core.errors import FormatError
from cavity.codes.code import Code
from cavity.codes.formats.matrix_text import MatrixText
from cavity.io.text.files import FilePath

_SIDES = ("column", "row")
# Ends a file of ours that has more checks than bits. Other programs have stopped reading by then.
_COLUMNS_FIRST = "# columns first\n"
# ldpc ends every line with a blank, except the first two.
_LDPC_START = re.compile(r"\d+ \d+\n\d+ \d+\n[\d ]+ \n[\d ]+ \n")


def read_alist(path: FilePath) -> Code:
    """Columns come first, unless that would leave no code. A file that makes sense either way round is refused."""
    code, text, zeros = _read(path)
    if code.n > code.checks or _COLUMNS_FIRST.strip() in text:
        return code
    matrix = code.matrix
    like_ldpc = _LDPC_START.match(text) is not None and not zeros
    if code.n == code.checks:
        if not like_ldpc or not (matrix != matrix.T).nnz:
            return code
    else:
        # `format_alist` pads every list to the longest, so a file that does not is never one of ours.
        regular = all(np.ptp(np.diff(half.indptr)) == 0 for half in (matrix, matrix.tocsc()) if matrix.nnz)
        like_ours = bool(zeros or regular) and not like_ldpc
        if like_ours == bool(code.k):
            return code if code.k else Code(matrix.T)
    raise FormatError(
        os.fspath(path),
        None,
        f"the matrix has {code.checks} checks on {code.n} bits, so it may be transposed, as ldpc writes it; "
        "name the format alist-rows if the file gives its rows (checks) first, and else alist-columns",
    )


def read_alist_columns(path: FilePath) -> Code:
    return _read(path)[0]


def read_alist_rows(path: FilePath) -> Code:
    return Code(read_alist_columns(path).matrix.T)


def _read(path: FilePath) -> tuple[Code, str, int]:
    """The code if columns come first, the file's text, and the number of zeros that pad its lists."""
    expected = "an alist file of a binary code starts with a line of two numbers, its columns and its rows"
    numbers = MatrixText(path, 2, expected)
    n, m = (numbers.whole(f"the number of {side}s") for side in _SIDES)
    largest = [numbers.whole(f"the largest {side} weight") for side in _SIDES]
    if n + m > numbers.left:
        raise numbers.error(0, f"the header declares {n} columns and {m} rows, but the file is too short for them")
    weights = np.concatenate([_weights(numbers, 0, n, m, largest[0]), _weights(numbers, 1, m, n, largest[1])])
    ones = int(weights[:n].sum())
    if ones != weights[n:].sum():
        cause = f"the weights of the {n} columns add up to {ones}, but those of the {m} rows to {weights[n:].sum()}"
        raise numbers.error(4, cause)

    # Zeros are padding, which some files have and others lack.
    first = numbers.at
    listed = numbers.wholes(numbers.left, "a row or column number")
    places, listed = first + np.flatnonzero(listed), listed[listed > 0] - 1
    if len(listed) != 2 * ones:
        raise _miscounted(numbers, places, weights, n)
    owners = np.repeat(np.arange(n + m), weights)

    def refuse(at: int, fault: str) -> FormatError:
        entry = f"{_SIDES[at < ones]} {listed[at] + 1}"
        return numbers.error(places[at], f"{_list_name(owners[at], n)} lists {entry}{fault}")

    for at in np.flatnonzero(listed >= np.repeat([m, n], ones))[:1].tolist():
        raise refuse(at, f", but the header declares {m if at < ones else n}")
    halves = np.stack([listed[:ones] * n + owners[:ones], (owners[ones:] - n) * n + listed[ones:]])
    ordered = np.sort(halves, axis=1)
    for side, twin in np.argwhere(np.diff(ordered) == 0)[:1].tolist():
        raise refuse(side * ones + int((halves[side] == ordered[side, twin]).argmax()), " twice")
    if (ordered[0] != ordered[1]).any():
        at = int(np.isin(halves[0], halves[1]).argmin())
        raise refuse(at, ", which does not list it in return: the two halves of the file disagree")
    matrix = sparse.coo_array((np.ones(ones, dtype=np.uint8), (listed[:ones], owners[:ones])), shape=(m, n))
    return Code(matrix), numbers.text, len(numbers) - first - 2 * ones


def format_alist(code: Code) -> Iterator[str]:
    """The padded form, which every program reads."""
    halves = [code.matrix.tocsc(), code.matrix]
    weights = [np.diff(half.indptr).tolist() for half in halves]
    largest = [max(side, default=0) for side in weights]
    yield "".join(map(_line, [[code.n, code.checks], largest, *weights]))
    for half, width in zip(halves, largest, strict=True):
        listed = (half.indices + 1).tolist()
        for start, stop in pairwise(half.indptr.tolist()):
            yield _line(listed[start:stop] + [0] * (width - stop + start))
    if code.n < code.checks:
        yield _COLUMNS_FIRST


def _line(numbers: list[int]) -> str:
    return " ".join(map(str, numbers)) + "\n"


def _list_name(owner: int, n: int) -> str:
    return f"column {owner + 1}" if owner < n else f"row {owner - n + 1}"


def _weights(numbers: MatrixText, side: int, count: int, others: int, largest: int) -> Ints:
    first, weights = numbers.at, numbers.wholes(count, f"a {_SIDES[side]}'s weight")
    for at in np.flatnonzero(weights > min(largest, others))[:1].tolist():
        limit = f"a largest weight of {largest}" if largest <= others else f"only {others} {_SIDES[1 - side]}(s)"
        cause = f"{_SIDES[side]} {at + 1} has weight {weights[at]}, but the header declares {limit}"
        raise numbers.error(first + at, cause)
    return weights


def _miscounted(numbers: MatrixText, places: Ints, weights: Ints, n: int) -> FormatError:
    """Blame the first line that has more or fewer entries than its list's weight."""
    _, starts, counts = np.unique(numbers.lines()[places], return_index=True, return_counts=True)
    owners = np.flatnonzero(weights)
    for start, count, owner in zip(starts.tolist(), counts.tolist(), owners.tolist(), strict=False):
        if count != weights[owner]:
            cause = f"{_list_name(owner, n)} has weight {weights[owner]}, but this line lists {count}"
            return numbers.error(places[start], f"{cause} (numbering starts at 1, and 0 is padding)")
    if len(counts) < len(owners):
        return numbers.error(len(numbers), f"the file ends before the list of {_list_name(owners[len(counts)], n)}")
    return numbers.error(places[starts[len(owners)]], "there are more numbers after the list of the last row")

"""AFF3CT's QC format: a line `columns rows Z`, a base matrix of shifts, and perhaps a line that says what is sent."""

import numpy as np
from scipy import sparse

from cavity.codes.code import Code
from cavity.codes.formats.matrix_text import MatrixText
from cavity.io.text.files import FilePath

# A few bytes can declare any size. Standard codes have under a hundredth of this.
MOST_EXPANDED = 5 * 10**7


def read_qc(path: FilePath) -> Code:
    """-1 is a block of zeros. In the block of a shift s, row r has its one in column (r + s) mod Z."""
    numbers = MatrixText(path, 3, "a QC file starts with a line of three numbers: block columns, block rows and Z")
    columns, rows, size = (numbers.whole(what) for what in ("the block columns", "the block rows", "the block size"))
    if not columns * rows * size:
        raise numbers.error(0, "the block columns, the block rows and the block size must be at least 1")
    first = numbers.at
    _, starts, counts = np.unique(numbers.lines()[first:], return_index=True, return_counts=True)
    for line in np.flatnonzero(counts != columns)[:1].tolist():
        cause = f"the header declares {columns} block column(s), but this line has {counts[line]} number(s)"
        raise numbers.error(first + starts[line], cause)
    if len(starts) not in (rows, rows + 1):
        raise numbers.error(1, f"the header declares {rows} block row(s), but {len(starts)} line(s) follow")

    shifts, sent = np.split(numbers.values[first:], [rows * columns])
    for at in np.flatnonzero(~((shifts >= -1) & (shifts < size) & (shifts == np.floor(shifts))))[:1].tolist():
        cause = f"a shift must be -1 (a block of zeros) or from 0 to Z - 1 = {size - 1}"
        raise numbers.error(first + at, f"{cause}, not {numbers.token(first + at)}")
    for at in (first + shifts.size + np.flatnonzero((sent != 0) & (sent != 1)))[:1].tolist():
        cause = f"a line after the {rows} block row(s) must hold 1 (sent) or 0 (punctured), not {numbers.token(at)}"
        raise numbers.error(at, cause)
    blocks = np.flatnonzero(shifts >= 0)[:, None]
    if (needed := max(columns, rows, len(blocks)) * size) > MOST_EXPANDED:
        raise numbers.error(2, f"Z = {size} gives {needed} bits, checks or ones, past the limit of {MOST_EXPANDED}")

    within = np.arange(size)
    checks = blocks // columns * size + within
    bits = blocks % columns * size + (within + shifts[blocks].astype(np.int64)) % size
    entries = (np.ones(bits.size, dtype=np.uint8), (checks.ravel(), bits.ravel()))
    matrix = sparse.coo_array(entries, shape=(rows * size, columns * size))
    return Code(matrix, punctured=np.repeat(sent == 0, size) if sent.size else None)

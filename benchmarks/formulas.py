"""Hard constraints, by the plain call: Sudoku, and counts of published formulas against Ganak by itself."""

import csv
import itertools
import math
import time
from functools import partial
from pathlib import Path

import numpy as np
from timing import Row, best_times, cores, seconds

import cavity as cv

DATA = Path(__file__).parents[2] / "shared" / "data"
HARD = ("2bitmax_6", "c1908", "log-1", "log-2", "log-4", "logistics_a")
SEVENTEEN_CLUES = (
    "000000010400000000020000000000050407008000300001090000300400200050100000000806000",
    "000000012000035000000600070700000300000400800100000000000120000080000040050000600",
    "000000012003600000000007000410020000000500300700000600280000040000300500000000000",
)
CELLS = np.arange(81).reshape(9, 9)
HOUSES = np.concatenate([CELLS, CELLS.T, CELLS.reshape(3, 3, 3, 3).swapaxes(1, 2).reshape(9, 9)])


def sudokus():
    pairs = sorted({pair for house in HOUSES.tolist() for pair in itertools.combinations(house, 2)})
    bits = np.arange(729).reshape(81, 9)
    once = np.concatenate([bits, bits[HOUSES].swapaxes(1, 2).reshape(-1, 9)])
    blocks = {
        "Potts": cv.Potts(pairs, -np.inf),
        "tables": cv.Table(pairs, 1 - np.eye(9)),
        "Count": cv.Count(once, np.eye(10)[1]),
    }
    for spelling, block in blocks.items():
        found = []
        with cores(1):
            slowest = max(best_times(*(partial(_solve, block, clues, found) for clues in SEVENTEEN_CLUES), rounds=2))
        solved = all(found)
        result = "all valid" if solved else "INVALID"
        yield Row(f"17-clue Sudokus with {spelling}", seconds(slowest), "", result, "1 s", solved and slowest <= 1)


def counts():
    published = {row["name"]: row["log10_z"] for row in _rows(DATA / "hard" / "reference.csv")}
    files = {DATA / "hard" / f"{name}.uai.gz": float(published[name]) * math.log(10) for name in HARD}
    for row in _rows(DATA / "sat" / "model_counts.csv"):
        files[DATA / "sat" / row["file"]] = math.log(int(row["models"])) if int(row["models"]) else -math.inf
    cv.partition_function(cv.read(DATA / "sat" / "flat30-1.cnf"), threads=1)
    for path, log_z in files.items():
        with cores(1):
            start = time.perf_counter()
            answer = cv.partition_function(cv.read(path), threads=1)
            ours, theirs = time.perf_counter() - start, ganak_seconds(cv.read(path))
        right = answer.guarantee == "exact" and math.isclose(answer.log_z, log_z, rel_tol=1e-9, abs_tol=1e-9)
        yield Row(
            f"count {path.name}",
            seconds(ours),
            f"Ganak {seconds(theirs)}",
            f"{answer.guarantee if right else 'WRONG OR INEXACT'}, by {answer.method}",
            "exact, in 1.5 × Ganak + 2 s",
            right and ours <= 1.5 * theirs + 2,
        )


def ganak_seconds(model, clock=time.perf_counter):
    """Each zero of a table on bits is a clause."""
    from pyganak import Counter

    clauses = []
    for block in model.factors:
        if isinstance(block, cv.Clause):
            clauses += ((block.scopes + 1) * np.where(block.negated, -1, 1)).tolist()
        else:
            zeros = np.argwhere(np.broadcast_to(block.log_tables(), (len(block), *block.shape)) == -np.inf)
            clauses += ((block.scopes[zeros[:, 0]] + 1) * (1 - 2 * zeros[:, 1:])).tolist()
    start, counter = clock(), Counter()
    counter.new_vars(len(model.variables))
    counter.add_clauses(clauses)
    counter.count()
    return clock() - start


def _solve(block, clues, found):
    given = {cell: int(digit) - 1 for cell, digit in enumerate(clues) if digit != "0"}
    if isinstance(block, cv.Count):
        evidence = {9 * cell + digit: 1 for cell, digit in given.items()}
        grid = cv.most_probable(cv.Model([2] * 729, [block]), evidence=evidence, threads=1).states
        grid = grid.reshape(81, 9).argmax(axis=1)
    else:
        grid = cv.most_probable(cv.Model([9] * 81, [block]), evidence=given, threads=1).states
    found.append((np.sort(grid[HOUSES]) == np.arange(9)).all() and grid[list(given)].tolist() == list(given.values()))


def _rows(path):
    return csv.DictReader(path.read_text().splitlines())

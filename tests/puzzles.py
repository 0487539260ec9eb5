"""Sudoku in three spellings, and other models of hard constraints."""

import itertools

import numpy as np

import cavity as cv

SEVENTEEN_CLUES = (
    "000000010400000000020000000000050407008000300001090000300400200050100000000806000",
    "000000010400000000020000000000050604008000300001090000300400200050100000000807000",
    "000000012000035000000600070700000300000400800100000000000120000080000040050000600",
)
_CELLS = np.arange(81).reshape(9, 9)
HOUSES = np.concatenate([_CELLS, _CELLS.T, _CELLS.reshape(3, 3, 3, 3).swapaxes(1, 2).reshape(9, 9)])
SPELLINGS = ("potts", "tables", "counts")


def sudoku(clues, spelling):
    """A model and its evidence."""
    given = {cell: int(digit) - 1 for cell, digit in enumerate(clues) if digit != "0"}
    if spelling == "counts":
        bits = np.arange(729).reshape(81, 9)
        scopes = np.concatenate([bits, bits[HOUSES].swapaxes(1, 2).reshape(-1, 9)])
        return cv.Model([2] * 729, [cv.Count(scopes, np.eye(10)[1])]), {9 * c + d: 1 for c, d in given.items()}
    pairs = sorted({pair for house in HOUSES.tolist() for pair in itertools.combinations(house, 2)})
    differ = cv.Potts(pairs, -np.inf) if spelling == "potts" else cv.Table(pairs, np.tile(1 - np.eye(9), (810, 1, 1)))
    return cv.Model([9] * 81, [differ]), given


def solves(states, clues):
    grid = states if len(states) == 81 else states.reshape(81, 9).argmax(axis=1)
    kept = all(digit == "0" or int(digit) - 1 == state for digit, state in zip(clues, grid, strict=True))
    return kept and bool((np.sort(grid[HOUSES]) == np.arange(9)).all())


def random_formula(n, m, seed=0):
    rng = np.random.default_rng(seed)
    scopes = np.array([rng.choice(n, 3, replace=False) for _ in range(m)])
    return cv.Model([2] * n, [cv.Clause(scopes, negated=rng.random(scopes.shape) < 0.5)])


def asked(model, evidence=None, likelihoods=None, beta=1.0):
    """The graph and the conditions of a question."""
    from cavity.questions import checked

    return checked(model, evidence, likelihoods, beta, None, sums=True)[1:]

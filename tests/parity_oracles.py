"""Ranks over GF(2) on Python's integers, and random systems of checks."""

import numpy as np

import cavity as cv


def rank_of(rows):
    """Each row lists the columns of its ones."""
    basis = {}
    for row in rows:
        word = sum(1 << column for column in row)
        while word.bit_length() in basis:
            word ^= basis[word.bit_length()]
        if word:
            basis[word.bit_length()] = word
    return len(basis)


def xorsat(n, m, seed, *, planted=False):
    """A model of m checks on three bits each, with its scopes and their parities."""
    rng = np.random.default_rng(seed)
    scopes = rng.integers(n, size=(2 * m, 3))
    scopes = scopes[(scopes != np.roll(scopes, 1, axis=1)).all(axis=1)][:m]
    parities = rng.integers(2, size=n)[scopes].sum(axis=1) % 2 if planted else rng.integers(2, size=m)
    return cv.Model([2] * n, [cv.Parity(scopes, parity=parities)]), scopes, parities

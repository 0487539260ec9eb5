"""The lightest set of bonds to break, as a minimum-weight matching of the frustrated faces."""

import math
from fractions import Fraction

import numpy as np
from scipy.sparse import csc_array, csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from cavity._core.arrays import Bools, Floats, Ints
from cavity.structure.embedding.darts import search
from cavity.structure.embedding.faces import Embedding

# PyMatching is exact for whole weights up to the first. Distances stay below the second, so that 32 bits hold them.
_HEAVIEST, _FARTHEST = 2**24 - 2, 2**28
_NO_BONDS = np.empty(0, dtype=np.int64)
_EPSILON = float(np.finfo(np.float64).eps)
# Ties are broken by adding this many random levels to each weight, once the unit has been cut into more.
_NOISE, _NOISY_UNIT = 4, 1024


class Dual:
    """The graph of the faces, in which an edge crosses each bond. Breaking a bond costs the size of its preference.

    Matchings see whole multiples of `unit`, of at most `cap`. An infinite weight is a bond that stays as it is.
    """

    def __init__(self, embedding: Embedding, preferences: Floats, cap: float) -> None:
        weights, self._antiferromagnetic = np.abs(preferences), preferences < 0
        self._largest = int(np.diff(embedding.starts).argmax())
        self._faces, sides = len(embedding.starts) - 1, np.empty_like(embedding.darts)
        sides[embedding.darts] = np.repeat(np.arange(self._faces), np.diff(embedding.starts))
        self._sides = np.sort(sides.reshape(-1, 2))
        self._soft, self.weights = weights < np.inf, weights
        capped = np.minimum(weights, cap, where=self._soft, out=np.zeros_like(weights))
        heaviest = float(capped.max())
        levels = int(min(_HEAVIEST, _FARTHEST / max(self._radius(capped / heaviest), 1.0)))
        common = _common_denominator(np.unique(capped / heaviest), levels)
        self.unit, self.whole = heaviest / (common or levels), common is not None
        self.levels = capped / heaviest * (common or levels)
        self.has_ties = common is not None and common * _NOISY_UNIT + _NOISE <= levels

    def match(self, levels: Floats, held: Ints = _NO_BONDS, broken: Ints = _NO_BONDS) -> Bools | None:
        """The lightest set that suits every face and, of the bonds `held`, has just the `broken`. None if none does."""
        from pymatching import Matching

        free, found = self._soft & (self._sides[:, 0] != self._sides[:, 1]), np.zeros_like(self._soft)
        free[held], found[broken] = False, True
        odd = np.bincount(self._sides[found != self._antiferromagnetic].ravel(), minlength=self._faces) & 1
        walled_in = len(held) and not self._soft.all()
        if walled_in and (np.bincount(search(self._sides[free], self._faces).root, odd) % 2).any():
            return None
        if odd.any():
            sides = self._sides[free].ravel()
            checks = csc_array(
                (np.ones(len(sides), np.uint8), sides, np.arange(0, len(sides) + 1, 2)), (self._faces, len(sides) // 2)
            )
            matching = Matching.from_check_matrix(checks, levels[free], merge_strategy="smallest-weight")
            # One face's parity follows from the others'. As a boundary, the largest takes any number of paths at once.
            matching.set_boundary_nodes({self._largest})
            odd[self._largest] = 0
            found[free] = matching.decode(odd.astype(np.uint8))
        return found

    def shaken(self, rng: np.random.Generator) -> Floats:
        """The levels, with ties broken at random."""
        levels = np.rint(self.levels)
        return levels * _NOISY_UNIT + rng.integers(_NOISE, size=len(levels)) if self.has_ties else levels

    def least_cost(self, levels: Floats, lightest: Bools) -> tuple[float, float]:
        """A lower bound on the true weight of any set, from the `lightest` at any levels, and its margin for rounding.

        w(S) = unit × levels(S) + Σ_S (w - unit × levels), and no S has more than all the negative terms of that sum.
        """
        excess = np.maximum(self.unit * levels - self.weights, 0.0)
        rounding = 4 * _EPSILON * self.unit * float(levels.sum())
        return self.unit * float(levels[lightest].sum()) - float(excess.sum()) - rounding, rounding

    def _radius(self, weights: Floats) -> float:
        """The greatest distance of a face from the first of its component. Parallel edges only raise the estimate."""
        graph = csr_array((weights[self._soft], tuple(self._sides[self._soft].T.astype(np.int32))), (self._faces,) * 2)
        firsts = np.unique(connected_components(graph, directed=False)[1], return_index=True)[1]
        return float(dijkstra(graph, False, firsts, min_only=True).max())


def _common_denominator(fractions: Floats, largest: int) -> int | None:
    common = 1
    while (off := np.abs(fractions * common - np.rint(fractions * common)) > 16 * _EPSILON * fractions * common).any():
        finer = math.lcm(common, Fraction(float(fractions[off.argmax()])).limit_denominator(largest).denominator)
        if not common < finer <= largest:
            return None
        common = finer
    return common

"""The laws of the degrees of bits and of checks."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

import numpy as np

from cavity._core.arrays import Floats, Ints, non_negative, whole_number

Degrees = int | Mapping[int, float]
Perspective = Literal["node", "edge"]

MOST_DEGREE = 10**5
# Published laws are rounded.
_SUM_TOLERANCE = 2e-3


class Law(NamedTuple):
    """Rising degrees, and the fraction of the nodes that has each."""

    degrees: Ints
    of_nodes: Floats

    @property
    def mean(self) -> float:
        return float(self.degrees @ self.of_nodes)

    @property
    def of_edges(self) -> Floats:
        return self.degrees * self.of_nodes / self.mean


def degree_law(given: Degrees, name: str, perspective: Perspective) -> Law:
    if perspective not in get_args(Perspective):
        raise ValueError(f"perspective must be 'node' or 'edge', not {perspective!r}")
    if not isinstance(given, Mapping | int | np.integer):
        raise TypeError(f"{name} must be a degree or a dict {{degree: fraction}}, not {given!r}")
    law = {
        whole_number(degree, f"a degree in {name}", least=1): non_negative(fraction, f"{name}[{degree}]")
        for degree, fraction in (given if isinstance(given, Mapping) else {given: 1.0}).items()
    }
    if abs(sum(law.values()) - 1) > _SUM_TOLERANCE:
        raise ValueError(f"the fractions in {name} must add up to 1, not {sum(law.values()):g}")
    if max(law) > MOST_DEGREE:
        raise ValueError(f"a degree in {name} must be at most {MOST_DEGREE}, not {max(law)}")
    degrees = np.array(sorted(degree for degree, fraction in law.items() if fraction))
    weights = np.array([law[degree] for degree in degrees.tolist()]) / (degrees if perspective == "edge" else 1)
    return Law(degrees, weights / weights.sum())

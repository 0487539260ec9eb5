"""The options of the methods that trade size for accuracy."""

from dataclasses import dataclass

from cavity._core.arrays import non_negative, whole_number


@dataclass(frozen=True, kw_only=True)
class MiniBuckets:
    """Weighted mini-buckets: certain bounds on ln Z or on the best weight, and importance sampling for an estimate.

    ibound      the most variables in a cluster. Time and memory are exponential in it; above the width it is exact.
    max_sweeps  passes of moment matching and weight updates. The bounds hold after every one.
    samples     importance samples to draw, for ln Z and the marginals
    """

    ibound: int = 10
    max_sweeps: int = 10
    samples: int = 10_000

    def __post_init__(self) -> None:
        whole_number(self.ibound, "ibound", least=1)
        whole_number(self.max_sweeps, "max_sweeps", least=1)
        whole_number(self.samples, "samples")


@dataclass(frozen=True, kw_only=True)
class JoinGraph:
    """Generalised BP between clusters of at most `ibound` variables: plain BP at 1, and exact above the width.

    It has converged once no marginal moves by more than `tol` in a sweep.
    """

    ibound: int = 10
    tol: float = 1e-9
    max_sweeps: int = 500

    def __post_init__(self) -> None:
        whole_number(self.ibound, "ibound", least=1)
        whole_number(self.max_sweeps, "max_sweeps", least=1)
        non_negative(self.tol, "tol")


@dataclass(frozen=True, kw_only=True)
class TreeReweighted:
    """BP's estimate, between the tree-reweighted upper bound on ln Z and the mean-field lower one. All are linear in
    the model's size. `max_sweeps` limits each bound's passes."""

    max_sweeps: int = 100

    def __post_init__(self) -> None:
        whole_number(self.max_sweeps, "max_sweeps", least=1)

"""The options of the methods that trade size for accuracy."""

from dataclasses import dataclass

from cavity._core.arrays import non_negative, whole_number


@dataclass(frozen=True, kw_only=True)
class MiniBuckets:
    """Weighted mini-buckets: certain bounds on ln Z or on the best weight, and importance sampling for an estimate.

    Parameters
    ----------
    ibound : int, default 10
        The most variables in a cluster. Time and memory are exponential in it, and above the width it is exact.
    max_sweeps : int, default 10
        Passes of moment matching and weight updates. The bounds hold after every one.
    samples : int, default 10000
        Importance samples to draw, for ln Z and the marginals.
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
    """Generalised BP, which passes messages between clusters of variables.

    Parameters
    ----------
    ibound : int, default 10
        The most variables in a cluster. It is plain BP at 1, and exact above the model's width.
    tol : float, default 1e-9
        It has converged once no marginal moves by more than this in a sweep.
    max_sweeps : int, default 500
        When to give up.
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
    """BP's estimate, between the tree-reweighted upper bound on ln Z and the mean-field lower one.

    All three are linear in the model's size.

    Parameters
    ----------
    max_sweeps : int, default 100
        The most passes for each bound.
    """

    max_sweeps: int = 100

    def __post_init__(self) -> None:
        whole_number(self.max_sweeps, "max_sweeps", least=1)

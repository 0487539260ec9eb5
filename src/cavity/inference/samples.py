"""Samples that say how far to trust them."""

from typing import Any, Self

import numpy as np

from cavity._core.arrays import Indices

_MIXED_BELOW = 1.05


def _plain(name: str) -> Any:
    """One of the few methods of an array that compute without going through `__array_wrap__`."""
    return lambda self, *args, **options: getattr(np.asarray(self), name)(*args, **options)


class Samples(np.ndarray[tuple[int, ...], np.dtype[np.int32]]):
    """(count, n) state indices from Markov chains, and so only approximately from the model.

    `r_hat` is the worst split R̂ over the chains: near 1 if they agree, and infinite if they are frozen.
    `effective_size` is about how many independent samples these are worth. Slices and copies keep the labels of the
    whole draw. Whatever is computed from them is a plain array.

    >>> Samples([[0, 1]], r_hat=1.01, effective_size=1.0).mixed
    True
    """

    guarantee = "estimate"
    r_hat: float
    effective_size: float

    def __new__(cls, states: Any, r_hat: float, effective_size: float) -> Self:
        samples = np.asarray(states).view(cls)
        samples.r_hat, samples.effective_size = float(r_hat), float(effective_size)
        return samples

    @property
    def mixed(self) -> bool:
        """Whether the chains agree. A mode that none of them found goes unnoticed."""
        return self.r_hat < _MIXED_BELOW

    def label(self, states: Indices) -> "Samples":
        """A view of other states with these labels."""
        return Samples(states, self.r_hat, self.effective_size)

    argmax, argmin, argsort, dot = map(_plain, ("argmax", "argmin", "argsort", "dot"))

    def __array_finalize__(self, source: Any) -> None:
        self.r_hat = getattr(source, "r_hat", np.inf)
        self.effective_size = getattr(source, "effective_size", 0.0)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = np.asarray(array)
        return plain if plain.ndim else plain[()]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        return np.asarray(result) if isinstance(result, Samples) else result

    def __reduce__(self) -> tuple[Any, ...]:
        return Samples, (np.asarray(self), self.r_hat, self.effective_size)

    def __repr__(self) -> str:
        figures = f"r_hat={self.r_hat:.3f}, effective_size={self.effective_size:.0f}"
        return f"Samples(approximate, {'mixed' if self.mixed else 'not mixed'}, {figures},\n{self})"

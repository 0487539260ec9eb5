"""What every decoding method has in common: options that make an engine, and an engine that answers batches."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Bools, Floats, Ints, Singles
from cavity._core.budget import Progress
from cavity.codes.code import Code
from cavity.structure.gf2.rows import Bits

# NumPy would otherwise look the type up on every call, which shows on a short code.
BYTE = np.dtype(np.uint8)


class Method(ABC):
    """The options that a user passes as `method=`."""

    @abstractmethod
    def engine(self, code: Code) -> "Engine": ...


class Batch(NamedTuple):
    """`llrs` has a row for each frame, or one that all share. With no `syndromes`, every check is even."""

    llrs: NDArray[Any]
    syndromes: Bits | None
    keep_llrs: bool
    threads: int | None
    progress: Progress | None

    @property
    def frames(self) -> int:
        return len(self.llrs if self.syndromes is None else self.syndromes)

    def only(self, rows: Ints) -> "Batch":
        """Some of the frames, for a second engine."""
        llrs = self.llrs[rows] if len(self.llrs) > 1 else self.llrs
        return Batch(llrs, None if self.syndromes is None else self.syndromes[rows], False, self.threads, None)


@dataclass(slots=True)
class Answers:
    """`bits` is (frames, n): an array, or a SciPy CSR array where few are 1. The rest may be left to be worked out.

    `beliefs` are BP's last ones, `observables` those that the bits flip, and `confidence` is as `Engine` defines it.
    """

    bits: Any
    valid: Bools
    sweeps: Ints
    beliefs: Singles | None = None
    observables: Bits | None = None
    confidence: Floats | None = None


class Invalid(Exception):
    """An LLR is NaN, or a syndrome's byte is above 1. The decoder finds which, and tells the user."""


class Engine(ABC):
    """A method made ready for one code. A frame's answer must depend neither on the other frames nor on the threads."""

    @abstractmethod
    def decode(self, batch: Batch) -> Answers:
        """The batch's arrays are contiguous, but their values are unchecked. Raises `Invalid`."""

    def confidence(self, batch: Batch, answers: Answers) -> Floats | None:
        """About ln of the odds of each answer's observables against their best rival. None leaves it to the default."""
        return None


def require_valid(batch: Batch) -> None:
    if np.isnan(batch.llrs).any() or (batch.syndromes is not None and batch.syndromes.max(initial=0) > 1):
        raise Invalid

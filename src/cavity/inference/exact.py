"""The choice of exact inference."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Exact:
    """Insist on an exact answer: a model that cannot have one raises `TooLargeError` instead of an estimate."""

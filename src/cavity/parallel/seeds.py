"""A seed for a run, and from it one for each task."""

from hashlib import blake2b
from numbers import Integral

from cavity._core.arrays import Seed, generator

# A seed of this many bits survives a program that reads every number as a float.
_BITS = 53


def run_seed(rng: Seed) -> int:
    """An integer is its own seed. Anything else gives one draw."""
    source = generator(rng)
    return int(rng if isinstance(rng, Integral) else source.integers(1 << _BITS))


def task_seed(seed: int, number: int) -> int:
    """A hash of the run's seed and the task's number, so it depends on no other task.

    >>> task_seed(0, 0) == task_seed(0, 0) != task_seed(0, 1) != task_seed(1, 0)
    True
    """
    return int.from_bytes(blake2b(b"%d %d" % (seed, number), digest_size=8).digest()) >> (64 - _BITS)

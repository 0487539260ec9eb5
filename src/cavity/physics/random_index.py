"""Random indices inside a kernel, from a seed that NumPy's generator gives."""

import numpy as np

from cavity._core.jit import as_index, inline

# Knuth's 64-bit linear congruential generator. Only its high bits are used.
_MULTIPLIER, _INCREMENT, _HALF = np.uint64(6364136223846793005), np.uint64(1442695040888963407), np.uint64(32)


def first_state(rng: np.random.Generator) -> np.uint64:
    return rng.integers(2**64, dtype=np.uint64)


@inline
def random_index(state: np.uint64, count: int) -> tuple[int, np.uint64]:
    """An index below `count`, and the next state."""
    state = state * _MULTIPLIER + _INCREMENT
    return as_index(((state >> _HALF) * np.uint64(count)) >> _HALF), state

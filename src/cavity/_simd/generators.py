"""Steps of random number generators, with a generator in each SIMD lane."""

from cavity._core.jit import inline
from cavity._simd.vectors import Vector

Xoshiro = tuple[Vector, Vector, Vector, Vector]


@inline
def xoshiro(state: Xoshiro) -> Xoshiro:
    """The next state of Blackman and Vigna's xoshiro256."""
    a, b, c, d = state
    c, d = c ^ a, d ^ b
    return a ^ d, b ^ c, c ^ b << 17, d << 45 | d >> 19


@inline
def xorshift(seeds: Vector) -> Vector:
    """Marsaglia's 32-bit xorshift."""
    seeds ^= seeds << 13
    seeds ^= seeds >> 17
    return seeds ^ (seeds << 5)

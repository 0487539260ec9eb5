"""What the kernels of a user's kind of factor are written with.

`Family` collects them, and `inline` marks each. `zero(ring)` and `one(ring)` are the weights 0 and 1.
"""

from cavity._core.jit import inline
from cavity._simd.lanes import one, zero
from cavity.factors.family import Family

__all__ = ["Family", "inline", "one", "zero"]

"""Whether faults that are sums of simpler ones, as Y is of X and Z, may be decoded through those parts."""

from typing import Any

import numpy as np

# A decoder that works on the parts is misled by a fault that is this much likelier than any of them. It bears with
# such faults up to the second number, as a share of all the probability.
_LIKELIER, _SHARE = 1.4, 0.25


def parts_mislead(composite: Any, likeliest_part: Any, total: Any) -> Any:
    """From the probabilities of the composite faults and their parts, along the last axis, and that of all faults."""
    return np.sum(composite, axis=-1, where=composite > _LIKELIER * likeliest_part) > _SHARE * total

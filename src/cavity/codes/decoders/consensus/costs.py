"""A frame's LLRs as costs of departing from the likelier value of each fault."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cavity._core.arrays import Floats, Ints
from cavity._core.jit import as_index, inline, separate
from cavity.codes.decoders.consensus.splitting import SplitCode
from cavity.codes.decoders.subsets import Subset, clear, new_subset, toggle

Shorts = NDArray[np.int16]

# The rounded cost of a known bit. A bit's messages add up to less, so that twice this bounds every 16-bit number.
KNOWN = 16_000
# The typical cost is rounded to this many units, where the degrees allow it, and the dearest to 8 times as many.
_UNITS = 256
# No probability has a larger |LLR|. Such a cost says "nearly known", and is left out of the typical one.
_OUTLIER = 1000.0
# Costs stop at this many times the typical one, so that adding one and taking it away again loses few digits.
_DEAREST = 1e6


class Costs(NamedTuple):
    """`exact` is each bit's |LLR|, and `savings` what each pair of partners costs less than its two bits.

    Min-sum works on `rounded` and `rounded_pairs`. A bit can lower a partner's cost only when its checks' messages
    add up to less than its `reach`. `typical` has the geometric mean of the costs, and `units` that rounded, and the
    largest message. `guess` holds the faults that are likelier than not.
    """

    exact: Floats
    savings: Floats
    rounded: Shorts
    rounded_pairs: Shorts
    reach: Shorts
    typical: Floats
    units: Ints
    guess: Subset


def new_costs(code: SplitCode) -> Costs:
    n, pairs = len(code.faults), len(code.pair_faults)
    largest = max(KNOWN // int(np.diff(code.columns.starts).max(initial=4) + 1), 4)
    rounded = np.zeros(n, np.int16), np.zeros(pairs, np.int16), np.zeros(n, np.int16)
    units, guess = np.array([min(_UNITS, largest // 4), largest]), new_subset(len(code.whole.starts) - 1)
    return Costs(np.zeros(n), np.zeros(pairs), *rounded, np.ones(1), units, guess)


@separate
def set_costs(code: SplitCode, llrs: Floats, costs: Costs) -> None:
    clear(costs.guess)
    for f in range(len(llrs)):
        if llrs[f] < 0:
            toggle(costs.guess, f)
    costs.typical[0] = typical = _typical(code, llrs, _OUTLIER) or _typical(code, llrs, math.inf) or 1.0
    for j in range(len(code.faults)):
        costs.exact[j] = _cost(llrs[code.faults[j]], typical)
        costs.rounded[j] = _rounded(costs.exact[j] / typical, costs.units[0])
    for j in range(len(code.faults)):
        reach = -2 * KNOWN
        for e in range(code.partners.starts[j], code.partners.starts[j + 1]):
            partner, cost = as_index(code.partners.columns[e]), _cost(llrs[code.pair_faults[e]], typical)
            costs.savings[e] = costs.exact[j] + costs.exact[partner] - cost if cost < math.inf else -math.inf
            costs.rounded_pairs[e] = _rounded(cost / typical, costs.units[0])
            reach = max(reach, costs.rounded[partner] - costs.rounded_pairs[e])
        costs.reach[j] = reach


@inline
def _typical(code: SplitCode, llrs: Floats, limit: float) -> float:
    """The geometric mean of the costs between 0 and `limit`, kept far from overflow, or 0 if there are none."""
    logs, count = 0.0, 0
    for f in code.faults:
        if 0 < abs(llrs[f]) < limit:
            logs, count = logs + math.log(abs(llrs[f])), count + 1
    return math.exp(min(logs / count, 600.0)) if count else 0.0


@inline
def _cost(llr: float, typical: float) -> float:
    return math.inf if abs(llr) == math.inf else min(abs(llr), _DEAREST * typical)


@inline
def _rounded(ratio: float, units: int) -> Any:
    # An erased bit costs one unit, since messages of zero would carry no sign.
    return KNOWN if ratio == math.inf else int(min(ratio, 8.0) * units) + 1

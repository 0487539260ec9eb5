"""The part of the code that min-sum works on, which grows from a shot's fired checks.

A bit whose checks are all quiet is far from flipping, and tells them nothing. So a bit joins only when one of its
checks is *opened*: because it fired, or because some member fails it.
"""

from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Indices, Ints
from cavity._core.jit import as_index, inline
from cavity.codes.decoders.consensus.splitting import SplitCode
from cavity.codes.decoders.subsets import Subset, clear, new_subset, toggle
from cavity.structure.gf2.rows import Bits, Places


class Region(NamedTuple):
    """A check's first `degrees` places in `edges` hold its bits that have joined. The first `swept` have messages."""

    bits: Subset
    opened: Bits
    edges: Places
    degrees: Indices
    swept: Indices
    edge_count: Ints


def new_region(code: SplitCode) -> Region:
    m, edges = len(code.order), np.zeros(len(code.rows.columns), np.uint32)
    counts = np.zeros(m, np.int32), np.zeros(m, np.int32), np.zeros(1, np.int64)
    return Region(new_subset(len(code.faults)), np.zeros(m, np.uint8), edges, *counts)


@inline
def close_all(region: Region) -> None:
    clear(region.bits)
    region.edge_count[0] = 0
    for check in range(len(region.opened)):
        region.opened[check] = region.degrees[check] = region.swept[check] = 0


@inline
def open_check(code: SplitCode, region: Region, check: int) -> None:
    region.opened[check] = 1
    for e in range(code.rows.starts[check], code.rows.starts[check + 1]):
        j = as_index(code.rows.columns[e])
        if not region.bits.state[j]:
            toggle(region.bits, j)
            region.edge_count[0] += code.columns.starts[j + 1] - code.columns.starts[j]
            for own in range(code.columns.starts[j], code.columns.starts[j + 1]):
                other = code.columns.columns[own]
                region.edges[code.rows.starts[other] + region.degrees[other]] = j
                region.degrees[other] += 1

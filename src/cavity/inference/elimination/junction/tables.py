"""Factors of every kind as small tables in flat arrays."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Bools, Floats, Indices, Ints
from cavity.factors.block import TABLE, Block, Piece
from cavity.structure.graph import FactorGraph

# A structured factor on more bits becomes a chain of small tables.
_WIDEST_TABLE = 6


class Tables(NamedTuple):
    """Table a is on `members[starts[a] : starts[a + 1]]`, and its log weights begin at `logs[firsts[a]]`."""

    starts: Ints
    members: Indices
    firsts: Ints
    logs: Floats
    has_zeros: Bools

    @property
    def size(self) -> int:
        return len(self.firsts)


def flatten(pieces: Sequence[Piece]) -> Tables:
    rows, arities, sizes, own = (
        np.array([(len(s), s.shape[1], t.size // len(t), len(t) > 1) for s, t in pieces], dtype=np.int64)
        .reshape(-1, 4)
        .T
    )
    logs = np.concatenate([np.empty(0), *(tables for _, tables in pieces)], axis=None)
    # Factors that share a table all point at one copy of it.
    steps = np.repeat(sizes * own, rows)
    steps[np.cumsum(rows) - 1] = sizes
    firsts = np.cumsum(steps) - steps
    starts = np.append(0, np.cumsum(np.repeat(arities, rows)))
    members = np.concatenate([np.empty(0, np.int32), *(scopes for scopes, _ in pieces)], axis=None, dtype=np.int32)
    lowest = np.minimum.reduceat(logs, firsts[steps > 0]) if len(firsts) else logs
    return Tables(starts, members, firsts, logs, (lowest == -np.inf)[np.cumsum(steps > 0) - (steps > 0)])


def tabulate(graph: FactorGraph) -> tuple[Tables, Indices]:
    """Return the message-passing factors, and the cardinalities with any bits that chains have added."""
    pieces: list[Piece] = []
    size = graph.size
    for block in graph.groups:
        if is_chained(block):
            carries = np.arange(size, size := size + len(block) * (block.arity - 2), dtype=np.int32)
            pieces += block.links(carries.reshape(len(block), -1)) or []
        else:
            pieces.append((block.scopes, block.log_tables()))
    return flatten(pieces), np.append(graph.cardinalities, np.full(size - graph.size, 2, dtype=np.int32))


def total_entries(graph: FactorGraph) -> float:
    """How many table entries all the message-passing factors turn into."""
    return sum(len(group) * entries_each(group) for group in graph.groups)


def total_members(graph: FactorGraph) -> int:
    """The sum of those tables' arities."""
    return sum(len(group) * group.arity * (3 if is_chained(group) else 1) for group in graph.groups)


def entries_each(block: Block) -> float:
    """How many table entries one of a block's factors turns into."""
    return 8.0 * block.arity if is_chained(block) else math.prod(map(float, block.shape))


def is_chained(block: Block) -> bool:
    return block.family != TABLE and block.arity > _WIDEST_TABLE

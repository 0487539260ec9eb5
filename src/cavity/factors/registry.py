"""Which kernels a model is compiled with, and the form in which the engines get each block."""

import math
from collections.abc import Sequence

from cavity.factors.block import Block
from cavity.factors.clause import Clause
from cavity.factors.conformance import check_kernels
from cavity.factors.count import Count
from cavity.factors.distance import Distance
from cavity.factors.even_odd import EvenOdd
from cavity.factors.family import Family
from cavity.factors.parity import Parity
from cavity.factors.potts import Potts
from cavity.factors.table import Table

# These are always compiled together, so that warming up covers every mixture of them. Any other family is compiled
# only for the models that have it.
COMMON = tuple(kind.family for kind in (Table, EvenOdd, Clause, Potts) if kind.family is not None)

# The kinds that plain tables are held against, in this order.
RECOGNISED: tuple[type[Block], ...] = (Clause, Parity, Count, Potts, Distance)

# A form that cannot serve every question gives way to tables of this many entries each, or of the second in all.
_SMALL_TABLE, _SMALL_TOTAL = 1 << 11, 1 << 18
# A question that needs their tables gets up to this many entries in all.
_LARGEST_TOTAL = 1 << 24


def families_of(blocks: Sequence[Block]) -> tuple[Family, ...]:
    """The families to compile for some blocks, in an order that is the same in every process."""
    others = {block.family for block in blocks if block.family is not None and block.family not in COMMON}
    return COMMON + tuple(sorted(others, key=lambda family: family.key))


def for_engines(blocks: Sequence[Block]) -> tuple[Block, ...]:
    """Each block in its own form if the engines can use that, and else as tables."""
    forms, limited, checked = list(blocks), [], set()
    for number, block in enumerate(blocks):
        # The test suite holds the package's own kinds against their tables.
        ours = type(block).potential_index.__module__.startswith("cavity.")
        if (ours and block.family in COMMON) or not len(block):
            continue
        if block.arity < 2 or not block.has_potentials or (block.family is None and block.helper_states is None):
            forms[number] = as_table(block)
        elif block.family is None or block.sums_only:
            limited.append((math.prod(block.shape), number))
        elif not ours and (len(block.parameters) > 1 or block.form not in checked):
            check_kernels(block, block.family)
            checked.add(block.form)
    total = 0
    for size, number in sorted(limited):
        total += size * len(blocks[number]) * (size > _SMALL_TABLE)
        if total <= _SMALL_TOTAL:
            forms[number] = as_table(blocks[number])
    return tuple(forms)


def with_true_weights(blocks: Sequence[Block]) -> Sequence[Block]:
    """The same blocks, unless some hold only for sums at β = 1 and are not too large to become tables."""
    limited = [block for block in blocks if block.sums_only]
    if not 0 < sum(math.prod(block.shape) * len(block) for block in limited) <= _LARGEST_TOTAL:
        return blocks
    return [as_table(block) if block.sums_only else block for block in blocks]


def as_table(block: Block) -> Table:
    """The same placed factors as full tables."""
    tables = block.log_tables() if block.has_potentials else block.log_potentials
    return Table.unchecked(block.scopes, block.shape, tables.reshape(len(tables), math.prod(block.shape)))

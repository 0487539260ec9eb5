"""Recognising a Bayesian network in a model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cavity._core.arrays import Floats
from cavity.factors.table import Table
from cavity.models.model import Model

# A row this near 1 is taken as rounded, whatever its digits. The last term lets in 0.666 + 0.333.
ROUNDING = 1e-3 + 1e-12
# What summing in floats can leave. Such rows stay untouched, so that a round trip keeps every bit.
_FLOAT_NOISE = 1e-14
_COARSEST_ROUNDING = 0.05


class Conditional(NamedTuple):
    """P(variable | parents): the parents' positions, and a table with an axis for each and then the variable's."""

    parents: tuple[int, ...]
    table: Floats


def conditional_tables(model: Model, *, tol: float = 1e-12) -> list[Conditional] | None:
    """Each variable's parents and table, by position, or None if the model is no Bayesian network.

    In one, each variable is last in exactly one table, every row sums to 1 within `tol`, and no variable is its
    own ancestor. `why_not_bayesian` says which of these fails.

    >>> wet = Model([2, 2], [Table([0, 1], [[0.9, 0.1], [0.2, 0.8]]), Table([0], [0.8, 0.2])])
    >>> [conditional.parents for conditional in conditional_tables(wet)]
    [(), (0,)]
    """
    found = _conditionals_or_reason(model, tol)
    return None if isinstance(found, str) else found


def why_not_bayesian(model: Model, *, tol: float = 1e-12) -> str | None:
    """The reason that `conditional_tables` gives None, or None if it does not.

    >>> why_not_bayesian(Model([2], [Table([0], [1, 2])]))
    'a row in the table of variable 0 sums to 3, not 1'
    """
    found = _conditionals_or_reason(model, tol)
    return found if isinstance(found, str) else None


def find_cycle(parents: Sequence[Sequence[int]]) -> list[int]:
    """Variables of which each is a parent of the next, and the last of the first. Empty if there are none."""
    finished = [False] * len(parents)
    for start in range(len(parents)):
        if finished[start]:
            continue
        # The way up from `start`, with the parents that each step has yet to try.
        path, untried, depths = [start], [iter(parents[start])], {start: 0}
        while path:
            parent = next(untried[-1], None)
            if parent is None:
                untried.pop()
                finished[path.pop()] = True
            elif not finished[parent]:
                if parent in depths:
                    return path[depths[parent] :][::-1]
                depths[parent] = len(path)
                path.append(parent)
                untried.append(iter(parents[parent]))
    return []


def show_cycle(cycle: list[int], names: Sequence[object]) -> str:
    shown = [repr(names[i]) for i in cycle[:10]] + ["…"] * (len(cycle) > 10)
    return " → ".join([*shown, shown[0]])


def renormalise(rows: Floats) -> tuple[int, str] | None:
    """Divide (m, q) rows by their sums, in place, or return the first that rounding cannot explain, and its fault.

    Rows of two or three decimals may be off by less than half a last digit for each entry that is not zero:
    0.33 0.33 0.33 is rounded, but 0.99 0.001 is a slip.
    """
    valid = (rows >= 0) & (rows <= 1 + _COARSEST_ROUNDING)
    if not valid.all():
        row, column = np.argwhere(~valid)[0]
        return int(row), f"holds {rows[row, column]:g}, which is not a probability"
    sums = rows.sum(axis=1)
    gaps = np.abs(sums - 1)
    if (worst := gaps.max()) > ROUNDING:
        suspects = np.flatnonzero(gaps > ROUNDING)
        coarse, allowed = rows[suspects], np.zeros(len(suspects))
        for decimals in (3, 2):
            fits = (np.abs(coarse - coarse.round(decimals)) < 1e-12).all(axis=1)
            allowed[fits] = np.count_nonzero(coarse[fits], axis=1) * 0.5 * 10.0**-decimals
        for row in suspects[gaps[suspects] > np.minimum(allowed, _COARSEST_ROUNDING) - 1e-12][:1]:
            return int(row), f"sums to {sums[row]:.6g}, not 1"
    if worst > _FLOAT_NOISE:
        rows /= np.where(gaps > _FLOAT_NOISE, sums, 1.0)[:, None]
    return None


def _conditionals_or_reason(model: Model, tol: float) -> list[Conditional] | str:
    names, tables = model.variables, list[Table]()
    for block in filter(len, model.factors):
        if not (isinstance(block, Table) and block.arity):
            return f"{block!r} is not a table of conditional probabilities"
        tables.append(block)
    if not tables:
        return "it has no tables"
    counts = np.bincount(np.concatenate([block.scopes[:, -1] for block in tables]), minlength=len(names))
    for i in np.flatnonzero(counts != 1)[:1]:
        return f"variable {names[i]!r} is the last variable of {counts[i]} tables, not of one"

    found: dict[int, Conditional] = {}
    for block in tables:
        values = block.values
        with np.errstate(over="ignore"):
            sums = values.sum(axis=-1).reshape(len(values), -1)
        if (wrong := np.abs(sums - 1) > tol).any():
            a, row = np.argwhere(wrong)[0]
            return f"a row in the table of variable {names[block.scopes[a, -1]]!r} sums to {sums[a, row]:.15g}, not 1"
        for a, (*parents, child) in enumerate(block.scopes.tolist()):
            found[child] = Conditional(tuple(parents), values[a % len(values)])
    conditionals = [found[i] for i in range(len(names))]
    if cycle := find_cycle([conditional.parents for conditional in conditionals]):
        return f"its parents form a cycle: {show_cycle(cycle, names)}"
    return conditionals

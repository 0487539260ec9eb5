"""Rows of evidence, from dicts or a DataFrame, as one matrix of state indices."""

from collections.abc import Hashable, Iterable, Mapping
from numbers import Number
from typing import Any

import numpy as np

from cavity._core.arrays import Indices
from cavity._core.labelled import is_gap
from cavity.models.model import Model

_READ_AS_NAN = {"NA", "N/A", "n/a", "<NA>", "#N/A", "#NA", "NaN", "nan", "None", "NULL", "null"}


def observed_matrix(model: Model, rows: Any) -> Indices:
    """Return (variables, rows) state indices, with -1 where a variable is unobserved."""
    if hasattr(rows, "columns") and hasattr(rows, "iloc"):
        return _from_frame(model, rows)
    if isinstance(rows, Mapping | str) or not isinstance(rows, Iterable):
        raise TypeError(f"rows must be a list of dicts or a DataFrame, not a {type(rows).__name__}")
    rows = list(rows)
    # Looking a pair up in the model is slow, and rows repeat few pairs. The types keep True apart from 1.
    known: dict[tuple[Any, ...], int] = {}
    cells, codes = [], []
    for number, row in enumerate(rows):
        if not hasattr(row, "items"):
            raise TypeError(f"rows[{number}] must map variables to states, not be a {type(row).__name__}")
        for variable, state in row.items():
            key = (variable, state, variable.__class__, state.__class__)
            try:
                codes.append(known[key])
            except (KeyError, TypeError):
                cells.append(_cell(model, variable, state, number))
                codes.append(known.setdefault(key, len(cells) - 1))
    observed = np.full((len(model.cardinalities), len(rows)), -1, dtype=np.int32)
    positions, states = np.array(cells, dtype=np.int32).reshape(-1, 2)[np.array(codes, dtype=np.int64)].T
    observed[positions, np.repeat(np.arange(len(rows)), [len(row) for row in rows])] = states
    return observed


def _from_frame(model: Model, frame: Any) -> Indices:
    observed, seen = np.full((len(model.cardinalities), len(frame)), -1, dtype=np.int32), set[int]()
    for number, variable in enumerate(frame.columns):
        position = _cell(model, variable, None, None)[0]
        if position in seen:
            raise ValueError(f"rows has two columns for variable {variable!r}")
        seen.add(position)
        codes, values = frame.iloc[:, number].factorize()
        firsts = np.unique(codes, return_index=True)[1][-len(values) :].tolist()
        states = [_cell(model, variable, value, first)[1] for value, first in zip(values, firsts, strict=False)]
        if (codes < 0).any():
            _require_gaps_meant(model, position, states)
        observed[position] = np.array([*states, -1])[codes]
    return observed


def _require_gaps_meant(model: Model, position: int, present: list[int]) -> None:
    """A column with NaN may have held a state such as "None", unless such a name is still there to be seen."""
    names = model.states_at(position)
    lost = [number for number, name in enumerate(() if isinstance(names, range) else names) if name in _READ_AS_NAN]
    if lost and set(present).isdisjoint([*lost, -1]):
        raise ValueError(
            f"rows has NaN for variable {model.variables[position]!r}, which may be its state {names[lost[0]]!r} as "
            "pandas reads it; read the file with keep_default_na=False, or mark true gaps with fillna('')"
        )


def _cell(model: Model, variable: Hashable, state: Any, row: int | None) -> tuple[int, int]:
    try:
        position = model.index(variable)
        if is_gap(state) and not (isinstance(state, str) and state in model.states_at(position)):
            return position, -1
        return position, model.state_index(variable, state)
    except ValueError as error:
        hint = " (pandas turns names into numbers unless it reads with dtype=str)" * isinstance(
            state, Number | np.bool_
        )
        raise ValueError(f"rows{'' if row is None else f'[{row}]'}: {error}{hint}") from None

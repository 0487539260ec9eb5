"""Which picture to draw, and of which variables. This is cheap, so a refusal can come before any inference."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from cavity._core.arrays import Ints, whole_number
from cavity._core.errors import TooLargeError
from cavity.models.bayesian import ROUNDING, conditional_tables, why_not_bayesian
from cavity.models.model import Model
from cavity.plot.terms import drawn_rows

Kind = Literal["interaction", "factor", "lattice", "bayesian"]

MOST_VARIABLES, MOST_LINES = 5_000, 30_000
# A lattice of up to this many sites has room for every bond.
_MOST_SITES_WITH_BONDS = 1_024


@dataclass(frozen=True)
class View:
    """`shown` lists the positions of the variables drawn. `places` is its inverse, with -1 for the others."""

    model: Model
    kind: Kind
    shown: Ints
    places: Ints
    shape: tuple[int, int] | None

    @property
    def caption(self) -> str:
        total, drawn = len(self.places), len(self.shown)
        if drawn < total:
            return f"{drawn:,} of {total:,} variables"
        return "{:,} × {:,} sites".format(*self.shape) if self.shape else f"{total:,} variable{'s' * (total != 1)}"


def choose_view(
    model: Model,
    *,
    kind: Kind | None = None,
    variables: Iterable[Hashable] | None = None,
    radius: int = 0,
    shape: tuple[int, int] | None = None,
    placed: bool = False,
) -> View:
    """Check the options of `draw`. `placed` says that the user gave positions."""
    if kind is not None and kind not in get_args(Kind):
        raise ValueError(f"kind must be one of {', '.join(map(repr, get_args(Kind)))}, not {kind!r}")
    size = len(model.cardinalities)
    shown = _neighbourhood(model, variables, whole_number(radius, "radius"))
    places = np.full(size, -1)
    places[shown] = np.arange(len(shown))
    if variables is not None or placed:
        if kind == "lattice" or shape is not None:
            raise ValueError("a lattice is drawn whole and on its grid, so it takes neither variables nor positions")
    elif shape is not None:
        shape = _checked_shape(shape, size)
        if kind == "bayesian":
            raise ValueError("shape does not apply to kind='bayesian'")
        kind = kind or "lattice"
    elif kind != "bayesian":
        shape = _lattice_shape(model)
        if shape and not kind and size > _MOST_SITES_WITH_BONDS:
            kind = "lattice"
    if kind == "lattice":
        if shape is None:
            raise ValueError(
                "this model's bonds are not those of a two-dimensional lattice; give shape=(rows, columns)"
            )
        return View(model, kind, shown, places, shape)

    _require_room(len(shown), MOST_VARIABLES, "variables")
    if kind == "bayesian" and (reason := why_not_bayesian(model, tol=ROUNDING)):
        raise ValueError(f"kind is 'bayesian', but the model is no Bayesian network: {reason}")
    if kind is None and conditional_tables(model, tol=ROUNDING):
        kind, shape = "bayesian", None
    scopes = [places[block.scopes] for block in model.factors]
    members = np.concatenate([[], *(np.count_nonzero(rows[drawn_rows(rows)] >= 0, axis=1) for rows in scopes)])
    kind = kind or ("factor" if members.max(initial=0) > 2 else "interaction")
    lines = {"interaction": members * (members - 1) // 2, "factor": members, "bayesian": members - 1}[kind]
    _require_room(int(lines.sum()), MOST_LINES, "lines")
    return View(model, kind, shown, places, shape)


def _require_room(needed: int, allowed: int, what: str) -> None:
    if needed > allowed:
        raise TooLargeError(
            f"this drawing needs {needed:,} {what}, but at most {allowed:,} can be read; draw a neighbourhood with "
            "variables=[name] and a small radius=, or a grid as a heat map with shape=(rows, columns) "
            "(`cavity draw` has --variable, --radius and --shape)"
        )


def _neighbourhood(model: Model, variables: Iterable[Hashable] | None, radius: int) -> Ints:
    if variables is None:
        if radius:
            raise ValueError("radius needs variables to measure from")
        return np.arange(len(model.cardinalities))
    inside = np.zeros(len(model.cardinalities), dtype=bool)
    inside[model.distinct_indices(variables, "variables")] = True
    if not inside.any():
        raise ValueError("variables is empty")
    for _ in range(radius):
        before = inside.copy()
        for block in model.factors:
            inside[block.scopes[before[block.scopes].any(axis=1)]] = True
        if np.count_nonzero(inside) > MOST_VARIABLES or np.array_equal(before, inside):
            break
    return np.flatnonzero(inside)


def _checked_shape(shape: Any, size: int) -> tuple[int, int]:
    if np.shape(shape) != (2,):
        raise ValueError(f"shape must be (rows, columns), not {shape!r}")
    rows, columns = (whole_number(side, "shape", least=1) for side in shape)
    if rows * columns != size:
        raise ValueError(f"shape has {rows} × {columns} sites, but the model has {size} variables")
    return rows, columns


def _lattice_shape(model: Model) -> tuple[int, int] | None:
    """The sides of the grid, open or periodic, whose bonds are exactly the model's pairs."""
    blocks = [block for block in model.factors if len(block) and block.arity > 1]
    if not blocks or any(block.arity > 2 for block in blocks):
        return None
    size, ends = len(model.cardinalities), np.concatenate([block.scopes for block in blocks]).T
    first, second = np.minimum(*ends), np.maximum(*ends)
    steps = second - first
    # Site 0 has up to four neighbours, and the one below it gives the length of a row.
    for columns in np.unique(second[first == 0])[:4].tolist():
        if columns < 2 or size % columns:
            continue
        column = first % columns
        across, down = (steps == 1) & (column < columns - 1), steps == columns
        wrapped = ((steps == columns - 1) & (column == 0)) | (steps == size - columns)
        found = sum(np.count_nonzero(np.bincount(first[direction])) for direction in (across, down))
        if (across | down | wrapped).all() and found == 2 * size - columns - size // columns:
            return size // columns, columns
    return None

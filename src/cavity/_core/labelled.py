"""The one way in for users' arrays. Their labels are honoured or the object is refused, and never dropped.

pandas, xarray and networkx are no dependencies, so their objects are told by what they have.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from contextlib import suppress
from itertools import chain, product
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_MOST_AXES = 64
_SCALARS = (Number, np.generic, str, bytes, type(None))


class Labels(NamedTuple):
    """Those of one axis. `default` ones are the 0, 1, 2, … that pandas gives when it is given none."""

    each: Sequence[Any]
    default: bool = False
    title: Any = None


class Axis(NamedTuple):
    """What an axis of an argument runs over. `locate` gives a label's position, or raises a ValueError.

    Entries without a label get `fill`, or are an error if that is None.
    """

    noun: str
    names: Sequence[Any]
    locate: Callable[[Any], int]
    fill: float | None = None

    def positions(self, labels: Labels, name: str) -> NDArray[np.int64]:
        if labels.default and len(labels.each) != len(self.names):
            raise ValueError(f"{name} must have an entry for each of {len(self.names)} {self.noun}s, or be a dict")
        if labels.default and self._could_be_positions(labels.each):
            return np.arange(len(self.names))
        try:
            found = [self.locate(label) for label in labels.each]
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        counts = np.bincount(np.array(found, dtype=np.int64), minlength=len(self.names))
        for twice in np.flatnonzero(counts > 1)[:1]:
            raise ValueError(f"{name} has two entries for {self.noun} {self.names[twice]!r}")
        for missing in np.flatnonzero(counts == 0)[: int(self.fill is None)]:
            raise ValueError(f"{name} has no entry for {self.noun} {self.names[missing]!r}")
        return np.array(found, dtype=np.int64)

    def fits(self, labels: Labels) -> bool:
        with suppress(ValueError):
            return self.positions(labels, "") is not None
        return False

    def _could_be_positions(self, numbers: Sequence[int]) -> bool:
        """Not if one of them is also the name of something that stands elsewhere."""
        return isinstance(self.names, range) or not any(
            isinstance(name, int | float | np.number) and name != place and 0 <= name < len(numbers)
            for place, name in enumerate(self.names)
        )


class Labelled(NamedTuple):
    """An array, and for its first axes their labels or None."""

    values: NDArray[Any]
    labels: tuple[Labels | None, ...] = ()

    @property
    def named(self) -> bool:
        """Whether any label is one that the user chose."""
        return any(labels is not None and not labels.default for labels in self.labels)

    def along(self, axes: Sequence[Axis | None], name: str) -> NDArray[Any]:
        """The values in the order of `axes`. An axis that is None goes by position, and must have no labels."""
        values = self.values
        for number, labels in enumerate(self.labels):
            axis = axes[number] if number < len(axes) else None
            if labels is None or (axis is None and labels.default):
                continue
            if axis is None:
                raise TypeError(
                    f"{name} goes by position, but has the labels {_shown(labels.each)}; "
                    "if its entries are in the right order, pass them as a list or with .to_numpy()"
                )
            places, shape = axis.positions(labels, name), list(values.shape)
            shape[number] = len(axis.names)
            ordered = np.full(shape, axis.fill or 0).astype(values.dtype)
            np.moveaxis(ordered, number, 0)[places] = np.moveaxis(values, number, 0)
            values = ordered
        return values

    def facing(self, fits: Callable[[Labels, Labels], bool], name: str) -> "Labelled":
        """A matrix, turned over if its labels only make sense that way. `fits` judges those of rows and columns."""
        if self.values.ndim != 2 or not self.named or len(self.labels) != 2:
            return self
        first, second = (
            own or Labels(range(size), True) for own, size in zip(self.labels, self.values.shape, strict=True)
        )
        straight, turned = fits(first, second), fits(second, first)
        if straight and turned and first.default:
            raise ValueError(f"the columns of {name} could be variables or states; pass a dict, or label its rows too")
        return Labelled(self.values.T, self.labels[::-1]) if turned and not straight else self

    def unstacked(self, name: str) -> "Labelled":
        """A vector whose labels are tuples, as an array with an axis for each place in them."""
        (labels,) = self.labels
        assert labels is not None
        levels = [list(dict.fromkeys(level)) for level in zip(*labels.each, strict=True)]
        values = self.along([axis_of(list(product(*levels)), "combination", name)], name)
        titles = labels.title if isinstance(labels.title, tuple) else [None] * len(levels)
        inner = tuple(Labels(level, False, title) for level, title in zip(levels, titles, strict=True))
        return Labelled(values.reshape([len(level) for level in levels]), inner)


def plain_array(value: Any, name: str) -> NDArray[Any]:
    """An argument that goes by position alone. The result may share its memory."""
    return value if type(value) is np.ndarray else labelled(value, name).along((), name)


def labelled(value: Any, name: str) -> Labelled:
    """Take apart an array, a Series, a DataFrame, a DataArray, or lists and dicts of those or of numbers."""
    if _is_unlabelled(value):
        return Labelled(_array(value, name))
    if is_graph_view(value) or isinstance(value, AbstractSet):
        raise TypeError(f"{name} must be an array, not a {type(value).__name__}")
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; give them values with .filled(), or leave them out")
    if isinstance(value, Mapping):
        return _stacked(list(value.values()), Labels(list(value)), name)
    if isinstance(value, Sequence) and not isinstance(value, memoryview):
        return _stacked(list(value), None, name)
    if hasattr(value, "iloc"):
        return Labelled(
            np.asarray(value),
            tuple(
                _index_labels(index, tuple(index.names) if index.nlevels > 1 else index.name) for index in value.axes
            ),
        )
    if hasattr(value, "dims") and hasattr(value, "get_index"):
        return Labelled(np.asarray(value), tuple(_index_labels(value.get_index(dim), dim) for dim in value.dims))
    if columns := getattr(value, "column_names", None) or getattr(value, "columns", None):
        return Labelled(_array(value, name), (None, Labels(list(columns))))
    return Labelled(_array(value, name))


def listed(value: Any, name: str, what: str) -> list[Any]:
    """The items of an argument that lists names, in their order. `what` says what they should be."""
    if isinstance(value, list | tuple | range):
        return list(value)
    if is_graph_view(value):
        # Any other view carries more than its nodes or its pairs of them.
        ordered = type(value).__name__ in ("NodeView", "EdgeView", "OutEdgeView", "InEdgeView")
    else:
        ordered = isinstance(value, Iterable) and not isinstance(value, str | bytes | set | frozenset | Mapping)
    if not ordered:
        raise TypeError(f"{name} must be {what}, not {value!r:.80}")
    return list(plain_array(value, name).tolist() if hasattr(value, "__array__") else value)


def series_as_dict(value: Any, name: str) -> Any:
    """A Series with labels as a dict, for an argument that takes one. Anything else is left as it is."""
    if not (hasattr(value, "iloc") and value.ndim == 1 and labelled(value, name).named):
        return value
    return dict(zip(axis_of(list(value.index), "label", name).names, value, strict=True))


def integers(array: NDArray[Any]) -> NDArray[Any]:
    """Floats as integers if all are whole, as they are in a column with gaps. Anything else is left as it is."""
    whole = array.dtype.kind == "f" and bool((np.abs(array.astype(np.float64)) < 2**53).all() and not (array % 1).any())
    return array.astype(np.int64) if whole else array


def is_gap(cell: Any) -> bool:
    """Whether a cell of a table is empty."""
    if isinstance(cell, str):
        return not cell.strip()
    return (
        cell is None or type(cell).__name__ == "NAType" or (isinstance(cell, float | np.floating) and math.isnan(cell))
    )


def is_graph_view(value: object) -> bool:
    return type(value).__module__.startswith("networkx.")


def _is_unlabelled(value: Any) -> bool:
    """Whether this is numbers or plain arrays, in lists to any depth. It takes a level at a time, for speed."""
    level = [value]
    for _ in range(_MOST_AXES):
        kinds = set(map(type, level))
        if not kinds or not kinds <= {list, tuple}:
            return all(kind in (np.ndarray, range) or issubclass(kind, _SCALARS) for kind in kinds)
        level = list(chain.from_iterable(level))
    return True


def _array(value: Any, name: str) -> NDArray[Any]:
    try:
        return np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} has rows of unequal length") from None


def _index_labels(index: Any, title: Any) -> Labels:
    default = index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))
    return Labels(range(len(index)), True, title) if default or not len(index) else Labels(list(index), False, title)


def _stacked(items: list[Any], labels: Labels | None, name: str) -> Labelled:
    """Stack rows that may have labels of their own, in the order of the first row's."""
    if _is_unlabelled(items):
        return Labelled(_array(items, name), (labels,))
    places = [f"{name}[{label!r}]" for label in (range(len(items)) if labels is None else labels.each)]
    rows = [labelled(item, place) for item, place in zip(items, places, strict=True)]
    if not any(row.named for row in rows):
        return Labelled(_array([row.values for row in rows], name), (labels, *max((r.labels for r in rows), key=len)))
    inner = next(row.labels for row in rows if row.named)
    axes = [None if own is None else axis_of(own.each, "label", name) for own in inner]
    for row, place in zip(rows, places, strict=True):
        if [own is None for own in row.labels] != [own is None for own in inner]:
            raise ValueError(f"{place} must have labels, as other rows of {name} do")
    values = [row.along(axes, place) for row, place in zip(rows, places, strict=True)]
    return Labelled(_array(values, name), (labels, *inner))


def axis_of(names: Sequence[Any], noun: str, owner: str) -> Axis:
    """An axis whose labels are just these names, which belong to the argument `owner`."""
    places = {label: place for place, label in enumerate(names)}
    if len(places) < len(names):
        raise ValueError(f"{owner} has the {noun} {Counter(names).most_common(1)[0][0]!r} twice")

    def locate(label: Any) -> int:
        if label not in places:
            raise ValueError(f"{label!r} is no {noun} of {owner}, which has {_shown(names)}")
        return places[label]

    return Axis(noun, names, locate)


def _shown(labels: Sequence[Any]) -> str:
    return ", ".join(map(repr, labels[:4])) + ", …" * (len(labels) > 4)

"""What every kind of factor has in common."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cavity._core.arrays import Floats, Indices, Ints, frozen
from cavity._core.job import Job
from cavity._core.labelled import Axis, listed, plain_array
from cavity.factors.mass import Mass

# The kernels that a block can be dispatched to.
TABLE, EVEN_ODD, POTTS, CLAUSE = range(4)

# (m, k) scopes, with m log tables or one.
Piece = tuple[Indices, Floats]
# Bases (m,) or (1,), strides (m, k) or (k,), and tables (m, length) or (1, length).
Lookup = tuple[Ints, Ints, Floats]


class Block(ABC):
    """m factors of one kind, each on k variables.

    A factor takes a few distinct values, its *levels*: one per entry for a table, even and odd for a parity
    check or an Ising term, unequal and equal for a Potts bond. `log_levels` has a row for each factor, or
    one row that all share. The cost of a factor follows its levels and its arity, never its full table.

    A block made by the user holds variables as given. A model's own blocks hold their positions.
    """

    family: ClassVar[int]

    scopes: NDArray[Any]
    shape: tuple[int, ...]
    log_levels: Floats
    positional = False

    def _define(self, **fields: Any) -> None:
        self.__dict__.update({k: frozen(v) if isinstance(v, np.ndarray) else v for k, v in fields.items()})

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("factors are immutable")

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._define(**state)

    def __len__(self) -> int:
        return len(self.scopes)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self)} × {self.arity} variables>"

    @property
    def arity(self) -> int:
        return int(self.scopes.shape[1])

    @property
    def shared(self) -> bool:
        return len(self.log_levels) != len(self)

    @cached_property
    def largest_level(self) -> float:
        return float(self.log_levels.max(initial=-np.inf))

    def placed(self, scopes: Indices, cardinalities: Indices) -> Self:
        """Return this block with its variables' positions in a model."""
        block = copy.copy(self)
        block._define(scopes=scopes, positional=True)
        return block

    def in_order_of(self, states_of: Callable[[int], Axis], name: str) -> Self:
        """This placed block, with any parameters that were given by state in the order of its variables' states."""
        return self

    @classmethod
    def unchecked(cls, scopes: Indices, shape: tuple[int, ...], log_levels: Floats) -> Self:
        """Make a block from parts that are already checked."""
        block = cls.__new__(cls)
        block._define(scopes=scopes, shape=shape, log_levels=log_levels, positional=True)
        return block

    def levels_of(self, rows: slice | Ints) -> Floats:
        """The log levels of some factors: a row for each, or the one shared row."""
        return self.log_levels if self.shared else self.log_levels[rows]

    def take(self, rows: slice | Ints) -> Self:
        return self.unchecked(self.scopes[rows], self.shape, self.levels_of(rows))

    def log_weights(self, states: NDArray[Any]) -> Floats:
        """ln ψ of each factor, given (..., m, k) states of its variables."""
        rows = 0 if self.shared else np.arange(len(self))
        return np.asarray(self.log_levels[rows, self.level(states)])

    def log_tables(self) -> Floats:
        """The same factors as full tables: (m, *shape), or (1, *shape) if they share one."""
        self._reserve_tables()
        states = np.moveaxis(np.indices(self.shape, dtype=np.int32), 0, -1)
        return np.asarray(self.log_levels[:, self.level(states)])

    @property
    def table_bytes(self) -> int:
        """What `log_tables` takes."""
        return math.prod(self.shape) * (8 * len(self.log_levels) + 4 * self.arity + 16)

    def reserve_beliefs(self, job: Job) -> None:
        """Refuse to find these factors' beliefs if that would take more than a job's memory."""
        size = 32 * len(self) * math.prod(self.shape) + self.table_bytes
        job.reserve(size, f"finding the beliefs of {self!r}", "ask for joint() of fewer variables")

    def _reserve_tables(self) -> None:
        Job().reserve(self.table_bytes, f"expanding {self!r} into tables", "keep the factors in their own form")

    @abstractmethod
    def level(self, states: NDArray[Any]) -> Ints:
        """The level that (..., k) states select. This defines the kind."""

    @abstractmethod
    def level_masses(self, log_cavities: list[Floats]) -> Mass:
        """For each level and factor, the states at that level under independent (q, m) log weights."""

    @abstractmethod
    def lookup(self) -> Lookup:
        """The same factors as ln ψ = table[base + Σ strides × states], with a table as short as the kind allows."""

    def links(self, carries: Indices) -> list[Piece] | None:
        """The same factors as chains of small tables, or None if the kind has no such form.

        `carries` is (m, k - 2) new bits. They are functions of the factor's own variables, so they add no state.
        """
        return None


def scope_array(scopes: ArrayLike | Iterable[Any], name: str = "scopes") -> NDArray[Any]:
    """Return one scope or many as an (m, k) array of integers or of names."""
    is_array = hasattr(scopes, "__array__") and isinstance(scopes, Iterable) and not isinstance(scopes, str)
    if is_array and (array := plain_array(scopes, name)).dtype != object:
        if array.ndim not in (1, 2):
            raise ValueError(f"{name} must have shape (k,) or (m, k), not {array.shape}")
        return np.array(array, order="C", ndmin=2)

    items = listed(scopes, name, "a list of variables, or an (m, k) array of them")
    nested = bool(items) and all(isinstance(item, list | tuple | range | np.ndarray) for item in items)
    rows: list[Any] = items if nested else [items]
    for number, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ValueError(
                f"{name}[{number}] has {len(row)} variables, but {name}[0] has {len(rows[0])}; "
                "use one block for each arity"
            )
    flat = [variable for row in rows for variable in row]
    kinds = set(map(type, flat))
    if not all(issubclass(kind, Hashable) for kind in kinds):
        raise TypeError(f"{name} must hold variables: indices or hashable names")
    integers = all(kind is int or issubclass(kind, np.integer) for kind in kinds)
    dtype = np.int64 if integers and max(map(abs, flat), default=0) < 2**63 else object
    return np.fromiter(flat, dtype=dtype, count=len(flat)).reshape(len(rows), len(rows[0]))


def one_or_each(values: NDArray[Any], count: int, name: str) -> NDArray[Any]:
    """Check that a parameter is one number or one for each factor, and return it as a vector."""
    if values.shape not in ((), (count,)):
        raise ValueError(f"{name} must be one number or {count} numbers, not an array of shape {values.shape}")
    return values.reshape(-1)

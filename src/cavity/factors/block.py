"""What every kind of factor has in common."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate, chain, repeat
from operator import mul
from typing import Any, ClassVar, NoReturn, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cavity._core.arrays import LARGEST_LOG, Bools, Floats, Indices, Ints, frozen, real_array, require
from cavity._core.budget import Budget, ranges
from cavity._core.labelled import Axis, listed, plain_array
from cavity.factors.family import Family
from cavity.factors.mass import Mass, outer_sum

# (m, k) scopes, with m log tables or one.
Piece = tuple[Indices, Floats]
# Bases (m,) or (1,), strides (m, k) or (k,), and tables (m, length) or (1, length).
Lookup = tuple[Ints, Ints, Floats]

# Tables are made from about this many states of variables at a time.
_BATCH = 1 << 22


class Block:
    """m factors of one kind, each on k variables. Subclass it to add a kind.

    A kind gives its value in one of two ways. It defines `log_weights`. Or, if a factor takes only a few distinct
    values, its tied *potentials*, it passes `log_potentials` and defines `potential_index`. Such a kind may also give
    kernels (`family`) and a decomposition (`helper_states` and `links`). What it leaves out comes from its table.

    Parameters
    ----------
    scopes : (k,) or (m, k) array of variables
        The variables of each factor. A model's own blocks hold their positions.
    log_potentials : (potentials,) or (m, potentials) array, optional
        The distinct values of ln ψ, for all factors or for each. A zero is -inf.
    **parameters : numbers or arrays
        Each is one number, or has a first axis of length 1 or m. It becomes an attribute with such an axis.

    Attributes
    ----------
    states : int or None
        Set it in the class if every variable must have this many states.
    shape : tuple of int
        The number of states at each place of a scope, which the model supplies.

    Examples
    --------
    >>> from cavity import Model
    >>> class Ordered(Block):
    ...     def log_weights(self, states):
    ...         return -self.penalty * (states[..., 0] > states[..., 1])
    >>> Model([3, 3], [Ordered([0, 1], penalty=2.0)]).log_weight([2, 1])
    -2.0
    """

    states: ClassVar[int | None] = None
    family: ClassVar[Family | None] = None
    # Whether the potentials are the entries of the full table.
    dense: ClassVar[bool] = False
    # Whether the kernels and the decomposition hold only for sums at β = 1.
    sums_only: ClassVar[bool] = False
    # Whether `sorted_by` may put a factor's variables in any order.
    exchangeable: ClassVar[bool] = False
    # Whether it has weights to fit, as a hard constraint has not.
    weighted: ClassVar[bool] = True
    # Whether every entry of its `links` is 0, -inf or one of its log potentials, whatever values those have.
    plain_links: ClassVar[bool] = False
    # The attributes that hold one value for the whole block.
    constants: ClassVar[tuple[str, ...]] = ()

    scopes: NDArray[Any]
    shape: tuple[int, ...]
    positional = False
    # Whether the parameters were given with no axis over the factors. None stands for `shared`.
    single: bool | None = None
    # The attributes that have a row for each factor, or else all have one row that the factors share.
    parameters: tuple[str, ...] = ("log_potentials",)

    def __init_subclass__(cls) -> None:
        if "log_weights" in vars(cls) and "family" not in vars(cls) and cls.family is not None:
            raise TypeError(
                f"{cls.__name__} inherits kernels that would ignore its log_weights; subclass Block instead"
            )

    def __init__(
        self, scopes: ArrayLike | Iterable[Any], log_potentials: ArrayLike | None = None, **parameters: ArrayLike
    ) -> None:
        scopes, kind = scope_array(scopes), type(self)
        if log_potentials is None and kind.log_weights is Block.log_weights:
            raise TypeError(
                f"{kind.__name__} has no value: define log_weights, or pass log_potentials and define potential_index"
            )
        if log_potentials is not None and kind.log_weights is not Block.log_weights and not self.sums_only:
            raise TypeError(f"{kind.__name__} has two values: define log_weights or pass log_potentials, but not both")
        if log_potentials is None and (self.family is not None or kind.links is not Block.links):
            raise TypeError(
                f"{kind.__name__} has kernels or links, so it must pass log_potentials and define potential_index"
            )
        for name in parameters.keys() & {*dir(Block), "scopes", "shape"}:
            raise TypeError(f"a parameter of {kind.__name__} cannot be called {name!r}, which Block uses")
        arrays = {name: np.atleast_1d(_parameter(value, name)) for name, value in parameters.items()}
        if log_potentials is not None:
            self._define(single=np.ndim(log_potentials) < 2)
            arrays["log_potentials"] = potentials = np.atleast_2d(log_weight_array(log_potentials, "log_potentials"))
            if potentials.ndim > 2 or not potentials.shape[1]:
                raise ValueError(
                    f"log_potentials must have shape (potentials,) or (m, potentials), not {potentials.shape}"
                )
        for name, array in arrays.items():
            if len(array) not in (1, len(scopes)):
                raise ValueError(f"{name} has shape {array.shape}, but needs a first axis of 1 or {len(scopes)}")
        if len({len(array) for array in arrays.values()}) > 1:
            arrays = {name: _for_each(array, len(scopes)) for name, array in arrays.items()}
        self._define(scopes=scopes, shape=(self.states or 1,) * scopes.shape[1], parameters=tuple(arrays), **arrays)

    def _define(self, **fields: Any) -> None:
        for value in fields.values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)
        self.__dict__.update(fields)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("factors are immutable; a kind passes its parameters to Block.__init__")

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
        """Whether one row of parameters serves all the factors."""
        return (len(self.__dict__[self.parameters[0]]) if self.parameters else 1) != len(self.scopes)

    @property
    def has_potentials(self) -> bool:
        return "log_potentials" in self.parameters

    @cached_property
    def log_potentials(self) -> Floats:
        """A row for each factor, or one that all share. A kind that has no potentials gives its table's entries."""
        return frozen(self.log_tables().reshape(-1, math.prod(self.shape)))

    @cached_property
    def largest_potential(self) -> float:
        return float(self.log_potentials.max(initial=-np.inf))

    # The value

    def potential_index(self, states: NDArray[Any]) -> Ints:
        """The (..., m) potentials that (..., m, k) states of the factors' variables select."""
        raise TypeError(f"{type(self).__name__} passes log_potentials, so it must define potential_index(states)")

    def log_weights(self, states: NDArray[Any]) -> Floats:
        """ln ψ of each factor as (..., m), given (..., m, k) states of its variables."""
        rows = 0 if self.shared else np.arange(len(self))
        return np.asarray(self.log_potentials[rows, self.potential_index(states)])

    def checked_index(self, states: NDArray[Any]) -> Ints:
        name, count = f"{type(self).__name__}.potential_index(states)", self.log_potentials.shape[1]
        indices = np.asarray(self._nowhere().potential_index(states))
        self._require_shape(indices, states, name)
        if indices.dtype.kind not in "iu":
            raise TypeError(f"{name} must be integers, not {indices.dtype.name} values")
        require(indices, (indices >= 0) & (indices < count), name, f"log_potentials has potentials 0 to {count - 1}")
        return indices

    def log_tables(self) -> Floats:
        """The same factors as full tables: (m, *shape), or (1, *shape) if they share one."""
        states, count = self._all_states(), 1 if self.shared else len(self)
        if self.parameters == ("log_potentials",):
            return np.asarray(self.log_potentials[:, self.checked_index(states)[:, 0]]).reshape(count, *self.shape)
        tables, name = np.zeros((count, len(states))), f"{type(self).__name__}.log_weights(states)"
        for start, stop in ranges(min(count, len(self)), _BATCH // max(states.size, 1)):
            some = self.take(slice(start, stop))
            each = np.broadcast_to(states, (len(states), len(some), self.arity))
            if self.has_potentials:
                logs = some.log_potentials[np.arange(len(some)), some.checked_index(each)]
            else:
                self._require_shape(logs := log_weight_array(some._nowhere().log_weights(each), name), each, name)
            tables[start:stop] = logs.T
        return tables.reshape(count, *self.shape)

    def _nowhere(self) -> Self:
        """Engines renumber variables and share tables among factors, so a value is taken with no sight of `scopes`."""
        return self.on(cast(Indices, _HiddenScopes(self)))

    def _all_states(self) -> Indices:
        """Every state of one factor, as (entries, 1, k)."""
        self._reserve_tables()
        return np.indices(self.shape, dtype=np.int32).reshape(self.arity, 1, math.prod(self.shape)).T

    @staticmethod
    def _require_shape(answer: NDArray[Any], states: NDArray[Any], name: str) -> None:
        if answer.shape != states.shape[:-1]:
            raise ValueError(
                f"{name} has shape {answer.shape}, but states of shape {states.shape} need {states.shape[:-1]}: "
                "the last axis runs over a factor's variables, and the one before over the factors"
            )

    @property
    def table_bytes(self) -> int:
        """What `log_tables` takes."""
        return math.prod(self.shape) * (8 * (1 if self.shared else len(self)) + 4 * self.arity + 16)

    def reserve_beliefs(self, budget: Budget) -> None:
        """Refuse to find these factors' beliefs if that would take more than a budget's memory."""
        size = 32 * len(self) * math.prod(self.shape) + self.table_bytes
        budget.reserve(size, f"finding the beliefs of {self!r}", "ask for joint() of fewer variables")

    def _reserve_tables(self) -> None:
        advice = "this needs the full table, so use narrower factors or a question that keeps their structure"
        Budget().reserve(self.table_bytes, f"expanding {self!r} into tables", advice)

    # As a conditional distribution of the last variable

    @property
    def conditional(self) -> Bools:
        """For each factor, or for all, whether its weights sum to 1 over the last variable, whatever the others are."""
        return np.zeros(1, dtype=np.bool_)

    def chances_of_last(self, states: NDArray[Any]) -> Floats:
        """The (..., m, q) weights of the last variable's states, given the others' in (..., m, k) `states`."""
        each = np.repeat(states[None], self.shape[-1], axis=0)
        each[..., -1] = np.arange(len(each)).reshape(-1, *[1] * (states.ndim - 1))
        with np.errstate(under="ignore"):
            return np.moveaxis(np.exp(self.log_weights(each)), 0, -1)

    # Expected counts

    def tied_counts(self, by_entry: Floats) -> Floats:
        """Add the (m, entries) or (1, entries) counts of the full tables up by potential, in `log_potentials`' rows.

        A kind whose potentials are not its values keeps the entries.
        """
        by_entry = by_entry.sum(axis=0, keepdims=True) if self.shared else by_entry
        if self.dense or self.sums_only or not self.has_potentials:
            return by_entry
        (rows, size), states = self.log_potentials.shape, self._all_states()
        indices = self.take(slice(rows)).checked_index(np.broadcast_to(states, (len(states), rows, self.arity)))
        cells = (indices + size * np.arange(rows)).T.reshape(-1)
        return np.bincount(cells, by_entry.reshape(-1), rows * size).astype(np.float64).reshape(rows, size)

    def parameter_counts(self, counts: Floats) -> Floats:
        """Turn `tied_counts` into ∂ ln Z / ∂(β × parameters), still with a row for each factor or one for all."""
        tied = self.has_potentials and not (self.dense or self.sums_only)
        return counts if tied else counts.reshape(len(counts), *self.shape)

    # Fitting

    @property
    def log_parameters(self) -> Floats:
        """What `parameter_counts` are the derivatives by, with a row for each factor or one for all."""
        return self.log_potentials

    def with_log_parameters(self, values: Floats) -> Self:
        """The same placed factors, of a kind whose potentials are its values, with other `log_parameters`."""
        return self.on(self.scopes, log_potentials=values)

    def with_links(self, tables: list[Floats]) -> Self | None:
        """The same factors with other probabilities in their `links`, for a kind whose links are conditional tables."""
        return None

    # Moving, cutting and joining, which keep every parameter

    @classmethod
    def unchecked(cls, scopes: Indices, shape: tuple[int, ...], log_potentials: Floats) -> Self:
        """Make a block from parts that are already checked, for a kind that has no other parameters."""
        block = cls.__new__(cls)
        block._define(scopes=scopes, shape=shape, log_potentials=log_potentials, positional=True)
        return block

    def on(self, scopes: Indices, **changes: Any) -> Self:
        """The same factors on other variables, which are given by position."""
        block, own = type(self).__new__(type(self)), self.__dict__
        fields = block.__dict__
        for name in (*self.parameters, *self.constants, "shape"):
            fields[name] = own[name]
        fields.update(positional=True, parameters=self.parameters, single=self.single)
        block._define(scopes=scopes, **changes)
        return block

    def placed(self, scopes: Indices, cardinalities: Indices) -> Self:
        """Return this block with its variables' positions in a model, and their numbers of states."""
        if self.states is not None or not len(scopes):
            return self.on(scopes)
        return self.on(scopes, shape=tuple(cardinalities[scopes[0]].tolist()))

    def in_order_of(self, states_of: Callable[[int], Axis], name: str) -> Self:
        """This placed block, with any parameters that were given by state in the order of its variables' states."""
        return self

    def take(self, rows: slice | Ints, numbers: Indices | None = None) -> Self:
        """Some of the factors, with their variables renumbered if each one's new number is given."""
        own = {} if self.shared else {name: self.__dict__[name][rows] for name in self.parameters}
        return self.on(self.scopes[rows] if numbers is None else numbers[self.scopes[rows]], **own)

    @property
    def form(self) -> Hashable:
        """Blocks of one form differ only in their scopes and the values of their parameters."""
        sizes = [(name, self.__dict__[name].shape[1:], self.__dict__[name].dtype) for name in self.parameters]
        return type(self), self.shape, *sizes, *(self.__dict__[name] for name in self.constants)

    def joined(self, others: Sequence["Block"]) -> Self:
        """These factors, followed by those of other blocks of the same form."""
        blocks: list[Block] = [self, *others]
        arrays = {n: np.concatenate([_for_each(b.__dict__[n], len(b)) for b in blocks]) for n in self.parameters}
        return self.on(np.concatenate([block.scopes for block in blocks]), **arrays)

    # What a kind with potentials may do better than its table

    def potential_masses(self, log_cavities: list[Floats]) -> Mass:
        """For each potential and factor, the states at that potential under independent (q, m) log weights."""
        self.reserve_beliefs(Budget())
        states, logs = self._all_states(), outer_sum(log_cavities)
        potentials = self.checked_index(np.broadcast_to(states, (len(states), len(self), self.arity)))
        each = (np.where(potentials == potential, logs, -np.inf) for potential in range(self.log_potentials.shape[1]))
        return Mass.join(*(Mass.of_single_states(own).total()[None] for own in each))

    def lookup(self) -> Lookup:
        """The same factors as ln ψ = table[base + Σ strides × states], with a table as short as the kind allows."""
        tables = self.log_tables().reshape(-1, math.prod(self.shape))
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(self.arity)]
        return np.zeros(1, dtype=np.int64), np.array(strides, dtype=np.int64), tables

    @property
    def helper_states(self) -> tuple[int, ...] | None:
        """The number of states of each helper variable that one factor's `links` need. None if there are no links."""
        return None

    def links(self, helpers: Indices) -> list[Piece]:
        """The same factors as products of small tables, on their own variables and (m, h) new ones.

        Each piece is an array of scopes, with a log table for each or one for all along a first axis. The helpers
        must be functions of a factor's own variables, so that they add no state.
        """
        raise TypeError(f"{type(self).__name__} has helper_states, so it must define links(helpers)")

    def sorted_by(self, ranks: Ints) -> Self:
        """The same factors, of an exchangeable kind, with each scope in the order of its variables' ranks."""
        return self.on(np.take_along_axis(self.scopes, ranks[self.scopes].argsort(axis=1), axis=1))

    @property
    def prunes(self) -> bool:
        """Whether a factor may rule out states while most of its variables are still free."""
        return bool(self.log_potentials.min(initial=0.0) == -np.inf)

    @classmethod
    def fitted_to(cls, scopes: Indices, tables: Floats) -> Self | None:
        """If (m, *shape) log tables are of this kind up to constants, those factors; else any guess, or None."""
        return None

    # What the kernels need

    @property
    def settings(self) -> tuple[int, ...]:
        """Whole numbers for the kernels, at most k, which find number j in `slots[first + j].setting`."""
        return ()

    @property
    def work_size(self) -> int:
        """The entries of `work` that the message kernels use."""
        return 0

    @property
    def extra_cost(self) -> int:
        """About how many products the messages take, beyond a few for each state and each potential."""
        return self.work_size

    @property
    def draw_sizes(self) -> tuple[int, int]:
        """How many random numbers the draw kernel takes for each sample, and the entries of `work` that it uses."""
        return self.arity, 2 * sum(self.shape) + self.work_size

    def slots(self) -> list[tuple[int, ...]]:
        """Describe each place in the scope, as in `family.SLOT`."""
        rows = list(accumulate(self.shape[:-1], mul, initial=1)) if self.dense else [0] * self.arity
        starts, work_starts = accumulate(self.shape, initial=0), accumulate(rows, initial=0)
        return list(zip(self.shape, starts, rows, work_starts, chain(self.settings, repeat(0)), strict=False))


class _HiddenScopes:
    def __init__(self, block: Block) -> None:
        self.shape, self._kind = block.scopes.shape, type(block).__name__

    def __len__(self) -> int:
        return int(self.shape[0])

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            f"the value of {self._kind} reads self.scopes, but may depend only on the states and the parameters; "
            "work out what it needs from the scopes in __init__, and pass that to Block.__init__ as a parameter"
        )

    __array__ = __getitem__ = __getattr__ = __eq__ = __ne__ = _refuse


def _parameter(value: ArrayLike, name: str) -> NDArray[Any]:
    """Whole numbers and Booleans stay so, since a kind may index or mask with them."""
    numbers, given = real_array(value, name), np.asarray(value)
    return given.astype(bool if given.dtype == bool else np.int64) if np.can_cast(given.dtype, np.int64) else numbers


def _for_each(array: NDArray[Any], count: int) -> NDArray[Any]:
    return array if len(array) == count else np.repeat(array, count, axis=0)


def log_weight_array(value: ArrayLike, name: str) -> Floats:
    logs = real_array(value, name)
    rule = f"a log weight must be within ±{LARGEST_LOG:g}, or -inf for a zero"
    require(logs, (np.abs(logs) <= LARGEST_LOG) | (logs == -np.inf), name, rule)
    return logs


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

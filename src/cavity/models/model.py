"""The model: variables, their states, and blocks of factors."""

import copy
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cavity._core.arrays import MOST_STATES, Floats, Indices, frozen, require, whole_number
from cavity._core.labelled import (
    Axis,
    Labelled,
    Labels,
    integers,
    labelled,
    listed,
    plain_array,
    series_as_dict,
)
from cavity.factors.block import Block
from cavity.models.bayesian import ROUNDING, Nodes, intervened, nodes_or_reason

_BOOLEANS = (bool, np.bool_)


class Model:
    """An immutable factor graph: μ(x) ∝ Π_a ψ_a(x_∂a)^β.

    A variable is given by its name, or by its index if the model has no names. So is a state.

    Parameters
    ----------
    variables : list of int, or dict
        Each variable's number of states, or {name: its states, or their number}.
    factors : list, optional
        Blocks of factors, such as `Table` and `Ising`.

    Examples
    --------
    >>> from cavity import Table
    >>> wet = Model(
    ...     {"rain": ["no", "yes"], "grass": ["dry", "wet"]},
    ...     [Table(["rain"], [0.8, 0.2]), Table(["rain", "grass"], [[0.9, 0.1], [0.2, 0.8]])],
    ... )
    >>> wet.variables, wet.states("grass")
    (('rain', 'grass'), ('dry', 'wet'))
    >>> print(f"{np.exp(wet.log_weight([1, 1])):.2f}")
    0.16
    """

    _unfitted: tuple[int, ...] = ()
    _projection: tuple[int, ...] | None = None

    def __init__(self, variables: Mapping[Any, int | Iterable[Any]] | ArrayLike, factors: Iterable[Block] = ()) -> None:
        self._positions: dict[Hashable, int] | None = None
        self._names: tuple[Hashable, ...] | None = None
        self._state_names: dict[int, tuple[Hashable, ...]] = {}
        variables = series_as_dict(variables, "variables")
        counts = self._take_names(variables) if isinstance(variables, Mapping) else variables
        self._cardinalities = frozen(_cardinality_array(counts))
        sizes = self._cardinalities
        self._common_cardinality = {int(sizes[0])} if len(sizes) and (sizes == sizes[0]).all() else None
        if not isinstance(factors, Iterable):
            raise TypeError(f"factors must be a list of blocks such as [Table(...)], not {factors!r}")
        self._factors = tuple(self.place(block, f"factors[{n}]") for n, block in enumerate(factors))

    @property
    def variables(self) -> Sequence[Any]:
        """The names in order, or the range of indices."""
        return range(len(self._cardinalities)) if self._names is None else self._names

    @property
    def cardinalities(self) -> Indices:
        """Each variable's number of states."""
        return self._cardinalities

    @property
    def factors(self) -> tuple[Block, ...]:
        """The blocks as they were given, with each variable replaced by its position."""
        return self._factors

    @property
    def unfitted(self) -> list[Any]:
        """The nodes of a `network` that were given no table. They hold uniform ones, and questions wait for `fit`."""
        return [self.variables[i] for i in self._unfitted]

    @property
    def projection(self) -> list[Any] | None:
        """The variables that `partition_function` counts over, as from a file's `c p show`. None stands for all."""
        return None if self._projection is None else [self.variables[i] for i in self._projection]

    def projected(self, over: Iterable[Hashable] | None) -> "Model":
        """Set or remove a projection. A model that has one answers only `partition_function`.

        Parameters
        ----------
        over : list or None
            The variables to count over, or None for all.

        Returns
        -------
        Model
            The same variables and factors, with this `projection`.

        Examples
        --------
        >>> Model([2, 2, 2]).projected([0, 2]).projection
        [0, 2]
        """
        positions = None if over is None else tuple(self.distinct_indices(over, "over"))
        positions = None if positions is None or len(positions) == len(self._cardinalities) else positions
        if positions == self._projection:
            return self
        model = copy.copy(self)
        model._projection = positions
        return model

    def with_factors(self, blocks: Iterable[Block], *, unfitted: Iterable[int] = ()) -> "Model":
        """Internal: the same names and states, unchecked, with other blocks. Only these positions are `unfitted`."""
        model = copy.copy(self)
        model._factors = tuple(self.place(block, f"factors[{n}]") for n, block in enumerate(blocks))
        model._unfitted = tuple(unfitted)
        return model

    @property
    def nodes(self) -> Nodes:
        """Internal: a Bayesian network's parents and tables by position. Any other model raises a ValueError."""
        if isinstance(found := self._nodes_or_reason, str):
            raise ValueError(f"this needs a Bayesian network, and the model is not one: {found}")
        return found

    @cached_property
    def _nodes_or_reason(self) -> Nodes | str:
        return nodes_or_reason(self, ROUNDING)

    def parents(self, variable: Hashable) -> list[Any]:
        """List a node's parents in a Bayesian network.

        Parameters
        ----------
        variable : hashable
            Its name, or its index if the model has no names.

        Returns
        -------
        list
            In the order of the axes of its table.
        """
        return [self.variables[i] for i in self.nodes.parents[self.index(variable)]]

    def conditional(self, variable: Hashable) -> Floats:
        """Give a node's table in a Bayesian network.

        Parameters
        ----------
        variable : hashable
            Its name, or its index if the model has no names.

        Returns
        -------
        ndarray
            A copy of P(variable | parents), with an axis for each of its `parents` and last one for itself.
        """
        return self.nodes[self.index(variable)].table.copy()

    def do(self, interventions: Mapping[Any, Any]) -> "Model":
        """Force some nodes of a Bayesian network into states. Unlike evidence, that says nothing about their causes.

        Parameters
        ----------
        interventions : dict
            {variable: state}.

        Returns
        -------
        Model
            A network with the same variables, in which those have no parents and are certain of their states.

        Examples
        --------
        >>> import cavity as cv
        >>> tables = [cv.Conditional(0, [], [0.8, 0.2]), cv.Conditional(1, [0], [[0.9, 0.1], [0.2, 0.8]])]
        >>> cv.infer(cv.network([2, 2], tables).do({1: 1})).marginal(0)
        array([0.8, 0.2])
        """
        if not hasattr(interventions, "items"):
            raise TypeError(f"do takes a dict of variables and their states, not a {type(interventions).__name__}")
        nodes, states = self.nodes, dict[int, int]()
        for variable, state in interventions.items():
            try:
                index = self.state_at(position := self.index(variable), state)
            except ValueError as error:
                raise ValueError(f"do: {error}") from None
            if states.setdefault(position, index) != index:
                raise ValueError(f"do gives variable {variable!r} two different states")
        return self.with_factors(intervened(nodes, states), unfitted=(i for i in self._unfitted if i not in states))

    def states(self, variable: Hashable) -> Sequence[Any]:
        """List a variable's states.

        Parameters
        ----------
        variable : hashable
            Its name, or its index if the model has no names.

        Returns
        -------
        sequence
            Their names in order, or the range of their indices.
        """
        return self.states_at(self.index(variable))

    def states_at(self, position: int) -> Sequence[Any]:
        return self._state_names.get(position) or range(self._cardinalities[position])

    def index(self, variable: Hashable) -> int:
        """Find where a variable stands in the model.

        Parameters
        ----------
        variable : hashable
            Its name, or its index if the model has no names.

        Returns
        -------
        int
            Its position in `variables`.
        """
        if type(variable) is str and self._positions is not None and variable in self._positions:
            return self._positions[variable]
        if self._positions is None:
            count = len(self._cardinalities)
            position = None if isinstance(variable, _BOOLEANS) else _index_below(variable, count)
            if position is None:
                known = f"are numbered 0 to {count - 1}" if count else "list is empty"
                raise ValueError(f"unknown variable {_show(variable)}: this model's variables {known}")
            return position
        position = self._positions.get(variable) if isinstance(variable, Hashable) else None
        if position is None or not _same_sort(variable, self.variables[position]):
            raise ValueError(
                f"unknown variable {_show(variable)}; {near_matches(variable, self.variables, 'variables')}"
            )
        return position

    def indices(self, variables: NDArray[Any], name: str) -> Indices:
        """The positions of an array of variables. `name` is the argument to blame."""
        if self._names is None and (numbers := integers(variables)).dtype.kind in "iu":
            return self._in_range(numbers, name)
        try:
            found = [self.index(variable) for variable in variables.ravel().tolist()]
        except ValueError as error:
            nesting = "; write a scope of tuple names as [[a, b]]" if isinstance((self._names or [0])[0], tuple) else ""
            raise ValueError(f"{name}: {error}{nesting * name.endswith('scopes')}") from None
        return np.array(found, dtype=np.int32).reshape(variables.shape)

    def distinct_indices(self, variables: Iterable[Hashable], name: str) -> list[int]:
        """The positions of a list of different variables."""
        given = listed(variables, name, "a list of variables")
        if self._positions is not None and all(type(each) is str and each in self._positions for each in given):
            positions = [self._positions[each] for each in given]
        else:
            positions = self.indices(np.fromiter(given, dtype=object), name).tolist()
        if len(set(positions)) < len(positions):
            raise ValueError(f"{name} names the same variable twice")
        return list(positions)

    def target_indices(self, targets: Iterable[Hashable] | None) -> list[int] | None:
        """The positions of the variables that a question is about. One name stands for a list of it."""
        return (
            None
            if targets is None
            else self.distinct_indices([targets] if isinstance(targets, str) else targets, "targets")
        )

    def state_index(self, variable: Hashable, state: Hashable) -> int:
        """Find where a state stands among its variable's states.

        Parameters
        ----------
        variable : hashable
            Its name, or its index if the model has no names.
        state : hashable
            Its name, or its index if the variable's states have no names.

        Returns
        -------
        int
            Its position in `states(variable)`.
        """
        return self.state_at(self.index(variable), state)

    def state_at(self, position: int, state: Hashable) -> int:
        states = self.states_at(position)
        if type(state) is str and type(states) is tuple and state in states:
            return states.index(state)
        if isinstance(states, range):
            if (found := _index_below(state, len(states))) is not None:
                return found
            hint = f"its states are numbered 0 to {len(states) - 1}"
        else:
            found = states.index(state) if isinstance(state, Hashable) and state in states else None
            if found is not None and _same_sort(state, states[found]):
                return found
            hint = near_matches(state, states, "states")
        what = f"the Boolean {state}" if isinstance(state, _BOOLEANS) else _show(state)
        raise ValueError(f"{what} is not a state of variable {self.variables[position]!r}; {hint}")

    def variable_axis(self, fill: float | None = None) -> Axis:
        """How an argument with an entry for each variable is put in order by its labels."""
        return Axis("variable", self.variables, self.index, fill)

    def state_axis(self, position: int) -> Axis:
        """The same for an entry for each state of one variable."""
        return Axis("state", self.states_at(position), partial(self.state_index, self.variables[position]))

    def log_weight(self, states: Mapping[Any, Any] | ArrayLike) -> Any:
        """Weigh whole states of the model.

        Parameters
        ----------
        states : array_like or dict
            State indices in the variables' order, as (n,) or (rows, n). A dict, a Series or a DataFrame's columns go by
            variable, and then hold states as evidence does.

        Returns
        -------
        float or ndarray
            Σ_a ln ψ_a of each, which is minus its energy.
        """
        chosen, count = self._state_indices(states), len(self._cardinalities)
        if chosen.ndim == 0 or chosen.shape[-1] != count:
            raise ValueError(f"states must give {count} state indices in a row, not shape {chosen.shape}")
        if chosen.dtype.kind not in "iub" and chosen.size:
            raise TypeError(f"states must hold state indices, not {chosen.dtype.name} values")
        valid = (chosen >= 0) & (chosen < self._cardinalities)
        require(chosen, valid, "states", "that variable has no state with this index")
        chosen = chosen.astype(np.int32, copy=False)
        total: Floats = np.zeros(chosen.shape[:-1])
        for block in self._factors:
            total += block.log_weights(chosen[..., block.scopes]).sum(axis=-1)
        return total if total.ndim else float(total)

    def __repr__(self) -> str:
        shown = "" if self._projection is None else f", projected on {len(self._projection)}"
        return f"<Model: {len(self._cardinalities)} variables{shown}, {sum(map(len, self._factors))} factors>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_nodes_or_reason"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        frozen(self._cardinalities)

    def _state_indices(self, states: Any) -> NDArray[Any]:
        if isinstance(states, Mapping):
            given = Labelled(np.fromiter(states.values(), dtype=object), (Labels(list(states)),))
        else:
            given = labelled(states, "states")
        # Rows are answered in their own order, whatever their labels.
        rows = [None] * (given.values.ndim - 1)
        given = Labelled(given.values, (*rows, *given.labels[len(rows) :]))
        chosen = integers(given.along([*rows, self.variable_axis()], "states"))
        if not given.named or (chosen.dtype.kind in "iu" and not self._state_names):
            return chosen
        try:
            found = [list(map(self.state_index, self.variables, row)) for row in np.atleast_2d(chosen).tolist()]
        except ValueError as error:
            raise ValueError(f"states: {error}; state indices go in a plain array") from None
        return np.array(found, dtype=np.int32).reshape(chosen.shape)

    def _take_names(self, variables: Mapping[Any, Any]) -> list[int]:
        self._names = tuple(variables)
        self._positions = {name: position for position, name in enumerate(self._names)}
        counts = []
        for position, (name, states) in enumerate(variables.items()):
            argument = f"variables[{name!r}]"
            if isinstance(states, float | np.floating) and float(states).is_integer():
                states = int(states)
            if not isinstance(states, Integral):
                labels = tuple(listed(states, argument, "a list of states or their number"))
                if not labels:
                    raise ValueError(f"{argument} has no states")
                if len(set(labels)) < len(labels):
                    raise ValueError(f"{argument} lists the state {Counter(labels).most_common(1)[0][0]!r} twice")
                self._state_names[position] = labels
                counts.append(len(labels))
            else:
                counts.append(whole_number(states, argument, least=1))
        return counts

    def _in_range(self, positions: NDArray[Any], name: str) -> Indices:
        count = len(self._cardinalities)
        if positions.size and not 0 <= positions.min() <= positions.max() < count:
            rule = f"the model has {count} variables, numbered from 0"
            require(positions, (positions >= 0) & (positions < count), name, rule)
        return positions.astype(np.int32, copy=False)

    def place(self, block: Block, name: str) -> Block:
        """Internal: a block, checked and with positions for its variables. `name` is the argument to blame."""
        if not isinstance(block, Block):
            raise TypeError(f"{name} must be a Table, Ising, Potts or other Block, not {type(block).__name__}")
        scopes = (self._in_range if block.positional else self.indices)(block.scopes, f"{name}.scopes")
        if (row := first_repeat(scopes)) is not None:
            twice = self.variables[Counter(scopes[row].tolist()).most_common(1)[0][0]]
            raise ValueError(f"{name}.scopes[{row}] names variable {twice!r} twice")
        block = block.placed(scopes, self._cardinalities).in_order_of(self.state_axis, name)
        if set(block.shape) == self._common_cardinality:
            return block
        wrong = np.take(self._cardinalities, scopes) != np.array(block.shape, dtype=np.int32)
        if wrong.any():
            row, axis = np.argwhere(wrong)[0]
            position = scopes[row, axis]
            advice = "; a block has one shape, so use a block for each" * bool(row)
            if block.states:
                advice = f"; {type(block).__name__} takes only variables of {block.states} states"
            raise ValueError(
                f"{name}.scopes[{row}]: variable {self.variables[position]!r} has "
                f"{self._cardinalities[position]} states, but the factor gives it {block.shape[axis]}{advice}"
            )
        return block


def require_model(model: object) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"model must be a Model, not {type(model).__name__}; cavity.read opens a file")


def refuse_projection(model: Model, reason: str = "only its count can be found") -> None:
    """A projection changes what a state is, so nothing may pass over it."""
    if (shown := model.projection) is not None:
        raise ValueError(
            f"the model is projected on {len(shown)} of its {len(model.variables)} variables, and {reason}; "
            "partition_function and the command 'cavity infer' give that count. To work on all the variables, "
            "use model.projected(None), or delete the file's lines that declare the projection"
        )


def first_repeat(scopes: NDArray[Any]) -> int | None:
    """The first row that holds some variable twice."""
    if scopes.shape[1] < 2:
        return None
    ordered = scopes if scopes.shape[1] == 2 else np.sort(scopes, axis=1)
    repeats = ordered[:, 1:] == ordered[:, :-1]
    return int(np.argwhere(repeats)[0, 0]) if repeats.any() else None


def _cardinality_array(counts: Any) -> Indices:
    usage = "variables must list each variable's number of states, or map names to states"
    try:
        array = integers(plain_array(counts, "variables"))
    except ValueError as error:
        raise TypeError(f"{usage}; {error}") from None
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(usage)
    valid = (array >= 1) & (array <= np.int64(MOST_STATES))
    require(array, valid, "variables", f"a variable must have from 1 to {MOST_STATES} states")
    return array.astype(np.int32)


def _index_below(given: object, count: int) -> int | None:
    """Read an index. Its digits will do, as JSON keys have only text, and so will a float, as columns with gaps do."""
    if type(given) is int:
        return given if 0 <= given < count else None
    if isinstance(given, str) and given.isdecimal() and len(given) < 20:
        given = int(given)
    if isinstance(given, float | np.floating) and float(given).is_integer():
        given = int(given)
    return int(given) if isinstance(given, int | np.integer | np.bool_) and 0 <= int(given) < count else None


def _same_sort(given: object, found: object) -> bool:
    """Python has True == 1, but a Boolean never stands for a number that is a name."""
    return isinstance(given, _BOOLEANS) == isinstance(found, _BOOLEANS)


def _show(value: object) -> str:
    return repr(value.item() if isinstance(value, np.generic) else value)


def near_matches(given: object, known: Sequence[Any], plural: str) -> str:
    by_text = {str(name).casefold(): name for name in known[:100_000]}
    near = [repr(by_text[text]) for text in get_close_matches(str(given).casefold(), by_text)]
    listing = f"the {plural} are {', '.join(map(repr, known[:8]))}{', …' if len(known) > 8 else ''}"
    return f"did you mean {' or '.join(near)}? ({listing})" if near else listing

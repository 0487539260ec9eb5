"""A dynamic network, written out over some steps as a model whose slices share their tables."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cavity._core.arrays import MOST_VARIABLES, Ints, whole_number
from cavity._core.budget import Budget
from cavity._core.errors import TooLargeError
from cavity.factors.block import Block
from cavity.factors.table import Table
from cavity.io.adapters.foreign import as_model, is_pgmpy_dynamic
from cavity.io.adapters.pgmpy_dynamic import two_slices
from cavity.io.tables import at_positions
from cavity.models.model import Model, near_matches, refuse_projection
from cavity.sequences.hidden_markov import HiddenMarkov

# A variable's name and its entries in a model's dicts.
_BYTES_A_VARIABLE = 300


class _Tied(NamedTuple):
    """Factors with one set of parameters: their scopes at step 0, and at step 1. Variable i of slice t is t n + i."""

    block: Block
    first: Ints
    later: Ints


def unroll(initial: object, transition: object = None, *, steps: int, memory: float | str | None = None) -> Model:
    """Write out a dynamic network, with a variable `(name, t)` for each name and each t below `steps`.

    Each table of a slice becomes one block with one shared table, so that it is stored once and fitted as one. A table
    that is the same in both slices, on the same names, becomes one block for every step.

    Parameters
    ----------
    initial : Model, HiddenMarkov or pgmpy DynamicBayesianNetwork
        The first slice, on plain names. With no `transition`, the whole network: a model of `(name, 0)` and
        `(name, 1)`, whose factors within slice 0 are the first slice. A `HiddenMarkov` has "state" and "symbol".
    transition : Model, optional
        One step, from `(name, 0)` to `(name, 1)`. Its factors within slice 0 only complete it as a network, and are not
        used. A name that has no `(name, 1)` here keeps its table from `initial` at every step.
    steps : int
        The number of slices.
    memory : float or str, optional
        The most that the model may take, in bytes or as a size such as "8GB".

    Returns
    -------
    Model
        Its variables come slice by slice. It is a Bayesian network if the slices are.

    Examples
    --------
    >>> first = Model({"rain": 2, "wet": 2}, [Table(["rain"], [0.5, 0.5]), Table(["rain", "wet"], np.eye(2))])
    >>> step = Model({("rain", 0): 2, ("rain", 1): 2}, [Table([[("rain", 0), ("rain", 1)]], [[0.7, 0.3], [0.3, 0.7]])])
    >>> week = unroll(first, step, steps=7)
    >>> week.variables[:3], [len(block) for block in week.factors]
    ((('rain', 0), ('wet', 0), ('rain', 1)), [1, 7, 6])
    """
    steps = whole_number(steps, "steps", least=1)
    if isinstance(initial, HiddenMarkov) or is_pgmpy_dynamic(initial):
        if transition is not None:
            raise TypeError(f"a {type(initial).__name__} has its own transitions, so leave transition out")
        initial = _slices_of(initial) if isinstance(initial, HiddenMarkov) else two_slices(initial)
    opening = as_model(initial)
    step = opening if transition is None else as_model(transition)
    refuse_projection(opening)
    refuse_projection(step)
    states, groups = _whole(opening) if transition is None else _apart(opening, step)

    n = len(states)
    if n * steps > MOST_VARIABLES:
        raise TooLargeError(f"{steps} steps have {n * steps} variables, but a model can have {MOST_VARIABLES}")
    size = steps * (n * _BYTES_A_VARIABLE + 16 * sum(group.later.size for group in groups))
    Budget(threads=1, memory=memory).reserve(size, f"unrolling {steps} steps", "raise the memory limit or use fewer")
    blocks, shifts = [], n * np.arange(steps - 1)[:, None, None]
    for block, first, later in _merged(groups, n):
        scopes = np.concatenate([first, (later + shifts).reshape((steps - 1) * len(later), block.arity)])
        if len(scopes):
            blocks.append(_shared(block, scopes))
    counted = {name: len(own) if isinstance(own, range) else own for name, own in states.items()}
    bare = Model({(name, t): own for t in range(steps) for name, own in counted.items()})
    # Nodes that are left for `fit` stay so.
    pending, pending_later, given = set(opening.unfitted), set(step.unfitted), set(step.variables)
    unfitted = np.empty((steps, n), dtype=bool)
    for i, name in enumerate(states):
        unfitted[:, i] = name in pending or (name, 0) in pending
        if (name, 1) in given:
            unfitted[1:, i] = (name, 1) in pending_later
    return bare.with_factors(blocks, unfitted=np.flatnonzero(unfitted).tolist())


def _slices_of(hmm: HiddenMarkov) -> Model:
    sizes = {"state": len(hmm.start)} | ({} if hmm.emissions is None else {"symbol": hmm.emissions.shape[1]})
    blocks = [Table([[("state", 0)]], hmm.start), Table([[("state", 0), ("state", 1)]], hmm.transitions)]
    if hmm.emissions is not None:
        blocks.append(Table([[("state", t), ("symbol", t)] for t in (0, 1)], hmm.emissions))
    return Model({(name, t): size for t in (0, 1) for name, size in sizes.items()}, blocks)


def _whole(model: Model) -> tuple[dict[Hashable, Sequence[Any]], list[_Tied]]:
    for variable in model.variables:
        _require_pair(variable, "with no transition, the model")
    states = {name: model.states((name, t)) for name, t in model.variables if t == 0}
    groups = list(_tied(model, _places(model, states), len(states)))
    return states, _repeating(groups, states, model)


def _apart(initial: Model, transition: Model) -> tuple[dict[Hashable, Sequence[Any]], list[_Tied]]:
    names = list(initial.variables)
    if all(_is_pair(name) and name[1] == 0 for name in names):
        names = [name for name, _ in names]
    states, n = {name: initial.states_at(i) for i, name in enumerate(names)}, len(names)
    for variable in transition.variables:
        _require_pair(variable, "transition")
    moves = [group._replace(first=group.first[:0]) for group in _tied(transition, _places(transition, states), n)]
    return states, _repeating(list(_tied(initial, np.arange(n), n)), states, transition) + moves


def _is_pair(variable: Any) -> bool:
    return isinstance(variable, tuple) and len(variable) == 2 and variable[1] in (0, 1)


def _require_pair(variable: Any, owner: str) -> None:
    if not _is_pair(variable):
        raise ValueError(
            f"{owner} must name its variables (name, 0) for one step and (name, 1) for the next, but has {variable!r}"
        )


def _places(model: Model, states: dict[Hashable, Sequence[Any]]) -> Ints:
    """Where each of a model's variables stands in the first two slices."""
    positions = {name: i for i, name in enumerate(states)}
    for name, t in model.variables:
        if name not in states:
            hint = near_matches(name, list(states), "names")
            raise ValueError(f"variable {(name, t)!r} has no counterpart in the first slice; {hint}")
        if list(own := model.states((name, t))) != list(states[name]):
            raise ValueError(
                f"variable {(name, t)!r} has the states {list(own)}, but {list(states[name])} in the first slice"
            )
    return np.array([t * len(states) + positions[name] for name, t in model.variables], dtype=np.int64)


def _tied(model: Model, places: Ints, n: int) -> Iterator[_Tied]:
    for block in filter(len, model.factors):
        for part in [block] if block.shared else [block.take(slice(a, a + 1)) for a in range(len(block))]:
            scopes = places[part.scopes]
            later = (scopes >= n).any(axis=1)
            yield _Tied(part, scopes[~later], scopes[later])


def _repeating(groups: list[_Tied], states: dict[Hashable, Sequence[Any]], step: Model) -> list[_Tied]:
    """Let the first slice's factors go on, where their last variable is one that `step` does not give."""
    given = set(step.variables)
    absent = [i for i, name in enumerate(states) if (name, 1) not in given]
    kept = [group.first[np.isin(group.first[:, -1:], absent).any(axis=1)] + len(states) for group in groups]
    return [group._replace(later=np.concatenate([group.later, own])) for group, own in zip(groups, kept, strict=True)]


def _merged(groups: list[_Tied], n: int) -> list[_Tied]:
    """Join each factor of the first slice to its twin in the later ones."""

    def key(block: Block, scopes: Ints) -> Hashable:
        return block.form, scopes.tobytes(), *(getattr(block, name).tobytes() for name in block.parameters)

    merged = list(groups)
    alone = {key(block, first + n): a for a, (block, first, later) in enumerate(groups) if not len(later)}
    for b, (block, first, later) in enumerate(groups):
        if len(later) and not len(first) and (a := alone.pop(key(block, later), None)) is not None:
            merged[a], merged[b] = groups[a]._replace(later=later), groups[b]._replace(later=later[:0])
    return merged


def _shared(block: Block, scopes: Ints) -> Block:
    if type(block) is not Table:
        return block.on(scopes.astype(np.int32))
    if block.given_values is None:
        return at_positions(scopes, None, block.log_values[0])
    return at_positions(scopes, block.values[0])

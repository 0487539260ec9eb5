"""UAI result files: a task word (PR, MAR, MAP or MMAP), then its answer."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from cavity._core.arrays import Floats, Ints
from cavity._core.errors import FormatError
from cavity.io.formats.uai.models import join
from cavity.io.text.files import FilePath, write_text
from cavity.io.text.numbers import Numbers, Source
from cavity.results.best_state import BestState
from cavity.results.partition_function import PartitionFunction
from cavity.results.posterior import Posterior

_TASK = re.compile(
    r"^[ \t]*(PR|MAR|MAP|MPE|MMAP)(?=\s+[-+]?(?:\d|\.\d|inf|begin-)|\s*\Z)", re.IGNORECASE | re.MULTILINE
)
# A solver that improves its answer writes this between one and the next.
_BEGIN = re.compile(r"-BEGIN-", re.IGNORECASE)
_ONE_SAMPLE = re.compile(r"\s*+1[^\S\n]*+\n(?=\s*+\S)")


@dataclass(frozen=True, eq=False)
class UAIResult:
    """What a result file holds; None for the tasks that it lacks. `log_z` is a natural logarithm.

    MMAP gives `query_states`, and in `query` their variables' positions if the file lists them.
    """

    log_z: float | None = None
    marginals: list[Floats] | None = None
    states: Ints | None = None
    query: Ints | None = None
    query_states: Ints | None = None


def read_result(path: FilePath) -> UAIResult:
    """Read the PR, MAR, MAP and MMAP answers in a UAI result file.

    PR is taken as log10, and bare numbers as MAP. Of several answers with -BEGIN- between them, the last is read.

    Parameters
    ----------
    path : str or path-like
        The file. It may be gzipped.

    Returns
    -------
    UAIResult
        It has `log_z` as a natural logarithm, `marginals`, `states`, and for MMAP `query_states` and `query`. Those
        that the file lacks are None.
    """
    source = Source(path)
    words = list(_TASK.finditer(source.text))
    if not words:
        return UAIResult(states=_last_answer(source, 0, len(source.text), _states))
    spans: dict[str, tuple[int, int, Callable[[Numbers], Any]]] = {}
    for word, stop in zip(words, [*(word.start() for word in words[1:]), len(source.text)], strict=True):
        task = word[1].upper()
        name, reader = _READERS[task]
        if name in spans and not _BEGIN.search(source.text, spans[name][0], word.start()):
            raise source.error(word.start(), f"the file has a second {task} result")
        spans[name] = word.end(), stop, reader
    found = {name: _last_answer(source, *span) for name, span in spans.items()}
    query, query_states = found.pop("marginal_map", (None, None))
    return UAIResult(**found, query=query, query_states=query_states)


def write_result(result: PartitionFunction | BestState, path: FilePath, *, task: str | None = None) -> None:
    """Write an answer as a UAI result file.

    Parameters
    ----------
    result : Posterior, PartitionFunction or BestState
        They are written as MAR, PR and MAP.
    path : str or path-like
        The file.
    task : str, optional
        "PR" writes a posterior's log10 Z in place of its marginals.
    """
    write_text(path, format_result(result, task))


def format_result(result: PartitionFunction | BestState, task: str | None = None) -> Iterator[str]:
    kinds = {"MAR": Posterior, "PR": PartitionFunction, "MAP": BestState}
    tasks = [name for name, kind in kinds.items() if isinstance(result, kind)]
    if not tasks:
        raise TypeError(f"result must come from infer, partition_function or most_probable, not be {result!r}")
    if (task := (task or tasks[0]).upper()) not in tasks:
        raise ValueError(f"task must be {' or '.join(tasks)} for this result, not {task}")
    if isinstance(result, BestState) and not isinstance(result.positions, range):
        yield from format_marginal_map(result.positions, result.states.tolist())
    elif isinstance(result, BestState):
        yield f"MAP\n{join([len(result.states), *result.states.tolist()])}\n"
    elif isinstance(result, Posterior) and task == "MAR":
        yield f"MAR\n{len(result.marginals)}"
        yield from (f" {len(marginal)} {join(marginal.tolist())}" for marginal in result.marginals)
        yield "\n"
    else:
        yield f"PR\n{result.log_z / math.log(10)!r}\n"


def format_marginal_map(positions: Iterable[int], states: Iterable[int]) -> Iterator[str]:
    """Write the best state indices of the variables at some positions."""
    pairs = [int(number) for pair in zip(positions, states, strict=True) for number in pair]
    yield f"MMAP\n{join([len(pairs) // 2, *pairs])}\n"


def _last_answer(source: Source, start: int, stop: int, reader: Callable[[Numbers], Any]) -> Any:
    marks = [start, *(place for mark in _BEGIN.finditer(source.text, start, stop) for place in mark.span()), stop]
    spans = reversed(list(zip(marks[::2], marks[1::2], strict=True)))
    start, stop = next(((a, b) for a, b in spans if source.text[a:b].strip()), (start, marks[1]))
    try:
        return reader(Numbers(source, start, stop))
    except FormatError:
        # The older layout has a line with the number of evidence samples first.
        if (count := _ONE_SAMPLE.match(source.text, start, stop)) is None:
            raise
        return reader(Numbers(source, count.end(), stop))


def _log_z(numbers: Numbers) -> float:
    numbers.expect(1, "log10 Z")
    numbers.at += 1
    numbers.expect_end("log10 Z")
    if not numbers.values[0] < math.inf:
        raise numbers.error(0, f"log10 Z cannot be {numbers.token(0)}")
    return float(numbers.rounded()[0]) * math.log(10)


def _marginals(numbers: Numbers) -> list[Floats]:
    count, values = numbers.whole("the number of variables"), numbers.rounded()
    numbers.expect(2 * count, f"the marginals of its {count} variables")
    marginals = []
    for i in range(count):
        q = numbers.whole(f"variable {i}'s number of states")
        numbers.expect(q, f"the marginal of variable {i}")
        marginal = values[numbers.at : numbers.at + q]
        if not ((marginal >= 0).all() and abs(marginal.sum() - 1) < 0.05):
            raise numbers.error(
                numbers.at, f"the probabilities of variable {i} must not be negative, and must sum to 1"
            )
        numbers.at += q
        marginals.append(marginal)
    numbers.expect_end("the last marginal")
    return marginals


def _states(numbers: Numbers) -> Ints:
    states = numbers.wholes(numbers.whole("the number of variables"), "each variable's state")
    numbers.expect_end("the last state")
    return states


def _marginal_map(numbers: Numbers) -> tuple[Ints | None, Ints]:
    count = numbers.whole("the number of query variables")
    # Some solvers list only the states, in the order of a query file that the result does not name.
    if count and numbers.left == count:
        return None, numbers.wholes(count, "each query variable's state")
    query, states = numbers.wholes(2 * count, "each query variable and its state").reshape(-1, 2).T
    numbers.expect_end("the last state")
    if len(set(query.tolist())) < count:
        raise numbers.error(0, "the MMAP result lists a variable twice")
    return query, states


_READERS: dict[str, tuple[str, Callable[[Numbers], Any]]] = {
    "PR": ("log_z", _log_z),
    "MAR": ("marginals", _marginals),
    "MAP": ("states", _states),
    "MPE": ("states", _states),
    "MMAP": ("marginal_map", _marginal_map),
}

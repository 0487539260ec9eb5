"""UAI evidence files: a count, then that many pairs of variable and state indices."""

import re
from itertools import accumulate
from typing import Any

from cavity.io.formats.uai.models import join
from cavity.io.text.files import FilePath, write_text
from cavity.io.text.numbers import Numbers, Source
from cavity.models.conditions import Evidence, evidence_indices
from cavity.models.model import Model, require_model

# Lines above the first that opens with a number are a title.
FIRST_NUMBER = re.compile(r"^[ \t]*[-+]?\d", re.MULTILINE)


def read_evidence(path: FilePath, model: Model) -> dict[Any, Any]:
    """Read a UAI evidence file. The older layout, with a leading 1, is read too.

    Parameters
    ----------
    path : str or path-like
        The file. It may be gzipped.
    model : Model
        The model whose variables the file numbers.

    Returns
    -------
    dict
        {variable: state}, in the model's names.
    """
    require_model(model)
    source = Source(path)
    if (first := FIRST_NUMBER.search(source.text)) is None:
        raise source.error(0, "UAI evidence is a count and then pairs of variable and state numbers")
    numbers = Numbers(source, first.start())
    count = numbers.whole("the number of observations")
    if count > 1 and _are_samples(source.text[first.start() :], count):
        raise numbers.error(0, f"the file holds several samples ({count}); split it, one sample to a file")
    # Competition files have stray numbers after a count of zero.
    if count == 0 and numbers.left <= 2:
        return {}
    # One sample in the older layout has an even number of tokens, and the current layout an odd one.
    if count == 1 and len(numbers) % 2 == 0:
        count = numbers.whole("the number of observations")
    if numbers.left != 2 * count:
        raise numbers.error(
            numbers.at - 1,
            f"{count} observation(s) need {2 * count} numbers, but {numbers.left} follow "
            "(a file of several samples must be split, one sample to a file)",
        )

    start, observed = numbers.at, dict[int, int]()
    for n, (i, state) in enumerate(numbers.wholes(2 * count, "a variable or state").reshape(-1, 2).tolist()):
        if i >= len(model.variables):
            cause = f"there is no variable {i}: the model's {len(model.variables)} are numbered from 0"
        elif state >= model.cardinalities[i]:
            cause = f"variable {i} has no state {state}: its {model.cardinalities[i]} are numbered from 0"
        elif observed.setdefault(i, state) != state:
            cause = f"variable {i} is observed twice, in states {observed[i]} and {state}"
        else:
            continue
        raise numbers.error(start + 2 * n, cause)
    return {model.variables[i]: model.states_at(i)[state] for i, state in observed.items()}


def write_evidence(evidence: Evidence, path: FilePath, model: Model, *, sample_count: bool = False) -> None:
    """Write a UAI evidence file, which holds indices.

    Parameters
    ----------
    evidence : dict
        {variable: state}, in the model's names.
    path : str or path-like
        The file.
    model : Model
        The model that gives the indices.
    sample_count : bool, default False
        Write the older layout, with a leading 1.
    """
    require_model(model)
    observed = evidence_indices(model, evidence)
    pairs = [number for pair in observed.items() for number in pair]
    write_text(path, ["1\n" if sample_count else "", join([len(observed), *pairs]), "\n"])


def _are_samples(text: str, count: int) -> bool:
    """Whether the first number counts samples. Only the lines can tell: each sample's count starts one."""
    lines = [words for line in text.split("\n") if (words := line.split())]
    numbers, starts = [word for words in lines for word in words], set(accumulate(map(len, lines)))
    at = 1
    for _ in range(count):
        if at not in starts or at >= len(numbers) or not 0 <= float(numbers[at]) < len(numbers):
            return False
        at += 1 + 2 * int(float(numbers[at]))
    return at == len(numbers)

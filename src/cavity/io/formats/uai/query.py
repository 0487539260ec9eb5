"""UAI query files: a count, then the indices of the variables that marginal MAP maximises over."""

from typing import Any

from cavity.io.formats.uai.evidence import FIRST_NUMBER
from cavity.io.text.files import FilePath
from cavity.io.text.numbers import Numbers, Source
from cavity.models.model import Model, require_model


def read_query(path: FilePath, model: Model) -> list[Any]:
    """Read a UAI query file, for marginal MAP.

    Parameters
    ----------
    path : str or path-like
        The file. It may be gzipped.
    model : Model
        The model whose variables the file numbers.

    Returns
    -------
    list
        The query's variables in the model's names, in the file's order.
    """
    require_model(model)
    source = Source(path)
    if (first := FIRST_NUMBER.search(source.text)) is None:
        raise source.error(0, "a UAI query is a count and then that many variable numbers")
    numbers = Numbers(source, first.start())
    positions = numbers.wholes(numbers.whole("the number of query variables"), "each query variable").tolist()
    numbers.expect_end("the last query variable")
    seen = set()
    for n, i in enumerate(positions, start=1):
        if i >= len(model.variables):
            raise numbers.error(n, f"there is no variable {i}: the model's {len(model.variables)} are numbered from 0")
        if i in seen:
            raise numbers.error(n, f"variable {i} is listed twice")
        seen.add(i)
    return [model.variables[i] for i in positions]

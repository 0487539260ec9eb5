"""Names for a model's factors, which are otherwise known by their block and row."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from cavity._core.arrays import whole_number
from cavity._core.labelled import listed
from cavity.models.model import Model, near_matches

Names = Mapping[int, str | Iterable[Any]] | Iterable[Any]


class FactorNames:
    """Factors are numbered through the blocks in order. Number n is called "fn" unless it is given a name."""

    def __init__(self, model: Model, names: Names | None = None) -> None:
        self.firsts = np.cumsum([0, *map(len, model.factors)])
        self.given: dict[int, Hashable] = {}
        if isinstance(names, Mapping):
            for block, own in names.items():
                first, count = int(self.firsts[block_number(block, len(model.factors))]), len(model.factors[block])
                if isinstance(own, str):
                    own = [own] if count == 1 else [f"{own}[{row}]" for row in range(count)]
                self._take(own, first, count, f"factor_names[{block}]")
        elif names is not None:
            self._take(names, 0, len(self), "factor_names")
        if self.given and len(self._numbers) < len(self):
            raise ValueError(f"factor_names gives two factors the name {Counter(self.all).most_common(1)[0][0]!r}")

    def __len__(self) -> int:
        return int(self.firsts[-1])

    def name(self, number: int) -> Hashable:
        return self.given.get(number, f"f{number}")

    @cached_property
    def all(self) -> list[Hashable]:
        return [self.name(number) for number in range(len(self))]

    def locate(self, name: Hashable) -> tuple[int, int]:
        """The block and the row of a factor."""
        if not isinstance(name, Hashable) or name not in self._numbers:
            raise ValueError(f"unknown factor {name!r}; {near_matches(name, self.all, 'factors')}")
        block = int(np.searchsorted(self.firsts, self._numbers[name], side="right")) - 1
        return block, self._numbers[name] - int(self.firsts[block])

    @cached_property
    def _numbers(self) -> dict[Hashable, int]:
        return {name: number for number, name in enumerate(self.all)}

    def _take(self, names: Iterable[Any], first: int, count: int, argument: str) -> None:
        own = listed(names, argument, "a list with a name for each factor")
        if len(own) != count:
            raise ValueError(f"{argument} has {len(own)} names for {count} factors; give one for each")
        if not all(isinstance(name, Hashable) for name in own):
            raise TypeError(f"{argument} must hold names such as strings; to name whole blocks, give {{block: names}}")
        self.given.update(enumerate(own, first))


def block_number(number: int, count: int) -> int:
    if whole_number(number, "block") >= count:
        raise ValueError(f"block must be an index into model.factors, which has {count}, not {number}")
    return number

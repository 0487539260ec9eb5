"""Every variable's marginal."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from cavity._core.arrays import Floats, Ints, frozen
from cavity._core.labelled import plain_array

if TYPE_CHECKING:
    pass


class Marginals(Sequence[Floats], NDArrayOperatorsMixin):
    """Each variable's marginal, by position. If every variable has q states, it computes as an (n, q) array does."""

    def __init__(self, flat: Floats, offsets: Ints) -> None:
        self._flat, self._offsets = flat, offsets

    @property
    def flat(self) -> Floats:
        """All the marginals, end to end."""
        return frozen(self._flat.view())

    def __len__(self) -> int:
        return len(self._offsets) - 1

    @overload
    def __getitem__(self, index: int) -> Floats: ...

    @overload
    def __getitem__(self, index: slice) -> list[Floats]: ...

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        if isinstance(index, tuple | list | np.ndarray):
            return np.asarray(self)[index]
        if not isinstance(index, int | np.integer):
            raise TypeError(f"marginals goes by position; use marginal({index!r}) for a name")
        if not -len(self) <= index < len(self):
            raise IndexError(f"there are {len(self)} marginals, so none at position {index}")
        i = int(index) % len(self)
        return self._flat[self._offsets[i] : self._offsets[i + 1]].copy()

    def __iter__(self) -> Iterator[Floats]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        sizes = np.diff(self._offsets)
        if (sizes != sizes[:1]).any():
            raise ValueError("the variables differ in their number of states; use list(marginals) or .flat")
        return np.array(self.flat.reshape(len(self), sizes[0] if len(self) else 0), dtype=dtype, copy=copy)

    __hash__ = object.__hash__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(target, Marginals) for target in options.get("out", ())):
            return NotImplemented
        arrays = (np.asarray(each) if isinstance(each, Marginals) else _operand(each) for each in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __repr__(self) -> str:
        shown = [np.array2string(marginal, precision=4, threshold=8) for marginal in self[:4]]
        return f"Marginals({', '.join(shown)}{f', … {len(self) - 4} more' if len(self) > 4 else ''})"


def _operand(value: Any) -> Any:
    return value if np.isscalar(value) else plain_array(value, "what the marginals are combined with")

"""How a result finds its picture. `plot/` is built on the results, so they know it by name only."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def drawing(name: str) -> "Callable[..., Figure]":
    """A function of `plot/`, such as "curves.plot_curve". Matplotlib loads only now."""
    module, _, function = name.rpartition(".")
    found: Callable[..., Figure] = getattr(import_module(f"cavity.plot.{module}"), function)
    return found

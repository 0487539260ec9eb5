"""The price of an exact answer."""

import math
from dataclasses import dataclass

from cavity._core.job import format_bytes


@dataclass(frozen=True)
class Cost:
    """By the best elimination order found. `width` is the most variables in a message, and `memory` is in bytes.

    `seconds` is a rough figure for one core. With `at_least`, planning stopped early and the true cost is higher.
    `width` is then a width that no order can go below, or None if none is known.
    """

    width: int | None
    memory: float
    seconds: float
    at_least: bool = False

    def __str__(self) -> str:
        size = f"{format_bytes(self.memory)} and {format_seconds(self.seconds)}"
        if not self.at_least:
            return f"about {size} at width {self.width}"
        if self.width is None:
            return f"more than {size} (planning stopped there)"
        return f"more than {size} at width {self.width} or more"


def format_seconds(seconds: float) -> str:
    if seconds >= 1e6 * 3.156e7:
        return f"10^{math.log10(seconds / 3.156e7):.0f} years"
    units = (("years", 3.156e7), ("days", 86400), ("hours", 3600), ("minutes", 60), ("s", 0))
    name, length = next(unit for unit in units if seconds >= 2 * unit[1])
    return f"{float(f'{seconds / (length or 1):.2g}'):g} {name}"

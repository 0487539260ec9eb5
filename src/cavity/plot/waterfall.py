"""Error rates against the channel's quality."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cavity.codes.simulation.rates import FAULTS, ErrorRates
from cavity.plot import style

_AXES = {
    "ebn0_db": "Eb/N0 (dB)",
    "flip_probability": "flip probability",
    "erasure_probability": "erasure probability",
    FAULTS: "mean faults a shot",
}
_LOOKS: dict[str, style.Look] = {
    "fer": {"linestyle": "-", "marker": "o"},
    "ber": {"linestyle": "--", "marker": "s", "markerfacecolor": "white"},
}
_COLORS = (style.BLUE, style.VERMILION, style.GREEN, style.PINK, style.ORANGE, style.SKY, style.INK, style.GREY)
_RUN, _LIMIT = "run", "limit"
_LOGICAL = "logical error rate"


def plot_rates(rates: ErrorRates, *quantities: str, ax: Axes | None = None, label: str | None = None) -> Figure:
    """Lines with 95% intervals, on a log axis. A point with no errors is a triangle at its upper limit."""
    for name in quantities:
        if name not in _LOOKS:
            raise ValueError(f"quantities must be 'fer' or 'ber', not {name!r}")
    ax = style.canvas(ax, (6.0, 4.4))
    runs = sum(line.get_gid() == _RUN for line in ax.lines)
    if runs and ax.get_xlabel() in set(_AXES.values()) - {_AXES[rates.channel]}:
        raise ValueError(f"ax has rates against {ax.get_xlabel()}, but these are against {_AXES[rates.channel]}")
    color, order = _COLORS[runs % len(_COLORS)], np.argsort(rates.values)
    counted, clean = order[rates.frame_errors[order] > 0], order[rates.frame_errors[order] == 0]

    # An empty line holds the run's colour and label, for the legends of later calls.
    words = "" if label is None else style.plain(label, 60)
    if rates.modulation_label.replace("-", "") not in words.upper().replace("-", ""):
        words = f"{words}, {rates.modulation_label}" if words else rates.modulation_label
    ax.plot([], [], color=color, gid=_RUN, label=words and f" {words}")
    ax.set_yscale("log")
    for name in quantities or _LOOKS:
        rate, (low, high) = getattr(rates, name), getattr(rates, f"{name}_interval")
        ax.plot(rates.values[counted], rate[counted], color=color, ms=4, gid=name, zorder=3, **_LOOKS[name])
        ax.vlines(rates.values[counted], low[counted], high[counted], color=color, linewidth=1)
    if len(clean):
        ax.plot(rates.values[clean], high[clean], "v", color=color, markerfacecolor="white", gid=_LIMIT)
    all_logical = rates.logical and (not runs or ax.get_ylabel() == _LOGICAL)
    ax.set(xlabel=_AXES[rates.channel], ylabel=_LOGICAL if all_logical else "error rate")
    style.chart(ax)
    style.add_legend(ax, _keys(ax), loc="lower left" if rates.channel == "ebn0_db" else "lower right")
    return style.figure_of(ax)


def _keys(ax: Axes) -> list[style.Key]:
    """The labelled lines, the user's own among them, and then what the marks mean."""
    keys: list[style.Key] = [(line, label.strip()) for line, label in zip(*ax.get_legend_handles_labels(), strict=True)]
    drawn = {line.get_gid() for line in ax.lines}
    for name, look in _LOOKS.items():
        if name in drawn:
            keys.append((Line2D([], [], color=style.INK, ms=4, **look), name.upper()))
    if _LIMIT in drawn:
        keys.append(style.key("no errors: upper limit", "v", color=style.INK, markerfacecolor="white"))
    return keys

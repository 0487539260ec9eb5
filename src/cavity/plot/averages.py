"""Averaged curves, with their error bands."""

import math

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure

from cavity.physics.disorder import DisorderAverage
from cavity.plot import style
from cavity.plot.curves import LABELS, hide_rounding

_COLUMNS = 4
_DOUBT = "tab:red"


def plot_average(average: DisorderAverage, *quantities: str, title: str | None = None) -> Figure:
    """A panel for each quantity. Crosses mark the βs at which some instance was unreliable."""
    if average.betas is None or average.reliable_share is None:
        raise ValueError("only an average of curves can be plotted; return cv.sweep(...) from the function")
    for name in quantities:
        if name not in average.mean:
            raise ValueError(f"there is no quantity {name!r}; choose from {', '.join(average.mean)}")
    names, order = quantities or tuple(average.mean), np.argsort(average.betas)
    betas, doubtful = average.betas[order], average.reliable_share[order] < 1
    rows = math.ceil(len(names) / _COLUMNS)
    columns = math.ceil(len(names) / rows)
    figure = pyplot.figure(figsize=(max(3.5 * columns, 6), 2.8 * rows + 1), layout="constrained")
    for place, name in enumerate(names, start=1):
        axes = figure.add_subplot(rows, columns, place, xlabel="inverse temperature β", ylabel=LABELS[name])
        # Matplotlib leaves a gap at NaN.
        mean, error = (np.where(np.isfinite(part), part, np.nan)[order] for part in average.quantities[name])
        axes.plot(betas, mean, marker="." if len(betas) <= 30 else "", label="mean")
        axes.fill_between(betas, mean - error, mean + error, alpha=0.3, linewidth=0, label="± one standard error")
        if doubtful.any():
            axes.plot(betas[doubtful], mean[doubtful], "x", color=_DOUBT, markersize=4, label="some unreliable")
        hide_rounding(axes, mean)
        style.chart(axes)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(average.summary if title is None else title, parse_math=False, wrap=title is None)
    return figure

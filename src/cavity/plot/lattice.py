"""A lattice as a heat map."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from cavity._core.arrays import Floats
from cavity.plot import style
from cavity.plot.shading import Shading, by_scale, explain, faded_key
from cavity.plot.terms import Terms, frustration

_SIGNS = LinearSegmentedColormap.from_list("signs", [style.VERMILION, "#f7f7f7", style.BLUE])
# Marks on a cell of fewer points than this would hide the map.
_SMALLEST_MARKED = 2.5


def draw_lattice(shape: tuple[int, int], bonds: Terms | None, shading: Shading, ax: Axes | None) -> Axes:
    """A cell for each site. A frustrated bond shows as the side that its two cells share."""
    rows, columns = shape
    inches = np.maximum(6.5 * np.array([columns, rows]) / max(shape), 1.5)
    ax = style.canvas(ax, (max(inches[0] + 1.2, 5.5), inches[1] + 1.1))
    ax.imshow(shading.colors.reshape(rows, columns, 4), aspect="equal" if max(shape) <= 8 * min(shape) else "auto")
    ax.tick_params(labelsize=8, top=True, labeltop=True, bottom=False, labelbottom=False)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    cell = min(style.size_in_points(ax) / (columns, rows))

    keys = shading.keys + [faded_key()] * (shading.shares is not None)
    if bonds is not None and bonds.frustrated.any():
        if cell >= _SMALLEST_MARKED:
            sides = list(_shared_sides(bonds, shape))
            width = np.clip(0.2 * cell, 0.9, 3.5)
            marks = LineCollection(sides, colors="black", linewidths=width, capstyle="round", gid="frustrated")
            ax.add_collection(marks, autolim=False)
            keys.append(style.key(frustration(bonds.frustrated), color="black", lw=2))
        else:
            keys.append(style.key(f"{frustration(bonds.frustrated)} (not marked)", lw=0))
    if shading.observed.any():
        y, x = np.divmod(np.flatnonzero(shading.observed), columns)
        dot = np.clip(0.45 * cell, 3 if len(x) <= 1000 else 0.3, 10)
        ax.scatter(x, y, s=dot**2, c="white", edgecolors="black", linewidths=0.2 * dot, gid="observed", rasterized=True)
        keys.append(style.key("observed", "o", mfc="white", mec="black", markersize=6))
    explain(ax, keys, shading.scale)
    return ax


def shade_couplings(bonds: Terms, blank: Shading) -> Shading:
    """With no answer to show, a site takes the mean coupling of its bonds."""
    if np.isnan(bonds.couplings).all():
        return blank
    strongest = np.abs(bonds.couplings[np.isfinite(bonds.couplings)]).max(initial=0) or 1.0
    couplings = np.nan_to_num(bonds.couplings.clip(-strongest, strongest)).repeat(2)
    sites, count = bonds.scopes.ravel(), len(blank.colors)
    means = np.bincount(sites, couplings, count) / np.maximum(np.bincount(sites, minlength=count), 1)
    limit = np.abs(means).max() or 1.0
    return by_scale(blank, means, _SIGNS, -limit, limit, "mean coupling of a site's bonds")


def _shared_sides(bonds: Terms, shape: tuple[int, int]) -> Floats:
    """A segment across each frustrated bond between neighbours. One around the back lies on the border."""
    cells = np.stack(np.divmod(bonds.scopes[bonds.frustrated], shape[1])[::-1], axis=-1)
    steps = cells[:, 1] - cells[:, 0]
    steps = np.where((steps > 1) & (steps == np.array(shape[::-1]) - 1), -1, steps)
    adjacent = np.abs(steps).sum(axis=1) == 1
    middles, across = (cells[:, 0] + steps / 2)[adjacent], steps[adjacent, ::-1] / 2
    return np.stack([middles - across, middles + across], axis=1)

"""Pictures of dots and lines: the interaction graph, the factor graph, and a large Bayesian network."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_rgba_array
from matplotlib.path import Path

from cavity._core.arrays import Bools, Floats, Ints
from cavity.plot import style
from cavity.plot.layout import graph_layout, spread
from cavity.plot.shading import Shading, explain, faded_key
from cavity.plot.terms import Terms, frustration
from cavity.plot.trees import spacing
from cavity.plot.view import View

_MOST_LABELLED = 80
_LARGEST_SHEET = 11  # Inches.
# Sizes in points.
_LARGEST_NODE, _SMALLEST_PIE, _LABEL = 26.0, 7.0, 8.0


class Sheet:
    """Axes that fit some points, and the sizes of the marks that have room on them."""

    def __init__(
        self, view: View, points: Floats, ax: Axes | None, labels: bool | None, *, margin: float = 0.7
    ) -> None:
        self.view, self.points, self.keys = view, points, list[style.Key]()
        self.labelled = len(view.shown) <= _MOST_LABELLED if labels is None else labels
        self.names = [style.plain(view.model.variables[i], 20) for i in view.shown] if self.labelled else []
        self.longest_name = max(map(len, self.names), default=0)
        self.gap = spacing(points)
        framed = points if len(points) else np.zeros((1, 2))
        low, high = framed.min(axis=0) - margin * self.gap, framed.max(axis=0) + margin * self.gap
        extent = high - low
        inches = extent * min(max(0.75, 0.075 * self.longest_name) / self.gap, _LARGEST_SHEET / extent.max())
        if len(points) > 5:
            inches *= max(1, min(3 + 0.4 * math.sqrt(len(points)), _LARGEST_SHEET) / inches.max())
        self.ax = style.canvas(ax, (max(inches[0] + 0.9, 5.5), max(inches[1] + 1.2, 2.6)))
        room = inches * style.POINTS_PER_INCH if ax is None else style.size_in_points(ax)
        self.scale = float((room / extent).min())  # Points for a unit of the data.
        free = self.gap * self.scale
        self.node = float(np.clip(min(0.85 * free, 0.45 * free + 3), 3, _LARGEST_NODE))
        self.area = room.prod()
        style.frame(self.ax, low, high)

    def dots(self, points: Floats, diameters: float | Floats, **look: Any) -> PathCollection:
        return self.ax.scatter(points[:, 0], points[:, 1], np.square(diameters), **look)

    def lines(self, segments: Floats, couplings: Floats, frustrated: Bools) -> None:
        """Draw (m, 2, 2) segments: the colour gives a coupling's sign, and the width its strength."""
        # Where lines would cover the sheet, they thin out.
        ink = np.linalg.norm(segments[:, 0] - segments[:, 1], axis=1).sum() * self.scale
        clear = 0.2 * self.area / max(ink, 1)
        widest = float(np.clip(min(0.16 * self.node + 1.4, clear), 0.35, 4.5))
        strengths = np.abs(couplings)
        finite = strengths[np.isfinite(strengths) & (strengths > 0)]
        strongest = finite.max() if len(finite) else 1.0
        varied = len(finite) > 0 and finite.min() < 0.99 * strongest
        shares = np.nan_to_num(np.minimum(strengths, strongest) / strongest, nan=0.3)
        widths = widest * (0.15 + 0.85 * shares) * (1 if varied else 0.7)
        look = {"colors": sign_colors(couplings), "alpha": np.clip(clear / widest, 0.25, 1), "zorder": 2}
        self.ax.add_collection(LineCollection(list(segments), linewidths=widths, gid="bonds", **look), autolim=False)
        if varied:
            self.keys.append(style.key(f"|J| = {strongest:.3g}", color=style.INK, lw=widest, solid_capstyle="butt"))
        if frustrated.any():
            halo = widths[frustrated] + np.clip(min(0.35 * self.node + 2, 2 * clear), 0.8, 8)
            marked = list(segments[frustrated])
            marks = LineCollection(marked, linewidths=halo, colors=style.HIGHLIGHT, zorder=1, gid="frustrated")
            self.ax.add_collection(marks, autolim=False)

    def describe(self, couplings: Floats, frustrated: Bools) -> None:
        signs = (couplings > 0, "J > 0", style.BLUE), (couplings < 0, "J < 0", style.VERMILION)
        self.keys[:0] = [style.key(label, color=color, lw=2.5) for found, label, color in signs if found.any()]
        if frustrated.any():
            self.keys.append(style.key(frustration(frustrated), color=style.HIGHLIGHT, lw=7, solid_capstyle="butt"))

    def finish(self, shading: Shading) -> Axes:
        """Draw the variables, their names and the legend."""
        points, node = self.points[: len(self.view.shown)], self.node
        self.dots(points, node, c=shading.colors, ec=style.INK, lw=min(0.05 * node, 0.9), zorder=4, gid="variables")
        pies = shading.shares is not None and node >= _SMALLEST_PIE
        if shading.shares is not None and pies:
            places, states = np.nonzero(shading.shares > 1e-3)
            ends = 90 - 360 * np.cumsum(shading.shares, axis=1)[places, states]
            angles = zip(ends, ends + 360 * shading.shares[places, states], strict=True)
            colors = shading.palette[states]
            slices = self.dots(points[places], node / 2, c=colors, lw=0, zorder=5, gid="pies")
            slices.set_paths([Path.wedge(*pair) for pair in angles])
        elif shading.shares is not None:
            self.keys.append(faded_key())
        if shading.observed.any():
            ring = {"facecolors": "none", "edgecolors": "black", "linewidths": 0.05 * node + 0.8, "zorder": 5}
            self.dots(points[shading.observed], 1.2 * node + 3, gid="observed", **ring)
            self.keys.append(style.key("observed", "o", mfc="none", mec="black", mew=1.8, markersize=10))
        self._name(shading, may_be_inside=not pies)
        explain(self.ax, shading.keys + self.keys, shading.scale)
        return self.ax

    def _name(self, shading: Shading, *, may_be_inside: bool) -> None:
        size = min(10.0, 1.25 * self.node / max(self.longest_name, 2.4))
        inside = may_be_inside and size >= 5.5
        for name, point, color in zip(self.names, self.points, shading.colors, strict=False):
            if inside:
                dark = color[:3] @ (0.3, 0.59, 0.11) < 0.5
                look: style.Look = {"va": "center_baseline", "fontsize": size, "color": "white" if dark else style.INK}
            else:
                backing = {"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 0.8}
                look = {"va": "top", "fontsize": _LABEL, "color": style.INK, "bbox": backing}
            offset = (0, 0 if inside else -0.6 * self.node - 3)
            self.ax.annotate(
                name, point, offset, textcoords="offset points", ha="center", zorder=6, **look, **style.VERBATIM
            )


def draw_interactions(view: View, bonds: Terms, shading: Shading, points: Floats | None, **sheet_options: Any) -> Axes:
    pairs = bonds.scopes
    if points is None:
        points = _grid(view.shape) if view.shape else graph_layout(len(view.shown), pairs)
    sheet = Sheet(view, points, **sheet_options)
    segments, owners = points[pairs], np.arange(len(pairs))
    if view.shape:
        # A bond around the back of the lattice shows as a stub at each end.
        steps = segments[:, 1] - segments[:, 0]
        wrapped = np.flatnonzero(_wraps(steps, view.shape))
        stubs, (first, second) = 0.6 * np.sign(steps[wrapped]), segments[wrapped].transpose(1, 0, 2)
        segments[wrapped, 1] = first - stubs
        segments = np.concatenate([segments, np.stack([second, second + stubs], axis=1)])
        owners = np.concatenate([owners, wrapped])
    sheet.lines(segments, bonds.couplings[owners], bonds.frustrated[owners])
    sheet.describe(bonds.couplings, bonds.frustrated)
    return sheet.finish(shading)


def draw_factors(view: View, terms: list[Terms], shading: Shading, points: Floats | None, **sheet_options: Any) -> Axes:
    count = len(view.shown)
    # Factors are numbered on from the variables, with those on one variable last.
    terms = sorted(terms, key=lambda block: block.scopes.shape[1] == 1)
    arities = np.array([block.scopes.shape[1] for block in terms for _ in block.scopes], dtype=np.int64)
    couplings = np.concatenate([[], *(block.couplings for block in terms)])
    frustrated = np.concatenate([[], *(block.frustrated for block in terms)]) > 0
    members = np.concatenate([arities[:0], *(block.scopes.ravel() for block in terms)])
    owners, members = np.repeat(np.arange(len(arities)), arities)[members >= 0], members[members >= 0]
    edges, joining = np.stack([members, count + owners], axis=1), arities[owners] > 1

    points = _grid(view.shape) if view.shape else points
    if points is None:
        points = graph_layout(count + int(np.count_nonzero(arities > 1)), edges[joining])
    else:
        points = with_centres(points, edges[joining], view.shape)
    segments = points[edges[joining]]
    if view.shape:
        steps = segments[:, 1] - segments[:, 0]
        behind = _wraps(steps - 0.5 * np.sign(steps), view.shape)
        segments[behind, 1] = segments[behind, 0] - 0.5 * np.sign(steps[behind])
    hosts = members[~joining]
    leaves = leaves_beside(points, members[joining], segments[:, 1] - segments[:, 0], hosts)
    sheet = Sheet(view, points, margin=1.0 if len(leaves) else 0.7, **sheet_options)
    if len(leaves):
        sheet.node *= 0.8
    points = np.concatenate([points, leaves])
    segments = np.concatenate([segments, np.stack([points[hosts], leaves], axis=1)])
    sheet.lines(segments, couplings[owners], frustrated[owners])
    sheet.describe(couplings, frustrated[frustrated | (arities > 1)])
    sides = sheet.node * np.where(arities > 1, 0.55, 0.38)
    colors = sign_colors(couplings, unsigned=style.INK)
    sheet.dots(points[count:], sides, c=colors, marker="s", linewidths=0, zorder=3, gid="factors")
    sheet.keys.insert(0, style.key("factor", "s", color=style.INK, markersize=6))
    return sheet.finish(shading)


def draw_arrows(view: View, arrows: Ints, shading: Shading, points: Floats, **sheet_options: Any) -> Axes:
    sheet = Sheet(view, points, **sheet_options)
    steps = points[arrows[:, 1]] - points[arrows[:, 0]]
    lengths = np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-9 * sheet.gap)
    steps *= np.maximum(1 - 0.55 * sheet.node / sheet.scale / lengths, 0)
    if len(arrows):
        shaft: style.Look = {"units": "inches", "width": (0.04 * sheet.node + 0.15) / style.POINTS_PER_INCH}
        head: style.Look = {"headwidth": 6, "headlength": 9, "headaxislength": 8}
        sheet.ax.quiver(
            *points[arrows[:, 0]].T,
            *steps.T,
            angles="xy",
            scale_units="xy",
            scale=1,
            color=style.GREY,
            gid="arrows",
            **shaft,
            **head,
        )
    return sheet.finish(shading)


def sign_colors(couplings: Floats, unsigned: str = style.GREY) -> Floats:
    return to_rgba_array([unsigned, style.BLUE, style.VERMILION])[(couplings > 0) + 2 * (couplings < 0)]


def _grid(shape: tuple[int, int]) -> Floats:
    rows, columns = np.indices(shape, dtype=np.float64).reshape(2, -1)
    return np.stack([columns, -rows], axis=1)


def _wraps(steps: Floats, shape: tuple[int, int]) -> Bools:
    lengths = np.abs(steps)
    across = (lengths == (shape[1] - 1, 0)).all(axis=1) | (lengths == (0, shape[0] - 1)).all(axis=1)
    return np.asarray(across & (lengths.max(axis=1) > 1))


def with_centres(points: Floats, edges: Ints, shape: tuple[int, int] | None) -> Floats:
    """Add a place for each factor amid its variables, or just outside a lattice for a bond around its back."""
    if not len(edges):
        return points
    owners, ends = edges[:, 1] - len(points), points[edges[:, 0]]
    centres = np.stack([np.bincount(owners, z) for z in ends.T], axis=1) / np.bincount(owners)[:, None]
    if shape:
        outwards = ends - centres[owners]
        wrapped = _wraps(2 * outwards, shape) & (outwards.sum(axis=1) > 0)
        centres[owners[wrapped]] = ends[wrapped] + 0.5 * np.sign(outwards[wrapped])
    return spread(np.concatenate([points, centres]), 0.35 * spacing(points), fixed=len(points))


def leaves_beside(points: Floats, members: Ints, steps: Floats, hosts: Ints, reach: float = 0.48) -> Floats:
    """Places for the factors on one variable: beside it, in the widest angle that its lines and its name leave."""
    taken = {host: [-math.pi / 2] for host in hosts.tolist()}
    for variable, angle in zip(members.tolist(), np.arctan2(steps[:, 1], steps[:, 0]).tolist(), strict=True):
        taken.get(variable, []).append(angle)
    chosen = []
    for host in hosts.tolist():
        angles = np.sort(np.mod(taken[host], 2 * math.pi))
        gaps = np.diff(angles, append=angles[0] + 2 * math.pi).round(6)
        chosen.append(angles[gaps.argmax()] + gaps.max() / 2)
        taken[host].append(chosen[-1])
    return np.asarray(points[hosts] + reach * spacing(points) * np.stack([np.cos(chosen), np.sin(chosen)], axis=1))

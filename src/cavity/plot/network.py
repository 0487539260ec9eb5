"""A Bayesian network: a card for each variable, with its posterior as bars, and arrows from parents to children."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyArrowPatch, Patch
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

from cavity._core.arrays import Bools, Floats, Ints
from cavity.plot import style
from cavity.plot.graph import draw_arrows
from cavity.plot.layers import add_waypoints, arrange, assign_layers
from cavity.plot.layout import graph_layout
from cavity.plot.shading import explain, observed_places, shade, states_of
from cavity.plot.view import View
from cavity.results.best_state import BestState
from cavity.results.posterior import Posterior

_MOST_CARDS, _MOST_ROWS, _MOST_LAYERS = 120, 6, 150
_LARGEST_SHEET = 130  # Inches.
# Lengths in points, which are also the units of the axes.
_FONT, _HEADER, _ROW, _PAD, _NUMBER = 8.0, 15.0, 11.0, 4.0, 30.0
_BETWEEN_CARDS, _BETWEEN_ARROWS, _BETWEEN_LAYERS = 10.0, 6.0, 30.0
_HEADER_COLOR, _BAR_COLOR = "#dde5ec", "#9ccdee"


class _Card(NamedTuple):
    name: str
    rows: list[tuple[str, float | None]]

    @property
    def width(self) -> float:
        rows = (_text_width(state) + _NUMBER * (p is not None) for state, p in self.rows)
        return max([_text_width(self.name, "bold"), *rows, 56 if self.rows else 16]) + 3 * _PAD

    @property
    def height(self) -> float:
        return _HEADER + _ROW * len(self.rows) + _PAD * bool(self.rows)


def draw_network(
    view: View, answer: Posterior | BestState | None, points: Floats | None, *, ax: Axes | None, labels: bool | None
) -> Axes:
    """Draw cards where there is room for them, and else dots."""
    count, families = len(view.shown), [view.places[block.scopes] for block in view.model.factors if len(block)]
    arrows = np.concatenate([np.stack(np.broadcast_arrays(f[:, :-1], f[:, -1:]), -1).reshape(-1, 2) for f in families])
    arrows = arrows[(arrows >= 0).all(axis=1)]
    if points is None and count <= _MOST_CARDS and labels is not False:
        return _draw_cards(_cards(view, answer), observed_places(view, answer), arrows, ax)
    if points is None:
        layers = assign_layers(count, arrows, widest=math.ceil(2.5 * math.sqrt(count)))
        if layers.max() < _MOST_LAYERS:
            x = arrange(layers, arrows.tolist(), np.ones(count))
            points = np.stack([x, -layers * max(1, 0.65 * np.ptp(x) / max(layers.max(), 1))], axis=1)
        else:
            points = graph_layout(count, arrows)
    return draw_arrows(view, arrows, shade(view, answer), points, ax=ax, labels=labels)


def _cards(view: View, answer: Posterior | BestState | None) -> list[_Card]:
    cards, chosen = [], states_of(answer) if isinstance(answer, BestState) else None
    for i in view.shown.tolist():
        card, states = _Card(style.plain(view.model.variables[i], 22), []), view.model.states_at(i)
        if isinstance(answer, Posterior):
            marginal = answer.marginals[i]
            listed = np.sort(np.argsort(-marginal, kind="stable")[: _MOST_ROWS - (len(states) > _MOST_ROWS)])
            card.rows.extend((style.plain(states[state], 16), marginal[state]) for state in listed)
            if len(listed) < len(states):
                card.rows.append((f"{len(states) - len(listed)} others", np.delete(marginal, listed).sum()))
        elif chosen is not None and chosen[i] >= 0:
            card.rows.append((style.plain(states[chosen[i]], 22), None))
        cards.append(card)
    return cards


def _draw_cards(cards: list[_Card], observed: Bools, arrows: Ints, given: Axes | None) -> Axes:
    count = len(cards)
    widths, heights = np.array([(card.width, card.height) for card in cards]).T
    layers, routes = add_waypoints(assign_layers(count, arrows, widest=max(6, math.ceil(1.4 * count**0.5))), arrows)
    x = arrange(layers, routes, np.append(widths + _BETWEEN_CARDS, np.full(len(layers) - count, _BETWEEN_ARROWS)))
    # A layer is a band as tall as its tallest card. The gap above it grows with the sideways reach of the arrows.
    bands, reach = np.zeros((2, layers.max() + 1))
    np.maximum.at(bands, layers[:count], heights)
    for route in routes:
        np.maximum.at(reach, layers[route[1:]], np.abs(np.diff(x[route])))
    bottoms = -np.cumsum(bands + np.minimum(_BETWEEN_LAYERS + 0.07 * reach, 3 * _BETWEEN_LAYERS))
    tops = bottoms + bands
    lefts, card_tops = x[:count] - widths / 2, tops[layers[:count]]

    low = np.array([min(lefts.min(), x.min()), bottoms[-1]]) - _PAD
    high = np.array([max((lefts + widths).max(), x.max()), tops[0]]) + _PAD
    inches = (high - low) / style.POINTS_PER_INCH
    shrink = min(1, _LARGEST_SHEET / inches.max())
    ax = style.canvas(given, (max(shrink * inches[0] + 0.3, 4.5), shrink * inches[1] + 0.75 + 0.35 * observed.any()))
    style.frame(ax, low, high)
    zoom = shrink if given is None else min(style.size_in_points(ax) / (high - low))

    def write(across: float, down: float, text: str, size: float = _FONT - 0.5, **look: Any) -> None:
        look.setdefault("color", style.INK)
        ax.text(
            across,
            down,
            text,
            fontsize=size * zoom,
            va="center_baseline",
            zorder=5,
            in_layout=False,
            **look,
            **style.VERBATIM,
        )

    bars = []
    for card, left, top, width, seen in zip(cards, lefts, card_tops, widths, observed, strict=True):
        color = "white" if seen else style.INK
        write(left + width / 2, top - _HEADER / 2, card.name, _FONT, ha="center", weight="bold", color=color)
        for n, (state, p) in enumerate(card.rows):
            middle = top - _HEADER - _PAD / 2 - _ROW * (n + 0.5)
            if p is None:
                write(left + width / 2, middle, state, ha="center")
            else:
                write(left + _PAD, middle, state)
                write(left + width - _PAD, middle, _percent(p), ha="right")
                bars.append(_box(left + _PAD / 2, middle + _ROW / 2 - 1, p * (width - _PAD), _ROW - 2))
    frames = list(map(_box, lefts, card_tops, widths, heights))
    headers = list(map(_box, lefts, card_tops, widths, np.full(count, _HEADER)))
    outline: style.Look = {"edgecolors": "#55606b", "linewidths": 0.7 * zoom, "zorder": 3}
    ax.add_collection(PolyCollection(frames, facecolors="white", gid="cards", **outline))
    header_colors = [style.INK if seen else _HEADER_COLOR for seen in observed]
    ax.add_collection(PolyCollection(headers, facecolors=header_colors, gid="headers", **outline))
    ax.add_collection(PolyCollection(bars, facecolors=_BAR_COLOR, linewidths=0, zorder=4, gid="bars"))

    starts, ends = _ports(routes, x, widths, 0, 1), _ports(routes, x, widths, -1, -2)
    for route, start, end in zip(routes, starts, ends, strict=True):
        across, above, below = [start, *x[route[1:-1]], end], tops[layers[route]], bottoms[layers[route]]
        path = _winding_path(across, card_tops[route[0]] - heights[route[0]], below[:-1], above[1:])
        look: style.Look = {"color": "#66717c", "linewidth": 0.8 * zoom, "mutation_scale": 8 * zoom, "in_layout": False}
        ax.add_artist(FancyArrowPatch(path=path, arrowstyle="-|>", gid="arrow", **look))
    explain(ax, [(Patch(color=style.INK), "observed")] if observed.any() else [], None)
    return ax


def _ports(routes: list[list[int]], x: Floats, widths: Floats, end: int, beside: int) -> Floats:
    """Where each arrow meets the card at one of its ends: side by side, in the order of their directions."""
    cards = np.array([route[end] for route in routes], dtype=np.int64)
    directions, ports = x[[route[beside] for route in routes]], x[cards]
    for card in np.unique(cards):
        sharing = np.flatnonzero(cards == card)
        ranks = directions[sharing].argsort().argsort() - (len(sharing) - 1) / 2
        ports[sharing] += ranks * min(10, 0.85 * widths[card] / len(sharing))
    return ports


def _winding_path(across: list[float], start: float, leaving: Floats, arriving: Floats) -> Path:
    """Straight down through each layer, and in an S from one to the next. The last stretch carries the head."""
    vertices, codes = [(across[0], start)], [Path.MOVETO]
    for n, (upper, lower) in enumerate(zip(leaving, arriving, strict=True)):
        lower += 6 * (n == len(arriving) - 1)
        middle = (upper + lower) / 2
        vertices += [(across[n], upper), (across[n], middle), (across[n + 1], middle), (across[n + 1], lower)]
        codes += [Path.LINETO, *[Path.CURVE4] * 3]
    return Path([*vertices, (across[-1], arriving[-1])], [*codes, Path.LINETO])


def _box(left: float, top: float, width: float, height: float) -> list[tuple[float, float]]:
    return [(left, top), (left + width, top), (left + width, top - height), (left, top - height)]


def _percent(p: float) -> str:
    """Only what is impossible or certain reads as 0% or 100%."""
    if p <= 0 or p >= 1 - 1e-12:
        return f"{p:.0%}"
    return "<0.1%" if p < 0.0005 else ">99.9%" if p >= 0.9995 else f"{p:.1%}"


def _text_width(text: str, weight: Any = "normal") -> float:
    font = FontProperties(size=_FONT, weight=weight)
    return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])

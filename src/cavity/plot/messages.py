"""A small factor graph with its factors' names, and the two messages on every edge."""

import math

import numpy as np
from matplotlib.axes import Axes

from cavity._core.arrays import Floats, Ints
from cavity._core.errors import TooLargeError
from cavity.plot import style
from cavity.plot.graph import Sheet, leaves_beside, with_centres
from cavity.plot.layout import graph_layout
from cavity.plot.shading import Shading, state_names
from cavity.plot.trees import spacing
from cavity.plot.view import View
from cavity.results.factor_names import FactorNames
from cavity.results.messages import Messages

MOST_EDGES = 80
# Past this many states, a message shows only its largest entry.
_MOST_STATES = 4
_INCHES_PER_EDGE, _LARGEST_SHEET = 1.15, 20
# How far an arrow and its number lie from their edge, in points.
_ARROW, _NUMBER = 4, 11


def is_small(view: View) -> bool:
    return sum(int(np.count_nonzero(view.places[b.scopes] >= 0)) for b in view.model.factors) <= MOST_EDGES


def draw_messages(
    view: View,
    messages: Messages | None,
    names: FactorNames,
    shading: Shading,
    points: Floats | None,
    *,
    ax: Axes | None,
    labels: bool | None,
) -> Axes:
    """Every factor that touches a drawn variable is drawn, so that each variable shows all that it receives."""
    if not is_small(view):
        raise TooLargeError(
            f"messages and factors' names can be read on at most {MOST_EDGES} edges, and this drawing has more; "
            "draw a neighbourhood with variables=[name] and a small radius="
        )
    numbers, pairs, sent = _edges(view, messages, names)
    count = len(view.shown)
    points, pairs, numbers = _layout(count, pairs, numbers, points)
    if ax is None and len(points):
        widest = min(int(view.model.cardinalities[view.shown].max()), _MOST_STATES)
        extent = np.ptp(points, axis=0) / spacing(points) + 1.4
        inches = extent * min(_INCHES_PER_EDGE * max(1, widest / 2), _LARGEST_SHEET / extent.max())
        ax = style.canvas(None, (max(inches[0] + 0.9, 6.5), inches[1] + 1.2))
    sheet = Sheet(view, points, ax, labels)
    sheet.lines(points[pairs], np.full(len(pairs), np.nan), np.zeros(len(pairs), dtype=bool))
    sheet.dots(points[count:], 0.55 * sheet.node, c=style.INK, marker="s", linewidths=0, zorder=3, gid="factors")
    sheet.keys.append(style.key("factor", "s", color=style.INK, markersize=6))
    if sheet.labelled:
        for node, number in enumerate(numbers.tolist(), count):
            _name_factor(sheet, points[node], points[pairs[pairs[:, 1] == node, 0]], names.name(number))
    if sent:
        segments = points[pairs]
        for (variable, factor), spot, (out, back) in zip(
            segments, _clear_spots(segments, sheet.gap), sent, strict=True
        ):
            _arrow(sheet, spot, variable - factor, out, style.VERMILION, "to variable")
            _arrow(sheet, spot, factor - variable, back, style.BLUE, "to factor")
        sheet.keys.append(style.key("factor → variable", color=style.VERMILION, lw=1.5))
        sheet.keys.append(style.key("variable → factor", color=style.BLUE, lw=1.5))
        sheet.keys.append(style.key(_meaning(view), color="none"))
    return sheet.finish(shading)


def _edges(view: View, messages: Messages | None, names: FactorNames) -> tuple[Ints, Ints, list[tuple[str, str]]]:
    """The drawn factors' numbers, each edge as (variable's place, index into those), and its two messages as text."""
    numbers: list[int] = []
    pairs, sent = [], []
    binary = bool((view.model.cardinalities[view.shown] == 2).all())
    for number, block in enumerate(view.model.factors):
        places = view.places[block.scopes]
        rows = np.flatnonzero((places >= 0).any(axis=1))
        both = (messages.to_variables(number), messages.to_factors(number)) if messages and len(rows) else None
        for row in rows.tolist():
            for slot in np.flatnonzero(places[row] >= 0).tolist():
                pairs.append((places[row, slot], len(numbers)))
                if both:
                    sent.append((_text(both[0][slot][row], binary), _text(both[1][slot][row], binary)))
            numbers.append(int(names.firsts[number]) + row)
    return np.array(numbers, dtype=np.int64), np.array(pairs, dtype=np.int64).reshape(-1, 2), sent


def _layout(count: int, pairs: Ints, numbers: Ints, points: Floats | None) -> tuple[Floats, Ints, Ints]:
    """Place the variables and then the factors, which are put in a new order: those with one edge come last."""
    lone = np.bincount(pairs[:, 1], minlength=len(numbers)) == 1
    order, joining = np.argsort(lone, kind="stable"), ~lone[pairs[:, 1]]
    pairs = np.stack([pairs[:, 0], count + np.argsort(order)[pairs[:, 1]]], axis=1)
    if points is None:
        points = graph_layout(count + len(numbers), pairs)
    else:
        points = with_centres(points, pairs[joining], None)
        steps = points[pairs[joining, 1]] - points[pairs[joining, 0]]
        points = np.concatenate([points, leaves_beside(points, pairs[joining, 0], steps, pairs[~joining, 0], 0.9)])
    return points, pairs, numbers[order]


def _text(message: Floats, binary: bool) -> str:
    if len(message) > _MOST_STATES:
        return f"{message.argmax()}: {message.max():.2f}"
    return " ".join(f"{share:.2f}" for share in (message[1:] if binary else message))


def _meaning(view: View) -> str:
    sizes = view.model.cardinalities[view.shown]
    if (sizes == 2).all():
        return f"numbers: probability of {state_names(view)[1]}"
    return "numbers: each state's probability" + ", or likeliest state: its own" * bool(sizes.max() > _MOST_STATES)


def _clear_spots(segments: Floats, gap: float) -> Floats:
    """Where each edge has its messages: in the middle, unless another edge passes too close to that."""
    starts, ways = segments[:, :1], segments[:, 1:] - segments[:, :1]
    spots = starts + np.array([0.5, 0.4, 0.6, 0.3, 0.7])[:, None] * ways
    lines = starts + np.linspace(0, 1, 21)[:, None] * ways
    room = np.linalg.norm(spots[:, :, None, None] - lines, axis=-1).min(axis=-1)
    each = np.arange(len(segments))
    room[each, :, each] = np.inf
    return np.asarray(spots[each, np.minimum(room.min(axis=-1), 0.17 * gap).argmax(axis=1)])


def _arrow(sheet: Sheet, middle: Floats, way: Floats, text: str, color: str, gid: str) -> None:
    """An arrow on the left of its way, so that an edge's two messages stand on opposite sides."""
    along = way / max(float(np.linalg.norm(way)), 1e-9)
    left = np.array([-along[1], along[0]])
    centre, half = middle + left * _ARROW / sheet.scale, 0.2 * sheet.gap * along
    head = {"arrowstyle": "-|>", "color": color, "lw": 1.1, "mutation_scale": 8, "shrinkA": 0, "shrinkB": 0}
    sheet.ax.annotate("", centre + half, centre - half, arrowprops=head, zorder=5)
    upright = (math.degrees(math.atan2(along[1], along[0])) + 89) % 180 - 89
    look: style.Look = {"ha": "center", "va": "center", "rotation": upright, "fontsize": 8, "color": color}
    sheet.ax.annotate(text, tuple(middle), tuple(_NUMBER * left), textcoords="offset points", zorder=6, gid=gid, **look)


def _name_factor(sheet: Sheet, point: Floats, neighbours: Floats, name: object) -> None:
    """Write a name in the widest angle between the factor's edges."""
    angles = np.sort(np.arctan2(*(neighbours - point).T[::-1]))
    gaps = np.diff(angles, append=angles[0] + 2 * math.pi).round(6)
    free = angles[gaps.argmax()] + gaps.max() / 2
    x, y, reach = math.cos(free), math.sin(free), 0.4 * sheet.node + 2
    look: style.Look = {
        "ha": "center" if abs(x) < 0.5 else "left" if x > 0 else "right",
        "va": "center" if abs(y) < 0.5 else "bottom" if y > 0 else "top",
        "textcoords": "offset points",
        "fontsize": 9,
        "color": style.INK,
    }
    sheet.ax.annotate(
        style.plain(name, 20), tuple(point), (reach * x, reach * y), gid="factor name", **look, **style.VERBATIM
    )

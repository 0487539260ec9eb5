"""How belief propagation settled, or failed to."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cavity.inference.answer import Answer
from cavity.plot import style

_COLORS = (style.BLUE, style.VERMILION, style.GREEN, style.PINK, style.ORANGE, style.SKY, style.INK)
_DASHES = ("-", "--", ":")
_ROUNDING = 1e-16


def plot_convergence(answers: Answer | Iterable[Answer] | Mapping[Any, Answer], *, ax: Axes | None = None) -> Figure:
    """Draw the residual at each sweep of BP, for one answer, a list of them, or a dict of them by label.

    The axis is logarithmic, so a residual of zero is drawn at 1e-16.
    """
    runs = _labelled(answers)
    ax = style.canvas(ax, (6.4, 4.0 + 0.2 * len(runs)))
    keys: list[style.Key] = []
    for n, (label, answer) in enumerate(runs):
        (line,) = ax.plot(
            np.arange(1, answer.sweeps + 1),
            np.maximum(answer.residuals, _ROUNDING),
            color=_COLORS[n % len(_COLORS)],
            linestyle=_DASHES[n // len(_COLORS) % len(_DASHES)],
            marker="o" if answer.converged else "X",
            markevery=[-1],
        )
        verdict = "converged in" if answer.converged else "NOT CONVERGED after"
        keys.append((line, f"{label}{verdict} {answer.sweeps:,} sweep{'s' * (answer.sweeps != 1)}"))
    ax.set(xlabel="sweep", ylabel="largest relative change of a message", yscale="log")
    ax.set_title("Convergence of belief propagation", fontsize=11)
    ax.set_xlim(left=0)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    style.chart(ax)
    style.add_legend(ax, keys, loc="upper center", bbox_to_anchor=(0.5, -0.15), frameon=False)
    return style.figure_of(ax)


def _labelled(answers: Any) -> list[tuple[str, Answer]]:
    if isinstance(answers, Mapping):
        runs = [(f"{style.plain(label, 40)}: ", answer) for label, answer in answers.items()]
    elif isinstance(answers, Iterable):
        runs = [(f"run {n + 1}: ", answer) for n, answer in enumerate(answers)]
    else:
        runs = [("", answers)]
    if not runs:
        raise ValueError("answers is empty")
    for label, answer in runs:
        if not isinstance(answer, Answer):
            raise TypeError(f"answers must be results of infer or most_probable, not {type(answer).__name__}")
        if not answer.sweeps:
            raise ValueError(f"{label}this answer took no sweeps of BP, so it has no residuals; use method=BP()")
    return runs

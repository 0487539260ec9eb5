"""Pictures of a model, alone or with an answer on it."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from cavity._core.arrays import Floats, finite_array
from cavity._core.labelled import axis_of, labelled
from cavity.io.adapters.foreign import as_model
from cavity.models.model import Model
from cavity.plot import style
from cavity.plot.graph import draw_factors, draw_interactions
from cavity.plot.lattice import draw_lattice, shade_couplings
from cavity.plot.messages import draw_messages, is_small
from cavity.plot.network import draw_network
from cavity.plot.shading import shade, states_of
from cavity.plot.terms import bonds_of, terms_of
from cavity.plot.view import Kind, View, choose_view
from cavity.results.best_state import BestState
from cavity.results.factor_names import FactorNames, Names
from cavity.results.posterior import Posterior

_PLANE = axis_of(("x", "y"), "coordinate", "a picture")
_TITLES = {
    "interaction": "Interaction graph",
    "factor": "Factor graph",
    "lattice": "Lattice",
    "bayesian": "Bayesian network",
}


def draw(
    model: Model | Posterior | BestState | object,
    result: Posterior | BestState | None = None,
    *,
    kind: Kind | None = None,
    variables: Iterable[Hashable] | None = None,
    radius: int = 0,
    positions: Mapping[Any, ArrayLike] | ArrayLike | None = None,
    shape: tuple[int, int] | None = None,
    labels: bool | None = None,
    messages: bool = False,
    factor_names: Names | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw a model, alone or with an answer on it.

    Parameters
    ----------
    model : Model, Posterior or BestState
        What to draw. A result alone will do.
    result : Posterior or BestState, optional
        The marginals, or the state, to colour the variables by.
    kind : {"interaction", "factor", "lattice", "bayesian"}, optional
        The kind of picture, where "lattice" is a heat map. By default it follows the model.
    variables : list, optional
        Draw only these.
    radius : int, default 0
        Also draw all within this many steps of `variables`.
    positions : dict or array_like, optional
        Each variable's (x, y), as a dict or an (n, 2) array.
    shape : tuple of int, optional
        (rows, columns), for variables that lie on a grid row by row.
    labels : bool, optional
        Show or hide the names. By default they appear in small pictures.
    messages : bool, default False
        Draw the factor graph with the result's two messages on every edge. It can have up to 80 edges.
    factor_names : list or dict, optional
        Draw the factor graph with these names on the factors, given as for `Posterior.with_factor_names`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure. Its title says how far to trust the answer.

    Raises
    ------
    TooLargeError
        If the picture would be too crowded to read.

    Examples
    --------
    >>> import cavity as cv
    >>> triangle = cv.ising([[0, 1], [1, 2], [0, 2]], [1.0, 2.0, -0.5])
    >>> print(draw(cv.most_probable(triangle)).axes[0].get_title())
    Interaction graph, 3 variables
    Best state (exact)
    """
    model, result = _model_and_result(model, result)
    own = result if result is not None and result.model.factors == model.factors else None
    names = FactorNames(model, factor_names) if factor_names is not None else own.naming if own else None
    if messages or factor_names is not None:
        if kind not in (None, "factor"):
            raise ValueError(f"messages and factor_names go on a factor graph, so kind must be 'factor', not {kind!r}")
        if messages and own is None:
            raise ValueError("messages=True needs a result on its own model, such as infer(model, method=BP())")
        kind = "factor"
    view = choose_view(model, kind=kind, variables=variables, radius=radius, shape=shape, placed=positions is not None)
    points = None if positions is None else _points(view, positions)
    if view.kind == "bayesian":
        ax = draw_network(view, result, points, ax=ax, labels=labels)
    elif messages or factor_names is not None or (view.kind == "factor" and names is not None and is_small(view)):
        shown = own.messages if own and messages else None
        ax = draw_messages(view, shown, names or FactorNames(model), shade(view, result), points, ax=ax, labels=labels)
    else:
        shading, states = shade(view, result), states_of(result) if isinstance(result, BestState) else None
        terms = [] if view.kind == "lattice" and isinstance(result, Posterior) else terms_of(model, view.places, states)
        if view.kind == "factor":
            ax = draw_factors(view, terms, shading, points, ax=ax, labels=labels)
        else:
            bonds = bonds_of(terms, None if states is None else states[view.shown])
            if view.kind == "lattice" and view.shape:
                ax = draw_lattice(view.shape, bonds, shading if result else shade_couplings(bonds, shading), ax)
            else:
                ax = draw_interactions(view, bonds, shading, points, ax=ax, labels=labels)
    ax.set_title(f"{_TITLES[view.kind]}, {view.caption}{_subtitle(result, messages)}", fontsize=11)
    return style.figure_of(ax)


def _model_and_result(model: object, result: object) -> tuple[Model, Posterior | BestState | None]:
    if isinstance(model, Posterior | BestState):
        if result is not None:
            raise TypeError("model is a result already, so give no other result")
        return model.model, model
    model = as_model(model)
    if result is None:
        return model, None
    if not isinstance(result, Posterior | BestState):
        raise TypeError(f"result must come from infer or most_probable, not be a {type(result).__name__}")
    if result.model.variables != model.variables or (result.model.cardinalities != model.cardinalities).any():
        raise ValueError("result answers a model with other variables than this one's")
    return model, result


def _points(view: View, positions: Mapping[Any, ArrayLike] | ArrayLike) -> Floats:
    names = view.model.variables
    if isinstance(positions, Mapping):
        for missing in (names[i] for i in view.shown if names[i] not in positions):
            raise ValueError(f"positions has no place for variable {missing!r}")
        listed: Any = [positions[names[i]] for i in view.shown]
        points, rows, count = finite_array(listed, "positions"), np.arange(len(listed)), len(listed)
    else:
        ordered = labelled(positions, "positions").along([view.model.variable_axis(), _PLANE], "positions")
        points, rows, count = finite_array(ordered, "positions"), view.shown, len(names)
    if points.shape != (count, 2):
        raise ValueError(f"positions must give (x, y) for each of {count} variables, not shape {points.shape}")
    return points[rows]


def _subtitle(result: Posterior | BestState | None, messages: bool) -> str:
    if result is None:
        return ""
    beta = "" if result.conditions.beta == 1 else f" at β = {result.conditions.beta:.4g}"
    what = "Marginals" if isinstance(result, Posterior) else "Best state" + " found" * (result.guarantee != "exact")
    if messages:
        swept = f" after {result.sweeps} sweep{'s' * (result.sweeps != 1)}" if result.method == "bp" else ""
        what += f" and {'messages' if isinstance(result, Posterior) else 'max-product messages'}{swept}"
    return f"\n{what}{beta} ({style.trust(result)})"

"""The effects of a formula's terms, a panel for each."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import islice, product
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from .._base.checks import Floats, choice, integer
from .._base.report import cell
from ._drawing import PLAIN, axes, legend, short, style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..estimators.base import Penalized
    from ..estimators.formula.coding import Formula

PANEL = 4.4, 3.0  # inches
PANELS_IN_A_ROW = 3
MAX_LINES, MAX_LEVELS = 20, 100
TYPICAL = 6, 30, 54  # the 10%, 50% and 90% quantiles, among the points of a variable of numbers
RUG = 0.03  # of a panel's height
LETTERS_ACROSS = 30  # of the names of levels; more stand upright


def effects(
    model: Penalized, ax: Axes | None = None, *, terms: Sequence[str] | None = None, top: int = 12
) -> NDArray[np.object_]:
    """Each selected term's curve or levels: what it adds to the score, averaged over the other variables.

    An interaction is drawn with its main effects, with a line for each level or typical value of its other variables.

    Parameters
    ----------
    model : estimator
        One that was fitted with a `formula`.
    ax : matplotlib.axes.Axes, optional
        Where to draw; several panels divide its place. By default a new figure.
    terms : list of str, optional
        The terms to draw, by name. By default they are the selected ones, from the largest down.
    top : int
        How many are drawn by default.

    Returns
    -------
    ndarray of matplotlib.axes.Axes
        A panel for each term.

    Examples
    --------
    >>> import numpy as np, pandas as pd, structsparse as ss
    >>> table = pd.DataFrame({"age": np.arange(20, 80), "arm": ["drug", "placebo"] * 30})
    >>> model = ss.GroupLasso(formula="ns(age, 3) + arm", alpha=0.1).fit(table, np.sin(table["age"] / 10))
    >>> [panel.get_title() for panel in ss.plots.effects(model)]
    ['ns(age, 3)']
    """
    if (formula := getattr(model, "_formula", None)) is None:
        raise TypeError("model must be an estimator that was fitted with a formula, such as '.' for all columns")
    found = model.summary()
    names = found.groups[: integer(top, "top")] if terms is None else terms
    chosen = [formula.columns.index(choice(name, "each of terms", formula.columns)) for name in names]
    coefs = dict(zip(found.outputs, np.atleast_2d(model.coef_), strict=True))
    if model.fits_[0].setting.loss_function.has_relative_scores:
        coefs = {f"{k} against {found.outputs[0]}": coefs[k] - coefs[found.outputs[0]] for k in found.outputs[1:]}
    panels = [whole := axes(ax)]
    if len(chosen) > 1:
        shape = -(-len(chosen) // PANELS_IN_A_ROW), min(len(chosen), PANELS_IN_A_ROW)
        if ax is None:
            whole.figure.set(size_inches=np.multiply(shape[::-1], PANEL))
        cells = (whole.get_subplotspec() or whole.figure.add_gridspec()[0]).subgridspec(*shape)
        panels = [whole.figure.add_subplot(cells[place]) for place in range(len(chosen))]
        whole.remove()
    panels[0].set(title="no term is selected", ylabel=f"log {found.ratio_name}" if found.ratio_name else "effect")
    for panel, term in zip(panels, chosen, strict=False):
        _draw(panel, formula, term, coefs)
    return np.array(panels)


def _points(formula: Formula, v: int) -> tuple[str, NDArray, Floats]:
    """The name of a variable's axis, points on it, and the variable's columns at those."""
    variable = formula.variables[v]
    steps = variable.state[variable.code] if variable.is_steps else {}
    if not (levels := steps.get("levels", formula.levels[v])):
        return variable.drawn
    shape = min(len(levels), MAX_LEVELS), formula.sizes[v]
    columns = np.tri(*shape, -1) != steps["decreasing"] if steps else np.eye(*shape)
    return variable.name, np.array(short(levels[:MAX_LEVELS])), columns


def _draw(ax: Axes, formula: Formula, term: int, coefs: dict[Hashable, Floats]) -> None:
    """A variable of numbers, if the term has one, lies along the axis. Those outside the term stay at their means."""
    points = {v: _points(formula, v) for v in formula.margins[term] if v < len(formula.variables)}
    along, *others = sorted(points, key=lambda v: points[v][1].dtype != float)
    axis, x, columns = points[along]
    order = np.argsort(x) if x.dtype == float else np.arange(len(x))
    rows = np.tile(formula.means, (len(x), 1))
    rows[:, formula.parts[along][:, 0]] = columns[order]
    cases = product(coefs, product(*(_typical(points[v][1]) for v in others)))
    names = []
    for rank, (output, places) in enumerate(islice(cases, MAX_LINES)):
        words = [str(output)] * (output is not None)
        for v, place in zip(others, places, strict=True):
            rows[:, formula.parts[v][:, 0]] = points[v][2][place]
            words.append(f"{points[v][0]} = {cell(points[v][1][place])}")
        effect = (formula.expanded(rows) - formula.expanded(formula.means[None])) @ coefs[output]
        (line,) = ax.plot(x[order] if x.dtype == float else order, effect, **style(rank))
        if x.dtype != float:
            line.set(marker="o", drawstyle="steps-mid", linewidth=float(formula.levels[along] is None))
            ax.set_xticks(order, x, rotation=90 * (sum(map(len, x)) > LETTERS_ACROSS), **PLAIN)
        names.append(", ".join(words))
    if x.dtype == float:
        rug = x[: len(x) // 2]  # the quantiles, which show where few rows hold a curve up
        ax.vlines(rug, 0, RUG, "0.4", linewidth=0.5, transform=ax.get_xaxis_transform())
    ax.set_title(short([formula.columns[term]])[0]).set(**PLAIN)
    ax.set_xlabel(short([axis])[0]).set(**PLAIN)
    if any(names):
        legend(ax, ax.lines, short(names))


def _typical(x: NDArray) -> list[int]:
    """The places of all levels, or of the typical numbers that differ."""
    return list({x[place]: place for place in (TYPICAL if x.dtype == float else range(len(x)))}.values())

"""Predicted survival curves."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from .._base import checks
from .._base.checks import Floats, Indices, integer, vector
from .._base.frames import require_same_row_order, row_labels
from .._base.types import MatrixLike
from ..fitting import Fit
from ._drawing import UNNAMED, axes, counted, legend, require, sample_line, short, style

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

    from ..estimators import GroupLassoCox, GroupLassoCoxCV

MAX_UNNAMED = 300  # curves; more would only fill the same band


def _evenly(items: Indices, most: int) -> Indices:
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def _means(curves: Floats, labels: ArrayLike) -> tuple[Floats, list[str], list[str]]:
    """A curve for each label, the labels, and a remark for each on its rows."""
    names, codes = checks.labels(labels, "labels", len(curves))
    sizes = np.bincount(codes)
    sums = np.zeros((len(names), curves.shape[1]))
    np.add.at(sums, codes, curves)
    return sums / sizes[:, None], names.tolist(), [f" (mean of {size})" * (size > 1) for size in sizes.tolist()]


def survival(
    model: Fit | GroupLassoCox | GroupLassoCoxCV,
    X: MatrixLike,
    ax: Axes | None = None,
    *,
    labels: ArrayLike | None = None,
    top: int = 10,
    times: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Axes:
    """The survival curves that a Cox model predicts. They have no bands, which would ignore the selection.

    Parameters
    ----------
    model : GroupLassoCox, GroupLassoCoxCV or Fit
        A fitted estimator, or a `Fit` with the Cox loss.
    X : array_like or table
        The rows to predict for.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default a new figure.
    labels : array_like, optional
        A name for each row, by default its index. Rows that share one are drawn as their mean curve.
    top : int
        How many curves are named, evenly spaced from the best to the worst. Up to 300 others are grey.
    times : array_like, optional
        Where the curves are computed; by default from 0 to the last event, at every step.
    strata, offset : array_like, optional
        As in `predict_survival_function`.

    Returns
    -------
    matplotlib.axes.Axes
        The one that was drawn on.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> smokes = np.arange(200) % 2
    >>> years = np.random.default_rng(0).exponential(10 / (1 + 2 * smokes))
    >>> outcomes = np.column_stack([np.minimum(years, 8), years < 8])
    >>> model = ss.GroupLassoCox().fit(smokes[:, None], outcomes)
    >>> ax = ss.plots.survival(model, [[1], [0]], labels=["smoker", "never smoked"])
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['never smoked', 'smoker']
    """
    fitted = isinstance(model, Fit) or hasattr(model, "baseline_hazard_")
    require(model, "model", fitted, "a fitted GroupLassoCox or GroupLassoCoxCV, or a Fit with loss='cox'")
    top = integer(top, "top", 0)
    hazard = model.baseline_hazard if isinstance(model, Fit) else model.baseline_hazard_
    at = hazard.times if times is None else np.unique(vector(np.atleast_1d(times), "times"))
    curves = model.predict_survival_function(X, at, strata=strata, offset=offset)
    index = row_labels(X)
    if labels is None:
        names = [f"row {label}" for label in (range(len(curves)) if index is None else index)]
        remarks = [""] * len(curves)
    else:
        require_same_row_order(index, labels=labels)
        curves, names, remarks = _means(curves, labels)
    if times is None:
        at = np.r_[0, at]
        curves = np.column_stack([np.ones(len(curves)), curves])
    order = np.argsort(-curves.sum(1), kind="stable")
    named = _evenly(order, top)
    others = order[~np.isin(order, named)]
    drawn = _evenly(others, MAX_UNNAMED)

    shown = [name + remarks[k] for k, name in zip(named, short(names[k] for k in named), strict=True)]
    ax = axes(ax, entries=shown)
    ax.step(at, curves[drawn].T, where="post", **UNNAMED)
    entries: dict[Artist, str] = {}
    for rank, (curve, name) in enumerate(zip(named, shown, strict=True)):
        entries[ax.step(at, curves[curve], where="post", **style(rank))[0]] = name
    if len(others):
        entries[sample_line(UNNAMED)] = f"{len(drawn)} of " * (len(drawn) < len(others)) + counted(len(others), "other")
    legend(ax, list(entries), list(entries.values()))
    ax.set(xlabel="time", ylabel="predicted chance of no event", xlim=(0, None), ylim=(0, 1.02))
    return ax

"""One number for each group: the strongest get a row each, and the others share the last."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from .._base.checks import Floats, Indices, integer, probability
from .._base.report import at_most
from ..inference import GroupPValues, Stability
from ..inference.results import LEVEL
from ._drawing import FAINT, axes, counted, legend, name_rows, require, short

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

    from ..estimators import MultipleKernelClassifier, MultipleKernelRegressor

FOUND = "C0"
NOT_FOUND = "0.55"
UNPENALIZED = "C1"


def _dots(
    ax: Axes | None,
    values: Floats,
    names: Sequence[Hashable],
    colors: NDArray[np.str_],
    ranking: Indices,
    top: int,
    origin: float,
) -> Axes:
    top = integer(top, "top")
    named, rest = np.split(ranking, [top + (len(ranking) == top + 1)])  # a last row for one group can have its name
    labels = short(names[group] for group in named) + [counted(len(rest), "other")] * bool(len(rest))
    ax = axes(ax, rows=labels)
    rows = np.arange(len(named))
    ax.hlines(rows, origin, values[named], color=FAINT, linewidth=1)
    ax.scatter(values[named], rows, c=colors[named], s=28, zorder=3, clip_on=False)
    if len(rest):
        ax.scatter(values[rest], np.full(len(rest), len(named)), c=colors[rest], marker="|", linewidths=0.8)
    name_rows(ax, labels)
    return ax


def stability(result: Stability, ax: Axes | None = None, *, top: int = 20) -> Axes:
    """How often the half-samples chose each group, beside the threshold.

    Parameters
    ----------
    result : Stability
        That of `stability_selection`.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default a new figure.
    top : int
        How many of the most frequent groups are named. The others are ticks in one last row.

    Returns
    -------
    matplotlib.axes.Axes
        The one that was drawn on.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 300))
    >>> y = X[:, :3] @ [2, 1, 0.5] + rng.standard_normal(100)
    >>> genes = ss.Groups([f"gene {j}" for j in range(300)])
    >>> ax = ss.plots.stability(ss.stability_selection(X, y, genes, pairs=20, rng=0), top=8)
    >>> names = [label.get_text() for label in ax.get_yticklabels()]
    >>> names[0], names[-1]
    ('gene 0', '292 others')
    """
    require(result, "result", isinstance(result, Stability), "the result of stability_selection")
    frequencies = result.frequencies
    colors = np.where(frequencies >= result.threshold, FOUND, NOT_FOUND)
    colors[result.unpenalized] = UNPENALIZED
    # Unpenalised groups come after the selected ones, which they could otherwise push off the plot.
    ranking = np.lexsort((colors == UNPENALIZED, -frequencies, colors != FOUND))
    ax = _dots(ax, frequencies, result.names, colors, ranking, top, 0)
    line = ax.axvline(result.threshold, color="black", linestyle="--", linewidth=1)
    entries: dict[Artist, str] = {line: f"threshold {result.threshold:g}: {np.sum(colors == FOUND)} selected"}
    if len(result.unpenalized):
        entries[ax.plot([], [], "o", color=UNPENALIZED)[0]] = "unpenalised"
    legend(ax, list(entries), list(entries.values()), above=True)
    ax.set_xlim(-0.01, 1.02)
    ax.set_xlabel(
        f"selection frequency over {2 * result.pairs} half-samples\n"
        f"(expected false selections: at most {at_most(result.bound, 3)}, under its assumptions)"
    )
    return ax


def pvalues(result: GroupPValues, ax: Axes | None = None, *, top: int = 20, level: float = LEVEL) -> Axes:
    """Each group's family-wise p-value, on a log scale with the smallest to the right.

    Parameters
    ----------
    result : GroupPValues
        That of `group_pvalues`.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default a new figure.
    top : int
        How many of the strongest groups are named. The others are ticks in one last row.
    level : float
        Groups at or below it are coloured.

    Returns
    -------
    matplotlib.axes.Axes
        The one that was drawn on.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 300))
    >>> y = X[:, :3] @ [2, 1, 0.5] + rng.standard_normal(100)
    >>> genes = ss.Groups([f"gene {j}" for j in range(300)])
    >>> ax = ss.plots.pvalues(ss.group_pvalues(X, y, genes, draws=1000, rng=0), top=8)
    >>> names = [label.get_text() for label in ax.get_yticklabels()]
    >>> names[0], names[-1]
    ('gene 0', '292 others')
    """
    require(result, "result", isinstance(result, GroupPValues), "the result of group_pvalues")
    level = probability(level, "level")
    colors = np.where(result.pvalues <= level, FOUND, NOT_FOUND)
    ax = _dots(ax, result.pvalues, result.names, colors, np.lexsort((-result.statistics, result.pvalues)), top, 1)
    lines = [
        ax.axvline(level, color="black", linestyle="--", linewidth=1),
        ax.axvline(1 / result.draws, color=NOT_FOUND, linestyle=":", linewidth=1),
    ]
    found = counted(len(result.significant(level)), "group")
    legend(ax, lines, [f"level {level:g}: {found}", f"least possible, 1/{result.draws}"], above=True)
    ax.set(xscale="log", xlim=(1.1, min(level, 1 / result.draws) / 1.4))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.tick_params(axis="x", which="minor", labelbottom=False)
    ax.set_xlabel("family-wise p-value of the marginal association")
    return ax


def kernel_weights(
    estimator: MultipleKernelRegressor | MultipleKernelClassifier, ax: Axes | None = None, *, top: int = 20
) -> Axes:
    """A multiple-kernel estimator's largest weights, averaged over the classes if there are many.

    Parameters
    ----------
    estimator : MultipleKernelRegressor or MultipleKernelClassifier
        A fitted one.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default a new figure.
    top : int
        How many kernels are named. One last bar is the sum of the others.

    Returns
    -------
    matplotlib.axes.Axes
        The one that was drawn on.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> X = np.random.default_rng(0).standard_normal((30, 3))
    >>> kernels = {name: ss.kernels.Linear(columns=[j]) for j, name in enumerate(["age", "dose", "weight"])}
    >>> ax = ss.plots.kernel_weights(ss.MultipleKernelRegressor(kernels).fit(X, X @ [1, 2, 0]))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['dose', 'age', 'weight']
    """
    require(estimator, "estimator", hasattr(estimator, "kernel_weights_"), "a fitted multiple-kernel estimator")
    weights = np.atleast_2d(estimator.kernel_weights_).mean(0)
    named, rest = np.split(np.argsort(-weights, kind="stable"), [integer(top, "top")])
    names = short(estimator.structure_._operator_names(named, None))
    names += [f"{len(rest)} others, together"] * bool(len(rest))
    ax = axes(ax, rows=names)
    ax.barh(range(len(named)), weights[named])
    if len(rest):
        ax.barh(len(named), weights[rest].sum(), color="0.7")
    name_rows(ax, names)
    ax.set_xlabel("kernel weight")
    return ax

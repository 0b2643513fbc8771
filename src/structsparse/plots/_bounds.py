"""The bounds on the complexity, beside its draws."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..bounds import Comparison
from ._drawing import FAINT, axes, legend, require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BINS = 40
MARGIN = 1.05  # keeps the largest bound off the frame


def bounds(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """The bounds of `bounds.compare` beside the sampled distribution, whose mean they bound.

    Parameters
    ----------
    comparison : Comparison
        The result of `bounds.compare`.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The one that was drawn on.

    Raises
    ------
    ValueError
        If the complexity is 0 or infinite.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> X = np.random.default_rng(0).standard_normal((50, 4))
    >>> ss.plots.bounds(ss.bounds.compare(X, ss.L1(), rng=0)).get_xlabel()
    'Rademacher complexity'
    """
    require(comparison, "comparison", isinstance(comparison, Comparison), "the result of bounds.compare")
    sampled = comparison.complexity
    if not 0 < sampled.estimate < np.inf:
        raise ValueError(f"comparison has nothing to plot: its complexity is {sampled.estimate}")
    ax = axes(ax)
    entries = sorted(comparison.bounds.items(), key=lambda entry: entry[1])
    edges = np.linspace(sampled.samples.min() * 0.99, sampled.samples.max() * 1.01, BINS + 1)
    handles = [ax.stairs(np.histogram(sampled.samples, edges)[0], edges, fill=True, color=FAINT)]
    lines = [ax.axvline(sampled.estimate, color="black")]
    lines += [ax.axvline(value, color=f"C{k}", linestyle="--") for k, (_, value) in enumerate(entries)]
    names = [f"{name}: {value / sampled.estimate:.2f}x" for name, value in entries]
    legend(ax, [*handles, *lines], [f"{sampled.draws} draws", f"their mean: {sampled.estimate:.3g}", *names])
    largest = max([edges[-1], *(value for _, value in entries if value < np.inf)])
    ax.set(xlabel="Rademacher complexity", ylabel="draws", xlim=(0, MARGIN * largest))
    return ax

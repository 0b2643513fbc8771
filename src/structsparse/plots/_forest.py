"""A summary's effects, a row for each column."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from .._base.checks import Floats, flag, integer
from ..fitting import Fit, Summary
from ..fitting.summary import NOT_CONVERGED, ratio_text
from ..inference import SplitInference
from ..losses import LOSSES, BaseLoss
from ._drawing import COLORS, FAINT, PLAIN, axes, counted, legend, log_axis, name_rows, require, row_font, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..estimators.base import Penalized

MAX_LOG = 100.0  # of a ratio that is drawn in its place; a log axis overflows on far larger ones
SPREAD = 0.6  # of a row's height, over which several outputs lie
COUNT_ROOM = 0.15  # of the axis
MARKERS = "os^Dv"


@dataclass
class Row:
    """A column, or without effects a heading. An effect is on the scale of the scores: the log of any ratio."""

    name: Hashable
    group: tuple[Hashable, ...] = ()  # the largest that holds it, if any does
    reference: Hashable = None
    effects: dict[Hashable, float] = field(default_factory=dict)  # by output
    size: float = 0.0  # of the largest standardised effect
    count: int | None = None  # of the rows with this level
    limits: dict[Hashable, Floats] = field(default_factory=dict)  # of the effects

    @property
    def is_reference(self) -> bool:
        return self.reference is not None and self.name == self.reference

    @property
    def names_its_group(self) -> bool:
        level = self.reference is not None
        return all(self.name == group or (level and str(self.name).startswith(f"{group}[")) for group in self.group)


def _loss(found: Summary) -> BaseLoss | type[BaseLoss]:
    """A summary keeps only its loss's name. A loss of the user's own gets the default traits."""
    return LOSSES.get(found.loss, BaseLoss)


def _columns(found: Summary, standardized: bool) -> list[Row]:
    rows: dict[Hashable, Row] = {}
    for term in found.terms:
        row = rows.setdefault(term.name, Row(term.name, term.groups[:1], term.reference, count=term.rows))
        if _loss(found).has_relative_scores and term.output == found.outputs[0]:
            continue
        scaled = term.coef if term.reference is not None or term.standardized is None else term.standardized
        row.effects[term.output] = scaled if standardized else term.coef
        row.size = max(row.size, abs(scaled))
        if term.lower is not None:
            std = scaled / term.coef if standardized and scaled else 1
            row.limits[term.output] = std * np.array([term.lower, term.upper])
    return list(rows.values())


def _largest(columns: list[Row], top: int) -> list[Row]:
    """In their own order, and with the reference of any level."""
    largest = sorted(columns, key=lambda row: -row.size)[:top]
    kept = {row.name for row in largest} | {row.reference for row in largest}
    return [row for row in columns if row.name in kept]


def _blocks(columns: list[Row]) -> list[list[Row]]:
    """Each group's rows, under a heading unless their names say which group it is."""
    blocks = [list(rows) for _, rows in groupby(columns, lambda row: row.group)]
    return [rows if all(row.names_its_group for row in rows) else [Row(rows[0].group[0]), *rows] for rows in blocks]


def _value(row: Row, has_ratios: bool) -> str:
    if row.is_reference:
        return "reference"
    if not row.effects:
        return ""
    values = np.hstack([*row.effects.values(), *row.limits.values()])
    with np.errstate(over="ignore"):
        effect, *ends = (ratio_text(float(np.exp(each))) if has_ratios else f"{each:.3g}" for each in values)
    return f"{effect} [{', '.join(ends)}]" if ends else effect


def _axis_label(found: Summary, rows: Sequence[Row], standardized: bool) -> str:
    if not found.terms:
        return "group norm"
    spread = "standard deviation" if found.fit_intercept or not _loss(found).has_intercept else "root mean square"
    units = [f"per {spread if standardized else 'unit'}"] * any(row.reference is None for row in rows)
    units += ["against the reference level"] * any(row.reference is not None for row in rows)
    label = f"{found.ratio_name or 'coefficient'} {', or '.join(units)}"
    label += f", with {100 * found.level:g}% limits" if found.level else ""
    if found.ratio_name and found.classes:
        which = "each class" if len(found.outputs) > 1 else short(found.classes[-1:])[0]
        has_reference = len(found.outputs) == 1 or _loss(found).has_relative_scores
        against = short(found.classes[:1])[0] if has_reference else "the rest"
        label += f"\n(odds of {which} against {against})"
    return label


def _draw_effects(ax: "Axes", rows: Sequence[Row], outputs: Sequence[Hashable], has_ratios: bool) -> None:
    origin = float(has_ratios)
    ax.axvline(origin, color="black", linewidth=0.8)
    handles = []
    for rank, output in enumerate(outputs):
        own = [(place, row) for place, row in enumerate(rows) if output in row.effects]
        places = np.array([place for place, _ in own]) + SPREAD * ((rank + 0.5) / len(outputs) - 0.5)
        effects = np.array([row.effects[output] for _, row in own])
        values = np.exp(effects.clip(-MAX_LOG, MAX_LOG)) if has_ratios else effects
        color = f"C{rank % COLORS}"
        # No stem to the line of no effect, which could be taken for an interval.
        look = {"marker": MARKERS[rank // COLORS % len(MARKERS)], "color": color, "linestyle": ""}
        is_reference = np.array([row.is_reference for _, row in own], bool)
        if any(row.limits for _, row in own):
            ends = np.array([row.limits[output] for _, row in own])
            # An estimate with infinite limits is arbitrary, and would set the axis.
            values[np.isinf(ends[:, 0])] = ends[np.isinf(ends[:, 0])] = np.nan
            ax.hlines(places, *(np.exp(ends.clip(-MAX_LOG, MAX_LOG)) if has_ratios else ends).T, color=color)
        size = 6 if len(outputs) == 1 else 4
        handles.append(ax.plot(values[~is_reference], places[~is_reference])[0])
        handles[-1].set(markersize=size, **look)
        ax.plot(values[is_reference], places[is_reference])[0].set(markersize=size, markerfacecolor="white", **look)
    if len(outputs) > 1:
        legend(ax, handles, short(outputs))
    if has_ratios:
        log_axis(ax)


def _widen(ax: "Axes") -> None:
    """To the right, on whichever scale it has."""
    scale = ax.xaxis.get_transform()
    left, right = scale.transform(np.array(ax.get_xlim()))
    ax.set_xlim(*scale.inverted().transform(np.array([left, right + COUNT_ROOM * (right - left)])))


def summary(
    model: "Summary | Fit | SplitInference | Penalized",
    ax: "Axes | None" = None,
    *,
    top: int = 25,
    standardized: bool = True,
) -> "Axes":
    """A forest-style plot of the selected columns, by group. It has limits where the summary has them.

    It shows odds, rate or hazard ratios on a log scale where the loss has them, and otherwise coefficients.
    A factor's levels are compared with its reference, which is hollow, and n counts their rows.
    For `Kernels` it shows their norms.

    Parameters
    ----------
    model : Summary, Fit, SplitInference or estimator
        An estimator must be fitted. For the limits of a fit without a penalty, pass its `summary(X, y)`.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default a new figure.
    top : int
        How many columns are shown: those with the largest standardised effects. Their references come with them.
    standardized : bool
        Give the effect of one standard deviation of each column of numbers, so that columns can be compared.
        False gives that of one unit, as the summary prints it.

    Returns
    -------
    matplotlib.axes.Axes
        The one that was drawn on.

    Examples
    --------
    >>> import numpy as np, pandas as pd, structsparse as ss
    >>> rng = np.random.default_rng(0)
    >>> table = pd.DataFrame({"arm": ["placebo", "placebo", "drug"] * 100, "age": rng.normal(60, 10, 300)})
    >>> relapsed = 0.05 * (table["age"] - 60) - 2 * (table["arm"] == "drug") + rng.logistic(size=300) > 0
    >>> ax = ss.plots.summary(ss.GroupLassoClassifier().fit(table, relapsed))
    >>> sorted(label.get_text() for label in ax.get_yticklabels())
    ['age', 'arm[drug]', 'arm[placebo]']
    """
    readable = isinstance(model, Summary | Fit | SplitInference) or hasattr(model, "fits_")
    require(model, "model", readable, "a Summary, a Fit or a fitted estimator")
    top = integer(top, "top")
    found = model if isinstance(model, Summary) else model.summary()
    # Released pickles have no spreads.
    standardized = flag(standardized, "standardized") and all(term.standardized is not None for term in found.terms)
    outputs = found.outputs[_loss(found).has_relative_scores :]
    columns = _columns(found, standardized)
    if not found.terms:
        outputs = (None,)
        norms = zip(found.groups, found.group_norms.tolist(), strict=True)
        columns = [Row(name, (name,), None, {None: norm}, norm) for name, norm in norms]
    shown = _largest(columns, top)
    blocks = _blocks(shown)
    rows = [row for block in blocks for row in block]
    names = short(row.name for row in rows)
    if hidden := len(columns) - len(shown):
        names.append(f"{counted(hidden, 'smaller effect')} not shown")
    ax = axes(ax, rows=names)
    if not rows:
        ax.text(0.5, 0.5, "no group is selected", transform=ax.transAxes, ha="center", va="center")
        ax.set(xticks=[], yticks=[])
        return ax

    has_ratios = bool(found.ratio_name and found.terms)
    _draw_effects(ax, rows, outputs, has_ratios)
    edges = np.cumsum([0, *map(len, blocks)]) - 0.5
    for start, end in zip(edges[:-1:2], edges[1::2], strict=True):
        ax.axhspan(start, end, color=FAINT, alpha=0.3, linewidth=0, zorder=0)
    name_rows(ax, names)
    for label, row in zip(ax.get_yticklabels(), rows, strict=False):
        label.set_fontweight("normal" if row.effects else "bold")
    beside = {"transform": ax.get_yaxis_transform(), "va": "center", "fontsize": row_font(ax, len(names))}
    for place, row in enumerate(rows):
        count = "" if row.count is None else f"(n = {row.count})"
        if len(outputs) == 1:
            ax.text(1.01, place, f"{_value(row, has_ratios)} {count}".strip()).set(**beside)
        elif count:  # inside, since the legend is to the right
            ax.text(0.995, place, count, ha="right", color="0.4").set(**beside)
    if len(outputs) > 1 and any(row.count is not None for row in rows):
        _widen(ax)
    caution = f"\n{NOT_CONVERGED}" * (not found.converged)
    ax.set_xlabel(_axis_label(found, shown, standardized) + caution).set(**PLAIN)
    return ax

"""The functions that a formula gains, and the basis in which a curve is penalised.

formulaic passes `_state`, in which a function keeps what it learned in its first call.
"""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline

from ..._base.checks import Floats, flag, format_some, integer, vector
from ...limits import SPLINE_DF, require

COLLINEAR = 1e-11  # a singular value of columns of length 1


def ns(x: pd.Series, df: int | None = None, knots: list[float] | None = None, *, _state: dict[str, Floats]) -> Floats:
    """Natural cubic splines: x itself, and for each inner knot the one that is 1 there and 0 at the other knots."""
    values = np.asarray(x, float)
    if not _state:
        if (df is None) == (knots is None):
            raise ValueError("give either df or knots")
        finite, inner = values[np.isfinite(values)], np.empty(0) if knots is None else vector(np.ravel(knots), "knots")
        require(count := len(inner) + 1 if df is None else integer(df, "df"), SPLINE_DF, "df")
        if not all(finite.min() < knot < finite.max() for knot in inner):
            raise ValueError(f"knots must lie between its least and largest values, {finite.min()} and {finite.max()}")
        _state["knots"] = np.union1d(_knots(finite, count + 1 - len(inner)), inner)
    if len(places := _state["knots"]) < 3:
        return values
    spline = CubicSpline(places, np.eye(len(places))[:, 1:-1], bc_type="natural")
    inside = values.clip(places[0], places[-1])
    return np.column_stack([values, spline(inside) + (values - inside)[:, None] * spline(inside, 1)])


def _knots(values: Floats, count: int) -> Floats:
    """At the quantiles. Those that fall on one tied value count once, and the spare ones go among the other rows."""
    knots = np.unique(np.quantile(values, np.linspace(0, 1, count)))
    while len(knots) < count and len(others := values[~np.isin(values, knots)]):
        shares = np.linspace(0, 1, count - len(knots) + 2)[1:-1]
        knots = np.union1d(knots, np.quantile(others, shares, method="lower"))
    return knots


def steps(x: pd.Series, levels: list[Hashable] | None = None, decreasing: bool = False, *, _state: dict) -> object:
    """A column for each step between neighbouring levels, which is 1 above it, or if `decreasing` below it.

    A level or a number that the sample lacks is fused with the one below it, or else with the lowest.
    """
    x = pd.Series(x)
    if not _state:
        if levels is None and x.dtype.kind not in "biuf" and not getattr(x.dtype, "ordered", False):
            raise ValueError("its levels have no order; give levels=[...], or make the column an ordered categorical")
        present = x.drop_duplicates().sort_values().convert_dtypes().tolist()
        _state["scale"] = x.cat.categories.tolist() if levels is None and x.dtype == "category" else levels
        _state["levels"] = present if levels is None else [level for level in levels if level in present]
        _state["decreasing"] = flag(decreasing, "decreasing")
    order, scale = _state["levels"], _state["scale"]
    if scale is None:
        ranks = np.searchsorted(order[1:], vector(x, "its column"), "right")
    elif (places := pd.Index(scale).get_indexer(x)).min() < 0:
        raise ValueError(f"it has levels that are not listed: {format_some(x[places < 0].unique().tolist())}")
    else:
        ranks = np.searchsorted(pd.Index(scale).get_indexer(order[1:]), places, "right")
    return {f"{'<' if decreasing else '>='}{order[k]}": (ranks >= k) != decreasing for k in range(1, len(order)) or [0]}


def categorical(x: pd.Series) -> pd.Categorical:
    """A formula's `C`. Whole numbers are named as such."""
    return pd.Categorical(pd.Series(x).convert_dtypes())


def orthonormalizer(centred: Floats, weights: Floats) -> Floats:
    """The matrix that makes these columns uncorrelated with a variance of 1, and drops those that add nothing.

    The norm of the coefficients is then the standard deviation of the curve, and standardising changes nothing.
    """
    triangle = np.linalg.qr(centred * np.sqrt(weights)[:, None]).R
    lengths = np.hypot.reduce(np.abs(triangle))
    units = triangle / np.where(lengths > 0, lengths, 1)
    ranks = [np.linalg.matrix_rank(units[:, : j + 1], COLLINEAR) for j in range(len(lengths))]
    kept = np.flatnonzero(np.diff(ranks, prepend=0))
    triangle = np.linalg.qr(triangle[:, kept]).R
    out = np.zeros((len(lengths), max(len(kept), 1)))  # a constant keeps one column, of zeros
    out[kept, : len(kept)] = np.linalg.inv(triangle) * np.sign(triangle.diagonal())
    return out

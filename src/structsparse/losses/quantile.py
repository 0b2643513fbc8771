"""The losses of quantile regression."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import Floats, number, vector
from .._matrix.data import reciprocal_power_of_two
from .base import BaseLoss, BoundLoss, Rows
from .corner import BoundCorner
from .squared import less_offset

MIN_TAIL = 1e-6
MAX_RANGE = 1e150  # of y, in its ordinary deviations


def half_deviations(values: Floats, origin: float) -> tuple[float, float]:
    """Half the median and half the largest distance from `origin`, ties with it left out. Halves cannot overflow."""
    sizes = np.abs(values[values != origin] / 2 - origin / 2)
    return (float(np.quantile(sizes, 0.5, method="lower")), float(sizes.max())) if len(sizes) else (1.0, 0.0)


def _bound(y: ArrayLike, rows: Rows, tau: float, slope_unit: float) -> BoundLoss:
    """The origin and the unit come from medians, so that a wild y sets neither."""
    values = less_offset(vector(y, "y", rows.n), rows)
    weighted = values if rows.weights is None else values[rows.weights > 0]
    origin = float(np.partition(weighted, len(weighted) // 2)[len(weighted) // 2]) if rows.fit_intercept else 0.0
    usual, largest = half_deviations(weighted, origin)
    if largest > MAX_RANGE * usual:
        raise ValueError("y has a value over 1e150 times as far out as most; replace it, if it codes a missing value")
    unit = float(reciprocal_power_of_two(usual)) / 2
    ends = np.full(rows.n, tau - 1), np.full(rows.n, tau)
    return BoundCorner.of(
        (values / 2 - origin / 2) * unit * 2, *ends, rows, origin=origin, unit=unit, slope_unit=slope_unit
    )


@dataclass(frozen=True)
class Quantile(BaseLoss):
    """max(tau * r, (tau - 1) * r) for a residual r = y - f, so that f estimates that quantile of y.

    Parameters
    ----------
    tau : float
        From 1e-6 to 1 - 1e-6.

    Examples
    --------
    >>> import structsparse as ss
    >>> ss.solve([[0.0]] * 5, [1, 2, 3, 4, 94], ss.L1(), 1.0, loss=ss.losses.Quantile(0.7)).intercept
    4.0
    """

    tau: float = 0.5
    name = "quantile"
    score_name = "mean pinball loss"
    is_mean_best = False
    has_corner = True

    def __post_init__(self) -> None:
        vars(self)["tau"] = number(self.tau, "tau", MIN_TAIL, 1 - MIN_TAIL, "[]")

    def held_out(self, y: Floats, scores: Floats) -> Floats:
        return (y - scores) * (self.tau - (y < scores))

    def bind(self, y: ArrayLike, rows: Rows) -> BoundLoss:
        return _bound(y, rows, self.tau, 1.0)


@dataclass(frozen=True)
class Absolute(BaseLoss):
    """abs(y - f), which is twice the loss of `Quantile(0.5)`.

    Examples
    --------
    >>> import structsparse as ss
    >>> ss.solve([[0.0]] * 5, [1, 2, 3, 4, 94], ss.L1(), 1.0, loss=ss.losses.Absolute()).intercept
    3.0
    """

    name = "absolute"
    score_name = "mean absolute error"
    is_mean_best = False
    has_corner = True

    def held_out(self, y: Floats, scores: Floats) -> Floats:
        return np.abs(y - scores)

    def bind(self, y: ArrayLike, rows: Rows) -> BoundLoss:
        return _bound(y, rows, 0.5, 0.5)

"""Huber's loss, for a response with outliers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from structsparse_ext._solver.loss import HuberLoss

from .._base.checks import Floats, positive, vector
from .._matrix.data import reciprocal_power_of_two
from .base import BaseLoss, BoundLoss, Rows
from .squared import less_offset

MIN_DELTA = 1e-100  # of the largest residual


def _huber(residuals: Floats, delta: float) -> Floats:
    clipped = np.minimum(np.abs(residuals), delta)
    return clipped * (np.abs(residuals) - clipped / 2)


@dataclass(frozen=True)
class Huber(BaseLoss):
    """r**2 / 2 for residuals r up to `delta`; beyond that, delta * (abs(r) - delta / 2).

    Parameters
    ----------
    delta : float
        Positive, in the units of y.

    Examples
    --------
    >>> import structsparse as ss
    >>> fit = ss.solve([[0.0]] * 4, [1, 2, 3, 94], ss.L1(), 1.0, loss=ss.losses.Huber(3))
    >>> round(fit.intercept, 6)
    3.0
    """

    delta: float = 1.35
    name = "huber"
    score_name = "mean Huber loss"
    is_mean_best = False

    def __post_init__(self) -> None:
        vars(self)["delta"] = positive(self.delta, "delta")

    def linear_from(self, y: Floats, size: float) -> float:
        return max(size, self.delta)

    def held_out(self, y: Floats, scores: Floats) -> Floats:
        return _huber(y - scores, self.delta)

    def bind(self, y: ArrayLike, rows: Rows) -> BoundLoss:
        values = less_offset(vector(y, "y", rows.n), rows)
        origin = float(np.partition(values, rows.n // 2)[rows.n // 2]) if rows.fit_intercept else 0.0
        halves = values / 2 - origin / 2  # which cannot overflow
        largest = float(np.abs(halves).max())
        if self.delta < MIN_DELTA * largest:
            raise ValueError("the delta of the Huber loss is below 1e-100 of the range of y; rescale one of them")
        # The unit makes the loss near 1, whether most residuals are inside delta or outside.
        unit = float(reciprocal_power_of_two(largest**0.5 * min(largest, self.delta) ** 0.5))
        targets, delta = halves * unit * 2, self.delta * unit

        def row_losses(scores: Floats) -> Floats:
            return _huber(targets - scores, delta)

        loss = HuberLoss(targets, delta, rows.each, rows.fit_intercept)
        return BoundLoss(loss, rows.weights, origin, unit, unit, row_losses=row_losses, ordinary_loss=delta * delta / 2)

"""Least squares."""

import numpy as np
from numpy.typing import ArrayLike

from structsparse_ext._solver.loss import SquaredLoss

from .._base.checks import Floats, vector
from .._matrix.data import reciprocal_power_of_two
from .base import BoundLoss, Labels, Loss, row_weights

LARGEST_UNIT = 2.0**1022


class Squared(Loss):
    """(y - f)**2 / 2"""

    name = "squared"

    def bind(self, y: ArrayLike, n: int, weights: Floats | None, fit_intercept: bool) -> BoundLoss:
        """y is centred and brought to a size near 1, by powers of two."""
        values = vector(y, "y", n)
        if weights is not None:  # rows of no weight must not set the scale
            values = np.where(weights > 0, values, values[weights.argmax()])
        each = row_weights(weights, n)
        norming = float(reciprocal_power_of_two(np.abs(values).max()))
        values = values * norming
        origin = values[0] + each @ (values - values[0]) if fit_intercept else 0.0
        values -= origin
        spread = float(reciprocal_power_of_two(np.abs(values).max()))
        unit = min(norming * spread, LARGEST_UNIT)
        values *= unit / norming
        return BoundLoss(SquaredLoss(values, each, fit_intercept), weights, origin / norming, unit, targets=values)

    def predict(self, scores: Floats, classes: Labels | None) -> Labels:
        return scores

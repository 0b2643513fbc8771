"""Least squares, for one response or several."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from structsparse_ext._matrix import normalized
from structsparse_ext._solver.loss import SquaredLoss

from .._base.checks import Floats, finite_array, require_vector
from .base import BaseLoss, BoundLoss, Rows


def less_offset(y: Floats, rows: Rows) -> Floats:
    """What the model must fit. Rows of no weight get another row's value, so that they do not set the scale."""
    if rows.offset is not None:
        with np.errstate(over="ignore"):
            y = finite_array(y - rows.offsets(*y.shape[1:]), "y - offset")
    if rows.weights is not None:
        y = y.take(np.where(rows.weights > 0, np.arange(rows.n), rows.weights.argmax()), 0)
    return y


@dataclass(frozen=True)
class Squared(BaseLoss):
    """(y - f)**2 / 2, summed over the columns of a two-dimensional y.

    Examples
    --------
    >>> import structsparse as ss
    >>> fit = ss.solve([[0.0]] * 4, [1, 2, 3, 94], ss.L1(), 1.0, loss=ss.losses.Squared())
    >>> round(fit.intercept, 6)
    25.0
    """

    name = "squared"
    score_name = "mean squared error"
    is_likelihood = True
    is_least_squares = True

    def held_out(self, y: Floats, scores: Floats) -> Floats:
        return (y - scores) ** 2

    def bind(self, y: ArrayLike, rows: Rows) -> BoundLoss:
        """y is centred and brought to a size near 1, by powers of two."""
        values = finite_array(y, "y")
        outputs = values.shape[1] if values.ndim == 2 else 0
        require_vector(values[:, 0] if outputs else values, "y", rows.n)
        each = rows.each
        targets, origins, unit = normalized(less_offset(values, rows).reshape(rows.n, -1), each, rows.fit_intercept)
        loss = SquaredLoss(targets.ravel(), each, rows.fit_intercept)
        if outputs:
            return BoundLoss(loss, rows.weights, origins, unit, unit, targets=targets.T, outputs=outputs)
        return BoundLoss(loss, rows.weights, origins.item(), unit, unit, targets=targets[0])

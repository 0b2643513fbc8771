"""The support vector loss, exact or with its corner rounded."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from structsparse_ext._solver.loss import SmoothHingeLoss

from .._base.checks import number
from .base import BaseLoss, BoundLoss, Rows
from .corner import BoundCorner

WIDTHS = (1e-6, 1e6)


@dataclass(frozen=True)
class Hinge(BaseLoss):
    """max(1 - f, 0) for the larger of two labels, and max(1 + f, 0) for the smaller.

    Examples
    --------
    >>> import structsparse as ss
    >>> ss.solve([[0.0]] * 4, ["a", "b", "b", "b"], ss.L1(), 1.0, loss=ss.losses.Hinge()).intercept
    1.0
    """

    name = "hinge"
    kind = "classes"
    score_name = "hinge loss"
    has_corner = True

    def bind(self, y: ArrayLike, rows: Rows) -> BoundLoss:
        classes, signs = rows.signs(y, self.name)
        return BoundCorner.of(signs - rows.offsets(), np.minimum(signs, 0), np.maximum(signs, 0), rows, classes=classes)


@dataclass(frozen=True)
class SmoothHinge(BaseLoss):
    """With s = 1 - f for the larger of two labels and 1 + f for the smaller: 0 up to s = 0, then s**2 / (2 * width),
    and s - width / 2 from s = width on. It is within width / 2 of the hinge, max(s, 0).

    Parameters
    ----------
    width : float
        From 1e-6 to 1e6.

    Examples
    --------
    >>> import structsparse as ss
    >>> fit = ss.solve([[0.0]] * 4, ["a", "b", "b", "b"], ss.L1(), 1.0, loss=ss.losses.SmoothHinge(0.3))
    >>> round(fit.intercept, 6)
    0.9
    """

    width: float = 1.0
    name = "smooth_hinge"
    kind = "classes"
    score_name = "smoothed hinge loss"

    def __post_init__(self) -> None:
        vars(self)["width"] = number(self.width, "width", *WIDTHS, "[]")

    def bind(self, y: ArrayLike, rows: Rows) -> BoundLoss:
        classes, signs = rows.signs(y, self.name)
        loss = rows.with_offset(SmoothHingeLoss(signs, self.width, rows.each, rows.fit_intercept))
        return BoundLoss(loss, rows.weights, classes=classes, smoothness=1 / self.width)

"""What the generalised linear models share: a range of y, and a link from its mean to the score."""

from __future__ import annotations

from abc import abstractmethod
from math import inf
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from structsparse_ext._solver import loss as compiled

from .._base.checks import Floats, vector
from .base import NORMALIZED_NOISE, BaseLoss, BoundLoss, Rows, row_weights

TINY = 1e-300  # a mean whose link is still finite


class MeanLoss(BaseLoss):
    """Half a deviance, whose `held_out` is the whole. Unless a subclass says otherwise, the link is the logarithm."""

    ratio_name = "rate ratio"
    is_likelihood = True
    divergence = "the counts of zero are separable"
    y_range: ClassVar[tuple[float, float]] = 0.0, inf  # with both ends
    requirement: ClassVar[str] = "not be negative"  # that range, in words

    def link(self, means: Floats) -> Floats:
        """The scores at which y has these means."""
        return np.log(means)

    def inverse_link(self, scores: Floats) -> Floats:
        return np.exp(scores)

    def check(self, y: Floats, weights: Floats, offset: ArrayLike | None, first_row: int) -> None:
        for row in y.argmin(), y.argmax():
            if not self.y_range[0] <= y.flat[row] <= self.y_range[1]:
                where = f"got {y.flat[row]} at index {first_row + row}"
                raise ValueError(f"y must {self.requirement} for the {self.name} loss, {where}")

    def lacking(self, y: Floats) -> str | None:
        """What these values would need for the best intercept to be finite."""
        return None if y.any() else "no positive count"

    def explained(self, y: Floats, means: Floats, weights: Floats | None) -> float:
        """The share of the deviance about the mean of y that these means remove. A constant y is as for R squared."""
        each = row_weights(weights, len(y))
        self.check(y, each, None, 0)
        inside = np.clip(np.c_[means, np.full(len(y), each @ y)], TINY, np.nextafter(self.y_range[1], 0))
        left, whole = each @ self.held_out(y[:, None], self.link(inside))
        return float(1 - left / whole if np.ptp(y[each > 0]) else np.allclose(means, y, atol=0))

    @abstractmethod
    def _compiled(self, y: Floats, weights: Floats, fit_intercept: bool) -> compiled.MeanLoss:
        """For a y that has been checked."""

    def bind(self, y: ArrayLike, rows: Rows) -> BoundLoss:
        values = np.ascontiguousarray(vector(y, "y", rows.n))
        each = rows.each
        self.check(values, each, rows.offset, 0)
        if rows.fit_intercept and (lacking := self.lacking(values if rows.weights is None else values[each > 0])):
            raise ValueError(f"y has {lacking}, so the {self.name} loss has no finite best intercept")
        loss = self._compiled(values, each, rows.fit_intercept)
        if not loss.reaches(rows.offsets()):
            cause = "offset is too large beside log(y), or without an intercept y is too far from 1"
            raise ValueError(f"{cause}; for an exposure, pass its logarithm")
        return BoundLoss(
            rows.with_offset(loss),
            rows.weights,
            loss.origin,
            slope_unit=loss.slope_unit,
            may_diverge=self.y_range[0] == 0,
            residual_noise=NORMALIZED_NOISE,
        )

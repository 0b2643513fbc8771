"""Poisson regression, for counts and rates."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from structsparse_ext._solver.loss import OffsetLoss, PoissonLoss

from .._base.checks import Floats, vector
from .base import NORMALIZED_NOISE, BaseLoss, BoundLoss, Labels, Rows

MAX_SCORE = 200  # of the model without features, relative to the mean count; the kernels' exp ends at 300


@dataclass(frozen=True)
class Poisson(BaseLoss):
    """exp(f) - y * f. Counts need not be whole numbers, and an exposure goes in as offset=log(exposure).

    Examples
    --------
    >>> import structsparse as ss
    >>> fit = ss.solve([[0.0]] * 4, [0, 1, 2, 5], ss.L1(), 1.0, loss=ss.losses.Poisson())
    >>> fit.predict([[0.0]]).round(6).tolist()
    [2.0]
    """

    name = "poisson"
    score_name = "mean Poisson deviance"
    ratio_name = "rate ratio"
    is_likelihood = True
    divergence = "the counts of zero are separable"

    def bind(self, y: ArrayLike, rows: Rows) -> BoundLoss:
        """The counts are divided by their mean, which only moves the scores and scales the loss."""
        counts = vector(y, "y", rows.n)
        each = rows.each
        self.check(counts, each, rows.offset, 0)
        mean = float(each @ counts)
        if not mean and rows.fit_intercept:
            raise ValueError("y has no positive count, so the poisson loss has no finite best intercept")
        mean = mean or 1.0
        counts = np.where(each > 0, counts, 0) / mean
        origin = float(np.log(mean))
        offsets = rows.offsets() - (0 if rows.fit_intercept else origin)
        if not rows.fit_intercept and offsets.max() > MAX_SCORE:
            raise ValueError("offset is too large beside log(y); for an exposure, pass its logarithm")
        loss = PoissonLoss(counts, np.log(np.where(counts > 0, counts, 1)), each, rows.fit_intercept)
        return BoundLoss(
            OffsetLoss(loss, offsets) if offsets.any() else loss,
            rows.weights,
            origin if rows.fit_intercept else 0.0,
            slope_unit=1 / mean,
            may_diverge=True,
            residual_noise=NORMALIZED_NOISE,
        )

    def check(self, y: Floats, weights: Floats, offset: ArrayLike | None, first_row: int) -> None:
        if y.min() < 0:
            where = f"got {y.min()} at index {first_row + y.argmin()}"
            raise ValueError(f"y must not be negative for the poisson loss, {where}")

    def held_out(self, y: Floats, scores: Floats) -> Floats:
        """With e = log(mean / y) it is 2 * y * (exp(e) - 1 - e), which keeps its digits for large counts."""
        counted = np.where(y > 0, y, 1)
        excess = scores - np.log(counted)
        return 2 * np.where(y > 0, counted * (np.expm1(excess) - excess), np.exp(scores))

    def predict(self, scores: Floats, classes: Labels | None) -> Labels:
        return np.exp(scores)

"""Poisson regression, for counts and rates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from structsparse_ext._solver.loss import PoissonLoss

from .._base.checks import Floats
from .mean import MeanLoss


@dataclass(frozen=True)
class Poisson(MeanLoss):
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

    def _compiled(self, y: Floats, weights: Floats, fit_intercept: bool) -> PoissonLoss:
        return PoissonLoss(y, weights, fit_intercept)

    def held_out(self, y: Floats, scores: Floats) -> Floats:
        """With e = log(mean / y) it is 2 * y * (exp(e) - 1 - e), which keeps its digits for large counts."""
        counted = np.where(y > 0, y, 1)
        excess = scores - np.log(counted)
        return 2 * np.where(y > 0, counted * (np.expm1(excess) - excess), np.exp(scores))

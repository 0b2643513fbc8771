"""Logistic regression."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from structsparse_ext._solver.loss import LogisticLoss

from .._base.checks import Floats
from .base import BaseLoss, BoundLoss, Rows


@dataclass(frozen=True)
class Logistic(BaseLoss):
    """log(1 + exp(-f)) for the larger of two labels, and log(1 + exp(f)) for the smaller.

    Examples
    --------
    >>> import structsparse as ss
    >>> fit = ss.solve([[0.0]] * 4, ["a", "b", "b", "b"], ss.L1(), 1.0, loss=ss.losses.Logistic())
    >>> fit.predict_proba([[0.0]]).round(6).tolist()
    [[0.25, 0.75]]
    """

    name = "logistic"
    kind = "classes"
    score_name = "log loss"
    ratio_name = "odds ratio"
    is_likelihood = True

    def bind(self, y: ArrayLike, rows: Rows) -> BoundLoss:
        classes, signs = rows.signs(y, self.name)
        loss = rows.with_offset(LogisticLoss(signs, rows.each, rows.fit_intercept))
        return BoundLoss(loss, rows.weights, classes=classes, may_diverge=True)

    def probabilities(self, scores: Floats) -> Floats:
        from scipy.special import expit

        return expit(np.outer(scores, [-1, 1]))

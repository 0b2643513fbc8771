"""Logistic regression."""

import numpy as np
from numpy.typing import ArrayLike

from structsparse_ext._solver.loss import LogisticLoss

from .._base.checks import Floats, labels, some
from .base import BoundLoss, Labels, Loss, row_weights


class Logistic(Loss):
    """log(1 + exp(-f)) for the larger of two labels, and log(1 + exp(f)) for the smaller."""

    name = "logistic"

    def bind(self, y: ArrayLike, n: int, weights: Floats | None, fit_intercept: bool) -> BoundLoss:
        classes, codes = labels(y, "y", n)
        if len(classes) != 2:
            raise ValueError(
                f"y must hold two classes for the logistic loss, got {len(classes)}: {some(classes.tolist())}"
            )
        if weights is not None and not np.bincount(codes, weights).all():
            raise ValueError("sample_weight leaves only one class in y; the logistic loss needs two classes")
        signs = 2.0 * codes - 1
        return BoundLoss(LogisticLoss(signs, row_weights(weights, n), fit_intercept), weights, classes=classes)

    def predict(self, scores: Floats, classes: Labels | None) -> Labels:
        assert classes is not None
        return classes[(scores > 0).astype(np.intp)]

    def probabilities(self, scores: Floats) -> Floats:
        from scipy.special import expit

        return expit(np.outer(scores, [-1, 1]))

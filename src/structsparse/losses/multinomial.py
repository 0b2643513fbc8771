"""Logistic regression for any number of classes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from structsparse_ext._solver.loss import MultinomialLoss

from .. import limits
from .._base.checks import Floats, format_some, labels
from .base import BaseLoss, BoundLoss, Labels, Rows

MAX_CLASSES = 1000


class BoundMultinomial(BoundLoss):
    def intercepts(self, found: Floats) -> Floats:
        """Only their differences matter, so they are made to sum to 0."""
        return found - found.mean(1, keepdims=True)


@dataclass(frozen=True)
class Multinomial(BaseLoss):
    """logsumexp(f) - f[y], with a score for each class.

    Examples
    --------
    >>> import structsparse as ss
    >>> fit = ss.solve([[0.0]] * 4, ["a", "b", "c", "c"], ss.L1(), 1.0, loss=ss.losses.Multinomial())
    >>> fit.predict_proba([[0.0]]).round(6).tolist()
    [[0.25, 0.25, 0.5]]
    """

    name = "multinomial"
    kind = "classes"
    score_name = "log loss"
    ratio_name = "odds ratio"
    is_likelihood = True
    has_relative_scores = True

    def bind(self, y: ArrayLike, rows: Rows) -> BoundLoss:
        classes, codes = labels(y, "y", rows.n)
        count = len(classes)
        if count < 2:
            raise ValueError(
                f"y must hold two classes or more for the multinomial loss, got {format_some(classes.tolist())}"
            )
        limits.require(count, MAX_CLASSES, "the number of classes in y")
        limits.require(count * rows.n, limits.DENSE_ENTRIES, "the number of rows times the number of classes")
        if not (shares := np.bincount(codes, rows.each)).all():
            empty = format_some(classes[shares == 0].tolist())
            raise ValueError(f"sample_weight gives no weight to the classes {empty} of y; leave their rows out")
        return BoundMultinomial(
            rows.with_offset(MultinomialLoss(codes, count, rows.each, rows.fit_intercept), count),
            rows.weights,
            classes=classes,
            outputs=count,
            may_diverge=True,
        )

    def predict(self, scores: Floats, classes: Labels | None) -> Labels:
        assert classes is not None
        return classes[scores.argmax(-1)]

    def probabilities(self, scores: Floats) -> Floats:
        from scipy.special import softmax

        return softmax(scores, -1)

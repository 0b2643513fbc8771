"""Logistic regression for any number of classes."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from structsparse_ext._solver.loss import MultinomialLoss

from .. import limits
from .._base.checks import Floats, Indices, labels, some
from .base import BaseLoss, BoundLoss, Labels, Point, Rows, row_weights

MOST_CLASSES = 1000
SINGULAR = 1e-13  # of the largest eigenvalue


@dataclass(frozen=True)
class BoundMultinomial(BoundLoss):
    codes: Indices = field(kw_only=True)

    def hessian_times(self, point: Point, change: Floats) -> Floats:
        """Differences of residuals would do, but for their noise along the shift of all classes, where it is 0."""
        each = row_weights(self.weights, self.n)
        weighted = -point.residual.reshape(self.outputs, self.n)
        weighted[self.codes, np.arange(self.n)] += each
        probabilities = weighted / np.where(each > 0, each, 1)

        def times(change: Floats) -> Floats:
            return weighted * (change - (probabilities * change).sum(0))

        product = times(change.reshape(weighted.shape))
        if self.fit_intercept:
            links = weighted @ probabilities.T
            np.fill_diagonal(links, 0)
            shifts = np.linalg.lstsq(np.diag(links.sum(1)) - links, product.sum(1), rcond=SINGULAR)[0]
            product -= times(shifts[:, None])
        return product.ravel()

    def intercepts(self, found: Floats) -> Floats:
        """Only their differences matter, so they are made to sum to 0."""
        return found - found.mean(1, keepdims=True)


@dataclass(frozen=True)
class Multinomial(BaseLoss):
    """logsumexp(f) - f[y], with a score for each class."""

    name = "multinomial"

    def bind(self, y: ArrayLike, rows: Rows) -> BoundLoss:
        classes, codes = labels(y, "y", rows.n)
        count = len(classes)
        if count < 2:
            raise ValueError(f"y must hold two classes or more for the multinomial loss, got {some(classes.tolist())}")
        limits.require(count, MOST_CLASSES, "the number of classes in y")
        limits.require(count * rows.n, limits.DENSE_ENTRIES, "the number of rows times the number of classes")
        if not (shares := np.bincount(codes, rows.each)).all():
            empty = some(classes[shares == 0].tolist())
            raise ValueError(f"sample_weight gives no weight to the classes {empty} of y; leave their rows out")
        return BoundMultinomial(
            rows.with_offset(MultinomialLoss(codes, count, rows.each, rows.fit_intercept), count),
            rows.weights,
            classes=classes,
            outputs=count,
            has_diagonal_hessian=False,
            may_diverge=True,
            codes=codes,
        )

    def predict(self, scores: Floats, classes: Labels | None) -> Labels:
        assert classes is not None
        return classes[scores.argmax(-1)]

    def probabilities(self, scores: Floats) -> Floats:
        from scipy.special import softmax

        return softmax(scores, -1)

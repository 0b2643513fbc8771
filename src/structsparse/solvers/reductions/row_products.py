"""The two passes over rows in memory that a least-squares path needs: cross products, then dual points."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._base.checks import Floats, Indices, frozen
from ..._matrix.data import Data
from ..._matrix.scores import from_scores
from ...losses.base import Intercept, row_weights
from ..designs.stored import NEAR_ORIGIN
from ..problem import Problem
from ..solutions import Solutions
from .covariances import Covariances
from .cross_products import CrossProducts, cross_products


@dataclass(frozen=True)
class RowProducts:
    """How a problem's cross products are taken. Those of different rows can be merged until they are `finished`."""

    y: Floats  # less y_origin
    y_origin: Intercept
    weights: Floats | None
    origin: Floats | None  # subtracted from the rows before any product
    constant: Indices  # columns
    fit_intercept: bool

    @classmethod
    def of(cls, problem: Problem) -> "RowProducts":
        design, loss = problem.design, problem.loss
        assert design is not None and loss.targets is not None
        d = problem.data.d  # the design repeats its columns for each response
        constant = np.flatnonzero(design.scale[:d] == 0)
        far = (np.abs(design.means) * design.scale > NEAR_ORIGIN * design.stds).any()
        origin = design.means[:d] if far and not design.data.is_sparse else None
        return cls(loss.targets / loss.unit, loss.origin, loss.weights, origin, constant, loss.fit_intercept)

    def over(self, X: object, rows: Indices | None, workers: int) -> CrossProducts:
        return cross_products(Data.of(X, keep_bytes=True), self.y, self.weights, self.origin, rows, workers)

    def finished(self, sums: CrossProducts) -> CrossProducts | None:
        """None if rounding may be all that is left of some column's variance, as in a sparse one far from zero."""
        if not self.fit_intercept:
            sums.move_to_origin()
        sums.means[-self.y[0].size :] += self.y_origin
        sums.products[self.constant] = sums.products[:, self.constant] = 0
        sums.errors[self.constant] = 0
        return None if (sums.products.diagonal() < sums.errors).any() else sums


def row_covariances(problem: Problem) -> Covariances | None:
    products = RowProducts.of(problem)
    sums = products.finished(products.over(problem.data.array, None, problem.options.workers))
    if sums is None:
        return None
    parts = problem.loss.outputs, problem.column_family, problem.options, problem.positive
    return Covariances(sums, *parts, problem.response.rows, partial(_dual_points, problem, products))


def _dual_points(problem: Problem, products: RowProducts, found: Solutions) -> Sequence[Floats | partial[Floats]]:
    """For each solution, its `dual_scale` times its residuals and the weights scaled to mean 1."""
    design, data, outputs = problem.linear[0], problem.data, problem.loss.outputs
    coefs, dual_scales, origin = found.coefs, found.dual_scales, products.origin
    if len(products.constant):
        coefs = coefs._replace(values=coefs.values * (design.scale > 0)[coefs.indices])
    offsets = coefs.times(design.means * (origin is None), outputs or 1)
    shares = row_weights(products.weights, data.n)
    has_large_means = products.fit_intercept and (origin is not None or data.is_sparse)

    def dual_point(k: int, scores: Floats) -> Floats:
        residuals = np.subtract(products.y.T, scores, out=scores)
        residuals += offsets[k, :, None]
        if has_large_means:  # they are rounded, and magnify that
            residuals -= (residuals @ shares)[:, None]
        residuals *= dual_scales[k] if products.weights is None else shares * (dual_scales[k] * len(shares))
        return frozen(residuals.T if outputs else residuals[0])

    return from_scores(dual_point, data, coefs, origin, problem.options.workers)

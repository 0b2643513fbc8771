"""The two passes over rows in memory that a least-squares path needs: cross products, then dual points."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._base.checks import Floats, Indices, frozen
from ..._base.threads import ordered_map, spans
from ..._matrix.data import CHUNK, Data
from ...losses.base import Intercept, row_weights
from ..designs.stored import NEAR_ORIGIN
from ..problem import Problem
from ..solutions import Answer
from .covariances import Covariances
from .cross_products import PRODUCT_WORK, CrossProducts, cross_products

COPY_COST = 40  # of a column, in the multiplications of it that BLAS does in that time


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


def _dual_points(problem: Problem, products: RowProducts, answers: list[Answer]) -> Floats:
    """For each answer, its `dual_scale` times its residuals and the weights scaled to mean 1."""
    dual_scales = np.array([answer.dual_scale for answer in answers])
    design, loss, data = problem.design, problem.loss, problem.data
    assert design is not None
    coefs = np.array([answer.coef.dense() for answer in answers])
    mix = (coefs * -dual_scales[:, None]).reshape(-1, data.d)  # a row for each fit and response
    origin, y = products.origin, products.y
    mix[:, products.constant] = 0
    offsets = mix @ design.means[: data.d] if origin is None else np.zeros(len(mix))
    early, columns = _early_fits(mix)
    out = np.empty((len(mix), data.n))

    def fill(rows: slice) -> None:
        if data.is_sparse:
            out[:, rows] = by_rows.matrix.row_images(transposed, rows.start, rows.stop).T
        else:
            block = data.raw(rows, columns)
            np.matmul(mix[:early, columns], (block if origin is None else block - origin[columns]).T, out[:early, rows])
            if early < len(mix):
                block = data.raw(rows)
                np.matmul(mix[early:], (block if origin is None else block - origin).T, out[early:, rows])
        shrunk = np.multiply.outer(dual_scales, np.ascontiguousarray(y[rows].T)).reshape(len(mix), -1)
        shrunk -= offsets[:, None]
        out[:, rows] += shrunk

    by_rows = Data(data.array.tocsr()) if data.is_sparse else data
    transposed = np.ascontiguousarray(mix.T)
    height = min(PRODUCT_WORK // mix.size, CHUNK // 8 // len(mix), data.n if data.is_sparse else CHUNK // data.d)
    for _ in ordered_map(fill, spans(data.n, height), problem.options.workers):
        pass
    weights = row_weights(loss.weights, data.n)
    if loss.fit_intercept and (origin is not None or data.is_sparse):  # large means are rounded, and magnify that
        out -= (out @ weights)[:, None]
    if loss.weights is not None:
        out *= weights * data.n
    return np.moveaxis(frozen(out).reshape(len(answers), *y.T.shape), -1, 1)


def _early_fits(coefs: Floats) -> tuple[int, Indices]:
    """How many of the first fits are computed fastest from a copy of the columns that they use, and those."""
    used = np.logical_or.accumulate(coefs != 0)
    count, d = coefs.shape
    fits = np.arange(1, count + 1)
    cost = (fits + COPY_COST) * used.sum(1) + (count - fits + COPY_COST // 2) * d * (fits < count)
    return int(cost.argmin()) + 1, np.flatnonzero(used[cost.argmin()])

"""Exact minimisation over the columns that carry no penalty. A dual point must be orthogonal to them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._base.checks import Floats, Indices
from ..._base.threads import spans
from ..._matrix.data import CHUNK
from ..design import Design
from ..losses import Loss, Point

MOST_FACTORED = 2048  # columns, or rows if they are fewer; past it the steps are iterative
COLLINEAR = 1e-9  # singular values below this share of the largest count as 0
NEWTON_STEPS = 100


class Unpenalized:
    def __init__(self, design: Design, loss: Loss, columns: Indices, ridge: float) -> None:
        self.design, self.loss, self.ridge = design, loss, ridge
        self.columns = columns[design.scale[columns] > 0]
        if (design.spreads[self.columns] < 1e-100).any():
            raise ValueError("an unpenalised column of X is 1e100 times smaller than another; rescale or standardize")
        self.norming = np.ones(len(self.columns)) if ridge else 1 / design.spreads[self.columns]
        self.inverse: Callable[[Floats], Floats] | None = None
        self.separates = False

    def settle(self, point: Point, coefs: Floats) -> tuple[Point, Floats, bool]:
        """The best coefficients of `columns`, the point they give, and whether Newton's method converged."""
        previous, decrement = np.inf, 0.0
        for _ in range(NEWTON_STEPS if len(coefs) else 0):
            gradient = self.design.correlate(point.residual, self.columns) - 2 * self.ridge * coefs
            if self.inverse is None or (not self.loss.is_quadratic and previous > 1e-12 * point.value):
                self.inverse = self._invert(point)
            step = self.norming * self.inverse(self.norming * gradient)
            decrement = abs(float(step @ gradient))
            if decrement < 1e-28 or previous / 2 < decrement < 1e-18:
                break
            change, value, length = (
                self.design.times(self.columns, step),
                point.value + self.ridge * coefs @ coefs,
                1.0,
            )
            while True:
                trial, moved = self.loss.moved(point, length * change), coefs + length * step
                if trial.value + self.ridge * moved @ moved <= value * (1 + 1e-13) or length < 1e-9:
                    break
                length /= 2
            # Towards an infimum at infinity, each step still moves some margin by about 1.
            if not self.loss.is_quadratic and not self.ridge and decrement < 1e-11 and np.abs(change).max() > 0.5:
                self.separates = True
                return trial, moved, False
            point, coefs, previous = trial, moved, decrement
        return point, coefs, decrement < 1e-17

    def _invert(self, point: Point) -> Callable[[Floats], Floats]:
        """The (pseudo-)inverse of the Hessian in normalised columns."""
        design, count = self.design, len(self.columns)
        weights = np.full(design.n, 1 / design.n) if point.curvature is None else point.curvature
        side = min(count, design.n)
        if (
            side > MOST_FACTORED
            or (design.data.is_sparse and design.n * count * side > 2**33)
            or side * count > 32 * CHUNK
        ):
            return lambda gradient: self._conjugate_gradients(weights, gradient)
        offsets = design.correlate(weights, self.columns) / weights.sum() if self.loss.fit_intercept else 0
        triangle: Any = np.zeros((0, count))
        for rows in spans(design.n, max(CHUNK // count, count)):
            block = (design.block(rows, self.columns) - offsets) * self.norming * np.sqrt(weights[rows, None])
            triangle = np.linalg.qr(np.vstack([triangle, block]), mode="r")
        _, singular, vectors = np.linalg.svd(triangle, full_matrices=False)
        kept = singular > COLLINEAR * singular[0]
        vectors, values = vectors[kept], singular[kept] ** 2 + 2 * self.ridge

        def inverse(gradient: Floats) -> Floats:
            inside = vectors @ gradient
            step = (inside / values) @ vectors
            outside = self.ridge and len(values) < count
            return step + (gradient - inside @ vectors) / (2 * self.ridge) if outside else step

        return inverse

    def _conjugate_gradients(self, weights: Floats, gradient: Floats) -> Floats:
        from scipy.sparse.linalg import LinearOperator, cg

        def hessian(v: Floats) -> Floats:
            change = self.design.times(self.columns, self.norming * v)
            change -= weights @ change / weights.sum() if self.loss.fit_intercept else 0
            curved = self.norming * self.design.correlate(weights * change, self.columns)
            return curved + (2 * self.ridge + 1e-13 * weights.sum()) * v

        operator = LinearOperator((len(gradient), len(gradient)), hessian, dtype=float)
        return cg(operator, gradient, rtol=1e-7, atol=1e-16, maxiter=2000)[0]

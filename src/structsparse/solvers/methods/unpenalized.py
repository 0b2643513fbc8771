"""Exact minimisation over the columns that carry no penalty. A dual point must be orthogonal to them."""

from collections.abc import Callable

import numpy as np

from ..._base.checks import Floats, Indices
from ..._base.threads import spans
from ..._matrix.data import CHUNK
from ...losses import BoundLoss, Point
from ..design import Design
from .newton import conjugate_gradients

MOST_FACTORED = 2048  # columns, or rows if they are fewer; past it the steps are iterative
COLLINEAR = 1e-9  # singular values below this share of the largest count as 0
MOST_MULTIPLIED = 300  # columns, whose Hessian is built from its products where the loss's is not diagonal
PRODUCT_NOISE = 1e-14  # of its largest eigenvalue
NEWTON_STEPS = 300
# Newton decrements, at which the method is done, stalls on rounding, counts as converged, and is nearly there.
DONE, STALLING, SETTLED, NEARLY = 1e-28, 1e-18, 1e-17, 1e-11
FAR = 50  # Newton steps towards an infimum at infinity; each moves the separated rows' margins by about 1


class Unpenalized:
    def __init__(self, design: Design, loss: BoundLoss, columns: Indices, ridge: float) -> None:
        self.design = design
        self.loss = loss
        self.ridge = ridge
        self.columns = columns[design.scale[columns] > 0]
        if (design.spreads[self.columns] < 1e-100).any():
            raise ValueError("an unpenalised column of X is 1e100 times smaller than another; rescale or standardize")
        self.norming = np.ones(len(self.columns)) if ridge else 1 / design.spreads[self.columns]
        self.inverse: Callable[[Floats], Floats] | None = None
        self.separating: set[int] = set()

    def settle(self, point: Point, coefs: Floats) -> tuple[Point, Floats, bool]:
        """The best coefficients of `columns`, the point they give, and whether Newton's method converged.

        Rows that the columns separate are sent so far out that they no longer count, and the rest are fitted.
        """
        previous = np.inf
        decrement = 0.0
        for _ in range(NEWTON_STEPS if len(coefs) else 0):
            gradient = self.design.correlate(point.residual, self.columns) - 2 * self.ridge * coefs
            if self.inverse is None or (not self.loss.is_quadratic and previous > 1e-12 * point.value):
                self.inverse = self._invert(point)
            step = self.norming * self.inverse(self.norming * gradient)
            decrement = abs(float(step @ gradient))
            if decrement < DONE or previous / 2 < decrement < STALLING:
                break
            change = self.design.times(self.columns, step)
            previous = decrement
            if decrement < NEARLY and (far := self._far_along(point, step, change)):
                point = far
                coefs = coefs + FAR * step
                previous = np.inf
                continue
            value = point.value + self.ridge * coefs @ coefs
            for length in 0.5 ** np.arange(30):
                trial = self.loss.moved(point, length * change)
                moved = coefs + length * step
                if trial.value + self.ridge * moved @ moved <= value * (1 + 1e-13):
                    break
            else:
                break
            point = trial
            coefs = moved
        return point, coefs, decrement < SETTLED

    def _far_along(self, point: Point, step: Floats, change: Floats) -> Point | None:
        """The point FAR steps on, if the loss falls for ever that way: a long step that gains next to nothing."""
        if not self.loss.may_diverge or self.ridge or np.ptp(np.append(change[point.curvature > 0], 0)) < 0.5:
            return None
        far = self.loss.moved(point, FAR * change)
        if far.value > point.value + NEARLY:
            return None
        sizes = np.abs(step) * self.design.spreads[self.columns]
        self.separating.update(self.columns[sizes > 1e-3 * sizes.max()].tolist())
        return far

    def _invert(self, point: Point) -> Callable[[Floats], Floats]:
        """The (pseudo-)inverse of the Hessian in normalised columns."""
        design = self.design
        count = len(self.columns)
        weights = point.curvature
        side = min(count, design.n)
        if not self.loss.has_diagonal_hessian and count <= MOST_MULTIPLIED:
            return self._invert_products(point)
        if (
            not self.loss.has_diagonal_hessian
            or side > MOST_FACTORED
            or (design.data.is_sparse and design.n * count * side > 2**33)
            or side * count > 32 * CHUNK
        ):
            return lambda gradient: self._iterative_step(point, gradient)
        offsets = design.correlate(weights, self.columns) / (weights.sum() or 1) if self.loss.fit_intercept else 0
        triangle = np.zeros((0, count))
        for rows in spans(design.n, max(CHUNK // count, count)):
            block = (design.block(rows, self.columns) - offsets) * self.norming * np.sqrt(weights[rows, None])
            triangle = np.asarray(np.linalg.qr(np.vstack([triangle, block]), mode="r"))
        _, singular, vectors = np.linalg.svd(triangle, full_matrices=False)
        # Separated rows weigh nothing, so a column that has no others drops out, even if it is the only one.
        kept = singular > COLLINEAR * max(singular[0], 0 if self.ridge else np.sqrt(weights.sum()))
        vectors, values = vectors[kept], singular[kept] ** 2 + 2 * self.ridge

        def inverse(gradient: Floats) -> Floats:
            inside = vectors @ gradient
            step = (inside / values) @ vectors
            outside = self.ridge and len(values) < count
            return step + (gradient - inside @ vectors) / (2 * self.ridge) if outside else step

        return inverse

    def _hessian_times(self, point: Point, v: Floats) -> Floats:
        change = self.design.times(self.columns, self.norming * v)
        return self.norming * self.design.correlate(self.loss.hessian_times(point, change), self.columns)

    def _invert_products(self, point: Point) -> Callable[[Floats], Floats]:
        hessian = np.array([self._hessian_times(point, v) for v in np.eye(len(self.columns))])
        values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        floor = max(PRODUCT_NOISE * values[-1], 1e-13 * point.curvature.sum(), 1e-100)
        values = np.maximum(values + 2 * self.ridge, floor)
        return lambda gradient: vectors @ (gradient @ vectors / values)

    def _iterative_step(self, point: Point, gradient: Floats) -> Floats:
        damping = 2 * self.ridge + 1e-13 * point.curvature.sum()
        return conjugate_gradients(lambda v: self._hessian_times(point, v) + damping * v, None, gradient, 1e-7, 2000)

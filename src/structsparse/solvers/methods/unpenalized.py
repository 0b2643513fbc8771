"""Exact minimisation over the columns that carry no penalty. A dual point must be orthogonal to them."""

from collections.abc import Callable
from functools import cached_property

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
        few = len(self.columns) <= min(MOST_MULTIPLIED, 2 * CHUNK // loss.size)
        self.by_products = few and not loss.has_diagonal_hessian and design.has_entries(self.columns)

    def settle(self, point: Point, coefs: Floats) -> tuple[Point, Floats, bool]:
        """The best coefficients of `columns`, the point they give, and whether Newton's method converged.

        Rows that the columns separate are sent so far out that they no longer count, and the rest are fitted.
        """
        if self._ignored.size:  # rounding would let the coefficients drift that way
            drift = self.norming * (self._ignored @ (coefs / self.norming @ self._ignored))
            point = self.loss.moved(point, -self.design.times(self.columns, drift))
            coefs = coefs - drift
        previous = np.inf
        decrement = 0.0
        slow = False  # a factorisation is kept only at the very end, and while it converges quickly
        for _ in range(NEWTON_STEPS if len(coefs) else 0):
            gradient = self.design.correlate(point.residual, self.columns) - 2 * self.ridge * coefs
            if self.inverse is None or (not self.loss.is_quadratic and (slow or previous > 1e-12 * point.value)):
                self.inverse = self._invert(point)
            step = self.norming * self.inverse(self.norming * gradient)
            decrement = abs(float(step @ gradient))
            if decrement < DONE or previous / 2 < decrement < STALLING:
                break
            change = self.design.times(self.columns, step)
            slow = decrement > previous / 100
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
        # A small count among huge ones costs too little to show in the loss, but its residual does not vanish.
        moved = np.abs(change + (np.ravel(far.intercept)[0] - np.ravel(point.intercept)[0]) / FAR) > 0.5
        if (
            self.loss.has_diagonal_hessian
            and np.abs(far.residual[moved]).sum() > 1e-9 * np.abs(point.residual[moved]).sum()
        ):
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
        if self.by_products:
            curvatures, axes, _ = self._spectrum(point)
            axes -= axes @ self._ignored @ self._ignored.T
            return lambda gradient: axes @ gradient / curvatures @ axes
        if (
            not self.loss.has_diagonal_hessian
            or not design.has_entries(self.columns)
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

    @cached_property
    def _basis(self) -> tuple[Floats, Floats]:
        """Directions, as rows, whose images in the scores are orthonormal but for the ridge; and those images."""
        images = self.design.transposed(self.columns) * self.norming[:, None]
        stacked = np.hstack([images / self.design.n**0.5, np.sqrt(2 * self.ridge) * np.eye(len(images))])
        _, singular, vectors = np.linalg.svd(np.linalg.qr(stacked.T, mode="r"))
        kept = singular > COLLINEAR * singular[0]
        directions = vectors[kept] / singular[kept, None]
        return directions, directions @ images

    def _spectrum(self, point: Point) -> tuple[Floats, Floats, Floats]:
        """The Hessian's eigenvalues and their directions; then the directions in which it is only rounding."""
        directions, images = self._basis
        hessian = np.array([self.loss.hessian_times(point, image) for image in images]) @ images.T
        values, vectors = np.linalg.eigh(hessian + 2 * self.ridge * directions @ directions.T)
        kept = values > PRODUCT_NOISE * max(values[-1], point.curvature.sum())
        return values[kept], vectors[:, kept].T @ directions, vectors[:, ~kept].T @ directions

    @cached_property
    def _ignored(self) -> Floats:
        """Orthonormal columns along which the loss never changes, as for a column that is constant in each stratum."""
        if not (len(self.columns) and self.by_products and self.loss.compiled.is_coupled):
            return np.zeros((len(self.columns), 0))
        return np.linalg.qr(self._spectrum(self.loss.at(np.zeros(self.loss.size)))[2].T)[0]

    def _iterative_step(self, point: Point, gradient: Floats) -> Floats:
        damping = 2 * self.ridge + 1e-13 * point.curvature.sum()

        def hessian_times(v: Floats) -> Floats:
            change = self.design.times(self.columns, self.norming * v)
            curved = self.design.correlate(self.loss.hessian_times(point, change), self.columns)
            return self.norming * curved + damping * v

        return conjugate_gradients(hessian_times, None, gradient, 1e-7, 2000)

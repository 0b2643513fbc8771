"""Newton steps on unpenalised columns, which leave out no direction unless rounding is all that it holds.

A Gram matrix loses every curvature below 1e-16 of the largest. Nearly collinear columns have such directions, and so
does a column with one wild cell, once its row no longer counts. Those directions are measured again on the rows.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._base.checks import Floats, Mask
from ..._matrix.data import EVERY
from ..designs.stored import Design
from .hessian import Hessian
from .linear_systems import triangle_of

EPSILON = float(np.finfo(float).eps)
WEAK = 1e-8  # of the largest curvature; a Gram matrix has few digits of a smaller one
RESOLVED = 1e-7  # of the whole gradient; a smaller slope along a weak axis may have leaked from the others
PRODUCT_ROUNDING = 4 * EPSILON  # of a slope, relative to its terms
FLAT_ROUNDING = 256 * EPSILON  # of a combination of columns that should cancel, relative to their spreads
MEAN_ROUNDING = 4 * EPSILON  # of the same, relative to their means
COUPLED_NOISE = 1e-12  # of the curvature that a coupled loss's diagonal gives to a direction
MIN_RIDGE = 1e-10  # of a column's curvature; on wide data it stands in where other columns have a ridge


def column_roundings(design: Design) -> Floats:
    return np.hypot(FLAT_ROUNDING * design.stds, MEAN_ROUNDING * design.means * design.scale)


class Axes(NamedTuple):
    """Steps of the coefficients that the Hessian does not couple, as rows, and the square root of its curvatures."""

    directions: Floats
    roots: Floats
    roundings: Floats  # of the scores along each
    lengths: Floats  # in the columns' standard deviations
    is_flat: Mask


class Spectrum:
    """Of the Hessian plus twice the `ridges`. In the model without features, `mass` is the curvature along the
    intercept and `null_size` is the sum of the residuals' absolute values."""

    def __init__(self, hessian: Hessian, ridges: Floats, mass: float, null_size: float) -> None:
        self.hessian = hessian
        self.ridges = ridges
        self.mass = mass
        self.null_size = null_size
        design, columns = hessian.design, hessian.columns
        self.stds = design.stds[columns]
        self.roundings = column_roundings(design)[columns]
        self.weak = np.empty((0, len(columns)))
        self.outside: Floats | None = None  # the ridge's curvatures, where the axes span only the rows of X
        self.strong = self._by_rows() if self.is_wide(hessian) else self._by_columns()

    @staticmethod
    def is_wide(hessian: Hessian) -> bool:
        return hessian.has_blocks and hessian.design.outputs == 1 and len(hessian.columns) > hessian.design.n

    def _by_columns(self) -> Axes:
        norming = (self.mass * self.stds**2 + 2 * self.ridges) ** -0.5
        matrix = self.hessian.dense() + np.diag(2 * self.ridges)
        values, vectors = np.linalg.eigh(matrix * norming * norming[:, None])
        is_strong = values > WEAK * max(values[-1], self.hessian.mass / self.mass)
        directions = vectors.T * norming
        self.weak = directions[~is_strong]
        return self._axes(directions[is_strong], np.sqrt(values[is_strong]))

    def _by_rows(self) -> Axes:
        """With more columns than rows, the singular vectors of the rows are all the axes that the loss has."""
        hessian = self.hessian
        norming = 1 / self.stds
        if self.ridges.any():
            self.outside = np.where(self.ridges > 0, 2 * self.ridges, MIN_RIDGE * self.mass * self.stds**2)
            norming = self.outside**-0.5
        block = (hessian.design.block(EVERY, hessian.columns) - hessian.weighted_means()) * norming
        _, singular, vectors = np.linalg.svd(block * np.sqrt(hessian.point.curvature[:, None]), full_matrices=False)
        return self._axes(vectors * norming, singular if self.outside is None else np.hypot(singular, 1))

    @cached_property
    def refined(self) -> Axes:
        """The weak axes, from the singular values of their images in the scores."""
        hessian, weak = self.hessian, self.weak
        images = hessian.centred(np.array([hessian.design.times(hessian.columns, row) for row in weak]))
        weighted = images * np.sqrt(hessian.point.curvature)
        _, roots, vectors = np.linalg.svd(triangle_of([weighted.T], (weak * np.sqrt(2 * self.ridges)).T))
        axes = self._axes(vectors @ weak, roots)
        return self._coupled(axes, vectors @ images) if hessian.loss.is_coupled else axes

    def _coupled(self, axes: Axes, images: Floats) -> Axes:
        """From the axes of the loss's diagonal to those of its true Hessian, which is well scaled in their basis."""
        curved = ~axes.is_flat
        if not curved.any():
            return axes
        directions = axes.directions[curved] / axes.roots[curved, None]
        images = images[curved] / axes.roots[curved, None]
        matrix = self.hessian.loss.hessian_times(self.hessian.point, images) @ images.T
        values, vectors = np.linalg.eigh(matrix + 2 * (directions * self.ridges) @ directions.T)
        roots = np.sqrt(np.where(values > COUPLED_NOISE, values, 0))
        return self._axes(
            np.vstack([vectors.T @ directions, axes.directions[~curved]]), np.append(roots, axes.roots[~curved])
        )

    def _axes(self, directions: Floats, roots: Floats) -> Axes:
        roundings = np.linalg.norm(directions * self.roundings, axis=1)
        return Axes(directions, roots, roundings, self._lengths(directions), roots <= roundings * self.mass**0.5)

    def _lengths(self, directions: Floats) -> Floats:
        return np.linalg.norm(directions * self.stds, axis=1)

    def flat_directions(self) -> Floats:
        """As rows: those along which the loss does not curve, to rounding."""
        return self.refined.directions[self.refined.is_flat] if len(self.weak) else self.weak

    def _step_along(self, axes: Axes, gradient: Floats, size: float) -> Floats:
        slopes = axes.directions @ gradient
        noise = np.where(
            axes.is_flat, axes.roundings * max(size, self.null_size), PRODUCT_ROUNDING * size * axes.lengths
        )
        # A slope along a flat axis is real, and gets a long step for the line search to shorten.
        curvatures = np.maximum(axes.roots**2, axes.roundings**2 * self.mass)
        return np.where(np.abs(slopes) > noise, slopes / curvatures, 0) @ axes.directions

    def step(self, gradient: Floats, size: float) -> Floats:
        """Newton's step. `size` is the sum of the residuals' absolute values, to which slopes are rounded."""
        directions, roots = self.strong[:2]
        if self.outside is not None:
            slopes = directions @ gradient
            return slopes / roots**2 @ directions + (gradient / self.outside - slopes @ directions)
        step = self._step_along(self.strong, gradient, size)
        if not len(self.weak):
            return step
        leak = RESOLVED * np.linalg.norm(directions @ gradient) if step.any() else 0.0
        if (np.abs(self.weak @ gradient) > np.maximum(PRODUCT_ROUNDING * size * self._lengths(self.weak), leak)).any():
            step += self._step_along(self.refined, gradient, size)
        return step

"""The Hessian of the loss and a concave penalty, on the nonzero groups."""

import numpy as np

from ..._base.checks import Floats, sum_by
from ...losses import BoundLoss, Point
from ..design import Design
from ..methods.newton import LARGEST_SYSTEM, Inverse, Support, cholesky_inverse, conjugate_gradients

ACCURACY = 1e-4  # of an iterative solution
MOST_PRODUCTS = 200


def inverse_hessian(
    design: Design, loss: BoundLoss, ridge: float, support: Support, bends: Floats, point: Point
) -> Inverse:
    """The penalty curves up across each group's direction, and down along it by `bends`.

    The sum need not be positive definite, so a step from it must be checked against the objective.
    """
    owners, directions = support.owners, support.directions
    across = support.penalty_curvature * (support.sizes > 1)[owners]
    along = (across + bends[owners]) * directions  # the penalty's part is across * I - outer(along, direction)
    distinct, which = np.unique(support.columns, return_inverse=True)
    if len(owners) <= LARGEST_SYSTEM and loss.has_diagonal_hessian:
        means = np.zeros(len(owners))
        if loss.fit_intercept and not loss.is_quadratic:
            means = design.correlate(point.curvature, distinct)[which] / point.curvature.sum()
        hessian = design.gram(support.columns, means, point.curvature)
        if ridge:
            hessian += (which[:, None] == which) * (2 * ridge)
        hessian -= np.outer(along, directions) * (owners[:, None] == owners)
        hessian.flat[:: len(hessian) + 1] += across
        return cholesky_inverse(hessian)

    def hessian_times(v: Floats) -> Floats:
        coefs = sum_by(which, v)
        curved = design.correlate(loss.hessian_times(point, design.times(distinct, coefs)), distinct)
        curved += 2 * ridge * coefs
        return curved[which] + across * v - along * sum_by(owners, directions * v)[owners]

    variances = point.curvature.sum() * design.spreads[support.columns] ** 2 + 2 * ridge
    diagonal = variances + across * (1 - directions**2) + 1e-100
    return lambda right: conjugate_gradients(hessian_times, diagonal, right, ACCURACY, MOST_PRODUCTS)

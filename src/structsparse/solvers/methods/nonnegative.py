"""Exact minimisation over unpenalised columns, where some coefficients may not be negative."""

import numpy as np

from ..._base.checks import Floats, Indices
from ...losses import BoundLoss, Point
from ..designs.stored import Design
from .unpenalized import MIN_SIZE, Minimum, Unpenalized

FLAT = 1e-14  # a slope below this share of the residuals' size is rounding
ROUNDS_PER_COLUMN = 4


def minimizer_over(
    design: Design, loss: BoundLoss, null: Point, columns: Indices, ridges: Floats | float
) -> Unpenalized:
    bounded = design.positive is not None and design.positive[columns].any()
    return (Nonnegative if bounded else Unpenalized)(design, loss, null, columns, ridges)


class Nonnegative(Unpenalized):
    """Lawson and Hanson's active sets. At the end, a column held at zero has a slope that points below zero."""

    moving: Unpenalized | None = None

    def minimize(self, point: Point, coefs: Floats) -> Minimum:
        assert self.design.positive is not None
        bounded = self.design.positive[self.columns]
        if (below := bounded & (coefs < 0)).any():
            point = self.loss.moved(point, self.design.times(self.columns[below], -coefs[below]))
            coefs = np.where(below, 0, coefs)
        least = FLAT * MIN_SIZE * np.abs(self.null.residual).sum()
        free = ~bounded | (coefs > 0)
        for _ in range(ROUNDS_PER_COLUMN * (len(coefs) + 1)):
            if self.moving is None or not np.array_equal(self.moving.columns, self.columns[free]):
                self.moving = Unpenalized(self.design, self.loss, self.null, self.columns[free], self.all_ridges)
            goal = np.zeros(len(coefs))
            best, goal[free], is_optimal = self.moving.minimize(point, coefs[free])
            if len(crossing := np.flatnonzero(bounded & (goal < 0))):
                shares = coefs[crossing] / (coefs - goal)[crossing]
                point = self.loss.moved(point, shares.min() * (best.scores - point.scores))
                coefs = coefs + shares.min() * (goal - coefs)
                free[crossing[shares == shares.min()]] = False
                coefs = np.where(free, np.where(bounded, np.maximum(coefs, 0), coefs), 0)
                continue
            point, coefs = best, goal
            self.separating |= self.moving.separating
            slopes = self.design.correlate(point.residual, self.columns) / self.design.stds[self.columns]
            if not (rising := ~free & (slopes > FLAT * np.abs(point.residual).sum() + least)).any():
                return Minimum(point, coefs, is_optimal)
            free |= rising
        return Minimum(point, coefs, False)

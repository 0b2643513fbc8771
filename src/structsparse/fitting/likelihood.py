"""A likelihood on some columns, without a penalty: its maximum and Fisher's information, in the solver's units.

A direction is undetermined if the loss is flat along it, because the columns are collinear or separate y.
"""

from dataclasses import replace

import numpy as np

from .. import limits
from .._base.checks import Floats, Indices, sum_by
from ..losses import Loss
from ..losses.base import Point, Rows
from ..losses.mean import MeanLoss
from ..solvers.methods.unpenalized import Minimum, Unpenalized
from .prepare import Call, checked_problem

FLAT = 1e-12  # of the curvature in the model without features, for each coefficient
DIFFERENCE = 1e-5  # a step of the scores


class Likelihood:
    """`call` has the rows and standardises them. In `basis` and `loss`, the intercept is a column like the others.

    `basis` has a row of scores for each coefficient, and `labels` has that one's column, or -1 for an intercept.
    """

    def __init__(self, call: Call, columns: Indices) -> None:
        self.problem, setting = checked_problem(call)
        self.function, self.y, self.columns = setting.loss_function, call.y, columns
        self.design, loss, null = self.problem.linear[0], self.problem.loss, self.problem.null
        assert self.design.stored is not None
        self.outputs, ones = self.design.outputs, np.ones((int(setting.fit_intercept), loss.n))
        size = (len(columns) + len(ones)) * self.outputs
        limits.require(size, limits.SPECTRUM_SIDE, "for limits and tests, the number of coefficients")
        limits.require(size * loss.size, limits.DENSE_ENTRIES, "the number of scores times that of coefficients")
        self.floor = FLAT * size * null.curvature.sum() / self.outputs
        self.basis = np.kron(np.eye(self.outputs), np.vstack([self.design.stored.transposed(columns), ones]))
        self.labels = np.tile(np.r_[columns, np.full(len(ones), -1)], self.outputs)
        offset = Rows(loss.n, loss.weights, False, call.offset).offsets(*np.shape(null.intercept)) + loss.origin
        self.rows = Rows(loss.n, loss.weights, False, offset, True)
        self.loss = self.function.bind(call.y, self.rows)

    def fitted(self, columns: Indices, start: Floats) -> Minimum:
        """On these columns. `start` and the result have every coefficient; the curvature is as if y were its mean."""
        loss, null = self.problem.loss, self.problem.null
        unknowns = (np.arange(self.outputs)[:, None] * self.design.data.d + columns).ravel()
        newton = Unpenalized(self.design, loss, null, unknowns, 0.0)
        own = start[newton.columns]
        warm = loss.at(self.design.times(newton.columns, own))
        best = newton.minimize(warm, own) if warm.value < null.value else newton.minimize(null, 0 * own)
        point = self.loss.at(best.point.scores + np.repeat(best.point.intercept, loss.n))
        if isinstance(self.function, Loss):  # its own curvature may be a rough one
            low, high = (self.loss.at(point.scores + step).residual for step in (-DIFFERENCE, DIFFERENCE))
            point = replace(point, curvature=np.subtract(low, high) / (2 * DIFFERENCE))
        elif isinstance(self.function, MeanLoss):
            scores = np.where(self.rows.each > 0, point.scores, 0)
            exact = self.function.bind(self.function.predict(scores + self.rows.offsets(), None), self.rows)
            point = replace(point, curvature=exact.at(scores).curvature * (loss.slope_unit / exact.slope_unit))
        return Minimum(point, sum_by(newton.columns, best.coefs, self.design.d), best.is_optimal)

    def axes(self, point: Point) -> tuple[Floats, Floats]:
        """The Hessian is the identity along the rows of the first, and flat across them. The second inverts them."""
        values, vectors = np.linalg.eigh(self.loss.hessian_times(point, self.basis) @ self.basis.T)
        roots, vectors = np.sqrt(values[values > self.floor, None]), vectors.T[values > self.floor]
        return vectors / roots, vectors * roots

"""Wald limits and score tests, with the model's variance or a robust one."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtrc, fdtrc, stdtrit

from structsparse_ext._inference import outlier_factors

from .._base.checks import Floats, Indices
from ..losses.base import Point
from ..losses.cox import BoundCox
from ..losses.mean import MeanLoss
from ..losses.tweedie import PowerVariance
from .likelihood import FLAT, Likelihood
from .prepare import Call
from .record import Record

UNDETERMINED = 1e-5  # the share of a contrast that may lie along flat directions
OVERDISPERSED = 1e-3  # the level of Pearson's test
LEVERAGE_TERMS = 30  # of a series in a unit's leverage; up to a leverage of 0.9, the rest is 1% of its sum
MIN_FREEDOM = 0.5  # with less, a robust variance rests on a single unit
NORMAL = 1e12  # degrees of freedom with which Student's law is normal


class Wald(Likelihood):
    """`units` has each row's independent unit, and `fit` is the start."""

    def __init__(self, fit: Record, call: Call, columns: Indices, units: Indices | None, robust: bool | None) -> None:
        super().__init__(call, columns)
        self.units, loss = units, self.problem.loss
        if loss.outputs != fit.setting.outputs:
            raise ValueError(f"y must have the {fit.setting.outputs} responses or classes that the model was fitted on")
        start = fit.coef.ravel() * self.design.user_stds() * loss.unit
        self.first_loss = loss.in_user_units(loss.at(self.design.times(self.design.every, start)).value)
        self.point, self.coefs, _ = self.fitted(columns, start)
        self._choose_variance(np.ones(loss.n) if call.sample_weight is None else np.ravel(call.sample_weight), robust)

    def _choose_variance(self, weights: Floats, robust: bool | None) -> None:
        is_estimated = self.function.is_least_squares or isinstance(self.function, PowerVariance)
        values = np.asarray(self.y if isinstance(self.function, MeanLoss) else 0, float)
        # A whole weight counts repeated rows, unless y is the mean of so many.
        are_means = isinstance(self.function, PowerVariance) or not _are_whole(values)
        count = weights.sum() if _are_whole(weights) and not are_means else np.count_nonzero(weights)
        left = count - len(self.axes(self.point)[0]) / self.outputs
        if is_estimated and left < 1:
            raise ValueError("the columns can interpolate y, which leaves no rows to estimate its variance from")
        curvature = np.where(self.point.curvature > 0, self.point.curvature, np.inf)
        pearson = (self.point.residual / np.sqrt(curvature)).reshape(self.outputs, -1)
        known = self.loss.unit * self.loss.slope_unit / weights.sum()
        self.dispersion = pearson @ pearson.T / left if is_estimated else known * np.eye(self.outputs)
        is_tested = not is_estimated and not np.isin(values, (0, 1)).all()
        self.is_overdispersed = is_tested and chdtrc(left, np.sum(pearson**2) / known) < OVERDISPERSED
        is_doubted = self.is_overdispersed or not _are_whole(weights)
        self.is_robust = self.units is not None or (is_doubted if robust is None else robust)
        self.freedom = left if is_estimated and not self.is_robust else NORMAL

    def _variance(self, point: Point, axes: Floats, inverse: Floats, loadings: Floats) -> tuple[Floats, Floats]:
        """The covariance of these combinations of the slopes along the axes, and each one's degrees of freedom."""
        freedom = np.full(len(loadings), self.freedom)
        if not (self.is_robust and len(axes)):
            mixing = np.kron(self.dispersion, np.eye(len(self.basis) // self.outputs))
            return loadings @ axes @ mixing @ inverse.T @ loadings.T, freedom
        levers = axes @ self.basis
        curved = self.loss.hessian_times(point, levers)
        scores = levers * point.residual
        if isinstance(self.loss, BoundCox):
            # A row counts by its distance from the means of its risk sets.
            scores = self.loss.likelihood.score_residuals(point.scores + self.loss.offsets, levers)
            levers = curved / np.where(point.curvature > 0, point.curvature, np.inf)
        units = np.tile(np.arange(self.rows.n) if self.units is None else self.units, self.outputs)
        summing = csr_array((np.ones(len(units)), (units, np.arange(len(units)))))
        # A unit pulls the fit towards itself. Bell and McCaffrey undo that by (1 - leverage)**-0.5, here as a series.
        total = term = summing @ scores.T
        for power in range(1, LEVERAGE_TERMS):
            moves = np.einsum("ai,ia->i", levers, term[units]) * (1 - 0.5 / power)
            total = total + (term := summing @ (curved * moves).T)
            if np.abs(term).max() <= UNDETERMINED * np.abs(total).max():
                break
        # A score test leaves an outlying unit's noise in the residuals, so widening it would only cost power.
        if point is self.point:
            leverages = summing @ (levers * curved).sum(0) / (self.outputs - self.function.has_relative_scores)
            sizes = summing @ (point.curvature > FLAT * point.curvature.mean()).astype(float)  # without separated rows
            total *= outlier_factors(leverages, sizes)[:, None]
        # The effective number of units is that of Carter, Schnepel and Steigerwald.
        shares = summing @ ((loadings @ levers) * (loadings @ curved)).T
        np.divide(shares.sum(0) ** 2, (shares**2).sum(0), out=freedom, where=shares.any(0))
        return (total := loadings @ total.T) @ total.T, freedom - 1

    def limits(self, by_output: Floats, by_column: Floats, level: float) -> Floats:
        """(outputs, columns, 2), for the contrasts that the rows of these two square matrices make."""
        stds = self.design.user_stds()[self.columns]
        by_column = by_column / np.where(stds > 0, stds, 1) / self.loss.unit
        estimates = by_output @ self.coefs.reshape(self.outputs, -1)[:, self.columns] @ by_column.T
        contrasts = np.kron(by_output, by_column) @ np.eye(len(self.basis))[self.labels >= 0]
        axes, inverse = self.axes(self.point)
        variance, freedom = self._variance(self.point, axes, inverse, loadings := contrasts @ axes.T)
        widths = np.sqrt(np.abs(variance.diagonal())) * stdtrit(np.maximum(freedom, MIN_FREEDOM), (1 + level) / 2)
        is_flat = np.abs(contrasts - loadings @ inverse).sum(1) > UNDETERMINED * np.abs(contrasts).sum(1)
        widths[is_flat | (freedom < MIN_FREEDOM)] = np.inf
        return estimates[..., None] + widths.reshape(*estimates.shape, 1) * [-1, 1]

    def pvalue(self, dropped: Indices) -> float:
        """Of the score test that these columns add nothing to the others. For least squares it is the F test.

        Unlike Wald's test, it keeps its power where they separate the classes.
        """
        point = self.fitted(np.setdiff1d(self.columns, dropped), self.coefs).point
        axes, inverse = self.axes(point)
        absorbed = inverse[:, ~np.isin(self.labels, dropped)]
        values, vectors = np.linalg.eigh(absorbed @ absorbed.T)
        if not len(tested := vectors.T[values <= self.floor]):
            return 1.0
        slopes = tested @ axes @ (self.basis @ point.residual)
        # The least variance keeps rounding from passing for an effect, where y has no noise.
        variance = self._variance(point, axes, inverse, tested)[0] + FLAT**2 * np.eye(len(tested))
        statistic = slopes @ np.linalg.lstsq(variance, slopes, rcond=None)[0]
        return float(fdtrc(len(tested), self.freedom, statistic / len(tested)))


def _are_whole(values: Floats) -> bool:
    return np.allclose(values, values.round(), 1e-9, 0)

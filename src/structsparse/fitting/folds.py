"""One problem, to be fitted on several subsets of its rows.

On covariances the folds share their work: a fold's are those of all the rows, less those of the rows it leaves out.
"""

from copy import deepcopy
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from .._base.checks import Floats, Indices
from .._base.stored import changed
from ..losses import BaselineHazard
from ..losses.mean import MeanLoss
from ..losses.survival import survival
from ..solvers.options import Options
from ..solvers.reductions.covariances import Covariances
from ..solvers.reductions.cross_products import CrossProducts
from ..solvers.reductions.row_products import RowProducts
from ..solvers.route import on_covariances, on_rows, suits_covariances
from ..structures.linear import LinearFamily
from .fit import Fit
from .fitter import Fitter, alpha_max_of, fitter_for
from .prepare import Call, Prepared, checked_problem
from .records import Records

MIN_LEFT = 1e-3  # of the weight, and of each sum of squares; with less the subtraction loses too many digits


def cut(X: Floats, rows: Indices, train: Indices) -> Floats:
    """These rows, for a model of `train`. Precomputed kernels, (m, n, n), are cut on both axes."""
    if type(X) is np.ndarray and X.ndim == 2 and X.flags.f_contiguous:  # indexing would also transpose it
        return X.T.take(rows, 1).T
    return X[:, rows[:, None], train] if X.ndim == 3 else X[rows]


class Folds:
    """It pickles, for joblib. Each fold takes so many `fits`. Only with `needs_grid` is there an `alpha_max`."""

    def __init__(self, call: Call, fits: int, needs_grid: bool = True) -> None:
        """The call holds plain arrays, whose rows can be picked."""
        self.X = cast(Floats, call.X)
        self.y = np.asarray(call.y)
        self.weights = cast("Floats | None", call.sample_weight)
        self.offset = cast("Floats | None", call.offset)
        self.options = call.options
        self.fits = fits
        problem, self.setting = checked_problem(call)
        self.positive = problem.positive
        if needs_grid:
            self.alpha_max = alpha_max_of(on_rows(problem))
        self.stds = np.empty(0)  # of the columns that a fit can use, as the penalty sees them; 0 for the others
        if (design := problem.design) is not None:
            assert isinstance(problem.family, LinearFamily)
            self.stds = np.zeros(design.d)
            self.stds[problem.family.reachable] = design.stds[problem.family.reachable]
            self.stds = self.stds[: problem.data.d]
        self.shared: tuple[RowProducts, CrossProducts] | None = None
        if suits_covariances(problem, fits):
            products = RowProducts.of(problem)
            self.shared = products, products.over(self.X, None, self.options.workers)

    def fitter_on(self, train: Indices, workers: int) -> Fitter:
        return self._fitter(train, self._downdated(train, workers), changed(self.options, workers=workers), self.fits)

    def fitter_on_all(self, fits: int) -> Fitter:
        """For so many fits on all the rows, without dual points."""
        sums = self.shared and self.shared[0].finished(deepcopy(self.shared[1]))
        return self._fitter(None, sums, changed(self.options, duals=False), fits)

    def _fitter(self, train: Indices | None, sums: CrossProducts | None, options: Options, fits: int) -> Fitter:
        """On these rows' cross products, if they are given, and otherwise on the rows. None stands for all."""
        structure = self.setting.structure
        if sums is not None:
            family = structure._family(self.X.shape[1])
            covariances = Covariances(sums, self.setting.outputs, family, options, self.positive, len(self.y))
            solver = on_covariances(covariances, lambda: self._fitter(train, None, options, 1).solver)
            return Fitter(Prepared(solver, self.setting, options))
        if train is None:
            return fitter_for(self.X, self.y, structure, self.weights, options, fits, self.offset)
        weights = None if self.weights is None else self.weights[train]
        y, offset = self._targets(train)
        return fitter_for(cut(self.X, train, train), y, structure, weights, options, fits, offset)

    def _weighted(self, rows: Indices) -> Indices:
        return rows if self.weights is None else rows[self.weights[rows] > 0]

    def _targets(self, train: Indices) -> tuple[NDArray[np.generic], Floats | None]:
        """y and the offset. A multinomial fit has only the classes that have weight among these rows."""
        y = self.y[train]
        offset = None if self.offset is None else self.offset[train]
        if self.setting.loss == "multinomial" and len(weighted := self._weighted(train)):
            assert self.setting.classes is not None
            present = np.isin(self.setting.classes, self.y[weighted])
            y[np.isin(y, self.setting.classes[~present])] = self.y[weighted[0]]
            offset = None if offset is None else offset[:, present]
        return y, offset

    def lacking(self, train: Indices) -> str | None:
        """What these rows have, if that leaves them no fit: only one class, no event, or no positive count."""
        loss = self.setting.loss_function
        if not len(y := self.y[self._weighted(train)]):
            return None
        if self.setting.classes is not None:
            return "only one class" if (y == y[0]).all() else None
        if loss.kind == "survival":
            return None if survival(y).events.any() else "no event"
        return loss.lacking(y.astype(float)) if isinstance(loss, MeanLoss) and self.setting.fit_intercept else None

    def has_no_fit(self, train: Indices) -> bool:
        return self.lacking(train) is not None

    def constant_fits(self, train: Indices, alphas: Floats) -> Records[Fit]:
        """For rows that have no fit."""
        row = self._weighted(train)[0]
        setting = self.setting
        y = np.full(len(train), self._constant(train))
        if setting.outputs:
            setting = replace(setting, outputs=1, classes=self.y[[row]])
            y = y[:, None]
        # Least squares on a constant gives empty coefficients of the right shape, for any structure.
        options = replace(self.options, loss="squared", fit_intercept=True, duals=False)
        fits = fitter_for(cut(self.X, train, train), y, setting.structure, None, options).fits(np.ones(len(alphas)))
        fits.alphas = alphas
        fits.setting = replace(setting, training_rows=fits.setting.training_rows)
        if setting.loss == "cox":
            no_hazard = BaselineHazard(survival(self.y).strata, np.empty(0, np.int64), np.empty(0), np.empty(0))
            fits.baselines = [no_hazard] * len(alphas)
        return fits

    def _constant(self, train: Indices) -> float:
        """Where the best score is infinite: that of half a row in the other class, or with half the least other y."""
        rows = self._weighted(train)
        if isinstance(self.setting.loss_function, MeanLoss):
            sign = 1 if self.y[rows[0]] else -1  # only shares have an upper end
            distances = np.abs(self.y.astype(float) - float(self.y[rows[0]]))
            exposure = np.log(len(rows)) if self.offset is None else logsumexp(-sign * self.offset[rows])
            return sign * float(exposure - np.log(distances[distances > 0].min() / 2))
        if self.setting.classes is None or self.setting.outputs:
            return 0.0
        size = float(np.log(2 * len(train) + 1)) if self.setting.loss == "logistic" else 1.0  # the hinge's margin
        return size if self.y[rows[0]] == self.setting.classes[1] else -size

    def _downdated(self, train: Indices, workers: int) -> CrossProducts | None:
        """The cross products of these rows; None unless subtracting the others is the cheaper way, and accurate."""
        counts = np.bincount(train, minlength=len(self.y))
        left_out = np.flatnonzero(counts == 0)
        if self.shared is None or counts.max() > 1 or not 0 < len(left_out) < len(train):
            return None
        products, total = self.shared
        others = products.over(self.X, left_out, workers)
        if total.weight - others.weight < MIN_LEFT * total.weight:
            return None
        sums = total.merge(others, -1)
        depleted = sums.products.diagonal() < MIN_LEFT * total.products.diagonal()
        depleted[products.constant] = False
        if depleted.any():
            return None
        # The term between the means magnifies their rounding.
        sums.errors *= 2 * total.weight / sums.weight
        return products.finished(sums)

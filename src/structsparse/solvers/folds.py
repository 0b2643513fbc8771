"""One problem, to be fitted on several subsets of its rows.

On covariances the folds share their work: a fold's are those of all the rows, less those of the rows it leaves out.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from .._base.checks import Floats, Indices
from .._matrix.data import Data
from ..structures import Structure
from ..structures.linear import LinearFamily
from .fitter import Fitter
from .gram.products import CrossProducts
from .gram.root import Source
from .gram.rows import RowProducts
from .options import Options
from .problem import Problem
from .results import Fit
from .route import fitter_for, on_covariances, on_rows, suits_covariances

LEAST_LEFT = 1e-3  # of the weight, and of each sum of squares; with less the subtraction loses too many digits
UNSCALED = 10  # a ratio of spreads, from which one penalty treats two columns very differently
CHANCE = 0.005  # the level of each test for a correlation; a false alarm costs only time, or a warning


def cut(X: Any, rows: Indices, train: Indices) -> Any:
    """These rows, for a model of `train`. Precomputed kernels, (m, n, n), are cut on both axes."""
    return X[:, rows[:, None], train] if X.ndim == 3 else X[rows]


class Folds:
    """It pickles, for joblib. Each fold takes so many `fits`."""

    def __init__(
        self, X: Any, y: NDArray[np.generic], structure: Structure, weights: Floats | None, options: Options, fits: int
    ) -> None:
        self.X = X
        self.y = y
        self.weights = weights
        self.options = options
        self.fits = fits
        problem = Problem(X, y, structure, weights, options)
        self.setting = problem.setting
        self.alpha_max = on_rows(problem).alpha_max
        self.spreads = np.empty(0)  # of the columns that a fit can use, as the penalty sees them; 0 for the others
        if (design := problem.design) is not None:
            assert isinstance(problem.family, LinearFamily)
            self.spreads = np.zeros(design.d)
            self.spreads[problem.family.reachable] = design.spreads[problem.family.reachable]
            self.means = design.means
            self.scale = design.scale
        self.shared: tuple[RowProducts, CrossProducts] | None = None
        if suits_covariances(problem, fits):
            products = RowProducts.of(problem)
            self.shared = products, products.over(X, None, options.workers)

    def fitter_on(self, train: Indices, workers: int) -> Fitter:
        options = replace(self.options, workers=workers)

        def alone(fits: int) -> Fitter:
            weights = None if self.weights is None else self.weights[train]
            return fitter_for(cut(self.X, train, train), self.y[train], self.setting.structure, weights, options, fits)

        if (sums := self._downdated(train, workers)) is None:
            return alone(self.fits)
        return on_covariances(sums, Source(self.setting, options, None), lambda: alone(1))

    def lacks_a_class(self, train: Indices) -> bool:
        if self.setting.classes is None:
            return False
        y = self.y[train if self.weights is None else train[self.weights[train] > 0]]
        return len(y) > 0 and bool((y == y[0]).all())

    def constant_fits(self, train: Indices, alphas: Floats) -> list[Fit]:
        """For rows of one class, whose best log odds are infinite: those of half a row in the other class."""
        row = train[0] if self.weights is None else train[self.weights[train].argmax()]
        log_odds = np.log(2 * len(train) + 1) * (1 if self.y[row] == self.setting.classes[1] else -1)
        # Least squares on a constant gives empty coefficients of the right shape, for any structure.
        options = replace(self.options, loss="squared", fit_intercept=True)
        y = np.full(len(train), log_odds)
        (fit,) = fitter_for(cut(self.X, train, train), y, self.setting.structure, None, options).fits(np.ones(1))
        setting = replace(self.setting, training_rows=fit.setting.training_rows)
        return [replace(fit, alpha=alpha, setting=setting) for alpha in alphas.tolist()]

    @property
    def small_columns(self) -> Indices:
        return np.flatnonzero((self.spreads > 0) & (self.spreads * UNSCALED < self.spreads.max(initial=0)))

    def held_back(self, fit: Fit, train: Indices) -> float:
        """An estimate of the share of the fit's error that small columns could remove, beyond chance.

        The score can stay flat for many alphas before such columns enter, so it does not show them.
        """
        if not len(small := self.small_columns):
            return 0.0
        weights = np.bincount(train, None if self.weights is None else self.weights[train], len(self.y))
        weights = weights / weights.sum()
        fitted = fit.predict(self.X) if fit.classes is None else fit.predict_proba(self.X)[:, 1]
        residuals = self.y.astype(np.float64) - fitted
        if not (unit := np.abs(residuals).max()):
            return 0.0
        terms = weights * residuals / unit
        _, variances, gradient = Data.of(self.X).moments(self.means, self.scale, terms**2, terms)[:, small]
        gradient -= 2 * self.options.ridge * fit.coef[small] * self.scale[small] / unit
        # Each column's own terms give its variance, so one row alone is no evidence.
        variances -= gradient**2 * (weights @ weights)
        squares = np.divide(gradient**2, variances, out=np.zeros(len(small)), where=variances > 0)
        clear = squares > chdtri(1, CHANCE / len(small))
        if squares.sum() > chdtri(len(small), CHANCE):  # many weak ones
            clear = squares > 1
        excess = (gradient[clear] / self.spreads[small[clear]]) ** 2 * (1 - 1 / squares[clear])
        # Residuals that vanish, as when a fit interpolates or separates its rows, leave nothing to gain.
        removable = min(excess.sum(), terms @ residuals / unit)
        error = np.average((residuals / unit) ** 2, weights=self.weights)
        if fit.classes is not None:
            return float(removable * unit**2 / np.var(self.y.astype(np.float64)))
        return float(removable and removable / error)

    def _downdated(self, train: Indices, workers: int) -> CrossProducts | None:
        """The cross products of these rows; None unless subtracting the others is the cheaper way, and accurate."""
        counts = np.bincount(train, minlength=len(self.y))
        left_out = np.flatnonzero(counts == 0)
        if self.shared is None or counts.max() > 1 or not 0 < len(left_out) < len(train):
            return None
        products, total = self.shared
        others = products.over(self.X, left_out, workers)
        if total.weight - others.weight < LEAST_LEFT * total.weight:
            return None
        sums = total.merge(others, -1)
        depleted = sums.products.diagonal() < LEAST_LEFT * total.products.diagonal()
        depleted[products.constant] = False
        if depleted.any():
            return None
        # The term between the means magnifies their rounding.
        sums.errors *= 2 * total.weight / sums.weight
        return products.finished(sums)

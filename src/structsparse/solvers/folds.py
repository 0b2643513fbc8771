"""One problem, to be fitted on several subsets of its rows.

On covariances the folds share their work: a fold's are those of all the rows, less those of the rows it leaves out.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.checks import Floats, Indices
from ..structures import Structure
from .fitter import Fitter
from .gram.products import CrossProducts
from .gram.root import Source
from .gram.rows import RowProducts
from .options import Options
from .problem import Problem
from .route import fitter_for, on_covariances, on_rows, suits_covariances

LEAST_LEFT = 1e-3  # of the weight, and of each sum of squares; with less the subtraction loses too many digits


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
        self.shared: tuple[RowProducts, CrossProducts] | None = None
        if suits_covariances(problem, fits):
            products = RowProducts.of(problem)
            self.shared = products, products.over(X, None, options.workers)

    def fitter_on(self, train: Indices, workers: int) -> Fitter:
        options = replace(self.options, workers=workers)

        def alone(fits: int) -> Fitter:
            weights = None if self.weights is None else self.weights[train]
            return fitter_for(self.X[train], self.y[train], self.setting.structure, weights, options, fits)

        if (sums := self._downdated(train, workers)) is None:
            return alone(self.fits)
        return on_covariances(sums, Source(self.setting, options, None), lambda: alone(1))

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

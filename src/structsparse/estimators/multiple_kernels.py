"""Estimators that learn a function and the mixture of kernels it lives in."""

from typing import Any, Self

import numpy as np

from .._base.checks import Floats
from ..kernels import Gaussian, Linear
from ..solvers import Fit
from ..structures import Kernels, Structure
from .base import Classification, FixedPenalty, Regression
from .linear import TOL
from .precomputed import is_precomputed


class _MultipleKernel(FixedPenalty):
    def __init__(
        self,
        kernels: Any = None,
        alpha: float | str = 0.01,
        *,
        q: float = 1,
        ridge: float = 0.0,
        fit_intercept: bool = True,
        tol: float = TOL,
        max_iter: int = 1000,
        warm_start: bool = False,
        noise_level: float = 0.05,
        random_state: Any = 0,
    ) -> None:
        self.kernels, self.alpha, self.q, self.ridge, self.fit_intercept = (
            kernels,
            alpha,
            q,
            ridge,
            fit_intercept,
        )
        self.tol, self.max_iter, self.warm_start = tol, max_iter, warm_start
        self.noise_level, self.random_state = noise_level, random_state

    @property
    def _precomputed(self) -> bool:
        return is_precomputed(self.kernels)

    @property
    def dual_coef_(self) -> Floats:
        """The score is `intercept_` plus the sum over j of K_j @ dual_coef_[..., j, :]."""
        return self.coef_

    def _structure(self) -> Structure:
        if self.kernels is not None:
            kernels = self.kernels if isinstance(self.kernels, Kernels) else Kernels(self.kernels)
            return kernels._resolve(getattr(self, "n_features_in_", 0), self._column_labels)
        per_column = 1 / self.n_features_in_
        widths = {"wide": 0.1, "medium": 1, "narrow": 10}
        gaussians = {f"{name} Gaussian": Gaussian(gamma * per_column) for name, gamma in widths.items()}
        return Kernels({"linear": Linear(scale=per_column), **gaussians})

    def _adopt(self, fits: list[Fit]) -> Self:
        super()._adopt(fits)
        # To the accuracy of the fit, each kernel's coefficients are its weight times one common vector.
        sizes = np.abs(self.coef_).sum(-1)
        totals = sizes.sum(-1, keepdims=True)
        weights = sizes / np.where(totals > 0, totals, 1)
        self.kernel_weights_ = weights[0] if weights.ndim == 2 and len(weights) == 1 else weights
        return self


class MultipleKernelRegressor(Regression, _MultipleKernel):
    """Least squares over a sum of functions, one per kernel, penalised by the l_q norm of their norms.

    Parameters
    ----------
    kernels : anything that `Kernels` takes. The default, a linear and three Gaussian kernels, suits
        standardised columns. With "precomputed", X is (m, n, n) or (n, n, m); splitters can cut only the second.
    q : 1 selects kernels, and 2 weighs them all alike. The other parameters are those of `GroupLasso`.

    Attributes
    ----------
    kernel_weights_ : the mixture of kernels that the model uses. They sum to 1, unless it is empty.
    dual_coef_, coef_ : the dual coefficients, (m, n). The other attributes are those of `GroupLasso`.
    """


class MultipleKernelClassifier(Classification, _MultipleKernel):
    """`MultipleKernelRegressor` with the logistic loss.

    More than two classes are fitted **one against the rest**, with a row of `kernel_weights_` each.
    """

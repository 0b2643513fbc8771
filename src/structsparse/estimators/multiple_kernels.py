"""Estimators that learn a function and the mixture of kernels it lives in."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import Floats, choice
from ..fitting import Fit
from ..kernels import Gaussian, Linear
from ..structures import Kernels, Structure
from . import normalization
from .base import FitArguments, FixedPenalty
from .classification import Classification
from .parameters import TOL, NoiseParameters
from .precomputed import is_precomputed
from .regression import Regression


@dataclass(eq=False, repr=False)
class KernelParameters:
    kernels: object = None
    _: KW_ONLY
    q: float = 1
    ridge: float = 0.0
    tol: float = TOL
    max_iter: int = 1000
    normalize: str | None = None


class _MultipleKernel(NoiseParameters, FixedPenalty, KernelParameters):
    structure_: Kernels
    kernel_weights_: Floats
    _trace_scales: Floats | None = None  # of precomputed kernels

    @property
    def _precomputed(self) -> bool:
        return is_precomputed(self.kernels)

    @property
    def dual_coef_(self) -> Floats:
        """The score is `intercept_` plus the sum over j of K_j @ dual_coef_[..., j, :]."""
        return self.coef_

    def _structure(self) -> Structure:
        if self.kernels is not None:
            kernels = self.kernels if isinstance(self.kernels, Kernels) else Kernels(cast(Any, self.kernels))
            return kernels._resolve(getattr(self, "n_features_in_", 0), self._column_labels)
        per_column = 1 / self.n_features_in_
        widths = {"wide": 0.1, "medium": 1, "narrow": 10}
        gaussians = {f"{name} Gaussian": Gaussian(gamma * per_column) for name, gamma in widths.items()}
        return Kernels({"linear": Linear(scale=per_column), **gaussians})

    def _prepare(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, offset: ArrayLike | None
    ) -> FitArguments:
        if self.normalize is not None:
            choice(self.normalize, "normalize, if it is not None,", ["trace", "diagonal"])
        if self._precomputed and self.normalize == "diagonal":
            raise ValueError(
                "normalize='diagonal' needs each new row's kernel with itself, which precomputed kernels lack; "
                "normalise the matrices beforehand, or pass the kernels as functions"
            )
        sample = super()._prepare(X, y, sample_weight, offset)
        self._trace_scales = None
        if self.normalize == "diagonal":
            self.structure_ = normalization.by_diagonal(self.structure_)
        elif self.normalize == "trace":
            scales = normalization.trace_scales(self.structure_, sample.X, sample.sample_weight)
            if self._precomputed:
                self._trace_scales = scales
                return sample._replace(X=normalization.scaled_matrices(sample.X, scales))
            self.structure_ = normalization.scaled(self.structure_, scales)
        return sample

    def _new_rows(self, X: ArrayLike) -> ArrayLike:
        X = super()._new_rows(X)
        return X if self._trace_scales is None else normalization.scaled_matrices(X, self._trace_scales)

    def _adopt(self, fits: list[Fit]) -> Self:
        super()._adopt(fits)
        # To the accuracy of the fit, each kernel's coefficients are its weight times one common vector.
        sizes = np.abs(self.coef_).sum(-1)
        totals = sizes.sum(-1, keepdims=True)
        weights = sizes / np.where(totals > 0, totals, 1)
        self.kernel_weights_ = weights[0] if weights.ndim == 2 and len(weights) == 1 else weights
        return self


@dataclass(eq=False, repr=False, kw_only=True)
class MultipleKernelRegressor(Regression, _MultipleKernel):
    """Regression over a sum of functions, one per kernel, penalised by the l_q norm of their norms.

    Parameters
    ----------
    kernels : list, dict, Kernels or str, optional
        Anything that `Kernels` takes. The default, a linear and three Gaussian kernels, suits standardised columns.
        With "precomputed", X is (m, n, n) or (n, n, m); splitters can cut only the second.
    q : float
        From 1, which selects kernels, to 2, which weighs them all alike.
    normalize : str, optional
        "trace" scales each kernel so that its diagonal has mean 1 on the training rows; "diagonal" takes k(a, b) /
        sqrt(k(a, a) * k(b, b)).
    alpha : float or "noise"
        The penalty, or "noise" for `noise_alpha`. Kernels have no information criteria.
    ridge, fit_intercept, tol, max_iter, warm_start, noise_level, random_state, loss
        As in `GroupLasso`.

    Attributes
    ----------
    kernel_weights_ : ndarray
        The mixture of kernels that the model uses. They sum to 1, unless it is empty.
    dual_coef_, coef_ : ndarray
        The dual coefficients, (m, n). The other attributes are those of `GroupLasso`.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> X = np.linspace(-2, 2, 41)[:, None]
    >>> kernels = {"line": ss.kernels.Linear(), "bump": ss.kernels.Gaussian(1.0)}
    >>> ss.MultipleKernelRegressor(kernels).fit(X, np.cos(2 * X[:, 0])).selected_groups_
    ['bump']
    """


@dataclass(eq=False, repr=False, kw_only=True)
class MultipleKernelClassifier(Classification, _MultipleKernel):
    """`MultipleKernelRegressor` with the `loss` and `class_weight` of `GroupLassoClassifier`.

    More than two classes are fitted **one against the rest**, with a row of `kernel_weights_` each.

    Parameters
    ----------
    loss, class_weight
        As in `GroupLassoClassifier`.
    kernels, alpha, q, normalize
        As in `MultipleKernelRegressor`.
    ridge, fit_intercept, tol, max_iter, warm_start, noise_level, random_state
        As in `GroupLasso`.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> X = np.linspace(-2, 2, 40)[:, None]
    >>> ss.MultipleKernelClassifier().fit(X, abs(X[:, 0]) < 1).predict([[0.0], [1.8]]).tolist()
    [True, False]
    """

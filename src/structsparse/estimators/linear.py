"""Estimators with a fixed penalty on a structure over the columns."""

from numbers import Integral
from typing import Any

import numpy as np

from .._base.checks import integer
from ..solvers.options import MAX_ITER
from ..structures import L1, Groups, Kernels, Structure
from .base import Classification, FixedPenalty, Penalized, Regression
from .precomputed import is_precomputed

TOL = 1e-9


class OnGroups(Penalized):
    @property
    def _precomputed(self) -> bool:
        return isinstance(self.groups, Kernels) and is_precomputed(self.groups)

    def _structure(self) -> Structure:
        groups, width, names = self.groups, getattr(self, "n_features_in_", 0), self._column_labels
        if callable(groups):
            if self._names is None:
                raise ValueError(
                    "groups is a function of the column names, but X has none: "
                    "pass a DataFrame, or call set_output(transform='pandas') on the Pipeline"
                )
            groups = groups(list(self._names))
        if isinstance(groups, Structure):
            if self.weights is not None or self.uncovered != "error":
                raise ValueError("groups is already a structure: give it the weights and uncovered itself")
            return groups._resolve(width, names)
        if groups is None:
            return L1(self.weights)._resolve(width, names)
        if isinstance(groups, Integral):
            if width % integer(groups, "groups"):
                raise ValueError(f"groups = {groups} is a group size, but does not divide n_features = {width}")
            groups = np.arange(width) // groups
        return Groups(groups, self.weights, uncovered=self.uncovered)._resolve(width, names)


class _GroupLasso(OnGroups, FixedPenalty):
    def __init__(
        self,
        groups: Any = None,
        alpha: float | str = 0.01,
        *,
        weights: Any = None,
        uncovered: str = "error",
        ridge: float = 0.0,
        q: float = 1,
        fit_intercept: bool = True,
        standardize: bool = False,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        warm_start: bool = False,
        noise_level: float = 0.05,
        random_state: Any = 0,
        workers: int = 1,
    ) -> None:
        self.groups, self.alpha, self.weights, self.uncovered = groups, alpha, weights, uncovered
        self.ridge, self.q, self.fit_intercept, self.standardize = ridge, q, fit_intercept, standardize
        self.tol, self.max_iter, self.warm_start = tol, max_iter, warm_start
        self.noise_level, self.random_state = noise_level, random_state
        self.workers = workers


class GroupLasso(Regression, _GroupLasso):
    """Least squares with a structured penalty: mean((y - f)**2) / 2 + alpha * norm(coef).

    Parameters
    ----------
    groups : None for the Lasso; a group size; anything that `Groups` takes; any structure; or a function
        from the column names to one of these, such as `Groups.from_prefixes`.
    alpha : the penalty, or "noise" for `noise_alpha` at `noise_level`, seeded by `random_state`;
        None is NumPy's global state.
    weights, uncovered : as in `Groups`.
    ridge, q, fit_intercept, standardize, tol, max_iter, workers : as in `solve`.
    warm_start : start from the previous fit.

    Attributes
    ----------
    coef_, intercept_, alpha_, structure_, dual_gap_, n_iter_
    selected_groups_ : the names of the groups in use.
    group_norms_ : the l2 norm of each group's part.
    fits_ : the `Fit`, in a list.
    """


class GroupLassoClassifier(Classification, _GroupLasso):
    """Logistic regression with a structured penalty. Parameters and attributes are those of `GroupLasso`.

    More than two classes are fitted **one against the rest**, each with its own groups. `coef_` and
    `fits_` then have an entry per class, and `selected_groups_` is the union.
    """

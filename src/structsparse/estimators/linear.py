"""Estimators with a fixed penalty on a structure over the columns."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import integer
from ..losses import BaseLoss
from ..solvers.options import MAX_ITER
from ..solvers.penalties.choices import Standardize
from ..structures import L1, Cone, Euclidean, Groups, Kernels, Structure
from .base import FixedPenalty, Penalized
from .classification import Classification, ClassWeight
from .precomputed import is_precomputed
from .regression import Regression

TOL = 1e-9


class OnGroups(Penalized):
    @property
    def _precomputed(self) -> bool:
        return isinstance(self.groups, Kernels) and is_precomputed(self.groups)

    @property
    def _spans_outputs(self) -> bool:
        return not isinstance(self.groups, Structure) or isinstance(self.groups, L1 | Groups | Euclidean | Cone)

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


class GroupLasso(Regression, OnGroups, FixedPenalty):
    """Regression with a structured penalty: by default, mean((y - f)**2) / 2 + alpha * norm(coef).

    Parameters
    ----------
    groups : None for the Lasso; a group size; anything that `Groups` takes; any structure; or a function
        from the column names to one of these, such as `Groups.from_prefixes`.
    alpha : the penalty, or "noise" for `noise_alpha` at `noise_level`, seeded by `random_state`;
        None is NumPy's global state.
    weights, uncovered : as in `Groups`.
    ridge, q, fit_intercept, standardize, tol, max_iter, workers, positive, mix, penalty, gamma : as in `solve`.
    warm_start : start from the previous fit.
    loss : "squared", which also takes a 2-D y; "poisson"; "huber"; or such an object from `losses`.

    Attributes
    ----------
    coef_, intercept_, alpha_, structure_, dual_gap_, n_iter_
    selected_groups_ : the names of the groups in use.
    group_norms_ : the l2 norm of each group's part.
    fits_ : the `Fit`, in a list.
    """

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
        standardize: Standardize = False,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        warm_start: bool = False,
        noise_level: float = 0.05,
        random_state: Any = 0,
        workers: int = 1,
        loss: str | BaseLoss = "squared",
        positive: bool | ArrayLike = False,
        mix: float = 1.0,
        penalty: str = "lasso",
        gamma: float | None = None,
    ) -> None:
        self._keep(locals())


class GroupLassoClassifier(Classification, OnGroups, FixedPenalty):
    """Classification with a structured penalty. The other parameters and the attributes are those of `GroupLasso`.

    Parameters
    ----------
    loss : "logistic"; "smooth_hinge", which gives no probabilities; or such an object from `losses`.
    class_weight : "balanced", or a dict from label to weight. It multiplies `sample_weight`.
    multi_class : with "ovr", more than two classes are fitted **one against the rest**, each with its own groups.
        `coef_` and `fits_` then have an entry per class, and `selected_groups_` is the union. "multinomial" is
        one fit, whose groups span the classes, with a row of `coef_` for each class, even of two.
    """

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
        standardize: Standardize = False,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        warm_start: bool = False,
        noise_level: float = 0.05,
        random_state: Any = 0,
        workers: int = 1,
        loss: str | BaseLoss = "logistic",
        class_weight: ClassWeight = None,
        multi_class: str = "ovr",
        positive: bool | ArrayLike = False,
        mix: float = 1.0,
        penalty: str = "lasso",
        gamma: float | None = None,
    ) -> None:
        self._keep(locals())

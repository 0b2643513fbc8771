"""Estimators with a fixed penalty on a structure over the columns."""

from __future__ import annotations

import copy
import sys
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Integral, Real
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from .._base.checks import Floats, integer
from .._base.factors import Coding
from .._base.frames import Names
from .._base.lazy import rows_in_memory
from .._base.types import MatrixLike
from ..structures import L1, Cone, Euclidean, Groups, Kernels, Structure
from ..structures.grouping import Grouping, Weights
from ..structures.levels import by_column, over_levels
from ..structures.membership import has_exceptions
from .base import FixedPenalty, Penalized
from .classification import Classification
from .inputs import are_text
from .parameters import GroupParameters, NoiseParameters
from .precomputed import is_precomputed
from .regression import Regression


@lru_cache(maxsize=1)
def _lasso(width: int) -> L1:
    """A structure keeps its family, so fits of one width, as in a search or a bootstrap, build that only once."""
    return L1()


class OnGroups(GroupParameters, Penalized):
    @property
    def _precomputed(self) -> bool:
        return isinstance(self.groups, Kernels) and is_precomputed(self.groups)

    def _spans_outputs(self, structure: object) -> bool:
        return not isinstance(structure, Structure) or isinstance(structure, L1 | Grouping | Euclidean | Cone)

    def _coding_of(self, X: object, sample_weight: ArrayLike | None) -> Coding | None:
        if self.formula is None:
            return None if self._precomputed else Coding.of(X)
        if self.groups is not None:
            raise ValueError("formula makes a group of each term, so groups must be None")
        from .formula.coding import Formula

        return Formula(self.formula, X, sample_weight, getattr(self, "fit_intercept", False))

    @property
    def coef_names_(self) -> list[Hashable]:
        """A name for each column of `coef_`: "factor[level]", a table's own label, or "x0", "x1" and so on."""
        check_is_fitted(self, "fits_")
        if isinstance(self.structure_, Kernels):
            raise AttributeError("the coefficients of Kernels belong to rows, and have no coef_names_")
        names = self._matrix_labels or self.structure_._known_names()
        return list(names or (f"x{j}" for j in range(self.n_features_in_)))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """`coef_names_` as an array of text. `input_features` is ignored."""
        return np.array(list(map(str, self.coef_names_)), object)

    @property
    def coef_(self) -> Floats:
        """The coefficients, in the units of X."""
        if "coef_" not in vars(self):
            raise AttributeError("coef_ is set by fit")
        # scikit-learn's selectors take `coef_` for one entry per column of the table, which is untrue of factors, and
        # no tag tells them so. Without it they read `feature_importances_`.
        if self._coding and sys._getframe(1).f_globals.get("__name__", "").startswith("sklearn.feature_selection"):
            raise AttributeError("coef_ has an entry for each level of a factor; select by feature_importances_")
        return cast(Floats, vars(self)["coef_"])

    @coef_.setter
    def coef_(self, coef: Floats) -> None:
        vars(self)["coef_"] = coef

    @property
    def feature_importances_(self) -> Floats:
        """For each column of X, the l2 norm of its coefficients times their spreads, over its levels and outputs."""
        check_is_fitted(self, "fits_")
        if (facts := self.fits_[0].setting.facts) is None or facts.stds is None:
            raise AttributeError("feature_importances_ needs the columns' spreads, which this fit does not hold")
        sizes = np.hypot.reduce(np.abs(np.atleast_2d(self.coef_))) * facts.stds
        if self._formula:
            return self._formula.by_source(sizes, self._table_labels or ())
        return sizes if self._coding is None else np.hypot.reduceat(sizes, self._coding.starts[:-1])

    def refit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> Self:
        """A copy of the estimator that is fitted without penalty on the selected groups, as by `Fit.refit`.

        Parameters
        ----------
        X, y, sample_weight, offset
            As in `fit`. They must have the same columns, levels and classes.

        Returns
        -------
        estimator
            The copy, whose `alpha_` is 0. This estimator stays as it is.

        Examples
        --------
        >>> import numpy as np, structsparse as ss
        >>> X = np.array([[1.0, 1], [-1, 1], [1, -1], [-1, -1]])
        >>> y = X @ [3, 0.5]
        >>> ss.GroupLasso(alpha=1.0).fit(X, y).refit(X, y).coef_.round(6).tolist()
        [3.0, 0.0]
        """
        check_is_fitted(self, "fits_")
        if self.fits_[0].setting.weighted and sample_weight is None and not getattr(self, "class_weight", None):
            raise ValueError("the fit had sample_weight, so refit needs it too; pass ones to refit without weights")
        X, y, sample_weight, offset = rows_in_memory(X=X, y=y, sample_weight=sample_weight, offset=offset)
        other = copy.copy(self)
        sample = other._prepare(X, y, sample_weight, offset)
        other.structure_ = self.structure_
        if other._coding != self._coding or other._column_labels != self._column_labels:
            raise ValueError("refit needs X with the columns and the levels that the model was fitted on")
        if not np.array_equal(getattr(other, "classes_", ()), getattr(self, "classes_", ())):
            raise ValueError("refit needs y with the classes that the model was fitted on")
        other._coding = self._coding and self._coding.recounted(self._coding.matrix(X))  # references and knots stay
        weights = np.ones(len(sample.y)) if sample.weights is None else sample.weights
        table = sample.X if self._coding is None else X
        fits = [
            fit.refit(table, call.y, sample_weight=weights, offset=call.offset)
            for fit, call in zip(self.fits_, sample.calls(self.structure_), strict=True)
        ]
        return other._adopt([replace(fit, setting=other._in_user_terms(fit.setting, sample)) for fit in fits])

    def _structure(self) -> Structure:
        if self._formula:
            return self._formula.groups(cast(ArrayLike, self.weights))
        width, names = getattr(self, "n_features_in_", 0), self._column_labels
        structure = self._described(width, names)
        structure = structure._resolve(width, names) if self._coding is None else over_levels(structure, self._coding)
        return structure if self._has_unit_weights else structure._with_default_weights()

    @property
    def _has_unit_weights(self) -> bool:
        return isinstance(self.weights, Real) and self.weights == 1 and self.weights is not True

    def _described(self, width: int, names: Names | None) -> Structure:
        """Over the columns that the user gave."""
        groups, weights = cast(object, self.groups), cast(Weights, self.weights)
        if callable(groups):
            if names is None or not are_text(names):
                raise ValueError(
                    "groups is a function of the column names, but X has none: "
                    "pass a DataFrame, or call set_output(transform='pandas') on the Pipeline"
                )
            groups = groups(list(names))
        if isinstance(groups, Structure):
            is_weighted = groups is self.groups and groups._has_all_weights()
            if self.uncovered != "error" or (weights is not None and (is_weighted or not self._has_unit_weights)):
                raise ValueError(
                    "groups is already a structure: give it the weights and uncovered itself. "
                    "Only weights=1 may stand beside it, for groups that it gives no weight"
                )
            return groups
        if groups is None:
            if weights is None or self._has_unit_weights:
                return _lasso(width)
            as_groups = isinstance(weights, Mapping | Real) or has_exceptions(weights)
            return by_column(width, names, weights) if as_groups else L1(cast("ArrayLike | None", weights))
        if isinstance(groups, Integral):
            if width % integer(groups, "groups"):
                raise ValueError(f"groups = {groups} is a group size, but does not divide n_features = {width}")
            groups = np.arange(width) // groups
        return Groups(groups, weights, uncovered=self.uncovered)


@dataclass(eq=False, repr=False, kw_only=True)
class GroupLasso(Regression, NoiseParameters, FixedPenalty, OnGroups):
    """Regression with a structured penalty: by default, mean((y - f)**2) / 2 + alpha * norm(coef).

    Parameters
    ----------
    groups : None, int, array_like, dict, Structure or callable
        None for a group per column; a group size; anything that `Groups` takes; any structure but `Entropy`; or a
        function from the column names to one of these, such as `Groups.from_prefixes`. It refers to a table's own
        columns: a text or categorical one becomes an indicator for each level, and these stay together. Such columns
        need `L1`, `Euclidean` or a structure of groups.
    formula : str, optional
        In the place of `groups`, the right side of a formula on a table, such as "ns(age, 3) + site + dose:site".
        Each term is a group, and `weights` and `positive` refer to the terms. It needs the `formula` extra.
    alpha : float or str
        The penalty; "noise" for `noise_alpha`; or "aic", "bic" or "ebic" for the least of that criterion, on the grid
        of `path`, which goes on while the criterion falls.
    relax : float, optional
        From 0 to 1. The selected groups are fitted again, alone, at relax * alpha, which undoes some of their
        shrinkage; 0.25 suits "noise". `alpha_` stays the penalty that selected them. It needs `L1`, `Euclidean` or a
        structure of groups.
    noise_level, random_state
        The `level` and the seed of `noise_alpha`. None is NumPy's global state.
    weights, uncovered
        As in `Groups`, but a group that is given no weight gets sqrt(size). `weights=1` gives it 1, also in a
        structure.
    standardize : bool or str
        As in `solve`, but True by default: the penalty is on the scaled columns, and `coef_` is in the units of X.
        Kernels are not scaled.
    ridge, q, fit_intercept, tol, max_iter, workers, positive, mix, penalty, gamma
        As in `solve`.
    warm_start : bool
        Start from the previous fit.
    loss : str or loss object
        "squared", which also takes a 2-D y; "poisson", "gamma", "tweedie", "binomial", "huber" or "absolute"; or an
        object from `losses` for a y of numbers, such as `Quantile(tau)`, `NegativeBinomial(theta)` or a `Loss` of your
        own.

    Attributes
    ----------
    coef_, intercept_, alpha_, structure_, dual_gap_, n_iter_
        Those of the `Fit`.
    coef_names_ : list
        A name for each column of `coef_`.
    feature_importances_ : ndarray
        One for each column of X, with a factor as one column. They do not depend on the units.
    selected_groups_ : list
        The names of the groups in use.
    group_norms_ : ndarray
        The l2 norm of each group's part.
    fits_ : list of Fit
        The `Fit`, in a list.

    Examples
    --------
    >>> import pandas as pd, structsparse as ss
    >>> table = pd.DataFrame({"arm": ["drug", "placebo"] * 2, "age": [40, 40, 41, 41]})
    >>> model = ss.GroupLasso(alpha=0.1).fit(table, [5, 1, 5, 1])
    >>> model.selected_groups_, model.coef_names_
    (['arm'], ['arm[drug]', 'arm[placebo]', 'age'])
    """


@dataclass(eq=False, repr=False, kw_only=True)
class GroupLassoClassifier(Classification, NoiseParameters, FixedPenalty, OnGroups):
    """Classification with a structured penalty. The attributes are those of `GroupLasso`.

    Parameters
    ----------
    groups, formula, alpha, relax, weights, uncovered, standardize, warm_start, noise_level, random_state
        As in `GroupLasso`.
    ridge, q, fit_intercept, tol, max_iter, workers, positive, mix, penalty, gamma
        As in `solve`.
    loss : str or loss object
        "logistic" or "multinomial"; "hinge" or "smooth_hinge", which give no probabilities; or such an object from
        `losses`.
    class_weight : str or dict, optional
        "balanced", or a dict from label to weight. It multiplies `sample_weight`.
    multi_class : str
        With "ovr", more than two classes are fitted **one against the rest**, each with its own groups. `coef_` and
        `fits_` then have an entry per class, and `selected_groups_` is the union. "multinomial" is one fit, whose
        groups span the classes, with a row of `coef_` for each class, even of two. "auto" is multinomial for three or
        more classes, if the loss is logistic and the structure is `L1`, `Euclidean`, `Cone` or made of groups.

    Examples
    --------
    >>> import pandas as pd, structsparse as ss
    >>> table = pd.DataFrame({"arm": ["drug", "placebo"] * 2, "age": [40, 40, 41, 41]})
    >>> ss.GroupLassoClassifier().fit(table, ["well", "ill"] * 2).predict(table[:2]).tolist()
    ['well', 'ill']
    """

    multi_class: str = "auto"

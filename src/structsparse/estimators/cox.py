"""Estimators for survival times."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._base.checks import Floats, choice
from .._base.types import MatrixLike
from ..losses import BaselineHazard, Cox
from ..losses.base import Labels
from ..losses.survival import survival
from ..solvers.options import normalized_weights
from .base import FixedPenalty, only_if_given
from .concordance import Pairs
from .cox_folds import CoxRunner
from .cross_validation import CrossValidated, Metadata
from .inputs import aligned
from .linear import OnGroups
from .parameters import NoiseParameters
from .scoring import Scorer
from .splits import DEFAULT_FOLDS, Split, draw_splits

CRITERIA = ("concordance", "neg_deviance")


@dataclass(eq=False, repr=False, kw_only=True)
class _Survival(OnGroups):
    ties: str = "efron"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _loss_function(self) -> Cox:
        return Cox(self.ties)

    def _validated(self, X: ArrayLike, y: ArrayLike | None) -> tuple[ArrayLike, Labels]:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        rows = self._kernels(X) if self._precomputed else self._columns(X)
        return rows, survival(y, None if self._precomputed else np.shape(rows)[0]).records()

    @property
    def baseline_hazard_(self) -> BaselineHazard:
        """The hazard of a row whose score is 0."""
        check_is_fitted(self, "fits_")
        return self.fits_[0].baseline_hazard

    def predict(self, X: MatrixLike, *, offset: ArrayLike | None = None) -> Floats:
        """The log of each row's relative risk: the higher it is, the sooner the event."""
        return self._scores(X, offset)[:, 0]

    def predict_survival_function(
        self,
        X: MatrixLike,
        times: ArrayLike | None = None,
        *,
        strata: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Floats:
        """Each row's chance of surviving past each of `times`, by default `baseline_hazard_.times`."""
        X, strata, offset = aligned(X=X, strata=strata, offset=offset)
        return self.baseline_hazard_.survival(self.predict(X, **only_if_given(offset)), times, strata)

    def _metric(self, y: ArrayLike, predictions: Labels, sample_weight: ArrayLike | None) -> float:
        n = len(predictions)
        return Pairs(survival(y, n), normalized_weights(sample_weight, n)).concordance(np.asarray(predictions, float))


@dataclass(eq=False, repr=False)
class GroupLassoCox(NoiseParameters, FixedPenalty, _Survival):
    """Cox's proportional hazards: minus the log partial likelihood over n, plus alpha * norm(coef).

    y is a `Survival`, or has the columns time, event and optionally stratum, or is scikit-survival's record array.

    Parameters
    ----------
    ties : str
        "efron" or "breslow".
    groups, formula, alpha, relax, weights, uncovered, standardize, warm_start, workers, noise_level, random_state
        As in `GroupLasso`.
    ridge, q, tol, max_iter, positive, mix, penalty, gamma
        As in `solve`.

    Attributes
    ----------
    baseline_hazard_ : BaselineHazard
        That of a row whose score is 0. The others are those of `GroupLasso`; there is no intercept.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> X = np.sin(np.outer(np.arange(200), [1, 2, 3, 4, 5]))
    >>> outcomes = np.column_stack([np.exp(X @ [-1, -1, 0, 0, 1]), np.arange(200) % 5 > 0])
    >>> ss.GroupLassoCox(2, alpha=0.1).fit(X[:, :4], outcomes).selected_groups_
    [0]
    """


@dataclass(eq=False, repr=False, kw_only=True)
class GroupLassoCoxCV(_Survival, CrossValidated):
    """`GroupLassoCox` with alpha chosen as in `GroupLassoCV`.

    Parameters
    ----------
    scoring : str or callable, optional
        "neg_deviance", the default; "concordance", which judges the order of the risks and not their size; or a
        function of (estimator, X, y).
    cv : int, splitter or iterable, optional
        Without a splitter the folds share the events evenly. A splitter gets the events as its y.
    groups, formula, weights, uncovered, standardize, ties
        As in `GroupLassoCox`.
    alphas, n_alphas, eps, rule, n_jobs, workers, cv_tol, progress, random_state, relax
        As in `GroupLassoCV`.
    ridge, q, tol, max_iter, positive, mix, penalty, gamma
        As in `solve`.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> X = np.sin(np.outer(np.arange(200), [1, 2, 3, 4, 5]))
    >>> outcomes = np.column_stack([np.exp(X @ [-1, -1, 0, 0, 1]), np.arange(200) % 5 > 0])
    >>> ss.GroupLassoCoxCV(2, rule="1se").fit(X[:, :4], outcomes).selected_groups_
    [0]
    """

    _runner = CoxRunner

    def _scorer(self) -> Scorer | None:
        if not isinstance(self.scoring, str):
            return super()._scorer()
        choice(self.scoring, "scoring, if it is not a function,", CRITERIA)
        return None

    def _splits(self, X: ArrayLike, y: Labels, metadata: Metadata) -> list[Split]:
        events = survival(y).events.astype(np.int64)
        cv = self.cv
        if cv is None and "groups" not in metadata:  # a fold needs an event, but no censored row
            cv = int(np.clip(events.sum(), 2, DEFAULT_FOLDS))
        return draw_splits(cv, X, events, True, metadata, self.random_state)

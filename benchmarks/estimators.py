"""The adapters of each library's estimators, called as its users call them: one fit, a best subset, cross-validation.

The first two kinds are adapters like those of `peers`, but only ever run at the library's default tolerance. One of
cross-validation answers with the alpha that it chose. Its grid ends at `eps` times alpha_max; None is its own grid.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

import peers
import structsparse as ss
from harness import SelfTimed
from peers import Adapter, Answer, Tolerance, given
from r_session import SESSION, Limits, family
from workloads import Matrix, Workload

if TYPE_CHECKING:
    from pandas import DataFrame
    from sklearn.base import BaseEstimator

Choice = Callable[[], float]
CrossValidator = Callable[[Workload, float | None], Choice | SelfTimed]

INTERCEPT_SCALING = 100  # liblinear penalises its intercept, by the inverse of this


def _as_held(work: Workload) -> "Matrix | DataFrame":
    return work.X if work.table is None else work.table


def _fitted(model: "BaseEstimator", work: Workload) -> Answer:
    model.fit(_as_held(work), work.y)
    return lambda: (model.coef_, np.ravel(model.intercept_))


def _chosen(model: "BaseEstimator", work: Workload) -> Choice:
    model.fit(_as_held(work), work.outcomes())
    return lambda: model.alpha_


def structsparse_fit(work: Workload, alphas: np.ndarray, tol: Tolerance) -> Answer:
    """It standardises, which leaves the problem as it is because the columns have variance 1."""
    estimator = ss.GroupLasso if work.loss == "squared" else ss.GroupLassoClassifier
    return _fitted(estimator(alpha=alphas[0]), work)


def sklearn_fit(work: Workload, alphas: np.ndarray, tol: Tolerance) -> Answer:
    from sklearn.linear_model import Lasso, LogisticRegression

    if work.loss == "squared":
        return _fitted(Lasso(alphas[0]), work)
    options = {"l1_ratio": 1, "solver": "liblinear", "intercept_scaling": INTERCEPT_SCALING, "random_state": 0}
    return _fitted(LogisticRegression(C=1 / (alphas[0] * len(work.y)), **options), work)


def best_subset(work: Workload, max_iter: int | None = None) -> ss.Fit:
    return ss.solve(**work.arguments(), max_groups=work.max_groups, **given(max_iter=max_iter))


def structsparse_subset(work: Workload, alphas: np.ndarray, tol: Tolerance) -> Answer:
    fit = best_subset(work)
    return lambda: (fit.coef, np.ravel(fit.intercept))


def abess(work: Workload, alphas: np.ndarray, tol: Tolerance) -> Answer:
    from abess import LinearRegression, LogisticRegression

    estimator = LinearRegression if work.loss == "squared" else LogisticRegression
    return _fitted(estimator(support_size=[work.max_groups], group=work.labels), work)


def structsparse_cv(work: Workload, eps: float | None, workers: int | None = None) -> Choice:
    """Each column of a table is a group. Otherwise the workload's structure has its own weights."""
    estimator = {"squared": ss.GroupLassoCV, "cox": ss.GroupLassoCoxCV}.get(work.loss, ss.GroupLassoClassifierCV)
    groups = work.structure() if work.table is None else None
    options = {"standardize": work.standardize, "penalty": work.penalty, **given(eps=eps, workers=workers)}
    return _chosen(estimator(groups, **options), work)


def adelie_cv(work: Workload, eps: float | None) -> Choice:
    """Its own grid stops at alpha_max / 10. The others end with a fit on all the rows, so that is added here."""
    import adelie as ad

    X, glm = peers.adelie_data(work)
    options = {"groups": work.starts[:-1], "progress_bar": False}
    search = ad.cv_grpnet(X, glm, seed=0, **options, **given(min_ratio=eps))
    alphas = search.lmdas[: search.best_idx + 1]
    ad.grpnet(X, glm, lmda_path=alphas, early_exit=False, **options)
    return lambda: alphas[-1]


def glmnet_cv(work: Workload, eps: float | None, limits: Limits | None = None) -> SelfTimed:
    """It standardises, and stops any grid early. On a table with factors it fits the Lasso to their indicators."""
    seconds, values = SESSION.run("glmnet_cv", work, limits, {"lambda.min.ratio": eps})
    return SelfTimed(seconds, lambda: values[0])


def grpreg_cv(work: Workload, eps: float | None, limits: Limits | None = None) -> SelfTimed:
    """It makes its groups orthonormal."""
    seconds, values = SESSION.run("grpreg_cv", work, limits, {"lambda.min": eps})
    return SelfTimed(seconds, lambda: values[0])


def sklearn_cv(work: Workload, eps: float | None) -> Choice:
    """Its own grid goes down to alpha_max / 1000."""
    from sklearn.linear_model import LassoCV

    return _chosen(LassoCV(**given(eps=eps)), work)


def celer_cv(work: Workload, eps: float | None) -> Choice:
    """Its groups have weight 1. celer 0.7.4 fails here with scikit-learn 1.9, and works with 1.6."""
    from celer import GroupLassoCV, LassoCV

    grid = given(eps=eps)
    return _chosen(LassoCV(**grid) if work.is_lasso else GroupLassoCV(work.sizes.tolist(), **grid), work)


FITTERS: list[Adapter] = [peers.glmnet, sklearn_fit]


def cross_validators(work: Workload) -> list[CrossValidator]:
    squared = family(work) == "gaussian"
    applies = {
        glmnet_cv: work.is_lasso or work.table is not None,
        grpreg_cv: work.standardize and not work.is_lasso,
        adelie_cv: not work.standardize,
        sklearn_cv: squared and work.is_lasso,
        celer_cv: squared and not work.standardize,
    }
    return [adapter for adapter, wanted in applies.items() if wanted]

"""Estimators that choose alpha by cross-validation over warm-started paths."""

import copy
from typing import Any, Self

import numpy as np
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils.parallel import Parallel, delayed

from .._base.checks import Floats, choice, positive, warn
from ..solvers import Fit, Path, alpha_max
from ..solvers.api import MAX_ITER, checked_alphas, grid
from ..solvers.gram.root import compressed_if_faster
from ..solvers.problem import Problem
from .base import Classification, ConvergenceWarning, Regression
from .linear import TOL, OnGroups


class _CrossValidated(OnGroups):
    def __init__(
        self,
        groups: Any = None,
        *,
        alphas: Any = None,
        n_alphas: int = 100,
        eps: float = 1e-2,
        cv: Any = None,
        scoring: Any = None,
        rule: str = "best",
        n_jobs: int | None = None,
        weights: Any = None,
        uncovered: str = "error",
        ridge: float = 0.0,
        q: float = 1,
        fit_intercept: bool = True,
        standardize: bool = False,
        tol: float = TOL,
        cv_tol: float = 1e-6,
        max_iter: int = MAX_ITER,
    ) -> None:
        self.groups, self.alphas, self.n_alphas, self.eps = groups, alphas, n_alphas, eps
        self.cv, self.scoring, self.rule, self.n_jobs = cv, scoring, rule, n_jobs
        self.weights, self.uncovered, self.ridge, self.q = weights, uncovered, ridge, q
        self.fit_intercept, self.standardize = fit_intercept, standardize
        self.tol, self.cv_tol, self.max_iter = tol, cv_tol, max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None, row_groups: Any = None) -> Self:
        """Choose alpha, then fit on all rows. `row_groups` goes to a splitter such as GroupKFold."""
        choice(self.rule, "rule", ("best", "1se"))
        positive(self.cv_tol, "cv_tol")
        X, y, sample_weight, targets = self._prepare(X, y, sample_weight)
        if self.alphas is None:
            largest = max(alpha_max(X, target, self.structure_, **self._options(sample_weight)) for target in targets)
            self.alphas_ = grid(largest or 1.0, self.n_alphas, self.eps)
        else:
            self.alphas_ = np.sort(checked_alphas(self.alphas))[::-1]
        worker = copy.copy(self)
        worker.cv = None  # it may be a generator, which cannot be sent to a process
        folds = Parallel(self.n_jobs)(
            delayed(worker._fold)(X, y, sample_weight, number, *rows)
            for number, rows in enumerate(self._splits(X, y, row_groups))
        )
        if not folds:
            raise ValueError("cv gave no splits")
        self.cv_scores_, self.cv_converged_ = (np.array([fold[k] for fold in folds]) for k in (0, 1))
        for number, (_, _, message) in enumerate(folds):
            if message:
                warn(f"in fold {number}, {message}", ConvergenceWarning)
        return self._solve(X, targets, sample_weight, float(self.alphas_[self._chosen()]))

    def _splits(self, X: Any, y: Any, row_groups: Any) -> Any:
        classifies, cv = self._loss == "logistic", self.cv
        if cv is None and classifies:
            cv = int(np.clip(np.unique(y, return_counts=True)[1].min(), 2, 5))
        splitter = check_cv(cv, y, classifier=classifies)
        if row_groups is None and "Group" in type(splitter).__name__:
            raise ValueError(f"{type(splitter).__name__} needs fit(X, y, row_groups=...); groups= is for the columns")
        if row_groups is not None and len(row_groups) != len(y):
            raise ValueError(f"row_groups must have one entry per row of X ({len(y)}), got {len(row_groups)}")
        return splitter.split(X, y, row_groups)

    def _fold(self, X: Any, y: Any, weights: Any, number: int, train: Any, test: Any) -> tuple[Floats, Any, str | None]:
        """Each alpha's score and whether it converged, and the message if one did not."""
        train_weights, test_weights = (None, None) if weights is None else (weights[train], weights[test])
        paths, message, rows = [], None, X[train]
        for target in self._targets(y[train], None, fitting=False):
            try:
                problem = Problem(rows, target, self.structure_, **self._options(train_weights))
            except ValueError as error:
                raise ValueError(f"the training rows of fold {number} cannot be fitted: {error}") from error
            problem = compressed_if_faster(problem, self.alphas_, self.cv_tol)
            paths.append(problem.fits(self.alphas_.tolist(), self.cv_tol, self.max_iter, duals=False))
            message = message or problem.failure(paths[-1], self.cv_tol, self.max_iter)
        converged = np.all([[fit.converged for fit in fits] for fits in paths], axis=0)
        if test_weights is not None and not test_weights.any():
            return np.full(len(self.alphas_), np.nan), converged, message
        return self._score(paths, X[test], y[test], test_weights), converged, message

    def _score(self, paths: list[list[Fit]], X: Any, y: Any, weights: Any) -> Floats:
        if self.scoring is None:
            scores = np.stack([Path(tuple(fits)).decision_function(X) for fits in paths], -1)
            return np.average(self._default_scores(scores, y), axis=0, weights=weights)
        model, scorer = copy.copy(self), check_scoring(self, self.scoring)
        if self._names is not None:
            del model.feature_names_in_  # the scorer gets arrays
        extra = {} if weights is None else {"sample_weight": weights}
        return np.array([scorer(model._adopt(list(fits)), X, y, **extra) for fits in zip(*paths, strict=True)])

    def _chosen(self) -> int:
        scores = self.cv_scores_[~np.isnan(self.cv_scores_).all(1)]
        if not len(scores) or not np.isfinite(scores).all(0).any():
            raise ValueError("scoring gave no finite score across the folds, at any alpha")
        if len(scores) < len(self.cv_scores_):
            warn(f"{len(self.cv_scores_) - len(scores)} of the folds could not be scored, and are left out")
        self.cv_mean_ = scores.mean(0)
        self.cv_stderr_ = scores.std(0) / np.sqrt(max(len(scores) - 1, 1))
        best = int(np.nanargmax(self.cv_mean_))
        self.best_alpha_ = float(self.alphas_[best])
        return (
            best
            if self.rule == "best"
            else int(np.argmax(self.cv_mean_ >= self.cv_mean_[best] - self.cv_stderr_[best]))
        )


class GroupLassoCV(Regression, _CrossValidated):
    """`GroupLasso` with alpha chosen by cross-validation.

    Parameters
    ----------
    alphas, n_alphas, eps : as in `path`.
    cv : a number of folds (5), a splitter, or a list of splits. Row groups go to `fit`, as `row_groups`.
    scoring : a scikit-learn scorer or its name. The default is minus the mean squared error.
    rule : "best", or "1se" for the largest alpha within one standard error of the best score.
    n_jobs : folds run through joblib.
    cv_tol : the duality gap in the folds; `tol` is that of the final fit.

    Attributes
    ----------
    alphas_, alpha_, best_alpha_ : the decreasing grid, the value used, and the one that scored best.
    cv_scores_, cv_converged_ : (folds, alphas). A fold that did not converge also warns.
    cv_mean_, cv_stderr_ : the scores' mean and its standard error.
    """


class GroupLassoClassifierCV(Classification, _CrossValidated):
    """`GroupLassoClassifier` with alpha chosen as in `GroupLassoCV`; the default score is minus the log loss.

    The default folds are stratified, and fewer than 5 if a class has fewer rows. More than two classes
    are fitted **one against the rest**, with one alpha for all.
    """

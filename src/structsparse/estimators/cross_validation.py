"""Estimators that choose alpha by cross-validation over warm-started paths."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import NDArray
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils.parallel import Parallel, delayed

from .._base.checks import Floats, Indices, choice, is_sparse, positive, warn
from .._base.threads import ordered_map, spans
from ..solvers import Fit, Path
from ..solvers.api import checked_alphas, grid
from ..solvers.folds import Folds
from ..solvers.options import MAX_ITER
from .base import Classification, ConvergenceWarning, Regression
from .linear import TOL, OnGroups

SCORED_AT_ONCE = 2**18  # rows times alphas times targets
Split = tuple[Indices, Indices]
# Each alpha's score and whether it converged, and the message if one did not.
Outcome = tuple[Floats, NDArray[np.bool_], str | None]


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
        workers: int = 1,
    ) -> None:
        self.groups, self.alphas, self.n_alphas, self.eps = groups, alphas, n_alphas, eps
        self.cv, self.scoring, self.rule, self.n_jobs = cv, scoring, rule, n_jobs
        self.weights, self.uncovered, self.ridge, self.q = weights, uncovered, ridge, q
        self.fit_intercept, self.standardize = fit_intercept, standardize
        self.tol, self.cv_tol, self.max_iter = tol, cv_tol, max_iter
        self.workers = workers

    def fit(self, X: Any, y: Any, sample_weight: Any = None, row_groups: Any = None) -> Self:
        """Choose alpha, then fit on all rows. `row_groups` goes to a splitter such as GroupKFold."""
        choice(self.rule, "rule", ("best", "1se"))
        positive(self.cv_tol, "cv_tol")
        X, y, sample_weight, targets = self._prepare(X, y, sample_weight)
        options = replace(self._options(), tol=self.cv_tol, duals=False)
        steps = (
            grid(1.0, self.n_alphas, self.eps) if self.alphas is None else np.sort(checked_alphas(self.alphas))[::-1]
        )
        problems = [Folds(X, target, self.structure_, sample_weight, options, len(steps)) for target in targets]
        largest = max(problem.alpha_max for problem in problems) if self.alphas is None else 1.0
        self.alphas_ = steps * (largest or 1.0)
        folds = self._run_folds(problems, y, self._splits(X, y, row_groups), options.workers)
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

    def _run_folds(self, problems: list[Folds], y: Any, splits: Iterable[Split], workers: int) -> list[Outcome]:
        worker = copy.copy(self)
        worker.cv = None  # it may be a generator, which cannot be sent to a process
        if workers == 1 or effective_n_jobs(self.n_jobs) > 1:
            return Parallel(self.n_jobs)(
                delayed(worker._fold)(problems, y, *task, workers) for task in enumerate(splits)
            )
        # Threads take a fold each, and share the folds that are left over.
        tasks = list(enumerate(splits))
        spare = len(tasks) % workers
        whole = ordered_map(lambda task: worker._fold(problems, y, *task, 1), tasks[: len(tasks) - spare], workers)
        shared = ordered_map(
            lambda task: worker._fold(problems, y, *task, workers // spare), tasks[len(tasks) - spare :], max(spare, 1)
        )
        return [*whole, *shared]

    def _fold(self, problems: list[Folds], y: Any, number: int, split: Split, workers: int) -> Outcome:
        train, test = (np.arange(len(y))[rows] for rows in split)
        paths = []
        message = None
        for problem in problems:
            try:
                fitter = problem.fitter_on(train, workers)
            except ValueError as error:
                raise ValueError(f"the training rows of fold {number} cannot be fitted: {error}") from error
            fitter.column_names = self._names
            paths.append(fitter.fits(self.alphas_))
            message = message or fitter.failure(paths[-1])
            del fitter  # and its cache, before the next one's
        converged = np.all([[fit.converged for fit in fits] for fits in paths], axis=0)
        X, weights = problems[0].X, problems[0].weights
        if weights is not None and not weights[test].any():
            return np.full(len(self.alphas_), np.nan), converged, message
        if self.scoring is None:
            return self._default_score(paths, X, y, weights, test), converged, message
        return self._score(paths, X[test], y[test], None if weights is None else weights[test]), converged, message

    def _default_score(self, paths: list[list[Fit]], X: Any, y: Any, weights: Any, test: Indices) -> Floats:
        """A few rows at a time, since their scores for every alpha and target may be far larger than X."""
        models = [Path(tuple(fits)) for fits in paths]
        width = X.nnz // X.shape[0] if is_sparse(X) else X.shape[1]
        shares = np.ones(len(test)) if weights is None else weights[test]
        total = np.zeros(len(self.alphas_))
        for span in spans(len(test), SCORED_AT_ONCE // max(len(paths) * len(total), width // 8)):
            rows = X[test[span]]
            scores = np.stack([model.decision_function(rows) for model in models], -1)
            total += shares[span] @ self._default_scores(scores, y[test[span]])
        return total / shares.sum()

    def _score(self, paths: list[list[Fit]], X: Any, y: Any, weights: Any) -> Floats:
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
    n_jobs, workers : folds run through joblib, or else on so many threads; the scores are the same.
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

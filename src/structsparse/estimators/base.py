"""What the estimators share: one solver problem per target, and the two kinds of target."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_expit, log_softmax
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from .._base import checks
from .._base.alignment import is_shuffled, warn_of_row_order
from .._base.checks import Floats, choice, nonnegative, number, some, warn
from .._base.tables import Names, column_names, row_labels
from ..solvers import Fit, noise_alpha
from ..solvers.options import Options, normalized_weights
from ..solvers.route import fitter_for
from ..structures import Structure
from . import precomputed
from .inputs import ARRAYS, are_text, as_matrix, as_targets, gathered, new_matrix


class ConvergenceWarning(checks.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Caught by a filter for either library's class."""


class Penalized(BaseEstimator):
    """Fitted attributes: `coef_`, `intercept_`, `alpha_`, `structure_`, `selected_groups_` (names),
    `group_norms_`, `dual_gap_`, `n_iter_`, and `fits_`, which holds one `Fit` per target."""

    _loss: str
    workers = 1  # for estimators that were pickled without it
    _kernels_last = False  # whether precomputed kernels were fitted as (n, n, m)
    _table_labels: Names | None = None  # of the columns that were fitted, which need not be text

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.pairwise = self._precomputed
        tags.input_tags.two_d_array = tags.input_tags.sparse = not self._precomputed
        return tags

    @property
    def _precomputed(self) -> bool:
        raise NotImplementedError

    @contextmanager
    def _refitting(self) -> Iterator[None]:
        """A fit that fails, for whatever reason, leaves the estimator as it was."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _structure(self) -> Structure:
        raise NotImplementedError

    def _targets(self, y: Any, sample_weight: Any, fitting: bool = True) -> list[Any]:
        raise NotImplementedError

    def _validated(self, X: Any, y: Any) -> tuple[Any, Any]:
        y = as_targets(y)
        if self._precomputed:
            for name in ("n_features_in_", "feature_names_in_", "_table_labels"):  # of an earlier fit
                self.__dict__.pop(name, None)
            self._kernels_last = precomputed.has_kernels_last(X)
            return precomputed.kernels_first(X, self._kernels_last), column_or_1d(y, warn=True)
        self._table_labels = column_names(X)
        X, y = validate_data(self, as_matrix(X), y, y_numeric=self._loss == "squared", **ARRAYS)
        if are_text(self._table_labels):
            self.feature_names_in_ = np.array(self._table_labels, object)
        return X, y

    def _new_rows(self, X: Any) -> Any:
        if precomputed.is_precomputed(self.structure_):
            kernels, n = self.fits_[0].coef.shape
            return precomputed.new_rows(X, kernels, n, self._kernels_last)
        fitted = self._column_labels
        if fitted is None and is_shuffled(column_names(X), known := self.structure_._known_names()):
            fitted = known  # a model that was fitted on an array has the columns that its structure names
        return new_matrix(self, X, fitted)

    @property
    def _names(self) -> tuple[str, ...] | None:
        return tuple(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None

    @property
    def _column_labels(self) -> Names | None:
        return self._names or self._table_labels

    def _model_options(self) -> dict[str, Any]:
        """Those of `alpha_max`."""
        names = "fit_intercept", "ridge", "standardize", "q", "workers"
        return {"loss": self._loss} | {name: getattr(self, name) for name in names if hasattr(self, name)}

    def _options(self) -> Options:
        return Options(**self._model_options(), tol=self.tol, max_iter=self.max_iter)

    def _prepare(self, X: Any, y: Any, sample_weight: Any, **per_row: object) -> tuple[Any, Any, Any, list[Any]]:
        self._options()
        X, y = gathered(X, "X"), gathered(y, "y")
        warn_of_row_order(row_labels(X), y=y, sample_weight=sample_weight, **per_row)
        X, y = self._validated(X, y)
        if isinstance(sample_weight, int | float):
            sample_weight = np.full(len(y), sample_weight)
        sample_weight = normalized_weights(sample_weight, len(y))
        self.structure_ = self._structure()
        return X, y, sample_weight, self._targets(y, sample_weight)

    def _solve(self, X: Any, targets: list[Any], sample_weight: Any, alpha: float, starts: Sequence[Fit] = ()) -> Self:
        fits: list[Fit] = []
        for index, target in enumerate(targets):
            fitter = fitter_for(X, target, self.structure_, sample_weight, self._options())
            fitter.column_names = self._names
            if len(starts) == len(targets) and starts[index].coef.shape == fitter.coef_shape:
                fitter.start_from(starts[index])
            fits += fitter.fits(np.array([alpha]))
            if message := fitter.failure(fits[-1:]):
                warn(self._about(index, len(targets)) + message, ConvergenceWarning)
        return self._adopt(fits)

    def _about(self, target: int, targets: int) -> str:
        """The start of a message on one of the targets."""
        return f"for class {some(self.classes_[[target]])} against the rest, " if targets > 1 else ""

    def _adopt(self, fits: list[Fit]) -> Self:
        self.fits_, self.alpha_ = fits, fits[0].alpha
        single = self._loss == "squared"
        self.coef_ = fits[0].coef.copy() if single else np.array([fit.coef for fit in fits])
        self.intercept_ = fits[0].intercept if single else np.array([fit.intercept for fit in fits])
        self.group_norms_ = np.hypot.reduce([fit.group_norms for fit in fits])
        self.selected_groups_ = self.structure_._operator_names(np.flatnonzero(self.group_norms_), self._names)
        self.dual_gap_ = max(fit.gap for fit in fits)
        self.n_iter_ = max(1, *(fit.n_iter for fit in fits))
        return self

    def _scores(self, X: Any) -> Floats:
        """One column per target."""
        check_is_fitted(self, "fits_")
        X = self._new_rows(X)
        if self.fits_[0].coef.ndim == 1:
            return X @ np.atleast_2d(self.coef_).T + self.intercept_
        return np.column_stack([fit.decision_function(X) for fit in self.fits_])


class FixedPenalty(Penalized):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Minimise the mean loss plus `alpha` times the norm."""
        if self.warm_start not in (False, True, None):
            raise TypeError(f"warm_start must be True or False, got {self.warm_start!r}")
        if from_noise := isinstance(self.alpha, str):
            choice(self.alpha, "alpha, if it is not a number,", ["noise"])
            number(self.noise_level, "noise_level", 1e-4, 1)
        else:
            alpha = nonnegative(self.alpha, "alpha")
        starts = getattr(self, "fits_", ()) if self.warm_start else ()
        with self._refitting():
            X, y, sample_weight, targets = self._prepare(X, y, sample_weight)
            if from_noise:
                alpha = self._noise_alpha(X, targets, sample_weight)
            return self._solve(X, targets, sample_weight, alpha, starts)

    def _noise_alpha(self, X: Any, targets: list[Any], sample_weight: Floats | None) -> float:
        # With several targets, each takes its share of the level, and the largest penalty serves all.
        options = {
            "level": self.noise_level / len(targets),
            "rng": check_random_state(None) if self.random_state is None else self.random_state,
            "sample_weight": sample_weight,
            **self._model_options(),
        }
        return max(noise_alpha(X, target, self.structure_, **options) for target in targets)


def _scored(X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None) -> tuple[ArrayLike, ArrayLike | None]:
    warn_of_row_order(row_labels(X), y=y, sample_weight=sample_weight)
    return as_targets(gathered(y, "y")), None if sample_weight is None else gathered(sample_weight, "sample_weight")


class Regression(RegressorMixin):
    _loss = "squared"

    def _targets(self, y: Any, sample_weight: Any, fitting: bool = True) -> list[Any]:
        return [y]

    def _default_scores(self, scores: Floats, y: Any) -> Floats:
        """Minus each row's loss, from scores of shape (rows, alphas, targets)."""
        return -((y[:, None] - scores[:, :, 0]) ** 2)

    def predict(self, X: Any) -> Floats:
        return self._scores(X)[:, 0]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The coefficient of determination."""
        return super().score(X, *_scored(X, y, sample_weight))


class Classification(ClassifierMixin):
    """Logistic loss. More than two classes go one against the rest, and the probabilities are normalised."""

    _loss = "logistic"

    def _targets(self, y: Any, sample_weight: Any, fitting: bool = True) -> list[Any]:
        if fitting:
            check_classification_targets(y)
            self.classes_ = np.unique(y if sample_weight is None else y[sample_weight > 0])
            if len(self.classes_) < 2:
                label = some(self.classes_.tolist())
                raise ValueError(f"y must hold at least two classes of positive weight, got one class: {label}")
        return [y == label for label in self.classes_[int(len(self.classes_) == 2) :]]

    @staticmethod
    def _log_probabilities(scores: Floats) -> Floats:
        both = np.concatenate([-scores, scores], -1) if scores.shape[-1] == 1 else scores
        return log_softmax(log_expit(both), axis=-1)

    def _default_scores(self, scores: Floats, y: Any) -> Floats:
        return np.einsum("iak,ik->ia", self._log_probabilities(scores), y[:, None] == self.classes_)

    def decision_function(self, X: Any) -> Floats:
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Any:
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(1)]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of correct predictions."""
        return super().score(X, *_scored(X, y, sample_weight))

    def predict_log_proba(self, X: Any) -> Floats:
        return self._log_probabilities(self._scores(X))

    def predict_proba(self, X: Any) -> Floats:
        return np.exp(self.predict_log_proba(X))

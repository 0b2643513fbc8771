"""What the estimators share: a checked sample, and one solver problem per target."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple, Self, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import exceptions
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d

from .. import limits
from .._base import checks
from .._base.alignment import is_shuffled
from .._base.checks import Floats, choice, nonnegative, nonnegative_vector, number, warn
from .._base.factors import Coding
from .._base.frames import Names, column_names, require_same_row_order, row_labels
from .._base.stored import Stored, changed
from .._base.types import MatrixLike, Seed
from .._matrix.data import Data
from ..fitting import Fit, Summary
from ..fitting.api import alpha_from_noise
from ..fitting.criteria import CRITERIA
from ..fitting.defaults import adapted_options, naming_columns, refuse_survival_table, require_even_responses
from ..fitting.fitter import Fitter
from ..fitting.intervals import RowOptions
from ..fitting.prepare import Call, prepare
from ..fitting.refit import on_selected
from ..fitting.setting import Setting
from ..fitting.summary import summarize
from ..losses import BaseLoss
from ..losses.base import Labels, checked_offset, row_weights
from ..solvers.options import Options, normalized_weights
from ..structures import L1, Euclidean, Structure
from ..structures.grouping import Grouping
from . import precomputed
from .alpha_grid import N_ALPHAS
from .by_criterion import alphas_down_to_best
from .inputs import aligned, are_text, as_matrix, as_targets, new_matrix, refuse_unrouted_offset, validated_sample
from .parameters import AlphaParameters
from .typed import BaseEstimator

if TYPE_CHECKING:
    from .formula.coding import Formula

OPTIONS = [field.name for field in fields(Options) if field.name not in ("loss", "progress", "duals")]
OFFSET_REQUEST = {"offset": True}
NO_OFFSET = (
    "the model was fitted with an offset, so it needs offset= to predict or score; pass offset=0 for none. "
    "In GridSearchCV, cross_val_score or a Pipeline, call sklearn.set_config(enable_metadata_routing=True), leave "
    "scoring=None, and write search.fit(X, y, offset=...), cross_val_score(..., params={'offset': ...}) or "
    "pipeline.predict(X, offset=...). scikit-learn's own scorers pass no offset on, except within the CV estimators"
)


class ConvergenceWarning(checks.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Caught by a filter for either library's class."""


class FitArguments(NamedTuple):
    """The arguments of `fit`, checked. `weights` are those of the loss, which include the classes'."""

    X: ArrayLike
    y: Labels
    sample_weight: Floats | None
    weights: Floats | None
    offset: Floats | None
    targets: list[Labels]
    options: Options
    total_weight: float | None = None  # of `sample_weight`, before it was made to sum to 1
    response_names: Names | None = None

    def calls(self, structure: Structure) -> Iterator[Call]:
        """One for each target."""
        whole = self.offset is None or len(self.targets) == 1
        for index, target in enumerate(self.targets):
            offset = self.offset if whole else np.asarray(self.offset)[:, index]
            yield Call(self.X, target, structure, self.weights, self.options, offset)


class Penalized(Stored, BaseEstimator):
    """Fitted attributes: `coef_`, `intercept_`, `alpha_`, `structure_`, `selected_groups_` (names),
    `group_norms_`, `dual_gap_`, `n_iter_`, and `fits_`, which holds one `Fit` per target."""

    coef_: Floats
    intercept_: float | Floats
    alpha_: float
    selected_groups_: list[Hashable]
    group_norms_: Floats
    dual_gap_: float
    n_iter_: int
    fits_: list[Fit]
    structure_: Structure
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]

    # With metadata routing enabled, these methods get the offset without being told to ask for it.
    __metadata_request__fit = __metadata_request__predict = __metadata_request__score = OFFSET_REQUEST

    _fold_offset: Floats | None = None  # of the rows that a scorer will ask about, since it passes none
    _kernels_last = False  # whether precomputed kernels were fitted as (n, n, m)
    _table_labels: Names | None = None  # of the columns that were fitted, which need not be text
    _coding: Coding | None = None  # of a table with factors, or by a formula
    relax: float | None = None  # the kernel estimators lack this parameter

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.pairwise = self._precomputed
        tags.input_tags.two_d_array = tags.input_tags.sparse = not self._precomputed
        return tags

    @property
    def _precomputed(self) -> bool:
        raise NotImplementedError

    def _spans_outputs(self, structure: object) -> bool:
        """Whether this structure, or the one that it describes, takes several responses or classes in one fit."""
        return False

    @contextmanager
    def _refitting(self) -> Iterator[None]:
        """A fit that fails, for whatever reason, leaves the estimator as it was."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    @property
    def _formula(self) -> Formula | None:
        """The coding, if it is by a formula. That class needs the extra, so it is not imported here."""
        return None if type(self._coding) is Coding else cast("Formula | None", self._coding)

    def _coding_of(self, X: object, sample_weight: ArrayLike | None) -> Coding | None:
        return None

    def _structure(self) -> Structure:
        raise NotImplementedError

    def _loss_function(self) -> BaseLoss:
        """The one that the parameters ask for, checked."""
        raise NotImplementedError

    def _targets(self, y: Labels, weights: Floats | None) -> tuple[list[Labels], BaseLoss]:
        """What each fit is given as y, and its loss."""
        return [y], self._loss_function()

    def _score_shape(self, y: Labels, loss: BaseLoss) -> tuple[int, ...]:
        return y.shape

    def _loss_weights(self, y: Labels, sample_weight: Floats | None) -> Floats | None:
        return sample_weight

    def _validated(self, X: ArrayLike, y: ArrayLike) -> tuple[ArrayLike, Labels]:
        y = as_targets(y)
        if self._precomputed:
            return self._kernels(X), column_or_1d(y, warn=True)
        return self._columns(X, y=y, **self._target_checks(y))

    def _target_checks(self, y: ArrayLike) -> dict[str, bool]:
        """For `validate_data`."""
        return {}

    def _kernels(self, X: ArrayLike) -> ArrayLike:
        for name in ("n_features_in_", "feature_names_in_", "_table_labels", "_coding"):  # of an earlier fit
            self.__dict__.pop(name, None)
        self._kernels_last = precomputed.has_kernels_last(X)
        return precomputed.kernels_first(X, self._kernels_last)

    def _columns(self, X: ArrayLike, **target: object) -> Any:
        """What `validate_data` returns."""
        self._table_labels = labels = column_names(X)
        validated = validated_sample(self, self._coding.matrix(X) if self._coding else as_matrix(X, labels), target)
        if self._coding:
            self.n_features_in_ = len(labels or ())
        if are_text(self._table_labels):
            self.feature_names_in_ = np.array(self._table_labels, object)
        return validated

    def _new_rows(self, X: Any) -> Any:
        if precomputed.is_precomputed(self.structure_):
            kernels, n = self.fits_[0].coef.shape
            return precomputed.new_rows(X, kernels, n, self._kernels_last)
        if self._coding is not None:
            return self._coding.matrix(X)
        fitted = self._column_labels
        if fitted is None and is_shuffled(column_names(X), known := self.structure_._known_names()):
            fitted = known  # a model that was fitted on an array has the columns that its structure names
        return new_matrix(self, X, fitted)

    @property
    def _column_labels(self) -> Names | None:
        """Of the table that the user gave. A stored estimator may have only scikit-learn's names."""
        return tuple(self.feature_names_in_.tolist()) if hasattr(self, "feature_names_in_") else self._table_labels

    @property
    def _matrix_labels(self) -> Names | None:
        """Of the matrix that is fitted."""
        return self._column_labels if self._coding is None else self._coding.names

    def _forget_table(self) -> None:
        """For the model of a fold, whose scorer gets rows of the matrix."""
        self.__dict__.pop("feature_names_in_", None)
        if self._coding is not None:
            self.n_features_in_ = len(self._coding.names)
            self._coding = self._table_labels = None

    def _options(self) -> Options:
        return Options(self._loss_function(), **{name: getattr(self, name) for name in OPTIONS if hasattr(self, name)})

    def _prepare(self, X: Any, y: Any, sample_weight: Any, offset: ArrayLike | None) -> FitArguments:
        options = self._options()
        X, y, sample_weight, offset = aligned(X=X, y=y, sample_weight=sample_weight, offset=offset)
        if offset is not None:
            refuse_unrouted_offset()
        if options.loss_function.kind == "numbers":
            refuse_survival_table(y, "use GroupLassoCox or GroupLassoCoxCV")
        response_names = column_names(y)
        self._coding = self._coding_of(X, None if isinstance(sample_weight, int | float) else sample_weight)
        X, y = self._validated(X, y)
        if isinstance(sample_weight, int | float):
            sample_weight = np.full(len(y), sample_weight)
        total = None
        if sample_weight is not None:
            with np.errstate(over="ignore"):
                total = float(nonnegative_vector(sample_weight, "sample_weight", len(y)).sum())
        sample_weight = normalized_weights(sample_weight, len(y))
        self.structure_ = self._structure()
        if self.relax is not None:
            number(self.relax, "relax", 0, 1, "[]")
            if not isinstance(self.structure_, L1 | Grouping | Euclidean):
                name = type(self.structure_).__name__
                raise ValueError(f"relax needs L1, Euclidean or a structure of groups, not {name}")
        weights = self._loss_weights(y, sample_weight)
        targets, loss = self._targets(y, weights)
        options = changed(options, loss=loss)
        if offset is not None:
            offset = checked_offset(offset, self._score_shape(y, loss))
        if options.standardize is True and y.ndim == 2:
            require_even_responses(y, offset, weights, response_names)
        width = getattr(self, "n_features_in_", 0)  # precomputed kernels have no columns
        if self._formula:
            options = changed(options, positive=self._formula.positive(options.positive))
        options = adapted_options(options, self.structure_, self._coding, width, self._column_labels)
        return FitArguments(
            X, y, sample_weight, weights, offset, targets, options, total, response_names if y.ndim == 2 else None
        )

    def _fitter(self, call: Call, sample: FitArguments, fits: int, least_alpha: float = 0.0) -> Fitter:
        prepared = prepare(call, fits, least_alpha)
        fitter = Fitter(changed(prepared, setting=self._in_user_terms(prepared.setting, sample)))
        fitter.column_names = self._matrix_labels
        return fitter

    def _fits(
        self, sample: FitArguments, alphas: Floats, starts: Sequence[Fit], is_relaxed: bool = False
    ) -> Iterator[tuple[Fit, str | None]]:
        """Each target's fit at the last of `alphas`, by way of the others; and why it did not converge, if so."""
        # Beside a search for alpha, what `df` needs costs little.
        work = limits.PATH_LENGTH if isinstance(getattr(self, "alpha", "cv"), str) else 1
        for index, call in enumerate(sample.calls(self.structure_)):
            if is_relaxed:
                call = call._replace(structure=on_selected(starts[index]))
            fitter = self._fitter(call, sample, 1, 0.0 if starts else float(alphas[-1]))
            if len(starts) == len(sample.targets) and starts[index].coef.shape == fitter.coef_shape:
                fitter.start_from(starts[index])
            if len(alphas) > 1:
                fitter.solver.path(alphas[:-1], sample.options.tol, sample.options.max_iter, False)
            found = fitter.readable(fitter.fits(alphas[-1:]), work)
            if is_relaxed:  # certificates rely on the structure that was chosen before the data was seen
                found.setting = changed(found.setting, structure=starts[index].structure, selector=found.setting.facts)
            yield found[0], fitter.failure(found)

    def _solve(
        self, sample: FitArguments, alphas: Floats, starts: Sequence[Fit] = (), is_relaxed: bool = False
    ) -> Self:
        fits, failures = zip(*self._fits(sample, alphas, starts, is_relaxed), strict=True)
        for index, failure in enumerate(failures):
            if failure:
                warn(self._about(index, len(fits)) + failure, ConvergenceWarning)
        return self._adopt(list(fits))

    def _relaxed(self, sample: FitArguments) -> Self:
        """`alpha_` stays the one that selected the groups."""
        if self.relax is not None:
            alpha = self.alpha_
            self._solve(sample, np.array([self.relax * alpha]), self.fits_, is_relaxed=True).alpha_ = alpha
        return self

    def _in_user_terms(self, setting: Setting, sample: FitArguments) -> Setting:
        """The solver saw neither the factors, the responses' names nor the size of the weights."""
        facts = setting.facts and changed(setting.facts, weight=sample.total_weight or float(len(sample.y)))
        return changed(setting, facts=facts, coding=self._coding, response_names=sample.response_names)

    def intervals(self, X: MatrixLike, y: ArrayLike, level: float = 0.95, **options: Unpack[RowOptions]) -> Floats:
        """`Fit.intervals`, for alpha=0 or a `refit` on other rows.

        A level's limits are for its difference from the reference level, as in `summary`, and not for its `coef_`.
        """
        check_is_fitted(self, "fits_")
        sample = copy.copy(self)._prepare(X, y, options.get("sample_weight"), options.get("offset"))
        table = sample.X if self._coding is None else X
        require_same_row_order(row_labels(X), row_groups=options.get("row_groups"))
        weights = row_weights(sample.weights, len(sample.y)) * (sample.total_weight or len(sample.y))
        found = [
            fit.intervals(table, call.y, level, **options | {"sample_weight": weights, "offset": call.offset})
            for fit, call in zip(self.fits_, sample.calls(self.structure_), strict=True)
        ]
        return np.reshape(found, (*self.coef_.shape, 2))

    def summary(
        self, X: MatrixLike | None = None, y: ArrayLike = (), level: float = 0.95, **options: Unpack[RowOptions]
    ) -> Summary:
        """The selected groups and their coefficients, by name.

        Parameters
        ----------
        X, y, level, **options
            As for `intervals`, to show the limits.

        Returns
        -------
        Summary
            It prints as a table, renders in a notebook, and has `to_dict`.

        Examples
        --------
        >>> import pandas as pd, structsparse as ss
        >>> table = pd.DataFrame({"arm": ["drug", "placebo"] * 2, "age": [40, 40, 41, 41]})
        >>> summary = ss.GroupLasso(alpha=0.1).fit(table, [5, 1, 5, 1]).summary()
        >>> summary.groups, [term.name for term in summary.terms]
        (('arm',), ['arm[drug]', 'arm[placebo]'])
        """
        check_is_fitted(self, "fits_")
        limits = None if X is None else self.intervals(X, y, level, **options)
        if self._formula:
            return self._formula.summary(self.fits_, getattr(self, "classes_", None), limits, level)
        names = self._matrix_labels or self.structure_._known_names()
        return summarize(self.fits_, names, getattr(self, "classes_", None), limits, level)

    def _about(self, target: int, targets: int) -> str:
        """The start of a message on one of the targets."""
        return ""

    def _adopt(self, fits: list[Fit]) -> Self:
        self.fits_, self.alpha_ = fits, fits[0].alpha
        if fits[0].classes is None or fits[0].setting.outputs:
            self.coef_ = fits[0].coef.copy()
            self.intercept_ = np.array(fits[0].intercept) if fits[0].setting.outputs else fits[0].intercept
        else:
            self.coef_ = np.array([fit.coef for fit in fits])
            self.intercept_ = np.array([fit.intercept for fit in fits])
        self.group_norms_ = reduce(np.hypot, [fit.group_norms for fit in fits])
        self.selected_groups_ = self.structure_._operator_names(self.group_norms_.nonzero()[0], self._matrix_labels)
        if formula := self._formula:
            self.selected_groups_ = [formula.columns[term] for term in formula.selected(self.coef_)]
        self.dual_gap_ = max(fit.gap for fit in fits)
        self.n_iter_ = max(1, *(fit.n_iter for fit in fits))
        return self

    def score(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> float:
        """A regressor's R squared, a classifier's accuracy, or Harrell's concordance within the strata.

        For the Gamma, Tweedie, binomial and negative binomial losses, it is the share of the deviance explained.
        """
        X, y, sample_weight, offset = aligned(X=X, y=y, sample_weight=sample_weight, offset=offset)
        return self._metric(y, self.predict(X, **only_if_given(offset)), sample_weight)

    def predict(self, X: MatrixLike, *, offset: ArrayLike | None = None) -> Labels:
        raise NotImplementedError

    def _metric(self, y: ArrayLike, predictions: Labels, sample_weight: ArrayLike | None) -> float:
        raise NotImplementedError

    def _scores(self, X: MatrixLike, offset: ArrayLike | None = None) -> Floats:
        """One column per target or output."""
        check_is_fitted(self, "fits_")
        first = self.fits_[0]
        if first.setting.has_offset and offset is None and self._fold_offset is None:
            raise ValueError(NO_OFFSET)
        X, offset = aligned(X=X, offset=offset)
        X = self._new_rows(X)
        if first._kernel_norms is None:
            scores = Data(X).times(np.atleast_2d(self.coef_).T) + self.intercept_
        else:
            scores = np.column_stack([fit.decision_function(X, offset=0) for fit in self.fits_])
        if offset is None:
            return self._completed(scores, first.setting, self._fold_offset)
        shape = scores.shape[:1] if scores.shape[1] == 1 else scores.shape
        return self._completed(scores, first.setting, checked_offset(offset, shape).reshape(scores.shape))

    def _completed(self, scores: Floats, setting: Setting, offset: Floats | None) -> Floats:
        """From the scores of fits with this setting to the estimator's. The outputs are the last axis."""
        return scores if offset is None else scores + offset


def only_if_given(offset: ArrayLike | None) -> dict[str, ArrayLike]:
    """A subclass may override a prediction without the offset."""
    return {} if offset is None else {"offset": offset}


class FixedPenalty(AlphaParameters, Penalized):
    noise_level: float
    random_state: Seed

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Minimise the mean loss plus `alpha` times the norm. `offset` is added to the scores."""
        if self.warm_start not in (False, True, None):
            raise TypeError(f"warm_start must be True or False, got {self.warm_start!r}")
        if isinstance(self.alpha, str):
            choice(self.alpha, "alpha, if it is not a number,", ["noise", *CRITERIA])
        else:
            nonnegative(self.alpha, "alpha")
        starts = getattr(self, "fits_", ()) if self.warm_start else ()
        with self._refitting():
            sample = self._prepare(X, y, sample_weight, offset)
            with naming_columns(self._matrix_labels):
                return self._solve(sample, self._alphas(sample), starts)._relaxed(sample)

    def _alphas(self, sample: FitArguments) -> Floats:
        """The one to fit comes last."""
        if not isinstance(self.alpha, str):
            return np.array([self.alpha], float)
        if self.alpha in CRITERIA:
            calls = sample._replace(options=changed(sample.options, duals=False)).calls(self.structure_)
            alphas = alphas_down_to_best([self._fitter(call, sample, N_ALPHAS) for call in calls], self.alpha)
            # A concave penalty has many local minima: the one that was judged lies along the grid.
            return alphas[-1:] if sample.options.penalty == "lasso" else alphas
        rng = check_random_state(None) if self.random_state is None else self.random_state
        # With several targets, each takes its share of the level, and the largest penalty serves all.
        level = number(number(self.noise_level, "noise_level", 1e-4, 1) / len(sample.targets), "level", 1e-4, 1)
        return np.array([max(alpha_from_noise(call, rng, level) for call in sample.calls(self.structure_))])

"""The default models: a sum of terms, one variable each, fitted by the group elastic net."""

from collections.abc import Hashable, Iterator
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from structsparse_ext._scoring import log_losses

from ... import limits
from ..._base.checks import Floats, Indices, format_some, labels, vector
from ..._base.frames import Names
from ..._base.stored import Stored
from ...fitting import Fit, alpha_max
from ...fitting.fitter import Fitter, fit_path, fitter_for
from ...solvers.options import Options
from ...structures import Groups
from .columns import Table
from .summary import AdditiveSummary
from .terms import Cells, Term, learn_terms

MIX = 0.5
ALPHAS = np.geomspace(1, 1e-4, 17)  # of alpha_max
NEGLIGIBLE_ALPHA = 1e-10  # features and y are of order 1, so a smaller alpha_max is rounding
TOL = 1e-4
FOLDS = 5
ENOUGH_VALIDATED = 10_000  # rows, after which the remaining folds are left out
MAX_DENSE_ENTRIES = 2**22  # of a fold's features
MIN_DENSITY = 0.1
PATIENCE = 2  # alphas past the best one, after which a validation loss that has clearly risen ends the search
MIN_RISE = 1.02  # times the least validation loss
MIN_PRUNING_ROWS = 1000  # on fewer, the validation rows cannot tell a weak term from noise


def _design(terms: list[Term], table: Table) -> sparse.csr_array:
    blocks = []
    entries = 0
    for term in terms:
        limits.require(table.n * term.width, limits.DENSE_ENTRIES, f"the size of the features of {term.name!r}")
        blocks.append(sparse.csc_array(term.features(table.column(term.place))))
        entries += blocks[-1].nnz
        limits.require(entries, limits.DENSE_ENTRIES, "the number of nonzero features", "give an estimator")
    return sparse.hstack(blocks, format="csc").tocsr()


def _validation_rows(strata: Indices, groups: Indices) -> Iterator[NDArray[np.bool_]]:
    """The groups are dealt out in turn, stratum by stratum; a group counts for the rarest stratum among its rows.

    The groups of a stratum that lies in one fold always train, so that no fit lacks a class.
    """
    sizes = np.bincount(strata)
    rarest_first = np.argsort(sizes[strata], kind="stable")
    _, firsts, owners = np.unique(groups[rarest_first], return_index=True, return_inverse=True)
    dealt = np.empty(len(firsts), np.int64)
    dealt[np.argsort(strata[rarest_first[firsts]], kind="stable")] = np.arange(len(firsts)) % FOLDS
    for stratum in range(len(sizes)):
        own = owners[strata[rarest_first] == stratum]
        if len(np.unique(dealt[own])) == 1:
            dealt[own] = FOLDS
    folds = np.empty(len(strata), np.int64)
    folds[rarest_first] = dealt[owners]
    for fold in range(FOLDS):
        if (folds == fold).any() and np.count_nonzero(folds < fold) < ENOUGH_VALIDATED:
            yield folds == fold


class Tuning:
    """Chooses the penalty, and then the terms, by the loss on the folds' validation rows."""

    def __init__(
        self, design: sparse.csr_array, widths: list[int], y: Floats | Indices, loss: str, weights: Floats
    ) -> None:
        self.design = design
        self.owners = np.repeat(np.arange(len(widths)), widths)
        self.ends = np.cumsum([0, *widths])
        self.penalties = np.sqrt(widths)
        self.y = y
        self.loss = loss
        self.weights = weights

    def fitter(self, rows: Indices, kept: NDArray[np.bool_] | bool = True) -> Fitter:
        groups = Groups(self.owners, np.where(kept, self.penalties, np.inf))
        options = Options(self.loss, mix=MIX, tol=TOL, duals=False)
        X = self.design[rows]
        # With a score for each class, the solver is several times faster on dense columns.
        is_dense = self.loss == "multinomial" and X.shape[0] * X.shape[1] <= min(MAX_DENSE_ENTRIES, X.nnz / MIN_DENSITY)
        return fitter_for(
            X.toarray("F") if is_dense else X.tocsc(), self.y[rows], groups, self.weights[rows], options, len(ALPHAS)
        )

    def validated(self, folds: list[Indices], alphas: Floats) -> list[Fit]:
        """Each fold's fit at the best alpha. The smallest alphas cost the most, so it ends once they overfit."""
        fitters = [self.fitter(np.delete(np.arange(len(self.y)), rows)) for rows in folds]
        held = [(self.design[rows], rows) for rows in folds]
        steps = []
        totals = []
        for alpha in alphas[:, None]:
            steps.append([fit_path(fitter, alpha)[0] for fitter in fitters])
            scored = zip(steps[-1], held, strict=True)
            totals.append(sum(self.total_loss(fit.decision_function(X), rows) for fit, (X, rows) in scored))
            if len(totals) > np.argmin(totals) + PATIENCE and totals[-1] > MIN_RISE * min(totals):
                break
        return steps[np.argmin(totals)]

    def total_loss(self, scores: Floats, rows: Indices) -> float:
        if self.loss == "squared":
            return float(self.weights[rows] @ (scores - self.y[rows]) ** 2)
        by_class = np.ascontiguousarray(scores.T).reshape(1, -1, len(rows))
        return log_losses(by_class, self.y[rows].astype(np.int64), self.weights[rows].astype(np.float64)).item()

    def gains(self, fit: Fit, rows: Indices) -> Floats:
        """For each term, how much the loss on these rows rises if it is replaced by its mean."""
        X = self.design[rows].tocsc()
        scores = fit.decision_function(X)
        whole = self.total_loss(scores, rows)
        gains = np.zeros(len(self.penalties))
        for term in fit.selected:
            own = slice(*self.ends[term : term + 2])
            part = X[:, own] @ fit.coef.T[own]
            without = scores - part + np.average(part, 0, self.weights[rows])
            gains[term] = self.total_loss(without, rows) - whole
        return gains

    def best_fit(self, strata: Indices, row_groups: Indices) -> Fit | None:
        """None if no term helps. The penalty that predicts best lets noise in, so the terms must earn their place."""
        groups = Groups(self.owners, self.penalties)
        alphas = ALPHAS * alpha_max(self.design, self.y, groups, loss=self.loss, sample_weight=self.weights, mix=MIX)
        if alphas[0] < NEGLIGIBLE_ALPHA:
            return None
        folds = [np.flatnonzero(held) for held in _validation_rows(strata, row_groups)]
        if not folds:
            return None
        fits = self.validated(folds, alphas)
        kept = np.ones(len(self.penalties), bool)
        if len(np.unique(row_groups)) >= MIN_PRUNING_ROWS:
            kept = np.sum([self.gains(fit, rows) for fit, rows in zip(fits, folds, strict=True)], 0) > 0
        if not kept.any():
            return None
        return fit_path(self.fitter(np.arange(len(self.y)), kept), alphas[alphas >= fits[0].alpha])[-1]


class Additive(Stored, BaseEstimator):
    """Fitted attributes: `terms_`, those in use; `coefs_`, a (features, outputs) array for each; `intercept_`."""

    terms_: list[Term]
    coefs_: list[Floats]
    intercept_: Floats
    _names: Names | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def selected_groups_(self) -> list[Hashable]:
        """The columns that the model uses."""
        return list(dict.fromkeys(term.name for term in self.terms_))

    def _fit_terms(
        self,
        X: object,
        y: Floats | Indices,
        loss: str,
        weights: Floats,
        strata: Indices,
        constant: Floats,
        row_groups: Indices | None,
    ) -> None:
        """`constant` is the intercept of the model without terms."""
        table = Table(X)
        validate_data(self, X, skip_check_array=True)
        self._names = table.names
        self.terms_, self.coefs_, self.intercept_ = [], [], constant
        terms = learn_terms(table, with_lines=loss == "squared")
        if not terms or y.min() == y.max():
            return
        widths = [term.width for term in terms]
        units = np.arange(table.n) if row_groups is None else row_groups
        fit = Tuning(_design(terms, table), widths, y, loss, weights).best_fit(strata, units)
        if fit is None:
            return
        coefs = np.split(np.atleast_2d(fit.coef).T, np.cumsum(widths)[:-1])
        self.terms_ = [terms[group] for group in fit.selected]
        self.coefs_ = [coefs[group].copy() for group in fit.selected]
        self.intercept_ = np.array(fit.intercept, ndmin=1)

    def _scores(self, X: object) -> Floats:
        """Of shape (rows, outputs). A row's scores do not depend on the other rows, not even by rounding."""
        check_is_fitted(self, "terms_")
        table = Table(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        if self._names is not None and table.names not in (None, self._names):  # names that are not text
            raise ValueError(f"X must have the columns {format_some(self._names)}, in the same order")
        scores = np.tile(self.intercept_, (table.n, 1))
        for term, coef in zip(self.terms_, self.coefs_, strict=True):
            scores += term.scores(table.column(term.place), coef)
        return scores


class AdditiveClassifier(ClassifierMixin, Additive):
    """Logistic or multinomial, on the ranges of each number and the levels of each factor."""

    def fit(
        self, X: object, y: ArrayLike, sample_weight: Floats | None = None, row_groups: Indices | None = None
    ) -> Self:
        """The weights are positive."""
        self.classes_, codes = labels(y, "y")
        weights = np.ones(len(codes)) if sample_weight is None else sample_weight
        constant = np.log(np.bincount(codes, weights))
        is_binary = len(self.classes_) == 2
        loss = "logistic" if is_binary else "multinomial"
        constant = np.diff(constant) if is_binary else constant - constant.mean()
        self._fit_terms(X, codes, loss, weights, codes, constant, row_groups)
        return self

    def _class_scores(self, X: object) -> Floats:
        scores = self._scores(X)
        return np.c_[np.zeros(len(scores)), scores] if len(self.classes_) == 2 else scores

    def decision_function(self, X: object) -> Floats:
        scores = self._scores(X)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: object) -> NDArray[np.generic]:
        best = self._class_scores(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: object) -> Floats:
        return softmax(self._class_scores(X), axis=1)

    def summary(self) -> AdditiveSummary:
        check_is_fitted(self, "terms_")
        effects = {
            term.name: tuple(zip(term.cell_names(), map(tuple, (term.basis @ coef).tolist()), strict=True))
            for term, coef in zip(self.terms_, self.coefs_, strict=True)
            if isinstance(term, Cells)
        }
        scored = self.classes_[-len(self.intercept_) :]
        return AdditiveSummary(tuple(scored.tolist()), tuple(self.intercept_.tolist()), effects, self.n_features_in_)


class AdditiveRegressor(RegressorMixin, Additive):
    """Least squares. Each number has a line beside its steps, which few rows cannot fit well."""

    def fit(self, X: object, y: ArrayLike, row_groups: Indices | None = None) -> Self:
        y = vector(y, "y")
        centre = float(y.mean())
        unit = float(y.std()) or 1.0  # the ridge in the penalty would otherwise depend on the units of y
        n = len(y)
        self._fit_terms(X, (y - centre) / unit, "squared", np.ones(n), np.zeros(n, np.int64), np.zeros(1), row_groups)
        self.coefs_ = [coef * unit for coef in self.coefs_]
        self.intercept_ = self.intercept_ * unit + centre
        return self

    def predict(self, X: object) -> Floats:
        return self._scores(X)[:, 0]

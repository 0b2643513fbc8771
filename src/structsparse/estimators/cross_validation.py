"""Estimators that choose alpha by cross-validation over warm-started paths."""

from __future__ import annotations

from collections.abc import Sized
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from .._base.checks import Floats, choice, flag, format_some, positive, real_array, warn
from .._base.frames import require_same_row_order, row_labels
from .._base.lazy import is_lazy, rows_in_memory
from .._base.stored import changed
from .._base.types import MatrixLike
from .._matrix.repeats import checked_row_groups
from ..fitting import Path
from ..fitting.api import checked_alphas, grid
from ..fitting.defaults import naming_columns
from ..fitting.folds import Folds
from ..losses.base import Labels
from .alpha_grid import (
    EPS,
    MAX_STRETCHES,
    N_ALPHAS,
    WORTH_KEEPING,
    Judge,
    mean_scores,
    next_stretch,
    scored,
    spread_ratio,
    standard_error,
)
from .base import ConvergenceWarning, FitArguments
from .classification import Classification
from .fold_runner import FoldRunner, Searching, Stretch
from .outliers import require_no_wild_cell
from .regression import Regression
from .scoring import Scorer, refuses_weights
from .splits import Split, draw_splits

POLISH = 1e-2  # of tol
PATH_END = 0.5  # of the best alpha; the fits beyond it are the costliest, and nobody chose them
MAX_HALVINGS = 34  # of the last alpha of a given grid, to see whether it ends too soon
SMOOTH_SCORES = None, "neg_deviance"  # the default ones; only the Cox estimator takes the second
Metadata = dict[str, object]


def _require_single_rows(X: MatrixLike, y: ArrayLike, n: int) -> None:
    """Shuffled folds would put a unit's rows on both sides, and reward a model for recognising it."""
    try:
        checked_row_groups(None, X, n, y)
    except ValueError as error:
        raise ValueError(f"{error}. A splitter, given as cv, is used without this check") from None


class CrossValidated(Searching):
    alphas_: Floats
    best_alpha_: float
    cv_scores_: Floats
    cv_converged_: NDArray[np.bool_]
    cv_mean_: Floats
    cv_stderr_: Floats

    _paths: tuple[Path, ...]  # on all rows, one for each target; `plots.path` draws them
    _runner = FoldRunner

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        row_groups: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        **params: object,
    ) -> Self:
        """Choose alpha, then fit on all rows. `offset` is added to the scores, in the folds too.

        `row_groups` gives the patient or school of each row, and the folds keep these whole; a splitter gets them as
        its groups. Without either, a table that plainly repeats its units is refused. With metadata routing enabled,
        `params` go to the splitter and the scorer that request them.
        """
        choice(self.rule, "rule", ("best", "1se"))
        flag(self.progress, "progress")
        cv_tol = positive(self.cv_tol, "cv_tol")
        given = self.alphas is not None
        steps = self._steps()
        scorer = self._scorer()
        # The other metadata need not have an entry for each row, but a Dask collection among them has.
        per_row = {name: value for name, value in params.items() if is_lazy(value)}
        X, y, sample_weight, offset, row_groups, *computed = rows_in_memory(
            X=X, y=y, sample_weight=sample_weight, offset=offset, row_groups=row_groups, **per_row
        )
        params |= dict(zip(per_row, computed, strict=True))
        require_same_row_order(row_labels(X), row_groups=row_groups, **params)
        for_splitter, for_scorer = self._routed(sample_weight, row_groups, params)
        with self._refitting():
            sample = self._prepare(X, y, sample_weight, offset)
            if self._draws_folds and for_splitter.get("groups") is None:
                _require_single_rows(X, y, len(sample.y))
            X, y = sample.X, sample.y
            if row_groups is not None and (count := len(cast(Sized, row_groups))) != len(y):
                raise ValueError(f"row_groups must have one entry per row of X ({len(y)}), got {count}")
            if self._precomputed:
                X = real_array(X, "X")  # a list of matrices cannot be cut
            # Only fits with dual points have a baseline hazard, which a scorer may ask for.
            hazards = scorer is not None and sample.options.loss_function.kind == "survival"
            options = replace(sample.options, tol=cv_tol, duals=hazards)
            calls = sample._replace(X=X, options=options).calls(self.structure_)
            with naming_columns(self._matrix_labels):
                problems = [Folds(call, len(steps), needs_grid=not given) for call in calls]
            require_no_wild_cell(problems[0], self._matrix_labels, sample.response_names)
            largest = 1.0 if given else max(problem.alpha_max for problem in problems)
            splits = self._splits(np.asarray(X)[0] if self._precomputed else X, y, for_splitter)
            model = changed(self)
            model.cv = None  # it may be a generator, which cannot be sent to a process
            model._kernels_last = False
            runner = self._runner(model, problems, y, sample.offset, splits, scorer, for_scorer)
            runner.warn_of_poor_folds()
            self._record(self._searched(runner, steps * (largest or 1.0), sample.sample_weight))
            chosen = self._chosen()
            self._paths = tuple(self._path(problem, sample) for problem in problems)
            # A concave penalty has many local minima: the one that was scored lies along the grid.
            first = chosen if options.penalty == "lasso" else 0
            self._solve(sample, self.alphas_[first : chosen + 1])
            return (self._polished(sample) if chosen >= len(steps) else self)._relaxed(sample)

    def _steps(self) -> Floats:
        """The given alphas, or the grid as shares of alpha_max."""
        if self.alphas is not None:
            return np.sort(checked_alphas(self.alphas))[::-1]
        return grid(N_ALPHAS if self.n_alphas is None else self.n_alphas, EPS if self.eps is None else self.eps)

    def _path(self, problem: Folds, sample: FitArguments) -> Path:
        """It has to be fitted now, since the estimator keeps no X."""
        alphas = self.alphas_[: np.count_nonzero(self.alphas_ > PATH_END * self.best_alpha_) + 1]
        fits = problem.fitter_on_all(len(alphas)).fits(alphas)
        setting = self._in_user_terms(fits.setting, sample)
        fits.setting = changed(setting, feature_names=self._matrix_labels, training_rows=None)
        return Path(tuple(fits))

    def _polished(self, sample: FitArguments) -> Self:
        """On an extended grid a fit often separates or interpolates its rows, so `tol` fixes fewer digits.

        The fits go on to a smaller gap, if that at most doubles their work.
        """
        options = replace(sample.options, tol=self.tol * POLISH, max_iter=self.n_iter_)
        found = self._fits(sample._replace(options=options), np.array([self.alpha_]), self.fits_)
        pairs = zip(self.fits_, (fit for fit, _ in found), strict=True)
        return self._adopt(
            [replace(new, n_iter=old.n_iter + new.n_iter) if new.converged else old for old, new in pairs]
        )

    def _splits(self, X: ArrayLike, y: Labels, metadata: Metadata) -> list[Split]:
        return draw_splits(self.cv, X, y, is_classifier(self), metadata, self.random_state)

    def _scorer(self) -> Scorer | None:
        if self.scoring is None:
            return None
        if not (isinstance(self.scoring, str) or callable(self.scoring)):
            raise TypeError(f"scoring must be one scorer, or the name of one, got {self.scoring!r}")
        return check_scoring(self, self.scoring)

    def _searched(self, runner: FoldRunner, alphas: Floats, weights: Floats | None) -> Stretch:
        """A scorer gets the weights if it takes them, unless routing decides. A name or a function has no requests."""
        routed = get_config()["enable_metadata_routing"] and hasattr(self.scoring, "get_metadata_routing")
        if runner.scorer is not None and weights is not None and not routed:
            try:
                return self._search(replace(runner, metadata={"sample_weight": weights}), alphas)
            except TypeError as error:
                if not refuses_weights(error):
                    raise
            warn(f"scoring={self.scoring!r} takes no sample_weight: the fits are weighted, but the scores are not")
        return self._search(runner, alphas)

    def get_metadata_routing(self) -> object:
        """`fit` routes to the splitter's `split` and to the scorer."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        if hasattr(self.cv, "get_metadata_routing"):
            router.add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
        if hasattr(self.scoring, "get_metadata_routing"):
            router.add(scorer=self.scoring, method_mapping=MethodMapping().add(caller="fit", callee="score"))
        return router

    def _routed(
        self, sample_weight: ArrayLike | None, row_groups: ArrayLike | None, params: Metadata
    ) -> tuple[Metadata, Metadata]:
        """What the splitter gets, and what the scorer gets."""
        for_splitter: Metadata = {}
        for_scorer: Metadata = {}
        if get_config()["enable_metadata_routing"]:
            weights = {} if sample_weight is None else {"sample_weight": sample_weight}
            if weights or params:
                routed = process_routing(self, "fit", **weights, **params)
                for_splitter |= routed.get("splitter", {}).get("split", {})
                for_scorer |= routed.get("scorer", {}).get("score", {})
        elif params:
            raise ValueError(
                f"fit takes {format_some(sorted(params))} only with sklearn.set_config(enable_metadata_routing=True); "
                "without it, a splitter's groups go in row_groups"
            )
        if row_groups is not None:
            if for_splitter.get("groups") is not None:
                raise ValueError("give the splitter row_groups or routed groups, not both")
            for_splitter["groups"] = row_groups
        return for_splitter, for_scorer

    def _search(self, runner: FoldRunner, alphas: Floats) -> Stretch:
        """The scores on this grid, or on a longer one if the user chose none."""
        judge = Judge(runner.problems[0].setting.loss_function.kind != "numbers", self.scoring in SMOOTH_SCORES)
        kept = latest = runner.run(alphas)
        if cells := kept.deciding_cells():
            runner = runner.without(cells)
            kept = latest = runner.run(alphas)
        if alphas[-1] in (0, alphas[0]):
            return kept
        ratio = spread_ratio(runner.problems[0].stds)
        cause = f"; the columns' spreads differ {ratio:.3g}-fold, which standardize=True would undo" * (ratio > 1)
        if any(given is not None for given in (self.alphas, self.n_alphas, self.eps)):
            if ratio > 1 or judge.still_improves(kept.alphas, kept.scores):
                # On a coarse grid the last alpha can win and yet be past the best, so smaller ones are tried.
                halvings = np.arange(1, min(np.log2(2 * ratio), MAX_HALVINGS) + 1)
                if judge.gains(runner.extend(kept, alphas[-1] / 2**halvings).scores, len(alphas)):
                    repair = "lower eps" if self.alphas is None else "add smaller alphas"
                    warn(
                        f"the score still improves at the smallest alpha of the grid, {alphas[-1]:.3g}; {repair}{cause}"
                    )
            return kept
        stretches = 0
        while latest.alphas[-1] > alphas[-1] / ratio or judge.still_improves(latest.alphas, latest.scores):
            if stretches == MAX_STRETCHES or (stretches and not latest.converged[:, -1].all()):
                warn(f"the score may still improve at alpha = {latest.alphas[-1]:.3g}, where the search stopped{cause}")
                break
            latest = runner.extend(latest, next_stretch(latest.alphas))
            stretches += 1
            if judge.gains(latest.scores, len(kept.alphas), WORTH_KEEPING):
                kept = latest
        return kept

    def _record(self, found: Stretch) -> None:
        self.alphas_ = found.alphas
        self.cv_scores_ = found.scores
        self.cv_converged_ = found.converged
        for number, fold in enumerate(found.folds):
            if fold.failure:
                warn(f"in fold {number}, {fold.failure}", ConvergenceWarning)
        reasons = [f" In fold {number}, {fold.unscored}." for number, fold in enumerate(found.folds) if fold.unscored]
        reason = "".join(reasons[:1])
        if mean_scores(found.scores).max() == -np.inf:
            raise ValueError(f"scoring gave no finite score across the folds, at any alpha.{reason}")
        scores = scored(found.scores)
        if len(scores) < len(found.scores):
            warn(f"{len(found.scores) - len(scores)} of the folds could not be scored, and are left out.{reason}")
        with np.errstate(over="ignore", invalid="ignore"):
            self.cv_mean_ = scores.mean(0)
        self.cv_stderr_ = standard_error(scores)

    def _chosen(self) -> int:
        best = int(np.nanargmax(self.cv_mean_))
        self.best_alpha_ = float(self.alphas_[best])
        if self.rule == "best":
            return best
        return int(np.argmax(self.cv_mean_ >= self.cv_mean_[best] - self.cv_stderr_[best]))


@dataclass(eq=False, repr=False, kw_only=True)
class GroupLassoCV(Regression, CrossValidated):
    """`GroupLasso` with alpha chosen by cross-validation.

    Parameters
    ----------
    groups, formula, weights, uncovered, standardize, loss
        As in `GroupLasso`.
    ridge, q, fit_intercept, tol, max_iter, positive, mix, penalty, gamma
        As in `solve`.
    alphas, n_alphas, eps
        As in `path`. If all three are None, the grid starts as 100 alphas down to a hundredth of `alpha_max`, and
        goes on while the score improves materially. Any other grid is kept, with a warning if it ends too soon.
    cv : int, splitter or iterable, optional
        A number of shuffled folds (5), a splitter, or a list of splits. Row groups go to `fit`, as `row_groups`.
    random_state : int, Generator or None
        The seed that shuffles the folds, unless `cv` is a splitter. None is NumPy's global state.
    scoring : str or callable, optional
        A scikit-learn scorer or its name. The default is minus the mean squared error; for a loss with a link, such as
        "poisson" or "gamma", minus the mean deviance; and otherwise minus the mean loss.
    rule : str
        "best", or "1se" for the largest alpha within one standard error of the best score.
    n_jobs, workers : int
        Folds run through joblib, or else on so many threads; the scores are the same.
    cv_tol : float
        The duality gap in the folds; `tol` is that of the final fit.
    relax : float, optional
        As in `GroupLasso`, after alpha is chosen: the folds score the fits that select.
    progress : bool
        Show a bar over the folds, and another each time that the grid goes on.

    Attributes
    ----------
    alphas_, alpha_, best_alpha_
        The decreasing grid, the value used, and the one that scored best.
    cv_scores_, cv_converged_ : ndarray
        (folds, alphas). A fold that did not converge also warns.
    cv_mean_, cv_stderr_ : ndarray
        The scores' mean and its standard error.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> X = np.sin(np.outer(np.arange(200), [1, 2, 3, 4, 5]))
    >>> ss.GroupLassoCV(2, rule="1se").fit(X[:, :4], X @ [2, 1, 0, 0, 1]).selected_groups_
    [0]
    """


@dataclass(eq=False, repr=False, kw_only=True)
class GroupLassoClassifierCV(Classification, CrossValidated):
    """`GroupLassoClassifier` with alpha chosen as in `GroupLassoCV`; the default score is minus the mean loss.

    The folds are stratified, and by default fewer than 5 if a class has 2 to 4 rows. One alpha serves all classes.
    `class_weight` weighs the fits and the default score, but not a `scoring`.

    Parameters
    ----------
    groups, formula, weights, uncovered, standardize, loss, class_weight, multi_class
        As in `GroupLassoClassifier`.
    cv, scoring, alphas, n_alphas, eps, rule, n_jobs, workers, cv_tol, progress, random_state, relax
        As in `GroupLassoCV`.
    ridge, q, fit_intercept, tol, max_iter, positive, mix, penalty, gamma
        As in `solve`.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> X = np.sin(np.outer(np.arange(200), [1, 2, 3, 4, 5]))
    >>> model = ss.GroupLassoClassifierCV(2, rule="1se").fit(X[:, :4], X @ [1, 1, 0, 0, 1] > 0)
    >>> model.predict([[1, 1, 0, 0], [-1, -1, 0, 0]]).tolist()
    [True, False]
    """

    multi_class: str = "auto"

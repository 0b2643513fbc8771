"""Fits and scores every fold along a stretch of alphas, and goes on from where it stopped."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from numbers import Integral
from typing import NamedTuple, cast

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import NDArray
from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed

from .._base.cached import cached_property
from .._base.checks import Floats, Indices, format_some, warn
from .._base.progress import with_progress
from .._base.stored import changed
from .._base.threads import ordered_map, spans
from ..fitting import Fit
from ..fitting.folds import Folds, cut
from ..fitting.records import Records
from ..losses.quantile import half_deviations
from .classification import Classification
from .linear import OnGroups
from .outliers import Cell, decides_alpha, outlying_cells
from .parameters import SearchParameters
from .regression import Regression
from .scoring import Scorer, on_rows, ranks_classes, reads_every_class, refuses_weights
from .splits import Split

SCORED_AT_ONCE = 2**18  # rows times alphas times targets
WILD_DEVIATIONS = 10  # median absolute deviations of y, which for a normal y are 6.7 standard deviations
Paths = list[Records[Fit]]  # one per target


class Searching(SearchParameters, OnGroups):
    """An estimator that chooses its alpha, as the folds see it."""

    @property
    def _draws_folds(self) -> bool:
        return self.cv is None or isinstance(self.cv, Integral)


class Outcome(NamedTuple):
    """Of one fold. `ends` holds each target's last fit; the messages say what did not converge, or has no score."""

    scores: Floats
    converged: NDArray[np.bool_]
    ends: Sequence[Fit]
    failure: str | None
    unscored: str | None
    outliers: Sequence[Cell] = ()  # among the test rows
    scores_without: Floats | None = None  # the rows of those outliers


class Stretch(NamedTuple):
    alphas: Floats
    folds: list[Outcome]

    @property
    def scores(self) -> Floats:
        return np.array([fold.scores for fold in self.folds])

    @property
    def converged(self) -> NDArray[np.bool_]:
        return np.array([fold.converged for fold in self.folds])

    def deciding_cells(self) -> list[Cell]:
        """The outliers of all folds, if the alpha that scores best with their rows is a poor one without them."""
        without = np.array([fold.scores if fold.scores_without is None else fold.scores_without for fold in self.folds])
        return [cell for fold in self.folds for cell in fold.outliers] if decides_alpha(self.scores, without) else []


@dataclass(frozen=True)
class FoldRunner:
    """It pickles, for joblib. `model` is a copy of the estimator, and `metadata` is for the scorer."""

    model: Searching
    problems: list[Folds]
    y: NDArray[np.generic]
    offset: Floats | None
    splits: list[Split]
    scorer: Scorer | None
    metadata: Mapping[str, object]

    @cached_property
    def _reach(self) -> float | None:
        """Under a robust loss, a y is scored as if it lay at most so far beyond its predictions at all the alphas.

        The loss is linear out there, so that takes the same from every alpha's score. Left in, a wild y would swamp
        the standard errors, and in the end the scores' digits.
        """
        weights, loss = self.problems[0].weights, self.problems[0].setting.loss_function
        if self.scorer is not None or loss.kind != "numbers" or loss.is_mean_best:
            return None
        rows = slice(None) if weights is None else weights > 0
        y = np.asarray(self.y, float)[rows]
        values = y if self.offset is None else y - self.offset.ravel()[rows]
        middle = float(np.quantile(values, 0.5, method="lower"))
        size = 2 * WILD_DEVIATIONS * half_deviations(values, middle)[0]
        return loss.linear_from(y[np.abs(values - middle) <= size], size)

    def run(self, alphas: Floats, earlier: Stretch | None = None) -> Stretch:
        workers = self.problems[0].options.workers
        tasks = [(k, alphas, earlier.folds[k].ends if earlier else ()) for k in range(len(self.splits))]
        if effective_n_jobs(self.model.n_jobs) > 1:
            lazily = {"return_as": "generator"} if self.model.progress else {}  # which some backends refuse
            folds = Parallel(self.model.n_jobs, **lazily)(delayed(self._fold)(*task, workers) for task in tasks)
            return self._collected(alphas, folds)
        config = get_config()

        def on_thread(task: tuple[int, Floats, Sequence[Fit]], threads: int) -> Outcome:
            with config_context(**config):  # each thread has its own
                return self._fold(*task, threads)

        # Threads take a fold each, and share the folds that are left over.
        spare = len(tasks) % workers
        whole = ordered_map(lambda task: on_thread(task, 1), tasks[: len(tasks) - spare], workers)
        shared = ordered_map(lambda task: on_thread(task, workers // spare), tasks[len(tasks) - spare :], max(spare, 1))
        return self._collected(alphas, chain(whole, shared))

    def without(self, cells: list[Cell]) -> "FoldRunner":
        """The rows of these cells still train, but are not scored."""
        rows = sorted({cell.row for cell in cells})
        warn(
            f"the folds' scores leave out the row(s) {format_some(rows)}, whose predictions lie so far out that "
            f"they would decide alpha ({cells[0].described(self.model._matrix_labels)})"
        )
        splits = [Split(split.n, np.setdiff1d(split.test, rows), split.train) for split in self.splits]
        return replace(self, splits=splits)

    def _collected(self, alphas: Floats, folds: Iterable[Outcome]) -> Stretch:
        title = f"alpha down to {alphas[-1]:.3g}"
        return Stretch(alphas, list(with_progress(folds, title, len(self.splits), "fold", self.model.progress)))

    def extend(self, earlier: Stretch, alphas: Floats) -> Stretch:
        """What `_reach` takes from the scores differs by stretch, so one alpha is then scored twice, to join them."""
        shared = int(self._reach is not None)
        later = self.run(np.r_[earlier.alphas[-1:][:shared], alphas], earlier)
        folds = [
            Outcome(
                np.r_[old.scores, new.scores[1:] - new.scores[0] + old.scores[-1] if shared else new.scores],
                np.r_[old.converged, new.converged[shared:]],
                new.ends,
                old.failure or new.failure,
                old.unscored,
            )
            for old, new in zip(earlier.folds, later.folds, strict=True)
        ]
        return Stretch(np.r_[earlier.alphas, alphas], folds)

    def warn_of_poor_folds(self) -> None:
        if not isinstance(self.model, Classification):
            if lacking := [found for split in self.splits if (found := self.problems[0].lacking(split.train))]:
                warn(
                    f"the training rows of {len(lacking)} of the {len(self.splits)} folds have {lacking[0]}; "
                    "there the model is a constant"
                )
            return
        missing = np.array([~self._present(split.train) for split in self.splits])
        if missing.any():
            warn(
                f"the training rows of {missing.any(1).sum()} of the {len(missing)} folds lack a class "
                f"({format_some(self.model.classes_[missing.any(0)].tolist())}); "
                "there it gets a small constant probability"
            )

    def _present(self, rows: Indices) -> NDArray[np.bool_]:
        """Which classes have weight among these rows."""
        weights = self.problems[0].weights
        rows = rows if weights is None else rows[weights[rows] > 0]
        if self.problems[0].setting.outputs:
            return np.isin(cast(Classification, self.model).classes_, self.y[rows])
        found = np.array([problem.y[rows].any() for problem in self.problems])
        return found if len(found) > 1 else np.r_[not self.problems[0].y[rows].all(), found]

    def _fold(self, number: int, alphas: Floats, starts: Sequence[Fit], workers: int) -> Outcome:
        train, test = self.splits[number].train, self.splits[number].test
        paths = []
        failure = None
        for index, problem in enumerate(self.problems):
            if problem.has_no_fit(train):
                paths.append(problem.constant_fits(train, alphas))
                continue
            try:
                fitter = problem.fitter_on(train, workers)
            except ValueError as error:
                raise ValueError(f"the training rows of fold {number} cannot be fitted: {error}") from error
            fitter.column_names = self.model._matrix_labels
            if starts:
                fitter.start_from(starts[index])
            paths.append(fitter.fits(alphas))
            if not failure and (message := fitter.failure(paths[-1])):
                failure = self.model._about(index, len(self.problems)) + message
            del fitter  # and its cache, before the next one's
        converged = np.all([fits.converged for fits in paths], axis=0)
        scores, unscored = self._scores(paths, train, test)
        ends = [fits.last() for fits in paths]
        outliers = [] if starts else outlying_cells(self.problems[0], ends, train, test, self.model._matrix_labels)
        others = np.setdiff1d(test, [cell.row for cell in outliers]) if outliers else None
        without = None if others is None else self._scores(paths, train, others)[0]
        return Outcome(scores, converged, ends, failure, unscored, outliers, without)

    def _scores(self, paths: Paths, train: Indices, test: Indices) -> tuple[Floats, str | None]:
        """They are NaN, with the reason, if these test rows have no score."""
        none = np.full(len(paths[0]), np.nan)
        weights = self.problems[0].weights
        if not len(test) or (weights is not None and not weights[test].any()):
            return none, "no test row has any weight"
        scorer = self.scorer
        model = changed(self.model)
        if isinstance(model, Classification):
            model._fold_rows = len(train)
        if scorer is None:
            return self._default_scores(model, paths, train, test)
        offset = None if self.offset is None else self.offset.reshape(len(self.y), -1)
        model._forget_table()
        if not isinstance(model, Classification):
            return self._by_scorer(scorer, model, paths, offset, train, test), None
        test = test[np.isin(self.y[test], model.classes_)]  # other labels have no weight
        if (present := self._present(test)).all():
            return self._by_scorer(scorer, model, paths, offset, train, test), None
        reason = f"the test rows lack a class ({format_some(model.classes_[~present].tolist())})"
        absent: list[int] = []
        if not ranks_classes(scorer):
            if reads_every_class(scorer):
                absent = [int(np.argmax(self.y == label)) for label in model.classes_[~present]]
        elif present.sum() < 2:
            return none, reason
        else:
            model.classes_ = model.classes_[present]
            offset = None if offset is None else offset[:, present]
            if len(paths) > 1:
                paths = [paths[index] for index in np.flatnonzero(present)]
            test = test[np.isin(self.y[test], model.classes_)]
        try:
            scores = self._by_scorer(scorer, model, paths, offset, train, test, absent)
        except ValueError as error:
            return none, f"{reason}, and the scorer said: {error}"
        return scores, reason if np.isnan(scores).all() else None

    def _default_scores(
        self, model: Searching, paths: Paths, train: Indices, test: Indices
    ) -> tuple[Floats, str | None]:
        """A few rows at a time, since their scores for every alpha and target may be far larger than X."""
        X, weights, setting = self.problems[0].X, self.problems[0].weights, self.problems[0].setting
        width = X.size // len(self.y)  # of a sparse one, what it stores
        outputs = setting.outputs or len(paths)
        if weights is not None:  # a row without weight may have an infinite loss
            test = test[weights[test] > 0]
        shares = np.ones(len(test)) if weights is None else weights[test]
        total = np.zeros(len(paths[0]))
        total_losses = cast(Classification | Regression, model)._total_losses
        for span in spans(len(test), SCORED_AT_ONCE // max(outputs * len(total), width // 8)):
            part = test[span]
            rows = cut(X, part, train)
            each = [fits.scores(rows) for fits in paths]
            scores = each[0] if len(each) == 1 else np.concatenate(each, 1)
            offset = None if self.offset is None else self.offset[part].reshape(len(part), 1, -1)
            scores = model._completed(scores.transpose(2, 0, 1), paths[0].setting, offset)
            y = self.y[part]
            if self._reach is not None:
                y = np.clip(np.asarray(y, float), scores.min((1, 2)) - self._reach, scores.max((1, 2)) + self._reach)
            with np.errstate(over="ignore"):  # a wild row may have an infinite loss, which makes its alpha the worst
                total -= total_losses(scores, y, shares[span], setting.loss_function)
        return total / shares.sum(), None

    def _by_scorer(
        self,
        scorer: Scorer,
        model: Searching,
        paths: Paths,
        offset: Floats | None,
        train: Indices,
        test: Indices,
        absent: Sequence[int] = (),
    ) -> Floats:
        """The rows `absent` join the test rows with a weight of 0, so that the metric sees every class."""
        rows = np.append(test, np.array(absent, np.int64))
        X, y = cut(self.problems[0].X, rows, train), self.y[rows]
        model._fold_offset = None if offset is None else offset[rows]
        metadata = on_rows(self.metadata, len(self.y), rows)
        if absent:
            metadata["sample_weight"] = (np.arange(len(rows)) < len(test)) * np.asarray(
                metadata.get("sample_weight", 1.0)
            )
        try:
            scores = [scorer(model._adopt(list(fits)), X, y, **metadata) for fits in zip(*paths, strict=True)]
        except TypeError as error:
            if not (absent and refuses_weights(error)):
                raise
            return self._by_scorer(scorer, model, paths, offset, train, test)
        if np.ndim(scores[0]) or isinstance(scores[0], Mapping | str | None):
            raise TypeError(f"scoring must return one number, got {scores[0]!r}")
        return np.array(scores, float)

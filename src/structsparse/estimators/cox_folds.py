"""Scores of a fold of survival times, which are no means over its rows."""

from collections.abc import Iterator

import numpy as np

from .._base.checks import Floats, Indices
from .._base.threads import spans
from ..fitting import Fit
from ..fitting.folds import cut
from ..fitting.records import Records
from ..losses.base import Rows
from ..losses.survival import survival
from ..solvers.options import normalized_weights
from .concordance import NO_PAIRS, Pairs
from .fold_runner import SCORED_AT_ONCE, FoldRunner, Paths, Searching

MIN_FITS_AT_ONCE = 8  # each batch reads the rows again


class CoxRunner(FoldRunner):
    def _default_scores(
        self, model: Searching, paths: Paths, train: Indices, test: Indices
    ) -> tuple[Floats, str | None]:
        if model.scoring != "concordance":
            return -self._added_deviances(paths[0], train, test), None
        weights = self.problems[0].weights
        pairs = Pairs(survival(self.y[test]), None if weights is None else weights[test])
        if not pairs.total:
            return np.full(len(paths[0]), np.nan), f"{NO_PAIRS}; scoring='neg_deviance' needs no such pair"
        return np.array([pairs.concordance(risks) for risks in self._risks(paths[0], test, train)]), None

    def _risks(self, fits: Records[Fit], rows: Indices, train: Indices) -> Iterator[Floats]:
        X = self.problems[0].X
        if X.ndim == 3 or not np.array_equal(rows, np.arange(len(self.y))):
            X = cut(X, rows, train)
        for span in spans(len(fits), max(SCORED_AT_ONCE // len(rows), MIN_FITS_AT_ONCE)):
            risks = fits.part(span.start, span.stop).scores(X)[:, 0]
            yield from risks if self.offset is None else risks + self.offset[rows]

    def _added_deviances(self, fits: Records[Fit], train: Indices, test: Indices) -> Floats:
        """Verweij and van Houwelingen's: the deviance with the test rows less that without, per test row."""
        problem = self.problems[0]
        weights = np.ones(len(self.y)) if problem.weights is None else problem.weights
        both = np.sort(np.r_[train, test])
        if problem.has_no_fit(both):
            return np.zeros(len(fits))
        sample = Rows(len(both), normalized_weights(weights[both], len(both)), False)
        loss = problem.setting.loss_function.bind(self.y[both], sample)
        losses = np.array([loss.at(risks).value for risks in self._risks(fits, both, train)])
        return 2 * (weights[both].sum() * losses - weights[train].sum() * fits.found.losses) / weights[test].sum()

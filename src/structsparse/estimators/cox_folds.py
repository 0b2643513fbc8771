"""Scores of a fold of survival times, which are no means over its rows."""

from collections.abc import Iterator

import numpy as np

from .._base.checks import Floats, Indices
from .._base.threads import spans
from ..fitting import Fit, Path
from ..fitting.folds import cut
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

    def _risks(self, fits: list[Fit], rows: Indices, train: Indices) -> Iterator[Floats]:
        X = cut(self.problems[0].X, rows, train)
        offset = None if self.offset is None else self.offset[rows]
        for span in spans(len(fits), max(SCORED_AT_ONCE // len(rows), MIN_FITS_AT_ONCE)):
            yield from Path(tuple(fits[span])).decision_function(X, offset).T

    def _added_deviances(self, fits: list[Fit], train: Indices, test: Indices) -> Floats:
        """Verweij and van Houwelingen's: the deviance with the test rows less that without, per test row."""
        problem = self.problems[0]
        weights = np.ones(len(self.y)) if problem.weights is None else problem.weights
        both = np.r_[train, test]
        terms = []
        for sign, rows in ((1, both), (-1, train)):
            if not problem.has_no_fit(rows):
                sample = Rows(len(rows), normalized_weights(weights[rows], len(rows)), False)
                terms.append((2 * sign * weights[rows].sum(), problem.setting.loss_function.bind(self.y[rows], sample)))
        added = [
            sum(factor * loss.at(risks[: loss.n]).value for factor, loss in terms)
            for risks in self._risks(fits, both, train)
        ]
        return np.array(added) / weights[test].sum()

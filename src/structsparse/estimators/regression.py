"""What makes an estimator a regressor: its losses, their errors on new rows, and its predictions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import column_or_1d

from .._base.checks import Floats, vector
from .._base.types import MatrixLike
from ..losses import LOSSES, BaseLoss, Poisson, named
from ..losses.base import Labels
from ..losses.mean import MeanLoss
from ..solvers.options import Options, normalized_weights
from .base import Penalized
from .inputs import as_targets
from .typed import RegressorMixin

REGRESSION_LOSSES = [name for name, loss in LOSSES.items() if loss.kind == "numbers"]


@dataclass(eq=False, repr=False, kw_only=True)
class Regression(RegressorMixin, Penalized):
    loss: str | BaseLoss = "squared"
    fit_intercept: bool = True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        name = str(getattr(self.loss, "name", self.loss))
        tags.target_tags.multi_output = name == "squared" and self._spans_outputs(getattr(self, "groups", None))
        tags.target_tags.positive_only = isinstance(LOSSES.get(name, self.loss), MeanLoss)
        return tags

    def _loss_function(self) -> BaseLoss:
        if isinstance(self.loss, str):
            return named(self.loss, "the loss of a regressor", REGRESSION_LOSSES)
        loss = Options(self.loss).loss_function
        if loss.kind != "numbers":
            raise ValueError(f"the loss of a regressor must be one for a y of numbers, got {loss!r}")
        return loss

    def _target_checks(self, y: ArrayLike) -> dict[str, bool]:
        """A y of one column is a vector, with scikit-learn's warning."""
        shape = np.asarray(y).shape
        several = len(shape) == 2 and shape[1] > 1
        if several and not (loss := self._loss_function()).is_least_squares:
            shares = "pass the share of successes, with the trials as sample_weight"
            remedy = shares if loss.name == "binomial" else "use loss='squared'"
            raise ValueError(f"y has {shape[1]} columns, but the {loss.name} loss takes one; {remedy}")
        return {"y_numeric": True, "multi_output": several}

    def _total_losses(self, scores: Floats, y: Labels, weights: Floats, loss: BaseLoss) -> Floats:
        """One for each alpha, from scores of shape (rows, alphas, outputs). A perfect prediction has 0."""
        values = np.asarray(y, np.float64).reshape(len(y), 1, -1)
        if values.shape[2] == 1:
            return weights @ loss.held_out(values[:, :, 0], scores[:, :, 0])
        return weights @ loss.held_out(values, scores).mean(-1)

    def predict(self, X: MatrixLike, *, offset: ArrayLike | None = None) -> Floats:
        """The scores plus `offset`; for a loss with a link, such as "poisson" or "gamma", the means."""
        scores = self._scores(X, offset)
        return self.fits_[0]._predictions(scores if self.fits_[0].setting.outputs else scores[:, 0])

    def _metric(self, y: ArrayLike, predictions: Labels, sample_weight: ArrayLike | None) -> float:
        loss = self.fits_[0].setting.loss_function
        if isinstance(loss, MeanLoss) and not isinstance(loss, Poisson):
            values = vector(column_or_1d(as_targets(y)), "y", len(predictions))
            return loss.explained(
                values, np.asarray(predictions, float), normalized_weights(sample_weight, len(values))
            )
        return r2_score(as_targets(y), predictions, sample_weight=sample_weight)

    score = Penalized.score  # scikit-learn's mixin comes first among the bases, and its own takes no offset

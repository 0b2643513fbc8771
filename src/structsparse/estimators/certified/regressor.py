"""A regressor that is certified by predicting each block of rows from those before it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from ..._base.checks import Floats, choice, probability, vector
from ...certificates.agreement import PREDICTIONS, predicted
from ...certificates.independence import raw_fingerprint
from ...certificates.losses import RegressionLoss
from ...certificates.sequential import block_ends, sequential_certificate
from ..inputs import aligned, gathered, take
from .additive import AdditiveRegressor
from .base import Certified, Predictor


def _values(model: BaseEstimator, X: object, n: int | None = None) -> Floats:
    return vector(predicted(model, X, n), PREDICTIONS)


@dataclass(eq=False, repr=False, kw_only=True)
class CertifiedRegressor(RegressorMixin, Certified):
    """A regressor for raw tables, with a proved limit on its mean absolute or squared error.

    The rows are shuffled and cut into seven blocks. Each block after the first is predicted by a model fitted on
    all before it, and those errors give `certificate_`. It is about the average of the six models, each clipped to
    `y_range`, which is what `predict` returns. A model refitted on all rows has no certificate, and neither has
    the best of several seeds or settings.

    Parameters
    ----------
    estimator : scikit-learn regressor or Pipeline, optional
        It must treat each row by itself; clones are fitted. The default is an additive model, with a line and steps
        for each number and the levels of each factor. It takes unscaled numbers, text, categories and missing values.
    y_range : (float, float)
        Where y surely lies, also in new data. It must not be read off these rows.
    loss : {"absolute", "squared"}
        The error to bound. It does not change the fit.
    delta : float
        The certificate fails with at most this probability.
    random_state : seed or Generator
        Of the shuffle, together with a hash of the data. None gives a new order for each fit.

    Attributes
    ----------
    certificate_ : Certificate
        For "squared", `terms["root_bound"]` limits the root mean squared error.
    estimators_ : list
        The fitted models, in the order of their number of rows.
    weights_ : ndarray
        Their shares of the average.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> X = np.random.default_rng(0).uniform(0, 1000, (1000, 2))
    >>> model = ss.CertifiedRegressor(y_range=(0, 10)).fit(X, X[:, 0] / 100)
    >>> model.certificate_.bound < 0.2, round(float(model.predict([[500, np.nan]])[0]))
    (True, 5)
    """

    y_range: Sequence[float]
    loss: str = "absolute"

    estimators_: list[Predictor] = field(init=False)
    weights_: Floats = field(init=False)

    _default = AdditiveRegressor

    def fit(self, X: object, y: ArrayLike, *, row_groups: ArrayLike | None = None) -> Self:
        """Fit the models and certify their average.

        `row_groups` names the patient or other unit of each row. Whole units are then split, and the limits are about
        a new one. Without it, a table that plainly repeats its units is refused; `np.arange(n)` declares that each row
        is its own. There is no `sample_weight`, since the units that certify must count equally.
        """
        delta = probability(self.delta, "delta")
        if self.y_range is None:
            raise ValueError("y_range must be (low, high), where y surely lies: an unbounded error cannot be certified")
        loss = RegressionLoss.declared(choice(self.loss, "loss", ("absolute", "squared")), None, self.y_range)
        sample = self._sample(X, y, row_groups)
        targets = loss.targets(sample.y, len(sample.y))
        sample = sample._replace(y=targets)
        ends = block_ends(sample.units)
        models = []
        predictions = []
        for start, stop in pairwise(ends.tolist()):
            model = self._unfitted("regressor")
            sample.teach(model, sample.rows(0, start))
            block = sample.rows(start, stop)
            predictions.append(_values(model, take(sample.X, block), len(block)))
            models.append(model)
        rows = sample.rows(ends[0], ends[-1])
        groups = sample.groups_of(rows)
        self.certificate_ = sequential_certificate(targets[rows], np.concatenate(predictions), groups, loss, delta)
        self._raw_fingerprint = raw_fingerprint(sample.X, sample.rows(0, ends[-2]))
        self.estimators_ = models
        self.weights_ = np.diff(ends) / (ends[-1] - ends[0])
        self._certified_loss = loss  # `set_params` must not change what is predicted
        self._describe_columns(models[-1])
        return self

    def predict(self, X: object) -> Floats:
        """Each row's value, within `y_range`. These are the predictions that `certificate_` is about."""
        check_is_fitted(self, "certificate_")
        X = gathered(X, "X")
        ends = self._certified_loss.y_range
        assert ends is not None
        pairs = zip(self.weights_, self.estimators_, strict=True)
        return np.clip(sum(weight * np.clip(_values(model, X), *ends) for weight, model in pairs), *ends)

    def score(self, X: object, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The R squared on these rows: an estimate, and no bound."""
        return float(super().score(*aligned(X=X, y=y, sample_weight=sample_weight)))

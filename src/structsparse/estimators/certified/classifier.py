"""A classifier that is learnt on some rows and certified on the others."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from inspect import Parameter, signature
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from ..._base.checks import Floats, Indices, format_some, labels, probability, warn
from ...certificates.agreement import are_among, predicted
from ...certificates.holdout import label_certificate
from ...certificates.independence import raw_fingerprint
from ...certificates.result import ONE_SEED
from ..classification import _class_factors
from ..inputs import aligned, gathered, take
from ..parameters import ClassWeight
from .additive import AdditiveClassifier
from .base import Certified, Predictor, ShuffledUnits, if_learner_has
from .summary import AdditiveSummary

NEVER = float(np.finfo(np.float32).min)  # the score of a class that was not learnt; metrics refuse -inf


def _weight_argument(learner: BaseEstimator) -> str:
    """The name under which its `fit` takes the rows' weights."""
    if isinstance(learner, Pipeline):
        name, last = learner.steps[-1]
        return f"{name}__{_weight_argument(last)}"
    if isinstance(learner, GridSearchCV | RandomizedSearchCV):
        return _weight_argument(learner.estimator)
    parameters = signature(learner.fit).parameters.values()
    if not any(each.name == "sample_weight" or each.kind == Parameter.VAR_KEYWORD for each in parameters):
        raise ValueError(f"class_weight needs an estimator that takes sample_weight; {type(learner).__name__} does not")
    return "sample_weight"


@dataclass(eq=False, repr=False, kw_only=True)
class CertifiedClassifier(ClassifierMixin, Certified):
    """A classifier for raw tables, with a proved limit on its error.

    This is a hold-out, done for you. Everything is learnt on a random pilot part of the rows, that very model
    predicts, and its errors on the other rows give `certificate_`. A model refitted on all rows has no certificate,
    and neither has the best of several seeds or settings.

    Parameters
    ----------
    estimator : scikit-learn classifier or Pipeline, optional
        It must treat each row by itself; a clone is fitted. The default is an additive model on the ranges of each
        number and the levels of each factor, which selects whole variables. It takes unscaled numbers, text,
        categories and missing values.
    delta : float
        The certificate fails with at most this probability.
    holdout : float
        The share of the rows, or row groups, that certify. The split is not stratified, which would void the proof.
    class_weight : "balanced" or dict, optional
        From label to weight. It weighs the pilot rows only, and `certificate_.bound` stays a limit on the error
        rate. See `class_bounds` and `balanced_bound` there.
    random_state : seed or Generator
        Of the split, together with a hash of the data. None gives a new split for each fit.

    Attributes
    ----------
    certificate_ : Certificate
        The limits on the errors of `predict`.
    estimator_ : classifier
        The fitted model, which saw only the pilot.
    holdout_rows_ : ndarray
        The positions of the rows that certified it.
    classes_ : ndarray
        All labels of y. One that the pilot lacks is never predicted, and has the probability 0.
    selected_groups_ : list
        The columns that the default model uses.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> rng = np.random.default_rng(0)
    >>> X = [[age, town] for age, town in zip(rng.integers(18, 90, 1000), rng.choice(["Ely", "Rye"], 1000))]
    >>> y = ["yes" if town == "Ely" else "no" for _, town in X]
    >>> model = ss.CertifiedClassifier().fit(X, y)
    >>> model.certificate_.verdict
    'With 95% confidence, the error rate on new data is at most 0.00994.'
    >>> model.predict([[None, "Ely"]]).tolist()
    ['yes']
    """

    holdout: float = 0.3
    class_weight: ClassWeight = None

    estimator_: Predictor = field(init=False)
    classes_: NDArray[np.generic] = field(init=False)
    holdout_rows_: Indices = field(init=False)

    _default = AdditiveClassifier

    def fit(self, X: object, y: ArrayLike, *, row_groups: ArrayLike | None = None) -> Self:
        """Learn on the pilot, and certify on the rest.

        `row_groups` names the patient or other unit of each row. Whole units are then split, and the limits are about
        a new one. Without it, a table that plainly repeats its units is refused; `np.arange(n)` declares that each row
        is its own. There is no `sample_weight`, since the units that certify must count equally.
        """
        delta = probability(self.delta, "delta")
        share = probability(self.holdout, "holdout")
        model = self._unfitted("classifier")
        sample = self._sample(X, y, row_groups)
        classes, codes = labels(sample.y, "y")
        check_classification_targets(sample.y)
        if len(classes) < 2:
            raise ValueError(f"y must hold at least two classes, got one class: {format_some(classes.tolist())}")
        cut = sample.units - int(np.clip(round(share * sample.units), 1, sample.units - 1))
        pilot, held = sample.rows(0, cut), sample.rows(cut, sample.units)
        self._learn(model, sample, classes, codes, pilot)
        predictions = predicted(model, take(sample.X, held), len(held))
        if not are_among(predictions, classes):
            raise ValueError(
                f"estimator predicts values that are not the labels of y ({format_some(classes.tolist())})"
            )
        if len(unlearnt := np.setdiff1d(codes, codes[pilot])):
            warn(
                f"no pilot row has the class {format_some(classes[unlearnt].tolist())}, so the model never predicts it"
            )
        errors = predictions != sample.y[held], classes, codes[held]
        learnt = np.bincount(codes[pilot], minlength=len(classes)) > 0
        self.certificate_ = label_certificate(*errors, delta, "split", (ONE_SEED,), sample.groups_of(held), learnt)
        self._raw_fingerprint = raw_fingerprint(sample.X, pilot)
        self.estimator_ = model
        self.classes_ = classes
        self.holdout_rows_ = np.sort(held)
        self._describe_columns(model)
        return self

    def _learn(
        self, model: BaseEstimator, sample: ShuffledUnits, classes: NDArray[np.generic], codes: Indices, pilot: Indices
    ) -> None:
        """Fits `model`. Nothing that it gets depends on a row outside the pilot."""
        if self.class_weight is None:
            sample.teach(model, pilot)
            return
        counts = np.bincount(codes[pilot], minlength=len(classes)).astype(np.float64)
        weights = _class_factors(self.class_weight, classes, counts)[codes[pilot]]
        if not weights.any():
            raise ValueError("class_weight leaves no pilot row with any weight")
        if isinstance(self.class_weight, str):
            weights /= weights.mean()  # as scikit-learn scales them, which matters beside a penalty
        pilot = pilot[weights > 0]
        with config_context(enable_metadata_routing=False):  # under which Pipelines take no step__argument
            sample.teach(model, pilot, **{_weight_argument(model): weights[weights > 0]})

    def _shipped(self) -> BaseEstimator:
        check_is_fitted(self, "certificate_")
        return self.estimator_

    def _for_all_classes(self, columns: Floats, fill: float) -> Floats:
        whole = np.full((len(columns), len(self.classes_)), fill)
        whole[:, np.searchsorted(self.classes_, self._shipped().classes_)] = columns
        return whole

    def predict(self, X: object) -> NDArray[np.generic]:
        """Each row's label. These are the predictions that `certificate_` is about."""
        return predicted(self._shipped(), gathered(X, "X"))

    @if_learner_has("predict_proba")
    def predict_proba(self, X: object) -> Floats:
        """Estimates, a column for each of `classes_`. Under `class_weight` they are for the reweighted classes."""
        return self._for_all_classes(self._shipped().predict_proba(gathered(X, "X")), 0.0)

    @if_learner_has("decision_function")
    def decision_function(self, X: object) -> Floats:
        """A column for each class; for two classes, a vector that is positive for the second."""
        scores = self._shipped().decision_function(gathered(X, "X"))
        if len(self._shipped().classes_) == len(self.classes_):
            return scores
        whole = self._for_all_classes(np.c_[-scores, scores] if scores.ndim == 1 else scores, NEVER)
        return whole[:, 1] - whole[:, 0] if len(self.classes_) == 2 else whole

    @if_learner_has("summary")
    def summary(self) -> AdditiveSummary:
        """The default model as a table: what each range or level of each variable in use adds to the scores.

        It prints, renders in a notebook, and has `to_dict()`. A given estimator gives its own, if it has one.
        """
        return self._shipped().summary()

    @property
    def selected_groups_(self) -> list[Hashable]:
        return self._shipped().selected_groups_

    def score(self, X: object, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy on these rows: an estimate, and no bound."""
        return float(super().score(*aligned(X=X, y=y, sample_weight=sample_weight)))

"""What makes an estimator a classifier: its losses, its classes and their weights, and its predictions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import huber, log_expit, log_softmax, logsumexp
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets

from structsparse_ext._scoring import log_losses

from .._base.checks import Floats, choice, format_some, labels, nonnegative, sum_by
from .._base.types import MatrixLike
from ..fitting.setting import Setting
from ..losses import LOSSES, BaseLoss, Hinge, SmoothHinge
from ..losses.base import Labels, row_weights
from ..solvers.options import Options, normalized_weights
from .base import OFFSET_REQUEST, Penalized, only_if_given
from .inputs import as_targets
from .parameters import ClassWeight
from .typed import ClassifierMixin, available_if


def _class_factors(class_weight: ClassWeight, classes: Labels, totals: Floats) -> Floats:
    """`totals` are the classes' sample weights."""
    if isinstance(class_weight, str):
        choice(class_weight, "class_weight, if it is not a dict or None,", ["balanced"])
        return np.divide(totals[totals > 0].min(), totals, out=np.zeros(len(totals)), where=totals > 0)
    if not isinstance(class_weight, Mapping):
        raise TypeError(f"class_weight must be None, 'balanced' or a dict from label to weight, got {class_weight!r}")
    known = classes.tolist()
    unknown = [label for label in class_weight if label not in known]
    # A fold may lack a class, so other labels are a mistake only beside a class that has no entry.
    if unknown and any(label not in class_weight for label in known):
        raise ValueError(f"class_weight names {format_some(unknown)}, but the classes of y are {format_some(known)}")
    return np.array([nonnegative(class_weight.get(label, 1), f"class_weight[{label!r}]") for label in known])


def _log_probabilities(scores: Floats, loss: BaseLoss) -> Floats:
    if loss.has_relative_scores:
        return log_softmax(scores, axis=-1)
    both = np.concatenate([-scores, scores], -1) if scores.shape[-1] == 1 else scores
    return log_softmax(log_expit(both), axis=-1)


def _has_probabilities(model: Classification) -> bool:
    loss = model.fits_[0].loss if hasattr(model, "fits_") else getattr(model.loss, "name", model.loss)
    if loss in ("hinge", "smooth_hinge"):
        raise AttributeError(f"the {loss} loss gives no probabilities; use decision_function, or loss='logistic'")
    return True


@dataclass(eq=False, repr=False, kw_only=True)
class Classification(ClassifierMixin, Penalized):
    """One against the rest, the probabilities are normalised."""

    classes_: Labels = field(init=False)
    loss: str | BaseLoss = "logistic"
    class_weight: ClassWeight = None
    fit_intercept: bool = True
    multi_class = "auto"  # the kernel classifier lacks this parameter

    __metadata_request__decision_function = OFFSET_REQUEST
    __metadata_request__predict_proba = __metadata_request__predict_log_proba = OFFSET_REQUEST

    _fold_rows = 0  # how many trained it, if it is the model of a fold

    def _loss_function(self) -> BaseLoss:
        if isinstance(self.loss, str):
            choice(self.loss, "the loss of a classifier", ["logistic", "hinge", "smooth_hinge", "multinomial"])
        loss = Options(self.loss).loss_function
        if loss.kind != "classes":
            raise ValueError(
                f"the loss of a classifier must be Logistic, Hinge, SmoothHinge or Multinomial, got {loss!r}"
            )
        if choice(self.multi_class, "multi_class", ["auto", "ovr", "multinomial"]) != "multinomial":
            return loss
        if not loss.is_likelihood:
            raise ValueError(f"multi_class='multinomial' needs loss='logistic', not {loss.name!r}")
        return LOSSES["multinomial"]

    def _loss_weights(self, y: Labels, sample_weight: Floats | None) -> Floats | None:
        check_classification_targets(y)
        if self.class_weight is None:
            return sample_weight
        classes, codes = labels(y, "y")
        each = row_weights(sample_weight, len(y))
        weights = each * _class_factors(self.class_weight, classes, sum_by(codes, each))[codes]
        if not weights.any():
            raise ValueError("class_weight leaves no row with any weight")
        return normalized_weights(weights, len(y))

    def _targets(self, y: Labels, weights: Floats | None) -> tuple[list[Labels], BaseLoss]:
        self.classes_ = np.unique(y if weights is None else y[weights > 0])
        if len(self.classes_) < 2:
            label = format_some(self.classes_.tolist())
            raise ValueError(f"y must hold at least two classes of positive weight, got one class: {label}")
        loss = self._loss_function()
        if self.multi_class == "auto" and len(self.classes_) > 2 and self._allows_multinomial(loss):
            loss = LOSSES["multinomial"]
        if not loss.has_relative_scores:
            return [y == label for label in self.classes_[int(len(self.classes_) == 2) :]], loss
        target = y.copy()
        target[~np.isin(y, self.classes_)] = self.classes_[0]  # these rows have no weight
        return [target], loss

    def _allows_multinomial(self, loss: BaseLoss) -> bool:
        return loss.is_likelihood and self._spans_outputs(self.structure_)

    def _score_shape(self, y: Labels, loss: BaseLoss) -> tuple[int, ...]:
        count = len(self.classes_)
        return (len(y), count) if count > 2 or loss.has_relative_scores else (len(y),)

    def _about(self, target: int, targets: int) -> str:
        return f"for class {format_some(self.classes_[[target]].tolist())} against the rest, " if targets > 1 else ""

    def _completed(self, scores: Floats, setting: Setting, offset: Floats | None) -> Floats:
        """A class that a fold's multinomial fit lacks gets the odds of half a row."""
        assert setting.classes is not None
        if not (self._fold_rows and setting.outputs) or np.array_equal(setting.classes, self.classes_):
            return super()._completed(scores, setting, offset)
        fitted = np.isin(self.classes_, setting.classes)
        whole = np.zeros((*scores.shape[:-1], len(fitted)))
        if fitted.any():
            whole[..., fitted] = scores[..., np.isin(setting.classes, self.classes_)]
            whole = super()._completed(whole, setting, offset)
            others = logsumexp(whole[..., fitted], axis=-1, keepdims=True)
            whole[..., ~fitted] = others - np.log(2 * self._fold_rows + 1)
        return whole

    def _total_losses(self, scores: Floats, y: Labels, weights: Floats, loss: BaseLoss) -> Floats:
        """One for each alpha, from scores of shape (rows, alphas, outputs)."""
        own = y[:, None] == self.classes_
        if isinstance(loss, Hinge | SmoothHinge):
            hinges = np.maximum(1 - np.where(own[:, None, -scores.shape[-1] :], scores, -scores), 0)
            return weights @ (hinges if isinstance(loss, Hinge) else huber(loss.width, hinges) / loss.width).sum(-1)
        if scores.shape[-1] > 1 and not loss.has_relative_scores:
            scores = log_expit(scores)
        return log_losses(np.ascontiguousarray(scores.transpose(1, 2, 0)), own.argmax(1), weights)

    def decision_function(self, X: MatrixLike, *, offset: ArrayLike | None = None) -> Floats:
        """A column for each class; for two classes, a vector that is positive for the second."""
        scores = self._scores(X, offset)
        if scores.shape[1] == 2 and self.fits_[0].setting.outputs:
            return scores[:, 1] - scores[:, 0]
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: MatrixLike, *, offset: ArrayLike | None = None) -> Labels:
        """The label with the highest score, for each row."""
        scores = self.decision_function(X, **only_if_given(offset))
        return self.classes_[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(1)]

    def _metric(self, y: ArrayLike, predictions: Labels, sample_weight: ArrayLike | None) -> float:
        return accuracy_score(as_targets(y), predictions, sample_weight=sample_weight)

    score = Penalized.score  # scikit-learn's mixin comes first among the bases, and its own takes no offset

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: MatrixLike, *, offset: ArrayLike | None = None) -> Floats:
        """The logarithms of `predict_proba`."""
        return _log_probabilities(self._scores(X, offset), self.fits_[0].setting.loss_function)

    @available_if(_has_probabilities)
    def predict_proba(self, X: MatrixLike, *, offset: ArrayLike | None = None) -> Floats:
        """The probability of each of `classes_`, for each row."""
        return np.exp(self.predict_log_proba(X, **only_if_given(offset)))

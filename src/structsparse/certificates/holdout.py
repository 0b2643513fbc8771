"""The certificate from rows that the model never saw."""

from math import log

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._base.checks import Floats, Indices, labels, some, vector
from ..solvers import Fit
from ..structures import Euclidean
from .agreement import PREDICTIONS, ROOM, are_among, predicted, require_centred
from .binomial import binomial_limit, bounded_limit, class_limits
from .losses import NO_VALUES, RegressionLoss, class_signs, require_known
from .models import classes_of, describe, is_ours, require_same_columns
from .result import CUT, ERROR_RATE, IID, UNSEEN, Certificate


def holdout(model: object, X: object, y: ArrayLike, loss: RegressionLoss | None, delta: float) -> Certificate:
    classes = classes_of(model)
    if loss is not None:
        if not hasattr(model, "predict") and classes is not None:
            raise ValueError(NO_VALUES)
        values = vector(predicted(model, X) if hasattr(model, "predict") else _scores(model, X), PREDICTIONS)
        n = len(values)
        y = loss.targets(y, n)
        mean = loss.mean(y, values)
        bound = bounded_limit(min(mean / loss.worst, 1), n, -log(delta)) * loss.worst
        facts = loss.name, mean, loss.best_constant(y), loss.worst
        return Certificate(bound, "holdout", delta, n, *facts, {}, (IID, UNSEEN, loss.assumption))
    predictions, is_cut = _labels(model, X, y)
    found, codes = labels(y, "y", len(predictions))
    if classes is not None:
        require_known(found, np.asarray(classes))
        known = np.asarray(classes).tolist()
        codes = np.array([known.index(label) for label in found.tolist()])[codes]
        found = np.asarray(classes)
    return label_certificate(predictions, found, codes, delta, "holdout", (CUT,) if is_cut else ())


def label_certificate(
    predictions: NDArray[np.generic],
    classes: NDArray[np.generic],
    codes: Indices,
    delta: float,
    method: str,
    assumptions: tuple[str, ...],
) -> Certificate:
    """From a model's predictions on rows that it never saw, whose labels are classes[codes]."""
    n = len(codes)
    wrong = predictions != classes[codes]
    errors = int(wrong.sum())
    return Certificate(
        bound=binomial_limit(errors, n, -log(delta)),
        method=method,
        delta=delta,
        n=n,
        loss=ERROR_RATE,
        training_error=errors / n,
        constant_error=float(1 - np.bincount(codes).max() / n),
        worst=1.0,
        terms={"errors": errors},
        assumptions=(IID, UNSEEN, *assumptions),
        class_bounds=dict(zip(classes.tolist(), class_limits(wrong, codes, len(classes), -log(delta)), strict=True)),
    )


def _scores(model: object, X: object) -> Floats:
    linear = describe(model, X)
    require_same_columns(linear, X)
    return (linear.structure or Euclidean())._scores(X, linear.coef, linear.training_rows, None) + linear.intercept


def _labels(model: object, X: object, y: ArrayLike) -> tuple[NDArray[np.generic], bool]:
    """The labels that the model predicts, and whether they come from cutting a regression at 0."""
    classes = classes_of(model)
    if not hasattr(model, "predict"):
        scores = _scores(model, X)
        return class_signs(y, len(scores), classes)[1][(scores > 0).astype(np.intp)], classes is None
    predictions = predicted(model, X)
    found = labels(y, "y", len(predictions))[0]
    if classes is not None or are_among(predictions, found):
        return predictions, False
    if (values := _linear_values(model, X, predictions)) is not None:
        signs, classes = class_signs(y, len(values), None)
        require_centred(values, signs, classes)
        return classes[(values > 0).astype(np.intp)], True
    # These rows may lack a class that the model predicts.
    whole = predictions.dtype.kind != "f" or not (predictions.astype(np.float64) % 1).any()
    given = set(predictions.tolist())
    recoded = len(given) == len(found) == 2  # such as -1 and 1 for 0 and 1
    if whole and not recoded and given & set(found.tolist()):
        return predictions, False
    raise ValueError(
        f"model.predict returns values ({some(list(dict.fromkeys(predictions.tolist())), 3)}) that are not the labels "
        f"of y ({some(found.tolist())}). For loss='zero_one', give it a predict that returns labels"
    )


def _linear_values(model: object, X: object, predictions: NDArray[np.generic]) -> Floats | None:
    """The predictions, if they are a linear model's scores, with no link function."""
    is_linear = isinstance(model, Fit) or (hasattr(model, "coef_") and hasattr(model, "intercept_"))
    if not is_linear or predictions.dtype.kind not in "iuf" or np.size(getattr(model, "intercept_", 0)) > 1:
        return None
    values = predictions.astype(np.float64)
    if is_ours(model):  # its links were refused by name, and its columns may be factors
        return values
    scores = _scores(model, X)
    return values if np.abs(values - scores).max() <= ROOM * np.abs(scores).max() else None

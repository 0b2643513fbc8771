"""The certificate from rows that the model never saw."""

from collections.abc import Sequence
from dataclasses import replace
from math import log

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._base.checks import Floats, Indices, Mask, format_some, labels, plain_array, vector
from .._matrix.repeats import checked_row_groups, group_means
from ..fitting import Fit
from ..structures import Euclidean
from .agreement import PREDICTIONS, ROOM, are_among, predicted, require_centred
from .binomial import binomial_limit, bounded_limit, class_limits
from .independence import require_unseen
from .losses import NO_VALUES, RegressionLoss, class_signs, require_known
from .models import classes_of, describe, is_ours
from .result import CUT, ERROR_RATE, GROUPED, IID, UNSEEN, Certificate


def holdout(
    models: Sequence[object],
    X: object,
    y: ArrayLike,
    row_groups: ArrayLike | None,
    loss: RegressionLoss | None,
    delta: float,
) -> list[Certificate]:
    """Of one model or the fits of a path, which share delta."""
    groups = checked_row_groups(row_groups, X, np.size(plain_array(y, "y")), y)
    share = delta / len(models)
    if loss is None:
        found = [_of_classifier(model, X, y, groups, share) for model in models]
    else:
        found = [_of_regression(model, X, y, groups, loss, share) for model in models]
    require_unseen(models, X)  # last, so that the models themselves say what is wrong with an X that they cannot read
    return [replace(certificate, delta=delta) for certificate in found]


def _of_regression(
    model: object, X: object, y: ArrayLike, groups: Indices | None, loss: RegressionLoss, delta: float
) -> Certificate:
    if not hasattr(model, "predict") and classes_of(model) is not None:
        raise ValueError(NO_VALUES)
    values = vector(predicted(model, X) if hasattr(model, "predict") else _scores(model, X), PREDICTIONS)
    n = len(values)
    y = loss.targets(y, n)
    mean = loss.mean(y, values, groups=groups)
    count = None if groups is None else len(np.unique(groups))
    bound = bounded_limit(min(mean / loss.worst, 1), count or n, -log(delta)) * loss.worst
    facts = loss.name, mean, loss.best_constant(y, groups), loss.worst
    assumptions = GROUPED if count else IID, UNSEEN, loss.assumption
    return Certificate(bound, "holdout", delta, n, *facts, {}, assumptions, n_row_groups=count)


def _of_classifier(model: object, X: object, y: ArrayLike, groups: Indices | None, delta: float) -> Certificate:
    predictions, is_cut = _labels(model, X, y)
    found, codes = labels(y, "y", len(predictions))
    if (classes := classes_of(model)) is not None:
        require_known(found, np.asarray(classes))
        known = np.asarray(classes).tolist()
        codes = np.array([known.index(label) for label in found.tolist()])[codes]
        found = np.asarray(classes)
    wrong = predictions != found[codes]
    assumptions = (CUT,) if is_cut else ()
    declared = None if classes is None else np.ones(len(found), bool)
    return label_certificate(wrong, found, codes, delta, "holdout", assumptions, groups, declared)


def label_certificate(
    wrong: Mask,
    classes: NDArray[np.generic],
    codes: Indices,
    delta: float,
    method: str,
    assumptions: tuple[str, ...],
    groups: Indices | None = None,
    declared: Mask | None = None,
) -> Certificate:
    """From a model's errors on independent rows, or groups of rows, that it never saw. The labels are classes[codes].

    With groups, `declared` marks the classes that were known without these rows; without it no class has a limit.
    """
    nats = -log(delta)
    errors = int(wrong.sum())
    rates = group_means(wrong, groups)
    if groups is None:
        bound = binomial_limit(errors, len(codes), nats)
        limits = class_limits(wrong, codes, len(classes), nats)
    else:
        bound = bounded_limit(float(rates.mean()), len(rates), nats)
        limits = [] if declared is None else _grouped_class_limits(wrong, codes, groups, declared, nats)
    return Certificate(
        bound=bound,
        method=method,
        delta=delta,
        n=len(codes),
        loss=ERROR_RATE,
        training_error=float(rates.mean()),
        constant_error=min(float(group_means(codes != code, groups).mean()) for code in np.unique(codes)),
        worst=1.0,
        terms={"errors": errors},
        assumptions=(IID if groups is None else GROUPED, UNSEEN, *assumptions),
        class_bounds=dict(zip(classes.tolist(), limits, strict=False)),
        n_row_groups=None if groups is None else len(rates),
    )


def _grouped_class_limits(wrong: Mask, codes: Indices, groups: Indices, declared: Mask, nats: float) -> list[float]:
    """A group may hold several classes, so the proof cannot condition on which ones occur in these rows.

    Only the declared classes share delta and get a limit below 1.
    """
    nats += log(np.count_nonzero(declared))
    limits = [1.0] * len(declared)
    for code in np.intersect1d(np.flatnonzero(declared), codes):
        rates = group_means(wrong[codes == code], groups[codes == code])
        limits[code] = bounded_limit(float(rates.mean()), len(rates), nats)
    return limits


def _scores(model: object, X: object) -> Floats:
    linear = describe(model, X)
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
        f"model.predict returns values ({format_some(list(dict.fromkeys(predictions.tolist())), 3)}) that are not "
        f"the labels of y ({format_some(found.tolist())}). For loss='zero_one', give it a predict that returns labels"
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

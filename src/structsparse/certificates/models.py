"""From the kinds of model that people have to the few facts that a certificate uses."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base.checks import Floats, Indices, finite_array, is_sparse
from .._matrix.inputs import column_names
from ..solvers import Fit
from ..structures import Structure
from .scorecard import Scorecard

WEIGHTED = (
    "sample weights cannot be certified: the bound is for independent rows that count equally. "
    "Fit without sample_weight, or use method='holdout' on unweighted rows"
)


@dataclass(frozen=True)
class Model:
    coef: Floats
    intercept: float
    fit_intercept: bool  # as declared; an intercept that happens to be 0 proves nothing
    classes: Any = None
    structure: Structure | None = None
    q: float = 1
    selected: Indices | None = None
    feature_names: tuple[Any, ...] | None = None
    training_rows: Any = None
    predict: Any = None  # of a model from another library


def without_pipeline(model: Any, X: Any) -> tuple[Any, Any]:
    """The last step of a Pipeline whose other steps learned nothing from these rows, and its input."""
    while hasattr(model, "steps"):
        from sklearn.utils import get_tags

        for name, step in model.steps[:-1]:
            if step is None or isinstance(step, str):
                continue
            frozen = type(step).__name__ == "FrozenEstimator"
            if not frozen and (hasattr(step, "transformers") or hasattr(step, "steps") or get_tags(step).requires_fit):
                raise ValueError(
                    f"the Pipeline's step {name!r} is preprocessing fitted on data, which the bound does not cover. "
                    "Fit it on separate rows and wrap it in FrozenEstimator, use standardize=True in place of a "
                    "scaler, or use method='holdout'"
                )
            X = step.transform(X)
        model = model.steps[-1][1]
    return model, X


def describe(model: Any) -> Model:
    if isinstance(model, Fit):
        setting = model.setting
        if setting.weighted:
            raise ValueError(WEIGHTED)
        declared = setting.fit_intercept, model.classes, model.structure, setting.q
        return Model(
            model.coef,
            model.intercept,
            *declared,
            model.selected,
            setting.feature_names,
            setting.training_rows,
        )
    if isinstance(model, Scorecard):
        return Model(
            model.coef,
            model.intercept,
            True,
            model.classes,
            model.structure,
            feature_names=model.feature_names,
        )
    if not (hasattr(model, "coef_") and hasattr(model, "intercept_")):
        raise TypeError(
            f"model must be a Fit or a fitted linear model with coef_ and intercept_, got {type(model).__name__}"
        )
    classes = getattr(model, "classes_", None)
    names = tuple(model.feature_names_in_) if hasattr(model, "feature_names_in_") else None
    coef = finite_array(model.coef_.toarray() if is_sparse(model.coef_) else model.coef_, "coef_")
    intercept = finite_array(model.intercept_, "intercept_")
    if intercept.size > 1 or (classes is not None and len(classes) > 2):
        raise ValueError(
            "the model has more than two classes, or several outputs. Certify each against the rest "
            "with a share of delta, or use method='holdout'"
        )
    if hasattr(model, "fits_"):
        fitted = describe(model.fits_[0])
        return replace(
            fitted,
            coef=coef.reshape(fitted.coef.shape),
            intercept=intercept.item(),
            classes=classes,
            feature_names=names,
        )
    if coef.ndim > 1 and len(coef) > 1:
        raise ValueError(
            f"coef_ must hold one output's coefficients, not more than two classes'; got shape {coef.shape}"
        )
    return Model(
        coef.ravel(),
        intercept.item(),
        bool(getattr(model, "fit_intercept", True)),
        classes,
        feature_names=names,
        predict=getattr(model, "predict", None),
    )


def require_same_columns(model: Model, X: Any) -> None:
    names = column_names(X)
    if None not in (names, model.feature_names) and names != model.feature_names:
        raise ValueError("X must have the columns that the model was fitted on, in the same order")


def require_same_predictions(model: Model, X: Any, scores: Floats, slack: Floats) -> None:
    """A link function or a moved threshold would make the certificate one for another model."""
    if model.predict is None:
        return
    predictions, room = np.ravel(model.predict(X)), 1e10 * slack  # it may compute in float32
    if model.classes is None:
        differs = np.abs(predictions - scores) > room
    else:
        differs = (predictions != np.asarray(model.classes)[(scores > 0).astype(np.intp)]) & (np.abs(scores) > room)
    if differs.any():
        raise ValueError("model does not predict X @ coef_ + intercept_, or its sign; use method='holdout'")


def rounded_scores(data: Any, columns: Indices, coefs: Floats, intercepts: Any) -> tuple[Floats, Floats, Floats]:
    """X[:, columns] @ coefs + intercepts, a bound on its rounding error, and the rows' l1 norms there."""
    scores, sizes = np.empty((2, data.n, *coefs.shape[1:]))
    lengths = np.empty(data.n)
    with np.errstate(all="ignore"):
        for rows, block in data.row_blocks(columns):
            scores[rows] = block @ coefs + intercepts
            block = np.abs(block)
            sizes[rows], lengths[rows] = block @ np.abs(coefs) + np.abs(intercepts), block.sum(1)
    if not np.isfinite(sizes).all():
        raise data.too_large()
    return scores, sizes * ((len(columns) + 4) * np.finfo(float).eps) + 1e-300 * (sizes > 0), lengths

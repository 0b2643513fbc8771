"""From the kinds of model that people have to the few facts that a certificate uses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._base.alignment import is_shuffled, order_for, require_columns
from .._base.checks import Floats, Indices, finite_array, is_sparse
from .._base.frames import Names, column_names, entry_names
from .._matrix.data import EVERY, Data
from ..fitting import Fit
from ..losses import Absolute, Hinge, Huber, Logistic, Quantile, SmoothHinge, Squared
from ..structures import Structure
from .scorecard import Scorecard


@dataclass(frozen=True)
class Model:
    coef: Floats
    intercept: float
    fit_intercept: bool  # as declared; an intercept that happens to be 0 proves nothing
    classes: ArrayLike | None = None
    structure: Structure | None = None
    q: float = 1
    selected: Indices | None = None
    feature_names: Names | None = None
    training_rows: object = None
    predict: Callable[..., ArrayLike] | None = None  # None if it is known to follow `coef` and `intercept`
    has_predict: bool = True
    is_ours: bool = True  # whether `predict` is all this library's code
    is_single: bool = False  # whether the coefficients came as float32


def classes_of(model: object) -> ArrayLike | None:
    return getattr(model, "classes_", getattr(model, "classes", None))


def own_fit(model: object) -> Fit | None:
    """The model itself, or the first fit of one of this library's estimators."""
    fits = getattr(model, "fits_", None)
    fit = fits[0] if isinstance(fits, list) and fits else model
    return fit if isinstance(fit, Fit) else None


def is_ours(model: object) -> bool:
    """Whether no subclass, wrapper or assignment has replaced a method that its predictions go through."""
    names = "predict", "decision_function", "_scores", "_predictions"
    methods = [getattr(model, name) for name in names if hasattr(model, name)]
    return all(
        getattr(method, "__self__", None) is not None and str(method.__module__).startswith("structsparse.")
        for method in methods
    )


def require_covered_loss(model: object, method: str, loss: str | None) -> None:
    """Of this library's fits. The bounds are about one score, X @ coef + intercept, that is predicted or cut at 0."""
    if (fit := own_fit(model)) is None:
        return
    setting = fit.setting
    if getattr(model, "normalize", None) == "trace" and method != "holdout":
        raise ValueError("normalize='trace' learns the kernels from the sample; use method='holdout'")
    if setting.coding is not None and method != "holdout":
        raise ValueError(
            "the model learned the levels of its factors, or its formula's terms, from the sample, which the bound "
            "does not cover; use method='holdout', or fit it on indicator columns that were fixed beforehand"
        )
    if setting.has_offset:
        raise ValueError(
            "certify does not cover a fit with an offset, since it cannot give one to predict. "
            "Pass a model whose predict takes the offset from a column of X, with method='holdout'"
        )
    if setting.loss_function.kind == "survival":
        raise ValueError(f"certify does not cover the {setting.loss} loss")
    if setting.outputs and setting.classes is None:
        raise ValueError("certify does not cover several responses")
    if isinstance(setting.loss_function, Squared | Logistic | Huber | SmoothHinge | Hinge | Absolute | Quantile):
        return
    if setting.loss_function.has_relative_scores and method != "holdout":
        raise ValueError(
            f"certify covers the {setting.loss} loss only with method='holdout', since the bounds on training rows are "
            "about one score and not more than two classes. Use rows that the model never saw, or CertifiedClassifier"
        )
    if method != "holdout" or (setting.classes is None and loss not in ("squared", "absolute")):
        errors = "" if setting.classes is not None else " and loss='squared' or 'absolute'"
        raise ValueError(f"certify covers the {setting.loss} loss only with method='holdout'{errors}")


def describe(model: object, X: object) -> Model:
    """The model as it acts on the columns of X, which must be those that it was fitted on."""
    described = _on_columns(_coefficients(model), model, X)
    require_columns(column_names(X), described.feature_names)
    ours = is_ours(model)
    known = ours and isinstance(model, Fit | Scorecard)  # they are frozen; an estimator's attributes may be edited
    predict = getattr(model, "predict", None)
    return replace(described, predict=None if known else predict, has_predict=predict is not None, is_ours=ours)


def _on_columns(described: Model, model: object, X: object) -> Model:
    names = column_names(X)
    known = None if described.structure is None else described.structure._known_names()
    if described.feature_names is None and is_shuffled(names, known):  # fitted on an array, by a structure with names
        return replace(described, feature_names=known)
    labels = entry_names(getattr(model, "coef_", None))
    if hasattr(model, "predict") and not is_shuffled(labels, names):
        return described  # the comparison with `predict` shows whether positions are meant
    order = order_for(labels, names, "coef_")
    return described if order is None else replace(described, coef=described.coef[order])


def _coefficients(model: object) -> Model:
    if isinstance(model, Fit):
        setting = model.setting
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
            f"model must be a Fit or a fitted linear model with coef_ and intercept_, got {type(model).__name__}. "
            + ("It has its own certificate_; or use" if hasattr(model, "certificate_") else "For any other, use")
            + " method='holdout' on rows that it never saw"
        )
    classes = classes_of(model)
    names = tuple(model.feature_names_in_) if hasattr(model, "feature_names_in_") else None
    coef = finite_array(model.coef_.toarray() if is_sparse(model.coef_) else model.coef_, "coef_")
    intercept = finite_array(model.intercept_, "intercept_")
    if intercept.size > 1 or (classes is not None and np.size(classes) > 2):
        raise ValueError(
            "the model has more than two classes, or several outputs. Certify each against the rest "
            "with a share of delta, or use method='holdout'"
        )
    if fit := own_fit(model):
        fitted = _coefficients(fit)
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
        is_single=getattr(model.coef_, "dtype", None) == np.float32,
    )


class Scores(NamedTuple):
    """A model's values, a bound on their rounding error, and the sums of their terms' absolute values."""

    values: Floats
    slack: Floats
    sizes: Floats


def rounded_scores(data: Data, columns: Indices, coefs: Floats, intercepts: Floats | float) -> tuple[Scores, Floats]:
    """X[:, columns] @ coefs + intercepts, and the rows' l1 norms there."""
    values, sizes = np.empty((2, data.n, *coefs.shape[1:]))
    lengths = np.empty(data.n)
    blocks = [(EVERY, data.array[:, columns].astype(np.float64))] if data.is_sparse else data.row_blocks(columns)
    with np.errstate(all="ignore"):
        for rows, block in blocks:
            values[rows] = block @ coefs + intercepts
            block = abs(block)
            sizes[rows] = block @ np.abs(coefs) + np.abs(intercepts)
            lengths[rows] = block.sum(1)
    if not np.isfinite(sizes).all():
        raise data.too_large()
    slack = sizes * ((len(columns) + 4) * np.finfo(float).eps) + 1e-300 * (sizes > 0)
    return Scores(values, slack, sizes), lengths

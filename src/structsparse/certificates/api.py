"""`certify`: its arguments, and the route that each kind of model takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import choice, flag, nonnegative, number, plain_array, probability
from .._base.lazy import rows_in_memory
from .._base.threads import worker_count
from .._base.types import Integer, Seed
from ..fitting import Path
from ..structures import Structure
from ..structures.base import checked, require_width
from .agreement import departures
from .certifier import Certifier, Sampler, linear_scores
from .code import scorecard_certificate
from .holdout import holdout
from .independence import require_single_rows
from .losses import RegressionLoss, class_signs
from .models import Model, classes_of, describe, is_ours, require_covered_loss
from .pipelines import without_pipeline
from .result import Certificate
from .scorecard import Scorecard

BOUNDED_LOSSES = "zero_one", "squared", "absolute"
UNBOUNDED_LOSSES = "logistic", "hinge"
WEIGHTED = (
    "sample weights cannot be certified: the bound is for independent rows that count equally. "
    "The model may have been fitted with weights, but certify it without sample_weight"
)


class _Estimator(Protocol):
    """It comes first, since to a type checker a class with an untyped base could be a `Path` too."""

    @property
    def fit(self) -> object: ...


class _Options(TypedDict, total=False):
    structure: Structure | None
    delta: float
    method: str
    loss: str | None
    clip: float | None
    y_range: Sequence[float] | None
    unit: float
    q: float | None
    tail: float
    sampled: bool
    sample_weight: None
    row_groups: ArrayLike | None
    rng: Seed
    workers: Integer


@overload
def certify(model: _Estimator, X: object, y: object, **options: Unpack[_Options]) -> Certificate: ...
@overload
def certify(model: Path, X: object, y: object, **options: Unpack[_Options]) -> list[Certificate]: ...  # type: ignore[overload-overlap]
@overload
def certify(model: object, X: object, y: object, **options: Unpack[_Options]) -> Certificate: ...
def certify(
    model: object,
    X: object,
    y: Any,
    *,
    structure: Structure | None = None,
    delta: float = 0.05,
    method: str = "auto",
    loss: str | None = None,
    clip: float | None = None,
    y_range: Sequence[float] | None = None,
    unit: float = 1.0,
    q: float | None = None,
    tail: float = 0.0,
    sampled: bool = True,
    sample_weight: None = None,
    row_groups: ArrayLike | None = None,
    rng: Seed = None,
    workers: Integer = 1,
) -> Certificate | list[Certificate]:
    """A `Certificate`: a bound on the model's error on new data, with probability at least 1 - delta.

    Parameters
    ----------
    model : Fit, Path, Scorecard or a fitted estimator
        Any other model with `coef_` and `intercept_` needs `structure`. The certificate is about what `predict`
        returns; a model that departs from its coefficients is refused.
    X, y : array-like or table
        The rows, which may be those that the model was fitted and tuned on (except for "holdout").
    structure : Structure, optional
        By default the model's own.
    delta : float
        The certificate fails with at most this probability.
    method : str
        "rademacher", from the model's norm; "sparse", from the size of a classifier's support; "auto", the smaller
        of those that apply, with delta shared; or "holdout", for rows the model never saw, where any model with
        `predict` will do.
    loss : str, optional
        "zero_one" for classifiers; "squared" or "absolute" for regression, with `clip` or `y_range`.
    clip : float, optional
        Each error counts as at most this.
    y_range : (float, float), optional
        Where y surely lies. Predictions are clipped to it.
    unit : float
        A typical size of y, for regression.
    q : float, optional
        Of the norm; by default the model's own, or 1.
    tail : float
        For a countable family whose first operators are the structure, a bound on the sum of the others' squared
        Hilbert-Schmidt norms on these rows. How many are listed may then depend on the rows.
    sampled : bool
        Use the sampler's upper limit for the complexity, at a tenth of delta; else `bounds.moments`.
    sample_weight : None
        Weights are refused. The model may have been fitted with them, but these rows count equally.
    row_groups : array-like, optional
        For "holdout", the patient or other unit of each row; the model must have seen no row of these units. The
        bound is then on the mean loss of a new unit. Without it, a table that plainly repeats its units is refused
        by every method; `np.arange(n)` declares that each row is its own.
    rng : seed or Generator, optional
        For the sampler.
    workers : int
        The sampler's threads.

    Returns
    -------
    Certificate or list of Certificate
        A `Path` gives a list whose bounds all hold at once. A classifier's has `class_bounds` too. A balanced
        `Scorecard` gets a bound on its mean class error, unless `method`, `loss`, `structure` or `tail` is given.

    Raises
    ------
    ValueError
        Where the method does not cover the model, the loss or the preprocessing; where the rows are plainly
        dependent; and where a model of this library recognises the rows of a hold-out as its own.

    Notes
    -----
    Every argument but the model must be chosen without looking at the rows. So must the seed: do not keep
    the best of several calls.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> X = np.random.default_rng(0).choice([-1.0, 1.0], (2000, 6))
    >>> y = X[:, 0] > 0
    >>> fit = ss.solve(X, y, ss.L1(), 0.1, loss="logistic")
    >>> certificate = ss.certify(fit, X, y, method="sparse")
    >>> certificate.bound < 0.01, certificate.class_bounds[True] < 0.02
    (True, True)
    """
    delta = probability(delta, "delta")
    method = choice(method, "method", ("auto", "rademacher", "sparse", "holdout"))
    tail = nonnegative(tail, "tail")
    if sample_weight is not None:
        raise ValueError(WEIGHTED)
    if loss is not None and choice(loss, "loss", BOUNDED_LOSSES + UNBOUNDED_LOSSES) in UNBOUNDED_LOSSES:
        raise ValueError(f"the {loss} loss is unbounded and cannot be certified; use loss='zero_one'")
    X, y, row_groups = rows_in_memory(X=X, y=y, row_groups=row_groups)
    if method != "holdout":
        require_single_rows(row_groups, X, np.size(plain_array(y, "y")), y)
        model, X = without_pipeline(model, X)
    if isinstance(model, Path) and not is_ours(model):
        raise ValueError("the Path has a predict of its own, which its fits' certificates would not be about")
    models = list(model) if isinstance(model, Path) else [model]
    if not models:
        raise ValueError("model is an empty path: it holds no fits")
    classes = classes_of(models[0])
    require_covered_loss(models[0], method, loss)
    regression = None
    if not (loss == "zero_one" or (loss is None and classes is not None)):
        regression = RegressionLoss.declared(loss, clip, y_range)
    elif clip is not None or y_range is not None:
        raise ValueError("clip and y_range are for regression; give loss='squared' or 'absolute' with them")
    if method == "holdout":
        results = holdout(models, X, y, row_groups, regression, delta)
    elif isinstance(model, Scorecard) and method == "auto" and structure is None and regression is None and not tail:
        balanced = model.objective == "balanced" and loss is None
        results = [_certify_scorecard(describe(model, X), X, y, delta, balanced)]
    else:
        described = [_declared(describe(each, X), structure, q) for each in models]
        sampler = Sampler(rng, worker_count(workers)) if flag(sampled, "sampled") else None
        unit = number(unit, "unit", 1e-150, 1e150)
        if described[0].coef.ndim > 1 and described[0].training_rows is None and hasattr(model, "_new_rows"):
            X = list(model._new_rows(X))  # an estimator also takes precomputed kernels along the last axis
        certifier = Certifier(described[0], X, y, method, regression, delta, unit, sampler, tail)
        results = [certifier.certify(each) for each in described]
    return results if isinstance(model, Path) else results[0]


def _certify_scorecard(model: Model, X: object, y: ArrayLike, delta: float, balanced: bool) -> Certificate:
    assert model.structure is not None
    _, family, data = model.structure._with_sample(X)
    require_width(data.d, len(model.coef), "the model")
    data.require_finite()
    signs, classes = class_signs(y, data.n, model.classes)
    astray = departures(model, X, data, linear_scores(model, data), classes)[0] > 0
    return scorecard_certificate(model.coef, model.intercept, family, data, signs, classes, delta, balanced, astray)


def _declared(model: Model, structure: Structure | None, q: float | None) -> Model:
    if structure is not None and checked(structure) != model.structure:
        model = replace(model, structure=structure, selected=None)
    if model.structure is None:
        raise ValueError("structure is needed for a model from another library, for example structure=L1()")
    if not model.fit_intercept and model.intercept:
        raise ValueError("the model declares fit_intercept=False, but its intercept is not 0")
    return model if q is None else replace(model, q=q)

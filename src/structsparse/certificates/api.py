"""`certify`: which certificates apply to a model, and how delta is shared between them."""

from dataclasses import replace
from functools import cached_property
from math import sqrt
from typing import Any, NamedTuple, Protocol, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from .._base.alignment import warn_of_row_order
from .._base.checks import choice, conjugate, flag, nonnegative, number, probability
from .._base.tables import in_memory, row_labels
from .._base.threads import worker_count
from .._matrix.data import Data
from .._statistics.moments import checked_tail, moment_bound
from .._statistics.sample import Sample
from ..complexity import choose_signs, measure
from ..solvers import Path
from ..structures import Structure
from ..structures.base import checked, require_width
from ..structures.multiple_kernels import KernelFamily
from . import norm_based
from .agreement import departures, require_centred
from .cells import cell_bound
from .code import scorecard_certificate
from .holdout import holdout
from .losses import NO_VALUES, RegressionLoss, class_signs, minority_share
from .models import (
    Model,
    Scores,
    classes_of,
    describe,
    is_ours,
    require_covered_loss,
    require_same_columns,
    rounded_scores,
)
from .pipelines import without_pipeline
from .result import CUT, ERROR_RATE, FIXED, IID, TAIL, Certificate
from .scorecard import Scorecard

SAMPLER_SHARE = 0.1  # of the norm-based certificate's delta
NORM_STEPS = 2000  # the norm is bounded from above after any number
WEIGHTED = (
    "sample weights cannot be certified: the bound is for independent rows that count equally. "
    "The model may have been fitted with weights, but certify it without sample_weight"
)


class _Options(TypedDict, total=False):
    structure: Structure | None
    delta: float
    method: str
    loss: str | None
    clip: float | None
    y_range: tuple[float, float] | None
    unit: float
    q: float | None
    tail: float
    sampled: bool
    sample_weight: None
    rng: object
    workers: int


class _Estimator(Protocol):
    """It comes first, since to a type checker a class with an untyped base could be a `Path` too."""

    @property
    def fit(self) -> object: ...


@overload
def certify(model: _Estimator, X: object, y: object, **options: Unpack[_Options]) -> Certificate: ...
@overload
def certify(model: Path, X: object, y: object, **options: Unpack[_Options]) -> list[Certificate]: ...  # type: ignore[overload-overlap]
@overload
def certify(model: object, X: object, y: object, **options: Unpack[_Options]) -> Certificate: ...
def certify(
    model: Any,
    X: Any,
    y: Any,
    *,
    structure: Structure | None = None,
    delta: float = 0.05,
    method: str = "auto",
    loss: str | None = None,
    clip: float | None = None,
    y_range: tuple[float, float] | None = None,
    unit: float = 1.0,
    q: float | None = None,
    tail: float = 0.0,
    sampled: bool = True,
    sample_weight: None = None,
    rng: Any = None,
    workers: int = 1,
) -> Certificate | list[Certificate]:
    """A `Certificate`: a bound on the model's error on new data, with probability at least 1 - delta.

    Parameters
    ----------
    model : a `Fit`, a `Scorecard`, one of the estimators, or any fitted model with `coef_` and `intercept_`,
        which needs `structure`. A `Path` gives a list of certificates that all hold at once.
        The certificate is about what `predict` returns; a model that departs from its coefficients is refused.
    X, y : the rows, which may be those that the model was fitted and tuned on (except for "holdout").
    method : "rademacher", from the model's norm; "sparse", from the size of a classifier's support;
        "auto", the smaller of those that apply, with delta shared; or "holdout", for rows the model never
        saw, where any model with `predict` will do.
    loss : "zero_one" for classifiers; "squared" or "absolute" for regression, with `clip` or `y_range`.
    clip : each error counts as at most this.
    y_range : where y surely lies. Predictions are clipped to it.
    unit : a typical size of y, for regression.
    q : of the norm; by default the model's own, or 1.
    tail : for a countable family whose first operators are the structure, a bound on the sum of the others'
        squared Hilbert-Schmidt norms on these rows. How many are listed may then depend on the rows.
    sampled : use the sampler's upper limit for the complexity, at a tenth of delta; else `bounds.moments`.
    sample_weight : refused. The model may have been fitted with weights, but these rows count equally.
    rng, workers : for the sampler.

    Returns
    -------
    Certificate, or a list of them for a `Path`. A classifier's has `class_bounds` too. A balanced `Scorecard`
    gets a bound on its mean class error, unless `method` or `loss` is given.

    Raises
    ------
    ValueError : where the method does not cover the model, the loss or the preprocessing.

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
    delta, method = (
        probability(delta, "delta"),
        choice(method, "method", ("auto", "rademacher", "sparse", "holdout")),
    )
    tail = nonnegative(tail, "tail")
    if sample_weight is not None:
        raise ValueError(WEIGHTED)
    if loss is not None and choice(loss, "loss", ("zero_one", "squared", "absolute", "logistic", "hinge")) in (
        "logistic",
        "hinge",
    ):
        raise ValueError(f"the {loss} loss is unbounded and cannot be certified; use loss='zero_one'")
    X, y = in_memory(X, "X"), in_memory(y, "y")
    warn_of_row_order(row_labels(X), y=y)
    if method != "holdout":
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
        # One limit per model, so a path's models share delta.
        shared = delta / len(models)
        results = [replace(holdout(each, X, y, regression, shared), delta=delta) for each in models]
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


def _certify_scorecard(model: Model, X: Any, y: Any, delta: float, balanced: bool) -> Certificate:
    assert model.structure is not None
    require_same_columns(model, X)
    _, family, data = model.structure._with_sample(X)
    require_width(data.d, len(model.coef), "the model")
    data.require_finite()
    signs, classes = class_signs(y, data.n, model.classes)
    astray = departures(model, X, data, _linear_scores(model, data), classes)[0] > 0
    return scorecard_certificate(model.coef, model.intercept, family, data, signs, classes, delta, balanced, astray)


def _linear_scores(model: Model, data: Data) -> Scores:
    used = np.flatnonzero(model.coef)
    return rounded_scores(data, used, model.coef[used], model.intercept)[0]


def _declared(model: Model, structure: Structure | None, q: float | None) -> Model:
    if structure is not None and checked(structure) != model.structure:
        model = replace(model, structure=structure, selected=None)
    if model.structure is None:
        raise ValueError("structure is needed for a model from another library, for example structure=L1()")
    if not model.fit_intercept and model.intercept:
        raise ValueError("the model declares fit_intercept=False, but its intercept is not 0")
    return model if q is None else replace(model, q=q)


class Sampler(NamedTuple):
    rng: Any
    workers: int


class Certifier:
    """The part of a certificate that depends on the rows and the declarations, but not on the coefficients."""

    def __init__(
        self,
        model: Model,
        X: Any,
        y: Any,
        method: str,
        loss: RegressionLoss | None,
        delta: float,
        unit: float,
        sampler: Sampler | None,
        tail: float,
    ) -> None:
        self.unit, self.sampler, workers = unit, sampler, sampler.workers if sampler else 1
        assert model.structure is not None
        require_same_columns(model, X)
        self.sample, self.X, self.loss, self.delta, self.q = (
            Sample(X, model.structure, workers),
            X,
            loss,
            delta,
            model.q,
        )
        family, n = self.sample.family, self.sample.n
        family.check_exponent(conjugate(model.q))
        self.tail = checked_tail(tail, conjugate(model.q))
        _ = self.sample.hs  # checks X
        self.on_kernels = isinstance(family, KernelFamily)
        if self.on_kernels != (model.coef.ndim == 2):
            raise ValueError("structure must be Kernels for a kernel model, and only for one")
        if not self.on_kernels:
            require_width(family.width, len(model.coef), "the model")
        self.labels: NDArray[np.generic] | None
        self.y, self.labels = class_signs(y, n, model.classes) if loss is None else (loss.targets(y, n), None)
        if loss is not None and model.classes is not None:
            raise ValueError(NO_VALUES)
        self.constant_error = minority_share(self.y) if loss is None else loss.best_constant(self.y)
        obstacles = {
            "rademacher": family.unpenalized
            and "unpenalised columns (weight 0) make the norm-based bound infinite: give them a positive weight, "
            "or use method='sparse' for a classifier, or method='holdout'",
            "sparse": (loss is not None or self.on_kernels)
            and "method='sparse' is for linear classifiers; use method='rademacher' or 'holdout'",
        }
        if self.tail:
            obstacles["sparse"] = "method='sparse' counts the groups, so it takes no tail; use method='rademacher'"
        wanted = list(obstacles) if method == "auto" else [method]
        self.methods = [name for name in wanted if not obstacles[name]]
        if not self.methods:
            raise ValueError(obstacles[wanted[0]])
        self.share = delta / len(self.methods)

    @cached_property
    def complexity(self) -> float:
        sample = self.sample
        if self.sampler is None:
            return 2 / sample.n * moment_bound(sample.spectra, conjugate(self.q), sqrt(self.tail))
        signs = choose_signs("auto", 4096, sample.n, self.sampler.rng)
        sampled = measure(sample, signs, self.q, sharp=not self.on_kernels, tail=self.tail)
        return sampled.upper(self.share * SAMPLER_SHARE)

    def _evaluate(self, model: Model) -> tuple[Scores, Any]:
        """The model's values, and the family in which its norm is taken."""
        if not self.on_kernels:
            return _linear_scores(model, self.sample.data), self.sample.family
        assert model.structure is not None
        scores = model.structure._scores(self.X, model.coef, model.training_rows, None) + model.intercept
        here: Any = self.sample.family
        home = here if model.training_rows is None else model.structure._with_sample(model.training_rows)[1]
        sizes = abs(model.intercept) + sum(
            np.sqrt(new.diagonal()) * (np.abs(c) @ np.sqrt(old.diagonal()))
            for new, old, c in zip(here.grams, home.grams, model.coef, strict=True)  # type: ignore[union-attr]
        )
        return Scores(scores, sizes * (model.coef.size * np.finfo(float).eps + 1e-10), sizes), home

    def certify(self, model: Model) -> Certificate:
        evaluated, family = self._evaluate(model)
        loss, y, n, found = self.loss, self.y, self.sample.n, {}
        scores = evaluated.values
        by_class = []
        distances, gave_labels = departures(model, self.X, self.sample.data, evaluated, self.labels)
        # A row on which `predict` may be on the other side of 0 counts as an error.
        astray = (distances > 0) & (distances >= np.abs(scores))
        slack = np.maximum(evaluated.slack, distances)
        is_cut = loss is None and model.classes is None and not gave_labels
        if is_cut and model.has_predict and self.labels is not None:
            require_centred(scores, y, self.labels)
        if "rademacher" in self.methods:
            norm = family.decompose(model.coef, float(self.q), 1e-6, NORM_STEPS).upper
            intercept = abs(model.intercept) if model.fit_intercept else None
            delta = self.share * (1 - SAMPLER_SHARE if self.sampler else 1)
            if loss is None:
                margins = y * scores - slack
                found["rademacher"] = norm_based.classification(margins, norm, intercept, self.complexity, delta)
                by_class.append(norm_based.by_class(margins, y, norm, intercept, self.complexity, delta))
            else:
                mean = loss.mean(y, scores, slack)
                found["rademacher"] = norm_based.regression(
                    mean, loss, norm, intercept, self.complexity, n, delta, self.unit
                )
        if "sparse" in self.methods:
            bound, terms, limits = cell_bound(model, family, self.sample.data, y, self.share, astray)
            found["sparse"] = bound, terms
            by_class.append(limits)
        method = min(found, key=lambda name: found[name][0])
        bound, terms = found[method]
        terms = terms | {f"{name}_bound": other for name, (other, _) in found.items() if name != method}
        if loss is None:
            facts = ERROR_RATE, float(np.mean((y * scores <= 0) | astray)), self.constant_error, 1.0
        else:
            facts = loss.name, loss.mean(y, scores), self.constant_error, loss.worst
        assumptions = (IID, FIXED, *([TAIL] if self.tail else []), *([loss.assumption] if loss else [CUT] * is_cut))
        class_bounds = {}
        if self.labels is not None:
            class_bounds = dict(zip(self.labels.tolist(), np.min(by_class, 0).tolist(), strict=True))
        return Certificate(float(bound), method, self.delta, n, *facts, terms, assumptions, class_bounds)

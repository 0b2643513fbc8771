"""The certificates from training rows: which methods apply to a model, and how they share delta."""

from functools import cached_property
from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._base.checks import conjugate
from .._base.types import Seed
from .._matrix.data import Data
from .._statistics.moments import checked_tail, moment_bound
from .._statistics.sample import SampleStatistics
from ..complexity import choose_signs, measure
from ..structures.base import Family, require_width
from ..structures.multiple_kernels import KernelFamily
from . import norm_based
from .agreement import departures, require_centred
from .cells import cell_bound
from .losses import NO_VALUES, RegressionLoss, class_signs, minority_share
from .models import Model, Scores, rounded_scores
from .result import CUT, ERROR_RATE, FIXED, IID, TAIL, Certificate

SAMPLER_SHARE = 0.1  # of the norm-based certificate's delta
NORM_STEPS = 2000  # the norm is bounded from above after any number


def linear_scores(model: Model, data: Data) -> Scores:
    used = np.flatnonzero(model.coef)
    return rounded_scores(data, used, model.coef[used], model.intercept)[0]


class Sampler(NamedTuple):
    rng: Seed
    workers: int


class Certifier:
    """The part of a certificate that depends on the rows and the declarations, but not on the coefficients."""

    def __init__(
        self,
        model: Model,
        X: object,
        y: ArrayLike,
        method: str,
        loss: RegressionLoss | None,
        delta: float,
        unit: float,
        sampler: Sampler | None,
        tail: float,
    ) -> None:
        assert model.structure is not None
        self.sample = SampleStatistics(X, model.structure, sampler.workers if sampler else 1)
        self.X = X
        self.loss = loss
        self.delta = delta
        self.q = model.q
        self.unit = unit
        self.sampler = sampler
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

    def _evaluate(self, model: Model) -> tuple[Scores, Family]:
        """The model's values, and the family in which its norm is taken."""
        if not self.on_kernels:
            return linear_scores(model, self.sample.data), self.sample.family
        assert model.structure is not None
        scores = model.structure._scores(self.X, model.coef, model.training_rows, None) + model.intercept
        here = self.sample.family
        home = here if model.training_rows is None else model.structure._with_sample(model.training_rows)[1]
        assert isinstance(here, KernelFamily) and isinstance(home, KernelFamily)
        terms = [
            np.sqrt(new.diagonal()) * (np.abs(c) @ np.sqrt(old.diagonal()))
            for new, old, c in zip(here.grams, home.grams, model.coef, strict=True)
        ]
        sizes = abs(model.intercept) + np.sum(terms, 0)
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

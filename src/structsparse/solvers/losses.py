"""The losses, with the intercept minimised out, and their Fenchel conjugates."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import exp, inf, log
from typing import Any

import numpy as np

from .._base.checks import Floats, labels, some, vector
from .._matrix.data import reciprocal_power_of_two


@dataclass(slots=True)
class Point:
    """A loss at some fitted values, whose intercept is already the best."""

    fitted: Floats
    intercept: float
    value: float
    residual: Floats  # minus the gradient in `fitted`
    curvature: Floats | None  # the second derivatives; None if all are 1/n
    misses: Floats | None = None  # logistic: the probabilities of the wrong class


class Loss(ABC):
    """The mean loss, with `weights` that sum to 1 (None if equal), for (y - origin) * unit."""

    is_quadratic: bool
    classes: Any = None
    origin, unit = 0.0, 1.0

    def __init__(self, n: int, weights: Floats | None, fit_intercept: bool) -> None:
        self.n, self.weights, self.fit_intercept = n, weights, fit_intercept
        self.row_weights: Any = 1 / n if weights is None else weights

    @abstractmethod
    def at(self, fitted: Floats, intercept: float = 0.0) -> Point:
        """`fitted` holds `intercept` already, and is taken over."""

    @abstractmethod
    def dual_value(self, point: Point, shrink: float) -> float:
        """Minus the conjugate at shrink * point.residual."""

    def moved(self, point: Point, change: Floats) -> Point:
        return self.at(point.fitted + change, point.intercept)

    def mean(self, values: Floats) -> float:
        return float(values.sum() / self.n if self.weights is None else self.weights @ values)


class Squared(Loss):
    is_quadratic = True

    def __init__(self, y: Any, n: int, weights: Floats | None, fit_intercept: bool) -> None:
        super().__init__(n, weights, fit_intercept)
        y = vector(y, "y", n)
        counted = y if weights is None else y[weights > 0]
        norming = float(reciprocal_power_of_two(np.abs(counted).max()))
        y = y * norming if weights is None else np.where(weights > 0, y, counted[0]) * norming
        origin = counted[0] * norming if fit_intercept else 0.0
        origin += self.mean(y - origin) if fit_intercept else 0
        spread = float(reciprocal_power_of_two(np.abs(y - origin).max()))
        self.origin, self.unit, self.y = origin / norming, min(norming * spread, 2.0**1022), (y - origin) * spread
        self.y *= self.unit / norming / spread

    def at(self, fitted: Floats, intercept: float = 0.0) -> Point:
        errors = self.y - fitted
        if self.fit_intercept:
            shift = self.mean(errors)
            errors -= shift
            fitted += shift
            intercept += shift
        residual = errors * self.row_weights
        return Point(fitted, intercept, float(residual @ errors) / 2, residual, self.weights)

    def dual_value(self, point: Point, shrink: float) -> float:
        return shrink * float(point.residual @ self.y) - shrink**2 * point.value


class Logistic(Loss):
    is_quadratic = False

    def __init__(self, y: Any, n: int, weights: Floats | None, fit_intercept: bool) -> None:
        super().__init__(n, weights, fit_intercept)
        self.classes, codes = labels(y, "y", n)
        if len(self.classes) != 2:
            raise ValueError(
                f"y must hold two classes for the logistic loss, got {len(self.classes)}: {some(self.classes)}"
            )
        self.signs = 2.0 * codes - 1
        self.by_class = np.array([1 - codes, codes]) * self.row_weights
        self.signed = self.signs * self.row_weights
        if not self.by_class.sum(1).all():
            raise ValueError("sample_weight leaves only one class in y; the logistic loss needs two classes")

    def _misses(self, fitted: Floats) -> tuple[Floats, Floats]:
        odds = np.exp(np.clip(self.signs * fitted, -300, 300))
        misses = 1 / (1 + odds)
        return misses, misses * misses * odds

    def at(self, fitted: Floats, intercept: float = 0.0) -> Point:
        misses, variances = self._misses(fitted)
        low, high, shift = -inf, inf, 0.0
        # Newton's method on the log of the classes' missed mass, which is nearly linear in the intercept.
        for _ in range(200 if self.fit_intercept else 0):
            (negative, positive), slopes = self.by_class @ misses, self.by_class @ variances
            excess = log(positive / negative)
            step = max(min(excess / (slopes[0] / negative + slopes[1] / positive), 20), -20)
            if abs(step) < 1e-8:  # its square is below rounding
                misses -= step * self.signs * variances
                shift += step
                break
            low, high = (shift, high) if excess > 0 else (low, shift)
            shift = shift + step if low < shift + step < high else (low + high) / 2
            misses, variances = self._misses(fitted + shift)
        fitted += shift
        margins = self.signs * fitted
        value = self.mean(np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0))
        return Point(fitted, intercept + shift, value, misses * self.signed, variances * self.row_weights, misses)

    def dual_value(self, point: Point, shrink: float) -> float:
        assert point.misses is not None
        p = np.clip(shrink * point.misses, exp(-700), 1 - 2.0**-53)
        return -self.mean(p * np.log(p) + (1 - p) * np.log1p(-p))


LOSSES: dict[str, Any] = {"squared": Squared, "logistic": Logistic}

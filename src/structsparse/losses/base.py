"""A `Loss` is a description that holds no data. Bound to a sample's y, it is what the solvers evaluate."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from structsparse_ext._solver import loss as compiled

from .._base.checks import Floats

Labels = NDArray[np.generic]


@dataclass(slots=True)
class Point:
    """A loss at some scores, with the intercept that is best for them."""

    scores: Floats  # without the intercept
    intercept: float
    value: float
    residual: Floats  # minus the gradient in the scores
    curvature: Floats  # the Hessian's diagonal
    balanced: bool = True  # the intercept was found, so the residual may be part of a dual point


def row_weights(weights: Floats | None, n: int) -> Floats:
    return np.full(n, 1 / n) if weights is None else weights


@dataclass(frozen=True)
class BoundLoss:
    """The mean loss of (y - origin) * unit. `weights` sum to 1, and are None if they are equal."""

    compiled: compiled.Loss
    weights: Floats | None
    origin: float = 0.0
    unit: float = 1.0
    classes: Labels | None = None
    targets: Floats | None = None  # (y - origin) * unit, for least squares

    has_diagonal_hessian: ClassVar[bool] = True

    @property
    def n(self) -> int:
        return self.compiled.n

    @property
    def fit_intercept(self) -> bool:
        return self.compiled.fit_intercept

    @property
    def is_quadratic(self) -> bool:
        return self.compiled.is_quadratic

    def at(self, scores: Floats, intercept: float = 0.0) -> Point:
        """`intercept` is a guess."""
        intercepts = np.array([intercept])
        value, residual, curvature, balanced = self.compiled.at(np.ascontiguousarray(scores), intercepts)
        return Point(scores, float(intercepts[0]), value, residual, curvature, balanced)

    def moved(self, point: Point, change: Floats) -> Point:
        return self.at(point.scores + change, point.intercept)

    def dual_value(self, point: Point, shrink: float) -> float:
        """At most minus the conjugate at shrink * point.residual."""
        if not point.balanced:
            return -np.inf
        return self.compiled.dual_at(np.ascontiguousarray(point.scores), point.residual, point.value, shrink)

    def hessian_times(self, point: Point, change: Floats) -> Floats:
        """How fast the residual falls as the scores move by `change`, with the intercept kept at its best."""
        if self.fit_intercept:
            change = change - point.curvature @ change / point.curvature.sum()
        return point.curvature * change

    def mean(self, values: Floats) -> float:
        return float(values.sum() / self.n if self.weights is None else self.weights @ values)


class Loss(ABC):
    name: ClassVar[str]

    @abstractmethod
    def bind(self, y: ArrayLike, n: int, weights: Floats | None, fit_intercept: bool) -> BoundLoss:
        """Checks y, which must have n rows."""

    @abstractmethod
    def predict(self, scores: Floats, classes: Labels | None) -> Labels: ...

    def probabilities(self, scores: Floats) -> Floats:
        raise ValueError("predict_proba needs a fit with loss='logistic'")

"""A loss is a description that holds no data. Bound to a sample's y, it is what the solvers evaluate."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from structsparse_ext._solver import loss as compiled

from .._base.checks import Floats, finite_array, format_some, labels

Labels = NDArray[np.generic]
NORMALIZED_NOISE = 1e-13  # in residuals that are differences of terms near 1
WILD_LOSS = 100  # medians of the rows' losses
MIN_CAP = 1e-12  # of the mean loss, for a sample in which most rows are fitted exactly
Intercept = float | Floats  # an array for several outputs


@dataclass(slots=True)
class Point:
    """A loss at some scores, with the intercept that is best for them. Vectors hold one output after another."""

    scores: Floats  # without the intercept
    intercept: Intercept
    value: float
    residual: Floats  # minus the gradient in the scores
    curvature: Floats  # the Hessian's diagonal, or a stand-in for it
    intercept_optimal: bool = True  # the intercept was found, so the residual may be part of a dual point

    @property
    def fitted(self) -> Floats:
        """The scores with the intercept, for one output."""
        return self.scores + self.intercept


def row_weights(weights: Floats | None, n: int) -> Floats:
    return np.full(n, 1 / n) if weights is None else weights


def checked_offset(offset: ArrayLike, shape: tuple[int, ...]) -> Floats:
    """One number stands for that number in every row."""
    values = finite_array(offset, "offset")
    if not values.ndim:
        return np.full(shape, values)
    if values.shape != shape:
        per = "row of X" if len(shape) == 1 else "row of X and output"
        raise ValueError(f"offset must have one entry per {per}, the shape {shape}; got {values.shape}")
    return values


class Rows(NamedTuple):
    """What every loss is told of the sample, beside y. `weights` sum to 1, and are None if they are equal."""

    n: int
    weights: Floats | None
    fit_intercept: bool
    offset: ArrayLike | None = None
    is_checked: bool = False  # a loss of the user's own has already been tried on these rows

    @property
    def each(self) -> Floats:
        return row_weights(self.weights, self.n)

    def offsets(self, *outputs: int) -> Floats:
        """Checked, as (n, *outputs). Zeros stand for none, and for those of rows without weight."""
        if self.offset is None:
            return np.zeros((self.n, *outputs))
        return np.where(self.each > 0, checked_offset(self.offset, (self.n, *outputs)).T, 0).T

    def with_offset(self, loss: compiled.Loss, *outputs: int) -> compiled.Loss:
        return loss if self.offset is None else compiled.OffsetLoss(loss, self.offsets(*outputs).T.ravel())

    def signs(self, y: ArrayLike, loss: str) -> tuple[Labels, Floats]:
        """The two labels, and 1 or -1 for each row; the larger label is positive."""
        classes, codes = labels(y, "y", self.n)
        if len(classes) != 2:
            found = f"{len(classes)}: {format_some(classes.tolist())}"
            raise ValueError(f"y must hold two classes for the {loss} loss, got {found}")
        if self.weights is not None and not np.bincount(codes, self.weights).all():
            raise ValueError(f"sample_weight leaves only one class in y; the {loss} loss needs two classes")
        return classes, 2.0 * codes - 1


@dataclass(frozen=True)
class BoundLoss:
    """The mean loss in the solver's units, where it is at least 0 and near 1.

    A score there is (the user's - origin) * unit, and a residual is the user's times `slope_unit`.
    """

    compiled: compiled.Loss
    weights: Floats | None
    origin: Intercept = 0.0
    unit: float = 1.0
    slope_unit: float = 1.0
    classes: Labels | None = None
    targets: Floats | None = None  # (y - origin) * unit, for least squares
    outputs: int = 0  # 0 where the user's scores are a vector, and not a matrix
    may_diverge: bool = False  # the loss can fall for ever along some direction
    residual_noise: float = 0.0  # residuals whose sizes add up to less are rounding
    smoothness: float = 1.0  # see `rise`
    row_losses: Callable[[Floats], Floats] | None = None  # at some scores, for a loss that may be robust
    ordinary_loss: float = 0.0  # of a row that is surely not wild

    @property
    def n(self) -> int:
        return self.compiled.n

    @property
    def size(self) -> int:
        """Of a vector of scores."""
        return self.compiled.n * self.compiled.outputs

    @property
    def fit_intercept(self) -> bool:
        return self.compiled.fit_intercept

    @property
    def is_quadratic(self) -> bool:
        return self.compiled.is_quadratic

    @property
    def is_coupled(self) -> bool:
        """Whether its Hessian in the scores ties rows or outputs together."""
        return self.compiled.is_coupled

    @property
    def has_diagonal_hessian(self) -> bool:
        """And one output, so that a Newton system is a weighted Gram matrix of X."""
        return not (self.is_coupled or self.outputs)

    def at(self, scores: Floats, intercept: Intercept = 0.0) -> Point:
        """`intercept` is a guess."""
        intercepts = np.zeros(self.compiled.outputs) + intercept
        value, residual, curvature, intercept_optimal = self.compiled.at(np.ascontiguousarray(scores), intercepts)
        return Point(
            scores, intercepts if self.outputs else float(intercepts[0]), value, residual, curvature, intercept_optimal
        )

    def moved(self, point: Point, change: Floats) -> Point:
        return self.at(point.scores + change, point.intercept)

    def dual_value(self, point: Point, dual_scale: float) -> float:
        """At most minus the conjugate at dual_scale * point.residual."""
        if not point.intercept_optimal:
            return -np.inf
        scores = np.ascontiguousarray(point.scores)
        return self.compiled.dual_at(scores, point.residual, point.value, dual_scale, point.intercept)

    def excess(self, point: Point, dual_scale: float) -> float:
        """What a dual point of dual_scale * point.residual adds to the gap, beside the penalty's share."""
        if not point.intercept_optimal:
            return np.inf
        scores = np.ascontiguousarray(point.scores)
        return self.compiled.excess_at(scores, point.residual, point.value, dual_scale, point.intercept)

    def capped_value(self, point: Point) -> float:
        """The loss with wild residuals capped. Beside them a relative gap would say nothing of the other rows."""
        if self.row_losses is None or not point.value:
            return point.value
        losses = self.row_losses(point.fitted)
        weights = row_weights(self.weights, self.n)
        order = np.argsort(losses)
        median = losses[order[np.searchsorted(np.cumsum(weights[order]), 0.5 - 1e-9)]]
        cap = WILD_LOSS * max(median, self.ordinary_loss)
        if not self.ordinary_loss:
            cap = max(cap, MIN_CAP * point.value)
        return float(weights @ np.minimum(losses, cap))

    def hessian_times(self, point: Point, changes: Floats) -> Floats:
        """How fast the residual falls as the scores change, with the intercept kept at its best.

        `changes` is one change of the scores, or a row for each of several.
        """
        if self.is_coupled:
            intercepts = np.full(self.compiled.outputs, point.intercept, float)
            scores = np.ascontiguousarray(point.scores)
            return self.compiled.hessian_times(scores, intercepts, changes.ravel()).reshape(changes.shape)
        curvature = point.curvature.reshape(-1, self.n)
        product = curvature * changes.reshape(-1, *curvature.shape)
        if self.fit_intercept and curvature.any():
            product -= curvature * (product.sum(2) / curvature.sum(1))[..., None]
        return product.reshape(changes.shape)

    def rise(self, point: Point, errors: Floats) -> float:
        """The most that the loss can rise if each score moves by its rounding error.

        Near a point, a loss's second derivative is below `smoothness`, or below twice what it is there.
        """
        second_order = self.smoothness * float(errors.max()) ** 2 / 2 + float(point.curvature @ errors**2)
        return float(np.abs(point.residual) @ errors) + second_order

    def in_user_units(self, value: float) -> float:
        return float(value) / self.unit / self.slope_unit

    def intercepts(self, found: Floats) -> Floats:
        """From those of the scores, in the user's units and a row for each fit, to the ones that fits report."""
        return found


class BaseLoss(ABC):
    """The type of every loss object, for annotations. For a loss of your own, subclass `Loss`.

    Attributes
    ----------
    name : str
        As `Fit.loss` gives it.

    Examples
    --------
    >>> import structsparse as ss
    >>> loss: ss.losses.BaseLoss = ss.losses.Huber(2.0)
    >>> loss.name
    'huber'
    """

    name: ClassVar[str]
    kind: ClassVar[Literal["numbers", "classes", "survival"]] = "numbers"  # of y
    score_name: ClassVar[str] = "mean loss"  # of the mean of `held_out`
    ratio_name: ClassVar[str | None] = None  # of exp(coef), if that has a meaning
    is_likelihood: ClassVar[bool] = False  # it is minus a log likelihood, so information criteria apply
    is_least_squares: ClassVar[bool] = False
    has_corner: ClassVar[bool] = False  # its slope jumps, so it is solved by the method of multipliers
    has_intercept: ClassVar[bool] = True
    has_relative_scores: ClassVar[bool] = False  # only the differences between its outputs matter
    sums_over_rows: ClassVar[bool] = True  # so that chunks of rows can be evaluated apart
    takes_mean: ClassVar[bool] = True  # a mean of valid values of y is a valid value
    is_mean_best: ClassVar[bool] = True  # without features, the best model for that mean is the best for all of y
    # What has happened when unpenalised columns let the loss fall for ever.
    divergence: ClassVar[str] = "the classes are separable"

    @abstractmethod
    def bind(self, y: ArrayLike, rows: Rows) -> BoundLoss:
        """Checks y."""

    def check(self, y: Floats, weights: Floats, offset: ArrayLike | None, first_row: int) -> None:  # noqa: B027
        """Refuses a chunk of numbers that `bind` would, without the checks that need all the rows."""

    def linear_from(self, y: Floats, size: float) -> float | None:
        """For a robust loss, a size of y - f, at least this one, from which it is linear. y holds ordinary values."""
        return size if self.has_corner and self.kind == "numbers" else None

    def held_out(self, y: Floats, scores: Floats) -> Floats:
        """By this a regressor's alphas are compared. y is (rows, 1) and the scores are (rows, alphas); 0 is perfect."""
        raise ValueError(f"the {self.name} loss is not one for a regressor")

    def inverse_link(self, scores: Floats) -> Floats:
        """What a regression predicts at these scores, such as the mean of y. By default, the scores themselves."""
        return scores

    def predict(self, scores: Floats, classes: Labels | None) -> Labels:
        """With several outputs, those are the last axis."""
        return self.inverse_link(scores) if classes is None else classes[(scores > 0).astype(np.intp)]

    def probabilities(self, scores: Floats) -> Floats:
        """A column for each class; an error for a loss that models no probabilities."""
        raise ValueError(f"predict_proba needs a fit with loss='logistic' or 'multinomial', not {self.name!r}")

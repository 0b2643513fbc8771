"""A loss of the user's own."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from structsparse_ext._solver.cancel import poll
from structsparse_ext._solver.loss import PythonLoss

from .._base.checks import Floats, frozen, real_array, vector
from .base import BaseLoss, BoundLoss, Rows

DAMPING = 0.03  # see the built-in losses that are linear in places
ROUNDING = 1e-9  # of a row's loss at the model without features
DIFFERENCE_STEP = 1e-5  # of a score
TRIAL_STEP = 0.5  # in the scores, for the check of `gradient`
HUGE = 1e150


class Loss(BaseLoss):
    """Subclass this, with `value` and `gradient`, for a smooth convex loss of one score for each row.

    The gap rests on three things that only the subclass can know: the loss is convex in the score, `gradient` is its
    derivative, and it is never below `least`. A fit raises an error where it sees one of them fail.

    Examples
    --------
    >>> import structsparse as ss
    >>> class Quartic(ss.losses.Loss):
    ...     def value(self, y, scores):
    ...         return (scores - y) ** 4
    ...     def gradient(self, y, scores):
    ...         return 4 * (scores - y) ** 3
    >>> round(ss.solve([[0.0]] * 2, [1, 3], ss.L1(), 1.0, loss=Quartic()).intercept, 4)
    2.0
    """

    name = "custom"
    divergence = "the loss falls for ever"

    @abstractmethod
    def value(self, y: Floats, scores: Floats) -> ArrayLike:
        """Each row's loss."""

    @abstractmethod
    def gradient(self, y: Floats, scores: Floats) -> ArrayLike:
        """Its derivative in the score."""

    def curvature(self, y: Floats, scores: Floats) -> ArrayLike:
        """Its second derivative, or something like it: that affects only the speed."""
        step = DIFFERENCE_STEP * (1 + np.abs(scores))
        return np.subtract(self.gradient(y, scores + step), self.gradient(y, scores - step)) / (2 * step)

    def least(self, y: Floats) -> ArrayLike:
        """A lower bound on each row's loss. Gaps are relative to the intercept-only model's excess over it."""
        return np.zeros(len(y))

    def bind(self, y: ArrayLike, rows: Rows) -> BoundLoss:
        callbacks = _Callbacks(self, frozen(vector(y, "y", rows.n).copy()), rows.each)
        callbacks.check(rows.offsets())
        loss = PythonLoss(callbacks.value, callbacks.derivatives, rows.each, 1, rows.fit_intercept)
        return BoundLoss(rows.with_offset(loss), rows.weights, may_diverge=True)


class _Callbacks:
    def __init__(self, loss: Loss, y: Floats, weights: Floats) -> None:
        self.loss = loss
        self.y = y
        self.weights = weights
        self.least = self._call(loss.least)
        self.noise = ROUNDING * (np.abs(self.least) + np.abs(self._call(loss.value, np.zeros(len(y)))) + 1)

    def _call(self, method: Callable[..., ArrayLike], *scores: Floats) -> Floats:
        """A step that is too long may overflow; it is then seen as very bad, and shortened."""
        poll()
        name = f"{type(self.loss).__name__}.{method.__name__}"
        with np.errstate(all="ignore"):
            values = real_array(method(self.y, *map(frozen, scores)), f"the result of {name}").astype(np.float64)
        if values.shape != self.y.shape:
            raise ValueError(f"{name} must return one number per row, the shape {self.y.shape}; got {values.shape}")
        if np.isnan(values).any() and method != self.loss.curvature:
            raise ValueError(f"{name} returned NaN, at row {np.isnan(values).argmax()}")
        return np.clip(np.nan_to_num(values), -HUGE, HUGE)

    def check(self, scores: Floats) -> None:
        """A convex function's rise over a step lies between the step times its slopes at the two ends."""
        for step in (TRIAL_STEP, -TRIAL_STEP, DIFFERENCE_STEP**0.5):
            rise = self._call(self.loss.value, scores + step) - self._call(self.loss.value, scores)
            low, high = (step * self._call(self.loss.gradient, at) for at in (scores, scores + step))
            noise = self.noise + ROUNDING * np.abs(rise)
            if (wrong := (rise < low - noise) | (rise > high + noise)).any():
                cause = "gradient is not the derivative of value, or the loss is not convex"
                raise ValueError(f"in {type(self.loss).__name__}, {cause}; see row {wrong.argmax()}")

    def value(self, scores: Floats) -> float:
        excess = self._call(self.loss.value, scores) - self.least
        if (wrong := excess < -self.noise).any():
            raise ValueError(
                f"{type(self.loss).__name__}.value is below its lower bound at row {wrong.argmax()}; "
                "a loss that can be negative must override `least`"
            )
        return max(float(self.weights @ excess), 0)

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        gradient = self._call(self.loss.gradient, scores)
        curvature = self._call(self.loss.curvature, scores)
        if (flat := curvature <= 0).any():
            excess = self._call(self.loss.value, scores) - self.least
            curvature[flat] = DAMPING * gradient[flat] ** 2 / np.maximum(excess[flat], 1 / HUGE)
        return -self.weights * gradient, self.weights * curvature

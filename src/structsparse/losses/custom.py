"""A loss of the user's own."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from structsparse_ext._solver.cancel import poll
from structsparse_ext._solver.loss import PythonLoss

from .._base.checks import Floats, frozen, real_array, vector
from .._matrix.data import reciprocal_power_of_two
from .base import BaseLoss, BoundLoss, Rows

DAMPING = 0.03  # see the built-in losses that are linear in places
ROUNDING = 1e-9  # of a row's loss at the model without features
HUGE = 1e150
DIFFERENCE_STEP = 1e-5  # of a unit of the scores; its square is the least share of a score
TRIAL_STEP = 0.5  # of the scores' scale, for the check of `gradient`
ORDINARY_SCALES = (1e-2, 1e2)  # of the scores; within these they keep their units, in which a link may be written
MAX_CURVATURE = 1e6  # times the mean of the others, which stands in for an infinite one
BISECTIONS = 48  # in the search for a corner
CORNER = 1e-3  # of the gradient's rise over that search's whole range
FAR_RESIDUAL = 10  # times another; a loss counts as linear if its slopes at the two
SAME_SLOPE = 0.01  # differ by less than this share
MIN_DISTINCT = 8  # gradients, which by chance would not all be float32 numbers


class Loss(BaseLoss):
    """Subclass this, with `value` and `gradient`, for a smooth convex loss of one score for each row.

    The gap rests on three things that only the subclass can know: the loss is convex in the score, `gradient` is its
    derivative, and it is never below `least`. A fit raises an error where it sees one of them fail, and
    where the loss has a corner or is computed in float32. Its units do not matter.

    If the loss is minus a log likelihood, set `is_likelihood = True` on the subclass, and fits have `aic` and `bic`.
    A `ratio_name`, such as "rate ratio", makes `summary` show exp(coef). Override `inverse_link`, and `predict` gives
    the mean in the place of the score.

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
    takes_mean = False
    is_mean_best = False

    @abstractmethod
    def value(self, y: Floats, scores: Floats) -> ArrayLike:
        """Each row's loss."""

    @abstractmethod
    def gradient(self, y: Floats, scores: Floats) -> ArrayLike:
        """Its derivative in the score."""

    def curvature(self, y: Floats, scores: Floats) -> ArrayLike:
        """Its second derivative, or something like it: that affects only the speed. By default, a difference."""
        return _difference(lambda at: self.gradient(y, at), scores, 1.0)

    def least(self, y: Floats) -> ArrayLike:
        """A lower bound on each row's loss. Gaps are relative to the intercept-only model's excess over it."""
        return np.zeros(len(y))

    def check(self, y: Floats, weights: Floats, offset: ArrayLike | None, first_row: int) -> None:
        self.bind(y, Rows(len(y), weights, False, offset))

    def linear_from(self, y: Floats, size: float) -> float | None:
        """Where the loss turns out to be robust: from this size of residual on, its slope is the same for every y.

        It must also rise both ways. Through a link, the scores lie far from y, where a loss may be linear in passing.
        """
        both = np.repeat([y.min(), y.max()], 2)
        residuals = size * np.tile([1, FAR_RESIDUAL], 2)
        with np.errstate(all="ignore"):
            slopes = np.array([self.gradient(both, both - residuals), self.gradient(both, both + residuals)])
            is_level = (np.abs(slopes / slopes[:, :1] - 1) < SAME_SLOPE).all()
        return size if is_level and slopes[0, 0] < 0 < slopes[1, 0] else None

    def held_out(self, y: Floats, scores: Floats) -> Floats:
        return np.transpose([np.subtract(self.value(y[:, 0], own), self.least(y[:, 0])) for own in scores.T])

    def bind(self, y: ArrayLike, rows: Rows) -> BoundLoss:
        callbacks = _Callbacks(self, frozen(vector(y, "y", rows.n).copy()), rows.each, rows.offsets())
        if not rows.is_checked:
            callbacks.require_smooth()
            callbacks.require_convex()
        loss = PythonLoss(callbacks.value, callbacks.derivatives, rows.each, 1, rows.fit_intercept)
        unit, slope_unit = callbacks.unit, callbacks.slope_unit
        return BoundLoss(loss, rows.weights, 0.0, unit, slope_unit, may_diverge=True, row_losses=callbacks.row_losses)


def _difference(gradient: Callable[[Floats], ArrayLike], scores: Floats, scale: float) -> Floats:
    step = DIFFERENCE_STEP * (min(scale, 1) + DIFFERENCE_STEP * (scale + np.abs(scores)))
    return np.subtract(gradient(scores + step), gradient(scores - step)) / (2 * step)


class _Callbacks:
    """The user's methods in the solver's units, where the loss and the scores that matter are near 1."""

    def __init__(self, loss: Loss, y: Floats, weights: Floats, offsets: Floats) -> None:
        self.loss = loss
        self.name = type(loss).__name__
        self.y = y
        self.weights = weights
        self.offsets = offsets
        self.least = self._call(loss.least)
        values = self._call(loss.value, offsets)
        slopes = np.abs(self._gradient(offsets))
        # Along its tangent, a row's loss would vanish over this distance.
        distances = (values - self.least)[(slopes > 0) & (weights > 0)] / slopes[(slopes > 0) & (weights > 0)]
        scale = float(np.median(distances)) if len(distances) else 1.0
        is_ordinary = scale <= 0 or ORDINARY_SCALES[0] <= scale <= ORDINARY_SCALES[1]
        self.unit = 1.0 if is_ordinary else float(reciprocal_power_of_two(scale))
        size = abs(float(weights @ (values - self.least))) or 1.0
        self.slope_unit = float(reciprocal_power_of_two(size)) / self.unit
        self.noise = ROUNDING * (np.abs(self.least) + np.abs(values) + size)

    def _call(self, method: Callable[..., ArrayLike], *scores: Floats) -> Floats:
        """A step that is too long may overflow; it is then seen as very bad, and shortened."""
        poll()
        name = f"{self.name}.{method.__name__}"
        with np.errstate(all="ignore"):
            values = real_array(method(self.y, *map(frozen, scores)), f"the result of {name}").astype(np.float64)
        if values.shape != self.y.shape:
            raise ValueError(f"{name} must return one number per row, the shape {self.y.shape}; got {values.shape}")
        if np.isnan(values).any() and method != self.loss.curvature:
            raise ValueError(f"{name} returned NaN, at row {np.isnan(values).argmax()}")
        return np.clip(np.nan_to_num(values), -HUGE, HUGE)

    def _gradient(self, scores: Floats) -> Floats:
        return self._call(self.loss.gradient, scores.view())

    def require_smooth(self) -> None:
        """Bisection follows each row's gradient to where it rises most. At a corner the rise does not shrink."""
        gradients = self._gradient(self.offsets + np.sin(np.arange(1, len(self.y) + 1)) / self.unit)
        with np.errstate(over="ignore"):
            is_single = bool((gradients == gradients.astype(np.float32)).all())
        if is_single and len(np.unique(gradients)) >= MIN_DISTINCT:
            raise ValueError(
                f"{self.name}.gradient is rounded to float32, which can prove no gap; compute it in float64"
            )
        high = np.pi * (np.abs(self.y) + 1 / self.unit)
        low = -np.e / np.pi * high
        at_low, at_high = self._gradient(low), self._gradient(high)
        whole = at_high - at_low
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            at_middle = self._gradient(middle)
            is_below = at_middle - at_low > at_high - at_middle
            high, at_high = np.where(is_below, middle, high), np.where(is_below, at_middle, at_high)
            low, at_low = np.where(is_below, low, middle), np.where(is_below, at_low, at_middle)
        # Beside a huge y, even a smooth bend is narrower than the last interval.
        is_resolved = high - low < ROUNDING / self.unit
        if (jumps := is_resolved & (whole > 0) & (at_high - at_low > CORNER * whole)).any():
            row = int(jumps.argmax())
            raise ValueError(
                f"{self.name} has a corner: in row {row} its gradient jumps at the score {high[row]:.6g}. "
                "A loss of your own must be smooth, so round the corner off, as the Huber loss does"
            )

    def require_convex(self) -> None:
        """A convex function's rise over a step lies between the step times its slopes at the two ends."""
        scores = self.offsets
        for step in np.array([TRIAL_STEP, -TRIAL_STEP, DIFFERENCE_STEP**0.5]) / self.unit:
            rise = self._call(self.loss.value, scores + step) - self._call(self.loss.value, scores)
            low, high = (step * self._gradient(at) for at in (scores, scores + step))
            noise = self.noise + ROUNDING * np.abs(rise)
            if (wrong := (rise < low - noise) | (rise > high + noise)).any():
                cause = "gradient is not the derivative of value, or the loss is not convex"
                raise ValueError(f"in {self.name}, {cause}; see row {wrong.argmax()}")

    def row_losses(self, scores: Floats) -> Floats:
        excess = self._call(self.loss.value, scores / self.unit + self.offsets) - self.least
        if (wrong := excess < -self.noise).any():
            raise ValueError(
                f"{self.name}.value is below its lower bound at row {wrong.argmax()}; "
                "a loss that can be negative must override `least`"
            )
        return np.minimum(excess * (self.unit * self.slope_unit), HUGE)

    def value(self, scores: Floats) -> float:
        return max(float(self.weights @ self.row_losses(scores)), 0)

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        given = scores / self.unit + self.offsets
        gradient = np.clip(self._gradient(given) * self.slope_unit, -HUGE, HUGE)
        if type(self.loss).curvature is Loss.curvature:
            curvature = _difference(self._gradient, given, 1 / self.unit)
        else:
            curvature = self._call(self.loss.curvature, given)
        if (infinite := curvature >= HUGE).any() and not infinite.all():
            curvature[infinite] = MAX_CURVATURE * curvature[~infinite].mean()
        curvature = np.minimum(curvature * (self.slope_unit / self.unit), HUGE)
        if (flat := curvature <= 0).any():
            curvature[flat] = DAMPING * gradient[flat] ** 2 / np.maximum(self.row_losses(scores)[flat], 1 / HUGE)
        return -self.weights * gradient, self.weights * curvature

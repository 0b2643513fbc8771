"""The bounded losses that can be certified."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import Floats, Indices, choice, format_some, labels, number, vector
from .._matrix.repeats import group_means
from ..losses.base import Labels

UNBOUNDED = (
    "an unbounded loss cannot be certified. Choose loss='absolute' or 'squared', and bound it before you "
    "look at the data: clip=t caps each error at t, and y_range=(low, high) states where y surely lies. "
    "For a classifier without classes_, give loss='zero_one'"
)
NO_VALUES = (
    "the model is a classifier: it predicts labels, not the scores that a regression loss would be about. "
    "Use loss='zero_one'"
)


@dataclass(frozen=True)
class RegressionLoss:
    """min(abs(y - f), clip)**power, after f is moved into `y_range` if there is one."""

    power: int
    clip: float
    y_range: tuple[float, float] | None

    @classmethod
    def declared(cls, loss: str | None, clip: float | None, y_range: Sequence[float] | None) -> "RegressionLoss":
        if clip is None and y_range is None:
            raise ValueError(UNBOUNDED)
        power = 1 if choice(loss or "squared", "loss", ("absolute", "squared")) == "absolute" else 2
        if y_range is None:
            return cls(power, number(clip, "clip", 1e-150, 1e150), None)
        if clip is not None:
            raise ValueError("give clip or y_range, not both")
        low, high = vector(y_range, "y_range", 2, "end").tolist()
        return cls(power, number(high - low, "the width of y_range", 1e-150, 1e150), (low, high))

    @property
    def name(self) -> str:
        error = "absolute error" if self.power == 1 else "squared error"
        return f"mean {error} (" + (
            f"capped at {self.worst:g})" if self.y_range is None else "predictions clipped to y_range)"
        )

    @property
    def worst(self) -> float:
        return self.clip**self.power

    @property
    def lipschitz(self) -> float:
        return self.power * self.clip ** (self.power - 1)

    @property
    def assumption(self) -> str:
        return "the cap was fixed beforehand" if self.y_range is None else f"y surely lies in {list(self.y_range)}"

    def targets(self, y: ArrayLike, n: int) -> Floats:
        values = vector(y, "y", n)
        if self.y_range and not self.y_range[0] <= values.min() <= values.max() <= self.y_range[1]:
            raise ValueError(f"y reaches [{values.min():g}, {values.max():g}], outside y_range = {self.y_range}")
        return values

    def mean(self, y: Floats, predictions: Floats, slack: Floats | float = 0.0, groups: Indices | None = None) -> float:
        """Of the rows, or of the groups' means. `slack` bounds the rounding in each prediction."""
        predictions = predictions if self.y_range is None else np.clip(predictions, *self.y_range)
        return float(group_means(np.minimum(np.abs(y - predictions) + slack, self.clip) ** self.power, groups).mean())

    def best_constant(self, y: Floats, groups: Indices | None = None) -> float:
        """Exact with `y_range` and no groups; otherwise the best of the mean and 257 quantiles."""
        levels = [0.5] if self.y_range and groups is None else np.linspace(0, 1, 257)
        constants = [group_means(y, groups).mean(), *np.quantile(y, levels)]
        return min(self.mean(y, constant, groups=groups) for constant in constants)


def class_signs(y: ArrayLike, n: int, classes: ArrayLike | None) -> tuple[Floats, Labels]:
    """y as -1 and +1, and the two classes: the model's, or else those of y."""
    found, codes = labels(y, "y", n)
    classes = found if classes is None else np.asarray(classes)
    if len(classes) != 2:
        raise ValueError(
            f"this certificate needs two classes, got {len(classes)}. For more than two classes, certify "
            "each against the rest with a share of delta, or use CertifiedClassifier or method='holdout'"
        )
    require_known(found, classes)
    return np.array([1.0 if label == classes[1] else -1.0 for label in found])[codes], classes


def require_known(found: Labels, classes: Labels) -> None:
    if unknown := [label for label in found.tolist() if label not in classes.tolist()]:
        raise ValueError(
            f"y holds labels that are not the model's classes ({format_some(classes.tolist())}): {format_some(unknown)}"
        )


def minority_share(signs: Floats) -> float:
    return float(min((signs > 0).mean(), (signs < 0).mean()))

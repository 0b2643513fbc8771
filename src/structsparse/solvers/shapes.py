"""The concave penalties, as functions of a group's norm and its threshold alpha * weight."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._base.checks import Floats


@dataclass(frozen=True)
class Shape(ABC):
    """Its slope is the threshold at 0, and falls to 0 at gamma times the threshold."""

    gamma: float

    default_gamma: ClassVar[float]
    least_gamma: ClassVar[float]  # up to which not even one orthonormal group's least squares is strictly convex

    @abstractmethod
    def knee(self, thresholds: Floats) -> Floats:
        """The norm at which the slope starts to fall."""

    @property
    @abstractmethod
    def rate(self) -> float:
        """At which it falls."""

    def slope(self, norms: Floats, thresholds: Floats) -> Floats:
        falling = np.maximum(self.gamma * thresholds - norms, 0) * self.rate
        return np.where(norms > self.knee(thresholds), falling, thresholds)

    def value(self, norms: Floats, thresholds: Floats) -> Floats:
        capped = np.minimum(norms, self.gamma * thresholds)
        return thresholds * capped - self.rate / 2 * np.maximum(capped - self.knee(thresholds), 0) ** 2

    def bend(self, norms: Floats, thresholds: Floats) -> Floats:
        """Minus the second derivative."""
        return np.where((norms > self.knee(thresholds)) & (norms < self.gamma * thresholds), self.rate, 0.0)


class Mcp(Shape):
    """Zhang's minimax concave penalty (2010)."""

    default_gamma = 3.0
    least_gamma = 1.0

    def knee(self, thresholds: Floats) -> Floats:
        return np.zeros_like(thresholds)

    @property
    def rate(self) -> float:
        return 1 / self.gamma


class Scad(Shape):
    """Fan and Li's smoothly clipped absolute deviation (2001)."""

    default_gamma = 4.0
    least_gamma = 2.0

    def knee(self, thresholds: Floats) -> Floats:
        return thresholds

    @property
    def rate(self) -> float:
        return 1 / (self.gamma - 1)


SHAPES: dict[str, type[Shape]] = {"mcp": Mcp, "scad": Scad}

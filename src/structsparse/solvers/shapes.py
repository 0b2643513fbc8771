"""The concave penalties, as functions of a group's norm and its threshold alpha * weight."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._base.checks import Floats


@dataclass(frozen=True)
class Shape:
    """Its slope is the threshold up to a norm of `knee` thresholds, and falls linearly to 0 at `gamma` thresholds."""

    gamma: float

    knee: ClassVar[float]
    default_gamma: ClassVar[float]
    least_gamma: ClassVar[float]  # up to which not even one orthonormal group's least squares is strictly convex

    def slope(self, norms: Floats, thresholds: Floats) -> Floats:
        return np.minimum(np.maximum(self.gamma * thresholds - norms, 0) / (self.gamma - self.knee), thresholds)

    def concavity(self, norms: Floats, thresholds: Floats) -> Floats:
        """Minus the second derivative."""
        knees = self.knee * thresholds if self.knee else 0.0  # a threshold may be infinite
        return ((norms > knees) & (norms < self.gamma * thresholds)) / (self.gamma - self.knee)


class Mcp(Shape):
    """Zhang's minimax concave penalty (2010)."""

    knee = 0.0
    default_gamma = 3.0
    least_gamma = 1.0


class Scad(Shape):
    """Fan and Li's smoothly clipped absolute deviation (2001)."""

    knee = 1.0
    default_gamma = 4.0
    least_gamma = 2.0


SHAPES: dict[str, type[Shape]] = {"mcp": Mcp, "scad": Scad}

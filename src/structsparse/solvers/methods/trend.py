"""A guess at the next solution of a path, from the last three."""

import numpy as np

from ..._base.checks import Floats

LONGEST_EXTRAPOLATION = 2  # of the last stretch of the path


class Trend:
    """It lies between the line and the parabola through them. A parabola follows a smooth path better, but magnifies
    kinks and the solutions' errors, so it gets the share that would have been best the last time."""

    def __init__(self, alpha: float, solution: Floats) -> None:
        self.alpha = alpha
        self.solution = solution
        self.before = alpha  # the alpha before the last
        self.slope: Floats | None = None  # these two are divided differences
        self.curve: Floats | None = None
        self.share = 0.0

    def add(self, alpha: float, solution: Floats) -> None:
        slope = (solution - self.solution) / (alpha - self.alpha) if alpha < self.alpha else None
        curve = None if slope is None or self.slope is None else (slope - self.slope) / (alpha - self.before)
        if curve is not None and self.curve is not None and self.curve.any():
            self.share = float(np.clip(curve @ self.curve / (self.curve @ self.curve), 0, 1))
        self.before, self.alpha = self.alpha, alpha
        self.solution, self.slope, self.curve = solution, slope, curve

    def continued(self, alpha: float) -> Floats | None:
        if self.slope is None or not 0 < self.alpha - alpha <= LONGEST_EXTRAPOLATION * (self.before - self.alpha):
            return None
        slope = self.slope if self.curve is None else self.slope + self.share * (alpha - self.before) * self.curve
        return self.solution + (alpha - self.alpha) * slope

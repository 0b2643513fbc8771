from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .._types import Floats, Indices

class Loss:
    n: int
    outputs: int
    is_quadratic: bool
    is_coupled: bool
    corrects_residual: bool
    rebinds: bool
    fit_intercept: bool
    def at(self, scores: Floats, intercepts: Floats) -> tuple[float, Floats, Floats, bool]: ...
    def hessian_times(self, scores: Floats, intercepts: Floats, changes: Floats) -> Floats: ...
    def excess_at(
        self, scores: Floats, residual: Floats, value: float, dual_scale: float, intercept: float | Floats = ...
    ) -> float: ...
    def dual_at(
        self, scores: Floats, residual: Floats, value: float, dual_scale: float, intercept: float | Floats = ...
    ) -> float: ...

class SquaredLoss(Loss):
    def __init__(self, y: Floats, weights: Floats, fit_intercept: bool) -> None: ...

class LogisticLoss(Loss):
    def __init__(self, signs: Floats, weights: Floats, fit_intercept: bool) -> None: ...

class PythonLoss(Loss):
    def __init__(
        self,
        value_of: Callable[[Floats], float],
        derivatives_of: Callable[[Floats], tuple[Floats, Floats]],
        weights: Floats,
        outputs: int,
        fit_intercept: bool,
    ) -> None: ...

class OffsetLoss(Loss):
    def __init__(self, inner: Loss, offset: Floats) -> None: ...

class HuberLoss(Loss):
    def __init__(self, y: Floats, delta: float, weights: Floats, fit_intercept: bool) -> None: ...

class SmoothHingeLoss(Loss):
    def __init__(self, signs: Floats, width: float, weights: Floats, fit_intercept: bool) -> None: ...

class CornerLoss(Loss):
    def __init__(self, y: Floats, low: Floats, high: Floats, weights: Floats, fit_intercept: bool) -> None: ...
    def row_losses(self, scores: Floats) -> Floats: ...
    def slack(self, scores: Floats, residual: Floats, dual_scale: float) -> float: ...
    def spread(self, scores: Floats) -> float: ...

class RoundedLoss(Loss):
    def __init__(self, exact: CornerLoss) -> None: ...
    def recentre(self, scores: Floats, residual: Floats, width: float, damping_share: float = 1) -> None: ...
    def damped_curvature(self, scores: Floats) -> Floats: ...
    def unrounded(self, gap: float, scores: Floats, residual: Floats, dual_scale: float) -> tuple[float, float]: ...

class MeanLoss(Loss):
    origin: float
    slope_unit: float
    def reaches(self, offsets: Floats) -> bool: ...

class PoissonLoss(MeanLoss):
    def __init__(self, y: Floats, weights: Floats, fit_intercept: bool) -> None: ...

class TweedieLoss(MeanLoss):
    def __init__(self, y: Floats, power: float, weights: Floats, fit_intercept: bool) -> None: ...

class BinomialLoss(MeanLoss):
    def __init__(self, y: Floats, theta: float, weights: Floats, fit_intercept: bool) -> None: ...

class MultinomialLoss(Loss):
    def __init__(self, codes: Indices, classes: int, weights: Floats, fit_intercept: bool) -> None: ...

class RiskSets:
    def __init__(
        self,
        rows: Indices,
        starts: Indices,
        opens: NDArray[np.bool_],
        events: Floats,
        entries: Floats,
        times: Floats,
        n: int,
    ) -> None: ...

class LateCoxLoss(Loss):
    def __init__(self, sets: RiskSets, efron: bool, saturated: float, weights: Floats) -> None: ...
    def log_hazards(self, scores: Floats) -> Floats: ...
    def score_residuals(self, scores: Floats, columns: Floats) -> Floats: ...

class CoxLoss(Loss):
    def __init__(
        self,
        rows: Indices,
        starts: Indices,
        opens: NDArray[np.bool_],
        events: Floats,
        efron: bool,
        saturated: float,
        weights: Floats,
    ) -> None: ...
    def log_hazards(self, scores: Floats) -> Floats: ...
    def score_residuals(self, scores: Floats, columns: Floats) -> Floats: ...

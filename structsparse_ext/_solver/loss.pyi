from collections.abc import Callable

from .._types import Floats

class Loss:
    n: int
    outputs: int
    is_quadratic: bool
    fit_intercept: bool
    def at(self, scores: Floats, intercepts: Floats) -> tuple[float, Floats, Floats, bool]: ...
    def dual_at(self, scores: Floats, residual: Floats, value: float, shrink: float) -> float: ...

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

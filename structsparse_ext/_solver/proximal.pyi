from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .._steps import Step
from .._types import Floats, Indices
from .design import Design
from .loss import Loss
from .runtime import Team

class CalledDesign(Design):
    def __init__(
        self,
        n: int,
        stds: Floats,
        team: Team,
        outputs: int,
        times: Callable[[Indices, Floats], Floats],
        correlate: Callable[[Floats], Floats],
    ) -> None: ...

class ProximalDescent:
    lipschitz: float
    length: float
    norm: float
    loss_value: float
    objective: float
    estimate: float
    counts: dict[str, int]
    def __init__(
        self,
        design: Design,
        loss: Loss,
        step: Step,
        metric: Floats,
        ridges: Floats,
        roundings: Floats,
        is_free: NDArray[np.bool_],
        is_positive: NDArray[np.bool_],
        is_bounded: NDArray[np.bool_],
        lipschitz: float,
        yardstick: float,
        allowance: float,
    ) -> None: ...
    def start(
        self, columns: Indices, x: Floats, scores: Floats, intercepts: Floats, gradient: Floats | None = None
    ) -> None: ...
    def advance(self, alpha: float, aim: float, tol: float, most: int) -> int: ...
    def current(self) -> tuple[Floats, Floats, Floats]: ...

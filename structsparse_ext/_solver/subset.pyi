import numpy as np
from numpy.typing import NDArray

from .._types import Floats, Indices
from .design import Design
from .loss import Loss
from .runtime import Team

class Exchanges:
    def __init__(
        self, tableau: Floats, starts: Indices, members: Indices, fixed: Indices, chosen: int, team: Team
    ) -> None: ...
    def forecasts(self) -> tuple[Floats, Floats]: ...
    def walk(self, k: int, least_gain: float, max_steps: int, patience: float) -> Indices: ...

class SmallFits:
    work: float
    def __init__(
        self,
        design: Design,
        loss: Loss,
        ridge: float,
        positive: NDArray[np.bool_] | None,
        null_value: float,
        capacity: int,
    ) -> None: ...
    def step_work(self, count: int) -> float: ...
    def fit(
        self, columns: Indices, coefs: Floats, tolerance: float, goal: float, proves: bool
    ) -> tuple[float, bool]: ...

class SquaresNode:
    chosen: tuple[int, ...]
    missing: int
    count: int
    width: int
    height: int
    lower: float
    bytes: int
    work: float
    @staticmethod
    def root(
        triangle: Floats, groups: Indices, sizes: Indices, fixed: int, k: int, rounding: float, keeps_order: bool
    ) -> SquaresNode: ...
    def split(self, cutoff: float) -> list[SquaresNode]: ...

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ._matrix import Matrix
from ._solver.loss import Loss
from ._types import Floats, Indices

class _Point(Protocol):
    scores: Floats
    residual: Floats
    curvature: Floats

class EfficientScores:
    multipliers: Floats
    factors: Floats
    observed: Floats
    expected: Floats
    own: float
    shared: float
    def __init__(
        self,
        matrix: Matrix,
        means: Floats,
        units: Floats,
        loss: Loss,
        point: _Point,
        basis: Floats,
        curved: Floats,
        baseline: float,
        groups: Indices | None,
    ) -> None: ...
    def shares(self, columns: Indices) -> Floats: ...
    def overlaps(self, pointers: Indices, members: Indices) -> Floats: ...

class StepDown:
    statistics: Floats
    order: Indices
    def __init__(self, observed: Floats, means: Floats, stds: Floats, slacks: Floats) -> None: ...
    def add(self, tile: Floats, first: int) -> None: ...
    def counts(self) -> Indices: ...

def add_moments(tile: Floats, earlier: int, means: Floats, squares: Floats) -> None: ...
def outlier_factors(leverages: Floats, sizes: Floats) -> Floats: ...
def centred(matrix: Matrix, columns: Indices, means: Floats, units: Floats) -> Floats: ...
def centred_squares(
    matrix: Matrix, strata: Indices | None, weights: Floats
) -> tuple[Floats, Floats, NDArray[np.bool_]]: ...

import numpy as np
from numpy.typing import NDArray

from .._sets import Sets
from .._types import Floats, Indices

class Penalty:
    def values(self, x: Floats) -> Floats: ...
    def scores(self, by_column: Floats) -> Floats: ...
    def stepped(self, diagonal: Floats, alpha: float, x: Floats, gradient: Floats) -> Floats: ...

class GroupPenalty(Penalty):
    def __init__(self, sets: Sets, weights: Floats) -> None: ...

class SparseGroupPenalty(Penalty):
    def __init__(
        self, sets: Sets, weights: Floats, l1_weights: Floats, positive: NDArray[np.bool_] | None = None
    ) -> None: ...

class TreePenalty(Penalty):
    def __init__(
        self,
        sets: Sets,
        weights: Floats,
        roots: Indices,
        parents: Indices,
        node_weights: Floats,
        homes: Indices,
        positive: NDArray[np.bool_] | None = None,
    ) -> None: ...
    def shrink(self, rows: NDArray[np.floating], step: float) -> None: ...
    def largest_scores(self, rows: Floats) -> Floats: ...
    def majorant(self, x: Floats) -> Floats: ...

import numpy as np
from numpy.typing import NDArray

from .._sets import Sets
from .._types import Floats

class Penalty: ...

class GroupPenalty(Penalty):
    def __init__(self, sets: Sets, weights: Floats) -> None: ...

class SparseGroupPenalty(Penalty):
    def __init__(
        self, sets: Sets, weights: Floats, l1_weights: Floats, positive: NDArray[np.bool_] | None = None
    ) -> None: ...

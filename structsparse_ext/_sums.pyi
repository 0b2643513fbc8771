import numpy as np
from numpy.typing import NDArray

from ._sets import Sets
from ._steps import Step
from ._types import Floats, Indices

class SumStep(Step):
    visits: int
    def __init__(
        self, groups: Sets, order: Indices, weights: Floats, fractions: Floats, is_reachable: NDArray[np.bool_]
    ) -> None: ...

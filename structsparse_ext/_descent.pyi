from ._columns import Columns
from ._iterate import Iterate
from ._types import Floats, Indices

class Curvatures:
    def __init__(self, count: int) -> None: ...
    def store(self, groups: Indices, records: Floats, rank: int) -> None: ...

class Model:
    def __init__(
        self,
        iterate: Iterate,
        cache: Columns,
        curvatures: Curvatures,
        alpha: float,
        multipliers: Floats,
        means: Floats,
        spreads: Floats,
        row_weights: Floats | None,
        mass: float,
        ridge: float,
        loss: float,
        covariances: bool = ...,
    ) -> None: ...
    def descend(
        self, start: Floats | None, target: float, most_sweeps: int, accelerate: bool = ...
    ) -> tuple[Floats, int, str]: ...

from .._matrix import Matrix
from .._types import Floats, Indices
from .design import Design
from .runtime import Team

class DenseDesign(Design):
    row_passes: int
    sketch_passes: int
    def __init__(
        self, X: Matrix, means: Floats, scale: Floats, stds: Floats, team: Team, most_copies: int, sketched: bool
    ) -> None: ...
    def standardized_gram(self, columns: Indices, weights: Floats | None) -> Floats: ...
    def standardized(self, columns: Indices) -> Floats: ...

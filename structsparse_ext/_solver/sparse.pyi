from .._matrix import Matrix
from .._types import Floats
from .design import Design
from .runtime import Team

class SparseDesign(Design):
    def __init__(
        self, X: Matrix, means: Floats, scale: Floats, stds: Floats, team: Team, by_rows: Matrix | None = None
    ) -> None: ...

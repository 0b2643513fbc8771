import numpy as np
from numpy.typing import NDArray

from ._matrix import Matrix
from ._types import Floats, Indices

BLOCKS: int
CHUNK_ROWS: int
SHORT_COLUMN: int
STRIP: int

class Pool:
    def __init__(self, draws: int, p: float) -> None: ...
    def add(self, squares: Floats) -> None: ...
    def add_fold(self, fold: Fold) -> None: ...
    def squared_norms(self) -> Floats: ...
    def take_norms(self, out: Floats) -> None: ...

class Fold:
    single: bool
    def __init__(
        self,
        draws: int,
        p: float,
        start: int,
        stop: int,
        starts: Indices,
        owners: Indices,
        factors: Floats,
        spans: Indices,
        running: Floats | None,
        single: bool,
    ) -> None: ...
    def add(self, start: int, columns: Floats) -> None: ...
    def unfinished(self) -> list[tuple[int, Floats]]: ...

class Hadamard:
    def __init__(
        self, key: int, size: int, single: bool, rows: int, first_row: int, multipliers: Floats | None = ...
    ) -> None: ...
    def run(
        self,
        matrix: Matrix,
        columns: Indices,
        shift: Floats,
        scale: Floats,
        squares: Floats,
        fold: Fold | None = ...,
        start: int = ...,
        out: Floats | None = ...,
    ) -> None: ...

class Forms:
    def __init__(self, key: int, size: int, first_row: int, widest: int) -> None: ...
    def add(self, tile: Matrix, row: int, column: int) -> None: ...
    def take(self) -> Floats: ...

def crowding(key: int, size: int, first_row: int, rows: int) -> tuple[float, float, float]: ...
def row_hashes(key: int, first_row: int, count: int) -> NDArray[np.uint16]: ...

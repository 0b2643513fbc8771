import numpy as np
from numpy.typing import NDArray

from ._matrix import Matrix
from ._types import Floats, Indices

BLOCKS: int

class Pool:
    def __init__(self, draws: int, p: float) -> None: ...
    def add(self, squares: Floats) -> None: ...
    def squared_norms(self) -> Floats: ...

class Fold:
    pool: Pool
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
        running: Floats | None = ...,
    ) -> None: ...
    def add(self, start: int, columns: Floats) -> None: ...
    def unfinished(self) -> list[tuple[int, Floats]]: ...

class Hadamard:
    def __init__(
        self, key: int, size: int, width: int, multipliers: Floats | None = ..., first_row: int = ...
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

def row_hashes(key: int, first_row: int, count: int) -> NDArray[np.uint16]: ...
def bucket_pairs(
    gram: Floats, rows: NDArray[np.uint16], columns: NDArray[np.uint16], diagonal: int, tables: Floats
) -> None: ...
def transform_rows(rows: Floats) -> None: ...

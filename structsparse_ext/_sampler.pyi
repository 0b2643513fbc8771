from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ._matrix import Matrix
from ._sets import Sets
from ._types import Floats, Indices

BLOCKS: int
CHUNK_ROWS: int
FEW_OPEN: int
KEPT_COLUMNS: int
MIN_SCALED_NORM: float
MIN_SIZE: int
MIN_WORK: int
ROUND_SHIFT: int
RUNNING_STEP: int
SHORT_COLUMN: int
STRIP: int
TASK_SUMS: int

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
        crowded: bool,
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

class RoundingErrors:
    def __init__(
        self, key: int, first_row: int, size: int, rounds: int, rows: int, sparse: bool, terms: int, longest_sum: int
    ) -> None: ...
    def allowance(self, hs: Floats, p: float, largest_draw: float) -> float: ...
    def is_promising(self, sets: int, members: int, p: float) -> bool: ...

class Limits:
    def __init__(
        self,
        means: Sequence[float],
        deviations: Sequence[float],
        size: int,
        sensitivity: float,
        independent: bool,
        allowance: float,
    ) -> None: ...
    def upper(self, nats: float) -> float: ...
    def lower(self, nats: float) -> float: ...
    def hides_allowance(self) -> bool: ...

def plan_sets(operators: Sets, draws: int, gathers_slowly: bool) -> list[tuple[Indices, Indices, Indices, Floats, Indices, int]]: ...
def fits_diagonals(single: bool, extreme: float) -> bool: ...
def fits_data(
    single: bool, extreme: float, rows: int, members: int, largest_squares: float, largest_hs: float
) -> bool: ...
def block_moments(blocks: Floats, top: float, factor: float) -> tuple[float, float, Floats, Floats]: ...
def rank_one_bound(hs: Floats) -> float: ...
def reported_limits(lower: float, upper: float, estimate: float, ceiling: float) -> tuple[float, float]: ...
def crowding(key: int, size: int, first_row: int, rows: int) -> tuple[float, float, float]: ...
def row_hashes(key: int, first_row: int, count: int) -> NDArray[np.uint16]: ...

from typing import Any

from ._sets import Sets
from ._types import Floats, Indices

class Iterate:
    groups: Indices
    at: Indices
    columns: Indices
    group_count: int
    member_count: int
    column_count: int
    norm: float
    squares: float
    def __init__(
        self,
        sets: Sets,
        weights: Floats,
        turn: Indices,
        x: Floats,
        coef: Floats,
        gradient: Floats,
        exact: Any,
        scores: Floats,
        sizes: Floats,
    ) -> None: ...
    def choose(self, alpha: float, margin: float, ahead: float, least_room: int, growth: float) -> tuple[int, int]: ...
    def advance(self, ahead: float, quadratic: tuple[float, ...]) -> Floats: ...
    def nonzeros(self, latent: bool) -> tuple[tuple[int], Indices, Floats]: ...
    def stale_columns(self) -> list[int]: ...
    def score(self, everywhere: bool) -> float: ...
    def displacement(self, new: Floats) -> tuple[Indices, Floats]: ...
    def exchange(self, values: Floats) -> None: ...

from collections.abc import Callable

from .._types import Floats

def extend_factor(row_of: Callable[[int], Floats], factor: Floats, remainder: Floats, rank: int, cut: float) -> int: ...

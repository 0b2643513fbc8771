"""The products of a block of bytes with itself, which float32 computes exactly and twice as fast as float64."""

import numpy as np
from numpy.typing import NDArray

from .._base.checks import Floats
from .._base.threads import spans

MAX_EXACT = 2**24  # float32 holds every whole number up to it
CACHED_ENTRIES = 2**15  # converted to float64 at once


def byte_products(block: NDArray[np.int8 | np.uint8 | np.bool_], others: Floats) -> tuple[Floats, Floats]:
    """block.T @ block and others @ block, in float64."""
    peak = max(int(block.max()), -int(block.min()))
    if len(block) * peak**2 > MAX_EXACT:
        doubles = block.astype(np.float64)
        return doubles.T @ doubles, others @ doubles
    singles = block.astype(np.float32)
    sides = np.zeros((len(others), block.shape[1]))
    for rows in spans(len(block), max(CACHED_ENTRIES // block.shape[1], len(others))):
        sides += others[:, rows] @ singles[rows].astype(np.float64)
    return (singles.T @ singles).astype(np.float64), sides

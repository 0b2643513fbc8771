"""Quadratic forms of a Gram matrix in the Hadamard signs."""

from collections.abc import Callable

import numpy as np

from structsparse_ext._matrix import Matrix
from structsparse_ext._sampler import Forms

from .._base.checks import Floats
from .._base.threads import ordered_map, spans
from .signs import ROUND_SHIFT, HadamardSigns

BAND = 256  # rows in a task
TILE_WIDTH = 4096  # each tile's rows pay for a pass over the buckets, so tiles are wide


def off_diagonal_forms(
    block: Callable[[slice, slice], Floats], n: int, signs: HadamardSigns, round: int, workers: int
) -> Floats:
    """signs @ K @ signs without the diagonal, for every draw of a round.

    `block(rows, columns)` is a tile of the symmetric n x n matrix K, with contiguous rows. Only its upper half is used.
    """
    idle: list[Forms] = []

    def band(rows: slice) -> Floats:
        try:
            forms = idle.pop()
        except IndexError:
            forms = Forms(signs.key, signs.size, round << ROUND_SHIFT, min(n, TILE_WIDTH))
        for start in range(rows.start, n, TILE_WIDTH):
            forms.add(Matrix(block(rows, slice(start, min(start + TILE_WIDTH, n)))), rows.start, start)
        sums = forms.take()
        idle.append(forms)
        return sums

    return 2 * sum(ordered_map(band, spans(n, BAND), workers), np.zeros(signs.per_round))

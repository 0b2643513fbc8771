"""Quadratic forms of Gram matrices in the Hadamard signs."""

from collections.abc import Callable
from functools import partial

import numpy as np

from structsparse_ext._matrix import Matrix
from structsparse_ext._sampler import Forms, Pool, SetForms
from structsparse_ext._sets import Sets

from .._base.checks import Floats
from .._base.threads import ordered_map, spans
from .._matrix.data import Data
from .signs import ROUND_SHIFT, HadamardSigns

BAND = 256  # rows in a task
TASK_SETS = 128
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


def norms_by_forms(kernel: Sets, count: int, data: Data, signs: HadamardSigns, p: float, workers: int) -> Floats:
    """The dual norm of each signed sum of dense data, from the Gram matrix of the rows in each of `count` sets."""

    def run(round: int, sets: slice) -> Floats:
        forms = SetForms(signs.key, signs.size, (round << ROUND_SHIFT) + data.first_row, data.n, data.multipliers)
        return forms.pooled(data.matrix, data.shift, kernel, sets.start, sets.stop, p)

    samples = np.empty((signs.rounds, signs.per_round))
    pool = Pool(signs.per_round, p)
    for round in range(signs.rounds):
        for squares in ordered_map(partial(run, round), spans(count, TASK_SETS), workers):
            pool.add(squares)
        pool.take_norms(samples[round])
    return samples.ravel()

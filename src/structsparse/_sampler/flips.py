"""Sign vectors that form a group under multiplication, as an exact test needs."""

import numpy as np

from structsparse_ext._sampler import BLOCKS, Hadamard, row_hashes

from .._base.checks import Floats
from .._matrix.data import Data
from .signs import MAX_BLOCK

MIN_BLOCK = 64
SIGN_BIT = 15  # of a row's hash in a block


class FlipGroup:
    """Draw j of round r has the sign (-1)**(popcount(j & a_i) + popcount(r & b_i)) at row i. Draw 0 flips nothing.

    The a_i are the sampler's buckets in its first block, and the b_i are the hashes of its second. A union of
    blocks is no group, so more draws come from rounds over the same buckets.
    """

    def __init__(self, draws: int, rows: int, key: int) -> None:
        self.key = key
        self.draws = max(1 << (draws - 1).bit_length(), MIN_BLOCK)
        self.per_round = min(self.draws, MAX_BLOCK)
        hashes = row_hashes(key, 0, rows).astype(np.int64)
        self._own_signs = hashes[0] >> SIGN_BIT
        self._round_codes = hashes[1]

    def sampler(self, round: int, multipliers: Floats) -> Hadamard:
        """For one thread. The kernel gives each row a sign of its own, which a second factor cancels."""
        flips = self._own_signs.copy()
        for bit in range(round.bit_length()):
            flips ^= (self._round_codes & round) >> bit & 1
        return Hadamard(self.key, self.per_round, False, len(flips), 0, multipliers * (1 - 2 * flips))

    def sums(self, sampler: Hadamard, data: Data, scale: Floats) -> tuple[Floats, Floats]:
        """The scaled columns' signed sums, (columns, per_round), and their sums of squares. `data` is dense or CSC."""
        sums = np.empty((data.d, BLOCKS * self.per_round))
        squares = np.empty(data.d)
        sampler.run(data.matrix, np.arange(data.d), np.zeros(data.d), scale, squares, None, 0, sums)
        return sums[:, : self.per_round], squares

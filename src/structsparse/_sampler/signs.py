"""The sign vectors behind a Rademacher average, in rounds, and the signed sums of columns they give.

Every sign is a function of one key, the round and the row's index, so threads, chunks and machines agree.
"""

import os
import threading
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from structsparse_ext._sampler import BLOCKS, ROUND_SHIFT, STRIP, Fold, Hadamard, row_hashes

from .._base.checks import Floats, Indices
from .._base.threads import spans
from .._matrix.data import CHUNK, Data

MAX_BLOCK = 8192


def draw_key(rng: Any) -> int:
    if rng is None:
        return int.from_bytes(os.urandom(8))
    try:
        if type(rng) is int:  # the same key, without the cost of a Generator
            return int(np.random.PCG64(rng).random_raw())
        generator = np.random.default_rng(rng.randint(2**31, size=4) if isinstance(rng, np.random.RandomState) else rng)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be None, a seed or a Generator: {error}") from None
    return int(generator.integers(2**64, dtype=np.uint64))


class Signs(ABC):
    """`rounds` rounds of `per_round` draws, of which the first `draws` count."""

    method: str
    draws: int
    per_round: int

    @property
    def rounds(self) -> int:
        return -(-self.draws // self.per_round)

    def blocks(self, samples: Floats) -> Floats:
        """The samples as BLOCKS independent rows."""
        return samples.reshape(BLOCKS, -1)

    @abstractmethod
    def task_width(self, data: Data, columns: int) -> int:
        """How many columns make a task of some milliseconds."""

    @abstractmethod
    def feed(self, round: int, data: Data, columns: Indices, scale: Floats, to: Fold | Floats, start: int) -> Floats:
        """Send the signed sums of the scaled columns to a fold from column `start`, or to an array's rows.

        Returns each scaled column's sum of squares.
        """


class HadamardSigns(Signs):
    """Sign j of row i is s_i * (-1)**popcount(j & a_i): uniform, and pairwise independent in a block."""

    method = "hadamard"

    def __init__(self, draws: int, key: int) -> None:
        self.key = key
        self.size = min(max(1 << (-(-draws // BLOCKS) - 1).bit_length(), 64), MAX_BLOCK)
        self.per_round = BLOCKS * self.size
        self.draws = -(-draws // self.per_round) * self.per_round
        self._scratch: dict[int, tuple[object, Hadamard]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_scratch": {}}

    def blocks(self, samples: Floats) -> Floats:
        return samples.reshape(-1, BLOCKS, self.size).transpose(1, 0, 2).reshape(BLOCKS, -1)

    def task_width(self, data: Data, columns: int) -> int:
        work = data.entries // data.d + self.per_round // 2  # per column
        width = min(8 * CHUNK // work, max(columns // 16, 2 * CHUNK // work))
        return max(width // STRIP, 1) * STRIP

    def feed(self, round: int, data: Data, columns: Indices, scale: Floats, to: Fold | Floats, start: int) -> Floats:
        fold, out = (to, None) if isinstance(to, Fold) else (None, to)
        single = fold is not None and fold.single
        thread = threading.get_ident()
        first_row = (round << ROUND_SHIFT) + data.first_row
        use = (first_row, data.n, id(data.multipliers), single)
        if self._scratch.get(thread, (None,))[0] != use:
            self._scratch[thread] = use, Hadamard(self.key, self.size, single, data.n, first_row, data.multipliers)
        squares = np.empty(len(columns))
        self._scratch[thread][1].run(data.matrix, columns, data.shift[columns], scale, squares, fold, start, out)
        return squares


class ExplicitSigns(Signs):
    """Signs that are written out and multiplied with the data."""

    @abstractmethod
    def matrix(self, round: int, rows: slice) -> Floats:
        """Shape (rows, per_round)."""

    def task_width(self, data: Data, columns: int) -> int:
        return CHUNK // 2 // self.per_round

    def feed(self, round: int, data: Data, columns: Indices, scale: Floats, to: Fold | Floats, start: int) -> Floats:
        sums, shift = np.zeros((len(columns), self.per_round)), data.shift[columns]
        piece = data.like(data.array[:, columns].tocsr(), shift) if data.is_sparse else data
        weights = None if data.multipliers is None else data.multipliers**2
        squares = piece.moments(shift, scale, weights)[1] if data.is_sparse else np.zeros(len(columns))
        with np.errstate(all="ignore"):
            for rows in spans(data.n, CHUNK // max(self.per_round, 1 if data.is_sparse else len(columns))):
                signs = self.matrix(round, slice(data.first_row + rows.start, data.first_row + rows.stop))
                if data.multipliers is not None:
                    signs *= data.multipliers[rows, None]
                if data.is_sparse:
                    sums += (piece.array[rows].T @ signs - np.outer(shift, signs.sum(0))) * scale[:, None]
                    continue
                block = data.raw(rows, columns)
                if shift.any() or (scale != 1).any():
                    block = (block - shift) * scale
                sums += block.T @ signs
                if round == 0:
                    squares += np.einsum("ij,ij->j", block, block if weights is None else block * weights[rows, None])
        if isinstance(to, Fold):
            to.add(start, sums)
        else:
            to[:] = sums
        return squares


class IndependentSigns(ExplicitSigns):
    method = "iid"

    def __init__(self, draws: int, key: int) -> None:
        self.key = key
        self.draws = -(-draws // BLOCKS) * BLOCKS
        self.per_round = min(-(-draws // 64) * 64, 1024)

    def matrix(self, round: int, rows: slice) -> Floats:
        words = self.per_round // 64
        bits = row_hashes(self.key, (round << ROUND_SHIFT) + rows.start * words, (rows.stop - rows.start) * words)
        flips = np.unpackbits(np.ascontiguousarray(bits.T).view(np.uint8)).view(np.int8)
        return (1 - 2 * flips).reshape(-1, self.per_round).astype(np.float64)


class AllSigns(ExplicitSigns):
    """Every sign vector whose last sign is +1; norms do not tell a vector from its negative."""

    method = "exact"

    def __init__(self, n: int) -> None:
        self.draws = 2 ** (n - 1)
        self.per_round = min(max(self.draws, 32), 4096)

    def matrix(self, round: int, rows: slice) -> Floats:
        numbers = np.arange(round * self.per_round, (round + 1) * self.per_round)
        return 1.0 - 2 * (numbers >> np.arange(rows.start, rows.stop)[:, None] & 1)

"""Hashes of some rows of a sample, by which a model that keeps no X can recognise the rows that it was fitted on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from structsparse_ext._matrix import Matrix, row_hashes, scrambled

from .._base.checks import Floats, Indices
from .data import EVERY, Data

Hashes = NDArray[np.uint64]

MAX_ROWS = 512
MAX_COLUMNS = 64  # of a dense matrix
MAX_SPARSE_STRIDE = 16  # a sparse row has few entries, so a share of the columns is read and not a number of them
FALSE_ALARM = 1e-6  # the level of the test that shared rows are no coincidence
MIN_EXCESS = 2  # times the shared rows that the repeats among the new rows predict
MIN_DISTINCT = 20  # rows; two samples with fewer different ones can be equal by chance
MIN_SHARED = 3  # rows, where they are too finely measured to coincide
MIN_FINE_COLUMNS = 3
FINE_SHARE = 0.9  # of a column's values that differ


def scattered_rows(n: int, max_count: int) -> Indices:
    """All the rows, or about `max_count`. Even steps would not be a random sample of a sorted or periodic file."""
    if n <= max_count:
        return np.arange(n)
    return np.unique(scrambled(max_count) % np.uint64(n)).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """`hashes` are those of the rows `scattered_rows(n, MAX_ROWS)`, on every `stride`-th of the d columns."""

    n: int
    d: int
    stride: int
    hashes: Hashes

    @classmethod
    def of(cls, data: Data) -> "Fingerprint":
        n, d, array = data.n, data.d, data.array
        if data.is_sparse:
            stride = min(1 + data.entries // (MAX_ROWS * MAX_COLUMNS), MAX_SPARSE_STRIDE)
        else:
            stride = 1 + (d - 1) // MAX_COLUMNS
        if n <= MAX_ROWS:
            block = array if stride == 1 else array[:, ::stride]
        elif data.is_sparse and data.by_rows:
            block = array[scattered_rows(n, MAX_ROWS)][:, ::stride]
        else:
            block = array[:, ::stride][scattered_rows(n, MAX_ROWS)]
        return cls(n, d, stride, row_hashes(Matrix(block)))

    def recognised(self, data: Data) -> int:
        """How many rows of `data` are among the hashed ones; 0 unless that is too many for a new sample."""
        if data.d != self.d:
            return 0
        if data.is_sparse:
            found = row_hashes(Matrix(data.array[:, :: self.stride]))
        else:
            found = np.concatenate([row_hashes(Matrix(piece[:, :: self.stride])) for _, piece in data.row_pieces()])
        shared = int(np.isin(found, self.hashes).sum())
        if shared and (self._is_same_sample(found) or self._shares_too_many(found, data)):
            return shared
        return 0

    def _is_same_sample(self, found: Hashes) -> bool:
        """This tells even where the rows are so coarse that each has many equals."""
        if len(found) != self.n:
            return False
        hashed = np.sort(found[scattered_rows(self.n, MAX_ROWS)])
        return np.array_equal(hashed, np.sort(self.hashes)) and len(np.unique(hashed)) >= MIN_DISTINCT

    def _shares_too_many(self, found: Hashes, data: Data) -> bool:
        """Two samples of one law are exchangeable, so equal rows are as common within them as across them."""
        from scipy.special import bdtrc

        old, new = len(self.hashes), len(found)
        codes = np.unique(np.r_[self.hashes, found], return_inverse=True)[1]
        totals = np.bincount(codes)
        among_new = np.bincount(codes[old:], minlength=len(totals))
        twins = np.count_nonzero(totals == 2)
        across = np.count_nonzero((totals == 2) & (among_new == 1))
        if across == twins >= MIN_SHARED and _is_finely_measured(data, self.stride):
            return True
        # A model may have been fitted on the distinct rows alone, which then have no equals among themselves.
        # So the new rows' own repeats must not explain it either, by the estimate of Good and Turing.
        if across <= MIN_EXCESS * old * 2 * np.count_nonzero(among_new == 2) / new:
            return False
        return bool(bdtrc(across - 1, twins, 2 * old * new / ((old + new) * (old + new - 1))) < FALSE_ALARM)


def _is_finely_measured(data: Data, stride: int) -> bool:
    columns = np.arange(0, data.d, stride)[:MAX_COLUMNS]
    block: Floats = Data(data.array[scattered_rows(data.n, MAX_ROWS)]).raw(EVERY, columns)
    grades = np.array([len(np.unique(row_hashes(Matrix(column[:, None])))) for column in block.T])
    return bool(np.count_nonzero(grades >= FINE_SHARE * len(block)) >= MIN_FINE_COLUMNS)

"""Arrays kept as their nonzero entries, without SciPy's import or its cost per object."""

from typing import NamedTuple

import numpy as np

from structsparse_ext._solver.records import row_dots, scale_entries

from .._base.checks import Floats, Indices


class Sparse(NamedTuple):
    """One array. Released pickles hold it by position, so its fields keep their order."""

    shape: tuple[int, ...]
    indices: Indices
    values: Floats

    @classmethod
    def of(cls, array: Floats) -> "Sparse":
        indices = np.flatnonzero(array != 0)
        return cls(array.shape, indices, array.ravel()[indices])

    def dense(self) -> Floats:
        array = np.zeros(self.shape)
        array.flat[self.indices] = self.values
        return array


class SparseRows(NamedTuple):
    """Arrays of one shape, as the rows of a CSR matrix."""

    shape: tuple[int, ...]
    pointers: Indices
    indices: Indices
    values: Floats

    @classmethod
    def of(cls, rows: list[Sparse]) -> "SparseRows":
        shapes, indices, values = zip(*rows, strict=True)
        return cls(shapes[0], np.cumsum([0, *map(len, indices)]), np.concatenate(indices), np.concatenate(values))

    def rows(self) -> list[Sparse]:
        shape, pointers, indices, values = self
        spans = list(map(slice, pointers[:-1].tolist(), pointers[1:].tolist()))
        return list(map(Sparse._make, [(shape, indices[span], values[span]) for span in spans]))

    def scale(self, factors: Floats) -> None:
        """In place, by one factor or by one for each place."""
        if factors.ndim:
            scale_entries(self.indices, self.values, factors)
        else:
            self.values[:] *= factors

    def summed(self) -> "SparseRows":
        """With each row's places in order, and the values at a repeated place added up."""
        from scipy import sparse

        shape = len(self.pointers) - 1, *self.shape
        matrix = sparse.csr_array((self.values, self.indices, self.pointers), shape, copy=True)
        matrix.sum_duplicates()
        return SparseRows(self.shape, matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data)

    def times(self, vector: Floats) -> Floats:
        return row_dots(self.pointers, self.indices, self.values, vector)

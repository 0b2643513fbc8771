"""Arrays kept as their nonzero entries, without SciPy's import or its cost per object."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from structsparse_ext._matrix import row_dots, scale_entries, summed_rows

from .._base.checks import Floats, Indices

if TYPE_CHECKING:
    from .._base.sparse_types import CsrArray


class Sparse(NamedTuple):
    """One array. Released pickles hold it by position, so its fields keep their order."""

    shape: tuple[int, ...]
    indices: Indices
    values: Floats

    @classmethod
    def of(cls, array: Floats) -> "Sparse":
        indices = (array != 0).ravel().nonzero()[0]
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
    def of(cls, rows: Sequence[Sparse]) -> "SparseRows":
        shapes, indices, values = zip(*rows, strict=True)
        pointers = np.array([0, *accumulate(map(len, indices))], np.int64)
        return cls(shapes[0], pointers, np.concatenate(indices), np.concatenate(values))

    @classmethod
    def joined(cls, parts: Sequence["SparseRows"]) -> "SparseRows":
        shapes, pointers, indices, values = zip(*parts, strict=True)
        ends = [each[1:] + before for each, before in zip(pointers, accumulate(map(len, indices), initial=0))]  # noqa: B905
        starts = np.concatenate([pointers[0][:1], *ends])
        if len(filled := [part for part in parts if len(part.values)]) == 1:  # as in a path, after the empty model
            return filled[0]._replace(pointers=starts)
        return cls(shapes[0], starts, np.concatenate(indices), np.concatenate(values))

    def part(self, first: int, stop: int) -> "SparseRows":
        """A copy of these rows."""
        pointers = self.pointers[first : stop + 1]
        span = slice(pointers[0], pointers[-1])
        return SparseRows(self.shape, pointers - pointers[0], self.indices[span].copy(), self.values[span].copy())

    def row(self, index: int) -> Sparse:
        span = slice(self.pointers[:-1][index], self.pointers[1:][index])
        return Sparse(self.shape, self.indices[span], self.values[span])

    def rows(self) -> list[Sparse]:
        shape, pointers, indices, values = self
        new = tuple.__new__  # the constructor would double the time
        return [new(Sparse, (shape, indices[a:b], values[a:b])) for a, b in pairwise(pointers.tolist())]

    def dense(self) -> Floats:
        count, width = len(self.pointers) - 1, prod(self.shape)
        array = np.zeros((count, width))
        array[np.arange(count).repeat(np.diff(self.pointers)), self.indices] = self.values
        return array.reshape(count, *self.shape)

    def as_csr(self) -> "CsrArray":
        """With each array flattened."""
        from scipy import sparse

        return sparse.csr_array((self.values, self.indices, self.pointers), (len(self.pointers) - 1, prod(self.shape)))

    def scale(self, factors: Floats) -> None:
        """In place, by one factor or by one for each place."""
        if factors.ndim:
            scale_entries(self.indices, self.values, factors)
        else:
            self.values[:] *= factors

    def summed(self) -> "SparseRows":
        """With each row's places in order, and the values at a repeated place added up."""
        return SparseRows(self.shape, *summed_rows(*self[1:], prod(self.shape)))

    def times(self, vector: Floats, outputs: int = 0) -> Floats:
        """A number for each row; or, where a row holds several outputs in turn, for each row and output."""
        dots = row_dots(*self[1:], vector, prod(self.shape) // (outputs or 1), outputs or 1)
        return dots if outputs else dots[:, 0]

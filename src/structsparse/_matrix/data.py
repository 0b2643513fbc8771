"""A checked, borrowed data matrix, optionally seen as centred and with its rows multiplied."""

from collections.abc import Iterator
from math import frexp, ldexp
from mmap import mmap
from typing import TYPE_CHECKING, Any

import numpy as np

from structsparse_ext._matrix import Matrix

from .._base.cached import cached_property
from .._base.checks import Floats, Indices, is_sparse, not_finite
from .._base.frames import Names, column_names, row_labels
from .._base.lazy import in_memory
from .._base.threads import ordered_map, spans
from .inputs import checked_matrix, holds_bytes

if TYPE_CHECKING:
    import pandas as pd
    from scipy.sparse import csc_array

CHUNK = 2**20  # entries in a temporary block
EVERY = slice(None)
MIN_MULTIPLIER = 1e-140  # callers scale the multipliers so that the largest is near 1


class Data:
    """The matrix (array - shift) * multipliers[:, None], never formed."""

    row_labels: "pd.Index | None" = None

    def __init__(self, array: Any, name: str = "X", names: Names | None = None) -> None:
        self.array, self.name, self.names = array, name, names
        self.n, self.d = array.shape
        self.is_sparse = not isinstance(array, np.ndarray)
        self.center = False
        self.multipliers: Floats | None = None
        self.first_row = 0  # of a larger matrix that this is a chunk of

    @classmethod
    def of(cls, X: object, name: str = "X", keep_bytes: bool = False) -> "Data":
        """With `keep_bytes`, `array` may be int8, uint8 or bool, in which NumPy's own arithmetic overflows."""
        if type(X) is np.ndarray:
            return cls(checked_matrix(X, name, keep_bytes), name)
        X = in_memory(X, name)
        data = cls(checked_matrix(X, name, keep_bytes), name, column_names(X, name))
        data.row_labels = row_labels(X)
        return data

    @cached_property
    def matrix(self) -> Matrix:
        return Matrix(self.array)

    @property
    def entries(self) -> int:
        return len(self.array.data) if self.is_sparse else self.n * self.d

    @property
    def by_rows(self) -> bool:
        """Whether a row's entries lie together in memory."""
        if self.is_sparse:
            return self.array.format == "csr"
        return abs(self.array.strides[0]) > abs(self.array.strides[1])

    @property
    def is_bytes(self) -> bool:
        return holds_bytes(self.array)

    @property
    def float_type(self) -> np.dtype[np.floating]:
        """The dtype of the entries, or float64 if they are bytes."""
        return np.dtype(np.float64) if self.is_bytes else self.array.dtype

    @property
    def is_mapped(self) -> bool:
        """Whether the array is a view of a memory map."""
        owner = self.array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        return isinstance(owner, mmap)

    def full_columns_at(self, row: int) -> Floats:
        """That row, with zeros for the columns of a sparse matrix that lack some entry."""
        if not self.is_sparse:
            return self.array[row].astype(np.float64)
        values = np.zeros(self.d)
        if self.by_rows:
            stored = slice(*self.array.indptr[row : row + 2])
            if np.diff(self.array.indptr).min():  # an empty row leaves no column full
                values[self.array.indices[stored]] = self.array.data[stored]
                values[self.column_counts < self.n] = 0
        elif len(full := np.flatnonzero(self.column_counts == self.n)):
            values[full] = self.raw(slice(row, row + 1), full)[0]
        return values

    def like(self, array: Any, shift: Floats) -> "Data":
        """Other columns of the same rows."""
        other = Data(array, self.name)
        other.shift, other.multipliers, other.first_row = shift, self.multipliers, self.first_row
        return other

    @cached_property
    def shift(self) -> Floats:
        return self.weighted_means(np.full(self.n, 1 / self.n)) if self.center else np.zeros(self.d)

    def weighted_means(self, weights: Floats) -> Floats:
        zeros = np.zeros(self.d)
        first = zeros if self.is_sparse else self.array[0].astype(np.float64)
        with np.errstate(all="ignore"):
            means = first + self.moments(first, np.ones(self.d), weights)[0]
        if not np.isfinite(means).all():
            self.peaks(np.flatnonzero(~np.isfinite(means)), zeros)
            raise self.too_large()
        return means

    def too_large(self) -> ValueError:
        return ValueError(f"{self.name} is too large: results would overflow float64; rescale it")

    def moments(
        self,
        shift: Floats,
        scale: Floats,
        weights: Floats | None = None,
        vector: Floats | None = None,
        workers: int = 1,
    ) -> Floats:
        """With V = (array - shift) * scale: the rows weights @ V, weights @ V**2 and vector @ V."""
        if self.is_sparse or self.entries <= 2 * CHUNK:
            return self.matrix.moments(shift, scale, weights, vector)

        def of_rows(rows: slice) -> Floats:
            w, u = (None if v is None else v[rows] for v in (weights, vector))
            return Matrix(self.array[rows]).moments(shift, scale, w, u)

        def of_columns(columns: slice) -> Floats:
            return Matrix(self.array[:, columns]).moments(shift[columns], scale[columns], weights, vector)

        if not self.by_rows or self.d > 2**15:
            step = max(2 * CHUNK // self.n, 4096 if self.by_rows else 1)
            return np.hstack(list(ordered_map(of_columns, spans(self.d, step), workers)))
        total = np.zeros((3, self.d))
        with np.errstate(all="ignore"):
            for part in ordered_map(of_rows, spans(self.n, max(2 * CHUNK // self.d // 4 * 4, 256)), workers):
                total += part
        return total

    def peaks(self, columns: Indices, shift: Floats) -> Floats:
        """The largest distance from `shift` in each of `columns`; raises where they are not finite."""
        peaks = self.matrix.peaks(columns, shift)
        if np.isinf(peaks).any():
            column = int(columns[np.isinf(peaks).argmax()])
            values = self.raw(EVERY, np.array([column]))[:, 0]
            if np.isfinite(values).all():
                raise self.too_large()
            row = int(np.isfinite(values).argmin())
            label = column if self.names is None else repr(self.names[column])
            raise not_finite(self.name, values[row], f"row {self.first_row + row}, column {label}")
        return peaks

    def require_finite(self, columns: Indices | None = None) -> None:
        if self.is_bytes:
            return
        if columns is None:
            self.column_norms()
        elif len(columns):
            self.peaks(columns, np.zeros(self.d))

    def column_norms(self, workers: int = 1) -> Floats:
        norms = self._column_norms(workers)
        if self.multipliers is not None and (sizes := np.abs(self.multipliers)).min() < MIN_MULTIPLIER:
            # The square of so small a multiplier underflows, and a multiplier of 0 cannot cancel an overflow.
            peaks = self.peaks(np.arange(self.d), self.shift) * MIN_MULTIPLIER
            lost = ((sizes > 0) & (sizes < MIN_MULTIPLIER)).any() and peaks.max() > norms.max()
            if lost or ((peaks * MIN_MULTIPLIER > norms) & (norms > 0)).any():
                raise ValueError(
                    f"{self.name} has huge entries in rows whose multipliers are 0 or tiny, past the range of float64; "
                    "multiply the rows yourself"
                )
        return norms

    def _column_norms(self, workers: int) -> Floats:
        """Right for any finite entries: columns whose squares leave the float64 range are read again."""
        weights = None if self.multipliers is None else self.multipliers**2
        scale = np.ones(self.d)
        squares = self.moments(self.shift, scale, weights, workers=workers)[1]
        out_of_range = np.flatnonzero(~((squares > 1e-280) & (squares < np.inf)))
        if not len(out_of_range) or not (peaks := self.peaks(out_of_range, self.shift)).any():
            return np.sqrt(squares)
        scale[out_of_range] = reciprocal_power_of_two(peaks)
        with np.errstate(over="ignore"):
            norms = np.sqrt(self.moments(self.shift, scale, weights, workers=workers)[1]) / scale
        if np.isinf(norms).any():
            raise self.too_large()
        return norms

    def raw(self, rows: slice, columns: Indices | slice = EVERY) -> Floats:
        """A dense float64 block of the array itself; a view where that is possible."""
        if self.is_sparse:
            block = self.array[rows][:, columns] if self.by_rows else self.array[:, columns][rows]
            return block.toarray().astype(np.float64, copy=False)
        block = self.array[rows]
        if isinstance(columns, slice):
            block = block[:, columns]
        elif self.is_bytes and len(columns) and (np.diff(columns) == 1).all():  # converting is the only copy needed
            block = block[:, columns[0] : columns[-1] + 1]
        else:
            block = block.take(columns, axis=1) if self.by_rows and block.flags.c_contiguous else block.T[columns].T
        return block.astype(np.float64, copy=False)

    def row_blocks(self, columns: Indices) -> Iterator[tuple[slice, Floats]]:
        """array[:, columns], dense, a range of rows at a time."""
        source = Data(self.array[:, columns].tocsr()) if self.is_sparse else self
        for rows in spans(self.n, CHUNK // max(len(columns), 1)):
            yield rows, source.raw(rows, EVERY if self.is_sparse else columns)

    def times(self, right: Any, rows: slice = EVERY) -> Floats:
        """array[rows] @ right, dense, for a dense or sparse float64 `right`."""
        start, stop, _ = rows.indices(self.n)
        with np.errstate(all="ignore"):
            if self.is_sparse:
                product = (self.array if stop - start == self.n else self.array[rows]) @ right
                return product.toarray() if is_sparse(product) else product
            out = np.empty((stop - start, *right.shape[1:]))
            for part in spans(stop - start, (1 if self.is_bytes else 4) * CHUNK // self.d):
                out[part] = self.array[rows][part] @ right
        return out

    def column_pieces(self, columns: Indices, step: int) -> Iterator[tuple[slice, "Data", Indices]]:
        """`columns`, `step` at a time: their range, a dense or CSC matrix that has them, and where."""
        if not (self.is_sparse and self.by_rows):
            yield from ((span, self, columns[span]) for span in spans(len(columns), step))
            return
        # Each slab costs a pass over the rows, so there are few; together they would be a copy.
        filled = np.r_[0, np.cumsum(self.column_counts[columns])]
        budget = max(CHUNK // 2, self.entries // 16)
        start = 0
        while start < len(columns):
            fitting = int(np.searchsorted(filled, filled[start] + budget, "right")) - 1 - start
            chosen = columns[start : start + max(fitting // step, 1) * step]
            slab = self.like(self._sorted_slab(chosen), self.shift[chosen])
            for span in spans(len(chosen), step):
                yield slice(start + span.start, start + span.stop), slab, np.arange(span.start, span.stop)
            start += len(chosen)

    def _sorted_slab(self, columns: Indices) -> "csc_array":
        """Distinct columns of a CSR matrix, as CSC."""
        from scipy.sparse import csc_array

        slab = csc_array((self.n, len(columns)))
        slab.indptr = np.r_[0, np.cumsum(self.column_counts[columns])].astype(self.array.indices.dtype)
        slab.indices = np.empty(slab.indptr[-1], slab.indptr.dtype)
        slab.data = np.empty(slab.indptr[-1], self.array.dtype)
        self.matrix.copy_columns(columns, Matrix(slab))
        return slab

    @cached_property
    def column_counts(self) -> Indices:
        if not self.is_sparse:
            return np.full(self.d, self.n)
        if not self.by_rows:
            return np.diff(self.array.indptr).astype(np.int64)
        return self.matrix.column_counts()

    def row_pieces(self) -> Iterator[tuple[slice, Any]]:
        """The array in ranges of rows, dense or CSR."""
        if not self.is_sparse:
            yield from ((rows, self.array[rows]) for rows in spans(self.n, max(2 * CHUNK // self.d // 4 * 4, 4)))
            return
        pieces = min(16, 1 + self.entries // CHUNK)
        for rows in spans(self.n, -(-self.n // pieces)):
            yield rows, (self.array if pieces == 1 else self.array[rows]).tocsr()

    def grams(self, columns: Indices, shift: Floats, scale: Floats, weights: Floats | None) -> Floats:
        """V.T @ diag(weights) @ V with V = (array[:, c] - shift) * scale, for each row c of `columns`."""
        count, size = columns.shape
        if self.is_sparse and self.by_rows:
            distinct, indices = np.unique(columns, return_inverse=True)
            return Matrix(self._sorted_slab(distinct)).grams(indices.reshape(count, size), shift, scale, weights)
        if self.is_sparse:
            return self.matrix.grams(columns, shift, scale, weights)
        out = np.zeros((count, size, size))
        budget = CHUNK if self.by_rows or size > 64 else CHUNK // 16
        height = min(self.n, max(budget // size, 256))
        for sets in spans(count, budget // (height * size)):
            for rows in spans(self.n, height):
                block = self.raw(rows, columns[sets].ravel()).T
                block -= shift[sets].reshape(-1, 1)
                block *= scale[sets].reshape(-1, 1)
                if weights is not None:
                    block *= np.sqrt(weights[rows])
                stack = block.reshape(-1, size, block.shape[1])
                out[sets] += stack @ stack.transpose(0, 2, 1)
        return out


def reciprocal_power_of_two(sizes: Any) -> Any:
    """About 1 / sizes, and exact to multiply by; 1 for a size of 0."""
    if isinstance(sizes, float):  # NumPy takes far longer over one number
        return np.float64(ldexp(1.0, -min(max(frexp(sizes)[1], -1022), 1022)))
    return np.ldexp(1.0, -np.clip(np.frexp(sizes)[1], -1022, 1022))

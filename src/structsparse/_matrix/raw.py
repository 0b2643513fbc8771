"""Any X as numbers, for checks that must read whatever some model might take: text, dates and gaps too."""

from decimal import Decimal
from functools import cache
from numbers import Real
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from .._base.checks import Floats, Indices, Mask, is_sparse
from .._base.columns import NUMBERS, Columns, values_of
from .._base.frames import column_names, is_tabular
from .data import EVERY, Data

MAX_COLUMNS = 64  # that a check reads
NO_COLUMNS = np.empty((0, 0))


def _number(item: object) -> float:
    if isinstance(item, str | bytes):
        return crc32(item.encode(errors="replace") if isinstance(item, str) else item)
    return float(item) if isinstance(item, Real | Decimal | np.bool_) else np.nan


def _numbers(values: NDArray[np.generic]) -> tuple[Floats, bool]:
    """A text becomes its hash, and what is neither a text nor a number NaN. Also whether there was a text."""
    if values.dtype.kind in NUMBERS:
        return values.astype(np.float64), False
    if values.dtype.kind in "mM":
        return np.where(np.isnat(values), np.nan, values.astype(np.int64)), False
    items = values.tolist()
    kinds = set(map(type, items))
    number = cache(_number) if kinds <= {str, float, type(None)} else _number  # other objects may have no hash
    return np.fromiter(map(number, items), np.float64, len(items)), any(issubclass(kind, str | bytes) for kind in kinds)


def _source(X: Any) -> Any:
    """A vector, as of texts, is one column. What is neither a table in memory nor a matrix has no columns."""
    if is_sparse(X) and X.ndim == 2:
        return Data.of(X).array
    first = X[0] if isinstance(X, list | tuple) and X else None
    if getattr(first, "ndim", 0) > 1:  # a list of kernels, which stacking would copy
        return NO_COLUMNS
    # NumPy would turn a list of numbers and text into text.
    dtype = None if first is None or isinstance(first, np.ndarray) else object
    try:
        if column_names(X) is not None:
            return Columns(X)
        array = values_of(X, "X") if is_tabular(X) else np.asarray(X, dtype)
    except (TypeError, ValueError, RuntimeError):  # the model may still know how to read it
        return NO_COLUMNS
    if array.dtype.names and array.ndim == 1:  # such as survival times
        return np.column_stack([_numbers(array[field])[0] for field in array.dtype.names])
    return array[:, None] if array.ndim == 1 else array if array.ndim == 2 else NO_COLUMNS


class RawTable:
    """The same entries give the same numbers in any container."""

    def __init__(self, X: object) -> None:
        self.names = column_names(X)
        self.source = _source(X)
        self.n, self.d = self.source.shape

    def some_columns(self, max_count: int = MAX_COLUMNS) -> Indices:
        """All, or the first, the last and evenly spaced ones: a wide table has its covariates at one end."""
        if self.d <= max_count:
            return np.arange(self.d)
        end = np.arange(max_count // 4)
        return np.unique(np.r_[end, self.d - 1 - end, np.arange(max_count // 2) * self.d // (max_count // 2)])

    def block(self, rows: Indices | slice, columns: Indices) -> tuple[Floats, Mask]:
        """The entries of these rows, or of `EVERY` row, and which of the columns hold text."""
        if not len(columns):
            return np.empty((0, 0)), np.zeros(0, bool)
        if is_sparse(self.source):
            return Data(self.source[:, columns][rows]).raw(EVERY), np.zeros(len(columns), bool)
        block = np.empty((self.n if isinstance(rows, slice) else len(rows), len(columns)), order="F")
        has_text = np.zeros(len(columns), bool)
        is_read = [False] * len(columns)
        if isinstance(self.source, Columns) and self.source.is_pandas:
            is_read, numbers = self.source.plain_numbers(rows, columns)
            block[:, is_read] = numbers
        for j in np.flatnonzero(np.logical_not(is_read)).tolist():
            block[:, j], has_text[j] = _numbers(self._column(int(columns[j]), rows))
        block[np.isnan(block)] = np.nan  # whose bits vary
        return block, has_text

    def _column(self, index: int, rows: Indices | slice) -> NDArray[np.generic]:
        if not isinstance(self.source, Columns):
            return self.source[rows, index]
        values = values_of(self.source.series(index, None if isinstance(rows, slice) else rows), "X")
        return values if values.ndim == 1 else np.full(len(values), np.nan)

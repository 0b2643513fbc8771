"""Any X as numbers, for checks that must read whatever some model might take: text, dates and gaps too."""

from decimal import Decimal
from numbers import Real
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from .._base.checks import Floats, Indices, Mask, is_sparse
from .._base.tables import NUMBERS, _native, _wrapped, column_names, is_tabular, row_labels, values_of
from .data import EVERY, Data

MAX_COLUMNS = 64  # that a check reads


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
    has_text = any(issubclass(kind, str | bytes) for kind in set(map(type, items)))
    return np.fromiter(map(_number, items), np.float64, len(items)), has_text


def _as_matrix(X: object) -> NDArray[np.generic]:
    """A vector, as of texts, is one column. Anything but a vector or a matrix has none."""
    first = X[0] if isinstance(X, list | tuple) and X else None
    if getattr(first, "ndim", 0) > 1:  # a list of kernels, which stacking would copy
        return np.empty((0, 0))
    if is_tabular(X):
        array = values_of(X, "X")
    elif first is not None and not isinstance(first, np.ndarray):
        array = np.array(X, object)  # NumPy would turn a list of numbers and text into text
    else:
        try:
            array = np.asarray(X)
        except (TypeError, ValueError, RuntimeError):  # the model may still know how to read it
            return np.empty((0, 0))
    return array[:, None] if array.ndim == 1 else array if array.ndim == 2 else np.empty((0, 0))


class RawTable:
    """The same entries give the same numbers in any container."""

    def __init__(self, X: object) -> None:
        self.names = column_names(X)
        self.is_pandas = row_labels(X) is not None
        if self.names is None:
            self.source = Data.of(X).array if is_sparse(X) and np.ndim(X) == 2 else _as_matrix(X)  # type: ignore[arg-type]
        else:
            # A table of pandas may repeat a name, which narwhals refuses.
            self.source = _native(X) if self.is_pandas else _wrapped(X, "X")
        shape: tuple[int, int] = getattr(self.source, "shape", (0, 0))  # a lazy frame has none
        self.n, self.d = shape

    def some_columns(self, most: int = MAX_COLUMNS) -> Indices:
        """All, or the first, the last and evenly spaced ones: a wide table has its covariates at one end."""
        if self.d <= most:
            return np.arange(self.d)
        end = np.arange(most // 4)
        return np.unique(np.r_[end, self.d - 1 - end, np.arange(most // 2) * self.d // (most // 2)])

    def block(self, rows: Indices | slice, columns: Indices) -> tuple[Floats, Mask]:
        """The entries of these rows, or of `EVERY` row, and which of the columns hold text."""
        if not len(columns):
            return np.empty((0, 0)), np.zeros(0, bool)
        if is_sparse(self.source):
            return Data(self.source[:, columns][rows]).raw(EVERY), np.zeros(len(columns), bool)
        block = np.empty((self.n if isinstance(rows, slice) else len(rows), len(columns)), order="F")
        has_text = np.zeros(len(columns), bool)
        for index, place in enumerate(columns.tolist()):
            block[:, index], has_text[index] = _numbers(self._column(place, rows))
        block[np.isnan(block)] = np.nan  # whose bits vary
        return block, has_text

    def _column(self, place: int, rows: Indices | slice) -> NDArray[np.generic]:
        if self.names is None:
            return self.source[rows, place]
        column = self.source.iloc[rows, place] if self.is_pandas else self.source[:, place][rows]  # type: ignore[union-attr]
        values = values_of(column, "X")
        return values if values.ndim == 1 else np.full(len(values), np.nan)

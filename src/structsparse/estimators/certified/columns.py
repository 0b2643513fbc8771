"""A raw table, read a column at a time: as numbers with NaN, or as labels with None."""

from collections.abc import Hashable
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_array

from ..._base.alignment import repeated
from ..._base.checks import MISSING, Floats, format_some, is_sparse
from ..._base.columns import NUMBERS, Columns, cells_of, is_categorical
from ..._base.frames import column_names
from ..._base.numeric import column_numbers, has_number_type

NUMBER_TYPES = Real, Decimal, np.bool_
LABEL_TYPES = str, bytes, *NUMBER_TYPES


def _is_missing(item: object) -> bool:
    return item is None or type(item).__name__ in MISSING or (isinstance(item, NUMBER_TYPES) and item != item)


class Column:
    """One column. `is_factor` is what its type declares; where that says nothing, the values decide."""

    def __init__(self, name: Hashable, values: NDArray[Any], is_factor: bool = False) -> None:
        self.name = name
        self.values = values
        self.is_factor = is_factor

    def require_plain_entries(self) -> None:
        if self.is_factor or self.values.dtype != object:
            return
        for kind in set(map(type, self.values)) - {type(None)}:
            if not issubclass(kind, LABEL_TYPES) and kind.__name__ not in MISSING:
                raise TypeError(
                    f"X: column {self.name!r} holds a {kind.__name__}, but each entry of this argument "
                    "must be a string, a number or missing"
                )

    def labels(self) -> list[Hashable]:
        items = self.values.tolist()
        missing = {item for item in set(items) if _is_missing(item)}
        return [None if item in missing else item for item in items] if missing else items

    def holds_numbers(self) -> bool:
        if self.is_factor or self.values.dtype.kind in NUMBERS:
            return not self.is_factor
        return all(item is None or isinstance(item, NUMBER_TYPES) for item in set(self.labels()))

    def numbers(self) -> Floats:
        if self.values.dtype.kind in NUMBERS:
            values = self.values.astype(np.float64)
        else:
            items = self.labels()
            if others := [item for item in items if item is not None and not isinstance(item, NUMBER_TYPES)]:
                raise ValueError(
                    f"X: column {self.name!r} held numbers in the rows that were learnt from, but also holds "
                    f"{others[0]!r}; make that a missing value, or make the whole column text"
                )
            values = np.array(items, np.float64)
        if np.isinf(values).any():
            raise ValueError(f"X: column {self.name!r} contains infinity; make that a large number, or a missing value")
        return values


def _table_column(table: Columns, index: int) -> Column:
    series, name = table.series(index), table.names[index]
    if has_number_type(series):
        return Column(name, column_numbers(series, table.where(index)))
    if series.dtype.is_temporal() or series.dtype.is_nested():
        raise ValueError(f"{table.where(index)} has the type {series.dtype}; turn it into numbers or text, or drop it")
    column = Column(name, cells_of(series), is_categorical(series))
    column.require_plain_entries()
    return column


class Table:
    """Columns are converted when they are asked for, so a prediction pays only for those in use."""

    def __init__(self, X: object) -> None:
        if is_sparse(X):
            raise TypeError("the default model takes no sparse X; make it dense, or give an estimator that does")
        self.names = column_names(X)
        self.source: Any
        if self.names is None:
            # NumPy would turn a list of numbers and text into text.
            is_listed = isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US"
            self.source = check_array(np.array(X, object) if is_listed else X, dtype=None, ensure_all_finite=False)
            if self.source.dtype.kind not in NUMBERS + "OUST":
                raise ValueError(f"X must hold numbers or text, got dtype {self.source.dtype}")
            if self.source.dtype == object:
                for index in range(self.source.shape[1]):
                    self.column(index).require_plain_entries()
        elif twice := repeated(self.names):
            raise ValueError(f"X has repeated column names: {format_some(twice)}")
        else:
            self.source = Columns(X)
        self.n, self.d = self.source.shape
        if not self.n or not self.d:
            raise ValueError(f"X is empty: its shape is {self.source.shape}")

    def column(self, index: int) -> Column:
        if self.names is None:
            return Column(index, self.source[:, index])
        return _table_column(self.source, index)

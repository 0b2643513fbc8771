"""The one reader of a table's columns, for pandas, polars and Arrow. Its callers decide what a column means."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .frames import Names, as_names, column_names, is_tabular, opened

if TYPE_CHECKING:
    from narwhals.stable.v2 import Series

Cells = NDArray[np.object_]
Selection = NDArray[np.int64] | slice
NUMBERS = "biuf"  # the kinds of dtype


class Columns:
    """A table in memory, whose columns are picked by position. `name` is the argument's, for messages."""

    def __init__(self, table: object, name: str = "X") -> None:
        import narwhals.stable.v2 as nw

        self.name = name
        self.frame = opened(table, name)
        if isinstance(self.frame, nw.LazyFrame):
            raise TypeError(f"{name} is a lazy frame; collect it first")
        self.is_pandas = not isinstance(self.frame, nw.DataFrame)
        self.shape: tuple[int, int] = self.frame.shape
        self.n, self.d = self.shape

    @cached_property
    def names(self) -> Names:
        return column_names(self.frame) or ()

    def where(self, index: int) -> str:
        """How a message names the column."""
        return f"{self.name}: column {self.names[index]!r}"

    def series(self, index: int, rows: Selection | None = None) -> "Series[Any]":
        if self.is_pandas:
            return opened(self.frame.iloc[slice(None) if rows is None else rows, index], self.name)
        column = self.frame.get_column(self.names[index])
        return column if rows is None else column[rows]

    def select(self, indices: NDArray[np.int64]) -> object:
        """A table of these columns."""
        return self.frame.iloc[:, indices] if self.is_pandas else self.frame[:, indices.tolist()]

    def possible_factors(self) -> list[int]:
        """The columns whose types can hold text or levels."""
        import narwhals.stable.v2 as nw

        if self.is_pandas:
            types = self.frame.dtypes.tolist()
            others = {each for each in set(types) if each.kind not in NUMBERS + "cmM"}
            return [j for j, each in enumerate(types) if each in others] if others else []
        kinds = nw.String, nw.Categorical, nw.Enum, nw.Object
        return [j for j, dtype in enumerate(self.frame.schema.values()) if dtype in kinds]

    def plain_numbers(self, rows: Selection, indices: NDArray[np.int64]) -> tuple[list[bool], NDArray[np.float64]]:
        """Which of these columns pandas holds as NumPy's numbers, and their rows, read at once and so far faster."""
        frame = self.frame.iloc[rows].iloc[:, indices]
        is_plain = [isinstance(each, np.dtype) and each.kind in NUMBERS for each in frame.dtypes.tolist()]
        return is_plain, frame.iloc[:, is_plain].to_numpy(np.float64)


def cells_of(column: "Series[Any]") -> Cells:
    """Python objects, with None where one is missing."""
    if not column.implementation.is_pandas_like():
        return np.fromiter(column.to_list(), object, len(column))
    cells = np.array(column.to_native().astype(object), object)
    cells[column.to_native().isna().to_numpy(bool)] = None
    return cells


def shared_cells(column: "Series[Any]") -> tuple[Cells, NDArray[np.int64]]:
    """The distinct cells in the order of their first rows, and each row's index among them.

    Python objects are hashed here, since pandas takes two texts for one if they differ only after a NUL.
    """
    import narwhals.stable.v2 as nw

    native = column.to_native()
    if column.implementation.is_polars() and column.dtype in (nw.String, nw.Categorical, nw.Enum):
        distinct = native.unique(maintain_order=True)
        rows = native.to_physical().replace_strict(distinct.to_physical(), np.arange(len(distinct)), default=0)
        return cells_of(opened(distinct, "X")), rows.to_numpy()
    dtype = native.dtype if column.implementation.is_pandas_like() else None
    if hasattr(dtype, "categories") or (getattr(dtype, "storage", None) == "pyarrow" and column.dtype == nw.String):
        rows, distinct = native.factorize(use_na_sentinel=False)
        return cells_of(opened(distinct.to_series(), "X")), rows
    cells = cells_of(column)
    first_rows: dict[Hashable, int] = {}
    try:
        rows = np.fromiter(map(first_rows.setdefault, cells.tolist(), count()), np.int64, len(cells))
    except TypeError:  # the callers know what such cells should have been
        return cells, np.arange(len(cells))
    is_first = rows == np.arange(len(cells))
    return cells[is_first], (np.cumsum(is_first) - 1)[rows]


def values_of(value: Any, name: str) -> NDArray[Any]:
    """Labels or lists as a NumPy array, in which what is missing stays missing."""
    import narwhals.stable.v2 as nw

    column = opened(value, name)
    if isinstance(column, nw.Series) and column.null_count():  # Arrow would give it some other row's category
        return np.fromiter(column.to_list(), object, len(column))
    return np.asarray(nw.to_native(value, pass_through=True))


def columns_of(table: object, name: str) -> list[NDArray[np.generic]]:
    """The columns as arrays, each in its own type, since a common one would round large integers."""
    columns = Columns(table, name)
    return [values_of(columns.series(index), name) for index in range(columns.d)]


def listed_names(columns: Any) -> Names:
    """The names of a table's columns, or the items of anything else."""
    if (names := column_names(columns)) is not None:
        return names
    return as_names(values_of(columns, "columns").tolist() if is_tabular(columns) else columns)


def is_categorical(column: object) -> bool:
    """Whether it is a column whose type declares its values to be levels."""
    if not is_tabular(column):
        return False
    import narwhals.stable.v2 as nw

    dtype = getattr(opened(column, "the column"), "dtype", None)
    # narwhals does not wrap pandas' own Categorical.
    return hasattr(dtype, "ordered") or (isinstance(dtype, nw.dtypes.DType) and dtype in (nw.Categorical, nw.Enum))


def declared_levels(column: "Series[Any]") -> Sequence[Hashable] | None:
    """A categorical column's levels in their own order, or none if they have no order; None for other columns."""
    import narwhals.stable.v2 as nw

    if column.implementation.is_pandas_like() and hasattr(dtype := column.to_native().dtype, "categories"):
        return list(dtype.categories.tolist())
    if isinstance(column.dtype, nw.Enum):
        return column.dtype.categories
    if column.dtype != nw.Categorical:
        return None
    if column.implementation.is_polars():
        return ()
    dictionary = nw.dependencies.get_pyarrow().table({"": column.to_arrow()}).column(0).combine_chunks()
    return list(dictionary.dictionary.to_pylist()) if dictionary.type.ordered else ()

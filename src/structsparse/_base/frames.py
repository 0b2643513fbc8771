"""Recognises tables from pandas, polars, Arrow and Dask, and reads the labels of their rows and columns.

narwhals tells the libraries apart, and is imported only when a table is passed.
"""

import sys
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

Names = tuple[Hashable, ...]
LIBRARIES = frozenset({"pandas", "polars", "pyarrow", "modin", "narwhals"})
PLAIN = frozenset({np.ndarray, list, tuple, type(None)})  # tested first, since a tiny call takes a microsecond


@lru_cache(maxsize=256)
def _libraries(kind: type) -> frozenset[str]:
    return frozenset(base.__module__.partition(".")[0] for base in kind.__mro__)


def is_tabular(value: object) -> bool:
    """Whether it comes from a library of tables. This imports nothing."""
    return type(value) not in PLAIN and not LIBRARIES.isdisjoint(_libraries(type(value)))  # type: ignore[arg-type]


def is_dask_table(value: object) -> bool:
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(value, (getattr(frames, "DataFrame", ()), getattr(frames, "Series", ())))


def opened(value: Any, name: str) -> Any:
    """A narwhals frame or series, or else `value` itself.

    A pandas table is left as it is: narwhals refuses repeated names, and a wide table's schema costs more than a fit.
    """
    import narwhals.stable.v2 as nw

    native = nw.to_native(value, pass_through=True)
    if nw.dependencies.is_pandas_like_dataframe(native):
        return native
    if isinstance(value, nw.DataFrame | nw.Series):
        return value
    arrow = nw.dependencies.get_pyarrow()
    if arrow and isinstance(native, arrow.RecordBatch | arrow.Array):
        native = arrow.table(native) if isinstance(native, arrow.RecordBatch) else arrow.chunked_array([native])
    try:
        return nw.from_native(native, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{name} has repeated column names: {error}") from None


def as_names(labels: Iterable[Hashable]) -> Names:
    """NaN, which labels the indicator of missing values, matches only as the same object."""
    names = tuple(labels)
    if not any(issubclass(kind, float) for kind in set(map(type, names))):
        return names
    return tuple(np.nan if isinstance(label, float) and label != label else label for label in names)


def column_names(table: object, name: str = "X") -> Names | None:
    """None if it is not a table."""
    if type(table) in PLAIN:
        return None
    if is_dask_table(table):
        table = table._meta  # type: ignore[attr-defined]
    if not is_tabular(table):
        return None
    import narwhals.stable.v2 as nw

    frame = opened(table, name)
    if isinstance(frame, nw.DataFrame | nw.LazyFrame):
        return tuple(frame.columns)
    is_pandas = nw.dependencies.is_pandas_like_dataframe(frame)
    return as_names(np.asarray(frame.columns, object).tolist()) if is_pandas else None


def row_labels(value: object) -> "pd.Index | None":
    """The index of a pandas frame or series, or the one that a `Survival` took from its columns."""
    if not is_tabular(value):
        return getattr(value, "_row_labels", None)
    import narwhals.stable.v2 as nw

    native = nw.to_native(value, pass_through=True)
    is_pandas = nw.dependencies.is_pandas_like_dataframe(native) or nw.dependencies.is_pandas_like_series(native)
    return native.index if is_pandas else None


def index_of(value: object) -> Names | None:
    index = row_labels(value)
    return None if index is None else as_names(index.tolist())


def entry_names(value: object) -> Names | None:
    """The labels along the last axis: a table's columns, or the index of a series."""
    if type(value) in PLAIN:
        return None
    names = column_names(value)
    return index_of(value) if names is None else names


def require_same_row_order(rows: "pd.Index | None", **vectors: object) -> None:
    """Refuses a vector whose labels and positions would pair it with different rows.

    `rows` labels those of X; without it, the first labelled vector stands in.
    """
    owner = "X"
    for name, vector in vectors.items():
        if (index := row_labels(vector)) is None:
            continue
        if rows is None:
            rows, owner = index, name
        elif is_reordered(index, rows):
            raise ValueError(
                f"{name} has the index of {owner} in another order, so their rows could be paired by label or by "
                f"position; pass {name}.loc[{owner}.index] for the first, or {name}.to_numpy() for the second "
                "(for a Survival, do that to its columns)"
            )


def is_reordered(left: "pd.Index", right: "pd.Index") -> bool:
    """Whether they hold the same labels, in another order."""
    return len(left) == len(right) and not left.equals(right) and Counter(left.tolist()) == Counter(right.tolist())

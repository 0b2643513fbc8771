"""The one way in for tables and their columns: pandas, polars, Arrow, and Dask's lazy collections.

narwhals tells them apart, and is imported only when one is passed. A missing number becomes NaN, which
the caller reports with its place.
"""

import sys
from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import limits

if TYPE_CHECKING:
    import pandas as pd
    from dask.array import Array
    from narwhals import DataFrame, Series
    from narwhals.dtypes import DType
    from scipy.sparse import csc_array

Names = tuple[Hashable, ...]
Spans = list[tuple[int, int]]
Reals = NDArray[np.float32 | np.float64]
LIBRARIES = frozenset({"pandas", "polars", "pyarrow", "modin", "narwhals"})
PLAIN = frozenset({np.ndarray, list, tuple, type(None)})  # tested first, since a tiny call takes a microsecond
NUMBERS = "biuf"  # the kinds of dtype
# The names of the tasks of Dask's shuffles, on disk and between workers, whose rows come out in the order of arrival.
UNORDERED_TASKS = ("diskshuffle-", "shuffle-barrier-")
ENCODE = "encode it as indicator columns (pandas.get_dummies, OneHotEncoder), or cast it if it holds measurements"


@lru_cache(maxsize=256)
def _libraries(kind: type) -> frozenset[str]:
    return frozenset(base.__module__.partition(".")[0] for base in kind.__mro__)


def is_tabular(value: object) -> bool:
    """Whether it comes from a library of tables. This imports nothing."""
    return type(value) not in PLAIN and not LIBRARIES.isdisjoint(_libraries(type(value)))  # type: ignore[arg-type]


def is_dask(X: object) -> bool:
    return isinstance(X, getattr(sys.modules.get("dask.array"), "Array", ()))  # another thread may be importing it


def _is_dask_table(value: object) -> bool:
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(value, (getattr(frames, "DataFrame", ()), getattr(frames, "Series", ())))


def is_lazy(value: object) -> bool:
    """Whether it is a Dask array, table or column."""
    return type(value) not in PLAIN and (is_dask(value) or _is_dask_table(value))


def with_known_sizes(array: Any) -> Any:
    """A Dask array whose chunks are counted, if they need to be. That is a pass which keeps nothing."""
    return array.copy().compute_chunk_sizes() if np.isnan(array.size) else array


def with_checked_chunks(array: "Array", name: str) -> "Array":
    """Each chunk is compared with its declared shape when it is computed, and can then be cut."""
    return array.map_blocks(_checked_chunk, name, meta=array._meta) if array.ndim else array


def _checked_chunk(chunk: NDArray[np.generic], name: str, block_info: dict[int, dict[str, Spans]]) -> object:
    spans = block_info[0]["array-location"]
    declared = tuple(int(stop - start) for start, stop in spans)
    if np.shape(chunk) != declared:
        raise ValueError(
            f"{name} declares the shape {declared} for its chunk from row {spans[0][0]}, but that has the shape "
            f"{np.shape(chunk)}; after a step that changes the sizes of chunks, call {name}.compute_chunk_sizes()"
        )
    return _sliceable(chunk) if len(declared) == 2 else chunk


def _sliceable(chunk: Any) -> Any:
    """SciPy cuts only its compressed formats, and older versions of Dask join only its matrix classes."""
    sparse = sys.modules.get("scipy.sparse")
    if sparse is None or not hasattr(sparse, "issparse") or not sparse.issparse(chunk):
        return chunk
    if chunk.format not in ("csr", "csc"):
        chunk = chunk.copy()  # the constructors check what the conversion trusts
        if chunk.format == "bsr":
            chunk.check_format()
    return sparse.csc_matrix(chunk) if chunk.format == "csc" else sparse.csr_matrix(chunk)


def in_memory(value: Any, name: str) -> Any:
    """A Dask collection as what it stands for, with its mask or its labels; anything else as it is."""
    return _within_limit(value, name).compute() if is_lazy(value) else value


def rows_in_memory(**inputs: object) -> list[Any]:
    """`in_memory` for arguments that are paired row by row, in their order. They come from one computation."""
    lazy = {name: value for name, value in inputs.items() if is_lazy(value)}
    if not lazy:
        return list(inputs.values())
    import dask

    is_shuffled = require_paired_rows(**inputs)
    checked = {name: _within_limit(value, name) for name, value in lazy.items()}
    tables = [name for name in checked if not is_dask(checked[name])]
    # Dask's optimiser may give each selection of columns its own shuffle, and it treats tables apart from arrays.
    as_written = tables if is_shuffled or len(tables) < len(checked) else []
    partitions = {name: checked[name].to_delayed(optimize_graph=False) for name in as_written}
    (computed,) = dask.compute(checked | partitions, optimize_graph=not as_written)
    for name in as_written:
        computed[name] = sys.modules["dask.dataframe"].dispatch.concat(computed[name])
    return list((inputs | computed).values())


def require_paired_rows(**inputs: object) -> bool:
    """Whether their rows come from a shuffle. That has another order each time, so they must all share it."""
    shuffles = {
        name: _shuffles(value) for name, value in inputs.items() if value is not None and not np.isscalar(value)
    }
    shuffled = next((name for name in shuffles if shuffles[name]), None)
    for name in shuffles:
        if shuffled and shuffles[name] != shuffles[shuffled]:
            raise ValueError(
                f"the rows of {shuffled} come from a Dask shuffle, as in a merge, whose order changes each time that "
                f"it is computed, and {name} does not share it, so their rows cannot be paired; "
                "call persist() on the whole table first, and take both from the result"
            )
    return shuffled is not None


def _shuffles(value: object) -> set[tuple[str, bool]]:
    """Each with whether an array reads it, since a streamed array cannot share one with a table."""
    keys = value.__dask_graph__() if is_lazy(value) else ()  # type: ignore[attr-defined]
    names = {key[0] if isinstance(key, tuple) else key for key in keys}
    return {(name, is_dask(value)) for name in names if isinstance(name, str) and name.startswith(UNORDERED_TASKS)}


def _within_limit(value: Any, name: str) -> Any:
    if is_dask(value):
        value = with_checked_chunks(with_known_sizes(value), name)
        size, repair = value.size, ""
    else:
        size = len(value) * (value.shape[1] if value.ndim == 2 else 1)
        repair = "to_dask_array(lengths=True) gives an array, which fits, bounds and the sampler read in chunks"
    what = f"the size of {name}, a Dask collection that is needed in memory,"
    limits.require(size, limits.DENSE_ENTRIES, what, repair)
    return value


def _is_pandas_table(value: object) -> bool:
    from narwhals.dependencies import is_pandas_like_dataframe

    return is_pandas_like_dataframe(value)


def _native(value: Any) -> Any:
    import narwhals.stable.v2 as nw

    return nw.to_native(value, pass_through=True)


def _wrapped(value: Any, name: str) -> Any:
    """A narwhals frame or series, or `value` itself if it is neither."""
    import narwhals.stable.v2 as nw

    arrow = nw.dependencies.get_pyarrow()
    if arrow and isinstance(value, arrow.RecordBatch | arrow.Array):
        value = arrow.table(value) if isinstance(value, arrow.RecordBatch) else arrow.chunked_array([value])
    try:
        return nw.from_native(value, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{name} has repeated column names: {error}") from None


def _as_names(labels: Iterable[Hashable]) -> Names:
    """NaN, which labels the indicator of missing values, matches only as the same object."""
    return tuple(np.nan if isinstance(label, float) and label != label else label for label in labels)


def column_names(table: object, name: str = "X") -> Names | None:
    """None if it is not a table."""
    if type(table) in PLAIN:
        return None
    if _is_dask_table(table):
        table = table._meta  # type: ignore[attr-defined]
    if not is_tabular(table):
        return None
    import narwhals.stable.v2 as nw

    native = _native(table)
    if _is_pandas_table(native):  # whose names may repeat, which narwhals refuses
        return _as_names(native.columns.tolist())
    frame = _wrapped(native, name)
    return tuple(frame.columns) if isinstance(frame, nw.DataFrame | nw.LazyFrame) else None


def row_labels(value: object) -> "pd.Index | None":
    """The index of a pandas frame or series, or the one that a `Survival` took from its columns."""
    if not is_tabular(value):
        return getattr(value, "_row_labels", None)
    from narwhals.dependencies import is_pandas_like_series

    native = _native(value)
    return native.index if _is_pandas_table(native) or is_pandas_like_series(native) else None


def index_of(value: object) -> Names | None:
    index = row_labels(value)
    return None if index is None else _as_names(index.tolist())


def entry_names(value: object) -> Names | None:
    """The labels along the last axis: a table's columns, or the index of a series."""
    if type(value) in PLAIN:
        return None
    names = column_names(value)
    return index_of(value) if names is None else names


def listed_names(columns: Any) -> Names:
    """The names of a table's columns, or the items of anything else."""
    if (names := column_names(columns)) is not None:
        return names
    return _as_names(values_of(columns, "columns").tolist() if is_tabular(columns) else columns)


def values_of(value: Any, name: str) -> NDArray[Any]:
    """Labels or lists as a NumPy array, in which what is missing stays missing."""
    import narwhals.stable.v2 as nw

    native = _native(value)
    column = None if _is_pandas_table(native) else _wrapped(native, name)
    if isinstance(column, nw.Series) and column.null_count():  # Arrow would give it some other row's category
        return np.fromiter(column.to_list(), object, len(column))
    return np.asarray(native)


def columns_of(table: object, name: str) -> list[NDArray[np.generic]]:
    """Each in its own type, since a common one would round large integers."""
    import narwhals.stable.v2 as nw

    native = _native(table)
    if _is_pandas_table(native):
        return [values_of(column, name) for _, column in native.items()]
    if isinstance(frame := _wrapped(native, name), nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame; collect it first")
    return [values_of(column, name) for column in frame.iter_columns()]


def numbers_of(value: Any, name: str) -> Any:
    """A table or a column as numbers: an array, or a CSC matrix if the table has sparse columns."""
    import narwhals.stable.v2 as nw

    native = _native(value)
    if _is_pandas_table(native):
        return _pandas_matrix(native, name)
    wrapped = _wrapped(native, name)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame; collect it first")
    if isinstance(wrapped, nw.DataFrame):
        return _matrix(wrapped, name)
    if isinstance(wrapped, nw.Series) and wrapped.dtype != nw.Array:  # which is a matrix, with a row per entry
        return _column(wrapped, name)
    return np.asarray(native)


def _is_number(dtype: "DType") -> bool:
    import narwhals.stable.v2 as nw

    return dtype.is_numeric() or dtype == nw.Boolean


def is_categorical(column: object) -> bool:
    """Whether it is a column whose type declares its values to be levels."""
    if not is_tabular(column):
        return False
    import narwhals.stable.v2 as nw

    dtype = getattr(_wrapped(column, "the column"), "dtype", None)
    # narwhals does not wrap pandas' own Categorical.
    return hasattr(dtype, "ordered") or (isinstance(dtype, nw.dtypes.DType) and dtype in (nw.Categorical, nw.Enum))


def _refuse_factor(dtype: "DType", where: str) -> None:
    import narwhals.stable.v2 as nw

    if dtype in (nw.Categorical, nw.Enum):
        raise ValueError(f"{where} is categorical, and its codes are no slope; {ENCODE}")
    if dtype == nw.String:
        raise ValueError(f"{where} must hold real numbers, but holds text; {ENCODE}")


def _column(column: "Series[Any]", where: str) -> NDArray[Any]:
    """A vector's categories may be numbers: mapping a factor to weights gives such a one."""
    import narwhals.stable.v2 as nw

    native = column.to_native()
    if nw.dependencies.is_pandas_like_series(native):
        if native.dtype.kind in NUMBERS:
            return native.to_numpy(_float_for({native.dtype}), na_value=np.nan)
    elif column.dtype in (nw.Float32, nw.Float64, nw.Int64, nw.UInt64):  # Arrow will not round large integers
        return column.to_numpy()
    elif _is_number(column.dtype):
        return column.cast(nw.Float64).to_numpy()
    if column.dtype not in (nw.Object, nw.Decimal, nw.Categorical, nw.Enum, nw.String, nw.Unknown):
        raise ValueError(f"{where} must hold real numbers, but has the type {column.dtype}")
    return _from_objects(column, where)


def _from_objects(column: "Series[Any]", where: str) -> Reals:
    """Python numbers, such as the decimals of a database."""
    present = np.flatnonzero(~column.is_null().to_numpy().astype(bool))
    items = np.fromiter(column.to_list(), object, len(column))[present]
    values = np.full(len(column), np.nan)
    for kind, item in {type(item): item for item in items}.items():
        if not hasattr(kind, "__float__") or (issubclass(kind, np.generic) and item.dtype.kind not in NUMBERS):
            raise ValueError(f"{where} must hold real numbers, but holds {item!r}")
    try:
        values[present] = items
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{where} must hold real numbers: {error}") from None
    return values


def _matrix(frame: "DataFrame[Any]", name: str) -> Reals:
    import narwhals.stable.v2 as nw

    schema = frame.schema
    types = set(schema.values())
    if not types or (len(types) == 1 and types <= {nw.Float32(), nw.Float64()}):
        return frame.to_numpy() if types else np.empty((0, 0))
    out = np.empty(frame.shape, order="F")
    for place, column in enumerate(frame.iter_columns()):
        where = f"{name}: column {column.name!r}"
        _refuse_factor(column.dtype, where)
        out[:, place] = _column(column, where)
    return out


def _float_for(dtypes: set[Any]) -> type[np.float32] | type[np.float64]:
    """Single precision stays so, whether it is plain, nullable or sparse."""
    plain = {getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)) for dtype in dtypes}
    return np.float32 if all(dtype == np.float32 for dtype in plain) else np.float64


def _pandas_column(table: "pd.DataFrame", place: int, name: str) -> Reals:
    column, where = _wrapped(table.iloc[:, place], name), f"{name}: column {_label(table, place)}"
    _refuse_factor(column.dtype, where)
    return _column(column, where)


def _label(table: "pd.DataFrame", place: int) -> str:
    return repr(table.columns[place : place + 1].tolist()[0])


def _pandas_matrix(table: "pd.DataFrame", name: str) -> "Reals | csc_array":
    """By pandas' blocks of one type: on a wide table, a schema from narwhals costs more than a fit."""
    from pandas import SparseDtype

    types = set(table.dtypes.tolist())
    dtype = _float_for(types)
    if any(isinstance(each, SparseDtype) for each in types):
        return _sparse_matrix(table, dtype, name)
    if all(each.kind in NUMBERS for each in types):
        # Asking for NaN would copy a table that is one block of floats, and that can be borrowed.
        missing = {} if all(isinstance(each, np.dtype) for each in types) else {"na_value": np.nan}
        with np.errstate(over="ignore"):
            return table.to_numpy(dtype, **missing)
    typed = np.array([each.kind in NUMBERS for each in table.dtypes])
    others = {place: _pandas_column(table, place, name) for place in np.flatnonzero(~typed).tolist()}
    out = np.empty(table.shape, order="F")
    out[:, typed] = _pandas_matrix(table.iloc[:, typed], name)
    for place, values in others.items():
        out[:, place] = values
    return out


def _sparse_matrix(table: "pd.DataFrame", dtype: type[np.floating[Any]], name: str) -> "csc_array":
    """Dense columns join the sparse ones. So do those whose gaps stand for something other than 0."""
    from pandas import isna
    from pandas.arrays import SparseArray
    from scipy import sparse

    n, d = table.shape
    columns = [column.array for _, column in table.items()]
    stored = [isinstance(column, SparseArray) and column.dtype.kind in NUMBERS for column in columns]
    filled = 0
    for place, column in enumerate(columns):
        if not stored[place] or column.sp_index.npoints == n:
            continue
        if isna(column.fill_value):
            raise ValueError(
                f"{name}: column {_label(table, place)} is sparse with gaps that stand for NaN; "
                "if they are zeros, call fillna(0)"
            )
        if column.fill_value != 0:
            stored[place] = False
            filled += n
    what = f"the number of entries in the sparse columns of {name} whose fill value is not 0"
    limits.require(filled, limits.DENSE_ENTRIES, what)
    rows, values = [], []
    for place, column in enumerate(columns):
        if stored[place]:
            rows.append(column.sp_index.to_int_index().indices)
            values.append(column.sp_values)
        else:
            full = _pandas_column(table, place, name)
            rows.append(np.flatnonzero(full))
            values.append(full[rows[-1]])
    pointers = np.cumsum([0, *map(len, rows)])
    index_type = np.int32 if max(n, pointers[-1]) < 2**31 else np.int64
    parts = np.concatenate(values, dtype=dtype), np.concatenate(rows, dtype=index_type), pointers.astype(index_type)
    return sparse.csc_array(parts, shape=(n, d))

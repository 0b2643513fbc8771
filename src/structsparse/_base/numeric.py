"""Tables and their columns as numbers. A missing one becomes NaN, which the caller reports with its position."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import limits
from .columns import NUMBERS, Columns, cells_of
from .frames import opened

if TYPE_CHECKING:
    from narwhals.stable.v2 import Series
    from scipy.sparse import csc_array

Reals = NDArray[np.float32 | np.float64]
ENCODE = "encode it as indicator columns (pandas.get_dummies, OneHotEncoder), or cast it if it holds measurements"


def numbers_of(value: Any, name: str) -> Any:
    """A table or a column as numbers: an array, or a CSC matrix if the table has sparse columns."""
    import narwhals.stable.v2 as nw

    source = opened(value, name)
    if isinstance(source, nw.DataFrame | nw.LazyFrame):
        return _matrix(Columns(source, name))
    if isinstance(source, nw.Series) and source.dtype != nw.Array:  # which is a matrix, with a row per entry
        return column_numbers(source, name)
    if nw.dependencies.is_pandas_like_dataframe(source):
        return _pandas_matrix(Columns(source, name))
    return np.asarray(nw.to_native(value, pass_through=True))


def has_number_type(column: "Series[Any]") -> bool:
    import narwhals.stable.v2 as nw

    return column.dtype.is_numeric() or column.dtype == nw.Boolean


def _feature(table: Columns, index: int) -> Reals:
    """A column of a matrix, which must not be a factor."""
    import narwhals.stable.v2 as nw

    column, where = table.series(index), table.where(index)
    if column.dtype in (nw.Categorical, nw.Enum):
        raise ValueError(f"{where} is categorical, and its codes are no slope; {ENCODE}")
    if column.dtype == nw.String:
        raise ValueError(f"{where} must hold real numbers, but holds text; {ENCODE}")
    return column_numbers(column, where)


def column_numbers(column: "Series[Any]", where: str) -> NDArray[Any]:
    """A categorical column is accepted if its levels are numbers, as when a factor is mapped to weights."""
    import narwhals.stable.v2 as nw

    native = column.to_native()
    if nw.dependencies.is_pandas_like_series(native):
        if native.dtype.kind in NUMBERS:
            return native.to_numpy(_float_for({native.dtype}), na_value=np.nan)
    elif column.dtype in (nw.Float32, nw.Float64, nw.Int64, nw.UInt64):  # Arrow will not round large integers
        return column.to_numpy()
    elif has_number_type(column):
        return column.cast(nw.Float64).to_numpy()
    if column.dtype not in (nw.Object, nw.Decimal, nw.Categorical, nw.Enum, nw.String, nw.Unknown):
        raise ValueError(f"{where} must hold real numbers, but has the type {column.dtype}")
    return _from_objects(column, where)


def _from_objects(column: "Series[Any]", where: str) -> Reals:
    """Python numbers, such as the decimals of a database."""
    cells = cells_of(column)
    for kind, item in {type(item): item for item in cells if item is not None}.items():
        if not hasattr(kind, "__float__") or (issubclass(kind, np.generic) and item.dtype.kind not in NUMBERS):
            raise ValueError(f"{where} must hold real numbers, but holds {item!r}")
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{where} must hold real numbers: {error}") from None


def _matrix(table: Columns) -> Reals:
    import narwhals.stable.v2 as nw

    if set(table.frame.schema.values()) in ({nw.Float32()}, {nw.Float64()}):
        return table.frame.to_numpy()
    out = np.empty(table.shape, order="F")
    for index in range(table.d):
        out[:, index] = _feature(table, index)
    return out


def _float_for(dtypes: set[Any]) -> type[np.float32] | type[np.float64]:
    """Single precision stays so, whether it is plain, nullable or sparse."""
    plain = {getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)) for dtype in dtypes}
    return np.float32 if all(dtype == np.float32 for dtype in plain) else np.float64


def _pandas_matrix(table: Columns) -> "Reals | csc_array":
    """By pandas' blocks of one type, which is far faster on a wide table than a column at a time."""
    from pandas import SparseDtype

    types = set(table.frame.dtypes.tolist())
    dtype = _float_for(types)
    if any(isinstance(each, SparseDtype) for each in types):
        return _sparse_matrix(table, dtype)
    if all(each.kind in NUMBERS for each in types):
        # Asking for NaN would copy a table that is one block of floats, and that can be borrowed.
        missing = {} if all(isinstance(each, np.dtype) for each in types) else {"na_value": np.nan}
        with np.errstate(over="ignore"):
            return table.frame.to_numpy(dtype, **missing)
    typed = np.array([each.kind in NUMBERS for each in table.frame.dtypes])
    out = np.empty(table.shape, order="F")
    for index in np.flatnonzero(~typed).tolist():
        out[:, index] = _feature(table, index)
    out[:, typed] = numbers_of(table.select(np.flatnonzero(typed)), table.name)
    return out


def _sparse_matrix(table: Columns, dtype: type[np.float32 | np.float64]) -> "csc_array":
    """Dense columns join the sparse ones. So do those whose gaps stand for something other than 0."""
    from pandas import isna
    from pandas.arrays import SparseArray
    from scipy import sparse

    n, d = table.shape
    columns = [column.array for _, column in table.frame.items()]
    stored = [isinstance(column, SparseArray) and column.dtype.kind in NUMBERS for column in columns]
    filled = 0
    for index, column in enumerate(columns):
        if not stored[index] or column.sp_index.npoints == n:
            continue
        if isna(column.fill_value):
            raise ValueError(
                f"{table.where(index)} is sparse with gaps that stand for NaN; if they are zeros, call fillna(0)"
            )
        if column.fill_value != 0:
            stored[index] = False
            filled += n
    what = f"the number of entries in the sparse columns of {table.name} whose fill value is not 0"
    limits.require(filled, limits.DENSE_ENTRIES, what)
    rows, values = [], []
    for index, column in enumerate(columns):
        if stored[index]:
            rows.append(column.sp_index.to_int_index().indices)
            values.append(column.sp_values)
        else:
            full = _feature(table, index)
            rows.append(np.flatnonzero(full))
            values.append(full[rows[-1]])
    pointers = np.cumsum([0, *map(len, rows)])
    index_type = np.int32 if max(n, pointers[-1]) < 2**31 else np.int64
    parts = np.concatenate(values, dtype=dtype), np.concatenate(rows, dtype=index_type), pointers.astype(index_type)
    return sparse.csc_array(parts, shape=(n, d))

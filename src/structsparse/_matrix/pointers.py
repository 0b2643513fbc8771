"""Arrays over a compiled caller's memory. Only the caller knows whether that memory is as large as it says."""

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._base.checks import Floats, integer

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

DATA_TYPES = np.float64, np.float32, np.int8, np.uint8  # in the order of DataType in cython_api.pxd
INDEX_TYPES = {4: np.int32, 8: np.int64}


def view(
    address: int,
    name: str,
    shape: tuple[int, ...],
    dtype: DTypeLike = np.float64,
    strides: tuple[int, ...] | None = None,
    writeable: bool = False,
) -> NDArray[Any]:
    if 0 in shape:
        return np.empty(shape, dtype)
    if not address:
        raise ValueError(f"{name} is NULL")
    layout = {"shape": shape, "typestr": np.dtype(dtype).str, "strides": strides}
    return np.asarray(SimpleNamespace(__array_interface__={"version": 3, "data": (address, not writeable), **layout}))


def copied(address: int, name: str, shape: tuple[int, ...]) -> Floats:
    return view(address, name, shape).copy()


def _data_type(code: int) -> np.dtype[np.generic]:
    if not 0 <= code < len(DATA_TYPES):
        raise ValueError(f"data_type must be FLOAT64, FLOAT32, INT8 or UINT8, got {code}")
    return np.dtype(DATA_TYPES[code])


def dense_matrix(X: int, data_type: int, n: int, d: int, row_step: int, column_step: int) -> NDArray[np.generic]:
    dtype = _data_type(data_type)
    strides = row_step * dtype.itemsize, column_step * dtype.itemsize
    return view(X, "X", (integer(n, "n"), integer(d, "d")), dtype, strides)


def sparse_matrix(
    values: int, data_type: int, indices: int, pointers: int, index_bytes: int, n: int, d: int, by_rows: bool
) -> "csr_array | csc_array":
    """Its indices are checked later, with those of any other X."""
    from scipy import sparse

    if index_bytes not in INDEX_TYPES:
        raise ValueError(f"index_bytes must be 4 or 8, got {index_bytes}")
    shape = integer(n, "n"), integer(d, "d")
    starts = view(pointers, "pointers", ((n if by_rows else d) + 1,), INDEX_TYPES[index_bytes])
    require_rising(starts, "pointers")
    matrix = (sparse.csr_array if by_rows else sparse.csc_array)(shape)
    matrix.indptr = starts
    matrix.indices = view(indices, "indices", (int(starts[-1]),), starts.dtype)
    matrix.data = view(values, "values", (int(starts[-1]),), _data_type(data_type))
    return matrix


def require_rising(starts: NDArray[np.integer], name: str) -> None:
    if starts[0] != 0 or (starts[1:] < starts[:-1]).any():
        raise ValueError(f"{name} must begin at 0 and never fall")

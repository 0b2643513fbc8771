"""From whatever holds a matrix to one that the kernels can read."""

from typing import Any

import numpy as np

from structsparse_ext._matrix import Matrix

from .._base.checks import is_sparse, plain_array, real_array
from .._base.frames import is_tabular
from .._base.numeric import numbers_of

BYTE_TYPES = (np.int8, np.uint8, np.bool_)


def holds_bytes(X: object) -> bool:
    """Whether X is a dense array, NumPy's or another's, of a one-byte type that the kernels read."""
    dtype = getattr(X, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.type in BYTE_TYPES and not is_sparse(X)


def checked_matrix(X: Any, name: str, keep_bytes: bool = False) -> Any:
    """A dense, CSR or CSC matrix that the kernels can read. Its values are checked as they are read."""
    if type(X) is not np.ndarray and is_tabular(X):
        X = numbers_of(X, name)
    if keep_bytes and holds_bytes(X):
        X = plain_array(X, name)
    elif not is_sparse(X):
        X = real_array(X, name)
    if X.ndim != 2:
        raise ValueError(f"{name} must be two-dimensional, got shape {X.shape}")
    if 0 in X.shape:
        raise ValueError(f"{name} is empty: its shape is {X.shape}")
    return X if isinstance(X, np.ndarray) else _checked_sparse(X, name)


def _checked_sparse(X: Any, name: str) -> Any:
    from scipy import sparse

    malformed = ValueError(f"{name} is a malformed sparse matrix: its indices do not fit its shape")
    if X.format not in ("csr", "csc"):
        try:
            X = X.copy()  # the constructors check what the conversion trusts
            if X.format == "bsr":
                X.check_format()
            X = X.tocsr()
        except ValueError as error:
            raise malformed from error
    pointers = X.shape[X.format == "csc"] + 1
    if X.indptr.shape != (pointers,) or X.indices.shape != X.data.shape or X.data.ndim != 1:
        raise malformed
    if X.indices.dtype.kind not in "iu" or X.indptr.dtype.kind not in "iu":
        raise malformed
    index_type = np.int32 if X.indices.dtype == X.indptr.dtype == np.int32 else np.int64
    # A new container over the same buffers, since SciPy's methods sort and flag their object in place.
    own = (sparse.csr_array if X.format == "csr" else sparse.csc_array)(X.shape)
    own.data = np.ascontiguousarray(real_array(X.data, name))
    own.indices, own.indptr = (np.require(a, index_type, ["C", "A"]) for a in (X.indices, X.indptr))
    verdict = Matrix(own).inspect_indices(len(own.data))
    if verdict == "malformed":
        raise malformed
    if verdict == "duplicates":
        own = own.copy()
        if X.dtype.kind in "biu":  # summed in their own type, as SciPy does: True + True is True
            own.data = X.data[: len(own.data)].astype(X.dtype.newbyteorder("="))
        own.sum_duplicates()
        own.data = real_array(own.data, name)
    return own

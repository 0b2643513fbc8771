"""Chooses how a sample is read."""

from typing import Any

import numpy as np

from .._base.checks import is_dask
from .._matrix.linear_operators import Products, is_linear_operator
from ..structures import Kernels, Structure
from .sample import Sample
from .streams import DaskStream, MappedStream

LARGE_MAP = 2**28  # bytes
WIDEST_MAP = 4096  # columns; the signed sums of that many take 134 MB


def sample_of(X: Any, structure: Structure, workers: int = 1) -> Sample:
    if hasattr(X, "_as_sample"):
        return X._as_sample(structure)
    if is_linear_operator(X):  # the limits need each column's length, which takes as many products as the entries do
        X = Products(X, "X").entries()
    if is_dask(X):
        if isinstance(structure, Kernels):
            raise ValueError("Kernels needs the whole sample in memory, and cannot take a Dask array")
        return DaskStream(X, structure)
    if isinstance(X, np.memmap) and X.ndim == 2 and X.size and not isinstance(structure, Kernels):
        needs_converting = X.dtype.char not in "fd" or not X.dtype.isnative or not X.flags.aligned
        if needs_converting or (X.nbytes > LARGE_MAP and X.flags.c_contiguous and X.shape[1] <= WIDEST_MAP):
            return MappedStream(X, X.shape, structure, workers)
    return Sample(X, structure, workers)

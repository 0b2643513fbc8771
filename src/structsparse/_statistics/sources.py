"""Chooses how a sample is read."""

import numpy as np

from .._base.lazy import is_dask
from .._matrix.converted import needs_converting
from .._matrix.linear_operators import Products, is_linear_operator
from ..structures import Kernels, Norm, Structure
from .own import NormStatistics
from .sample import SampleStatistics
from .streams import WIDEST_MAP, DaskStream, MappedStream

LARGE_MAP = 2**28  # bytes


def sample_of(X: object, structure: Structure, workers: int = 1) -> SampleStatistics:
    if hasattr(X, "_as_sample"):
        return X._as_sample(structure)
    if is_linear_operator(X):  # the limits need each column's length, which takes as many products as the entries do
        X = Products(X, "X").entries()
    if isinstance(structure, Norm):
        if is_dask(X):
            raise ValueError(f"{type(structure).__name__} is a Norm of your own, which needs X in memory, not in Dask")
        return NormStatistics(X, structure, workers)
    if is_dask(X):
        if isinstance(structure, Kernels):
            raise ValueError("Kernels needs the whole sample in memory, and cannot take a Dask array")
        return DaskStream(X, structure)
    if isinstance(X, np.memmap) and X.ndim == 2 and X.size and not isinstance(structure, Kernels):
        best_read_by_rows = X.nbytes > LARGE_MAP and X.flags.c_contiguous and X.shape[1] <= WIDEST_MAP
        if needs_converting(X) or best_read_by_rows:
            return MappedStream(X, X.shape, structure, workers)
    return SampleStatistics(X, structure, workers)

"""Sparse columns with their zeros stored. Only a full column can be centred entry by entry, without cancellation."""

import numpy as np

from .._base.checks import Indices
from .data import CHUNK, Data

NARROW = 0.03  # the range of a column's entries, over their size


def far_but_for_zeros(data: Data) -> Indices:
    """The columns of a CSC matrix that are mostly stored, with entries that differ, but little."""
    found = []
    for j in np.flatnonzero((2 * data.column_counts > data.n) & (data.column_counts < data.n)).tolist():
        stored = data.array.data[data.array.indptr[j] : data.array.indptr[j + 1]]
        if 0 < float(stored.max()) - float(stored.min()) < NARROW * abs(stored[0]):
            found.append(j)
    return np.array(found, np.int64)


def filled(data: Data, columns: Indices) -> Data:
    """A CSC copy in which these columns are full; `data` itself if they are already, or if that would double it."""
    from scipy import sparse

    missing = data.n - data.column_counts[columns]
    if not 0 < missing.sum() <= max(data.entries, CHUNK):
        return data
    columns = columns[missing > 0]
    stored = data.array.tocoo()
    values = np.append(stored.data, np.zeros(data.n * len(columns), stored.dtype))
    indices = (
        np.append(stored.row, np.tile(np.arange(data.n), len(columns))),
        np.append(stored.col, columns.repeat(data.n)),
    )
    return Data(sparse.csc_array((values, indices), stored.shape), data.name, data.names)

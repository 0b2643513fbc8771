"""The scores of many linear models on one matrix: all at once, or each when it is first needed."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import TypeVar

import numpy as np

from structsparse_ext._matrix import dense_rows, used_columns

from .._base.checks import Floats
from .._base.threads import ordered_map, spans
from .data import CHUNK, EVERY, Data
from .linear_operators import OperatorData
from .nonzeros import SparseRows

Outcome = TypeVar("Outcome")
PRODUCT_WORK = 2**32  # multiplications in one BLAS call; Ctrl-C is seen between calls
MAX_COPY = 1.5  # times the entries of all the scores


def all_scores(data: Data, coefs: SparseRows, origin: Floats | None = None, workers: int = 1) -> Floats:
    """(data - origin) @ coef, as (models, outputs, rows). Only a dense matrix takes an origin."""
    outputs = prod(coefs.shape) // data.d
    if isinstance(data, OperatorData):
        return data.scores(coefs.as_csr().reshape(-1, data.d).tocsr()).T.reshape(-1, outputs, data.n)
    if data.is_sparse and (len(coefs.pointers) - 1) * outputs * data.d > 4 * CHUNK:
        return data.times(coefs.as_csr().reshape(-1, data.d).tocsr().T).T.reshape(-1, outputs, data.n)
    used = used_columns(coefs.indices, data.d)
    is_whole = data.is_sparse or 2 * len(used) > data.d  # then a copy of the columns costs more than it saves
    dense = dense_rows(*coefs[1:], np.arange(data.d) if is_whole else used, data.d, outputs)
    if data.is_sparse:
        return data.times(dense.T).T.reshape(-1, outputs, data.n)
    columns = EVERY if is_whole else used
    out = np.empty((len(dense), data.n))

    def fill(rows: slice) -> None:
        block = data.raw(rows, columns)
        np.matmul(dense, (block if origin is None else block - origin[columns]).T, out[:, rows])

    height = min(PRODUCT_WORK // max(dense.size, 1), CHUNK // max(dense.shape[1], 1))
    for _ in ordered_map(fill, spans(data.n, height), workers):
        pass
    return out.reshape(-1, outputs, data.n)


def from_scores(
    finish: Callable[[int, Floats], Outcome],
    data: Data,
    coefs: SparseRows,
    origin: Floats | None = None,
    workers: int = 1,
) -> list[Outcome] | list[partial[Outcome]]:
    """finish(k, scores) for each model k, which may overwrite its scores, (outputs, rows).

    Where a copy of the columns in use is about as small as the scores, each is left as a call on that copy, which
    few callers ever make. None of these refers to `data`.
    """
    count, d = len(coefs.pointers) - 1, data.d
    used = used_columns(coefs.indices, d)
    entries = count * prod(coefs.shape) // d * data.n
    if isinstance(data, OperatorData) or data.column_counts[used].sum() > MAX_COPY * entries:
        return [finish(k, scores) for k, scores in enumerate(all_scores(data, coefs, origin, workers))]
    copy = data.array[:, used] if data.is_sparse else data.raw(EVERY, used)
    if origin is not None:
        copy -= origin[used]

    def later(k: int) -> Outcome:
        return finish(k, (copy @ coefs.row(k).dense().reshape(-1, d)[:, used].T).T)

    return [partial(later, k) for k in range(count)]

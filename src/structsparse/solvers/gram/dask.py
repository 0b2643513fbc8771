"""Least squares on tall Dask arrays: one pass for the cross products."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from ... import limits
from ..._base.alignment import warn_of_row_order
from ..._base.checks import Floats, real_array, require_vector, vector
from ..._base.tables import is_dask, with_known_sizes, with_sliceable_chunks
from ..._matrix.chunks import chunk_of, require_matrix, row_chunks, tree
from ...structures import Kernels, Structure
from ..options import Options, checked_weights, positive_columns
from ..problem import Problem
from ..reading.facts import Facts
from ..results import Fit
from .products import CrossProducts, cross_products
from .root import Source

# Of a cross product, relative to its columns' spreads. With no rows to go back to, the worst case is too strict.
TYPICAL_ROUNDING = 16 * np.finfo(float).eps
SMALLEST_LENGTH = 1e-140


def dask_source(
    X: Any, y: Any, structure: Structure, sample_weight: Any, options: Options
) -> tuple[CrossProducts, Source]:
    import dask.array as da
    from dask import delayed

    if options.loss_function.name != "squared" or isinstance(structure, Kernels):
        raise ValueError("a Dask array can be fitted only with loss='squared', and not with Kernels")
    require_matrix(X)
    n, d = X.shape
    limits.require(d, limits.STREAMED_COLUMNS, "the number of columns of a Dask array to fit")
    # A problem on one row of zeros checks the structure before the data is read.
    setting = Problem(np.zeros((1, d)), [0.0], structure, None, options).setting
    chunks = list(row_chunks(X))
    sizes = tuple(rows.stop - rows.start for rows, _ in chunks)

    def aligned(values: Any, name: str) -> Any:
        values = with_known_sizes(values) if is_dask(values) else real_array(values, name)
        if name == "y" and values.ndim == 2:
            raise ValueError(f"y must be one-dimensional, got shape {values.shape}: several responses need X in memory")
        require_vector(values, name, n)
        return (
            values.rechunk((sizes,), method="tasks") if is_dask(values) else da.from_array(values, (sizes,), name=False)
        )

    warn_of_row_order(None, y=y, sample_weight=sample_weight)
    y = aligned(y, "y")
    weights = da.ones(n, chunks=(sizes,)) if sample_weight is None else aligned(sample_weight, "sample_weight")
    columns = zip(chunks, y.to_delayed(optimize_graph=False), weights.to_delayed(optimize_graph=False), strict=True)
    sums = tree(
        _merge, [delayed(_cross_products)(block, rows.start, *rest) for (rows, block), *rest in columns]
    ).compute()
    if not sums.weight:
        raise ValueError("sample_weight is all zero: at least one weight must be positive")
    if not options.fit_intercept:
        sums.move_to_origin()
    if not np.isfinite(sums.products).all():
        raise ValueError("X, y or sample_weight is too large: their Gram matrix overflows float64; rescale them")

    def duals(fits: list[Fit], shrinks: Floats) -> list[Any]:
        """Lazy, since computing them would be a second pass."""
        joinable = with_sliceable_chunks(X)
        fitted = (joinable.map_blocks(_fitted, fit.coef, fit.intercept, drop_axis=1, meta=np.empty(0)) for fit in fits)
        return [(y - values) * weights * (s * n / sums.weight) for values, s in zip(fitted, shrinks, strict=True)]

    facts = Facts.of_squares(sums.products.diagonal(), n, sums.weight, positive_columns(options.positive, d, None))
    source = Source(replace(setting, weighted=sample_weight is not None, facts=facts), options, duals)
    return replace(sums, errors=TYPICAL_ROUNDING * sums.products.diagonal()), source


def _fitted(block: Any, coef: Floats, intercept: float) -> Floats:
    return chunk_of(block, 0, None).times(coef) + intercept if block.shape[0] else np.empty(0)


def _merge(*parts: CrossProducts) -> CrossProducts:
    return reduce(CrossProducts.merge, parts)


def _cross_products(block: Any, first_row: int, y: Any, weights: Any) -> CrossProducts:
    data, where = chunk_of(block, first_row, None), f" (in the chunk from row {first_row})"
    y, weights = vector(y, "y" + where), checked_weights(weights, data.n, "sample_weight" + where)
    lengths = np.r_[data.column_norms(), np.abs(y).max()]
    if ((lengths > 0) & (lengths < SMALLEST_LENGTH)).any():
        raise ValueError("X or y is too small: their Gram matrix underflows float64; rescale them")
    # Sums about a row, and then about their means, leave a constant column exactly constant.
    row = int(weights.argmax())
    shares = weights / (weights.sum() or 1)
    with np.errstate(all="ignore"):
        first = np.ascontiguousarray(data.raw(slice(row, row + 1))[0])
        origin = first + data.moments(first, np.ones(data.d), shares)[0]
        y_origin = y[row] + shares @ (y - y[row])
        sums = cross_products(data, y - y_origin, None if (weights == 1).all() else weights, origin)
    sums.means[-1] += y_origin
    return sums

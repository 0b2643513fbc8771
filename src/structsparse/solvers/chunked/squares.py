"""Least squares on tall Dask arrays: one pass for the cross products."""

import numpy as np

from ..._base.checks import Floats, Mask, finite_array
from ..._matrix.chunks import chunk_of
from ..._matrix.nonzeros import Sparse
from ...losses.base import Intercept
from ...structures.linear import LinearFamily
from ..options import NO_WEIGHT, Options
from ..reductions.covariances import Covariances
from ..reductions.cross_products import CrossProducts, cross_products
from ..solutions import Solutions
from .rows import Chunk, ChunkedRows

MIN_LENGTH = 1e-140


def streamed_covariances(
    rows: ChunkedRows, family: LinearFamily, options: Options, positive: Mask | None
) -> Covariances:
    outputs = rows.y.shape[1] if rows.y.ndim == 2 else 0
    rows.require_offset_for(outputs)
    sums = rows.total(_cross_products, None, CrossProducts.merge)
    if not (weight := sums.weight):
        raise ValueError(NO_WEIGHT)
    if not options.fit_intercept:
        sums.move_to_origin()
    if not np.isfinite(sums.products).all():
        raise ValueError("X, y or sample_weight is too large: their Gram matrix overflows float64; rescale them")

    def duals(found: Solutions) -> list[Floats]:
        """Lazy, since computing them would be a second pass."""
        coefs = found.coefs._replace(shape=(outputs, rows.d) if outputs else (rows.d,))
        jobs = zip(coefs.rows(), found.intercepts, found.dual_scales * rows.n / weight, strict=True)
        return [rows.lazily(_residuals, job, outputs) for job in jobs]

    return Covariances(sums, outputs, family, options, positive, rows.n, duals)


def _fitted(block: object, coef: Floats, intercept: Intercept) -> Floats:
    """Released pickles call it, on chunks that may be empty."""
    return chunk_of(block, 0, None).times(coef.T) + intercept if np.shape(block)[0] else np.empty(0)  # type: ignore[call-overload]


def _targets(chunk: Chunk) -> Floats:
    with np.errstate(over="ignore"):
        return finite_array(finite_array(chunk.y, chunk.named("y")) - chunk.offset(), chunk.named("y - offset"))


def _residuals(chunk: Chunk, job: tuple[Sparse, Intercept, float]) -> Floats:
    coef, intercept, factor = job
    return ((_targets(chunk) - _fitted(chunk.block, coef.dense(), intercept)).T * (factor * chunk.weights())).T


def _cross_products(chunk: Chunk, _: None) -> CrossProducts:
    data, y, weights = chunk.data(), _targets(chunk), chunk.weights()
    lengths = np.r_[data.column_norms(), np.abs(y).max(0)]
    if ((lengths > 0) & (lengths < MIN_LENGTH)).any():
        raise ValueError("X or y is too small: their Gram matrix underflows float64; rescale them")
    # Sums about a row, and then about their means, leave a constant column exactly constant.
    row = int(weights.argmax())
    shares = weights / (weights.sum() or 1)
    with np.errstate(all="ignore"):
        first = np.ascontiguousarray(data.raw(slice(row, row + 1))[0])
        origin = first + data.moments(first, np.ones(data.d), shares)[0]
        y_origin = y[row] + shares @ (y - y[row])
        sums = cross_products(data, y - y_origin, None if (weights == 1).all() else weights, origin)
    sums.means[data.d :] += y_origin
    return sums

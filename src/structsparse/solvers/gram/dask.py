"""Least squares on tall Dask arrays: one pass for the cross products, then a problem on d + 1 rows."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from ... import limits
from ..._base.checks import Floats, flag, is_dask, real_array, require_vector, vector
from ..._base.threads import spans
from ..._matrix.chunks import chunk_of, require_matrix, row_chunks, tree
from ..._matrix.data import CHUNK
from ...structures import Kernels, Structure
from ..problem import Problem, checked_weights
from ..results import Fit
from .root import CompressedProblem, CrossProducts


def problem_for(X: Any, y: Any, structure: Structure, **options: Any) -> Problem:
    return _distributed_problem(X, y, structure, **options) if is_dask(X) else Problem(X, y, structure, **options)


def _distributed_problem(
    X: Any,
    y: Any,
    structure: Structure,
    *,
    loss: str = "squared",
    fit_intercept: bool = True,
    sample_weight: Any = None,
    **options: Any,
) -> Problem:
    import dask.array as da
    from dask import delayed

    if loss != "squared" or isinstance(structure, Kernels):
        raise ValueError("a Dask array can be fitted only with loss='squared', and not with Kernels")
    require_matrix(X)
    n, d = X.shape
    limits.require(d, limits.STREAMED_COLUMNS, "the number of columns of a Dask array to fit")
    # A problem on one row of zeros checks the other arguments before the data is read.
    setting = Problem(np.zeros((1, d)), [0.0], structure, **options).setting
    setting = replace(setting, fit_intercept=flag(fit_intercept, "fit_intercept"), weighted=sample_weight is not None)
    chunks = list(row_chunks(X))
    sizes = tuple(rows.stop - rows.start for rows, _ in chunks)

    def aligned(values: Any, name: str) -> Any:
        require_vector(values if is_dask(values) else (values := real_array(values, name)), name, n)
        return (
            values.rechunk((sizes,), method="tasks") if is_dask(values) else da.from_array(values, (sizes,), name=False)
        )

    y, weights = (
        aligned(y, "y"),
        da.ones(n, chunks=(sizes,)) if sample_weight is None else aligned(sample_weight, "sample_weight"),
    )
    columns = zip(chunks, y.to_delayed(optimize_graph=False), weights.to_delayed(optimize_graph=False), strict=True)
    sums = tree(
        _merge, [delayed(_cross_products)(block, rows.start, *rest) for (rows, block), *rest in columns]
    ).compute()
    if not sums.weight:
        raise ValueError("sample_weight is all zero: at least one weight must be positive")
    if not fit_intercept:  # about the origin
        sums = CrossProducts(
            sums.weight, np.zeros(d + 1), sums.products + sums.weight * np.outer(sums.means, sums.means)
        )
    if not np.isfinite(sums.products).all():
        raise ValueError("X, y or sample_weight is too large: their Gram matrix overflows float64; rescale them")

    def duals(fits: list[Fit], shrinks: Floats) -> list[Any]:
        """Lazy, since computing them would be a second pass."""
        fitted = (X.map_blocks(_fitted, fit.coef, fit.intercept, drop_axis=1, meta=np.empty(0)) for fit in fits)
        return [(y - values) * weights * (s * n / sums.weight) for values, s in zip(fitted, shrinks, strict=True)]

    return CompressedProblem(sums, setting, duals)


def _fitted(block: Any, coef: Floats, intercept: float) -> Floats:
    return chunk_of(block, 0, None).times(coef) + intercept if block.shape[0] else np.empty(0)


def _merge(*parts: CrossProducts) -> CrossProducts:
    return reduce(CrossProducts.merge, parts)


def _cross_products(block: Any, first_row: int, y: Any, weights: Any) -> CrossProducts:
    data, where = chunk_of(block, first_row, None), f" (in the chunk from row {first_row})"
    y, weights = vector(y, "y" + where), checked_weights(weights, data.n, "sample_weight" + where)
    lengths = np.r_[data.column_norms(), np.abs(y).max()]
    if ((lengths > 0) & (lengths < 1e-140)).any():
        raise ValueError("X or y is too small: their Gram matrix underflows float64; rescale them")

    def of_rows(rows: slice) -> CrossProducts:
        part, w = np.column_stack([data.raw(rows), y[rows]]), weights[rows]
        origin = part[w.argmax()].copy()
        with np.errstate(all="ignore"):
            part -= origin
            part -= (means := w @ part / (w.sum() or 1))
            if (w != 1).any():
                part *= np.sqrt(w)[:, None]
            return CrossProducts(float(w.sum()), origin + means, part.T @ part)

    return reduce(CrossProducts.merge, map(of_rows, spans(data.n, max(CHUNK // data.d, data.d))))

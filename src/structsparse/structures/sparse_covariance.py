"""Solves with factor @ factor.T for a sparse factor, whose long columns would make that product dense."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from .. import limits
from .._base.checks import Floats, Indices, Mask
from .._base.threads import spans
from .._matrix.data import CHUNK

if TYPE_CHECKING:
    from scipy.sparse import csc_array

SMALL = 2**16  # entries; a product this small is simply formed
# Rows are exchanged only where the short columns alone are singular. Freer pivoting would spread the border.
PIVOT_THRESHOLD = 1e-10
REFINEMENTS = 2  # they win back the digits that small pivots lose


def long_columns(stack: "csc_array") -> Mask:
    """A mask of the columns to keep out of stack @ stack.T. Raises if the rest is still too dense."""
    width = stack.shape[0]
    counts = np.diff(stack.indptr)
    order = np.argsort(-counts, kind="stable")
    # With the k longest in the border: the product of the rest, and the border's rows, which fill in.
    products = np.minimum(np.r_[np.cumsum(counts[order][::-1] ** 2.0)[::-1], 0], float(width) ** 2)
    borders = np.arange(len(products), dtype=np.float64)
    borders *= borders + 2 * width
    best = 0 if products[0] <= SMALL else int(np.argmin(products + borders))
    entries = int(products[best] + borders[best])
    if entries > limits.DENSE_ENTRIES:  # columns that share their rows were counted many times
        entries = _product_entries(stack, order[best:], int(borders[best]))
    limits.require(
        entries,
        limits.DENSE_ENTRIES,
        "the number of nonzeros (or more) in the sum of M @ M.T over matrices",
        "use matrices whose columns have fewer nonzeros",
    )
    long = np.zeros(len(counts), bool)
    long[order[:best]] = True
    return long


def _product_entries(stack: "csc_array", columns: Indices, entries: int) -> int:
    """`entries` plus the nonzeros of the columns' product, counted a few rows at a time, up to the limit."""
    pattern = stack[:, columns].astype(bool)
    rows = pattern.tocsr()
    for span in spans(stack.shape[0], CHUNK // stack.shape[0]):
        if entries > limits.DENSE_ENTRIES:
            break
        entries += (rows[span] @ pattern.T).nnz
    return entries


def sparse_inverse(factor: "csc_array", long: Mask, shift: Floats) -> Callable[[Floats], Floats]:
    """Solves with factor @ factor.T + diag(shift).

    With the `long` columns U and the others S, that is the Schur complement of the sparse matrix
    [[S @ S.T + diag(shift), U], [U.T, -I]], which is factored in its place.
    """
    from scipy import sparse
    from scipy.sparse.linalg import splu

    if not long.any():
        return splu(sparse.csc_matrix(factor @ factor.T + sparse.diags(shift))).solve
    scale = 1 / np.sqrt((factor**2).sum(1) + shift)  # to a unit diagonal, so that pivots compare
    factor = sparse.csc_array(sparse.diags(scale) @ factor)
    short = factor[:, ~long]
    border = factor[:, long]
    corner = -sparse.identity(border.shape[1])
    system = sparse.bmat([[short @ short.T + sparse.diags(shift * scale**2), border], [border.T, corner]], "csc")
    lu = splu(sparse.csc_matrix(system), diag_pivot_thresh=PIVOT_THRESHOLD, options={"SymmetricMode": True})

    def solve(right: Floats) -> Floats:
        padded = np.r_[right * scale, np.zeros(border.shape[1])]
        solution = lu.solve(padded)
        for _ in range(REFINEMENTS):
            solution += lu.solve(padded - system @ solution)
        return solution[: len(right)] * scale

    return solve

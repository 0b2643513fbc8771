"""A proved lower bound on a wide matrix's least singular value, by a shifted Cholesky factorisation.

If factor @ factor.T - shift * I can be factored with positive pivots, then no eigenvalue of factor @ factor.T is
below the shift, less the factorisation's rounding. docs/appendix/theory.md has the proof.
"""

from collections.abc import Iterator
from math import sqrt
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from .. import limits
from .._base.checks import Floats

if TYPE_CHECKING:
    from scipy.sparse import csc_array

# Twice the unit roundoff. The spare half covers the terms of second order, and the rounding of the bounds themselves.
EPS = float(np.finfo(float).eps)
SPARE_ROUNDINGS = 4  # of an entry, beside those of its sum: the shift, the pivot and the comparison of the factors
SHIFTS = (1 / 2, 1 / 8, 1 / 64, 1 / 1024)  # the shares of the guess that are tried, in turn
# Shrinking the long columns can only lower the eigenvalues, and it tames the growth that a small pivot causes.
BORDER_WEIGHTS = (1.0, 2.0**-9, 2.0**-18)


def least_singular_value(factor: "Floats | csc_array", long: NDArray[np.bool_] | None, guess: float) -> float:
    """The bound, or 0 if none was proved. `guess` estimates its square, and `long` masks a sparse one's long columns.

    The rows of `factor` have length 1, and each entry may have been rounded once on the way.
    """
    square = 0.0
    for floor, shift in _floors(factor, long, guess):
        square = max(square, floor)
        if square > shift / 2:  # a floor that rounding has nearly used up may be bettered by the next
            break
    return max(sqrt(square) - EPS * sqrt(factor.shape[0]), 0.0)


def _floors(
    factor: "Floats | csc_array", long: NDArray[np.bool_] | None, guess: float
) -> Iterator[tuple[float, float]]:
    """Lower bounds on the eigenvalues of factor @ factor.T, the sharpest and cheapest first, each with its shift."""
    for shift in (share * guess for share in SHIFTS):
        if isinstance(factor, np.ndarray):
            yield _dense_floor(factor, shift), shift
        elif long is not None:
            for weight in BORDER_WEIGHTS if long.any() else BORDER_WEIGHTS[:1]:
                yield _sparse_floor(factor[:, ~long], weight * factor[:, long], shift), shift
    if isinstance(factor, np.ndarray):
        yield _whitened_floor(factor), 0.0
    elif factor.shape[0] <= limits.GRAM_SIDE and factor.shape[0] * factor.shape[1] <= limits.DENSE_ENTRIES:
        yield _whitened_floor(factor.toarray()), 0.0


def _whitened_floor(factor: Floats) -> float:
    """For eigenvalues that the product's rounding hides. Any W has least(factor) >= least(W @ factor) / norm(W)."""
    try:
        whitening = np.linalg.inv(np.linalg.qr(factor.T, mode="r")).T
    except np.linalg.LinAlgError:
        return 0.0
    size = float(np.linalg.norm(whitening))
    error = (len(factor) + SPARE_ROUNDINGS) * EPS * size * sqrt(len(factor))
    if not error < 1:
        return 0.0
    least = sqrt(max(_dense_floor(whitening @ factor, SHIFTS[0]), 0))
    return (max(least - error, 0) / size / (1 + whitening.size * EPS)) ** 2


def _dense_floor(factor: Floats, shift: float) -> float:
    shifted = factor @ factor.T
    shifted.flat[:: len(shifted) + 1] -= shift
    try:
        lower = np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:
        return 0.0
    return shift - _product_error(factor) - _product_error(lower)


def _product_error(matrix: NDArray[np.floating]) -> float:
    """A bound on the norm of the rounding in matrix @ matrix.T, by its largest row sum or by its trace."""
    sizes = np.abs(matrix)
    terms = np.count_nonzero(matrix, axis=1).max() + SPARE_ROUNDINGS
    return float(terms * EPS * min((sizes @ sizes.sum(0)).max(), np.vdot(sizes, sizes)))


def _sparse_floor(short: "csc_array", border: "csc_array", shift: float) -> float:
    """With the long columns U and the others S, factors [[S @ S.T - shift * I, U], [U.T, -I]].

    That has as many positive eigenvalues as the factor has rows just if its Schur complement is positive definite.
    """
    from scipy import sparse
    from scipy.sparse.linalg import splu

    rows = short.shape[0]
    system = short @ short.T - shift * sparse.identity(rows)
    if border.shape[1]:
        system = sparse.bmat([[system, border], [border.T, -sparse.identity(border.shape[1])]])
    try:
        lu = splu(sparse.csc_matrix(system), diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:
        return 0.0
    lower, upper = sparse.csr_array(lu.L), sparse.csr_array(lu.U)
    pivots = upper.diagonal()
    if (lu.perm_r != lu.perm_c).any() or np.count_nonzero(pivots > 0) < rows:
        return 0.0
    # These bound the absolute row sums of the exact system less lower @ diag(pivots) @ lower.T.
    ones = np.ones(len(pivots))
    asymmetry = abs(upper - sparse.diags(pivots) @ lower.T) @ ones
    terms = np.diff(lower.indptr) + SPARE_ROUNDINGS
    errors = (2 * (abs(lower) @ asymmetry) + terms * EPS * (abs(lower) @ (abs(upper) @ ones)))[lu.perm_c]
    sizes = abs(short)
    errors[:rows] += ((sizes != 0).sum(1) + SPARE_ROUNDINGS) * EPS * (sizes @ sizes.sum(0) + shift)
    return float((shift - errors[:rows].max()) * max(1 - errors[rows:].max(initial=0), 0))

"""The two passes over tall dense data that a whole least-squares path needs: covariances, then dual points."""

from collections.abc import Sequence

import numpy as np

from ..._base.checks import Floats, Indices
from ..._base.threads import spans
from ..._matrix.data import CHUNK
from ..base import LinearSolver, Sparse
from ..design import Design
from ..losses import Squared

MOST_COLUMNS = 1000
COLUMNS_PER_FIT = 20  # the covariances cost about one pass over X for this many columns
LEAST_FITS = 10
ROUNDING = 4 * np.finfo(float).eps  # allowed in a covariance, relative to the two columns' root mean squares
COPY_COST = 40  # of a column, in the multiplications of it that BLAS does in that time
PRODUCT_WORK = 2**31  # multiplications in one BLAS call; Ctrl-C is seen between calls


def suits_covariances(solver: LinearSolver, fits: int, tol: float) -> bool:
    """Whether they are the faster way, and stay well inside the range and precision of float64."""
    design, loss = solver.design, solver.loss
    if fits < LEAST_FITS or tol < 1e-10 or not loss.is_quadratic or design.data.is_sparse or solver.family.unpenalized:
        return False
    units = np.r_[design.scale[design.scale > 0], loss.unit]
    in_range = 1e-100 < units.min() <= units.max() < 1e100
    return in_range and design.d <= min(design.n, MOST_COLUMNS, COLUMNS_PER_FIT * fits)


def covariances(design: Design, weights: Floats | None) -> Floats:
    """Of the columns of X, in its own units, about `design.means`."""
    X, direct = design.data.array, weights is None and _readable_in_place(design)
    total = np.zeros((design.d, design.d))
    for rows in spans(design.n, min(PRODUCT_WORK // design.d**2, (8 if direct else 2) * CHUNK // design.d)):
        part = X[rows] if direct else X[rows] - design.means
        if weights is not None:
            part *= np.sqrt(weights[rows] * design.n)[:, None]
        total += part.T @ part
    total /= design.n
    if direct:
        total -= np.outer(design.means, design.means)
    total[design.scale == 0] = total[:, design.scale == 0] = 0
    return total


def dual_points(solver: LinearSolver, coefs: Sequence[Sparse], shrinks: Floats) -> Floats:
    """Row k is shrinks[k] times the residuals of coefs[k] and the weights scaled to mean 1, in the user's units."""
    design, loss, weights = solver.design, solver.loss, solver.loss.weights
    assert isinstance(loss, Squared)
    y = (loss.y - solver.null.intercept) / loss.unit
    mix = np.array([coef.dense() for coef in coefs]) * -shrinks[:, None]
    early, columns = _early_fits(mix)
    narrow, X, out = mix[:early, columns], design.data.array, np.empty((len(mix), design.n))
    direct = _readable_in_place(design)
    for rows in spans(design.n, min(PRODUCT_WORK // mix.size, (4 if direct else 1) * CHUNK // design.d)):
        block = design.data.raw(rows, columns)
        np.matmul(narrow, (block if direct else block - design.means[columns]).T, out=out[:early, rows])
        if early < len(mix):
            np.matmul(mix[early:], (X[rows] if direct else X[rows] - design.means).T, out=out[early:, rows])
    for dual, shrink, offset in zip(out, shrinks, mix @ design.means * direct, strict=True):
        dual += shrink * y - offset
        if loss.fit_intercept and not direct:  # large means are rounded, and would magnify what that leaves
            dual -= loss.mean(dual)
    return out if weights is None else np.multiply(out, weights * design.n, out=out)


def _early_fits(coefs: Floats) -> tuple[int, Indices]:
    """How many of the first fits are computed fastest from a copy of the columns that they use, and those."""
    used = np.logical_or.accumulate(coefs != 0)
    fits, (count, d) = np.arange(1, len(coefs) + 1), coefs.shape
    cost = (fits + COPY_COST) * used.sum(1) + (count - fits + COPY_COST // 2) * d * (fits < count)
    return int(cost.argmin()) + 1, np.flatnonzero(used[cost.argmin()])


def _readable_in_place(design: Design) -> bool:
    """Subtracting the means after a product saves a copy, and cancels little if they are small."""
    X = design.data.array
    return X.dtype == np.float64 and X.flags.forc and not design.far_from_origin

"""The linear algebra and the line search that the Newton methods share."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from ..._base.checks import Floats

Inverse = Callable[[Floats], Floats]
Trial = TypeVar("Trial")
DAMPING_GROWTH = 1000
MIN_LIFT = 1e-14  # of a diagonal


def conjugate_gradients(
    times: Inverse, diagonal: Floats | None, right: Floats, rtol: float, max_steps: int
) -> tuple[Floats, bool]:
    """The solution of times(x) = right, preconditioned by `diagonal`, and whether it reached `rtol`."""
    from scipy.sparse.linalg import LinearOperator, cg

    shape = len(right), len(right)
    norming = np.ones(len(right)) if diagonal is None else diagonal**-0.5
    size = float(np.abs(norming * right).max()) or 1.0
    operator = LinearOperator(shape, lambda v: norming * times(norming * v), dtype=float)
    solution, failed = cg(operator, norming * right / size, rtol=rtol, maxiter=max_steps)
    return norming * solution * size, not failed


def cholesky_inverse(matrix: Floats, damping: float = 1e-12) -> Inverse:
    """Solves with a positive semidefinite matrix, whose diagonal is raised until it can be factored."""
    from scipy.linalg.lapack import dpotrf, dpotrs

    diagonal = np.maximum(matrix.diagonal(), 1e-100)
    while damping < 10:
        np.fill_diagonal(matrix, diagonal * (1 + damping))
        factor, failed = dpotrf(matrix.T, lower=True, clean=False)
        if not failed:
            return lambda right: dpotrs(factor, right, lower=True)[0]
        damping *= DAMPING_GROWTH
    return lambda right: (right.T / diagonal).T


def upper_root(matrix: Floats) -> Floats:
    """Upper triangular, with root.T @ root = matrix, or a little more where rounding has left that indefinite."""
    from scipy.linalg.lapack import dpotrf

    root, failed = dpotrf(matrix)
    extra = MIN_LIFT
    while failed and (extra := 100 * extra) < 1e3:
        root, failed = dpotrf(matrix + extra * np.diag(np.abs(matrix.diagonal())))
    if failed:
        raise ValueError("X or y is too large or too small: the Hessian leaves the range of float64; rescale them")
    return np.asarray(root)


def triangle_of(blocks: Iterable[Floats], top: Floats) -> Floats:
    """R in the QR factorisation of `top` above all the blocks, of which only one is held at a time."""
    triangle = top
    for block in blocks:
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, block]), mode="r"))
    return triangle


def backtrack(trial_at: Callable[[float], tuple[float, Trial]], ceiling: float, halvings: int) -> Trial | None:
    """The trial at the first of the lengths 1, 1/2, 1/4, ... whose objective is at most `ceiling`."""
    for count in range(halvings):
        objective, trial = trial_at(0.5**count)
        if objective <= ceiling:
            return trial
    return None

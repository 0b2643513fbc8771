"""Poisson Lassos from numba's threads: a parametric bootstrap, whose responses are drawn as they are needed."""

import numba
import numpy as np
from numpy.typing import NDArray

from structsparse_ext import ctypes_api as api

Floats = NDArray[np.float64]


@numba.njit(nogil=True)
def refit(X: Floats, means: Floats, alpha: Floats, coefs: Floats, seed: int) -> int:
    """Fills each row of `coefs`, and returns the number of fits that failed.

    One handle serves them all. It keeps its work on X, so after the first fit it needs no GIL.
    """
    np.random.seed(seed)  # noqa: NPY002
    n, d = X.shape
    counts = np.empty(n)
    failures = 0
    solver = api.solver_new()
    api.solver_set_dense(solver, X.ctypes, api.FLOAT64, n, d, X.strides[0] // 8, X.strides[1] // 8)
    for coef in coefs:
        for i in range(n):
            counts[i] = np.random.poisson(means[i])  # noqa: NPY002
        api.solver_set_response(solver, api.LOSS_POISSON, counts.ctypes, n, 1, 0, 0)
        failures += api.solver_solve(solver, alpha.ctypes, 1, coef.ctypes, 0, 0) != api.OK
    api.solver_free(solver)
    return failures


@numba.njit(parallel=True)
def bootstrap(X: Floats, means: Floats, alpha: Floats, coefs: Floats) -> int:
    """Each of coefs[0], coefs[1], ... is one task. numba keeps arguments alive, which a borrowed X needs."""
    failures = 0
    for task in numba.prange(len(coefs)):
        failures += refit(X, means, alpha, coefs[task], task)
    return failures


rng = np.random.default_rng(0)
X = rng.standard_normal((500, 20))
means = np.exp(X[:, :3].sum(1) / 3)
coefs = np.empty((8, 250, 20))
print("failures:", bootstrap(X, means, np.array([0.1]), coefs))
print("selected in nine of ten fits:", np.flatnonzero((coefs != 0).mean((0, 1)) > 0.9))

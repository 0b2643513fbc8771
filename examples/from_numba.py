"""A Poisson Lasso for each of many responses, from numba's threads."""

import numba
import numpy as np
from numpy.typing import NDArray

from structsparse_ext import ctypes_api as api

Floats = NDArray[np.float64]


@numba.njit(nogil=True)
def fit_one(X: Floats, counts: Floats, alpha: Floats, coef: Floats) -> int:
    n, d = X.shape
    solver = api.solver_new()
    api.solver_set_dense(solver, X.ctypes, api.FLOAT64, n, d, X.strides[0] // 8, X.strides[1] // 8)
    api.solver_set_response(solver, api.LOSS_POISSON, counts.ctypes, n, 1, 0, 0)
    status = api.solver_solve(solver, alpha.ctypes, 1, coef.ctypes, 0, 0)  # it also fails if a setter did
    api.solver_free(solver)
    return status


@numba.njit(parallel=True)
def fit_each(X: Floats, responses: Floats, alpha: Floats, coefs: Floats) -> int:
    """Returns the number of fits that failed. numba keeps arguments alive, which a borrowed X needs."""
    failures = 0
    for k in numba.prange(len(responses)):
        failures += fit_one(X, responses[k], alpha, coefs[k]) != api.OK
    return failures


rng = np.random.default_rng(0)
X = rng.standard_normal((500, 20))
responses = rng.poisson(np.exp(X[:, :8].T / 2)).astype(np.float64)
coefs = np.empty((8, 20))
print("failures:", fit_each(X, responses, np.array([0.05]), coefs))
print("strongest columns:", np.abs(coefs).argmax(axis=1))

"""A library that calls structsparse without the GIL."""
from structsparse_ext cimport cython_api as ss

import numpy as np


def fit_within(const double[::1, :] X, const double[::1] y, const Py_ssize_t[::1] starts, Py_ssize_t budget):
    """Lowers alpha from 1 for as long as at most `budget` coefficients are nonzero; returns alpha and them.

    Group g is the columns starts[g]:starts[g + 1].
    """
    cdef Py_ssize_t n = X.shape[0], d = X.shape[1], m = starts.shape[0] - 1, j, used = 0
    if y.shape[0] != n or starts[m] != d:
        raise ValueError("y needs an entry per row, and starts must end at the number of columns")
    cdef const Py_ssize_t[::1] members = np.arange(d)
    cdef double[::1] weights = np.ones(m), coef = np.zeros(d), best = np.zeros(d)
    cdef double[::1] work = np.empty(ss.workspace_size(n, d, m, 0))
    cdef double alpha = 1, best_alpha = np.inf, gap
    cdef int status
    with nogil:
        status = ss.check_groups(d, m, &starts[0], &members[0], &weights[0], True, &work[0])
        while status == ss.OK and used <= budget and alpha > 1e-6:
            status = ss.lasso_fit(
                &X[0, 0], n, d, 1, n, m, &starts[0], &members[0], &weights[0],
                &y[0], alpha, 1e-10, 10000, &coef[0], &gap, &work[0],
            )
            used = 0
            for j in range(d):
                used += coef[j] != 0
            if used <= budget:
                best[:] = coef
                best_alpha = alpha
            alpha *= 0.8
    if status != ss.OK:
        raise RuntimeError(f"structsparse returned status {status}")
    return best_alpha, np.asarray(best)

"""The functions of cython_api.pxd for Python callers: shapes and indices are checked, nothing is converted.

Matrices are float64 arrays with any strides. `starts` and `members` are contiguous intp arrays, and all
other vectors are contiguous float64 arrays.
"""
from cpython.exc cimport PyErr_CheckSignals

from structsparse_ext cimport cython_api as api

import numpy as np


cdef array(value, str name, dtype, int ndim, Py_ssize_t length=-1):
    if type(value) not in (np.ndarray, np.memmap) or value.dtype != dtype:
        raise TypeError(f"{name} must be a plain NumPy array of native {np.dtype(dtype).name}")
    if value.ndim != ndim or not value.size or (length >= 0 and len(value) != length):
        expected = f"({length},)" if length >= 0 else f"{ndim} non-empty dimension(s)"
        raise ValueError(f"{name} must have shape {expected}, got {value.shape}")
    if not value.flags.aligned or (ndim == 1 and not value.flags.c_contiguous):
        raise ValueError(f"{name} must be aligned{' and contiguous' if ndim == 1 else ''}")
    return value


cdef finite(value, str name, Py_ssize_t length):
    if not np.isfinite(array(value, name, np.float64, 1, length)).all():
        raise ValueError(f"{name} contains NaN or infinity")
    return value


cdef class Call:
    """A matrix (or just a width), groups that are valid for it, and workspace."""

    cdef const double* X
    cdef const Py_ssize_t* starts
    cdef const Py_ssize_t* members
    cdef const double* weights
    cdef double* work
    cdef Py_ssize_t n, d, row_step, column_step, m
    cdef object owner

    def __init__(self, X, Py_ssize_t width, starts, members, weights, bint partition, Py_ssize_t draws=0):
        cdef const double[:, :] matrix = None if width else array(X, "X", np.float64, 2)
        cdef const double[::1] w = array(weights, "weights", np.float64, 1)
        cdef const Py_ssize_t[::1] s = array(starts, "starts", np.intp, 1, w.shape[0] + 1)
        cdef const Py_ssize_t[::1] k = array(members, "members", np.intp, 1)
        self.d, self.m = width, w.shape[0]
        if not width:
            self.X, self.n, self.d = &matrix[0, 0], matrix.shape[0], matrix.shape[1]
            self.row_step, self.column_step = matrix.strides[0] // 8, matrix.strides[1] // 8
        cdef double[::1] work = np.empty(api.workspace_size(self.n, self.d, self.m, draws))
        self.starts, self.members, self.weights, self.work = &s[0], &k[0], &w[0], &work[0]
        self.owner = X, w, s, k, work
        if s[self.m] != k.shape[0] or api.check_groups(
            self.d, self.m, self.starts, self.members, self.weights, partition, self.work
        ):
            raise ValueError(
                "the groups are invalid: starts must rise from 0 to len(members), members must be column indices"
                f"{' that hold every column once' if partition else ', distinct within a group'}, "
                "and weights must lie between 1e-40 and 1e40 or be inf"
            )


cdef require(int status, str arguments):
    if status == api.NOT_FINITE:
        raise ValueError("the data contains NaN or infinity, or its scale takes the result out of the float64 range")
    if status == api.BAD_ARGUMENT:
        raise ValueError(arguments)


def hs_norms(X, starts, members, weights):
    """Each group's Frobenius norm, divided by its weight."""
    cdef Call c = Call(X, 0, starts, members, weights, False)
    cdef double[::1] out = np.empty(c.m)
    with nogil:
        status = api.hs_norms(
            c.X, c.n, c.d, c.row_step, c.column_step, c.m, c.starts, c.members, c.weights, &out[0], c.work
        )
    require(status, "X is empty")
    return out.base


def dual_norm(z, starts, members, weights):
    """max(norm(z[group]) / weight)"""
    cdef const double[::1] vector = array(z, "z", np.float64, 1)
    cdef Call c = Call(None, vector.shape[0], starts, members, weights, False)
    cdef double out
    require(api.dual_norm(&vector[0], c.d, c.m, c.starts, c.members, c.weights, &out), "z is empty")
    return out


def dual_norms(X, starts, members, weights):
    """`dual_norm` of each row."""
    cdef Call c = Call(X, 0, starts, members, weights, False)
    cdef double[::1] out = np.empty(c.n)
    with nogil:
        status = api.dual_norms(
            c.X, c.n, c.d, c.row_step, c.column_step, c.m, c.starts, c.members, c.weights, &out[0], c.work
        )
    require(status, "X is empty")
    return out.base


def rademacher_draws(X, starts, members, weights, unsigned long long key, Py_ssize_t draws=4096):
    """(2/n) * dual_norm(signs @ X): four independent blocks of pairwise independent draws, from a random key."""
    message = "draws must be a power of two from 256 to 32768"
    require(api.OK if 256 <= draws <= 32768 else api.BAD_ARGUMENT, message)
    cdef Call c = Call(X, 0, starts, members, weights, False, draws)
    cdef double[::1] out = np.empty(draws)
    with nogil:
        status = api.rademacher_draws(
            c.X, c.n, c.d, c.row_step, c.column_step, c.m, c.starts, c.members, c.weights, key, draws, &out[0],
            c.work,
        )
    require(status, message)
    return out.base


def group_prox(x, starts, members, weights, double radius):
    """argmin(norm(v - x)**2 / 2 + radius * sum(weight * norm(v[group]))), for a partition."""
    cdef double[::1] out = array(x, "x", np.float64, 1).copy()
    cdef Call c = Call(None, out.shape[0], starts, members, weights, True)
    require(
        api.group_prox(&out[0], c.d, c.m, c.starts, c.members, c.weights, radius), "radius must be finite and >= 0"
    )
    return out.base


def lasso_curvatures(X, starts, members):
    """The inverse step sizes that `lasso_sweep` needs."""
    cdef Call c = Call(X, 0, starts, members, np.ones(max(len(array(starts, "starts", np.intp, 1)) - 1, 1)), True)
    cdef double[::1] out = np.empty(c.m)
    with nogil:
        status = api.lasso_curvatures(
            c.X, c.n, c.d, c.row_step, c.column_step, c.m, c.starts, c.members, &out[0], c.work
        )
    require(status, "X is empty")
    return out.base


def lasso_sweep(X, starts, members, weights, curvatures, double alpha, coef, residual):
    """One pass of block descent; returns the new coef and residual = y - X @ coef."""
    cdef Call c = Call(X, 0, starts, members, weights, True)
    cdef const double[::1] steps = finite(curvatures, "curvatures", c.m)
    cdef double[::1] new = finite(coef, "coef", c.d).copy(), rest = finite(residual, "residual", c.n).copy()
    with nogil:
        status = api.lasso_sweep(
            c.X, c.n, c.d, c.row_step, c.column_step, c.m, c.starts, c.members, c.weights, &steps[0], alpha,
            &new[0], &rest[0], c.work,
        )
    require(status, "alpha must be finite and >= 0")
    return new.base, rest.base


def lasso_gap(X, starts, members, weights, y, double alpha, coef):
    """The duality gap of mean((y - X @ coef)**2) / 2 + alpha * norm(coef), over its value at coef = 0."""
    cdef Call c = Call(X, 0, starts, members, weights, True)
    cdef const double[::1] target = finite(y, "y", c.n), point = finite(coef, "coef", c.d)
    cdef double[::1] residual = np.empty(c.n)
    cdef double gap
    with nogil:
        status = api.lasso_gap(
            c.X, c.n, c.d, c.row_step, c.column_step, c.m, c.starts, c.members, c.weights, &target[0], alpha,
            &point[0], &residual[0], &gap, c.work,
        )
    require(status, "alpha must be finite and >= 0")
    return gap


def lasso_fit(X, starts, members, weights, y, double alpha, double tol=1e-6, Py_ssize_t max_sweeps=10000):
    """Sweeps until the gap is at most `tol`; returns coef, the gap, and whether it got there. No intercept."""
    cdef Call c = Call(X, 0, starts, members, weights, True)
    cdef const double[::1] target = finite(y, "y", c.n)
    cdef double[::1] coef = np.zeros(c.d)
    cdef Py_ssize_t batch = max(2**28 // (c.n * c.d + 100), 100)  # sweeps between checks for Ctrl-C
    cdef double gap
    while True:
        with nogil:
            status = api.lasso_fit(
                c.X, c.n, c.d, c.row_step, c.column_step, c.m, c.starts, c.members, c.weights, &target[0], alpha,
                tol, min(batch, max_sweeps), &coef[0], &gap, c.work,
            )
        require(status, "alpha and tol must be positive, alpha finite, and max_sweeps >= 0")
        max_sweeps -= batch
        if status == api.OK or max_sweeps <= 0:
            return coef.base, gap, status == api.OK
        PyErr_CheckSignals()

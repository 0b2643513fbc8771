"""The functions of cython_api.pxd for Python callers: shapes and indices are checked, nothing is converted.

Matrices are float64 arrays with any strides. `starts` and `members` are contiguous intp arrays, and all
other vectors are contiguous float64 arrays.
"""
from cpython.exc cimport PyErr_CheckSignals

cimport structsparse_ext.cython_api as api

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
    """Each group's Frobenius norm, divided by its weight.

    Parameters
    ----------
    X : ndarray of float64, shape (n, d)
        The rows, with any strides.
    starts : ndarray of intp, shape (m + 1,)
        Group g holds the columns ``members[starts[g]:starts[g + 1]]``.
    members : ndarray of intp
        The groups' columns. Groups may overlap.
    weights : ndarray of float64, shape (m,)
        Each between 1e-40 and 1e40, or inf.

    Returns
    -------
    ndarray, shape (m,)

    Examples
    --------
    >>> import numpy as np, structsparse_ext as ext
    >>> groups = np.array([0, 2, 3]), np.arange(3), np.ones(2)  # columns 0 and 1, and column 2
    >>> ext.hs_norms(np.array([[3.0, 0, 2], [0, 4, 0]]), *groups).round(6).tolist()
    [5.0, 2.0]
    """
    cdef Call c = Call(X, 0, starts, members, weights, False)
    cdef double[::1] out = np.empty(c.m)
    with nogil:
        status = api.hs_norms(
            c.X, c.n, c.d, c.row_step, c.column_step, c.m, c.starts, c.members, c.weights, &out[0], c.work
        )
    require(status, "X is empty")
    return out.base


def dual_norm(z, starts, members, weights):
    """The dual norm of a vector: max(norm(z[group]) / weight).

    Parameters
    ----------
    z : ndarray of float64, shape (d,)
        The vector.
    starts : ndarray of intp, shape (m + 1,)
        Group g holds the columns ``members[starts[g]:starts[g + 1]]``.
    members : ndarray of intp
        The groups' columns. Groups may overlap.
    weights : ndarray of float64, shape (m,)
        Each between 1e-40 and 1e40, or inf.

    Returns
    -------
    float

    Examples
    --------
    >>> import numpy as np, structsparse_ext as ext
    >>> groups = np.array([0, 2, 3]), np.arange(3), np.ones(2)  # columns 0 and 1, and column 2
    >>> round(ext.dual_norm(np.array([3.0, 4, 2]), *groups), 6)
    5.0
    """
    cdef const double[::1] vector = array(z, "z", np.float64, 1)
    cdef Call c = Call(None, vector.shape[0], starts, members, weights, False)
    cdef double out
    require(api.dual_norm(&vector[0], c.d, c.m, c.starts, c.members, c.weights, &out), "z is empty")
    return out


def dual_norms(X, starts, members, weights):
    """The `dual_norm` of each row.

    Parameters
    ----------
    X : ndarray of float64, shape (n, d)
        The rows, with any strides.
    starts : ndarray of intp, shape (m + 1,)
        Group g holds the columns ``members[starts[g]:starts[g + 1]]``.
    members : ndarray of intp
        The groups' columns. Groups may overlap.
    weights : ndarray of float64, shape (m,)
        Each between 1e-40 and 1e40, or inf.

    Returns
    -------
    ndarray, shape (n,)

    Examples
    --------
    >>> import numpy as np, structsparse_ext as ext
    >>> groups = np.array([0, 2, 3]), np.arange(3), np.ones(2)  # columns 0 and 1, and column 2
    >>> ext.dual_norms(np.array([[3.0, 4, 2], [0, 1, -2]]), *groups).round(6).tolist()
    [5.0, 2.0]
    """
    cdef Call c = Call(X, 0, starts, members, weights, False)
    cdef double[::1] out = np.empty(c.n)
    with nogil:
        status = api.dual_norms(
            c.X, c.n, c.d, c.row_step, c.column_step, c.m, c.starts, c.members, c.weights, &out[0], c.work
        )
    require(status, "X is empty")
    return out.base


def rademacher_draws(X, starts, members, weights, unsigned long long key, Py_ssize_t draws=4096):
    """Draws of (2/n) * dual_norm(signs @ X), whose mean estimates the Rademacher complexity.

    They come in four independent blocks, and within a block they are pairwise independent.

    Parameters
    ----------
    X : ndarray of float64, shape (n, d)
        The rows, with any strides.
    starts : ndarray of intp, shape (m + 1,)
        Group g holds the columns ``members[starts[g]:starts[g + 1]]``.
    members : ndarray of intp
        The groups' columns. Groups may overlap.
    weights : ndarray of float64, shape (m,)
        Each between 1e-40 and 1e40, or inf.
    key : int
        A random number from 0 to 2**64 - 1, which fixes the signs.
    draws : int, default 4096
        A power of two from 256 to 32768.

    Returns
    -------
    ndarray, shape (draws,)

    Examples
    --------
    >>> import numpy as np, structsparse_ext as ext
    >>> groups = np.array([0, 2, 3]), np.arange(3), np.ones(2)  # columns 0 and 1, and column 2
    >>> draws = ext.rademacher_draws(np.array([[3.0, 4, 2]]), *groups, key=1, draws=256)
    >>> len(draws), round(float(draws.mean()), 4)  # one row has the same norm under either sign
    (256, 10.0)
    """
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
    """The proximal step: argmin(norm(v - x)**2 / 2 + radius * sum(weight * norm(v[group]))).

    Parameters
    ----------
    x : ndarray of float64, shape (d,)
        The point.
    starts : ndarray of intp, shape (m + 1,)
        Group g holds the columns ``members[starts[g]:starts[g + 1]]``.
    members : ndarray of intp, shape (d,)
        The groups' columns: every column once.
    weights : ndarray of float64, shape (m,)
        Each between 1e-40 and 1e40, or inf.
    radius : float
        The factor of the norm, at least 0.

    Returns
    -------
    ndarray, shape (d,)
        The minimiser v, in which each group's norm has shrunk by radius * weight, or to 0.

    Examples
    --------
    >>> import numpy as np, structsparse_ext as ext
    >>> groups = np.array([0, 2, 3]), np.arange(3), np.ones(2)  # columns 0 and 1, and column 2
    >>> ext.group_prox(np.array([3.0, 4, 2]), *groups, radius=2.5).round(6).tolist()
    [1.5, 2.0, 0.0]
    """
    cdef double[::1] out = array(x, "x", np.float64, 1).copy()
    cdef Call c = Call(None, out.shape[0], starts, members, weights, True)
    require(
        api.group_prox(&out[0], c.d, c.m, c.starts, c.members, c.weights, radius), "radius must be finite and >= 0"
    )
    return out.base


def lasso_curvatures(X, starts, members):
    """The inverse step sizes that `lasso_sweep` needs.

    Parameters
    ----------
    X : ndarray of float64, shape (n, d)
        The rows, with any strides.
    starts : ndarray of intp, shape (m + 1,)
        Group g holds the columns ``members[starts[g]:starts[g + 1]]``.
    members : ndarray of intp, shape (d,)
        The groups' columns: every column once.

    Returns
    -------
    ndarray, shape (m,)
        For each group, an estimate of the largest eigenvalue of its columns' Gram matrix over n, with a margin
        of up to a tenth.

    Examples
    --------
    >>> import numpy as np, structsparse_ext as ext
    >>> groups = np.array([0, 2, 3]), np.arange(3), np.ones(2)  # columns 0 and 1, and column 2
    >>> ext.lasso_curvatures(3 * np.eye(3), *groups[:2]).round(1).tolist()
    [3.3, 3.0]
    """
    cdef Call c = Call(X, 0, starts, members, np.ones(max(len(array(starts, "starts", np.intp, 1)) - 1, 1)), True)
    cdef double[::1] out = np.empty(c.m)
    with nogil:
        status = api.lasso_curvatures(
            c.X, c.n, c.d, c.row_step, c.column_step, c.m, c.starts, c.members, &out[0], c.work
        )
    require(status, "X is empty")
    return out.base


def lasso_sweep(X, starts, members, weights, curvatures, double alpha, coef, residual):
    """One pass of block descent on the objective of `lasso_fit`. The arguments are not changed.

    Parameters
    ----------
    X : ndarray of float64, shape (n, d)
        The rows, with any strides.
    starts : ndarray of intp, shape (m + 1,)
        Group g holds the columns ``members[starts[g]:starts[g + 1]]``.
    members : ndarray of intp, shape (d,)
        The groups' columns: every column once.
    weights : ndarray of float64, shape (m,)
        Each between 1e-40 and 1e40, or inf.
    curvatures : ndarray of float64, shape (m,)
        From `lasso_curvatures`.
    alpha : float
        The penalty, at least 0.
    coef : ndarray of float64, shape (d,)
        The coefficients.
    residual : ndarray of float64, shape (n,)
        It must be ``y - X @ coef``.

    Returns
    -------
    coef : ndarray, shape (d,)
        The new coefficients.
    residual : ndarray, shape (n,)
        Their residual.

    Examples
    --------
    >>> import numpy as np, structsparse_ext as ext
    >>> groups = np.array([0, 2, 3]), np.arange(3), np.ones(2)  # columns 0 and 1, and column 2
    >>> X, y = np.eye(3), np.array([3.0, 4, 2])
    >>> curvatures = ext.lasso_curvatures(X, *groups[:2])
    >>> coef, residual = ext.lasso_sweep(X, *groups, curvatures, 1.0, np.zeros(3), y)
    >>> coef.round(2).tolist(), residual.round(2).tolist()  # on the way to [1.2, 1.6, 0]
    ([1.09, 1.45, 0.0], [1.91, 2.55, 2.0])
    """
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
    """The duality gap of the objective of `lasso_fit`, over the objective's value at coef = 0.

    Parameters
    ----------
    X : ndarray of float64, shape (n, d)
        The rows, with any strides.
    starts : ndarray of intp, shape (m + 1,)
        Group g holds the columns ``members[starts[g]:starts[g + 1]]``.
    members : ndarray of intp, shape (d,)
        The groups' columns: every column once.
    weights : ndarray of float64, shape (m,)
        Each between 1e-40 and 1e40, or inf.
    y : ndarray of float64, shape (n,)
        The response.
    alpha : float
        The penalty, at least 0.
    coef : ndarray of float64, shape (d,)
        The coefficients.

    Returns
    -------
    float
        A bound on how far the objective at `coef` is above its minimum, in that unit.

    Examples
    --------
    >>> import numpy as np, structsparse_ext as ext
    >>> groups = np.array([0, 2, 3]), np.arange(3), np.ones(2)  # columns 0 and 1, and column 2
    >>> X, y = np.eye(3), np.array([3.0, 4, 2])
    >>> ext.lasso_gap(X, *groups, y, 1.0, np.array([1.2, 1.6, 0])) < 1e-9  # the minimiser
    True
    >>> round(ext.lasso_gap(X, *groups, y, 1.0, np.zeros(3)), 4)  # (1 - 3 / 5)**2
    0.16
    """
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
    """Minimise mean((y - X @ coef)**2) / 2 + alpha * sum(weight * norm(coef[group])).

    There is no intercept, so centre first. This is plain block descent from zero: it is fastest on column-major X.
    It has no set-up, so it is faster than `structsparse.solve` on small problems, and slower on large ones.

    Parameters
    ----------
    X : ndarray of float64, shape (n, d)
        The rows, with any strides.
    starts : ndarray of intp, shape (m + 1,)
        Group g holds the columns ``members[starts[g]:starts[g + 1]]``.
    members : ndarray of intp, shape (d,)
        The groups' columns: every column once.
    weights : ndarray of float64, shape (m,)
        Each between 1e-40 and 1e40, or inf.
    y : ndarray of float64, shape (n,)
        The response.
    alpha : float
        The penalty, which is positive.
    tol : float, default 1e-6
        The relative gap at which to stop.
    max_sweeps : int, default 10000
        The most passes over the groups.

    Returns
    -------
    coef : ndarray, shape (d,)
        The coefficients.
    gap : float
        Their `lasso_gap`.
    converged : bool
        Whether the gap is at most `tol`.

    Examples
    --------
    >>> import numpy as np, structsparse_ext as ext
    >>> groups = np.array([0, 2, 3]), np.arange(3), np.ones(2)  # columns 0 and 1, and column 2
    >>> X, y = np.eye(3), np.array([3.0, 4, 2])
    >>> coef, gap, converged = ext.lasso_fit(X, *groups, y, alpha=1.0)
    >>> coef.round(2).tolist(), converged
    ([1.2, 1.6, 0.0], True)
    """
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

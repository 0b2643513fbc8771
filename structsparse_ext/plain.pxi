# The `lasso_` routines of cython_api.pxd: block coordinate descent for the group Lasso with squared loss.
# They are kept beside the solver in _solver/, because only they promise never to allocate or take the GIL.
# They are frozen: new losses, penalties and options go into the solver.
from libc.string cimport memcpy

from structsparse_ext._simd cimport ss_hash


cdef double column_dot(const double* column, Py_ssize_t n, Py_ssize_t step, const double* v) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    if step == 1:
        simd.dots(<Run*>&column, NULL, 1, False, v, n, &total)
    else:
        for i in range(n):
            total += column[i * step] * v[i]
    return total


cdef void add_column(const double* column, Py_ssize_t n, Py_ssize_t step, double a, double* v) noexcept nogil:
    cdef Py_ssize_t i
    if step == 1:
        simd.combine(<Run*>&column, NULL, 1, False, &a, NULL, n, v)
    else:
        for i in range(n):
            v[i] += a * column[i * step]


cdef int lasso_curvatures(
    const double* X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step,
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members,
    double* out, double* work,
) noexcept nogil:
    cdef double* image = work + 3 * d
    cdef double trace, length, rayleigh
    cdef Py_ssize_t g, k, _step
    if n < 1 or d < 1:
        return BAD_ARGUMENT
    if not column_norms(X, n, d, row_step, column_step, work):
        return NOT_FINITE
    for g in range(m):
        trace = rayleigh = 0
        for k in range(starts[g], starts[g + 1]):
            trace += work[members[k]] * work[members[k]]
            work[d + members[k]] = ss_hash(0, k) / 18446744073709551616.0 - 0.4
        if not trace < 1e300:
            return NOT_FINITE
        for _step in range(20 if trace > 1e-290 and starts[g + 1] - starts[g] > 1 else 0):
            memset(image, 0, n * sizeof(double))
            length = rayleigh = 0
            for k in range(starts[g], starts[g + 1]):
                add_column(X + members[k] * column_step, n, row_step, work[d + members[k]], image)
                length += work[d + members[k]] * work[d + members[k]]
            for k in range(starts[g], starts[g + 1]):
                work[d + members[k]] = column_dot(X + members[k] * column_step, n, row_step, image)
                work[d + members[k]] /= trace * sqrt(length)
                rayleigh += work[d + members[k]] * work[d + members[k]]
        # Power iteration comes from below; a sweep descends with anything over half the eigenvalue.
        out[g] = trace / n * (min(1.1 * sqrt(rayleigh), 1) if rayleigh > 0 else 1)
    return OK


cdef int lasso_sweep(
    const double* X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step,
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    const double* curvatures, double alpha, double* coef, double* residual, double* work,
) noexcept nogil:
    cdef ss_sets sets = as_sets(m, starts, members, NULL)
    cdef Py_ssize_t g, j, k
    cdef double length, threshold, kept
    if n < 1 or not 0 <= alpha < INFINITY:
        return BAD_ARGUMENT
    for g in range(m):
        kept = 0
        for k in range(starts[g], starts[g + 1]):
            work[members[k]] = coef[members[k]]
        if curvatures[g] > 0 and weights[g] < INFINITY:
            for k in range(starts[g], starts[g + 1]):
                j = members[k]
                work[j] += column_dot(X + j * column_step, n, row_step, residual) / n / curvatures[g]
            length, threshold = set_length(&sets, work, g), alpha * weights[g] / curvatures[g]
            if not isfinite(length):
                return NOT_FINITE
            kept = 1 - threshold / length if length > threshold else 0
        for k in range(starts[g], starts[g + 1]):
            j = members[k]
            if kept * work[j] != coef[j]:
                add_column(X + j * column_step, n, row_step, coef[j] - kept * work[j], residual)
                coef[j] = kept * work[j]
    return OK


cdef int lasso_gap(
    const double* X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step,
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    const double* y, double alpha, const double* coef, double* residual, double* gap, double* work,
) noexcept nogil:
    cdef ss_sets sets = as_sets(m, starts, members, NULL)
    cdef double norm = 0, largest, dual_scale, null, squares
    cdef Py_ssize_t j
    if n < 1 or not 0 <= alpha < INFINITY:
        return BAD_ARGUMENT
    memcpy(residual, y, n * sizeof(double))
    for j in range(d):
        if coef[j] != 0:
            add_column(X + j * column_step, n, row_step, -coef[j], residual)
    for j in range(d):
        work[j] = column_dot(X + j * column_step, n, row_step, residual) / n
    for j in range(m):
        norm += times(weights[j], set_length(&sets, coef, j))
    null, squares = column_dot(y, n, 1, y), column_dot(residual, n, 1, residual)
    if dual_norm(work, d, m, starts, members, weights, &largest) != OK or not isfinite(null + squares):
        return NOT_FINITE
    if null < 1e-280 and largest > 0:  # the squares underflow
        return NOT_FINITE
    dual_scale = alpha / largest if largest > alpha else 1
    gap[0] = (
        (1 + dual_scale * dual_scale) * squares
        + 2 * n * times(alpha, norm)
        - 2 * dual_scale * column_dot(residual, n, 1, y)
    )
    gap[0] = max(gap[0], 0) / (null if null else n)
    return OK


cdef int lasso_fit(
    const double* X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step,
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    const double* y, double alpha, double tol, Py_ssize_t max_sweeps, double* coef, double* gap, double* work,
) noexcept nogil:
    cdef double* curvatures = work
    cdef double* residual = work + m
    cdef Py_ssize_t sweeps = 0
    if not (0 < alpha < INFINITY and tol > 0 and max_sweeps >= 0):
        return BAD_ARGUMENT
    work += m + n
    cdef int status = lasso_curvatures(X, n, d, row_step, column_step, m, starts, members, curvatures, work)
    while status == OK:
        if sweeps % 5 == 0 or sweeps == max_sweeps:
            status = lasso_gap(
                X, n, d, row_step, column_step, m, starts, members, weights, y, alpha, coef, residual, gap, work
            )
            if status != OK or gap[0] <= tol:
                return status
            if sweeps == max_sweeps:
                return NOT_CONVERGED
        status = lasso_sweep(
            X, n, d, row_step, column_step, m, starts, members, weights, curvatures, alpha, coef, residual, work
        )
        sweeps += 1
    return status

"""The plain routines of cython_api.pxd, for float64 data and q = 1."""
from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from structsparse_ext._sets cimport set_length, times
from structsparse_ext._simd cimport (
    SS_BLOCKS, SS_LINE, Run, select_kernels, ss_code, ss_dense, ss_hash, ss_kernels, ss_sampler, ss_sets, ss_share,
    ss_sink, ss_strip,
)

include "handles.pxi"

cdef const ss_kernels* simd = select_kernels()

cdef enum:
    PANEL = 8  # float64 columns in a cache line
    SPARE = 72  # doubles of workspace, for alignment and the last vector


cdef ss_sets as_sets(
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* scales
) noexcept nogil:
    cdef ss_sets sets
    sets.starts, sets.members, sets.factors = <const int64_t*>starts, <const int64_t*>members, NULL
    sets.scales, sets.count, sets.cumulative = scales, m, False
    return sets


cdef bint all_finite(const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(count):
        if not isfinite(values[k]):
            return False
    return True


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


cdef bint column_norms(
    const double* X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step, double* work
) noexcept nogil:
    # Into work[:d], using work[:5 * d]. False unless X is finite.
    cdef double peak, total, value
    cdef double moments[3]
    cdef Py_ssize_t i, j
    memset(work, 0, 4 * d * sizeof(double))
    for j in range(d):
        work[4 * d + j] = 1
        if row_step == 1:
            simd.moments_down(<Run>(X + j * column_step), False, n, 0, 1, NULL, NULL, moments)
            work[d + j] = moments[1]
    if row_step != 1 and column_step == 1:
        simd.moments_across(<Run>X, False, n, 8 * row_step, d, work + 3 * d, work + 4 * d, NULL, NULL, work)
    for j in range(d):
        work[j] = sqrt(work[d + j])
        if not 1e-140 < work[j] < INFINITY:  # out of range, or in neither order
            peak = total = 0
            for i in range(n):
                peak = max(peak, fabs(X[i * row_step + j * column_step]))
            for i in range(n):
                value = X[i * row_step + j * column_step] / (peak if peak else 1)
                total += value * value
            work[j] = peak * sqrt(total)
    return all_finite(work, d)


cdef Py_ssize_t workspace_size(Py_ssize_t n, Py_ssize_t d, Py_ssize_t m, Py_ssize_t draws) noexcept nogil:
    return 2 * n + 6 * d + 2 * m + 13 * draws + SPARE


cdef int check_groups(
    Py_ssize_t d, Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    int partition, double* work,
) noexcept nogil:
    cdef Py_ssize_t g, k
    if d < 1 or m < 1 or starts[0] != 0:
        return BAD_GROUPS
    for g in range(m):
        if starts[g + 1] < starts[g] or not (weights[g] == INFINITY or 1e-40 < weights[g] < 1e40):
            return BAD_GROUPS
    for k in range(d):
        work[k] = -1  # the last group that held the column
    for g in range(m):
        for k in range(starts[g], starts[g + 1]):
            if not 0 <= members[k] < d or work[members[k]] == g or (partition and work[members[k]] >= 0):
                return BAD_GROUPS
            work[members[k]] = g
    return BAD_GROUPS if partition and starts[m] != d else OK


cdef int hs_norms(
    const double* X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step,
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    double* out, double* work,
) noexcept nogil:
    cdef ss_sets sets = as_sets(m, starts, members, NULL)
    cdef Py_ssize_t g
    if n < 1 or d < 1:
        return BAD_ARGUMENT
    if not column_norms(X, n, d, row_step, column_step, work):
        return NOT_FINITE
    for g in range(m):
        out[g] = set_length(&sets, work, g) / weights[g]
    return OK if all_finite(out, m) else NOT_FINITE


cdef int dual_norm(
    const double* z, Py_ssize_t d,
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    double* out,
) noexcept nogil:
    cdef ss_sets sets = as_sets(m, starts, members, NULL)
    cdef Py_ssize_t g
    out[0] = 0
    for g in range(m):
        out[0] = max(out[0], times(1 / weights[g], set_length(&sets, z, g)))
    return OK if all_finite(z, d) and isfinite(out[0]) else NOT_FINITE


cdef int dual_norms(
    const double* Z, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step,
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    double* out, double* work,
) noexcept nogil:
    cdef ss_sets sets = as_sets(m, starts, members, work)
    cdef ss_dense rows = ss_dense(<Run>Z, n, d, 8 * row_step, 8 * column_step, False)
    cdef Py_ssize_t i, j
    if n < 1:
        return OK
    for j in range(m):
        work[j] = 1 / weights[j]
    simd.row_norms(&rows, &sets, INFINITY, out, work + m, 6 * d + SPARE)
    for i in range(n):
        if out[i] != out[i]:
            for j in range(d):
                work[j] = Z[i * row_step + j * column_step]
            if dual_norm(work, d, m, starts, members, weights, out + i) != OK:
                return NOT_FINITE
    return OK


cdef void lay_out(Py_ssize_t n, Py_ssize_t draws, ss_sampler* sampler, ss_sink* sink, double* work) noexcept nogil:
    # The buckets, the open group's sums, the largest sums, one block's columns and the rows' codes.
    work += (SS_LINE - <size_t>work % SS_LINE) % SS_LINE // sizeof(double)
    memset(work, 0, (PANEL + 2) * draws * sizeof(double))
    memset(sampler, 0, sizeof(ss_sampler))
    memset(sink, 0, sizeof(ss_sink))
    sampler.size = draws // SS_BLOCKS
    sampler.buckets = work
    sink.draws = draws
    sink.p = INFINITY
    sink.sums = work + PANEL * draws
    sink.largest = work + (PANEL + 1) * draws
    sampler.columns = work + (PANEL + 2) * draws
    sampler.codes = <ss_code*>(work + (PANEL + 5) * draws)
    sampler.capacity = n


cdef int rademacher_draws(
    const double* X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step,
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    unsigned long long key, Py_ssize_t draws, double* out, double* work,
) noexcept nogil:
    cdef Py_ssize_t g, k
    cdef int64_t share_starts[PANEL + 1]
    cdef ss_share shares[PANEL]
    cdef double largest = 0
    cdef ss_sampler sampler
    cdef ss_strip strip
    cdef ss_sink sink
    if draws & (draws - 1) or not 256 <= draws <= 32768:
        return BAD_ARGUMENT
    cdef int status = hs_norms(X, n, d, row_step, column_step, m, starts, members, weights, work, work + m)
    if status != OK:
        return status
    for g in range(m):
        largest = max(largest, work[g])
    largest = max(largest, 1e-250)
    lay_out(n, draws, &sampler, &sink, work)
    sampler.key = key
    for k in range(PANEL + 1):
        share_starts[k] = k
    sink.starts = share_starts
    sink.shares = shares
    memset(&strip, 0, sizeof(ss_strip))
    strip.rows = n
    strip.row_stride = 8 * row_step
    for g in range(m):
        for k in range(starts[g], starts[g + 1] if weights[g] < INFINITY else 0):
            strip.column[strip.count] = <Run>(X + members[k] * column_step)
            strip.scale[strip.count] = 1 / weights[g] / largest
            shares[strip.count] = ss_share(1, 0, k == starts[g], k == starts[g + 1] - 1)
            strip.count += 1
            if strip.count == PANEL:
                simd.sampler64.sample_strip(&sampler, &strip, &sink, 0)
                strip.count = 0
    if strip.count:
        simd.sampler64.sample_strip(&sampler, &strip, &sink, 0)
    for k in range(draws):
        out[k] = 2 * sqrt((<double*>sink.largest)[k]) / n * largest
    return OK if all_finite(out, draws) else NOT_FINITE


cdef int group_prox(
    double* x, Py_ssize_t d,
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    double radius,
) noexcept nogil:
    cdef ss_sets sets = as_sets(m, starts, members, NULL)
    cdef Py_ssize_t g, k
    cdef double length, kept
    if not 0 <= radius < INFINITY:
        return BAD_ARGUMENT
    if not all_finite(x, d):
        return NOT_FINITE
    for g in range(m):
        length = set_length(&sets, x, g)
        kept = 1 - radius * weights[g] / length if weights[g] < INFINITY and length > radius * weights[g] else 0
        for k in range(starts[g], starts[g + 1]):
            x[members[k]] *= kept
    return OK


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
    cdef double norm = 0, largest, shrink, null, squares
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
    shrink = alpha / largest if largest > alpha else 1
    gap[0] = (1 + shrink * shrink) * squares + 2 * n * times(alpha, norm) - 2 * shrink * column_dot(residual, n, 1, y)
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

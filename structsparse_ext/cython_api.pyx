"""The plain routines of cython_api.pxd, for float64 data and q = 1."""
from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memset

from structsparse_ext._matrix cimport DENSE, View, entry
from structsparse_ext._sampler cimport Request, Summary, measure, sampling_bytes
from structsparse_ext._sets cimport set_length, times
from structsparse_ext._simd cimport SS_FLOAT64, Run, select_kernels, ss_dense, ss_item_size, ss_kernels, ss_sets
from structsparse_ext._support cimport Pace

include "handles.pxi"
include "plain.pxi"
include "structures.pxi"
include "structure_norms.pxi"
include "structure_sampling.pxi"

cdef const ss_kernels* simd = select_kernels()

cdef enum:
    PLAN_MEMBERS = 1 << 17  # beyond twice the columns; the sampler takes groups with more in batches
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


cdef inline bint is_weight(double weight) noexcept nogil:
    return weight == INFINITY or 1e-40 < weight < 1e40


cdef inline bint is_draws(Py_ssize_t draws) noexcept nogil:
    return 256 <= draws <= 32768 and not draws & (draws - 1)


cdef View dense_view(
    const void* X, int entry_type, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step
) noexcept nogil:
    cdef View view
    memset(&view, 0, sizeof(View))
    view.layout = DENSE
    view.values = <const char*>X
    view.type = entry_type
    view.single = entry_type == SS_FLOAT32
    view.n = n
    view.d = d
    view.row_stride = row_step * ss_item_size(entry_type)
    view.column_stride = column_step * ss_item_size(entry_type)
    return view


cdef Request plain_request(View X, ss_sets sets, unsigned long long key, Py_ssize_t draws) noexcept nogil:
    # `workspace_size` is not told how many members the groups have, so a plan has room for a fixed number.
    cdef Request request
    request.X = X
    request.sets = sets
    request.key = key
    request.draws = draws
    request.capacity = <int64_t>min(<double>sets.count * X.d, 2.0 * X.d + PLAN_MEMBERS)
    request.may_round = False
    return request


cdef bint column_norms(
    const double* X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step, double* work
) noexcept nogil:
    # The norms go into work[:d], and work[:5 * d] is overwritten. The result is False unless X is finite.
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
        if not 1e-140 < work[j] < INFINITY:  # The squares left float64's range, or X is in neither order.
            peak = total = 0
            for i in range(n):
                peak = max(peak, fabs(X[i * row_step + j * column_step]))
            for i in range(n):
                value = X[i * row_step + j * column_step] / (peak if peak else 1)
                total += value * value
            work[j] = peak * sqrt(total)
    return all_finite(work, d)


cdef Py_ssize_t workspace_size(Py_ssize_t n, Py_ssize_t d, Py_ssize_t m, Py_ssize_t draws) noexcept nogil:
    cdef Py_ssize_t size = 2 * n + 6 * d + 2 * m + SPARE
    cdef View rows = dense_view(NULL, SS_FLOAT64, n, d, 0, 0)
    cdef Request request = plain_request(rows, as_sets(m, NULL, NULL, NULL), 0, draws)
    return max(size, m + sampling_bytes(&request) // <int64_t>sizeof(double)) if draws > 0 else size


cdef int check_groups(
    Py_ssize_t d, Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    int partition, double* work,
) noexcept nogil:
    cdef Py_ssize_t g, k
    if d < 1 or m < 1 or starts[0] != 0:
        return BAD_GROUPS
    for g in range(m):
        if starts[g + 1] < starts[g] or not is_weight(weights[g]):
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


cdef int rademacher_draws(
    const double* X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step,
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    unsigned long long key, Py_ssize_t draws, double* out, double* work,
) noexcept nogil:
    cdef View rows = dense_view(X, SS_FLOAT64, n, d, row_step, column_step)
    cdef Request request = plain_request(rows, as_sets(m, starts, members, work), key, draws)
    cdef Summary summary
    cdef Pace pace
    cdef Py_ssize_t g
    if n < 1 or d < 1 or m < 1 or not is_draws(draws):
        return BAD_ARGUMENT
    for g in range(m):
        work[g] = 1 / weights[g]
    memset(&pace, 0, sizeof(Pace))
    return OK if measure(&request, work + m, &pace, out, &summary) else NOT_FINITE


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

"""Norms of vectors over weighted index sets, which may overlap."""
from libc.math cimport INFINITY, NAN, hypot, isfinite, pow, sqrt
from libc.stdint cimport int64_t

from structsparse_ext._matrix cimport Matrix, View, entry, index_at, start_of, value_at
from structsparse_ext._simd cimport Run, optional, select_kernels, ss_kernels, ss_sets

import numpy as np

cdef const ss_kernels* simd = select_kernels()

cdef enum:
    MAX_LANE_WIDTH = 1 << 18  # four rows of squares then take 8 MB


cdef class Sets:
    """Operator g maps z to scales[g] * factors[k] * z[members[k]], k in starts[g]:starts[g + 1]."""

    def __init__(self, int64_t width, const int64_t[::1] starts, const int64_t[::1] members,
                 const double[::1] scales, const double[::1] factors=None, bint cumulative=False):
        self.owner = (starts, members, scales, factors)
        self.width = width
        self.sets.starts, self.sets.members = &starts[0], &members[0]
        self.sets.factors, self.sets.scales = optional(factors), &scales[0]
        self.sets.count, self.sets.cumulative = scales.shape[0], cumulative
        self.moderate = is_moderate(scales) and (factors is None or is_moderate(factors))

    def norms(self, const double[::1] z):
        """The length of every operator's image of z."""
        result = np.empty(self.sets.count)
        cdef double[::1] out = result
        cdef double length = 0
        cdef int64_t g
        with nogil:
            for g in range(self.sets.count):
                length = next_length(&self.sets, &z[0], g, length)
                out[g] = times(self.sets.scales[g], length)
        return result

    def dual_norm(self, const double[::1] z, double p):
        """The l_p norm of `norms(z)`; NaN unless z is finite."""
        return careful_dual_norm(&self.sets, &z[0], self.width, p)

    def dual_norms(self, Matrix rows, double p, double[::1] out):
        """`dual_norm` of each row of a dense matrix."""
        cdef const View* X = &rows.view
        cdef bint fast = self.moderate and X.d <= MAX_LANE_WIDTH
        cdef double[::1] lanes = np.empty(4 * X.d if fast else X.d)
        cdef double[::1] sums = np.empty(4 * self.sets.count + 1 if fast and p != INFINITY else 1)
        cdef double top[4]
        cdef double total[4]
        cdef double squares[4]
        cdef Run runs[4]
        cdef int64_t first, g, j, r
        with nogil:
            for first in range(0, X.n, 4):
                if fast:
                    for r in range(4):
                        runs[r] = X.values + min(first + r, X.n - 1) * X.row_stride
                    simd.square_rows(runs, X.single, X.column_stride, X.d, &lanes[0], squares)
                    simd.sum_sets(&lanes[0], &self.sets, NULL if p == INFINITY else &sums[0], top)
                    if p != INFINITY:
                        for r in range(4):
                            top[r] = total[r] = 0
                        for g in range(self.sets.count):
                            simd.pool(&sums[4 * g], 1, 4, p, top, total)
                for r in range(min(4, X.n - first)):
                    if fast and squares[r] < INFINITY and 1e-100 < top[r] < INFINITY:
                        out[first + r] = sqrt(top[r]) * (1 if p == INFINITY else pow(total[r], 1 / p))
                    else:
                        for j in range(X.d):
                            lanes[j] = entry(X, first + r, j)
                        out[first + r] = careful_dual_norm(&self.sets, &lanes[0], X.d, p)

    def sparse_dual_norms(self, Matrix rows, Sets by_column, double p, double[::1] out):
        """The same for CSR rows, at the cost of their nonzeros. `by_column` is the transposed family."""
        cdef const View* X = &rows.view
        cdef const ss_sets* owners = &by_column.sets
        cdef double[::1] lengths = np.zeros(self.sets.count)
        cdef int64_t[::1] touched = np.empty(self.sets.count, np.int64)
        cdef int64_t i, at, k, g, count
        cdef double value, scaled
        cdef bint finite
        cdef Pooled pooled
        with nogil:
            for i in range(X.n):
                count, finite = 0, True
                for at in range(start_of(X, i), start_of(X, i + 1)):
                    value = value_at(X, at)
                    finite &= isfinite(value) != 0
                    for k in range(owners.starts[index_at(X, at)], owners.starts[index_at(X, at) + 1]):
                        g = owners.members[k]
                        scaled = value * owners.factors[k] if owners.factors else value
                        if lengths[g] == 0 and scaled != 0:
                            touched[count] = g
                            count += 1
                        lengths[g] = extend(lengths[g], scaled)
                pooled = Pooled(0, 0)
                for k in range(count):
                    g = touched[k]
                    add_to_pool(&pooled, times(self.sets.scales[g], lengths[g]), p)
                    lengths[g] = 0
                out[i] = pooled_norm(&pooled, p) if finite else NAN

    def positions(self, const int64_t[::1] chosen):
        """concatenate([arange(starts[g], starts[g + 1]) for g in chosen])"""
        cdef const int64_t* starts = self.sets.starts
        cdef int64_t i, k, count = 0
        for i in range(chosen.shape[0]):
            count += starts[chosen[i] + 1] - starts[chosen[i]]
        result = np.empty(count, np.int64)
        cdef int64_t[::1] out = result
        count = 0
        for i in range(chosen.shape[0]):
            for k in range(starts[chosen[i]], starts[chosen[i] + 1]):
                out[count] = k
                count += 1
        return result

    def shrink_in_turn(self, const int64_t[::1] order, const double[::1] radii, double[::1] point,
                       double[::1] shares, int64_t sweeps, double tolerance):
        """Block ascent on the dual of the proximal step for sum(radii[g] * norm(point[set g])).

        `point` comes in as the argument and leaves as the result. `shares`, one per member, holds what
        each set took away, and starts the next call. From zero, on a tree, leaves first, one sweep is exact.
        """
        cdef const ss_sets* sets = &self.sets
        cdef int64_t _sweep, i, g, k
        cdef double length, kept, share, change
        with nogil:
            for k in range(sets.starts[sets.count]):
                point[sets.members[k]] -= shares[k]
            for _sweep in range(sweeps):
                change = 0
                for i in range(order.shape[0]):
                    g = order[i]
                    for k in range(sets.starts[g], sets.starts[g + 1]):
                        point[sets.members[k]] += shares[k]
                    length = set_length(sets, &point[0], g)
                    kept = 1 - radii[g] / length if length > radii[g] else 0
                    for k in range(sets.starts[g], sets.starts[g + 1]):
                        share = point[sets.members[k]] * (1 - kept)
                        change += (share - shares[k]) * (share - shares[k])
                        shares[k] = share
                        point[sets.members[k]] *= kept
                if sqrt(change) <= tolerance:
                    break


cdef bint is_moderate(const double[::1] values) noexcept:
    # Whether these can be squared and multiplied by squares without leaving the float64 range.
    cdef int64_t k
    for k in range(values.shape[0]):
        if values[k] != 0 and not 1e-40 < values[k] < 1e40:
            return False
    return True


cdef inline double extend(double length, double value) noexcept nogil:
    cdef double square = length * length + value * value
    return sqrt(square) if 1e-280 < square < INFINITY else hypot(length, value)


cdef inline double next_length(
    const ss_sets* sets, const double* z, int64_t g, double previous
) noexcept nogil:
    return extend(previous, set_length(sets, z, g)) if sets.cumulative else set_length(sets, z, g)


cdef double careful_dual_norm(const ss_sets* sets, const double* z, int64_t d, double p) noexcept nogil:
    cdef Pooled pooled = Pooled(0, 0)
    cdef double length = 0
    cdef int64_t g
    for g in range(d):
        if not isfinite(z[g]):
            return NAN
    for g in range(sets.count):
        length = next_length(sets, z, g, length)
        add_to_pool(&pooled, times(sets.scales[g], length), p)
    return pooled_norm(&pooled, p)

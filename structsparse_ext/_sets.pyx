"""Norms of vectors over weighted index sets, which may overlap."""
from libc.math cimport INFINITY, NAN, hypot, isfinite, sqrt
from libc.stdint cimport int64_t

from structsparse_ext._matrix cimport Matrix, View, as_dense, entry, index_at, start_of, value_at
from structsparse_ext._simd cimport SS_MAX_LANES, SS_ROW_BLOCK, optional, select_kernels, ss_dense, ss_kernels, ss_sets

import numpy as np

cdef const ss_kernels* simd = select_kernels()

ROW_BLOCK = SS_ROW_BLOCK

cdef enum:
    MAX_SQUARES = 1 << 20  # squared entries held at once, unless one row has more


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
        cdef ss_dense dense = as_dense(X)
        cdef int64_t squares = max(min(SS_MAX_LANES * X.d, MAX_SQUARES), X.d), i, j
        cdef double[::1] work = np.empty(max(squares + SS_MAX_LANES, 3 * min(X.n, SS_ROW_BLOCK)))
        with nogil:
            if self.moderate:
                simd.row_norms(&dense, &self.sets, p, &out[0], &work[0], work.shape[0])
            for i in range(X.n):
                if not self.moderate or out[i] != out[i]:
                    for j in range(X.d):
                        work[j] = entry(X, i, j)
                    out[i] = careful_dual_norm(&self.sets, &work[0], X.d, p)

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

    def shrink_in_turn(self, const int64_t[::1] order, const double[::1] radii, double[::1] point, double[::1] shares):
        """One sweep of block ascent on the dual of the proximal step for sum(radii[g] * norm(point[set g])).

        `point` comes in as the argument and leaves as the result. `shares`, one per member, holds what each set took.
        """
        cdef int64_t i, k
        cdef double filled
        with nogil:
            for k in range(self.sets.starts[self.sets.count]):
                point[self.sets.members[k]] -= shares[k]
            for i in range(order.shape[0]):
                shrink_set(&self.sets, order[i], radii[order[i]], 1, &point[0], &shares[0], &filled)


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

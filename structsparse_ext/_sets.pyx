"""Norms of vectors over weighted index sets, which may overlap."""
from libc.math cimport INFINITY, NAN, fabs, hypot, isfinite, sqrt
from libc.stdint cimport int64_t

from structsparse_ext._matrix cimport Matrix, View, as_dense, entry, index_at, start_of, value_at
from structsparse_ext._simd cimport SS_MAX_LANES, SS_ROW_BLOCK, optional, select_kernels, ss_dense, ss_kernels, ss_sets

import numpy as np

cdef const ss_kernels* simd = select_kernels()

ROW_BLOCK = SS_ROW_BLOCK

cdef enum:
    MAX_SQUARES = 1 << 20  # squared entries held at once, unless one row has more
    LOCAL_SWEEPS = 19

cdef double BALANCED = 1e-14  # an image this near 1 is left alone
cdef double RELAXATION = 1.7  # longer steps speed up chains of overlapping sets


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

    def balance(self, const double[::1] v, double step, double[::1] eta):
        """Coordinate descent on the weights eta behind the proximal step of the norm that is dual to max(norms(z)).

        That step is C * z, with C = sum(eta[g] * operator**2) and z = v / (C + step). Each set with a positive eta has
        the image 1 there, and no other has more. This sweeps all sets, and then some times those that were off.
        """
        cdef const ss_sets* sets = &self.sets
        cdef double[::1] totals = np.empty(self.width)  # C + step
        cdef int64_t[::1] unsettled = np.empty(sets.count, np.int64)
        cdef int64_t count = 0, g, i, _sweeps
        with nogil:
            totals[:] = step
            for g in range(sets.count):
                if eta[g]:
                    add_weight(sets, g, eta[g], &totals[0])
            for g in range(sets.count):
                unsettled[count] = g
                count += rebalance(sets, g, 1, &v[0], &totals[0], &eta[g])
            for _sweeps in range(LOCAL_SWEEPS):
                for i in range(count):
                    rebalance(sets, unsettled[i], RELAXATION, &v[0], &totals[0], &eta[unsettled[i]])


cdef inline double squared_entry(const ss_sets* sets, int64_t g, int64_t k) noexcept nogil:
    cdef double value = sets.scales[g] * sets.factors[k] if sets.factors else sets.scales[g]
    return value * value


cdef inline void add_weight(const ss_sets* sets, int64_t g, double change, double* totals) noexcept nogil:
    cdef int64_t k
    for k in range(sets.starts[g], sets.starts[g + 1]):
        totals[sets.members[k]] += change * squared_entry(sets, g, k)


cdef inline bint rebalance(
    const ss_sets* sets, int64_t g, double relaxation, const double* v, double* totals, double* eta
) noexcept nogil:
    # One Newton step on the reciprocal of the set's image, which is nearly linear in eta. Returns whether it moved.
    cdef double squares = 0, slope = 0, inverse, term, excess, change
    cdef int64_t k
    for k in range(sets.starts[g], sets.starts[g + 1]):
        inverse = 1 / totals[sets.members[k]]
        term = v[sets.members[k]] * inverse
        term *= term * squared_entry(sets, g, k)
        squares += term
        slope += term * squared_entry(sets, g, k) * inverse
    excess = sqrt(squares) - 1
    if not slope > 0 or fabs(excess) < BALANCED or (excess < 0 and eta[0] == 0):
        return False
    change = max(relaxation * excess * squares / slope, -eta[0])
    eta[0] += change
    add_weight(sets, g, change, totals)
    return True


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

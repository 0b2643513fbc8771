"""The group Lasso norm and its proximal step, for groups that hold each column once."""
from cython cimport floating
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t

from structsparse_ext._simd cimport select_kernels, ss_hash

import numpy as np

cdef const ss_partition_kernels* simd = <const ss_partition_kernels*>select_kernels().partition


cdef ss_partition partition_of(
    int64_t count, const int64_t* starts, const int64_t* members, const double* weights
) noexcept nogil:
    cdef ss_partition groups = ss_partition(count, starts[1], starts, NULL, weights, True, INFINITY, 0)
    cdef int64_t g, k
    for k in range(starts[count]):
        if members[k] != k:
            groups.members = members
            groups.size = 0
            break
    for g in range(count):
        if starts[g + 1] - starts[g] != groups.size:
            groups.size = 0
        groups.even &= weights[g] == weights[0]
        if weights[g] > 0:
            groups.lightest = min(groups.lightest, weights[g])
        if weights[g] < INFINITY:
            groups.heaviest = max(groups.heaviest, weights[g])
    return groups


cdef void find_shares(
    const double* ratios, const double* weights, int64_t count, double radius, double* shares, double* work
) noexcept nogil:
    # max(1 - t / ratios, 0), at the t >= 0 where sum(weights**2 * max(ratios - t, 0)) = radius. `work` has 2 * count.
    # Selection by random pivots finds the least ratio above t. Only differences of ratios are added up, all of them
    # positive, so a radius far below the ratios loses nothing.
    cdef double* candidates = work
    cdef double* squares = work + count
    cdef double least = INFINITY, reached = 0, slope = 0  # the sum at t = least, and how fast it grows below that
    cdef double pivot, total, steeper, side, ratio
    cdef uint64_t state = 0
    cdef int64_t left = 0, kept, g
    for g in range(count):
        candidates[left] = ratios[g]
        squares[left] = weights[g] * weights[g]
        left += ratios[g] > 0
    while left:
        state += 1
        pivot = candidates[ss_hash(0, state) % <uint64_t>left]
        total = reached + slope * (least - pivot) if slope else 0
        steeper = slope
        for g in range(left):
            total += squares[g] * max(candidates[g] - pivot, 0)
            steeper += squares[g] * (candidates[g] >= pivot)
        side = 1
        if total <= radius:
            least, reached, slope, side = pivot, total, steeper, -1
        kept = 0
        for g in range(left):
            ratio = candidates[g]
            candidates[kept] = ratio
            squares[kept] = squares[g]
            kept += side * ratio > side * pivot
        left = kept
    cdef double below = (radius - reached) / slope
    for g in range(count):
        shares[g] = min((ratios[g] - least + below) / ratios[g], 1) if ratios[g] >= least else 0


def shares_within(const double[:, ::1] ratios, const double[::1] weights, const double[::1] radii):
    """`find_shares` for each row."""
    cdef int64_t count = weights.shape[0], i
    assert ratios.shape[0] == radii.shape[0] and ratios.shape[1] == count
    cdef double[:, ::1] shares = np.empty((radii.shape[0], count))
    cdef double[::1] work = np.empty(2 * count)
    with nogil:
        for i in range(radii.shape[0]):
            find_shares(&ratios[i, 0], &weights[0], count, radii[i], &shares[i, 0], &work[0])
    return shares.base


cdef class Partition:
    """Group g is members[starts[g]:starts[g + 1]], and the members are a permutation of the columns."""

    cdef ss_partition groups
    cdef int64_t width
    cdef object owner

    def __init__(self, const int64_t[::1] starts, const int64_t[::1] members, const double[::1] weights):
        self.owner = (starts, members, weights)
        self.width = members.shape[0]
        self.groups = partition_of(weights.shape[0], &starts[0], &members[0], &weights[0])

    def norms(self, const floating[:, ::1] rows):
        """Each row's sum(weights * lengths); NaN unless the row is finite."""
        assert rows.shape[1] == self.width
        result = np.empty(rows.shape[0])
        cdef double[::1] out = result
        cdef int64_t i
        with nogil:
            for i in range(rows.shape[0]):
                out[i] = simd.norm(&self.groups, &rows[i, 0], floating is float)
        return result

    def lengths(self, const double[:, ::1] rows):
        """The l2 norm of each group in each row."""
        assert rows.shape[1] == self.width
        result = np.empty((rows.shape[0], self.groups.count))
        cdef double[:, ::1] out = result
        cdef int64_t i
        with nogil:
            for i in range(rows.shape[0]):
                simd.lengths(&self.groups, &rows[i, 0], False, &out[i, 0])
        return result

    def shrink(self, const floating[:, ::1] rows, double step, floating[:, ::1] out):
        """The proximal step of each row, into `out`, which may be `rows`. False if it met NaN or infinity."""
        assert rows.shape[1] == out.shape[1] == self.width and rows.shape[0] == out.shape[0]
        cdef bint finite = True
        cdef int64_t i
        with nogil:
            for i in range(rows.shape[0]):
                finite = finite and simd.shrink(&self.groups, &rows[i, 0], floating is float, step, &out[i, 0])
        return finite

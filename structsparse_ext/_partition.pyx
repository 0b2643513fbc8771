"""The group Lasso norm and its proximal step, for groups that hold each column once."""
from cython cimport floating
from libc.stdint cimport int64_t

from structsparse_ext._simd cimport select_kernels

import numpy as np


cdef extern from "partition/table.h" nogil:
    ctypedef struct ss_partition:
        int64_t count, size
        const int64_t* starts
        const int64_t* members
        const double* weights
        int even
        double lightest, heaviest

    ctypedef struct ss_partition_kernels:
        double (*norm)(const ss_partition*, const void*, int) noexcept nogil
        void (*lengths)(const ss_partition*, const void*, int, double*) noexcept nogil
        int (*shrink)(const ss_partition*, const void*, int, double, void*) noexcept nogil


cdef const ss_partition_kernels* simd = <const ss_partition_kernels*>select_kernels().partition


cdef class Partition:
    """Group g is members[starts[g]:starts[g + 1]], and the members are a permutation of the columns."""

    cdef ss_partition groups
    cdef int64_t width
    cdef object owner

    def __init__(self, const int64_t[::1] starts, const int64_t[::1] members, const double[::1] weights):
        self.owner = (starts, members, weights)
        self.width = members.shape[0]
        sizes = np.diff(starts)
        values = np.asarray(weights)
        ordered = (np.diff(members) > 0).all()
        self.groups.count = weights.shape[0]
        self.groups.size = sizes[0] if ordered and sizes.min() == sizes.max() else 0
        self.groups.starts = &starts[0]
        self.groups.members = NULL
        if not ordered:
            self.groups.members = &members[0]
        self.groups.weights = &weights[0]
        self.groups.even = values.min() == values.max()
        self.groups.lightest = values.min(where=values > 0, initial=np.inf)
        self.groups.heaviest = values.max(where=values < np.inf, initial=0)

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

from libc.stdint cimport int64_t

from structsparse_ext._simd cimport ss_sets


cdef class Iterate:
    cdef ss_sets sets
    cdef object owner
    cdef const double[::1] weights
    cdef const int64_t[::1] turn
    cdef double[::1] x, coef, gradient, scores, earlier_scores, sizes, step
    cdef double[:, ::1] history
    cdef char[::1] exact, marked
    cdef int64_t[::1] working, positions, used
    cdef readonly int64_t group_count, member_count, column_count
    cdef readonly double norm, squares

from libc.stdint cimport int64_t, uintptr_t

from structsparse_ext._simd cimport Run


cdef enum:
    LOOKAHEAD = 10  # valid columns that must follow those of a product; it prefetches them


cdef struct Column:
    Run values
    Run rows  # NULL if dense
    int64_t count


cdef class Columns:
    cdef int64_t n
    cdef bint dense, single, wide
    cdef uintptr_t[:, ::1] table
    cdef list owners

    cdef Column at(self, int64_t j) noexcept nogil
    cdef void dots(self, const Column* columns, int64_t count, const double* vector, double* out) noexcept nogil
    cdef void add(self, const Column* columns, int64_t count, const double* coefs, const double* weights,
                  double* out) noexcept nogil

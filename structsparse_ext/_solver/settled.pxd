cimport cython
from libc.stdint cimport int64_t

from structsparse_ext._solver.design cimport Design


@cython.final
cdef class SettledDesign(Design):
    cdef Design swept, passed
    cdef bint is_settled
    cdef int64_t* every  # column
    cdef const int64_t* barred
    cdef int64_t barred_count
    cdef double* vectors  # scratch: SS_VECTORS of them, for `correlate_all`
    cdef double* spare  # scratch per column

    cdef int settle(self) except -1 nogil
    cdef void bar(self, const int64_t* columns, int64_t count) noexcept nogil
    cdef void mask(self, double* by_column) noexcept nogil
    cdef int correlate_all(self, int64_t number, double** outs) except -1 nogil

cimport cython
from libc.stdint cimport int8_t, int64_t

from structsparse_ext._solver.kernels cimport Runs
from structsparse_ext._solver.runtime cimport Arena, Team


@cython.final
cdef class Sketch:
    cdef Team team
    cdef Arena arena
    cdef int64_t n, d, width
    cdef Runs source
    cdef bint by_rows, in_place
    cdef const double* means
    cdef int8_t* entries
    cdef double* steps
    cdef double* uncertainty
    cdef float* vector
    cdef double* products

    cdef int build(self, Runs source, bint by_rows, const double* scale) except -1 nogil
    cdef double estimate(self, const double* vector, double* out) except -1 nogil
    cdef int borrow_bytes(self, const double* scale) except -1 nogil
    cdef void build_from(self, int64_t first) noexcept nogil
    cdef void multiply_from(self, int64_t first) noexcept nogil

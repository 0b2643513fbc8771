cimport cython
from libc.stdint cimport int64_t

from structsparse_ext._solver.runtime cimport Arena


@cython.final
cdef class Cholesky:
    cdef Arena arena
    cdef int64_t size, holes, stride
    cdef double* upper  # rows of `stride`
    cdef double* inverses  # of the diagonal, with 0 for a hole
    cdef double* pending  # SS_VECTORS rows of `stride`, for `append`
    cdef double* negated  # scratch of the same shape

    cdef int reserve(self, int64_t capacity) except -1 nogil
    cdef void clear(self) noexcept nogil
    cdef bint append(self, int64_t count, const double* min_pivots) noexcept nogil
    cdef void remove(self, int64_t index) noexcept nogil
    cdef void close_holes(self) noexcept nogil
    cdef void substitute(self, double** rights, int64_t count) noexcept nogil
    cdef double solve(self, double* right) noexcept nogil

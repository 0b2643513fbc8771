cimport cython
from libc.stdint cimport int64_t

from structsparse_ext._solver.design cimport Design
from structsparse_ext._solver.loss cimport Loss, Point
from structsparse_ext._solver.runtime cimport Arena

cdef enum:
    MAX_KEPT = 1400  # columns; the matrix and its factor then take about 35 MB


@cython.final
cdef class KeptHessian:
    cdef Design design
    cdef Loss loss, twin  # a coupled loss stays prepared at the kept point in its twin
    cdef Arena arena, matrix_arena
    cdef int64_t capacity, count, stride
    cdef int64_t version  # counts the points at which it has been kept; 0 before the first
    cdef int64_t* slots  # per column: one more than its row of `matrix`, or 0
    cdef int64_t* columns  # per row of `matrix`
    cdef double* matrix  # rows of `stride`
    cdef double* means  # per column, under the curvature
    cdef double* scores  # per row of the design, with the next: where it is kept
    cdef double* curvature
    cdef double mass  # the sum of the curvature
    cdef double* products  # scratch, with the next
    cdef double* vectors

    cdef int move_to(self, const Point* point) except -1 nogil
    cdef void forget(self) noexcept nogil
    cdef int64_t missing(self, const int64_t* columns, int64_t count) noexcept nogil
    cdef int keep(self, const int64_t* columns, int64_t count) except -1 nogil
    cdef int reserve(self, int64_t count, int64_t filled) except -1 nogil
    cdef int fill_by_products(self, int64_t first) except -1 nogil
    cdef void curve(self, const double* change, double* out) noexcept nogil
    cdef bint is_near(self, const Point* point) noexcept nogil
    cdef double least_ratio(self, const Point* point) noexcept nogil
    cdef inline double* row(self, int64_t column) noexcept nogil


cdef double fill_time(Design design, Loss loss, int64_t first, int64_t count) noexcept nogil

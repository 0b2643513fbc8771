cimport cython
from libc.stdint cimport int64_t

from structsparse_ext._solver.iterate cimport Iterate
from structsparse_ext._solver.loss cimport Point


@cython.final
cdef class SparseRows:
    cdef object pointers, indices, values
    cdef int64_t* pointer
    cdef int64_t* place
    cdef double* value
    cdef int64_t count, capacity

    cdef int grow(self, int64_t capacity) except -1
    cdef int add(self, Iterate iterate) except -1 nogil
    cdef tuple arrays(self)


@cython.final
cdef class Records:
    cdef SparseRows latents
    cdef object table
    cdef double* row
    cdef int64_t outputs

    cdef int add(
        self, Iterate iterate, const Point* point, double gap, double dual_scale, int64_t n_iter
    ) except -1 nogil
    cdef tuple arrays(self)

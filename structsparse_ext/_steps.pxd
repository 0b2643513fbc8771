from libc.stdint cimport int64_t


cdef class Step:
    cdef readonly int64_t size  # the variables in focus
    cdef readonly int64_t width  # the columns in focus
    cdef readonly bint narrows  # `focus` can leave columns out; the variables are then the coefficients

    cdef int apply(self, double* x, double radius, double accuracy) except -1 nogil
    cdef double norm(self, const double* x) except? -1 nogil
    cdef double dual_norm(self, const double* z, const double* x, double alpha) except? -1 nogil
    cdef int to_coef(self, const double* x, double* coef) except -1 nogil
    cdef int from_gradient(self, const double* z, double* slopes) except -1 nogil

cimport cython
from libc.stdint cimport int64_t

from structsparse_ext._solver.runtime cimport Arena

cdef enum:
    MEMORY = 8  # iterates that are combined


cdef struct State:
    # A point of the quadratic model.
    double* x  # per member of the working set
    float* image  # per row: weights * (cached columns @ (x - x0))
    float* coupling  # per row: what the rest of a Hessian that is not diagonal adds to the image


@cython.final
cdef class Anderson:
    cdef Arena arena
    cdef int64_t size, length, count
    cdef double* steps[MEMORY]
    cdef double* points[MEMORY]
    cdef float* images[MEMORY]
    cdef int64_t slots[MEMORY]
    cdef double gram[MEMORY][MEMORY]

    cdef void restart(self, int64_t size) noexcept nogil
    cdef double* next_step(self) noexcept nogil
    cdef bint propose(self, const State* state, State* out) noexcept nogil
    cdef bint solve_for_mix(self, int64_t held, double* mix) noexcept nogil

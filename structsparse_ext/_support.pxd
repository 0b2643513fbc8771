# What routines need that run without the GIL and in their caller's memory.
from libc.math cimport frexp, ldexp
from libc.stdint cimport int64_t, uintptr_t

from structsparse_ext._solver.cancel cimport Watch

cdef enum:
    CACHE_LINE = 64
    WORK_BETWEEN_POLLS = 1 << 24  # entries


cdef struct Block:
    # Memory that is handed out in pieces. A block that starts at 0 only measures how much they need.
    uintptr_t start
    int64_t used


cdef inline void* take(Block* block, int64_t size) noexcept nogil:
    # Each piece starts a cache line. `used` includes the line that aligning the block may cost.
    cdef uintptr_t aligned = (block.start + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE
    cdef int64_t offset = max(block.used - CACHE_LINE, 0)
    block.used = offset + (size + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE + CACHE_LINE
    return <void*>(aligned + offset)


cdef inline double* take_doubles(Block* block, int64_t count) noexcept nogil:
    return <double*>take(block, count * sizeof(double))


cdef inline int64_t* take_indices(Block* block, int64_t count) noexcept nogil:
    return <int64_t*>take(block, count * sizeof(int64_t))


cdef struct Pace:
    # A callback that may stop long work, and the work since it was last asked.
    Watch watch
    int64_t work
    bint stopped


cdef inline bint is_stopped(Pace* pace, int64_t work) noexcept nogil:
    pace.work += work
    if pace.work >= WORK_BETWEEN_POLLS and pace.watch.cancel != NULL and not pace.stopped:
        pace.work = 0
        pace.stopped = pace.watch.cancel(pace.watch.context) != 0
    return pace.stopped


cdef inline double largest_of(const double* values, int64_t count) noexcept nogil:
    cdef double top = values[0]
    cdef int64_t k
    for k in range(1, count):
        top = max(top, values[k])
    return top


cdef inline double reciprocal_power_of_two(double size) noexcept nogil:
    # About 1 / size, and exact to multiply by; 1 for a size of 0.
    cdef int exponent = 0
    frexp(size, &exponent)
    return ldexp(1, -min(max(exponent, -1022), 1022))

# Two passes over the rows' weights.

cdef void invert(const float* values, int64_t count, float* out) noexcept nogil:
    # Rows of no weight have no image either, so any finite number will do for them.
    cdef float least = 1e-30, one = 1
    cdef int64_t i
    for i in range(count):
        out[i] = one / (values[i] + least)


cdef double distance(const double* a, const double* b, int64_t count) noexcept nogil:
    cdef double even = 0, odd = 0
    cdef int64_t i
    for i in range(0, count - 1, 2):
        even += fabs(a[i] - b[i])
        odd += fabs(a[i + 1] - b[i + 1])
    return even + odd

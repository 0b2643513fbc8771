# What the losses' `rebind` methods share.

cdef double MODERATE = 1e50  # nothing overflows for a y whose size is within this factor of 1


cdef inline bint is_moderate(double size) noexcept nogil:
    return size == 0 or 1 / MODERATE < size < MODERATE


cdef inline double reciprocal_power_of_two(double size) noexcept nogil:
    cdef int exponent
    frexp(size, &exponent)
    return ldexp(1, -exponent)


cdef void subtract_offset(Loss loss, const double* y, const double* offset, double* out) noexcept nogil:
    # Rows of no weight get another row's value, so that they do not set the scale.
    cdef int64_t first = 0, row, i
    while loss.weights[first] == 0:
        first += 1
    for i in range(loss.n):
        row = i if loss.weights[i] else first
        out[i] = y[row] - offset[row] if offset else y[row]


cdef bint fill_signs(Loss loss, const double* y, double* signs) noexcept nogil:
    # Returns whether y has just two labels, and both have weight.
    cdef double low = y[0], high = y[0]
    cdef bint has_low = False, has_high = False, has_other = False
    cdef int64_t i
    for i in range(loss.n):
        low = min(low, y[i])
        high = max(high, y[i])
    for i in range(loss.n):
        signs[i] = 2 * (y[i] == high) - 1
        has_low |= (y[i] == low) & (loss.weights[i] > 0)
        has_high |= (y[i] == high) & (loss.weights[i] > 0)
        has_other |= (y[i] != low) & (y[i] != high)
    return low < high and has_low and has_high and not has_other


cdef int compare_first(const void* a, const void* b) noexcept nogil:
    return ((<const double*>a)[0] > (<const double*>b)[0]) - ((<const double*>a)[0] < (<const double*>b)[0])


cdef double weighted_median(double* pairs, int64_t count) noexcept nogil:
    # Of values that are each followed by a weight. The weights sum to 1, and the pairs are reordered.
    cdef double total = 0
    cdef int64_t i = 0
    qsort(pairs, count, 2 * sizeof(double), compare_first)
    for i in range(count):
        total += pairs[2 * i + 1]
        if total >= 0.5 - 1e-9:
            break
    return pairs[2 * i]

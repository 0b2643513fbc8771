# The sizes and the spreads of columns. On a small problem, each call of NumPy would cost more than all of one of these.

cdef double VARIANCE_NOISE = 1e-14  # of the mean square about the shift
SPREAD_NOISE = 1e-15  # of the mean
cdef double MIN_SPREAD = 1e-300
cdef int MAX_EXPONENT = 1022


def peak(array):
    """abs(array).max(), of contiguous float64 entries in any shape: 0 if there are none, and infinity for a NaN."""
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_ANY_CONTIGUOUS)
    cdef Sums sums = sums_of(solver_kernels(), <const double*>buffer.buf, buffer.len // sizeof(double))
    PyBuffer_Release(&buffer)
    return sums.peak if sums.absolute == sums.absolute else INFINITY


def spreads(const double[:, ::1] moments, const double[::1] shift, const double[::1] scale, double weight, bint center,
            const double[::1] vector):
    """From `Matrix.moments` under weights of this sum: the means, or else zeros; the spreads about those; the
    vector's products with the centred columns times `scale`; and whether each spread is more than rounding.
    """
    result = np.empty((3, shift.shape[0]))
    is_live = np.empty(shift.shape[0], np.bool_)
    cdef double[:, ::1] out = result
    cdef char* live = <char*>address(is_live)
    cdef double noise = SPREAD_NOISE, mean, square, variance
    cdef double vector_sum = sums_of(solver_kernels(), &vector[0], vector.shape[0]).total
    cdef int64_t j
    for j in range(shift.shape[0]):
        mean = moments[0, j] / weight if center else 0
        square = moments[1, j] / weight
        variance = square - mean * mean
        out[0, j] = shift[j] + mean / scale[j]
        out[1, j] = sqrt(variance) / scale[j] if variance > VARIANCE_NOISE * square else 0
        out[2, j] = moments[2, j] - mean * vector_sum
        live[j] = out[1, j] > max(noise * fabs(out[0, j]), MIN_SPREAD)
    return result[0], result[1], result[2], is_live


def outside(const double[::1] values, double low, double high):
    """The places of the values that are not strictly between these two."""
    result = np.empty(values.shape[0], np.int64)
    cdef int64_t* places = <int64_t*>address(result)
    cdef int64_t j, count = 0
    for j in range(values.shape[0]):
        places[count] = j
        count += not low < values[j] < high
    return result[:count]


cdef int64_t move_ahead(double* values, int64_t first, int64_t stop, double pivot, bint or_equal) noexcept nogil:
    # Puts those below the pivot first, and returns where they end. A branch here could not be predicted.
    cdef double value
    cdef int64_t i
    for i in range(first, stop):
        value = values[i]
        values[i] = values[first]
        values[first] = value
        first += (value < pivot) | (or_equal & (value == pivot))
    return first


cdef double quantile(double* values, int64_t count, double share) noexcept nogil:
    # Of finite values, which Hoare's selection reorders. It interpolates as NumPy does by default.
    cdef double position = share * (count - 1), pivot, above = INFINITY
    cdef int64_t rank = <int64_t>position, first = 0, stop = count, end, i
    while stop - first > 1:
        pivot = values[(first + stop) // 2]
        end = move_ahead(values, first, stop, pivot, False)
        if end == first:
            end = move_ahead(values, first, stop, pivot, True)
            if rank < end or end == first:
                break
        if rank < end:
            stop = end
        else:
            first = end
    if position == rank:
        return values[rank]
    for i in range(rank + 1, count):
        above = min(above, values[i])
    return values[rank] + (position - rank) * (above - values[rank])


def quartiles(const double[:, :] block):
    """The lower and the upper one of each column, for a few rows of finite values."""
    result = np.empty((2, block.shape[1]))
    cdef double[:, ::1] out = result
    cdef double[::1] column = np.empty(block.shape[0])
    cdef int64_t i, j
    with nogil:
        for j in range(block.shape[1]):
            for i in range(block.shape[0]):
                column[i] = block[i, j]
            out[0, j] = quantile(&column[0], block.shape[0], 0.25)
            out[1, j] = quantile(&column[0], block.shape[0], 0.75)
    return result


cdef inline double reciprocal_power_of_two(double size) noexcept nogil:
    cdef int exponent
    frexp(size, &exponent)
    return ldexp(1, -min(max(exponent, -MAX_EXPONENT), MAX_EXPONENT))


def normalized(y, const double[::1] weights, bint center):
    """(y - origin) * unit as (outputs, rows), the origin of each output, and the unit.

    The unit is a power of two that brings the largest entry near 1. The origin is the weighted mean, or else 0.
    """
    cdef const double[:, ::1] values = y
    cdef int64_t n = values.shape[0], i, k
    result, origins = np.empty((values.shape[1], n)), np.zeros(values.shape[1])
    cdef double[:, ::1] out = result
    cdef double* origin = <double*>address(origins)
    cdef double norming = reciprocal_power_of_two(peak(y)), first, unit  # after which no difference overflows
    for k in range(out.shape[0]):
        first = values[0, k] * norming if center else 0
        for i in range(n):
            out[k, i] = values[i, k] * norming - first
        if center:
            origin[k] = first + solver_kernels().dot(&weights[0], &out[k, 0], n)
            for i in range(n):
                out[k, i] = values[i, k] * norming - origin[k]
            origin[k] /= norming
    unit = min(norming * reciprocal_power_of_two(peak(result)), ldexp(1, MAX_EXPONENT))
    for k in range(out.shape[0]):
        for i in range(n):
            out[k, i] *= unit / norming
    return result, origins, unit

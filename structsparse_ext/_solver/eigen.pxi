# The eigenvectors of a small block, without the GIL: Householder's reduction, then shifted QR steps.

cdef enum:
    MAX_SMALL = 32  # columns; LAPACK is the faster on more
    STEPS_PER_EIGENVALUE = 30  # two or three are usual

cdef double NEGLIGIBLE = 1e-16  # beside the diagonal; its square is so beside the trace


cdef void factor_small(double* block, int64_t size, double* values, double* vectors) noexcept nogil:
    # The block is overwritten, and `vectors` gets the eigenvectors as rows.
    cdef double beside[MAX_SMALL]
    cdef double trace = 0, largest = 0
    cdef int64_t last = size - 1, first, k, _steps
    memset(vectors, 0, size * size * sizeof(double))
    for k in range(size):
        trace += block[k * size + k]
        vectors[k * size + k] = 1
    for k in range(size * size):
        block[k] /= trace
    for k in range(size):
        beside[k] = reflect(block, size, k, vectors) if k < last else 0
        values[k] = block[k * size + k]
    for _steps in range(STEPS_PER_EIGENVALUE * size):
        while last and is_split(values, beside, last - 1):
            last -= 1
        if not last:
            break
        first = last - 1
        while first and not is_split(values, beside, first - 1):
            first -= 1
        chase_bulge(values, beside, first, last, vectors, size)
    for k in range(size):
        largest = max(largest, values[k])
    for k in range(size):
        values[k] = trace * max(values[k], EIGENVALUE_NOISE * largest)


cdef double reflect(double* block, int64_t size, int64_t row, double* vectors) noexcept nogil:
    # Leaves this row only one entry beyond its diagonal, and returns that. The later rows are transformed to match.
    cdef int64_t count = size - row - 1, i, j
    cdef double* normal = block + row * size + row + 1
    cdef double* rest = normal + size
    cdef double* rows = vectors + (row + 1) * size
    cdef double image[MAX_SMALL]
    cdef double tail = short_dot(normal + 1, normal + 1, count - 1), entry, factor, along
    if tail < NEGLIGIBLE ** 4:
        return normal[0]
    entry = -copysign(sqrt(normal[0] * normal[0] + tail), normal[0])
    normal[0] -= entry
    factor = 2 / (normal[0] * normal[0] + tail)
    for i in range(count):
        image[i] = factor * short_dot(rest + i * size, normal, count)
    along = factor / 2 * short_dot(image, normal, count)
    for i in range(count):
        image[i] -= along * normal[i]
    for i in range(count):
        for j in range(count):
            rest[i * size + j] -= normal[i] * image[j] + image[i] * normal[j]
    simd.expand(rows, count, size, normal, image)
    for i in range(count):
        along = factor * normal[i]
        for j in range(size):
            rows[i * size + j] -= along * image[j]
    return entry


cdef inline bint is_split(const double* diagonal, const double* beside, int64_t k) noexcept nogil:
    return fabs(beside[k]) <= NEGLIGIBLE * (fabs(diagonal[k]) + fabs(diagonal[k + 1]) + NEGLIGIBLE)


cdef void chase_bulge(double* diagonal, double* beside, int64_t first, int64_t last, double* vectors,
                      int64_t size) noexcept nogil:
    # One implicit QR step with Wilkinson's shift, on the rows from `first` to `last`.
    cdef double half = (diagonal[last - 1] - diagonal[last]) / 2, square = beside[last - 1] * beside[last - 1]
    cdef double shift = diagonal[last] - square / (half + copysign(sqrt(half * half + square), half))
    cdef double pivot = diagonal[first] - shift, bulge = beside[first], length, cosine, sine, difference, moved
    cdef int64_t k
    for k in range(first, last):
        length = sqrt(pivot * pivot + bulge * bulge)
        if length < TINY:
            return
        cosine = pivot / length
        sine = bulge / length
        if k > first:
            beside[k - 1] = length
        difference = sine * (diagonal[k + 1] - diagonal[k]) + 2 * cosine * beside[k]
        moved = sine * difference
        diagonal[k] += moved
        diagonal[k + 1] -= moved
        pivot = beside[k] = cosine * difference - beside[k]
        if k + 1 < last:
            bulge = sine * beside[k + 1]
            beside[k + 1] *= cosine
        simd.rotate(vectors + k * size, vectors + (k + 1) * size, size, cosine, sine)

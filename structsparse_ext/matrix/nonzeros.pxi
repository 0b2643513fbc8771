# Passes over the rows of a CSR matrix of coefficients, which need no temporaries. A row may hold several outputs, one
# after another, so that its place k * width + j is column j in output k.


def scale_entries(const int64_t[::1] indices, double[::1] values, const double[::1] factors):
    """values *= factors[indices]"""
    cdef int64_t k
    for k in range(indices.shape[0]):
        values[k] *= factors[indices[k]]


cdef inline int64_t output_of(int64_t place, int64_t width, int64_t last) noexcept nogil:
    # Neighbouring places mostly share their output, which saves a division.
    return last if 0 <= place - last * width < width else place // width


def row_dots(const int64_t[::1] pointers, const int64_t[::1] indices, const double[::1] values,
             const double[::1] vector, int64_t width, int64_t outputs):
    """Each output's product with the first `width` entries of a vector, as (rows, outputs)."""
    result = np.zeros((pointers.shape[0] - 1, outputs))
    cdef double[:, ::1] out = result
    cdef int64_t row, k, output = 0
    for row in range(out.shape[0]):
        for k in range(pointers[row], pointers[row + 1]):
            output = output_of(indices[k], width, output)
            out[row, output] += values[k] * vector[indices[k] - output * width]
    return result


def used_columns(const int64_t[::1] indices, int64_t width):
    """Those that any row has in any output, in order."""
    result = np.zeros(width, np.int8)
    cdef char[::1] is_used = result
    cdef int64_t k, output = 0
    for k in range(indices.shape[0]):
        output = output_of(indices[k], width, output)
        is_used[indices[k] - output * width] = True
    return result.nonzero()[0].astype(np.int64, copy=False)


def dense_rows(const int64_t[::1] pointers, const int64_t[::1] indices, const double[::1] values,
               const int64_t[::1] columns, int64_t width, int64_t outputs):
    """As (rows * outputs, columns), where `columns` include all that are used."""
    result = np.zeros(((pointers.shape[0] - 1) * outputs, columns.shape[0]))
    cdef double[:, ::1] out = result
    cdef int64_t[::1] places = np.empty(width, np.int64)
    cdef int64_t row, k, output = 0
    for k in range(columns.shape[0]):
        places[columns[k]] = k
    for row in range(pointers.shape[0] - 1):
        for k in range(pointers[row], pointers[row + 1]):
            output = output_of(indices[k], width, output)
            out[row * outputs + output, places[indices[k] - output * width]] = values[k]
    return result


def block_products(const int64_t[::1] pointers, const int64_t[::1] indices, const double[::1] values,
                   const int64_t[::1] starts, const int64_t[::1] firsts, const double[::1] factors, int64_t outputs):
    """The rows times a block-diagonal matrix. Here a place is j * outputs + k, and may be repeated in the result.

    Row j of the matrix has factors[starts[j]:starts[j + 1]] in the columns from firsts[j] on.
    """
    cdef int64_t row, k, j, at, place, count = 0
    for k in range(indices.shape[0]):
        j = indices[k] // outputs
        count += starts[j + 1] - starts[j]
    arrays = np.zeros(pointers.shape[0], np.int64), np.empty(count, np.int64), np.empty(count)
    cdef int64_t[::1] ends = arrays[0], places = arrays[1]
    cdef double[::1] products = arrays[2]
    count = 0
    for row in range(pointers.shape[0] - 1):
        for k in range(pointers[row], pointers[row + 1]):
            j = indices[k] // outputs
            place = indices[k] + (firsts[j] - j) * outputs
            for at in range(starts[j], starts[j + 1]):
                places[count] = place
                products[count] = values[k] * factors[at]
                place += outputs
                count += 1
        ends[row + 1] = count
    return arrays


def summed_rows(const int64_t[::1] pointers, const int64_t[::1] indices, const double[::1] values, int64_t size):
    """With each row's places in order, the values at a repeated place added up, and no zeros."""
    arrays = np.zeros(pointers.shape[0], np.int64), np.empty(values.shape[0], np.int64), np.empty(values.shape[0])
    cdef int64_t[::1] ends = arrays[0], places = arrays[1]
    cdef double[::1] totals = arrays[2], dense = np.zeros(size)
    cdef uint64_t[::1] marks = np.zeros(size // 64 + 1, np.uint64)  # a bit for each place
    cdef uint64_t bits
    cdef int64_t row, k, word, place, count = 0
    for row in range(pointers.shape[0] - 1):
        for k in range(pointers[row], pointers[row + 1]):
            dense[indices[k]] += values[k]
            marks[indices[k] >> 6] |= (<uint64_t>1) << (indices[k] & 63)
        for word in range(marks.shape[0]):
            bits = marks[word]
            marks[word] = 0
            place = 64 * word
            while bits:
                if bits & 1:
                    places[count] = place
                    totals[count] = dense[place]
                    count += dense[place] != 0
                    dense[place] = 0
                bits >>= 1
                place += 1
        ends[row + 1] = count
    if count == values.shape[0]:
        return arrays
    return arrays[0], arrays[1][:count].copy(), arrays[2][:count].copy()

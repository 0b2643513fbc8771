# Quadratic forms in signs. A form is a symmetric matrix, of which only the part below the diagonal is read.

cdef double MIN_TANGENT = 1e-9
cdef double MIN_SQUARED_STRETCH = 0.05

cdef enum:
    TABLE_SIGNS = 8  # the patterns of so many signs are evaluated together


cdef double sum_out(double* form, int64_t n, int64_t keep, const double* stretches, double* slopes,
                    double* size) noexcept nogil:
    # Averages over the signs from the last down to `keep`, and returns the constant that this leaves in the exponent.
    # `size` grows by at least the absolute values of all that is added to the constant or to the form.
    cdef double constant = 0, square, spread, tangent, slope
    cdef double* row
    cdef int64_t k, i
    for k in range(n - 1, keep - 1, -1):
        row = form + k * n
        square = 4 * simd.dot(row, row, k)
        spread = 0
        for i in range(k):
            spread += 2 * fabs(row[i])
        tangent = sqrt(square) * stretches[k] + MIN_TANGENT
        slopes[k] = slope = tanh(tangent) / (2 * tangent)
        constant += tangent + log1p(exp(-2 * tangent)) - log(2) + slope * (square - tangent * tangent)
        size[0] += slope * spread * spread + 2 * tangent + 2
        for i in range(1, k):
            simd.add_multiple(form + i * n, 4 * slope * row[i], row, i)
    return constant


def eliminate(const double[:, :, ::1] grams, const double[:, ::1] shared, double rate, const double[:, ::1] stretches,
              int64_t keep):
    """For each Gram matrix K, a constant v and a form B on the first `keep` signs f; and the tangents' slopes.

    Given f, the mean of exp(rate * (e K e - e Q e + f Q f)) is at most exp(v + f B f), where Q is the form `shared`.
    v also covers the rounding here and in `mean_root`. A later row of B stays as it was when its sign was summed out.
    """
    cdef int64_t m = grams.shape[0], n = grams.shape[1], g, i, j
    result = np.empty(m), np.empty((m, n, n)), np.zeros((m, n))
    cdef double[::1] constants = result[0]
    cdef double[:, :, ::1] forms = result[1]
    cdef double[:, ::1] slopes = result[2]
    cdef double trace, size
    with nogil:
        for g in range(m):
            trace = size = 0
            for i in range(n):
                trace += rate * grams[g, i, i]
                for j in range(i):
                    forms[g, i, j] = rate * (grams[g, i, j] - (0 if i < keep else shared[i, j]))
                    size += 2 * fabs(forms[g, i, j])
            size += trace + m
            constants[g] = trace + sum_out(&forms[g, 0, 0], n, keep, &stretches[g, 0], &slopes[g, 0], &size)
            constants[g] += 16 * (n + keep * keep + 8) * ROUNDOFF * size
    return result


def correlate(double[:, :, ::1] forms, const double[:, ::1] slopes):
    """Overwrites the forms that `eliminate` left, down to one sign, with the derivatives of its constants.

    Those act as the signs' correlations. It returns the stretches that would be best for them.
    """
    cdef int64_t m = forms.shape[0], n = forms.shape[1], g, k, i
    result = np.ones((m, n))
    cdef double[:, ::1] stretches = result
    cdef double[::1] image = np.empty(n)
    cdef double* row
    cdef double ratio
    with nogil:
        for g in range(m):
            forms[g, 0, 0] = 1
            for k in range(1, n):
                row = &forms[g, k, 0]
                for i in range(k):
                    image[i] = simd.dot(&forms[g, i, 0], row, k)
                ratio = simd.dot(&image[0], row, k) / (simd.dot(row, row, k) + 1e-300)
                stretches[g, k] = sqrt(min(max(ratio, MIN_SQUARED_STRETCH), k))
                for i in range(k):
                    forms[g, i, k] = row[i] = 4 * slopes[g, k] * image[i]
                row[k] = 1
    return result


cdef void tabulate(double first, const double* fields, int64_t count, double* out) noexcept nogil:
    # out[pattern] = first + signs @ fields, where a set bit of the pattern stands for the sign -1.
    cdef int64_t j, at, half
    out[0] = first
    for j in range(count):
        half = <int64_t>1 << j
        for at in range(half):
            out[half + at] = out[at] - fields[j]
        for at in range(half):
            out[at] += fields[j]


def mean_root(const double[::1] constants, const double[:, :, ::1] forms, int64_t keep, double rate):
    """The mean of sqrt(logsumexp(v + f B f) / rate) over the first `keep` signs f. The last of them can stay at 1."""
    cdef int64_t m = forms.shape[0], low = min(keep - 1, TABLE_SIGNS), width = 1 << low, g, i, j, at, pattern
    cdef double[:, ::1] within = np.zeros((m, width)), exponents = np.empty((m, width))
    cdef double[::1] fields = np.empty(keep), signs = np.ones(keep), peaks = np.empty(width), sums = np.empty(width)
    cdef double total = 0, constant
    cdef double* row
    # The terms among the low signs are tabulated once, a sign at a time.
    for g in range(m):
        for i in range(1, low):
            tabulate(0, &forms[g, i, 0], i, &sums[0])
            for at in range(1 << i):
                within[g, (1 << i) + at] = within[g, at] - 2 * sums[at]
                within[g, at] += 2 * sums[at]
    for pattern in range(1 << (keep - 1 - low)):
        PyErr_CheckSignals()
        with nogil:
            for i in range(low, keep - 1):
                signs[i] = 1 - 2 * (pattern >> (i - low) & 1)
            for g in range(m):
                constant = constants[g]
                for j in range(low):
                    fields[j] = 0
                for i in range(low, keep):
                    constant += 2 * signs[i] * short_dot(&forms[g, i, low], &signs[low], i - low)
                    for j in range(low):
                        fields[j] += 2 * signs[i] * forms[g, i, j]
                row = &exponents[g, 0]
                tabulate(constant, &fields[0], low, row)
                simd.add_multiple(row, 1, &within[g, 0], width)
                for at in range(width):
                    peaks[at] = max(peaks[at], row[at]) if g else row[at]
            sums[:] = 0
            for g in range(m):
                row = &exponents[g, 0]
                simd.add_multiple(row, -1, &peaks[0], width)
                simd.exponentials(row, 0, width, row)
                simd.add_multiple(&sums[0], 1, row, width)
            for at in range(width):
                total += sqrt((peaks[at] + log(sums[at])) / rate)
    return ldexp(total, 1 - keep)

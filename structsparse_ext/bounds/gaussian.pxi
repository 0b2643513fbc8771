# A Gaussian vector that is above the signed sum in the convex order, and the mean of its largest norm.

cdef double PI = 3.141592653589793  # M_PI is not in C11, and MinGW lacks it
cdef double MIN_RIDGE = 2.0 ** -24
cdef double SERIES_LIMIT = 0.5  # of the leverage: below it the closed form of the inflation cancels digits
cdef double SINGULAR_VALUE_ERROR = 2.0 ** -30  # over the largest one
cdef double DEVIATIONS = 6  # of each norm, that the counts cover; any number is valid
cdef double MIN_REACH = 2.0 ** -100  # keeps the unit of the counts positive

cdef enum:
    COUNTS = 16384  # the values of a Poisson count whose chances are computed
    RESCALE_BITS = 300
    ENTRIES_PER_POLL = 1 << 22  # of the triangular factor, between checks for Ctrl-C


cpdef double inflation(double leverage) noexcept nogil:
    """A c**2 for which e + s g is below sqrt(s**2 + c**2) g in the convex order, where leverage = 1 / s**2."""
    cdef double series, mean
    if leverage < SERIES_LIMIT:
        series = 0.5 - leverage * (1.0 / 24 - leverage * (1.0 / 240))
        return series * (2 + leverage * series) * (1 + 256 * ROUNDOFF)
    mean = sqrt(PI / 2 * leverage) * erf(sqrt(leverage / 2)) + exp(-leverage / 2)
    return (mean * mean - 1) / leverage * (1 + 256 * ROUNDOFF)


cdef double leverage_of(const double* root, const double* row, double* rest, int64_t d) noexcept nogil:
    # The squared length of the solution of root.T @ p = row.
    cdef double total = 0, entry
    cdef int64_t j
    for j in range(d):
        rest[j] = row[j]
    for j in range(d):
        entry = rest[j] / root[j * d + j]
        total += entry * entry
        if j + 1 < d:
            simd.add_multiple(rest + j + 1, -entry, root + j * d + j + 1, d - j - 1)
    return total


cdef void absorb(double* root, double* row, int64_t d) noexcept nogil:
    # Givens rotations add the outer product of `row`, which they overwrite, to root.T @ root.
    cdef double pivot, length
    cdef int64_t j
    for j in range(d):
        pivot = root[j * d + j]
        length = sqrt(pivot * pivot + row[j] * row[j])
        root[j * d + j] = length
        if j + 1 < d:
            simd.rotate(root + j * d + j + 1, row + j + 1, d - j - 1, pivot / length, row[j] / length)


def covariance_root(const double[:, ::1] columns, const int64_t[::1] order, double ridge):
    """An R for which g @ R is above signs @ columns in the convex order. No column may be longer than 1.

    The covariance starts at `ridge` times the identity, and takes in the rows in this order.
    """
    cdef int64_t n = columns.shape[0], d = columns.shape[1], per_poll = 1 + ENTRIES_PER_POLL // (d * d), i, j
    ridge = max(ridge, MIN_RIDGE)
    result = np.eye(d) * sqrt(ridge)
    cdef double[:, ::1] root = result
    cdef double[::1] row = np.empty(d)
    # The factor stretches no vector by more or less than this times what the exact one does.
    cdef double allowance = 1 + 32 * (n + d + 1) * ROUNDOFF * sqrt(d * (2 + ridge) / ridge), weight
    with nogil:
        for i in range(n):
            weight = sqrt(inflation(leverage_of(&root[0, 0], &columns[order[i], 0], &row[0], d) * allowance**2))
            for j in range(d):
                row[j] = weight * columns[order[i], j]
            absorb(&root[0, 0], &row[0], d)
            if (i + 1) % per_poll == 0:
                with gil:
                    PyErr_CheckSignals()
    return result * allowance


cdef double count_tail(const double[::1] ratios, double[::1] sums, double[::1] tail) noexcept nogil:
    # The count N has the generating function prod sqrt((1 - ratio) / (1 - ratio * z)). This fills `tail` with bounds
    # on P(N > k), and returns one on E (N - COUNTS)+. The chances are sums of positive terms, so nothing cancels.
    cdef int64_t size = ratios.shape[0], j, k, last = COUNTS - 1
    cdef double error = 2 * (COUNTS + 4) * (size + 4) * ROUNDOFF
    cdef double mass = 1, below = 0, excess = 0, large = ldexp(1, RESCALE_BITS), unit
    cdef int exponent = 0, shift  # the chance of N = 0 may be below the range of a float
    for j in range(size):
        mass = frexp(mass * sqrt(1 - ratios[j]), &shift)
        exponent += shift
        excess += ratios[j] / (1 - ratios[j]) / 2
        sums[j] = 0
    excess *= 1 + error
    unit = ldexp(1, exponent)
    for k in range(COUNTS):
        below += mass
        tail[k] = 1 - below * unit + error
        excess -= tail[k] - 3 * error
        if tail[k] < 3 * error:
            last = k
            break
        mass = next_mass(&ratios[0], &sums[0], size, mass) * (0.5 / (k + 1))
        if mass > large:
            mass, below = mass / large, below / large
            for j in range(size):
                sums[j] /= large
            exponent += RESCALE_BITS
            unit = ldexp(1, exponent)
    for k in range(last + 1, COUNTS):
        tail[k] = tail[last]
    return excess


cdef inline double next_mass(const double* ratios, double* sums, int64_t size, double mass) noexcept nogil:
    # Each of `sums` holds the earlier masses, discounted by its ratio at every step.
    cdef double total = 0
    cdef int64_t j
    for j in range(size):
        sums[j] = ratios[j] * (sums[j] + mass)
        total += sums[j]
    return total


def expected_largest_norm(list parts):
    """A bound on E max norm(s * g) over all the arrays s of computed singular values, each in falling order.

    Within a part the Gaussian vectors g are independent. The union bound joins the parts.
    """
    cdef double reach = MIN_REACH, beyond = 0, total = 1
    cdef double[::1] exceeds = np.zeros(COUNTS), within = np.empty(COUNTS), tail = np.empty(COUNTS)
    cdef int64_t k
    parts = [[values + (SINGULAR_VALUE_ERROR * values[0] + MIN_REACH) for values in part] for part in parts]
    for part in parts:
        for values in part:
            reach = max(reach, sqrt(values @ values) + DEVIATIONS * values[0])
    # The root of a Poisson count has a standard deviation of about 1 / 2.
    cdef double unit = reach / (sqrt(COUNTS) - DEVIATIONS / 2)
    for part in parts:
        within[:] = 0
        for values in part:
            odds = 2 * (values / unit) ** 2
            beyond += count_tail(odds / (1 + odds), np.empty_like(odds), tail)
            for k in range(COUNTS):
                within[k] += min(tail[k], 1.0) * (1 - within[k])
            PyErr_CheckSignals()
        simd.add_multiple(&exceeds[0], 1, &within[0], COUNTS)
    for k in range(COUNTS):
        total += min(exceeds[k], 1.0) / (sqrt(k + 2) + sqrt(k + 1))
    return unit * (total + beyond / (2 * sqrt(COUNTS + 1)))

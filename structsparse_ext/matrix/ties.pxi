# Equal values and equal rows, for the checks that a table's rows are independent. Codes are whole numbers from 0 up.

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15ULL


cdef inline uint64_t scramble(uint64_t number) noexcept nogil:
    # The output function of SplitMix64. Stored fingerprints depend on its every bit.
    cdef uint64_t bits = (number + 1) * GOLDEN
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL
    return bits ^ bits >> 31


cdef inline uint64_t bits_of(double value) noexcept nogil:
    cdef uint64_t bits
    value += 0.0  # which makes -0.0 the same as 0.0
    memcpy(&bits, &value, sizeof(double))
    return bits


cdef inline uint64_t leading_bits(double value) noexcept nogil:
    # A last digit that is lost in a file or in a transformer must not matter.
    return bits_of(value) >> 32


def scrambled(int64_t count):
    """A fixed random number for each of 0, ..., count - 1, on every platform and in every version of NumPy."""
    result = np.empty(count, np.uint64)
    cdef uint64_t[::1] out = result
    cdef int64_t k
    for k in range(count):
        out[k] = scramble(k)
    return result


def row_hashes(Matrix matrix):
    """Of the leading bits of each row's entries. They do not depend on the storage, since a zero adds nothing."""
    cdef const View* X = &matrix.view
    result = np.zeros(X.n, np.uint64)
    cdef uint64_t* out = <uint64_t*>address(result)
    cdef uint64_t factor
    cdef int64_t i, j, k
    if X.layout == CSR:
        for i in range(X.n):
            for k in range(start_of(X, i), start_of(X, i + 1)):
                out[i] += leading_bits(value_at(X, k)) * scramble(index_at(X, k))
        return result
    for j in range(X.d):
        factor = scramble(j)
        if X.layout == CSC:
            for k in range(start_of(X, j), start_of(X, j + 1)):
                out[index_at(X, k)] += leading_bits(value_at(X, k)) * factor
        else:
            for i in range(X.n):
                out[i] += leading_bits(entry(X, i, j)) * factor
    return result


def codes_of(const double[:] values, int64_t min_ties=0):
    """Each value's index among the sorted distinct ones; None if fewer than `min_ties` repeat an earlier one.

    A NaN equals nothing, and comes last.
    """
    cdef int64_t n = values.shape[0], slots = 2, count = 0, slot, i
    while slots < 2 * n:
        slots *= 2
    result, distinct = np.empty(n, np.int64), np.empty(n)
    cdef int64_t[::1] codes = result, table = np.full(slots, -1, np.int64)
    cdef double[::1] seen = distinct
    for i in range(n):
        codes[i] = count
        if values[i] == values[i]:
            slot = scramble(bits_of(values[i])) & (slots - 1)
            while table[slot] >= 0 and seen[table[slot]] != values[i]:
                slot = (slot + 1) & (slots - 1)
            if table[slot] >= 0:
                codes[i] = table[slot]
                continue
            table[slot] = count
        seen[count] = values[i]
        count += 1
    if n - count < min_ties:
        return None
    cdef const int64_t[::1] order = distinct[:count].argsort().astype(np.int64, copy=False)
    for i in range(count):
        table[order[i]] = i
    for i in range(n):
        codes[i] = table[codes[i]]
    return result


cdef order_by(const int64_t[:] codes, const int64_t[::1] places):
    # A stable counting sort of all the places, which are given in some order.
    result = np.empty(places.shape[0], np.int64)
    cdef int64_t largest = 0, i
    for i in range(codes.shape[0]):
        largest = max(largest, codes[i])
    cdef int64_t[::1] order = result, starts = np.zeros(largest + 2, np.int64)
    for i in range(places.shape[0]):
        starts[codes[i] + 1] += 1
    for i in range(starts.shape[0] - 1):
        starts[i + 1] += starts[i]
    for i in range(places.shape[0]):
        order[starts[codes[places[i]]]] = places[i]
        starts[codes[places[i]]] += 1
    return result


def joined(first, *others):
    """Codes that are equal where all of these are, in their lexicographic order."""
    cdef const int64_t[:] major, minor
    cdef const int64_t[::1] order
    cdef int64_t[::1] out
    cdef int64_t i
    for minor in others:
        major = first
        order = order_by(major, order_by(minor, np.arange(major.shape[0], dtype=np.int64)))
        out = first = np.zeros(major.shape[0], np.int64)
        for i in range(1, order.shape[0]):
            out[order[i]] = out[order[i - 1]] + (
                (major[order[i]] != major[order[i - 1]]) | (minor[order[i]] != minor[order[i - 1]])
            )
    return first


def joint_ties(const int64_t[:, ::1] codes):
    """For any two rows j <= k of this matrix, the number of pairs of places at which both have equal codes.

    The codes are below the number of places, and -1 equals nothing.
    """
    cdef int64_t count = codes.shape[0], n = codes.shape[1], total, code, i, j, k
    result = np.zeros((count, count), np.int64)
    cdef int64_t[:, ::1] out = result
    cdef int64_t[::1] order = np.empty(n, np.int64), starts = np.empty(n + 2, np.int64)
    cdef int64_t[::1] counts = np.empty(n + 1, np.int64), counted_in = np.empty(n + 1, np.int64)
    with nogil:
        for j in range(count):
            # A counting sort brings equal codes together, after those of -1.
            starts[:] = 0
            for i in range(n):
                starts[codes[j, i] + 2] += 1
            for i in range(n + 1):
                starts[i + 1] += starts[i]
            for i in range(n):
                order[starts[codes[j, i] + 1]] = i
                starts[codes[j, i] + 1] += 1
            for k in range(j, count):
                counted_in[:] = -1
                total = 0
                for i in range(starts[0], n):
                    code = codes[k, order[i]] + 1
                    counts[code] *= counted_in[code] == codes[j, order[i]]
                    counted_in[code] = codes[j, order[i]]
                    total += counts[code]
                    counts[code] += code > 0
                out[j, k] = total
    return result


def successors(const int64_t[::1] codes, const int64_t[::1] order):
    """The pairs of places that have one code and follow each other in `order`. The codes are as in `joint_ties`."""
    result = np.empty((2, codes.shape[0]), np.int64)
    cdef int64_t[:, ::1] pairs = result
    cdef int64_t[::1] latest = np.full(codes.shape[0], -1, np.int64)
    cdef int64_t k, code, count = 0
    for k in range(order.shape[0]):
        code = codes[order[k]]
        if code >= 0:
            pairs[0, count] = latest[code]
            pairs[1, count] = order[k]
            count += latest[code] >= 0
            latest[code] = order[k]
    return result[0, :count], result[1, :count]

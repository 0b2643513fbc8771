# Few rows: a set's squared norm is a quadratic form in the signs, whose matrix is the Gram matrix of the set's rows.
# That takes one transform for each set, and not one for each column. docs/sampler.md bounds its error.

cdef enum:
    PACKED_MEMBERS = 40  # columns that are copied together, and stay in L1
    GRAM_PADDING = 8  # rows are padded to a multiple of this, so that every vector is whole
    GRAM_ROUNDINGS = 32  # of a term, beside the additions over members and over pairs of rows
    LEAST_GRAM_COLUMNS = 256  # with fewer, the pass for the columns' norms takes what is saved


def grams_pay(double rows, double draws, double p, double sets, double members, double columns):
    """Whether Gram matrices take less counted work than columns. The unit is about a nanosecond."""
    cdef double pooling = 0 if p == INFINITY else 2 if p <= 128 and p == <int>p else 15
    cdef double by_grams = sets * (draws * (1 + pooling) + 2 * rows * rows) + members * rows * (2 + rows / 16)
    cdef double by_columns = columns * (0.3 * draws + rows) + members * 0.08 * draws
    return columns >= LEAST_GRAM_COLUMNS and by_grams < 0.8 * by_columns


def gram_allowance(const double[::1] hs, double p, double rows, double largest_set):
    """A bound on the error of any draw."""
    cdef double error = sqrt((largest_set + rows * (rows + 1) / 2 + GRAM_ROUNDINGS) * 2.0**-52 * rows)
    cdef Errors errors = Errors(error, error, 0)
    return allowance_for(&errors, &hs[0], hs.shape[0], p, 0)


cdef class SetForms(Forms):
    """The forms of sets of columns of a dense matrix, which is read as (x - shift) * multiplier."""

    cdef double* gram
    cdef double* packed
    cdef int64_t pitch

    def __init__(self, uint64_t key, int64_t size, uint64_t first_row, int64_t rows, const double[::1] multipliers):
        Forms.__init__(self, key, size, first_row, rows)
        self.multipliers = multipliers
        self.pitch = (rows + GRAM_PADDING - 1) // GRAM_PADDING * GRAM_PADDING
        self.gram = <double*>self.empty(rows * self.pitch * sizeof(double))
        self.packed = <double*>self.zeros(PACKED_MEMBERS * self.pitch * sizeof(double))

    def pooled(self, Matrix matrix, const double[::1] shift, Sets operators, int64_t start, int64_t stop, double p):
        """For each draw, the square of the l_p norm over the sets `start` to `stop`."""
        cdef const ss_sets* sets = &operators.sets
        cdef const double* multipliers = optional(self.multipliers)
        cdef int64_t draws = SS_BLOCKS * self.sampler.size, n = self.rows, g, i, j
        cdef ss_dense gram = ss_dense(<Run>self.gram, n, n, self.pitch * sizeof(double), sizeof(double), SS_FLOAT64)
        cdef Pool pool = Pool(draws, p)
        cdef double* tables = self.tables
        cdef double trace
        with nogil:
            for g in range(start, stop):
                self.find_gram(&matrix.view, &shift[0], multipliers, sets, g)
                trace = 0
                for i in range(n):
                    trace += self.gram[i * self.pitch + i]
                self.kernels.bucket_pairs(&self.sampler, &gram, 0, tables)
                self.kernels.finish_pairs(tables, self.sampler.size)
                for j in range(draws):
                    tables[j] = max(trace + 2 * tables[j], 0.0)
                simd.pool(tables, 1, draws, p, pool.top, pool.total)
                memset(tables, 0, draws * sizeof(double))
        return pool.squared_norms()

    cdef void find_gram(
        self, const View* X, const double* shift, const double* multipliers, const ss_sets* sets, int64_t g
    ) noexcept nogil:
        cdef int64_t count = 0, k, i, column
        cdef double* packed
        cdef double scale, centre
        memset(self.gram, 0, X.n * self.pitch * sizeof(double))
        for k in range(sets.starts[g], sets.starts[g + 1]):
            scale = diagonal(sets, g, k)
            if not scale > 0:
                continue
            column = sets.members[k]
            centre = shift[column]
            packed = self.packed + count * self.pitch
            for i in range(X.n):
                packed[i] = (entry(X, i, column) - centre) * (multipliers[i] if multipliers else 1) * scale
            count += 1
            if count == PACKED_MEMBERS:
                self.add_packed(count)
                count = 0
        self.add_packed(count)

    cdef void add_packed(self, int64_t count) noexcept nogil:
        # Only the diagonal and the entries above it are needed.
        cdef Run runs[PACKED_MEMBERS]
        cdef double factors[PACKED_MEMBERS]
        cdef int64_t pitch = self.pitch, first, i, k
        for i in range(self.rows):
            first = i - i % GRAM_PADDING
            for k in range(count):
                runs[k] = <Run>(self.packed + k * pitch + first)
                factors[k] = self.packed[k * pitch + i]
            simd.combine(runs, NULL, count, SS_FLOAT64, factors, NULL, pitch - first, self.gram + i * pitch + first)

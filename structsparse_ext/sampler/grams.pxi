# Few rows: a set's squared norm is a quadratic form in the signs, whose matrix is the Gram matrix of the set's rows.
# That takes one transform for each set, and not one for each column. docs/appendix/sampler.md bounds its error.
#
# The form is a signed sum too, over pairs of rows. So the pairs are sampled as rows, and the sets as columns.

cdef extern from "sampler/codes.h" nogil:
    ss_code ss_code_of(uint64_t bits, uint64_t size)

cdef enum:
    PACKED_MEMBERS = 88  # columns that are copied together, and stay in L1
    PANEL_SETS = 8  # that are sampled together: a line of float64
    GRAM_ROWS = 4  # of a Gram matrix, which are found together
    GRAM_ROUNDINGS = 32  # of a term, beside the additions over members and over pairs of rows
    LEAST_GRAM_COLUMNS = 256  # with fewer, the pass for the columns' norms takes what is saved

cdef const Kernels* products = solver_kernels()


cdef struct Members:
    int64_t count
    int64_t columns[PACKED_MEMBERS]
    double shifts[PACKED_MEMBERS]
    double scales[PACKED_MEMBERS]


def grams_pay(double rows, double draws, double p, double sets, double members, double columns):
    """Whether Gram matrices take less counted work than columns. The unit is about a nanosecond."""
    cdef double pooling = 0 if p == INFINITY else 2 if p <= 128 and p == <int>p else 15
    cdef double by_grams = sets * (draws * (1 + pooling) + 2 * rows * rows) + members * rows * (2 + rows / 16)
    cdef double transform = 0.22 if ss_are_few(<int64_t>rows, <int64_t>draws // SS_BLOCKS) else 0.3
    cdef double by_columns = columns * (transform * draws + rows) + members * 0.08 * draws
    return columns >= LEAST_GRAM_COLUMNS and rows * rows <= CODED_ROWS and by_grams < 0.8 * by_columns


def gram_allowance(const double[::1] hs, double p, double rows, double largest_set):
    """A bound on the error of any draw."""
    cdef double error = sqrt((largest_set + rows * (rows + 1) / 2 + GRAM_ROUNDINGS) * 2.0**-52 * rows)
    cdef Errors errors = Errors(error, error, 0)
    return allowance_for(&errors, &hs[0], hs.shape[0], p, 0)


cdef class SetForms(Hadamard):
    """The forms of sets of columns of a dense matrix, which is read as (x - shift) * multiplier."""

    cdef double* gram
    cdef double* packed
    cdef double* pairs  # for each set of a panel, half its trace and then the entries above the diagonal
    cdef double* halves  # of each set's forms
    cdef int64_t side

    def __init__(self, uint64_t key, int64_t size, uint64_t first_row, int64_t rows, const double[::1] multipliers):
        Hadamard.__init__(self, key, size, False, 1 + rows * (rows - 1) // 2, first_row, multipliers)
        self.reserve(1)
        self.side = rows
        self.gram = <double*>self.empty(rows * rows * sizeof(double))
        self.packed = <double*>self.empty(PACKED_MEMBERS * rows * sizeof(double))
        self.pairs = <double*>self.empty(PANEL_SETS * self.rows * sizeof(double))
        self.halves = <double*>self.empty(PANEL_SETS * SS_BLOCKS * size * sizeof(double))
        cdef int64_t i, k
        self.sampler.codes[0] = ss_code_of(0, size)
        self.sampler.coded = 1
        for i in range(rows):
            for k in range(i + 1, rows):
                self.sampler.codes[self.sampler.coded] = ss_code_of(
                    ss_hash(key, first_row + i) ^ ss_hash(key, first_row + k), size
                )
                self.sampler.coded += 1

    def pooled(self, Matrix matrix, const double[::1] shift, Sets operators, int64_t start, int64_t stop, double p):
        """For each draw, the square of the l_p norm over the sets `start` to `stop`."""
        cdef const double* multipliers = optional(self.multipliers)
        cdef int64_t draws = SS_BLOCKS * self.sampler.size, count = 0, g
        cdef Pool pool = Pool(draws, p)
        with nogil:
            for g in range(start, stop):
                self.find_gram(&matrix.view, &shift[0], multipliers, &operators.sets, g)
                self.list_pairs(self.pairs + count * self.rows)
                count += 1
                if count == PANEL_SETS or g + 1 == stop:
                    self.pool_panel(count, p, pool.top, pool.total)
                    count = 0
        return pool.squared_norms()

    cdef void list_pairs(self, double* pairs) noexcept nogil:
        cdef int64_t listed = 1, i
        pairs[0] = 0
        for i in range(self.side):
            pairs[0] += self.gram[i * self.side + i] / 2
            memcpy(pairs + listed, self.gram + i * self.side + i + 1, (self.side - i - 1) * sizeof(double))
            listed += self.side - i - 1

    cdef void pool_panel(self, int64_t count, double p, double* top, double* total) noexcept nogil:
        cdef double* halves = self.halves
        cdef int64_t k
        cdef ss_strip strip
        cdef ss_sink sink
        memset(&sink, 0, sizeof(ss_sink))
        sink.out = halves
        sink.draws = SS_BLOCKS * self.sampler.size
        strip.multipliers = NULL
        strip.rows = self.rows
        strip.row_stride = sizeof(double)
        strip.type = SS_FLOAT64
        strip.count = <int>count
        for k in range(count):
            strip.column[k] = <Run>(self.pairs + k * self.rows)
            strip.shift[k] = 0
            strip.scale[k] = 1
        self.kernels.sample_strip(&self.sampler, &strip, &sink, 0)
        # Rounding can leave a form below 0, which a maximum ignores and a power would not.
        for k in range(0 if p == INFINITY else count * sink.draws):
            halves[k] = max(halves[k], 0.0)
        for k in range(count):
            simd.pool(halves + k * sink.draws, 2, sink.draws, p, top, total)

    cdef void find_gram(
        self, const View* X, const double* shift, const double* multipliers, const ss_sets* sets, int64_t g
    ) noexcept nogil:
        cdef Members members
        cdef int64_t k
        members.count = 0
        memset(self.gram, 0, X.n * X.n * sizeof(double))
        for k in range(sets.starts[g], sets.starts[g + 1]):
            if diagonal(sets, g, k) > 0:
                members.columns[members.count] = sets.members[k]
                members.shifts[members.count] = shift[sets.members[k]]
                members.scales[members.count] = diagonal(sets, g, k)
                members.count += 1
            if members.count == PACKED_MEMBERS or (members.count and k + 1 == sets.starts[g + 1]):
                pack(X, &members, multipliers, self.packed)
                self.add_packed(members.count)
                members.count = 0

    cdef void add_packed(self, int64_t count) noexcept nogil:
        # Only the diagonal and the entries above it are needed.
        cdef Runs runs = Runs(NULL, <Run>self.packed, PACKED_MEMBERS * sizeof(double), self.side, count, NULL, NULL,
                              SS_FLOAT64)
        cdef const double* rows[GRAM_ROWS]
        cdef double* outs[GRAM_ROWS]
        cdef int64_t first = 0, number, i
        while first < self.side:
            number = min(GRAM_ROWS, self.side - first)
            for i in range(number):
                rows[i] = self.packed + (first + i) * PACKED_MEMBERS
                outs[i] = self.gram + (first + i) * self.side
            products.dots_several(&runs, first, self.side, rows, number, outs)
            first += number


cdef void pack(const View* X, const Members* members, const double* multipliers, double* packed) noexcept nogil:
    # Writes the members' entries as the operator sees them, row by row.
    cdef int64_t count = members.count, step = X.column_stride, i, k
    cdef const char* row
    cdef double multiplier
    for i in range(X.n):
        row = X.values + i * X.row_stride
        multiplier = multipliers[i] if multipliers else 1
        if X.type == SS_FLOAT64:
            for k in range(count):
                packed[k] = (<const double*>(row + members.columns[k] * step))[0]
        else:
            for k in range(count):
                packed[k] = entry(X, i, members.columns[k])
        for k in range(count):
            packed[k] = (packed[k] - members.shifts[k]) * multiplier * members.scales[k]
        packed += PACKED_MEMBERS

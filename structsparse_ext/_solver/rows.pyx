"""A tall design held as CSR, for passes with several vectors and for its Gram matrix. It has no cache to sweep.

A dense X is held so if most cells of each column are the same number, as in indicators, standardised or not.
"""
cimport cython
from libc.math cimport fabs
from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libc.string cimport memset

from structsparse_ext._matrix cimport View, entry, index_at, start_of, value_at
from structsparse_ext._simd cimport SS_FLOAT64, ss_hash
from structsparse_ext._solver.design cimport Design
from structsparse_ext._solver.kernels cimport SS_VECTORS, Kernels, Rows, pieces_of, solver_kernels, sums_of

cdef const Kernels* simd = solver_kernels()

cdef enum:
    PIECES = 8
    PAIRED = 4
    SAMPLED_ROWS = 256
    ROWS_BETWEEN_SIGNAL_CHECKS = 1024
    TRANSPOSED_ROWS = 1024  # at a time, so that their entries stay in the cache while all the columns add to them
    ENTRY_COST = 3  # of a stored entry, in entries of a dense column

cdef double MAX_DENSITY = 0.25  # beyond it the dense kernels are faster
cdef double SPARE_ROOM = 1.3  # times the entries that the sampled rows suggest
cdef double MAX_SHARE = 0.5  # of the memory of a dense X, or
cdef double SPARE_BYTES = 16e6
cdef double NEAR = 4  # standard deviations; a column is centred implicitly only if its mean is that near
cdef double PAIR_TIME = 0.8  # nanoseconds

cdef struct Pass:
    const Rows* rows
    int64_t n, height, width, number
    double* lanes
    double** vectors


cdef void times_piece(void* job, int64_t piece) noexcept nogil:
    cdef const Pass* task = <Pass*>job
    cdef int64_t first = piece * task.height, last = min(first + task.height, task.n)
    simd.rows_times(task.rows, first, last, task.lanes, task.lanes + task.width - SS_VECTORS, task.number, task.vectors)


cdef void correlate_piece(void* job, int64_t piece) noexcept nogil:
    cdef const Pass* task = <Pass*>job
    cdef int64_t first = piece * task.height, last = min(first + task.height, task.n)
    cdef double* sums = task.lanes + piece * task.width
    memset(sums, 0, task.width * sizeof(double))
    simd.rows_correlate(
        task.rows, first, last, <const double**>task.vectors, task.number, sums, sums + task.width - SS_VECTORS
    )


cdef inline void add_pairs(const int32_t* columns, const double* values, int64_t size, double weight, double* out,
                           int64_t stride) noexcept nogil:
    # The lower triangle of one row's outer product. Several of its rows share each load of a column and its value.
    cdef double* rows[PAIRED]
    cdef double weighted[PAIRED]
    cdef int64_t first = size % PAIRED, column, j, k
    cdef double value
    for j in range(first):
        for k in range(j + 1):
            out[columns[j] * stride + columns[k]] += weight * values[j] * values[k]
    while first < size:
        for j in range(PAIRED):
            rows[j] = out + columns[first + j] * stride
            weighted[j] = weight * values[first + j]
        for k in range(first):
            column, value = columns[k], values[k]
            for j in range(PAIRED):
                rows[j][column] += weighted[j] * value
        for k in range(PAIRED):
            column, value = columns[first + k], values[first + k]
            for j in range(k, PAIRED):
                rows[j][column] += weighted[j] * value
        first += PAIRED


@cython.final
cdef class RowDesign(Design):
    """The same design as another. Column j is multipliers[j] * (its stored entries) - cached_means[j]."""

    def __init__(self, Design design):
        super().__init__(design.n, design.owner[0], design.team)
        self.owner.append(design.owner)
        self.has_gram = self.has_whole_gram = True
        self.lanes = self.arena.doubles(PIECES * (self.d + 1) * SS_VECTORS)

    cdef void finish(self, const int32_t* starts, const int32_t* columns, const double* values) noexcept:
        cdef int64_t i
        self.rows = Rows(starts, columns, values)
        self.column_cost = ENTRY_COST * <double>(starts[self.n] + self.n) / self.d
        for i in range(self.n):
            self.pairs += 0.5 * (starts[i + 1] - starts[i]) * (starts[i + 1] - starts[i] + 1)

    cdef int correlate(self, const int64_t* columns, int64_t count, const double* vector, double* out) except -1 nogil:
        self.correlate_several(columns, count, &vector, 1, &out)
        return True

    cdef int add_product(self, const int64_t* columns, int64_t count, const double* coefs, double* out) except -1 nogil:
        return self.add_products(columns, count, &coefs, 1, &out)

    cdef int correlate_several(self, const int64_t* columns, int64_t count, const double** vectors, int64_t number,
                               double** outs) except -1 nogil:
        cdef int64_t width = (self.d + 1) * SS_VECTORS, height = pieces_of(self.n, 8 * PIECES) * 8, piece, j, v
        cdef Pass task = Pass(&self.rows, self.n, height, width, number, self.lanes, <double**>vectors)
        cdef double* sums = self.lanes
        self.team.run(correlate_piece, &task, pieces_of(self.n, height), <int64_t>(self.d * self.column_cost))
        for piece in range(1, pieces_of(self.n, height)):
            for j in range(width):
                sums[j] += sums[piece * width + j]
        for v in range(number):
            for j in range(self.d):
                outs[v][j] = sums[j * SS_VECTORS + v] * self.multipliers[j]
                outs[v][j] -= self.cached_means[j] * sums[self.d * SS_VECTORS + v]
        return 0

    cdef int add_products(self, const int64_t* columns, int64_t count, const double** coefs, int64_t number,
                          double** outs) except -1 nogil:
        cdef int64_t width = (self.d + 1) * SS_VECTORS, height = pieces_of(self.n, 8 * PIECES) * 8, j, k, v
        cdef Pass task = Pass(&self.rows, self.n, height, width, number, self.lanes, outs)
        memset(self.lanes, 0, width * sizeof(double))
        for k in range(count):
            j = columns[k]
            for v in range(number):
                self.lanes[j * SS_VECTORS + v] = coefs[v][k] * self.multipliers[j]
                self.lanes[self.d * SS_VECTORS + v] -= coefs[v][k] * self.cached_means[j]
        return self.team.run(times_piece, &task, pieces_of(self.n, height), <int64_t>(self.d * self.column_cost))

    cdef int gram(self, const int64_t* columns, int64_t first, int64_t count, const double* weights,
                  const double* centres, double* out, int64_t stride) except -1 nogil:
        cdef const int32_t* own
        cdef double* scaled = self.lanes
        cdef double* sums = scaled + self.d
        cdef double* shifts = sums + self.d
        cdef double mass = sums_of(simd, weights, self.n).total
        cdef int64_t size, i, j, k
        memset(out, 0, self.d * stride * sizeof(double))
        memset(sums, 0, self.d * sizeof(double))
        for i in range(self.n):
            own = self.rows.columns + self.rows.starts[i]
            size = self.rows.starts[i + 1] - self.rows.starts[i] if weights[i] else 0
            for j in range(size):
                scaled[j] = self.rows.values[self.rows.starts[i] + j] * self.multipliers[own[j]]
                sums[own[j]] += weights[i] * scaled[j]
            add_pairs(own, scaled, size, weights[i], out, stride)
            if i % ROWS_BETWEEN_SIGNAL_CHECKS == 0:
                self.team.count_work(<int64_t>(self.pairs / self.n * ROWS_BETWEEN_SIGNAL_CHECKS))
        for j in range(self.d):
            shifts[j] = self.cached_means[j] + centres[j]
            for k in range(j + 1):
                if k < j:  # a row's columns need not be in order
                    out[j * stride + k] += out[k * stride + j]
                out[j * stride + k] -= shifts[j] * (sums[k] - mass * shifts[k]) + shifts[k] * sums[j]
        return 0

    cdef double gram_time(self, int64_t first, int64_t count) noexcept nogil:
        return 0 if first else PAIR_TIME * self.pairs + self.d * (self.column_cost + 2 * self.d)


cdef inline int64_t sampled_row(int64_t k, int64_t n) noexcept nogil:
    return ((ss_hash(0, k) >> 32) * n) >> 32


cdef double count_others(const View* X, double* modes) noexcept:
    # Finds each column's majority among some rows, by Boyer and Moore's vote. Returns the share of other cells.
    cdef int64_t others = 0, votes, j, k
    cdef double value
    for j in range(X.d):
        votes = 0
        for k in range(SAMPLED_ROWS):
            value = entry(X, sampled_row(k, X.n), j)
            if votes == 0:
                modes[j] = value
            votes += 1 if value == modes[j] else -1
        for k in range(SAMPLED_ROWS):
            others += entry(X, sampled_row(k, X.n), j) != modes[j]
    return others / <double>(SAMPLED_ROWS * X.d)


cdef int64_t add_row(const View* X, int64_t i, const double* modes, int32_t* columns, double* values) noexcept nogil:
    # Each cell is written, and kept only if it differs; a branch on that could not be predicted.
    cdef const char* row = X.values + i * X.row_stride
    cdef int64_t filled = 0, d = X.d, stride = X.column_stride, j
    cdef double value
    cdef bint is_double = X.type == SS_FLOAT64
    for j in range(d):
        value = ((<const double*>(row + j * stride))[0] if is_double else entry(X, i, j)) - modes[j]
        columns[filled] = <int32_t>j
        values[filled] = value
        filled += value != 0
    return filled


cdef Design dense_by_rows(Design design, const View* X, const double* means, const double* scale):
    # The design itself, unless few enough of its cells differ from their columns' commonest.
    cdef RowDesign rows = RowDesign(design)
    cdef double* modes = rows.arena.doubles(X.d)
    cdef double density = count_others(X, modes), room = SPARE_ROOM * density * X.n * X.d + X.n + X.d
    cdef double size = room * (sizeof(double) + sizeof(int32_t))
    if density > MAX_DENSITY or room > INT32_MAX or size > max(SPARE_BYTES, MAX_SHARE * design.bytes_of_data):
        return design
    cdef int32_t* starts = <int32_t*>rows.arena.zeros((X.n + 1) * sizeof(int32_t))
    cdef int32_t* columns = <int32_t*>rows.arena.take(<int64_t>room * sizeof(int32_t))
    cdef double* values = <double*>rows.arena.take(<int64_t>room * sizeof(double))
    cdef int64_t i, j
    for j in range(X.d):
        if fabs(means[j] - modes[j]) * scale[j] > NEAR * design.stds[j]:  # the rows that have weight differ
            modes[j] = means[j]
        rows.multipliers[j] = scale[j]
        rows.cached_means[j] = (means[j] - modes[j]) * scale[j]
    with nogil:
        for i in range(X.n):
            if starts[i] + X.d > <int64_t>room:
                break
            starts[i + 1] = starts[i] + <int32_t>add_row(X, i, modes, columns + starts[i], values + starts[i])
        else:
            i = X.n
    if i < X.n:
        return design
    rows.finish(starts, columns, values)
    return rows


cdef Design sparse_by_rows(Design design, const View* by_columns, const double* shifts, const View* by_rows):
    # `shifts` are subtracted from the stored entries. `by_rows` is the same matrix as CSR, or NULL.
    cdef int64_t n = design.n, count = start_of(by_columns, design.d), at, block, end, stop, i, j
    cdef bint is_near = True
    if count > INT32_MAX:
        return design
    cdef RowDesign rows = RowDesign(design)
    for j in range(design.d):
        rows.multipliers[j] = design.multipliers[j]
        rows.cached_means[j] = design.cached_means[j]
        is_near &= fabs(shifts[j]) * design.multipliers[j] <= NEAR * design.stds[j]
    if is_near and by_rows and not (by_rows.single or by_rows.wide):
        for j in range(design.d):
            rows.cached_means[j] += shifts[j] * design.multipliers[j]
        rows.finish(<int32_t*>by_rows.starts, <int32_t*>by_rows.indices, <double*>by_rows.values)
        return rows
    if by_rows and count * (sizeof(double) + sizeof(int32_t)) > SPARE_BYTES:  # there is one copy already
        return design
    cdef int32_t* starts = <int32_t*>rows.arena.zeros((n + 2) * sizeof(int32_t))
    cdef int32_t* columns = <int32_t*>rows.arena.take(count * sizeof(int32_t))
    cdef double* values = <double*>rows.arena.take(count * sizeof(double))
    cdef int64_t* done = rows.arena.indices(design.d)  # of each column's entries
    with nogil:
        for at in range(count):
            starts[index_at(by_columns, at) + 2] += 1
        for i in range(n):
            starts[i + 2] += starts[i + 1]
        for block in range(pieces_of(n, TRANSPOSED_ROWS)):
            end = (block + 1) * TRANSPOSED_ROWS
            for j in range(design.d):
                at, stop = start_of(by_columns, j) + done[j], start_of(by_columns, j + 1)
                while at < stop and index_at(by_columns, at) < end:
                    i = index_at(by_columns, at) + 1
                    columns[starts[i]] = <int32_t>j
                    values[starts[i]] = value_at(by_columns, at) - shifts[j]
                    starts[i] += 1
                    at += 1
                done[j] = at - start_of(by_columns, j)
    rows.finish(starts, columns, values)
    return rows

"""A CSC design, read in place. Centring is implicit, except in a full column, whose mean may be huge."""
cimport cython
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t

from structsparse_ext._matrix cimport CSC, Matrix, View, index_at, item_size, start_of, value_at
from structsparse_ext._solver.design cimport Design
from structsparse_ext._solver.kernels cimport Kernels, Sums, pieces_of, solver_kernels, sums_of
from structsparse_ext._solver.rows cimport sparse_by_rows
from structsparse_ext._solver.runtime cimport Team, address

import numpy as np

cdef const Kernels* simd = solver_kernels()

cdef extern from "compiler.h" nogil:
    void PREFETCH(const void* address)

cdef enum:
    CACHE_LINE = 64
    MIN_LEVEL_ENTRIES = 32  # in a shorter column, leaving the values unread saves nothing
    PIECE_ENTRIES = 1 << 14
    ENTRY_COST = 10  # of a stored entry, in entries of a dense column

cdef double ROUNDING_MARGIN = 1 + 1e-6
cdef double TRANSPOSED_ENTRY_TIME = 8  # nanoseconds

ctypedef fused Number:
    float
    double

cdef struct Correlation:
    const View* X
    const double* shifts
    const double* levels
    const int64_t* columns
    int64_t count, per_piece
    const double* vector
    double* out


cdef inline double column_dot(const View* X, int64_t j, double shift, double level,
                              const Number* vector) noexcept nogil:
    # vector @ (the stored entries of column j, less shift)
    cdef int64_t at = start_of(X, j), stop = start_of(X, j + 1)
    cdef double even = 0, odd = 0
    cdef const double* values = <double*>X.values
    cdef const int32_t* rows = <int32_t*>X.indices
    if level:
        while at + 4 <= stop:
            even += <double>vector[rows[at]] + vector[rows[at + 1]]
            odd += <double>vector[rows[at + 2]] + vector[rows[at + 3]]
            at += 4
        even, odd = level * (even + odd), 0
    elif not X.single and not X.wide:  # SciPy's usual types
        while at + 2 <= stop:
            even += (values[at] - shift) * vector[rows[at]]
            odd += (values[at + 1] - shift) * vector[rows[at + 1]]
            at += 2
    while at < stop:
        even += (value_at(X, at) - shift) * vector[index_at(X, at)]
        at += 1
    return even + odd


cdef inline void column_add(const View* matrix, int64_t j, double shift, double level, double coef,
                            const float* weights, Number* out) noexcept nogil:
    # out += weights * coef * (the stored entries of column j, less shift)
    cdef View X = matrix[0]  # a copy, which the compiler knows that `out` cannot change
    cdef int64_t at, i
    cdef const int32_t* rows = <int32_t*>X.indices
    cdef Number step = <Number>(level * coef)
    if level and weights == NULL:
        for at in range(start_of(&X, j), start_of(&X, j + 1)):
            out[rows[at]] += step
    elif level:
        for at in range(start_of(&X, j), start_of(&X, j + 1)):
            out[rows[at]] += step * weights[rows[at]]
    elif weights == NULL:
        for at in range(start_of(&X, j), start_of(&X, j + 1)):
            out[index_at(&X, at)] += <Number>((value_at(&X, at) - shift) * coef)
    else:
        for at in range(start_of(&X, j), start_of(&X, j + 1)):
            i = index_at(&X, at)
            out[i] += <Number>((value_at(&X, at) - shift) * coef) * weights[i]


cdef double common_level(const View* X, int64_t j, double shift) noexcept nogil:
    # The one value of the stored entries of column j, less shift, as in an indicator. It is 0 if they differ.
    cdef int64_t first = start_of(X, j), stop = start_of(X, j + 1), at
    if X.wide or stop - first < MIN_LEVEL_ENTRIES:
        return 0
    cdef double value = value_at(X, first)
    for at in range(first, stop):
        if value_at(X, at) != value:
            return 0
    return value - shift


cdef inline void fetch(const View* X, int64_t j) noexcept nogil:
    # The start of a column; the hardware follows a long one by itself.
    cdef int64_t at = start_of(X, j)
    PREFETCH(X.values + at * item_size(X))
    PREFETCH(X.values + at * item_size(X) + CACHE_LINE)
    PREFETCH(X.indices + at * (8 if X.wide else 4))


cdef void correlate_piece(void* job, int64_t piece) noexcept nogil:
    cdef const Correlation* task = <Correlation*>job
    cdef int64_t k, j
    for k in range(piece * task.per_piece, min((piece + 1) * task.per_piece, task.count)):
        j = task.columns[k]
        task.out[j] = column_dot(task.X, j, task.shifts[j], task.levels[j], task.vector)


@cython.final
cdef class SparseDesign(Design):
    """(X - means) * scale. `by_rows` may be the same X as CSR, which then need not be copied back."""

    cdef View X
    cdef Matrix by_rows
    cdef double* shifts  # subtracted from the stored entries
    cdef double* levels  # each column's `common_level`; where that is not 0, only its rows are read

    def __init__(self, Matrix X, means, scale, stds, Team team, Matrix by_rows=None):
        super().__init__(X.view.n, stds, team)
        if X.view.layout != CSC:
            raise ValueError("a sparse design must be stored by columns")
        self.owner += [X, by_rows]
        self.by_rows = by_rows
        self.X = X.view
        self.column_cost = ENTRY_COST * <double>start_of(&self.X, self.d) / self.d
        self.bytes_of_data = <double>start_of(&self.X, self.d) * (item_size(&self.X) + (8 if self.X.wide else 4))
        self.only_bounds = True
        self.shifts = self.arena.doubles(self.d)
        self.levels = self.arena.doubles(self.d)
        cdef const double* mean = <double*>address(means, np.float64, self.d)
        cdef const double* factor = <double*>address(scale, np.float64, self.d)
        cdef int64_t j
        for j in range(self.d):
            if start_of(&self.X, j + 1) - start_of(&self.X, j) == self.n:
                self.shifts[j] = mean[j]
            self.levels[j] = common_level(&self.X, j, self.shifts[j])
            self.multipliers[j] = factor[j]
            self.cached_means[j] = (mean[j] - self.shifts[j]) * factor[j]

    def column_costs(self):
        costs = np.empty(self.d)
        cdef double* each = <double*>address(costs, np.float64, self.d)
        cdef int64_t j
        for j in range(self.d):
            each[j] = ENTRY_COST * (start_of(&self.X, j + 1) - start_of(&self.X, j))
        return costs

    cdef int64_t work(self, int64_t columns) noexcept nogil:
        return <int64_t>(columns * (self.column_cost + ENTRY_COST))

    cdef int correlate(self, const int64_t* columns, int64_t count, const double* vector, double* out) except -1 nogil:
        cdef int64_t per_piece = pieces_of(ENTRY_COST * PIECE_ENTRIES, self.work(1)), k, j
        cdef Correlation task = Correlation(&self.X, self.shifts, self.levels, columns, count, per_piece, vector, out)
        cdef double total = sums_of(simd, vector, self.n).total
        self.team.run(correlate_piece, &task, pieces_of(count, per_piece), self.work(count))
        for k in range(count):
            j = columns[k]
            out[j] = out[j] * self.multipliers[j] - self.cached_means[j] * total
        return False

    cdef int add_product(self, const int64_t* columns, int64_t count, const double* coefs, double* out) except -1 nogil:
        cdef double mean = 0
        cdef int64_t i, j, k
        for k in range(count):
            j = columns[k]
            column_add(&self.X, j, self.shifts[j], self.levels[j], coefs[k] * self.multipliers[j], NULL, out)
            mean += coefs[k] * self.cached_means[j]
        for i in range(self.n):
            out[i] -= mean
        return self.team.count_work(self.work(count))

    cdef double gram_time(self, int64_t first, int64_t count) noexcept nogil:
        # It has no Gram matrix of its own. This is the time to make `for_passes`, which has one.
        return (TRANSPOSED_ENTRY_TIME if self.by_rows is None else 0) * start_of(&self.X, self.d) + self.n

    cdef Design for_passes(self):
        return sparse_by_rows(self, &self.X, self.shifts, NULL if self.by_rows is None else &self.by_rows.view)

    cdef int prepare_estimates(self, int64_t unknown, int64_t checks) except -1 nogil:
        cdef int64_t j, at
        cdef double total
        if self.uncertainty == NULL:
            self.uncertainty = self.arena.doubles(self.d)
            for j in range(self.d):
                total = fabs(self.levels[j]) * (start_of(&self.X, j + 1) - start_of(&self.X, j))
                for at in range(start_of(&self.X, j), 0 if self.levels[j] else start_of(&self.X, j + 1)):
                    total += fabs(value_at(&self.X, at) - self.shifts[j])
                self.uncertainty[j] = ROUNDING_MARGIN * max(total * self.multipliers[j], fabs(self.cached_means[j]))
        return True

    cdef double estimate(self, const double* vector, double* out) except -1 nogil:
        # Hoelder's inequality for the stored entries, which clears the rare columns unread; the sum is for the mean.
        cdef Sums sums = sums_of(simd, vector, self.n)
        return sums.peak + fabs(sums.total)

    cdef void cached_dots(self, const int64_t* columns, const int64_t* ahead, int64_t count, const float* vector,
                          double* out) noexcept nogil:
        cdef int64_t k
        for k in range(count):
            fetch(&self.X, ahead[k])
            out[k] = column_dot(&self.X, columns[k], self.shifts[columns[k]], self.levels[columns[k]], vector)

    cdef void cached_add(self, const int64_t* columns, int64_t count, const double* coefs, const float* weights,
                         float* out) noexcept nogil:
        cdef int64_t k
        for k in range(count):
            column_add(&self.X, columns[k], self.shifts[columns[k]], self.levels[columns[k]], coefs[k], weights, out)

    cdef void cached_moments(self, int64_t column, int64_t ahead, const float* weights, const float* vector,
                             double* out) noexcept nogil:
        cdef double total = 0, squares = 0, product = 0, value
        cdef double multiplier = self.multipliers[column]  # keeps the squares in range
        cdef int64_t at, i
        for at in range(start_of(&self.X, column), start_of(&self.X, column + 1)):
            i = index_at(&self.X, at)
            value = (value_at(&self.X, at) - self.shifts[column]) * multiplier
            total += value * weights[i]
            squares += value * weights[i] * value
            product += value * vector[i]
        out[0] = total
        out[1] = squares
        out[2] = product

    cdef void cached_clear(self, int64_t column, float* vector) noexcept nogil:
        cdef int64_t at
        for at in range(start_of(&self.X, column), start_of(&self.X, column + 1)):
            vector[index_at(&self.X, at)] = 0

"""The design interface: all that the solver asks of X, centred and scaled, whatever its storage.

With several outputs, a vector holds n entries for each in turn, and each column belongs to one of them.
"""
cimport cython
from libc.stdint cimport int8_t, int64_t
from libc.string cimport memcpy, memset

from structsparse_ext._solver.kernels cimport SS_FLOAT_PADDING, SS_VECTORS, pieces_of
from structsparse_ext._solver.runtime cimport Arena, Team, address

import numpy as np


cdef class Design:
    def __init__(self, int64_t n, stds, Team team, int64_t outputs=1):
        self.n = n
        self.d = len(stds)
        self.outputs = outputs
        self.team = team
        self.arena = Arena()
        self.owner = [stds]
        self.padded = pieces_of(n, SS_FLOAT_PADDING) * SS_FLOAT_PADDING
        self.stds = <double*>address(stds, np.float64, self.d)
        self.multipliers = self.arena.doubles(self.d)
        self.cached_means = self.arena.doubles(self.d)

    def correlations(self, columns, vector):
        """vector @ design[:, columns]"""
        out = np.empty(self.d)
        cdef int64_t count = len(columns)
        cdef const int64_t* chosen = <int64_t*>address(columns, np.int64, count)
        cdef const double* values = <double*>address(vector, np.float64, self.n * self.outputs)
        cdef double* by_column = <double*>address(out, np.float64, self.d)
        with nogil:
            self.correlate(chosen, count, values, by_column)
        return out[columns]

    def times(self, columns, coefs):
        """design[:, columns] @ coefs"""
        out = np.zeros(self.n * self.outputs)
        cdef int64_t count = len(columns)
        cdef const int64_t* chosen = <int64_t*>address(columns, np.int64, count)
        cdef const double* values = <double*>address(coefs, np.float64, count)
        cdef double* by_row = <double*>address(out, np.float64, self.n * self.outputs)
        with nogil:
            self.add_product(chosen, count, values, by_row)
        return out

    def transposed(self, columns):
        """design[:, columns].T; here columns may repeat."""
        cdef int64_t count = len(columns), length = self.n * self.outputs, k
        out = np.zeros((count, length))
        cdef const int64_t* chosen = <int64_t*>address(columns, np.int64, count)
        cdef double one = 1
        cdef double* rows = <double*>address(out, np.float64, count * length)
        with nogil:
            for k in range(count):
                self.add_product(chosen + k, 1, &one, rows + k * length)
        return out

    cdef int correlate(self, const int64_t* columns, int64_t count, const double* vector, double* out) except -1 nogil:
        # out[columns] = vector @ design[:, columns]. Returns whether it was cheaper to fill all of out.
        with gil:
            raise NotImplementedError

    cdef int add_product(self, const int64_t* columns, int64_t count, const double* coefs, double* out) except -1 nogil:
        # out += design[:, columns] @ coefs
        with gil:
            raise NotImplementedError

    cdef int correlate_several(self, const int64_t* columns, int64_t count, const double** vectors, int64_t number,
                               double** outs) except -1 nogil:
        # `correlate` for up to SS_VECTORS vectors. Other entries of `outs` may be filled too.
        cdef int64_t v
        for v in range(number):
            self.correlate(columns, count, vectors[v], outs[v])
        return 0

    cdef int add_products(self, const int64_t* columns, int64_t count, const double** coefs, int64_t number,
                          double** outs) except -1 nogil:
        # `add_product` for up to SS_VECTORS vectors.
        cdef int64_t v
        for v in range(number):
            self.add_product(columns, count, coefs[v], outs[v])
        return 0

    cdef int gram(self, const int64_t* columns, int64_t first, int64_t count, const double* weights,
                  const double* centres, double* out, int64_t stride) except -1 nogil:
        # With V = design[:, columns] - centres[columns], fills the lower triangle of V.T @ diag(weights) @ V from
        # row `first` on. It may overwrite those rows beyond their diagonal.
        with gil:
            raise NotImplementedError

    cdef double gram_time(self, int64_t first, int64_t count) noexcept nogil:
        # Of `gram`, in nanoseconds.
        return 0

    cdef Design for_passes(self):
        # The same design, in the form that is fastest for many passes over all its columns.
        return self

    cdef int prepare_estimates(self, int64_t unknown, int64_t checks) except -1 nogil:
        # Whether `estimate` is ready, and beats reading `unknown` columns. About `checks` calls are expected.
        return False

    cdef double estimate(self, const double* vector, double* out) except -1 nogil:
        # Fills out, and returns a size such that abs(out - vector @ design) <= size * uncertainty.
        # With `only_bounds` the estimate is 0, and out is left alone.
        with gil:
            raise NotImplementedError

    cdef int cache(self, const int64_t* columns, int64_t count) except -1 nogil:
        return 0

    cdef void cached_dots(self, const int64_t* columns, const int64_t* ahead, int64_t count, const float* vector,
                          double* out) noexcept nogil:
        # out = vector @ cached[:, columns]. `ahead` holds as many cached columns, which will be read soon.
        pass

    cdef void cached_add(self, const int64_t* columns, int64_t count, const double* coefs, const float* weights,
                         float* out) noexcept nogil:
        # out += weights * (cached[:, columns] @ coefs), with NULL for weights of 1
        pass

    cdef void cached_moments(self, int64_t column, int64_t ahead, const float* weights, const float* vector,
                             double* out) noexcept nogil:
        # out = weights @ x, weights @ x**2, vector @ x, for x = the cached column times its multiplier
        pass

    cdef void cached_clear(self, int64_t column, float* vector) noexcept nogil:
        # Zeros the vector, at least wherever the cached column is not zero.
        memset(vector, 0, self.padded * self.outputs * sizeof(float))


@cython.final
cdef class RepeatedDesign(Design):
    """One design for each of several outputs: column k * d + j is its column j, in output k."""

    cdef Design one
    cdef int64_t* listed  # scratch, with the rest
    cdef int8_t* is_listed
    cdef double* by_column
    cdef double* numbers

    def __init__(self, Design one, stds, int64_t outputs):
        super().__init__(one.n, np.tile(stds, outputs), one.team, outputs)
        self.one = one
        self.column_cost = one.column_cost
        self.only_bounds = one.only_bounds
        self.listed = self.arena.indices(one.d)
        self.is_listed = <int8_t*>self.arena.zeros(one.d)
        self.by_column = self.arena.doubles(self.d)
        self.numbers = self.arena.doubles(SS_VECTORS * one.d)
        cdef int64_t output
        for output in range(outputs):
            memcpy(self.multipliers + output * one.d, one.multipliers, one.d * sizeof(double))
            memcpy(self.cached_means + output * one.d, one.cached_means, one.d * sizeof(double))

    cdef int64_t list_columns(self, const int64_t* columns, int64_t count) noexcept nogil:
        # Those of `one` that they stand for, each once. Returns their number.
        cdef int64_t found = 0, k, j
        for k in range(count):
            j = columns[k] % self.one.d
            if not self.is_listed[j]:
                self.is_listed[j] = True
                self.listed[found] = j
                found += 1
        for k in range(found):
            self.is_listed[self.listed[k]] = False
        return found

    cdef int correlate(self, const int64_t* columns, int64_t count, const double* vector, double* out) except -1 nogil:
        cdef int64_t found = self.list_columns(columns, count), first = 0, number, v, k
        cdef const double* vectors[SS_VECTORS]
        cdef double* outs[SS_VECTORS]
        while first < self.outputs:
            number = min(self.outputs - first, SS_VECTORS)
            for v in range(number):
                vectors[v] = vector + (first + v) * self.n
                outs[v] = self.by_column + (first + v) * self.one.d
            self.one.correlate_several(self.listed, found, vectors, number, outs)
            first += number
        for k in range(count):
            out[columns[k]] = self.by_column[columns[k]]
        return False

    cdef int add_product(self, const int64_t* columns, int64_t count, const double* coefs, double* out) except -1 nogil:
        cdef int64_t found = self.list_columns(columns, count), first = 0, number, v, k
        cdef const double* numbers[SS_VECTORS]
        cdef double* outs[SS_VECTORS]
        for v in range(self.outputs):
            for k in range(found):
                self.by_column[v * self.one.d + self.listed[k]] = 0
        for k in range(count):
            self.by_column[columns[k]] = coefs[k]
        while first < self.outputs:
            number = min(self.outputs - first, SS_VECTORS)
            for v in range(number):
                numbers[v] = self.numbers + v * found
                outs[v] = out + (first + v) * self.n
                for k in range(found):
                    self.numbers[v * found + k] = self.by_column[(first + v) * self.one.d + self.listed[k]]
            self.one.add_products(self.listed, found, numbers, number, outs)
            first += number
        return 0

    cdef int prepare_estimates(self, int64_t unknown, int64_t checks) except -1 nogil:
        cdef int64_t output
        if not self.one.prepare_estimates(unknown // self.outputs, checks):
            return False
        if self.uncertainty == NULL:
            self.uncertainty = self.arena.doubles(self.d)
            for output in range(self.outputs):
                memcpy(self.uncertainty + output * self.one.d, self.one.uncertainty, self.one.d * sizeof(double))
        return True

    cdef double estimate(self, const double* vector, double* out) except -1 nogil:
        cdef double largest = 0, size
        cdef int64_t output
        for output in range(self.outputs):
            size = self.one.estimate(vector + output * self.n, out + output * self.one.d)
            largest = max(largest, size)
        return largest

    cdef int cache(self, const int64_t* columns, int64_t count) except -1 nogil:
        return self.one.cache(self.listed, self.list_columns(columns, count))

    cdef int64_t first_row(self, int64_t column) noexcept nogil:
        return column // self.one.d * self.padded

    cdef void cached_dots(self, const int64_t* columns, const int64_t* ahead, int64_t count, const float* vector,
                          double* out) noexcept nogil:
        cdef int64_t k, column
        for k in range(count):
            column = columns[k] % self.one.d
            self.one.cached_dots(&column, &column, 1, vector + self.first_row(columns[k]), out + k)

    cdef void cached_add(self, const int64_t* columns, int64_t count, const double* coefs, const float* weights,
                         float* out) noexcept nogil:
        cdef int64_t k, column, first
        for k in range(count):
            column = columns[k] % self.one.d
            first = self.first_row(columns[k])
            self.one.cached_add(&column, 1, coefs + k, weights + first if weights else NULL, out + first)

    cdef void cached_moments(self, int64_t column, int64_t ahead, const float* weights, const float* vector,
                             double* out) noexcept nogil:
        cdef int64_t first = self.first_row(column)
        self.one.cached_moments(column % self.one.d, ahead % self.one.d, weights + first, vector + first, out)

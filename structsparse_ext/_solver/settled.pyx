"""A design for one fit after another, whose bits do not depend on the fits before. Columns can be barred from a fit.

A stored design rounds differently once it has cached a column or built its sketch. So `swept` caches every column
before its first use, and `passed`, which is the same matrix, has the sketch and caches none.
"""
cimport cython
from libc.stdint cimport INT32_MAX, int64_t
from libc.string cimport memcpy

from structsparse_ext._solver.design cimport Design
from structsparse_ext._solver.kernels cimport SS_VECTORS
from structsparse_ext._solver.runtime cimport copy_of

import numpy as np


@cython.final
cdef class SettledDesign(Design):
    """`swept` has no sketch, and may copy all its columns or none. `passed` may copy none."""

    def __init__(self, Design swept, Design passed):
        super().__init__(swept.n, copy_of(swept.stds, swept.d, np.float64), swept.team)
        self.swept = swept
        self.passed = passed
        self.column_cost = swept.column_cost
        self.bytes_of_data = swept.bytes_of_data
        self.only_bounds = swept.only_bounds
        self.has_gram = swept.has_gram
        self.vectors = <double*>self.arena.take(SS_VECTORS * self.n * sizeof(double))
        self.spare = self.arena.doubles(self.d)
        self.every = self.arena.indices(self.d)
        cdef int64_t j
        for j in range(self.d):
            self.every[j] = j
        self.barred_count = self.d
        self.bar(NULL, 0)

    cdef int settle(self) except -1 nogil:
        # It comes before any product but `correlate_all`.
        if not self.is_settled:
            self.swept.cache(self.every, self.d)
            self.is_settled = True
        return 0

    cdef void bar(self, const int64_t* columns, int64_t count) noexcept nogil:
        # Until the next call these columns are zero, just as constant ones are. The caller keeps the list alive.
        if self.barred_count:
            memcpy(<double*>self.stds, self.swept.stds, self.d * sizeof(double))
            memcpy(self.multipliers, self.swept.multipliers, self.d * sizeof(double))
            memcpy(self.cached_means, self.swept.cached_means, self.d * sizeof(double))
        self.barred = columns
        self.barred_count = count
        self.mask(<double*>self.stds)
        self.mask(self.multipliers)
        self.mask(self.cached_means)

    cdef void mask(self, double* by_column) noexcept nogil:
        cdef int64_t k
        for k in range(self.barred_count):
            by_column[self.barred[k]] = 0

    cdef int correlate_all(self, int64_t number, double** outs) except -1 nogil:
        # The first few of `vectors` with all the columns, barred or not. `outs` has room for SS_VECTORS addresses.
        cdef const double* vectors[SS_VECTORS]
        cdef int64_t v
        for v in range(number):
            vectors[v] = self.vectors + v * self.n
        if number == 1 and not self.only_bounds:  # a dense design sums a lone vector in another order
            vectors[1] = vectors[0]
            outs[1] = self.spare
            number = 2
        return self.passed.correlate_several(self.every, self.d, vectors, number, outs)

    # The interface

    cdef int correlate(self, const int64_t* columns, int64_t count, const double* vector, double* out) except -1 nogil:
        cdef int is_complete = self.swept.correlate(columns, count, vector, out)
        self.mask(out)
        return is_complete

    cdef int add_product(self, const int64_t* columns, int64_t count, const double* coefs, double* out) except -1 nogil:
        cdef int64_t k
        if not self.barred_count:
            return self.swept.add_product(columns, count, coefs, out)
        for k in range(count):
            self.spare[k] = coefs[k] if self.stds[columns[k]] else 0
        return self.swept.add_product(columns, count, self.spare, out)

    cdef int correlate_several(self, const int64_t* columns, int64_t count, const double** vectors, int64_t number,
                               double** outs) except -1 nogil:
        cdef int64_t v
        self.swept.correlate_several(columns, count, vectors, number, outs)
        for v in range(number):
            self.mask(outs[v])
        return 0

    cdef int gram(self, const int64_t* columns, int64_t first, int64_t count, const double* weights,
                  const double* centres, double* out, int64_t stride) except -1 nogil:
        cdef int64_t i, k
        self.swept.gram(columns, first, count, weights, centres, out, stride)
        for i in range(first, count if self.barred_count else first):
            for k in range(i + 1):
                if not (self.stds[columns[i]] and self.stds[columns[k]]):
                    out[i * stride + k] = 0
        return 0

    cdef double gram_time(self, int64_t first, int64_t count) noexcept nogil:
        return self.swept.gram_time(first, count)

    cdef int prepare_estimates(self, int64_t unknown, int64_t checks) except -1 nogil:
        cdef int is_ready = self.passed.prepare_estimates(unknown, INT32_MAX)
        self.uncertainty = self.passed.uncertainty
        return is_ready

    cdef double estimate(self, const double* vector, double* out) except -1 nogil:
        cdef double size = self.passed.estimate(vector, out)
        self.mask(out)
        return size

    cdef void cached_dots(self, const int64_t* columns, const int64_t* ahead, int64_t count, const float* vector,
                          double* out) noexcept nogil:
        self.swept.cached_dots(columns, ahead, count, vector, out)

    cdef void cached_add(self, const int64_t* columns, int64_t count, const double* coefs, const float* weights,
                         float* out) noexcept nogil:
        self.swept.cached_add(columns, count, coefs, weights, out)

    cdef void cached_moments(self, int64_t column, int64_t ahead, const float* weights, const float* vector,
                             double* out) noexcept nogil:
        self.swept.cached_moments(column, ahead, weights, vector, out)
        if not self.stds[column]:
            out[0] = out[1] = out[2] = 0

    cdef void cached_clear(self, int64_t column, float* vector) noexcept nogil:
        self.swept.cached_clear(column, vector)

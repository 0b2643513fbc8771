"""The design interface: all that the solver asks of X, centred and scaled, whatever its storage.

With several outputs, a vector holds n entries for each in turn, and each column belongs to one of them.
"""
cimport cython
from libc.stdint cimport int8_t, int64_t
from libc.string cimport memcpy, memmove, memset

from structsparse_ext._solver.kernels cimport (
    SS_FLOAT_PADDING, SS_PANEL, SS_VECTORS, Kernels, pieces_of, solver_kernels,
)
from structsparse_ext._solver.runtime cimport Arena, Team, address

import numpy as np

cdef const Kernels* simd = solver_kernels()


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

    def column_costs(self):
        """The time to read each column, of which `column_cost` is the mean."""
        return np.full(self.d, self.column_cost)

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
        memset(vector, 0, self.padded * sizeof(float))

    cdef void cached_dots_several(self, const int64_t* columns, int64_t count, const float* vectors, int64_t number,
                                  double* out) noexcept nogil:
        # `cached_dots` for vectors that lie end to end. `out` has a row of `number` for each column.
        cdef int64_t k, v
        for k in range(count):
            for v in range(number):
                self.cached_dots(columns + k, columns + k, 1, vectors + v * self.padded, out + k * number + v)

    cdef void cached_add_several(self, const int64_t* columns, int64_t count, const double* coefs,
                                 const float* weights, int64_t number, float* out) noexcept nogil:
        # Likewise `cached_add`, for at most SS_PANEL columns. Each vector has its own weights.
        cdef int64_t k, v, first
        for k in range(count):
            for v in range(number):
                first = v * self.padded
                self.cached_add(
                    columns + k, 1, coefs + k * number + v, weights + first if weights else NULL, out + first
                )

    cdef bint open_panel(self, const int64_t* columns, int64_t count, const float* weights,
                         const float* image) noexcept nogil:
        # Returns whether it did. Until it is closed, `cached_dots` and `cached_add` must be given whole groups out of
        # this very list, in order, with this image. All the outputs must have the same weights.
        return False

    cdef void close_panel(self, const float* weights, float* image) noexcept nogil:
        pass


include "repeated.pxi"

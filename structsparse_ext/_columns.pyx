"""The columns that a solver works on, dense or sparse, behind two block products."""
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memset

from structsparse_ext._matrix cimport DENSE, Matrix, View, item_size, read, read_index, start_of
from structsparse_ext._simd cimport Run, optional, select_kernels, ss_kernels

import numpy as np

cdef extern from "vec.h" nogil:
    void PREFETCH(const char*)

cdef const ss_kernels* simd = select_kernels()


cdef class Columns:
    """Points to columns in matrices that it keeps alive, all of one storage type."""

    def __init__(self, int64_t n, int64_t d):
        self.n, self.table, self.owners = n, np.zeros((d, 3), np.uintp), []

    def register(self, const int64_t[::1] columns, Matrix source, const int64_t[::1] places):
        """Column columns[k] is column places[k] of `source`, which is CSC or column-major."""
        cdef const View* X = &source.view
        cdef int64_t k, start
        self.dense, self.single, self.wide = X.layout == DENSE, X.single, X.wide
        self.owners.append(source)
        for k in range(columns.shape[0]):
            if self.dense:
                self.table[columns[k], 0] = <uintptr_t>(X.values + places[k] * X.column_stride)
                self.table[columns[k], 2] = X.n
            else:
                start = start_of(X, places[k])
                self.table[columns[k], 0] = <uintptr_t>(X.values + start * item_size(X))
                self.table[columns[k], 1] = <uintptr_t>(X.indices + start * (8 if X.wide else 4))
                self.table[columns[k], 2] = start_of(X, places[k] + 1) - start

    def missing(self, const int64_t[::1] columns):
        cdef int64_t k
        return [columns[k] for k in range(columns.shape[0]) if not self.table[columns[k], 0]]

    def products(self, const int64_t[::1] columns, const double[::1] vector):
        """vector @ the registered `columns`"""
        result = np.empty(columns.shape[0])
        cdef double[::1] out = result
        cdef Column batch[20 + LOOKAHEAD]
        cdef int64_t first, k
        with nogil:
            for first in range(0, columns.shape[0], 20):
                for k in range(20 + LOOKAHEAD):
                    batch[k] = self.at(columns[min(first + k, columns.shape[0] - 1)])
                self.dots(batch, min(20, columns.shape[0] - first), &vector[0], &out[first])
        return result

    def grams(self, const int64_t[:, ::1] columns, const double[::1] weights):
        """V.T @ diag(weights) @ V for the dense columns V in each row of `columns`; None means ones."""
        cdef int64_t size = columns.shape[1], g, a, b
        result = np.empty((columns.shape[0], size, size))
        cdef double[:, :, ::1] out = result
        cdef double[::1] weighted = np.empty(self.n)
        cdef uintptr_t[::1] addresses = np.empty(size, np.uintp)
        cdef Run* runs = <Run*>&addresses[0]
        cdef double one = 1
        for g in range(columns.shape[0]):
            with nogil:
                for a in range(size):
                    runs[a] = self.at(columns[g, a]).values
                    memset(&weighted[0], 0, self.n * sizeof(double))
                    simd.combine(runs + a, NULL, 1, self.single, &one, optional(weights), self.n, &weighted[0])
                    simd.dots(runs, NULL, a + 1, self.single, &weighted[0], self.n, &out[g, a, 0])
                    for b in range(a):
                        out[g, b, a] = out[g, a, b]
            PyErr_CheckSignals()
        return result

    cdef Column at(self, int64_t j) noexcept nogil:
        cdef Column column
        column.values, column.rows, column.count = <Run>self.table[j, 0], <Run>self.table[j, 1], self.table[j, 2]
        return column

    cdef void dots(self, const Column* columns, int64_t count, const double* vector, double* out) noexcept nogil:
        cdef Run runs[20 + LOOKAHEAD]
        cdef int64_t first, k, lead = min(count, 5)
        if self.dense:
            for first in range(0, count, 20):
                for k in range(min(20, count - first) + lead):
                    runs[k] = columns[first + k].values
                simd.dots(runs, runs + lead, min(20, count - first), self.single, vector, self.n, out + first)
            return
        for k in range(LOOKAHEAD - min(count, LOOKAHEAD), LOOKAHEAD):
            PREFETCH(columns[count + k].values)
            PREFETCH(columns[count + k].values + 64)
            PREFETCH(columns[count + k].rows)
        if self.single or self.wide:
            for k in range(count):
                out[k] = sparse_dot(&columns[k], vector, self.single, self.wide)
        else:
            for k in range(count):
                out[k] = sparse_dot(&columns[k], vector, False, False)

    cdef void add(self, const Column* columns, int64_t count, const double* coefs, const double* weights,
                  double* out) noexcept nogil:
        # out += weights * (columns @ coefs), with NULL as ones.
        cdef Run runs[20]
        cdef int64_t first, k
        if not self.dense:
            for k in range(count):
                if self.single or self.wide or weights:
                    sparse_add(&columns[k], coefs[k], weights, out, self.single, self.wide)
                else:
                    sparse_add(&columns[k], coefs[k], NULL, out, False, False)
            return
        for first in range(0, count, 20):
            for k in range(min(20, count - first)):
                runs[k] = columns[first + k].values
            simd.combine(runs, NULL, min(20, count - first), self.single, coefs + first, weights, self.n, out)


cdef inline double sparse_dot(const Column* column, const double* vector, bint single, bint wide) noexcept nogil:
    cdef double total = 0
    cdef int64_t k
    for k in range(column.count):
        total += read(column.values, k, single) * vector[read_index(column.rows, k, wide)]
    return total


cdef inline void sparse_add(
    const Column* column, double coef, const double* weights, double* out, bint single, bint wide
) noexcept nogil:
    cdef int64_t k, row
    for k in range(column.count):
        row = read_index(column.rows, k, wide)
        out[row] += coef * read(column.values, k, single) * (weights[row] if weights else 1)

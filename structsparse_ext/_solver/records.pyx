"""The solutions of a path, gathered into arrays."""
cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from structsparse_ext._solver.iterate cimport Iterate
from structsparse_ext._solver.loss cimport Point
from structsparse_ext._solver.runtime cimport address

import numpy as np

cdef enum:
    MIN_RECORDED = 120  # NumPy keeps the memory of arrays this small for reuse


@cython.final
cdef class SparseRows:
    """Grows the three arrays of a CSR matrix, a row at a time."""

    def __init__(self, int64_t rows):
        self.pointers = np.zeros(rows + 1, np.int64)
        self.pointer = <int64_t*>address(self.pointers, np.int64, rows + 1)
        self.grow(MIN_RECORDED)

    cdef int grow(self, int64_t capacity) except -1:
        if self.indices is None:
            self.indices = np.empty(capacity, np.int64)
            self.values = np.empty(capacity)
        else:  # nothing else refers to them yet
            self.indices.resize(capacity, refcheck=False)
            self.values.resize(capacity, refcheck=False)
        self.place = <int64_t*>address(self.indices, np.int64, capacity)
        self.value = <double*>address(self.values, np.float64, capacity)
        self.capacity = capacity
        return 0

    cdef int add(self, Iterate iterate) except -1 nogil:
        # The next row is its x.
        cdef int64_t filled = self.count, group, k
        if filled + iterate.member_count > self.capacity:
            with gil:
                self.grow(max(self.capacity * 3 // 2, filled + iterate.member_count))
        for group in range(iterate.sets.count):
            if iterate.nonzero[group]:
                for k in range(iterate.sets.starts[group], iterate.sets.starts[group + 1]):
                    self.place[filled] = k
                    self.value[filled] = iterate.x[k]
                    filled += iterate.x[k] != 0
        self.pointer += 1
        self.pointer[0] = self.count = filled
        return 0

    cdef tuple arrays(self):
        self.indices.resize(self.count, refcheck=False)
        self.values.resize(self.count, refcheck=False)
        return self.pointers, self.indices, self.values


@cython.final
cdef class Records:
    def __init__(self, int64_t count, int64_t outputs):
        self.latents = SparseRows(count)
        self.outputs = outputs
        self.table = np.empty((count, 4 + outputs))
        self.row = <double*>address(self.table, np.float64, self.table.size)

    cdef int add(
        self, Iterate iterate, const Point* point, double gap, double dual_scale, int64_t n_iter
    ) except -1 nogil:
        self.row[0] = gap
        self.row[1] = dual_scale
        self.row[2] = n_iter
        self.row[3] = point.value
        memcpy(self.row + 4, point.intercepts, self.outputs * sizeof(double))
        self.row += 4 + self.outputs
        return self.latents.add(iterate)

    cdef tuple arrays(self):
        columns = self.table.T
        return self.latents.arrays(), self.table[:, 4:], columns[3], columns[0], columns[1], columns[2].astype(np.int64)

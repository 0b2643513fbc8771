# The solutions of a path, gathered into arrays.

@cython.final
cdef class SparseRows:
    """Grows the three arrays of a CSR matrix, a row at a time."""

    cdef object pointers, places, values
    cdef int64_t* pointer
    cdef int64_t* place
    cdef double* value
    cdef int64_t count, capacity

    def __init__(self, int64_t rows):
        self.pointers = np.zeros(rows + 1, np.int64)
        self.pointer = <int64_t*>address(self.pointers, np.int64, rows + 1)

    cdef int grow(self, int64_t capacity) except -1:
        places = np.empty(capacity, np.int64)
        values = np.empty(capacity)
        if self.count:
            places[:self.count] = self.places[:self.count]
            values[:self.count] = self.values[:self.count]
        self.places = places
        self.values = values
        self.place = <int64_t*>address(places, np.int64, capacity)
        self.value = <double*>address(values, np.float64, capacity)
        self.capacity = capacity
        return 0

    cdef int add(self, const double* dense, const int64_t* candidates, int64_t count) except -1 nogil:
        # The next row is `dense`, which is zero but at the candidates.
        cdef int64_t filled = self.count, i
        if filled + count > self.capacity:
            with gil:
                self.grow(max(2 * self.capacity, filled + count, 1024))
        for i in range(count):
            self.place[filled] = candidates[i]
            self.value[filled] = dense[candidates[i]]
            filled += dense[candidates[i]] != 0
        self.pointer += 1
        self.pointer[0] = self.count = filled
        return 0

    cdef tuple arrays(self):
        return self.pointers, copy_of(self.place, self.count, np.int64), copy_of(self.value, self.count, np.float64)


@cython.final
cdef class Records:
    cdef SparseRows latents
    cdef object table
    cdef double* row
    cdef int64_t outputs

    def __init__(self, int64_t count, int64_t outputs):
        self.latents = SparseRows(count)
        self.outputs = outputs
        self.table = np.empty((count, 4 + outputs))
        self.row = <double*>address(self.table, np.float64, self.table.size)

    cdef int add(self, Iterate iterate, const Point* point, double gap, double shrink, int64_t n_iter) except -1 nogil:
        self.row[0] = gap
        self.row[1] = shrink
        self.row[2] = n_iter
        self.row[3] = point.value
        memcpy(self.row + 4, point.intercepts, self.outputs * sizeof(double))
        self.row += 4 + self.outputs
        return self.latents.add(iterate.x, iterate.positions, iterate.member_count)

    cdef tuple arrays(self):
        gaps, shrinks, n_iter, values = self.table.T[:4]
        return self.latents.arrays(), self.table[:, 4:], values, gaps, shrinks, n_iter.astype(np.int64)

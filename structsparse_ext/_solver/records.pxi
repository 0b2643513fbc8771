# The solutions of a path, gathered into arrays.

cdef enum:
    LEAST_RECORDED = 1024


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
        self.places = np.empty(0, np.int64)
        self.values = np.empty(0)

    cdef int grow(self, int64_t capacity) except -1:
        # Nothing else refers to them yet.
        self.places.resize(capacity, refcheck=False)
        self.values.resize(capacity, refcheck=False)
        self.place = <int64_t*>address(self.places, np.int64, capacity)
        self.value = <double*>address(self.values, np.float64, capacity)
        self.capacity = capacity
        return 0

    cdef int add(self, Iterate iterate) except -1 nogil:
        # The next row is its x.
        cdef int64_t filled = self.count, group, k
        if filled + iterate.member_count > self.capacity:
            with gil:
                self.grow(max(self.capacity * 3 // 2, filled + iterate.member_count, LEAST_RECORDED))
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
        self.places.resize(self.count, refcheck=False)
        self.values.resize(self.count, refcheck=False)
        return self.pointers, self.places, self.values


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
        return self.latents.add(iterate)

    cdef tuple arrays(self):
        gaps, shrinks, n_iter, values = self.table.T[:4]
        return self.latents.arrays(), self.table[:, 4:], values, gaps, shrinks, n_iter.astype(np.int64)

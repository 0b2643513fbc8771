# The nodes of branch and bound for least squares. Plane rotations keep a triangular factor, so no digits are lost to
# a Gram matrix, and a node costs as much as its factor has entries.

cdef double NODE_WORK = 2000  # of a node, whatever its size


cdef inline void rotate(double* upper, double* lower, int64_t count, int64_t cleared) noexcept nogil:
    # Rotates two rows so that lower[cleared] becomes 0.
    cdef double length = sqrt(upper[cleared] * upper[cleared] + lower[cleared] * lower[cleared]), cosine, sine, above
    cdef int64_t j
    if lower[cleared] != 0 and length > 1e-150:
        cosine = upper[cleared] / length
        sine = lower[cleared] / length
        for j in range(count):
            above = upper[j]
            upper[j] = cosine * above + sine * lower[j]
            lower[j] = cosine * lower[j] - sine * above
    lower[cleared] = 0


@cython.final
cdef class SquaresNode:
    """It has `chosen` some groups, and must add `missing` more from `count` others. No such choice is below `lower`.

    The loss is (sum((target - columns @ coef)**2) + tail) / 2, with the chosen groups projected out. The `width`
    columns are those of the other groups in turn. They started with length 1, and what is left of one below `rounding`
    is no direction. Each of the `height` rows holds the columns' entries from the diagonal on, and then the target's.
    """

    cdef readonly tuple chosen
    cdef readonly int64_t missing, count, width, height
    cdef readonly double lower
    cdef double tail, rounding
    cdef bint keeps_order, has_gains
    cdef int64_t stride
    cdef void* memory
    cdef double* rows
    cdef int64_t* groups  # with the next two, one entry per group
    cdef int64_t* sizes
    cdef double* gains  # twice what adding it takes off the loss

    def __dealloc__(self):
        PyMem_Free(self.memory)

    @staticmethod
    def root(triangle, groups, sizes, int64_t fixed, int64_t k, double rounding, bint keeps_order):
        """`triangle` has `fixed` columns that are in every model, then those of the groups, and then the target.

        A node branches on the group that gains most, or with `keeps_order` on the first.
        """
        cdef SquaresNode node = SquaresNode.__new__(SquaresNode)
        cdef int64_t i
        node.chosen = ()
        node.missing = k
        node.rounding = rounding
        node.keeps_order = keeps_order
        node.allocate(len(triangle), triangle.shape[1], len(groups) + 1)
        node.width = node.stride - 1
        memcpy(node.rows, address(triangle, np.float64, triangle.size), triangle.nbytes)
        node.groups[0] = -1
        node.sizes[0] = fixed
        for i in range(1, node.count):
            node.groups[i] = groups[i - 1]
            node.sizes[i] = sizes[i - 1]
        return node.child(0, True)

    @property
    def bytes(self):
        return self.height * self.stride * sizeof(double)

    @property
    def work(self):
        """Of `split`."""
        cdef double entries = self.height * (self.width - self.height / 2.0), size = self.width / max(self.count, 1.0)
        if self.missing == 1:
            return NODE_WORK + 0.5 * entries * size
        return NODE_WORK + entries * (0.6 + 0.6 * size) + 20 * self.height * size

    cdef int allocate(self, int64_t height, int64_t stride, int64_t count) except -1:
        self.height = height
        self.stride = stride
        self.count = count
        self.memory = PyMem_Malloc((height * stride + 3 * count + 1) * sizeof(double))
        if self.memory == NULL:
            raise MemoryError("no memory is left for the search over groups")
        self.groups = <int64_t*>self.memory
        self.sizes = self.groups + count
        self.gains = <double*>(self.sizes + count)
        self.rows = self.gains + count
        return 0

    cdef SquaresNode heir(self, int64_t height, int64_t stride, int64_t count):
        cdef SquaresNode node = SquaresNode.__new__(SquaresNode)
        node.chosen = self.chosen
        node.missing = self.missing
        node.tail = self.tail
        node.rounding = self.rounding
        node.keeps_order = self.keeps_order
        node.allocate(height, stride, count)
        return node

    cdef SquaresNode child(self, int64_t place, bint takes):
        # Without the group in this place, which is projected out if the child `takes` it.
        cdef SquaresNode node = self.heir(self.height, self.width + 1, self.count - 1)
        cdef int64_t size = self.sizes[place], first = 0, i, j
        for i in range(self.count - 1):
            j = i + (i >= place)
            node.groups[i] = self.groups[j]
            node.sizes[i] = self.sizes[j]
            node.gains[i] = self.gains[j] if self.has_gains else 0
            first += self.sizes[i] * (i < place)
        node.has_gains = self.has_gains and not takes
        node.width = self.width - size
        node.copy_rows(self, first, size)
        node.restore(size - node.project(first, size) if takes else size)
        node.lower = max(self.lower, node.tail / 2)
        return node

    cdef void copy_rows(self, SquaresNode parent, int64_t first, int64_t size) noexcept:
        # The `size` columns from `first` on move behind the target, which leaves so many bands below the diagonal.
        cdef int64_t i, j, start
        cdef const double* source
        cdef double* row
        for i in range(self.height):
            source = parent.rows + i * parent.stride
            row = self.rows + i * self.stride
            for j in range(max(i - size, 0), min(i, first)):
                row[j] = 0
            if i < first:
                memcpy(row + i, source + i, (first - i) * sizeof(double))
            start = max(i, first + size)
            memcpy(row + start - size, source + start, (parent.width + 1 - start) * sizeof(double))
            for j in range(size):
                row[self.width + 1 + j] = source[first + j] if first + j >= i else 0

    cdef int64_t project(self, int64_t first, int64_t size) noexcept:
        # Rotates each column behind the target into the top row, and drops those rows. Returns how many they are.
        cdef int64_t rank = 0, column, stop, start, i, j
        cdef double squares
        cdef double* row
        for j in range(size):
            column = self.width + 1 + j
            stop = min(first + j + 1, self.height)
            squares = 0
            for i in range(rank, stop):
                squares += self.rows[i * self.stride + column] * self.rows[i * self.stride + column]
            if squares <= self.rounding * self.rounding:
                continue
            for i in range(stop - 1, rank, -1):
                start = max(i - size, 0)
                row = self.rows + i * self.stride + start
                rotate(row - self.stride, row, self.stride - start, column - start)
            rank += 1
        self.rows += rank * self.stride
        self.height -= rank
        return rank

    cdef void restore(self, int64_t bands) noexcept:
        # Clears the bands below the diagonal. The rows that are left with only the target go to the tail.
        cdef int64_t stride = self.stride, i, j
        for j in range(min(self.width, self.height)):
            for i in range(j + 1, min(j + bands + 1, self.height)):
                if self.rows[i * stride + j]:
                    rotate(self.rows + j * stride + j, self.rows + i * stride + j, self.width + 1 - j, 0)
        while self.height > self.width:
            self.height -= 1
            self.tail += self.rows[self.height * stride + self.width] * self.rows[self.height * stride + self.width]

    cdef int fill_gains(self) except -1:
        cdef int64_t widest = 1, first = 0, group, i, j
        for group in range(self.count):
            widest = max(widest, self.sizes[group])
        cdef double* scratch = <double*>PyMem_Malloc(max(self.width, (widest + 1) * self.height) * sizeof(double))
        if scratch == NULL:
            raise MemoryError("no memory is left for the search over groups")
        cdef const double* row
        if widest == 1:  # all the columns at once, along the rows
            memset(scratch, 0, self.width * sizeof(double))
            memset(self.gains, 0, self.width * sizeof(double))
            for i in range(self.height):
                row = self.rows + i * self.stride
                for j in range(i, self.width):
                    scratch[j] += row[j] * row[j]
                    self.gains[j] += row[j] * row[self.width]
            for j in range(self.width):
                self.gains[j] *= self.gains[j] / scratch[j] if scratch[j] > self.rounding * self.rounding else 0
        for group in range(0 if widest == 1 else self.count):
            self.gains[group] = self.gain(first, self.sizes[group], scratch)
            first += self.sizes[group]
        PyMem_Free(scratch)
        self.has_gains = True
        return 0

    cdef double gain(self, int64_t first, int64_t size, double* block) noexcept:
        # By the modified Gram-Schmidt method, on a copy of these columns and of the target.
        cdef int64_t height = min(first + size, self.height), i, j
        cdef double total = 0, squares, along = 0
        cdef const double* row
        cdef const double* column
        for i in range(height):
            row = self.rows + i * self.stride
            for j in range(size):
                block[j * height + i] = row[first + j] if first + j >= i else 0
            block[size * height + i] = row[self.width]
        for j in range(size):
            column = block + j * height
            squares = simd.dot(column, column, height)
            if squares <= self.rounding * self.rounding:
                continue
            for i in range(j + 1, size + 1):
                along = simd.dot(column, block + i * height, height) / squares
                if j + 1 < size:
                    add_multiple(block + i * height, -along, column, height)
            total += along * along * squares
        return total

    def split(self, double cutoff):
        """Nodes that share out its choices: first the one without a group, and then the one with it.

        Where one group is missing, only the best choice is left. Unlike a node of fits, it has no use for `cutoff`.
        """
        cdef int64_t place = 0, i
        cdef double squares = self.tail
        cdef SquaresNode taken
        if not (self.has_gains or self.keeps_order and self.missing > 1):
            self.fill_gains()
        for i in range(self.count if self.has_gains else 0):
            if self.gains[i] > self.gains[place]:
                place = i
        if self.missing > 1:
            taken = self.child(place, True)
        else:
            for i in range(self.height):
                squares += self.rows[i * self.stride + self.width] * self.rows[i * self.stride + self.width]
            taken = self.heir(0, 0, 0)
            taken.lower = max(self.lower, (squares - self.gains[place]) / 2)
        taken.chosen = self.chosen + (self.groups[place],)
        taken.missing = self.missing - 1
        return [self.child(place, False), taken] if 1 < self.missing < self.count else [taken]

# Newton systems on a few columns, in float64, from a Hessian of the loss that is kept from one alpha to the next.

cdef enum:
    MAX_KEPT = 1024  # columns

cdef double MAX_DRIFT = 0.15  # of the rows' curvatures, relative to their sum
cdef double MIN_CURVATURE_RATIO = 1e-3  # of any one row's to the kept one


@cython.final
cdef class KeptHessian:
    """The loss's Hessian in some columns, with the intercepts at their best, and a Cholesky factor.

    It is exact for a quadratic loss. For another, the true Hessian is at least `min_ratio` times the kept one.
    The multinomial loss has no `capacity`, since its Hessian is singular along each column's sum over the classes.
    """

    cdef Design design
    cdef Loss loss
    cdef Arena arena
    cdef int64_t capacity, count, size
    cdef double min_ratio
    cdef int64_t* slots  # per column: one more than its row of `gram`, or 0
    cdef int64_t* columns  # per row of `gram`
    cdef double* gram
    cdef double* system  # `size` rows of `size`; the lower triangle holds the matrix, and then its factor
    cdef double* scores  # per row of the design, with the next: where `gram` was computed
    cdef double* curvature
    cdef double* vector  # scratch, with the rest
    cdef double* curved
    cdef double* products

    def __init__(self, Design design, Loss loss, int64_t members):
        self.design = design
        self.loss = loss
        self.capacity = 0 if loss.is_coupled and loss.outputs > 1 else min(members, MAX_KEPT)
        self.arena = Arena()
        self.slots = self.arena.indices(design.d)
        self.columns = self.arena.indices(self.capacity)
        self.gram = <double*>self.arena.take(self.capacity * self.capacity * sizeof(double))
        self.system = <double*>self.arena.take(self.capacity * self.capacity * sizeof(double))
        self.scores = self.arena.doubles(design.n * loss.is_coupled)
        self.curved = self.arena.doubles(design.n * design.outputs)
        self.curvature = self.arena.doubles(design.n * design.outputs)
        self.vector = self.arena.doubles(design.n * design.outputs)
        self.products = self.arena.doubles(max(design.d, self.capacity))

    cdef void forget(self) noexcept nogil:
        while self.count:
            self.count -= 1
            self.slots[self.columns[self.count]] = 0

    cdef bint is_near(self, const Point* point) noexcept nogil:
        # Whether the kept curvatures will do at this point. It also sets `min_ratio`.
        cdef double drift = 0, mass = 0, low = INFINITY, high = -INFINITY
        cdef int64_t i
        self.min_ratio = 1
        for i in range(0 if self.loss.is_quadratic else self.design.n * self.design.outputs):
            drift += fabs(point.curvature[i] - self.curvature[i])
            mass += self.curvature[i]
            if point.curvature[i] < self.min_ratio * self.curvature[i]:
                self.min_ratio = point.curvature[i] / self.curvature[i]
        if self.loss.is_coupled:  # Cox's Hessian sums covariances, whose weights shrink by at most this factor
            for i in range(self.design.n):
                low = min(low, point.scores[i] - self.scores[i])
                high = max(high, point.scores[i] - self.scores[i])
            self.min_ratio = exp(low - high)
        return drift <= MAX_DRIFT * mass and self.min_ratio >= MIN_CURVATURE_RATIO

    cdef int keep(self, int64_t column) except -1 nogil:
        cdef int64_t n = self.design.n, row = self.count, i
        cdef int64_t first = column // (self.design.d // self.design.outputs) * n
        cdef const double* curvature = self.curvature + first
        cdef double* vector = self.vector + first
        cdef double one = 1, mean = 0, mass = sums_of(simd, curvature, n).total
        memset(self.vector, 0, n * self.design.outputs * sizeof(double))
        self.design.add_product(&column, 1, &one, self.vector)
        if self.loss.fit_intercept and mass > 0:
            mean = simd.dot(curvature, vector, n) / mass
        if self.loss.is_coupled:
            self.loss.curve(self.vector, self.curved)
        else:
            memset(self.curved, 0, n * self.design.outputs * sizeof(double))
            for i in range(n):
                self.curved[first + i] = curvature[i] * (vector[i] - mean)
        self.columns[row] = column
        self.design.correlate(self.columns, row + 1, self.curved, self.products)
        for i in range(row + 1):
            self.gram[row * self.capacity + i] = self.gram[i * self.capacity + row] = self.products[self.columns[i]]
        self.slots[column] = self.count = row + 1
        return 0

    cdef int assemble(self, const Point* point, const int64_t* columns, int64_t size,
                      const double* ridges) except -1 nogil:
        # Fills `system` for at most `capacity` columns, which may repeat. `ridges` is NULL, or has one for each column.
        cdef int64_t missing = 0, i, k
        cdef Point kept = point[0]
        cdef const double* row
        for i in range(size):
            missing += not self.slots[columns[i]]
        if self.count == 0 or self.count + missing > self.capacity or not self.is_near(point):
            self.forget()
            memcpy(self.curvature, point.curvature, self.design.n * self.design.outputs * sizeof(double))
            memcpy(self.scores, point.scores, self.design.n * self.loss.is_coupled * sizeof(double))
            self.min_ratio = 1
        if self.loss.is_coupled:
            kept.scores = self.scores
            self.loss.prepare(&kept)
        self.size = size
        for i in range(size):
            if not self.slots[columns[i]]:
                self.keep(columns[i])
            row = self.gram + (self.slots[columns[i]] - 1) * self.capacity
            for k in range(i + 1):
                self.system[i * size + k] = row[self.slots[columns[k]] - 1]
            for k in range(i + 1 if ridges else 0):
                if columns[k] == columns[i]:
                    self.system[i * size + k] += 2 * ridges[columns[i]]
        return 0

    cdef int factor(self, const double* min_pivots) except -1 nogil:
        # Cholesky's method, a column at a time. Returns whether every pivot was above its minimum.
        cdef int64_t size = self.size, i, j
        cdef Runs rows = Runs(NULL, <const char*>self.system, size * sizeof(double), size, 0, NULL, NULL, False)
        cdef double pivot
        self.design.team.count_work(size * size * size // 6)
        for j in range(size):
            rows.length = j
            simd.dots(&rows, j, size, self.system + j * size, self.products)
            pivot = self.system[j * size + j] - self.products[j]
            if not pivot > min_pivots[j]:
                return False
            pivot = 1 / sqrt(pivot)
            for i in range(j, size):
                self.system[i * size + j] = (self.system[i * size + j] - self.products[i]) * pivot
        return True

    cdef double solve(self, double* right) noexcept nogil:
        # In place. Returns the product of the right side and the solution, which is Newton's decrement.
        cdef int64_t size = self.size, i, k
        cdef const double* row
        cdef double decrement, entry
        for i in range(size):
            row = self.system + i * size
            right[i] = (right[i] - simd.dot(row, right, i)) / row[i]
        decrement = simd.dot(right, right, size)
        for i in range(size - 1, -1, -1):
            row = self.system + i * size
            entry = right[i] / row[i]
            right[i] = entry
            for k in range(i):
                right[k] -= entry * row[k]
        return decrement

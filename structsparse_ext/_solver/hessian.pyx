"""The loss's Hessian in some columns, as a matrix in float64 that is kept from one step and alpha to the next."""
cimport cython
from libc.math cimport INFINITY, exp, fabs
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from structsparse_ext._solver.design cimport Design
from structsparse_ext._solver.kernels cimport SS_VECTORS, Kernels, solver_kernels, sums_of
from structsparse_ext._solver.loss cimport Loss, Point
from structsparse_ext._solver.runtime cimport Arena

cdef const Kernels* simd = solver_kernels()

cdef enum:
    MIN_TILED = 16  # new columns; for fewer, gathering all the others into tiles costs more than it saves
    VECTORS = 4  # new columns to a pass, where each is a product with the Hessian in the scores
    CURVE_TIME = 8  # nanoseconds a row, of such a product for a coupled loss

cdef double MAX_DRIFT = 0.15  # of the rows' curvatures, relative to their sum
cdef double MIN_RATIO = 1e-3  # of any one row's curvature to the kept one


@cython.final
cdef class KeptHessian:
    """The intercepts are at their best. It is exact for a quadratic loss, and otherwise at the point of `move_to`.

    The multinomial loss has no `capacity`, since its Hessian is singular along each column's sum over the classes.
    """

    def __init__(self, Design design, Loss loss):
        self.design = design
        self.loss = loss
        self.capacity = 0 if loss.is_coupled and loss.outputs > 1 else MAX_KEPT
        self.arena = Arena()

    cdef int move_to(self, const Point* point) except -1 nogil:
        # The columns are forgotten, and those that `keep` then gets have the Hessian at this evaluated point.
        cdef int64_t length = self.design.n * self.design.outputs
        cdef Point kept = point[0]
        if not self.version:
            self.slots = self.arena.indices(self.design.d)
            self.columns = self.arena.indices(self.capacity)
            self.means = self.arena.doubles(self.design.d)
            self.products = self.arena.doubles(VECTORS * self.design.d)
            self.scores = self.arena.doubles(length * self.loss.is_coupled)
            self.curvature = self.arena.doubles(length)
            if self.loss.is_coupled:
                with gil:
                    self.twin = self.loss.twin()
        self.forget()
        self.version += 1
        memcpy(self.curvature, point.curvature, length * sizeof(double))
        self.mass = sums_of(simd, self.curvature, length).total
        if self.loss.is_coupled:
            kept.scores = <double*>memcpy(self.scores, point.scores, length * sizeof(double))
            self.twin.prepare(&kept)
        return 0

    cdef void forget(self) noexcept nogil:
        while self.count:
            self.count -= 1
            self.slots[self.columns[self.count]] = 0

    cdef inline double* row(self, int64_t column) noexcept nogil:
        return self.matrix + (self.slots[column] - 1) * self.stride

    cdef int64_t missing(self, const int64_t* columns, int64_t count) noexcept nogil:
        cdef int64_t found = 0, k
        if not self.count:
            return count
        for k in range(count):
            found += not self.slots[columns[k]]
        return found

    cdef int keep(self, const int64_t* columns, int64_t count) except -1 nogil:
        # At most `capacity` columns, which may repeat. Others may be forgotten to make room for them.
        cdef int64_t missing = self.missing(columns, count), first, i, k
        if missing == 0:
            return 0
        if self.count + missing > self.capacity:
            self.forget()
        first = self.count
        for k in range(self.design.d if self.design.has_whole_gram else count):
            i = k if self.design.has_whole_gram else columns[k]
            if not self.slots[i]:
                self.columns[self.count] = i
                self.count += 1
                self.slots[i] = self.count
        self.reserve(self.count, first)
        if self.loss.is_coupled or not self.design.has_gram or (self.count - first < MIN_TILED and first):
            self.fill_by_products(first)
        else:
            if self.loss.fit_intercept and not self.loss.is_quadratic and self.mass > 0:
                self.design.correlate(self.columns + first, self.count - first, self.curvature, self.products)
                for k in range(first, self.count):
                    self.means[self.columns[k]] = self.products[self.columns[k]] / self.mass
            self.design.gram(self.columns, first, self.count, self.curvature, self.means, self.matrix, self.stride)
        for i in range(first, self.count):
            for k in range(i):
                self.matrix[k * self.stride + i] = self.matrix[i * self.stride + k]
        return 0

    cdef int reserve(self, int64_t count, int64_t filled) except -1 nogil:
        if count > self.stride:
            with gil:
                grow(self, count, filled)
        return 0

    cdef int fill_by_products(self, int64_t first) except -1 nogil:
        cdef int64_t length = self.design.n * self.design.outputs
        cdef int64_t number, column, v, k
        cdef double one = 1
        cdef double* curved[SS_VECTORS]
        cdef double* products[SS_VECTORS]
        if self.vectors == NULL:
            self.vectors = <double*>self.arena.take((1 + VECTORS) * length * sizeof(double))
        while first < self.count:
            number = min(VECTORS, self.count - first)
            for v in range(number):
                column = self.columns[first + v]
                curved[v] = self.vectors + (1 + v) * length
                products[v] = self.products + v * self.design.d
                memset(self.vectors, 0, length * sizeof(double))
                self.design.add_product(&column, 1, &one, self.vectors)
                self.curve(self.vectors, curved[v])
                if self.loss.fit_intercept and not self.loss.is_quadratic and self.mass > 0:
                    self.means[column] = simd.dot(self.curvature, self.vectors, length) / self.mass
            self.design.correlate_several(self.columns, first + number, <const double**>curved, number, products)
            for v in range(number):
                for k in range(first + v + 1):
                    self.matrix[(first + v) * self.stride + k] = products[v][self.columns[k]]
            first += number
        return 0

    cdef void curve(self, const double* change, double* out) noexcept nogil:
        # out = the kept Hessian in the scores, times their change
        cdef int64_t n = self.design.n, output, first, i
        cdef const double* curvature = self.curvature
        cdef double mean = 0, mass = self.mass
        if self.loss.is_coupled:
            self.twin.curve(change, out)
            return
        for output in range(self.design.outputs):
            first = output * n
            if self.design.outputs > 1:
                mass = sums_of(simd, curvature + first, n).total
            if self.loss.fit_intercept and mass > 0:
                mean = simd.dot(curvature + first, change + first, n) / mass
            for i in range(first, first + n):
                out[i] = curvature[i] * (change[i] - mean)

    cdef double least_ratio(self, const Point* point) noexcept nogil:
        # The Hessian at this point is at least so many times the kept one.
        cdef double ratio = 1, low = INFINITY, high = -INFINITY
        cdef int64_t i
        for i in range(0 if self.loss.is_quadratic else self.design.n * self.design.outputs):
            if point.curvature[i] < ratio * self.curvature[i]:
                ratio = point.curvature[i] / self.curvature[i]
        if self.loss.is_coupled:  # Cox's Hessian sums covariances, whose weights shrink by at most this factor
            for i in range(self.design.n):
                low = min(low, point.scores[i] - self.scores[i])
                high = max(high, point.scores[i] - self.scores[i])
            ratio = exp(low - high)
        return ratio

    cdef bint is_near(self, const Point* point) noexcept nogil:
        cdef double drift = 0
        cdef int64_t i
        for i in range(self.design.n * self.design.outputs if self.version and not self.loss.is_quadratic else 0):
            drift += fabs(point.curvature[i] - self.curvature[i])
        return self.version and drift <= MAX_DRIFT * self.mass and self.least_ratio(point) >= MIN_RATIO


cdef int grow(KeptHessian hessian, int64_t count, int64_t filled) except -1:
    # This is apart from `reserve`, since a function that has a Python local takes the GIL on every return.
    cdef int64_t room = min(max(3 * count // 2, 32), hessian.design.d, hessian.capacity), i
    cdef int64_t stride = ((room + 7) // 8 | 1) * 8
    cdef Arena arena = Arena()
    cdef double* matrix = <double*>arena.take(stride * stride * sizeof(double))
    for i in range(filled):
        memcpy(matrix + i * stride, hessian.matrix + i * hessian.stride, filled * sizeof(double))
    hessian.matrix_arena = arena
    hessian.matrix = matrix
    hessian.stride = stride
    return 0


cdef double fill_time(Design design, Loss loss, int64_t first, int64_t count) noexcept nogil:
    # In nanoseconds, for the rows from `first` to `count`.
    if design.has_gram and not loss.is_coupled:
        return design.gram_time(first, count)
    cdef double rows = design.n * design.outputs * (CURVE_TIME if loss.is_coupled else 2)
    return (count - first) * (rows + 0.1 * (first + count) * design.column_cost)

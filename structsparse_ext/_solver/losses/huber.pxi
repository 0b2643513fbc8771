cdef double WILD_LOSS = 100  # medians of the rows' losses


@cython.final
cdef class HuberLoss(Loss):
    """With r = y - f and c = clip(r, -delta, delta):  c * (r - c / 2)"""

    cdef const double* y
    cdef double delta
    cdef double* pairs  # scratch for medians

    def __init__(self, y, double delta, weights, bint fit_intercept):
        super().__init__(weights, 1, fit_intercept, False)
        self.has_conjugate = self.rebinds = True
        self.has_exact_curvature = False
        self.resolution = min(delta, 1)
        self.y = self.hold(y, self.n)
        self.delta = delta
        self.pairs = <double*>self.arena.take(2 * self.n * sizeof(double))

    cdef bint rebind(self, const double* y, const double* offset, Binding* binding) noexcept nogil:
        cdef double* targets = <double*>self.y
        cdef double delta = self.delta / binding.unit, origin = 0, size, unit
        cdef int64_t n = self.n, i
        subtract_offset(self, y, offset, targets)
        if not sums_of(simd, targets, n).peak < MODERATE:
            return False
        if self.fit_intercept:
            for i in range(n):
                self.pairs[2 * i] = targets[i]
                self.pairs[2 * i + 1] = self.weights[i]
            origin = weighted_median(self.pairs, n)
        for i in range(n):
            targets[i] -= origin
        size = sums_of(simd, targets, n).peak / 2
        if not (is_moderate(size) and is_moderate(delta)):
            return False
        unit = reciprocal_power_of_two(sqrt(size * min(size, delta)))
        for i in range(n):
            targets[i] *= unit
        self.delta = delta * unit
        self.resolution = min(self.delta, 1)
        binding[0] = Binding(origin, unit, unit)
        return True

    cdef inline double row_loss(self, const Point* point, int64_t i) noexcept nogil:
        cdef double size = fabs(self.y[i] - point.scores[i] - point.intercepts[0]), clipped = min(size, self.delta)
        return clipped * (size - clipped / 2)

    cdef double capped_value(self, const Point* point) noexcept nogil:
        cdef double cap = WILD_LOSS * self.delta * self.delta / 2, largest = 0, total = 0
        cdef int64_t i
        for i in range(self.n):
            self.pairs[2 * i] = self.row_loss(point, i)
            self.pairs[2 * i + 1] = self.weights[i]
            largest = max(largest, self.pairs[2 * i])
        if largest <= cap:
            return point.value
        cap = max(cap, WILD_LOSS * weighted_median(self.pairs, self.n))
        for i in range(self.n):
            total += self.pairs[2 * i + 1] * min(self.pairs[2 * i], cap)
        return total

    cdef int derivatives(self, Point* point) except -1 nogil:
        cdef double intercept = point.intercepts[0], delta = self.delta, error
        cdef int64_t i
        for i in range(self.n):
            error = self.y[i] - point.scores[i] - intercept
            point.residual[i] = self.weights[i] * max(min(error, delta), -delta)
            point.curvature[i] = self.weights[i] * (1 if fabs(error) <= delta else DAMPING * delta / fabs(error))
        return 0

    cdef double value(self, const Point* point) except? -1 nogil:
        cdef double intercept = point.intercepts[0], total = 0, size, clipped
        cdef int64_t i
        for i in range(self.n):
            size = fabs(self.y[i] - point.scores[i] - intercept)
            clipped = min(size, self.delta)
            total += self.weights[i] * clipped * (size - clipped / 2)
        return total

    cdef double dual_value(self, const Point* point, double dual_scale) except? -1 nogil:
        cdef double total = 0, slope
        cdef int64_t i
        for i in range(self.n):
            slope = dual_scale * point.residual[i]
            if slope:
                total += slope * (self.y[i] - slope / self.weights[i] / 2)
        return total

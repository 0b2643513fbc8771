@cython.final
cdef class PoissonLoss(MeanLoss):
    """exp(f) - y * f, less its least value, which it has at f = log(y). The counts are divided by their mean."""

    cdef double* y
    cdef double* logs  # with 0 for a count of 0
    cdef double mean_count

    def __init__(self, y, weights, bint fit_intercept):
        super().__init__(weights, fit_intercept)
        self.highest_start = MAX_START
        self.y = self.arena.doubles(self.n)
        self.logs = self.arena.doubles(self.n)
        self.take(<double*>address(y, np.float64, self.n))

    cdef bint take(self, const double* y) noexcept nogil:
        cdef double mean = simd.dot(self.weights, y, self.n), unit = mean if mean else 1
        cdef int64_t i
        for i in range(self.n):
            self.y[i] = y[i] / unit if self.weights[i] else 0
            self.logs[i] = log(self.y[i]) if self.y[i] else 0
        self.mean_count = simd.dot(self.weights, self.y, self.n)
        self.centre_on(log(unit), -log(unit))
        self.slope_unit = 1 / unit
        return 1 / MODERATE < mean < MODERATE

    cdef int evaluate(self, Point* point) except -1 nogil:
        cdef double peak = simd.highest(point.scores, self.weights, self.n) if self.fit_intercept else -self.shift
        cdef double factor = 1
        simd.exponentials(point.scores, -peak, self.n, point.curvature)
        if self.fit_intercept:  # it makes the means add up to the counts
            factor = self.mean_count / simd.dot(self.weights, point.curvature, self.n)
        point.intercepts[0] = log(factor) - peak - self.shift
        point.value = simd.poisson_derivatives(
            point.scores, point.intercepts[0] + self.shift, factor, self.y, self.logs, self.weights, self.n,
            point.residual, point.curvature,
        )
        point.intercept_optimal = True
        return 0

    cdef double dual_value(self, const Point* point, double dual_scale) except? -1 nogil:
        cdef double unshifted = simd.poisson_dual(point.residual, dual_scale, self.y, self.logs, self.weights, self.n)
        return unshifted + self.tilt(point, dual_scale)

    cdef void bound_residuals(self, double* lower, double* upper) noexcept nogil:
        cdef int64_t i
        for i in range(self.n):
            lower[i] = -INFINITY if self.weights[i] else 0
            upper[i] = self.weights[i] * self.y[i]

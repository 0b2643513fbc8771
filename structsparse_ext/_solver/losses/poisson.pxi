cdef double MAX_UNSCALED_MEAN = 1e6  # or its reciprocal


@cython.final
cdef class PoissonLoss(Loss):
    """exp(f) - y * f, less its least value, which it has at f = log(y). `logs` is that, with 0 for a count of 0."""

    cdef const double* y
    cdef const double* logs
    cdef double mean_count

    def __init__(self, y, logs, weights, bint fit_intercept):
        super().__init__(weights, 1, fit_intercept, False)
        self.has_conjugate = self.corrects_residual = self.rebinds = True
        self.y = self.hold(y, self.n)
        self.logs = self.hold(logs, self.n)
        self.mean_count = simd.dot(self.weights, self.y, self.n)

    cdef bint rebind(self, const double* y, const double* offset, Binding* binding) noexcept nogil:
        # Without an intercept to take up the mean, the counts keep their units.
        cdef double* counts = <double*>self.y
        cdef double* logs = <double*>self.logs
        cdef double mean = simd.dot(self.weights, y, self.n), limit = MODERATE
        cdef int64_t i
        if not self.fit_intercept:
            limit = MAX_UNSCALED_MEAN
        if not 1 / limit < mean < limit:
            return False
        if not self.fit_intercept:
            mean = 1
        for i in range(self.n):
            if y[i] < 0:
                return False
            counts[i] = y[i] / mean if self.weights[i] else 0
            logs[i] = log(counts[i]) if counts[i] else 0
        self.mean_count = simd.dot(self.weights, counts, self.n)
        binding[0] = Binding(log(mean), 1, 1 / mean)
        return True

    cdef int evaluate(self, Point* point) except -1 nogil:
        cdef double peak = simd.highest(point.scores, self.weights, self.n) if self.fit_intercept else 0, factor = 1
        simd.exponentials(point.scores, -peak, self.n, point.curvature)
        if self.fit_intercept:  # it makes the means add up to the counts
            factor = self.mean_count / simd.dot(self.weights, point.curvature, self.n)
        point.intercepts[0] = log(factor) - peak
        point.value = simd.poisson_derivatives(
            point.scores, point.intercepts[0], factor, self.y, self.logs, self.weights, self.n,
            point.residual, point.curvature,
        )
        point.intercept_optimal = True
        return 0

    cdef double dual_value(self, const Point* point, double dual_scale) except? -1 nogil:
        return simd.poisson_dual(point.residual, dual_scale, self.y, self.logs, self.weights, self.n)

    cdef void bound_residuals(self, double* lower, double* upper) noexcept nogil:
        cdef int64_t i
        for i in range(self.n):
            lower[i] = -INFINITY if self.weights[i] else 0
            upper[i] = self.weights[i] * self.y[i]

cdef double SERIES_RANGE = 0.01  # of log(mean / count); inside it the loss's terms cancel


@cython.final
cdef class PoissonLoss(Loss):
    """exp(f) - y * f, less its least value, which it has at f = log(y). `logs` is that, with 0 for a count of 0."""

    cdef const double* y
    cdef const double* logs
    cdef double* means  # scratch, with the next
    cdef double* changes

    def __init__(self, y, logs, weights, bint fit_intercept):
        super().__init__(weights, 1, fit_intercept, False)
        self.has_conjugate = True
        self.y = self.hold(y, self.n)
        self.logs = self.hold(logs, self.n)
        self.means = self.arena.doubles(self.n)
        self.changes = self.arena.doubles(self.n)

    cdef int evaluate(self, Point* point) except -1 nogil:
        cdef const double* y = self.y
        cdef const double* weights = self.weights
        cdef double peak = -INFINITY if self.fit_intercept else 0, factor = 1, total = 0, intercept, mean, u, loss
        cdef int64_t i
        for i in range(self.n if self.fit_intercept else 0):
            peak = max(peak, point.scores[i] if weights[i] else -INFINITY)
        simd.exponentials(point.scores, -peak, self.n, self.means)
        if self.fit_intercept:  # it makes the means add up to the counts
            factor = simd.dot(weights, y, self.n) / simd.dot(weights, self.means, self.n)
        point.intercepts[0] = intercept = log(factor) - peak
        for i in range(self.n):
            mean = factor * self.means[i]
            point.residual[i] = weights[i] * (y[i] - mean)
            point.curvature[i] = weights[i] * mean
            u = point.scores[i] + intercept - self.logs[i]
            loss = mean - y[i] - y[i] * u
            if fabs(u) < SERIES_RANGE and y[i]:
                loss = y[i] * u * u / 2 * (1 + u / 3 * (1 + u / 4 * (1 + u / 5 * (1 + u / 6 * (1 + u / 7)))))
            total += weights[i] * loss
        point.value = total
        point.intercept_optimal = True
        return 0

    cdef double dual_value(self, const Point* point, double dual_scale) except? -1 nogil:
        # With t = dual_scale * residual and m = weights * y - t:  t @ (log(y) - 1) - m @ log(m / (weights * y))
        cdef double total = 0, slope, count
        cdef int64_t i
        for i in range(self.n):
            slope = dual_scale * point.residual[i]
            count = self.weights[i] * self.y[i]
            self.means[i] = count - slope
            if count:
                self.changes[i] = -slope / count
            else:
                self.changes[i] = -slope / self.weights[i] - 1 if slope else 0
            total += slope * (self.logs[i] - 1)
        return total - simd.weighted_logs(self.means, 1, self.changes, self.n)

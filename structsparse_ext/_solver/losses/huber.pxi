@cython.final
cdef class HuberLoss(Loss):
    """With r = y - f and c = clip(r, -delta, delta):  c * (r - c / 2)"""

    cdef const double* y
    cdef double delta

    def __init__(self, y, double delta, weights, bint fit_intercept):
        super().__init__(weights, 1, fit_intercept, False)
        self.has_conjugate = True
        self.has_exact_curvature = False
        self.resolution = min(delta, 1)
        self.y = self.hold(y, self.n)
        self.delta = delta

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

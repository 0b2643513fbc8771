@cython.final
cdef class SmoothHingeLoss(Loss):
    """With s = 1 - sign * f and u = clip(s / width, 0, 1):  u * (s - width * u / 2)"""

    cdef const double* signs
    cdef double width

    def __init__(self, signs, double width, weights, bint fit_intercept):
        super().__init__(weights, 1, fit_intercept, False)
        self.has_conjugate = self.rebinds = True
        self.has_exact_curvature = False
        self.signs = self.hold(signs, self.n)
        self.width = width

    cdef bint rebind(self, const double* y, const double* offset, Binding* binding) noexcept nogil:
        return fill_signs(self, y, <double*>self.signs)

    cdef int derivatives(self, Point* point) except -1 nogil:
        cdef double intercept = point.intercepts[0], width = self.width, shortfall
        cdef int64_t i
        for i in range(self.n):
            shortfall = 1 - self.signs[i] * (point.scores[i] + intercept)
            point.residual[i] = self.weights[i] * self.signs[i] * max(min(shortfall / width, 1), 0)
            if shortfall > width:
                point.curvature[i] = self.weights[i] * DAMPING / shortfall
            else:
                point.curvature[i] = self.weights[i] * (shortfall > 0) / width
        return 0

    cdef double value(self, const Point* point) except? -1 nogil:
        cdef double intercept = point.intercepts[0], total = 0, shortfall, slope
        cdef int64_t i
        for i in range(self.n):
            shortfall = 1 - self.signs[i] * (point.scores[i] + intercept)
            slope = max(min(shortfall / self.width, 1), 0)
            total += self.weights[i] * slope * (shortfall - self.width * slope / 2)
        return total

    cdef double dual_value(self, const Point* point, double dual_scale) except? -1 nogil:
        cdef double total = 0, slope
        cdef int64_t i
        for i in range(self.n):
            slope = dual_scale * fabs(point.residual[i])
            if slope:
                total += slope * (1 - self.width * slope / self.weights[i] / 2)
        return total

@cython.final
cdef class SquaredLoss(Loss):
    """(y - f)**2 / 2, summed over the outputs; y holds one output after another."""

    cdef const double* y

    def __init__(self, y, weights, bint fit_intercept):
        super().__init__(weights, len(y) // len(weights), fit_intercept, True)
        self.has_conjugate = True
        self.rebinds = self.outputs == 1
        self.y = self.hold(y, self.n * self.outputs)

    cdef bint rebind(self, const double* y, const double* offset, Binding* binding) noexcept nogil:
        cdef double* targets = <double*>self.y
        cdef double first = 0, mean = 0, size, unit
        cdef int64_t n = self.n, i
        subtract_offset(self, y, offset, targets)
        if self.fit_intercept:  # one entry is subtracted first, which leaves a constant y as exact zeros
            first = targets[0]
            for i in range(n):
                targets[i] -= first
            mean = simd.dot(self.weights, targets, n)
        size = sums_of(simd, targets, n).peak
        if not (is_moderate(size) and fabs(mean) < MODERATE):
            return False
        unit = reciprocal_power_of_two(size)
        for i in range(n):
            targets[i] = (targets[i] - mean) * unit
        binding[0] = Binding(first + mean, unit, unit)
        return True

    cdef int derivatives(self, Point* point) except -1 nogil:
        cdef int64_t n = self.n, output, first, i
        cdef double intercept
        for output in range(self.outputs):
            first = output * n
            intercept = point.intercepts[output]
            for i in range(n):
                point.residual[first + i] = self.weights[i] * (self.y[first + i] - point.scores[first + i] - intercept)
            memcpy(point.curvature + first, self.weights, n * sizeof(double))
        return 0

    cdef double value(self, const Point* point) except? -1 nogil:
        cdef int64_t n = self.n, output, i
        cdef double total = 0, intercept
        for output in range(self.outputs):
            intercept = point.intercepts[output]
            for i in range(output * n, (output + 1) * n):
                total += point.residual[i] * (self.y[i] - point.scores[i] - intercept)
        return total / 2

    cdef double dual_value(self, const Point* point, double dual_scale) except? -1 nogil:
        cdef double aligned = simd.dot(point.residual, self.y, self.n * self.outputs)
        return dual_scale * aligned - dual_scale * dual_scale * point.value

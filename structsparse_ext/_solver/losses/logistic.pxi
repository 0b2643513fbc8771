@cython.final
cdef class LogisticLoss(Loss):
    """log(1 + exp(-sign * f))"""

    cdef const double* signs

    def __init__(self, signs, weights, bint fit_intercept):
        super().__init__(weights, 1, fit_intercept, False)
        self.has_conjugate = True
        self.signs = self.hold(signs, self.n)

    cdef int derivatives(self, Point* point) except -1 nogil:
        simd.logistic_derivatives(
            point.scores, point.intercepts[0], self.signs, self.weights, self.n, point.residual, point.curvature
        )
        return 0

    cdef double value(self, const Point* point) except? -1 nogil:
        return simd.logistic_value(point.scores, point.intercepts[0], self.signs, self.weights, self.n)

    cdef double dual_value(self, const Point* point, double dual_scale) except? -1 nogil:
        return simd.entropy(point.residual, dual_scale, self.weights, self.n)

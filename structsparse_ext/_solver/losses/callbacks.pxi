@cython.final
cdef class PythonLoss(Loss):
    """A loss from two functions of the scores: its value, and its residual and curvature. Each call takes the GIL.

    The Hessian need not be diagonal. The curvature only shapes the steps, and a line search guards them.
    """

    cdef object value_of, derivatives_of

    def __init__(self, value_of, derivatives_of, weights, int64_t outputs, bint fit_intercept):
        super().__init__(weights, outputs, fit_intercept, False)
        self.has_exact_curvature = False
        self.value_of = value_of
        self.derivatives_of = derivatives_of

    cdef object full_scores(self, const Point* point):
        intercepts = copy_of(point.intercepts, self.outputs, np.float64)
        return copy_of(point.scores, self.n * self.outputs, np.float64) + intercepts.repeat(self.n)

    cdef int derivatives(self, Point* point) except -1 nogil:
        cdef int64_t length = self.n * self.outputs
        with gil:
            residual, curvature = self.derivatives_of(self.full_scores(point))
            memcpy(point.residual, address(residual, np.float64, length), length * sizeof(double))
            memcpy(point.curvature, address(curvature, np.float64, length), length * sizeof(double))
        return 0

    cdef double value(self, const Point* point) except? -1 nogil:
        with gil:
            return self.value_of(self.full_scores(point))

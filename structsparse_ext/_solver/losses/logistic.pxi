cdef int MAX_SHIFTS = 6  # of the intercept, before the sturdier search takes over
cdef double MAX_SHIFT = 1
cdef double SERIES_SHIFT = 2e-3  # up to it, four derivatives give the best intercept to rounding


cdef double root_of_series(const double* moments) noexcept nogil:
    # The shift at which the residuals add up to 0, from what `logistic_moments` gives.
    cdef double shift = moments[0] / moments[1], higher
    cdef int _steps
    for _steps in range(5 if fabs(shift) < MAX_SHIFT / 2 else 0):
        higher = moments[2] / 2 + shift * (moments[3] / 6 + shift * moments[4] / 24)
        shift = moments[0] / (moments[1] + shift * higher)
    return shift


ctypedef fused OnOdds:
    LogisticLoss
    BinomialLoss


cdef bint evaluate_by_series(OnOdds loss, Point* point) noexcept nogil:
    # As `Loss.evaluate`, with one exponential for each row. Returns False if the intercept is too far off for that.
    cdef double moments[5]
    cdef double shift = 0, step = 0
    cdef int shifts
    for shifts in range(MAX_SHIFTS):
        loss.moments(point, shifts == 0, shift, moments if loss.fit_intercept else NULL)
        step = root_of_series(moments) if loss.fit_intercept else 0
        shift += step if fabs(step) < MAX_SHIFT else copysign(MAX_SHIFT, step)
        if fabs(step) < SERIES_SHIFT:
            point.value = loss.finish(point, shift)
            point.intercepts[0] += shift
            point.intercept_optimal = True
            return True
    return False


@cython.final
cdef class LogisticLoss(Loss):
    """log(1 + exp(-sign * f))"""

    cdef const double* signs
    cdef bint is_weighted

    def __init__(self, signs, weights, bint fit_intercept):
        super().__init__(weights, 1, fit_intercept, False)
        self.has_conjugate = self.corrects_residual = self.rebinds = True
        self.signs = self.hold(signs, self.n)
        cdef int64_t i
        for i in range(self.n):
            self.is_weighted |= self.weights[i] != self.weights[0]

    cdef bint rebind(self, const double* y, const double* offset, Binding* binding) noexcept nogil:
        return fill_signs(self, y, <double*>self.signs)

    cdef void moments(self, Point* point, bint is_new, double shift, double* out) noexcept nogil:
        # The exponentials are taken once for new scores, and wait in the place of the curvature.
        simd.logistic_moments(
            point.scores if is_new else NULL, point.intercepts[0], shift, self.signs, self.weights, self.n,
            point.curvature, out,
        )

    cdef double finish(self, Point* point, double shift) noexcept nogil:
        return simd.logistic_derivatives(
            point.scores, point.intercepts[0], shift, self.signs, self.weights, self.n, point.residual, point.curvature
        )

    cdef int derivatives(self, Point* point) except -1 nogil:
        self.moments(point, True, 0, NULL)
        self.finish(point, 0)
        return 0

    cdef int evaluate(self, Point* point) except -1 nogil:
        if not evaluate_by_series(self, point):
            return Loss.evaluate(self, point)
        if self.is_weighted:
            point.value = self.value(point)
        return 0

    cdef double value(self, const Point* point) except? -1 nogil:
        return simd.logistic_value(point.scores, point.intercepts[0], self.signs, self.weights, self.n)

    cdef double dual_value(self, const Point* point, double dual_scale) except? -1 nogil:
        return simd.entropy(point.residual, dual_scale, self.weights, self.n)

    cdef void bound_residuals(self, double* lower, double* upper) noexcept nogil:
        cdef int64_t i
        for i in range(self.n):
            lower[i] = min(self.signs[i] * self.weights[i], 0)
            upper[i] = max(self.signs[i] * self.weights[i], 0)
